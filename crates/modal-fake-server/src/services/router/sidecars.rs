//! Further containers in a sandbox.
//!
//! - A sidecar has its own files and shares the sandbox's network (Tests).
//! - An ended sidecar frees its name (Tests).

use modal_proto::{api, router};
use tonic::Status;

use super::{running_task, task};
use crate::{
    grpc::{Call, Method},
    model::{Ending, check},
    runner::{Guest, MAIN},
    services::{Reply, hold},
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("TaskContainerCreate", create),
        Method::reads("TaskContainerGet", get),
        Method::reads("TaskContainerList", list),
        Method::writes("TaskContainerTerminate", terminate),
        Method::reads("TaskContainerWait", wait),
    ]
}

async fn create(
    call: Call,
    request: router::TaskContainerCreateRequest,
) -> Reply<router::TaskContainerCreateResponse> {
    let task = running_task(&call, &request.task_id)?;
    let env =
        call.cloud.model().variables(&request.secret_ids, &request.env, &request.secret_sources)?;
    let definition = api::Sandbox {
        entrypoint_args: request.args,
        image_id: request.image_id,
        workdir: Some(request.workdir),
        volume_mounts: request.volume_mounts,
        pty_info: request.pty_info,
        network_access: request.network_access,
        resources: (request.memory_reserve_consume_mib)
            .map(|memory_mb| api::Resources { memory_mb, ..Default::default() }),
        ..Default::default()
    };
    let container_id =
        call.cloud.create_sidecar(&task, &request.container_name, &definition, env).await?;
    Ok(router::TaskContainerCreateResponse { container_id, container_name: request.container_name })
}

async fn get(
    call: Call,
    request: router::TaskContainerGetRequest,
) -> Reply<router::TaskContainerGetResponse> {
    let (name, all) =
        (request.container_name, containers(&call, &request.task_id, request.include_terminated)?);
    let latest = all.into_iter().rfind(|container| container.container_name == name);
    let container =
        latest.ok_or_else(|| Status::not_found(format!("Container '{name}' not found")))?;
    Ok(router::TaskContainerGetResponse { container: Some(container) })
}

async fn list(
    call: Call,
    request: router::TaskContainerListRequest,
) -> Reply<router::TaskContainerListResponse> {
    Ok(router::TaskContainerListResponse {
        containers: containers(&call, &request.task_id, request.include_terminated)?,
    })
}

async fn wait(
    call: Call,
    request: router::TaskContainerWaitRequest,
) -> Reply<router::TaskContainerWaitResponse> {
    let guest = task(&call, &request.task_id)?.guest(&request.container_id)?;
    let result = hold(request.timeout, guest.end.wait()).await.map(|ending| ending.result());
    Ok(router::TaskContainerWaitResponse { result: Some(result.unwrap_or_default()) })
}

async fn terminate(
    call: Call,
    request: router::TaskContainerTerminateRequest,
) -> Reply<router::TaskContainerTerminateResponse> {
    let guest = task(&call, &request.task_id)?.guest(&request.container_id)?;
    check::require(guest.name != MAIN, || "The main container ends only with its sandbox".into())?;
    guest.stop(Ending::Terminated).await;
    Ok(router::TaskContainerTerminateResponse {})
}

fn containers(
    call: &Call,
    task_id: &str,
    with_ended: bool,
) -> Reply<Vec<router::TaskContainerInfo>> {
    let all = running_task(call, task_id)?.guests().into_iter().map(|guest| info(&guest));
    Ok(all.filter(|container| with_ended || container.result.is_none()).collect())
}

fn info(guest: &Guest) -> router::TaskContainerInfo {
    let result = guest.end.get().map(|ending| ending.result());
    let status = if result.is_some() { "terminated" } else { "running" }.into();
    router::TaskContainerInfo {
        container_id: guest.id.clone(),
        container_name: guest.name.clone(),
        status,
        result,
    }
}
