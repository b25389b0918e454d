//! The volumes of a running container.

use std::time::Duration;

use modal_proto::router::TaskReloadVolumesRequest;

use crate::{Container, Operation, Result, transport::rpc};

/// How long Modal's SDKs wait for a reload.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(55);

impl Container {
    /// Commits what was written to its volumes here, and shows what others have committed.
    pub async fn reload_volumes(&self) -> Result<()> {
        let request =
            |task_id| TaskReloadVolumesRequest { task_id, container_id: self.container_id.clone() };
        let rpc = rpc!(router.task_reload_volumes);
        self.handle
            .slow_call(Operation::ReloadVolumes, RELOAD_TIMEOUT, rpc, request)
            .await
            .map(drop)
    }
}
