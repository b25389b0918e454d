//! The main process of a lease or a dev-box, and the way to end it from within.

use std::time::Duration;

use anyhow::Result;
use modal_client::{Container, Lifetime};

/// Its last word is how [`end_after`] finds it. Killing its `sleep` does not end the sandbox.
pub const KEEP_ALIVE: [&str; 4] =
    ["sh", "-c", "trap 'exit 0' USR1; while :; do sleep 3600 & wait; done", "modalbox-keep-alive"];

/// Has the sandbox end by itself after `delay`, whatever becomes of this process.
pub async fn end_after(container: &Container, delay: Duration) -> Result<()> {
    let seconds = delay.min(Lifetime::MAX.into()).as_secs_f64().ceil().to_string();
    let command = container.helper_script(include_str!("end_later.sh")).arg(seconds);
    Ok(command.spawn().await?.detach().await.map(drop)?)
}
