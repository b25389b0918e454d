//! Kills one command and its children, and confirms that it has ended.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::JoinHandle, time::timeout};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{
    Outcome,
    exec::Exec,
    killer::{self, MARK_VARIABLE, Queues, Victims},
};
use crate::{Container, Error, Result};

/// A round can come too early, before the command's process has its variables.
const ROUNDS: u32 = 3;
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// The kills under way in one sandbox, shared by a handle and its clones.
#[derive(Default)]
pub(crate) struct Kills {
    pub(super) queues: Queues,
    background: TaskTracker,
    /// The latest failure in the background that nobody has been told of.
    failure: Mutex<Option<Error>>,
}

impl Container {
    /// Waits until the commands that were dropped or timed out on this handle and its clones are
    /// known to be dead. If one may still run, this is [`Error::KillFailed`].
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
    /// drop(sandbox.script("sleep 600").kill_on_drop().spawn().await?);
    /// sandbox.confirm_kills().await?;
    /// # Ok(()) });
    /// ```
    pub async fn confirm_kills(&self) -> Result<()> {
        self.kills.background.close();
        self.kills.background.wait().await;
        self.kills.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Runs `work` in a task that [`confirm_kills`](Self::confirm_kills) and `close` wait for.
    pub(crate) fn spawn_tracked<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.handle.session.cleanup.track(self.kills.background.track_future(work))
    }
}

impl Exec {
    /// Returns once the command is known to have ended.
    pub async fn kill(self: &Arc<Self>) -> Result<()> {
        if !self.await_start().await? {
            return Ok(());
        }
        for _ in 0..ROUNDS {
            killer::signal(self, Victims::All).await?;
            if let Ok(ended) = timeout(EXIT_WAIT, self.await_end()).await {
                return ended;
            }
        }
        let problem =
            format!("it no longer has {MARK_VARIABLE} in its environment, or is out of reach");
        Err(Error::KillFailed { command_id: self.id.to_string(), problem })
    }
}

/// Starts a kill that outlives its caller.
pub(super) fn in_background(exec: Arc<Exec>, victims: Victims) -> JoinHandle<()> {
    exec.container.clone().spawn_tracked(async move {
        let result = match victims {
            Victims::All => exec.kill().await,
            Victims::StreamHolders => {
                killer::signal(&exec, victims).await.map(|found| exec.note_stream_holders(found))
            }
        };
        let error = match result {
            Ok(()) | Err(Error::SandboxGone { .. } | Error::StartFailed { .. }) => return,
            Err(error @ Error::KillFailed { .. }) => error,
            Err(other) => {
                Error::KillFailed { command_id: exec.id.to_string(), problem: other.to_string() }
            }
        };
        tracing::warn!(%error, "a command may still run");
        *exec.container.kills.failure.lock() = Some(error);
    })
}

/// Kills a command that nobody is left to wait for.
#[derive(Debug)]
pub(super) struct KillOnDrop {
    armed: Option<(Arc<Exec>, TaskTrackerToken)>,
    /// Whether a command that has exited still counts as running while its streams are open.
    pub awaits_streams: bool,
    runtime: Handle,
}

impl KillOnDrop {
    pub fn new(exec: Option<Arc<Exec>>) -> Self {
        let armed = exec.map(|exec| {
            let token = exec.container.handle.session.cleanup.expect_drop();
            (exec, token)
        });
        Self { armed, awaits_streams: false, runtime: Handle::current() }
    }

    pub fn disarm(&mut self) {
        self.armed = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let Some((exec, _token)) = self.armed.take() else { return };
        let victims = match exec.known_outcome() {
            None => Victims::All,
            Some(Outcome::Exited(_) | Outcome::Signaled(_)) if self.awaits_streams => {
                Victims::StreamHolders
            }
            Some(_) => return,
        };
        let _runtime = self.runtime.enter();
        in_background(exec, victims);
    }
}
