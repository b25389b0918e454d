//! The main process of a lease or a dev-box, and the way to end it from within.

use std::time::Duration;

use anyhow::Result;
use modal_client::{Container, Lifetime};

/// Its last word is how [`END_LATER`] finds it. Killing its `sleep` does not end the sandbox.
pub const KEEP_ALIVE: [&str; 4] =
    ["sh", "-c", "trap 'exit 0' USR1; while :; do sleep 3600 & wait; done", "modalbox-keep-alive"];

/// The pattern is spelt so that it does not find itself.
const END_LATER: &str = r#"sleep "$1"
for found in $(grep -ls 'modalbox-keep-aliv[e]' /proc/[0-9]*/cmdline); do
    found=${found#/proc/}; kill -s USR1 "${found%/*}"
done"#;

/// Has the sandbox end by itself after `delay`, whatever becomes of this process.
pub async fn end_after(container: &Container, delay: Duration) -> Result<()> {
    let seconds = delay.min(Lifetime::MAX.into()).as_secs_f64().ceil().to_string();
    let command = container.command("sh").args(["-c", END_LATER, "sh", &seconds]).workdir("/");
    Ok(command.spawn().await?.detach().await.map(drop)?)
}
