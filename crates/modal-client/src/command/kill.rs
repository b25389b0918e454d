//! Kills one command and its children.
//!
//! Modal has no call for that and reveals no pid. So every command gets a variable that holds its
//! id, which its children inherit, and a second command kills whatever carries it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, task::JoinHandle, time::timeout};

use super::{
    CommandId, Outcome,
    exec::{Exec, lost_sandbox},
};
use crate::{Error, Operation, Result};

const MARK_VARIABLE: &str = "MODAL_CLIENT_COMMAND_ID";
const SCRIPT: &str = include_str!("kill.sh");
/// A round can come too early, before the command's process has its variables.
const ROUNDS: u32 = 3;
const EXIT_WAIT: Duration = Duration::from_secs(2);
const ROUND_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn marked(
    mut env: BTreeMap<String, String>,
    id: &CommandId,
) -> BTreeMap<String, String> {
    env.insert(MARK_VARIABLE.into(), id.to_string());
    env
}

/// Returns once the command is known to have ended.
pub(super) async fn kill(exec: &Arc<Exec>) -> Result<Outcome> {
    for _ in 0..ROUNDS {
        if let Err(error) = round(exec.clone()).await {
            return lost_sandbox(error).map(Outcome::SandboxLost);
        }
        if let Ok(outcome) = timeout(EXIT_WAIT, exec.wait()).await {
            return outcome;
        }
    }
    let problem =
        format!("it no longer has {MARK_VARIABLE} in its environment, or is out of reach");
    Err(Error::KillFailed { command_id: exec.id.to_string(), problem })
}

pub(super) fn in_background(exec: Arc<Exec>) -> JoinHandle<()> {
    tokio::spawn(async move {
        if let Err(error) = round(exec).await {
            tracing::debug!(%error, "could not kill an abandoned command");
        }
    })
}

// Boxed because the killer is itself a command, which would make the future's type recursive.
fn round(exec: Arc<Exec>) -> BoxFuture<'static, Result<()>> {
    async move {
        let mark = format!("{MARK_VARIABLE}={}", exec.id);
        let mut killer =
            exec.container.command("sh").args(["-c", SCRIPT, "sh", &mark]).workdir("/");
        killer.killable = false;
        let run = async { killer.spawn().await?.wait_with_output().await };
        let output =
            exec.container.handle.session.within(Operation::Kill, ROUND_TIMEOUT, run).await?;
        match output.outcome {
            Outcome::Exited(0) | Outcome::SandboxLost(_) => Ok(()),
            outcome => Err(Error::KillFailed {
                command_id: exec.id.to_string(),
                problem: format!("`sh` {outcome}: {}", output.stderr.text().trim()),
            }),
        }
    }
    .boxed()
}

/// Kills a command that nobody is left to wait for.
#[derive(Debug)]
pub(super) struct KillOnDrop {
    exec: Option<Arc<Exec>>,
    runtime: Handle,
}

impl KillOnDrop {
    pub fn new(exec: Option<Arc<Exec>>) -> Self {
        Self { exec, runtime: Handle::current() }
    }

    pub fn disarm(&mut self) {
        self.exec = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(exec) = self.exec.take().filter(|exec| exec.known_outcome().is_none()) {
            let _runtime = self.runtime.enter();
            in_background(exec);
        }
    }
}
