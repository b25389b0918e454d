//! What a Function's container asks of the server. Its connection tells which one it is.

use std::time::Duration;

use modal_proto::api::{self, function_call_put_data_request::CallInfo};
use tokio::time::sleep;
use tonic::Status;

use crate::{
    grpc::{Access, Call, Method},
    model::functions::{Functions, Offer},
    services::{Reply, hold},
};

/// A container sends one every 15 s and waits 15.1 s. Only one that is held can bring a cancel.
const HEARTBEAT_HOLD_SECS: f32 = 14.5;
/// How long SIGINT has to end a container, before that is told to exit. An async input takes the
/// signal for a cancel, and its container then asks for the next.
const SIGNAL_HEAD_START: Duration = Duration::from_millis(50);

pub(super) fn methods() -> Vec<Method> {
    let methods = vec![
        Method::reads("ContainerHeartbeat", heartbeat),
        Method::reads("ContainerHello", hello),
        Method::reads("FunctionCallPutDataOut", put_chunks),
        Method::reads("FunctionGetDynamicConcurrency", concurrency),
        Method::reads("FunctionGetInputs", inputs),
        Method::reads("FunctionPutOutputs", put_outputs),
        Method::reads("TaskResult", task_result),
        Method::writes("VolumeCommit", commit_volume),
        Method::writes("VolumeReload", reload_volume),
    ];
    methods.into_iter().map(|method| method.needs(Access::AnyContainer)).collect()
}

async fn hello(call: Call, (): ()) -> Reply<()> {
    let task_id = task_id(&call)?;
    call.cloud.scheduler.update(|functions| functions.hello(task_id));
    Ok(())
}

async fn heartbeat(
    call: Call,
    _: api::ContainerHeartbeatRequest,
) -> Reply<api::ContainerHeartbeatResponse> {
    let task_id = task_id(&call)?;
    let cancelled = || {
        let ids = call.cloud.model().functions.cancelled_inputs(task_id);
        Some(ids).filter(|ids| !ids.as_ref().is_ok_and(Vec::is_empty))
    };
    let ids = hold(HEARTBEAT_HOLD_SECS, call.cloud.wakeups.until(task_id, cancelled)).await;
    let cancel_input_event = ids.transpose()?.map(|input_ids| api::CancelInputEvent { input_ids });
    Ok(api::ContainerHeartbeatResponse { cancel_input_event })
}

/// Held until there is an input, since a container asks again at once after an empty reply.
async fn inputs(
    call: Call,
    request: api::FunctionGetInputsRequest,
) -> Reply<api::FunctionGetInputsResponse> {
    let (scheduler, task_id) = (&call.cloud.scheduler, task_id(&call)?);
    let key = call.header("x-idempotency-key");
    let function_name = scheduler.update(|functions| {
        functions.ask_for_inputs(task_id, key);
        functions.container(task_id).map(|it| it.0.definition.name().to_owned())
    })?;
    let kill_switch = api::FunctionGetInputsItem { kill_switch: true, ..Default::default() };
    let mut has_lingered = false;
    loop {
        let mut found =
            scheduler.until(task_id, |it| it.fetch_inputs(task_id, key, has_lingered)).await;
        if matches!(found.0, Offer::PartialBatch) {
            let full = |functions: &mut Functions| {
                let found = functions.fetch_inputs(task_id, key, false);
                found.filter(|(offer, _)| !matches!(offer, Offer::PartialBatch))
            };
            // In real time, or a batch would wait for ever under a manual clock.
            let linger = Duration::from_millis(request.batch_linger_ms).as_secs_f32();
            found = hold(linger, scheduler.until(task_id, full)).await.unwrap_or(found);
        }
        let inputs = match found {
            (Offer::Inputs(inputs), is_new) => {
                if is_new {
                    scheduler.strike(task_id, &function_name);
                }
                inputs
            }
            (Offer::Exit, _) => vec![kill_switch],
            (Offer::Interrupted, _) => {
                sleep(SIGNAL_HEAD_START).await;
                vec![kill_switch]
            }
            (Offer::PartialBatch, _) => {
                has_lingered = true;
                continue;
            }
        };
        return Ok(api::FunctionGetInputsResponse { inputs });
    }
}

async fn put_outputs(call: Call, request: api::FunctionPutOutputsRequest) -> Reply<()> {
    let task_id = task_id(&call)?;
    call.cloud.scheduler.update(|functions| {
        request.outputs.into_iter().for_each(|item| functions.put_output(task_id, item));
    });
    Ok(())
}

async fn put_chunks(call: Call, request: api::FunctionCallPutDataRequest) -> Reply<()> {
    let task_id = task_id(&call)?;
    let Some(CallInfo::FunctionCallId(id) | CallInfo::AttemptToken(id)) = request.call_info else {
        return Err(Status::invalid_argument("A call's id or an attempt's token is needed"));
    };
    if let Some(exchange) = call.cloud.web.exchange(task_id, &id) {
        exchange.put(request.data_chunks).await;
        return Ok(());
    }
    let put = |it: &mut Functions| it.put_chunks(task_id, &id, &request.data_chunks).then_some(());
    call.cloud.scheduler.until(&id, put).await;
    Ok(())
}

/// A container goes past its target only while inputs wait.
async fn concurrency(
    call: Call,
    request: api::FunctionGetDynamicConcurrencyRequest,
) -> Reply<api::FunctionGetDynamicConcurrencyResponse> {
    let has_backlog = call.cloud.model().functions.has_backlog(task_id(&call)?)?;
    let slots = if has_backlog { request.max_concurrency } else { request.target_concurrency };
    Ok(api::FunctionGetDynamicConcurrencyResponse { concurrency: slots.max(1) })
}

async fn task_result(call: Call, request: api::TaskResultRequest) -> Reply<()> {
    let (task_id, result) = (task_id(&call)?, request.result.unwrap_or_default());
    call.cloud.scheduler.update(|functions| functions.report_exception(task_id, result));
    Ok(())
}

/// A reload would fail while a file is open, and a commit must not.
async fn commit_volume(
    call: Call,
    request: api::VolumeCommitRequest,
) -> Reply<api::VolumeCommitResponse> {
    call.cloud.runner.task(task_id(&call)?)?.main.commit_volumes(Some(&request.volume_id)).await?;
    Ok(api::VolumeCommitResponse { skip_reload: true })
}

async fn reload_volume(call: Call, request: api::VolumeReloadRequest) -> Reply<()> {
    let task = call.cloud.runner.task(task_id(&call)?)?;
    // Python turns this code into the `RuntimeError` that it documents.
    let refused = |status: Status| Status::failed_precondition(status.message());
    task.main.reload_volumes(Some(&request.volume_id)).await.map_err(refused)
}

pub(super) fn task_id(call: &Call) -> Reply<&str> {
    call.connection.task_id().ok_or_else(|| {
        Status::failed_precondition(format!(
            "{} works only inside a Function's container",
            call.method
        ))
    })
}
