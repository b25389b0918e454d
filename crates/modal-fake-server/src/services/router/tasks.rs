//! A running sandbox as a whole: readiness, snapshots, mounts and network.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use modal_proto::router;
use tonic::Status;

use super::running_task;
use crate::{
    executor::Tree,
    grpc::{Call, Method},
    image::Image,
    model::{check, unenforced},
    network::Secrets,
    services::{Reply, hold_until_ready},
};

const DEFAULT_SNAPSHOT_SECS: i64 = 30 * 24 * 60 * 60;

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::reads("SandboxWaitUntilReady", wait_until_ready),
        Method::writes("TaskMountDirectory", mount),
        Method::writes("TaskReloadVolumes", reload_volumes),
        Method::writes("TaskSetNetworkAccess", set_network_access),
        Method::writes("TaskSetOutboundPolicy", set_header_replacements),
        Method::writes("TaskSnapshotDirectory", snapshot_directory),
        Method::writes("TaskSnapshotFilesystem", snapshot_filesystem),
        Method::writes("TaskUnmountDirectory", unmount),
    ]
}

async fn wait_until_ready(
    call: Call,
    request: router::SandboxWaitUntilReadyTcrRequest,
) -> Reply<router::SandboxWaitUntilReadyTcrResponse> {
    let task = running_task(&call, &request.task_id)?;
    let late = || Status::deadline_exceeded("The sandbox did not become ready in time");
    let ready_at = hold_until_ready(&task, request.timeout).await?.ok_or_else(late)?;
    Ok(router::SandboxWaitUntilReadyTcrResponse { ready_at })
}

async fn snapshot_filesystem(
    call: Call,
    request: router::TaskSnapshotFilesystemRequest,
) -> Reply<router::TaskSnapshotFilesystemResponse> {
    let guest = running_task(&call, &request.task_id)?.guest(&request.container_id)?;
    let take = async { Ok(Image { tree: guest.snapshot().await?, config: guest.config.clone() }) };
    let image_id = keep(&call, &request.snapshot_id, request.ttl_seconds, take).await?;
    Ok(router::TaskSnapshotFilesystemResponse { image_id })
}

async fn snapshot_directory(
    call: Call,
    request: router::TaskSnapshotDirectoryRequest,
) -> Reply<router::TaskSnapshotDirectoryResponse> {
    let (guest, path) = (
        running_task(&call, &request.task_id)?.guest(&request.container_id)?,
        path(&request.path)?,
    );
    note_key(&call, &request.customer_supplied_encryption_key);
    let take =
        async { Ok(Image { tree: guest.snapshot_directory(path).await?, ..Image::default() }) };
    let image_id = keep(&call, &request.snapshot_id, request.ttl_seconds, take).await?;
    Ok(router::TaskSnapshotDirectoryResponse { image_id })
}

/// Returns the image's id, which is the same for a repeat under one `snapshot_id`.
async fn keep(
    call: &Call,
    snapshot_id: &str,
    ttl_secs: Option<i64>,
    take: impl Future<Output = Reply<Image>>,
) -> Reply<String> {
    let lifetime = match ttl_secs.unwrap_or(DEFAULT_SNAPSHOT_SECS) {
        -1 => None,
        secs @ 1.. => Some(Duration::from_secs(secs.cast_unsigned())),
        _ => {
            return Err(Status::invalid_argument(
                "ttl_seconds must be positive, or -1 for no expiry",
            ));
        }
    };
    let work = async { Ok(call.cloud.keep_snapshot(take.await?, lifetime).into()) };
    let kept = call.cloud.replay.once(call.method, snapshot_id, work).await?;
    Ok(String::from_utf8_lossy(&kept).into())
}

async fn mount(call: Call, request: router::TaskMountDirectoryRequest) -> Reply<()> {
    let (guest, path) = (
        running_task(&call, &request.task_id)?.guest(&request.container_id)?,
        path(&request.path)?,
    );
    check::mount_point(path)?;
    note_key(&call, &request.customer_supplied_encryption_key);
    let tree = match request.image_id.as_str() {
        "" => Tree::default(),
        id => call.cloud.workspace().image(id, call.cloud.clock.now())?.tree.clone(),
    };
    guest.mount(path.trim_end_matches('/'), &tree).await
}

async fn unmount(call: Call, request: router::TaskUnmountDirectoryRequest) -> Reply<()> {
    let guest = running_task(&call, &request.task_id)?.guest(&request.container_id)?;
    guest.unmount(path(&request.path)?.trim_end_matches('/')).await
}

async fn reload_volumes(
    call: Call,
    request: router::TaskReloadVolumesRequest,
) -> Reply<router::TaskReloadVolumesResponse> {
    running_task(&call, &request.task_id)?
        .guest(&request.container_id)?
        .reload_volumes(None)
        .await?;
    Ok(router::TaskReloadVolumesResponse {})
}

async fn set_network_access(
    call: Call,
    request: router::TaskSetNetworkAccessRequest,
) -> Reply<router::TaskSetNetworkAccessResponse> {
    let access = request.network_access.unwrap_or_default();
    running_task(&call, &request.task_id)?.main.network().set_access(&access).await?;
    Ok(router::TaskSetNetworkAccessResponse {})
}

async fn set_header_replacements(
    call: Call,
    request: router::TaskSetExperimentalOutboundPolicyRequest,
) -> Reply<router::TaskSetExperimentalOutboundPolicyResponse> {
    let task = running_task(&call, &request.task_id)?;
    let replacements = request.experimental_outbound_policy.unwrap_or_default();
    let secrets = Secrets { model: &call.cloud.model(), ephemeral: &BTreeMap::new() };
    task.main.network().set_header_replacements(&replacements, &secrets)?;
    Ok(router::TaskSetExperimentalOutboundPolicyResponse {})
}

fn note_key(call: &Call, key: &Option<Bytes>) {
    if key.is_some() {
        call.cloud.notices.once(unenforced::ENCRYPTION_KEY);
    }
}

fn path(bytes: &Bytes) -> Reply<&str> {
    let path =
        str::from_utf8(bytes).map_err(|_| Status::invalid_argument("The path is not UTF-8"))?;
    check::absolute("The path", path).map(|()| path)
}
