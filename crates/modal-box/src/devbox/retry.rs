//! Tries again when Modal, GitHub or a Git server fails for a moment.

use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};

/// Four pauses, of about 10 seconds in all. A new GitHub token can take a few to become valid.
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(700)).with_max_times(4);

/// A [`Remote`](super::Remote)'s transient error, after which a build or an update is tried again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Transient(pub String);

/// Runs `attempt` until it succeeds, fails for good, or has failed for about 10 seconds.
pub(super) async fn retry_transient<T, F>(attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    attempt.retry(PAUSES).when(is_transient).await
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<Transient>() || error.downcast_ref().is_some_and(modal_client::Error::is_retryable)
}
