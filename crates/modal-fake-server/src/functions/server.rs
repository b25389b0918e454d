//! The start of a Server's container, which is ready once its hooks have run and its port listens.
//!
//! That is how Modal defines readiness (Docs).

use std::{future::pending, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Handle, Scheduler};
use crate::{
    model::{Ending, functions::Definition},
    runner::Task,
};

const PROBE_INTERVAL: Duration = Duration::from_millis(20);

impl Scheduler {
    /// Notes that a container's `@enter` hooks have returned.
    pub fn note_entered(&self, task_id: &str) {
        if let Some(handle) = self.containers.lock().get(task_id) {
            handle.entered.set(());
        }
    }

    /// Tells the model when a Server listens, and never returns. Its entrypoint says no hello.
    pub(super) async fn await_server(
        self: &Arc<Self>,
        definition: &Definition,
        task: &Task,
        handle: &Handle,
    ) -> Ending {
        if let Some(port) = definition.server().map(|config| config.port as u16) {
            self.update(|functions| functions.hello(&task.id));
            handle.entered.wait().await;
            while task.main.connect(port).await.is_err() {
                sleep(PROBE_INTERVAL).await;
            }
            self.update(|functions| functions.server_listens(&task.id));
        }
        pending().await
    }
}
