//! How long leases and dev-boxes wait for Modal.

use std::time::Duration;

use anyhow::Result;

use crate::waiting::noting;

/// Enough to pull a large image, or to wait for a GPU. Modal's own SDKs wait as long.
pub const CREATE_TIMEOUT: Duration = Duration::from_mins(21);
/// Enough for a request that got no answer to be sent once more.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

/// The error of a server that takes connections and says nothing.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error(
    "Modal did not answer within {} seconds; check the network and any proxy, and try again",
    ANSWER_TIMEOUT.as_secs()
)]
pub struct NoAnswer;

/// Waits for a `request` that Modal answers at once if it answers at all.
pub async fn quick_answer<T>(request: impl Future<Output = modal_client::Result<T>>) -> Result<T> {
    let answer = noting("Modal to answer", tokio::time::timeout(ANSWER_TIMEOUT, request)).await;
    Ok(answer.map_err(|_| NoAnswer)??)
}
