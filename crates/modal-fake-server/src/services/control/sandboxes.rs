//! Calls about one sandbox.
//!
//! A status has a `deadline` only while its sandbox is terminating (Docs).

use std::{sync::Arc, time::Duration};

use modal_proto::api::{
    self,
    sandbox_get_command_router_access_request::Target,
    sandbox_get_exit_snapshot_response::{self as exit_snapshot, Outcome},
    sandbox_status::State,
};
use tonic::Status;

use crate::{
    FaultKind, client_version,
    clock::timestamp,
    grpc::{Access, Call, Method},
    ids::Backend,
    model::{
        Ending, Sandbox,
        check::{self, require},
        tags_from, tags_to,
    },
    runner::Task,
    services::{Reply, hold},
};

/// A method, and its twin for V2.
macro_rules! on_both_backends {
    ($nature:ident, $name:literal, $handler:ident) => {
        [
            Method::$nature($name, $handler).on($crate::ids::Backend::V1),
            Method::$nature(concat!($name, "V2"), $handler)
                .on($crate::ids::Backend::V2)
                .needs($crate::grpc::Access::AuthToken),
        ]
    };
}
pub(super) use on_both_backends;

pub(super) fn methods() -> Vec<Method> {
    let twins = [
        on_both_backends!(reads, "SandboxGetExitSnapshot", get_exit_snapshot),
        on_both_backends!(reads, "SandboxGetTaskId", task_id),
        on_both_backends!(reads, "SandboxTagsGet", get_tags),
        on_both_backends!(writes, "SandboxTagsSet", set_tags),
        on_both_backends!(writes, "SandboxTerminate", terminate),
        on_both_backends!(reads, "SandboxWait", wait),
    ];
    let others = [
        Method::writes("ContainerStop", stop_container),
        Method::reads("SandboxGetCommandRouterAccess", access_v2)
            .on(Backend::V2)
            .needs(Access::AuthToken),
        Method::reads("SandboxGetStatus", get_status).needs(Access::AuthToken),
        Method::writes("SandboxSetName", set_name),
        Method::writes("SandboxStdinWrite", write_stdin).on(Backend::V1),
        Method::reads("TaskGetCommandRouterAccess", access_v1).on(Backend::V1),
    ];
    twins.into_iter().flatten().chain(others).collect()
}

/// Reads a sandbox, if it is on the method's backend.
pub(super) fn with_sandbox<T>(
    call: &Call,
    id: &str,
    read: impl FnOnce(&Sandbox) -> Reply<T>,
) -> Reply<T> {
    let model = call.cloud.model();
    let sandbox = model.sandboxes.get(id)?;
    let is_known = call.backend.is_none_or(|backend| backend == sandbox.backend);
    if !is_known || (sandbox.end.is_some() && call.cloud.faults.fires(FaultKind::ForgetEnded {})) {
        return Err(Status::not_found(format!("Sandbox {id} not found")));
    }
    read(sandbox)
}

pub(super) fn task(call: &Call, id: &str) -> Reply<Arc<Task>> {
    with_sandbox(call, id, |sandbox| call.cloud.runner.task(&sandbox.task_id))
}

pub(super) fn running_task(call: &Call, id: &str) -> Reply<Arc<Task>> {
    with_sandbox(call, id, |sandbox| {
        sandbox.check_running()?;
        call.cloud.runner.task(&sandbox.task_id)
    })
}

pub(super) fn metadata(sandbox: &Sandbox) -> Option<api::SandboxHandleMetadata> {
    Some(api::SandboxHandleMetadata { result: sandbox.result(), app_id: sandbox.app_id.clone() })
}

pub(super) fn router_access(call: &Call, task: &Task) -> api::CommandRouterAccess {
    // Python takes plain HTTP only from a server on the loopback, which a container's socket is not.
    let is_inside = call.connection.task_id().is_some();
    let url = if is_inside || client_version::needs_https_router(&call.headers) {
        call.cloud.tls_url()
    } else {
        call.server_url()
    };
    api::CommandRouterAccess { jwt: call.cloud.auth.router_token(&task.id), url }
}

pub(super) fn status(sandbox: &Sandbox, task: &Task) -> api::SandboxStatus {
    let (state, since) = match (&sandbox.end, task.ready_at.get()) {
        (Some((_, ended_at)), _) => (State::Terminated, *ended_at),
        _ if task.is_stopping() => (State::Terminating, sandbox.created_at),
        (None, Some(ready_at)) => (State::Ready, ready_at),
        (None, None) => (State::Starting, sandbox.created_at),
    };
    let ending = sandbox.ending();
    let reason = ending.map(Ending::reason).unwrap_or_default();
    let bare = |name: &str, prefix| name.trim_start_matches(prefix).to_lowercase();
    api::SandboxStatus {
        state: state.into(),
        state_str: bare(state.as_str_name(), "STATE_"),
        termination_reason: reason.into(),
        termination_reason_str: ending
            .map(|_| bare(reason.as_str_name(), "TERMINATION_REASON_"))
            .unwrap_or_default(),
        exit_code: match ending {
            Some(Ending::Exited(exit)) => Some(exit.code()),
            _ => None,
        },
        message: sandbox.result().map(|result| result.exception).filter(|text| !text.is_empty()),
        since: Some(timestamp(since)),
        // The end of a grace period, not of the lifetime. The fake grants none.
        deadline: (state == State::Terminating).then(|| timestamp(since)),
        is_running: ending.is_none(),
        terminated_with_error: sandbox.result().map(|result| result.exitcode != 0),
        ..Default::default()
    }
}

async fn task_id(
    call: Call,
    request: api::SandboxGetTaskIdRequest,
) -> Reply<api::SandboxGetTaskIdResponse> {
    with_sandbox(&call, &request.sandbox_id, |sandbox| {
        let task_id = sandbox.has_started().then(|| sandbox.task_id.clone());
        Ok(api::SandboxGetTaskIdResponse { task_id, task_result: sandbox.result() })
    })
}

async fn access_v2(
    call: Call,
    request: api::SandboxGetCommandRouterAccessRequest,
) -> Reply<api::SandboxGetCommandRouterAccessResponse> {
    let task = match request.target {
        Some(Target::SandboxId(id)) => running_task(&call, &id)?,
        Some(Target::TaskId(id)) => running_task_by_id(&call, &id)?,
        None => return Err(Status::invalid_argument("Name a sandbox or a task")),
    };
    let api::CommandRouterAccess { jwt, url } = router_access(&call, &task);
    Ok(api::SandboxGetCommandRouterAccessResponse { jwt, url })
}

async fn access_v1(
    call: Call,
    request: api::TaskGetCommandRouterAccessRequest,
) -> Reply<api::TaskGetCommandRouterAccessResponse> {
    if client_version::falls_back_from_router(&call.headers) {
        call.cloud.runner.task(&request.task_id)?.check_running()?;
    }
    let task = running_task_by_id(&call, &request.task_id)?;
    let api::CommandRouterAccess { jwt, url } = router_access(&call, &task);
    Ok(api::TaskGetCommandRouterAccessResponse { jwt, url })
}

async fn get_tags(
    call: Call,
    request: api::SandboxTagsGetRequest,
) -> Reply<api::SandboxTagsGetResponse> {
    with_sandbox(&call, &request.sandbox_id, |it| {
        Ok(api::SandboxTagsGetResponse { tags: tags_to(&it.tags) })
    })
}

async fn set_tags(call: Call, request: api::SandboxTagsSetRequest) -> Reply<()> {
    task(&call, &request.sandbox_id)?;
    let tags = tags_from(request.tags);
    check::tags(&tags)?;
    call.cloud.model().sandboxes.set_tags(&request.sandbox_id, tags)
}

async fn set_name(
    call: Call,
    request: api::SandboxSetNameRequest,
) -> Reply<api::SandboxSetNameResponse> {
    task(&call, &request.sandbox_id)?;
    call.cloud.model().sandboxes.set_name(&request.sandbox_id, &request.name)?;
    Ok(api::SandboxSetNameResponse {})
}

async fn wait(call: Call, request: api::SandboxWaitRequest) -> Reply<api::SandboxWaitResponse> {
    let (task, mut metadata) = with_sandbox(&call, &request.sandbox_id, |it| {
        Ok((call.cloud.runner.task(&it.task_id)?, metadata(it)))
    })?;
    let held = hold(request.timeout, task.end.wait()).await.map(|ending| ending.result());
    let result = held.or_else(|| metadata.as_ref()?.result.clone());
    if let Some(metadata) = &mut metadata {
        metadata.result = result.clone();
    }
    let metadata = metadata.filter(|_| !call.cloud.faults.fires(FaultKind::RowsWithoutAppId {}));
    Ok(api::SandboxWaitResponse { result: Some(result.unwrap_or_default()), metadata })
}

async fn terminate(
    call: Call,
    request: api::SandboxTerminateRequest,
) -> Reply<api::SandboxTerminateResponse> {
    let (task, existing_result) = with_sandbox(&call, &request.sandbox_id, |it| {
        Ok((call.cloud.runner.task(&it.task_id)?, it.result()))
    })?;
    if existing_result.is_none() && !call.cloud.faults.fires(FaultKind::IgnoreTerminate {}) {
        match call.cloud.faults.fire(|kind| match kind {
            FaultKind::SlowTerminate { ms } => Some(Duration::from_millis(*ms)),
            _ => None,
        }) {
            Some(delay) => task.stop_later(delay, Ending::Terminated),
            None => task.stop(Ending::Terminated).await,
        }
    }
    Ok(api::SandboxTerminateResponse { existing_result })
}

async fn stop_container(
    call: Call,
    request: api::ContainerStopRequest,
) -> Reply<api::ContainerStopResponse> {
    let is_of_function = call.cloud.model().functions.knows_container(&request.task_id);
    if is_of_function {
        call.cloud.scheduler.stop_container(&request.task_id, request.graceful).await;
    } else {
        call.cloud.runner.task(&request.task_id)?.stop(Ending::Terminated).await;
    }
    Ok(api::ContainerStopResponse {})
}

async fn get_status(
    call: Call,
    request: api::SandboxGetStatusRequest,
) -> Reply<api::SandboxGetStatusResponse> {
    with_sandbox(&call, &request.sandbox_id, |it| {
        let task = call.cloud.runner.task(&it.task_id)?;
        Ok(api::SandboxGetStatusResponse { status: Some(status(it, &task)) })
    })
}

async fn write_stdin(
    call: Call,
    request: api::SandboxStdinWriteRequest,
) -> Reply<api::SandboxStdinWriteResponse> {
    let task = running_task(&call, &request.sandbox_id)?;
    let (stdin, _busy) = (&task.main.entrypoint.stdin, task.activity.begin());
    if let Some(offset) = stdin.offset_of_write(request.index) {
        stdin.write(offset, request.input, request.eof).await?;
    }
    Ok(api::SandboxStdinWriteResponse {})
}

async fn get_exit_snapshot(
    call: Call,
    request: api::SandboxGetExitSnapshotRequest,
) -> Reply<api::SandboxGetExitSnapshotResponse> {
    let id = &request.sandbox_id;
    let is_enabled = with_sandbox(&call, id, |sandbox| Ok(sandbox.wants_exit_snapshot()))?;
    require(is_enabled, || "The sandbox was created without enable_exit_snapshot".into())?;
    hold(request.timeout, task(&call, id)?.end.wait()).await;
    let outcome = match call.cloud.model().sandboxes.get(id)?.exit_snapshot.clone() {
        Some(image_id) => Outcome::Success(exit_snapshot::Success { image_id }),
        None => Outcome::Pending(exit_snapshot::Pending {}),
    };
    Ok(api::SandboxGetExitSnapshotResponse { outcome: Some(outcome) })
}

/// A running task, whatever its owner. A sandbox's must be on the method's backend.
pub(super) fn running_task_by_id(call: &Call, task_id: &str) -> Reply<Arc<Task>> {
    let task = call.cloud.runner.task(task_id)?;
    match task.owner.sandbox_id() {
        Some(id) => running_task(call, id),
        None => task.check_running().map(|()| task),
    }
}
