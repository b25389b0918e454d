//! Docker, in a sandbox that is a virtual machine.

use std::time::Duration;

use super::Sandbox;
use crate::{Error, Image, Outcome, Result};

/// How long a launch waits for Docker at most.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(180);
const LOG: &str = "/var/log/dockerd.log";
const QUOTED_LINES: &str = "40";
const NOTES: &str = "/run/modal-client-docker-";

pub(super) fn main_process() -> Vec<String> {
    ["sh", "-c", include_str!("docker.sh"), "sh", LOG, NOTES].map(String::from).into()
}

impl Image {
    /// Ubuntu 22.04 with Docker, Compose and `curl`, for [`SandboxOptions::docker`].
    ///
    /// [`SandboxOptions::docker`]: crate::SandboxOptions::docker
    pub fn docker() -> Self {
        Self::from_registry("ubuntu:22.04").env("DEBIAN_FRONTEND", "noninteractive").apt_install([
            "ca-certificates",
            "curl",
            "docker-compose-v2",
            "docker.io",
        ])
    }
}

impl Sandbox {
    /// Waits until the daemon of [`SandboxOptions::docker`] answers. If it exits first, or `timeout`
    /// passes, this is [`Error::StartFailed`] with the last 40 lines of its log.
    ///
    /// [`SandboxOptions::docker`]: crate::SandboxOptions::docker
    pub async fn wait_for_docker(&self, timeout: Duration) -> Result<()> {
        let wait = self.helper_script(include_str!("docker_wait.sh")).arg(NOTES).timeout(timeout);
        let problem = match wait.status().await.or_else(as_timeout)? {
            Outcome::Exited(0) => return Ok(()),
            Outcome::SandboxLost(end) => return Err(self.handle.gone(end)),
            Outcome::TimedOut => format!("Docker did not answer within {timeout:.0?}"),
            _ => "Docker did not come up".into(),
        };
        let tail = self.command("tail").args(["-n", QUOTED_LINES, LOG]).max_output(64 << 10);
        let log = tail.output().await?.combined();
        let message = format!("{problem}; its log ends:\n{}", log.text().trim_end());
        Err(Error::StartFailed { sandbox_id: self.handle.id.clone(), message })
    }
}

/// For when the time was up before the wait had even begun.
fn as_timeout(error: Error) -> Result<Outcome> {
    match error {
        Error::DeadlineExceeded { .. } => Ok(Outcome::TimedOut),
        error => Err(error),
    }
}
