//! What Python before 1.5 asks of the control plane, and later releases ask of the router.

use modal_proto::api::{self, generic_result::GenericStatus};

use super::{
    images::describe,
    sandboxes::{running_task, running_task_by_id},
};
use crate::{
    grpc::{Call, Method},
    ids::Backend,
    image::Image,
    services::{Reply, hold_until_ready},
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("ContainerReloadVolumes", reload_volumes).on(Backend::V1),
        Method::writes("SandboxSnapshotFs", snapshot).once().on(Backend::V1),
        Method::reads("SandboxWaitUntilReady", wait_until_ready).on(Backend::V1),
    ]
}

async fn reload_volumes(
    call: Call,
    request: api::ContainerReloadVolumesRequest,
) -> Reply<api::ContainerReloadVolumesResponse> {
    running_task_by_id(&call, &request.task_id)?.main.reload_volumes(None).await?;
    Ok(api::ContainerReloadVolumesResponse {})
}

/// These snapshots never expire.
async fn snapshot(
    call: Call,
    request: api::SandboxSnapshotFsRequest,
) -> Reply<api::SandboxSnapshotFsResponse> {
    let task = running_task(&call, &request.sandbox_id)?;
    let image = Image { tree: task.main.snapshot().await?, config: task.main.config.clone() };
    Ok(api::SandboxSnapshotFsResponse {
        image_metadata: Some(describe(&image.config)),
        image_id: call.cloud.workspace().add_image(image, None),
        result: Some(api::GenericResult {
            status: GenericStatus::Success.into(),
            ..Default::default()
        }),
    })
}

async fn wait_until_ready(
    call: Call,
    request: api::SandboxWaitUntilReadyRequest,
) -> Reply<api::SandboxWaitUntilReadyResponse> {
    let task = running_task(&call, &request.sandbox_id)?;
    let ready_at = hold_until_ready(&task, request.timeout).await?.unwrap_or_default();
    Ok(api::SandboxWaitUntilReadyResponse { ready_at })
}
