//! Runs work in a sandbox so that no failure or cancellation leaves its commands running.

use std::time::Duration;

use anyhow::{Error, Result};
use modal_client::{Child, Container};
use tokio::time::timeout;

use crate::waiting::noting;

/// How long a cancelled command gets to finish starting and to be killed.
const GRACE: Duration = Duration::from_secs(20);

/// The command could not be killed. It is attached to the error that called for the kill.
#[derive(Debug, thiserror::Error)]
#[error("the command may still run in the sandbox")]
pub(crate) struct StillRunning;

/// Does `work`, whose commands must be killed when they are dropped. If it fails, or `cancelled`
/// returns first, those kills are confirmed before the error is returned.
pub(crate) async fn until_cancelled<T>(
    container: &Container,
    cancelled: impl Future<Output = Error>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let result = tokio::select! {
        biased;
        error = cancelled => Err(error),
        result = work => result,
    };
    let Err(error) = result else { return result };
    Err(after_kill(container.confirm_kills(), error).await)
}

/// Kills a command with all that it started, even if it has exited, and returns `error`.
pub(crate) async fn kill_for(child: &Child, error: Error) -> Error {
    after_kill(child.kill(), error).await
}

async fn after_kill<T>(kill: impl Future<Output = modal_client::Result<T>>, error: Error) -> Error {
    if matches!(noting("the command to be killed", timeout(GRACE, kill)).await, Ok(Ok(_))) {
        error
    } else {
        error.context(StillRunning)
    }
}
