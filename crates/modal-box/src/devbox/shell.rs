//! Scripts as a person or an agent types them: of any length, with any amount of output.

use std::{fmt, time::Duration};

use anyhow::{Result, bail, ensure};
use modal_client::{Error, Outcome};

use super::{DevBox, transcript::Transcript};

const SCRIPT: &str = include_str!("shell.sh");
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(2);

/// A script for a fresh `bash`, or `sh` where the image has no other. Made by [`DevBox::shell`].
///
/// Its stdin is empty. It is over when the shell exits, whatever that leaves in the background.
#[derive(Debug)]
#[must_use]
pub struct Shell {
    devbox: DevBox,
    script: String,
    workdir: String,
    timeout: Duration,
}

/// What a [`Shell`] did. It displays as stdout, then stderr, then how it ended unless with 0.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ShellOutput {
    /// How it ended.
    pub outcome: Outcome,
    /// Its stdout. Of a long one this is both ends, and a line that says where the rest is.
    pub stdout: String,
    /// Its stderr, cut in the same way.
    pub stderr: String,
    warning: Option<String>,
    timeout: Duration,
}

impl Shell {
    pub(super) fn new(devbox: DevBox, script: String) -> Self {
        Self { workdir: devbox.repo().workdir(), devbox, script, timeout: DEFAULT_TIMEOUT }
    }

    /// Sets the directory. If it cannot be entered, nothing runs.
    pub fn workdir(self, path: &str) -> Self {
        Self { workdir: self.devbox.resolve(path), ..self }
    }

    /// Sets when the script and all that it started are killed. Default: 2 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs the script. Dropping the future kills it.
    pub async fn run(self) -> Result<ShellOutput> {
        let Self { devbox, script, workdir, timeout } = self;
        ensure!(!script.contains('\0'), "the command holds a NUL byte, which no shell takes");
        // Most commands need no login, so they run even if that fails.
        let login = devbox.keep_logged_in().await;
        let warning = login.err().map(|error| format!("[Git's login was not renewed: {error:#}]"));

        let (sandbox, nonce) = (devbox.sandbox(), uuid::Uuid::new_v4().simple().to_string());
        let command = sandbox.helper_script(SCRIPT).args([&nonce, &workdir]);
        let command = command.input(script).timeout(timeout).kill_on_drop();
        let mut child = command.spawn().await?;
        let [mut stdout, mut stderr] = [(); 2].map(|()| Transcript::new(format!("{nonce}:end")));
        let (out, err) = (stdout.record(child.stdout.take()), stderr.record(child.stderr.take()));
        let (outcome, (), ()) = tokio::try_join!(child.wait(), out, err)?;

        if let Outcome::SandboxLost(end) = outcome {
            bail!(Error::SandboxGone { sandbox_id: sandbox.id().into(), end });
        }
        let has_run = stdout.is_complete() || outcome.code().is_none();
        let path = |stream: &str| format!("/tmp/modalbox-{}.{stream}", &nonce[..12]);
        let (stdout, stderr) = tokio::join!(
            stdout.into_text(sandbox, path("stdout")),
            stderr.into_text(sandbox, path("stderr"))
        );
        ensure!(has_run, "cannot run a command in {workdir}: {}", stderr.trim());
        Ok(ShellOutput { outcome, stdout, stderr, warning, timeout })
    }
}

impl fmt::Display for ShellOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = match &self.outcome {
            Outcome::Exited(0) => String::new(),
            Outcome::Exited(code) => format!("[exit code: {code}]"),
            Outcome::TimedOut => {
                format!("[timed out after {}]", humantime::format_duration(self.timeout))
            }
            outcome => format!("[the command {outcome}]"),
        };
        let parts = [&self.stdout, &self.stderr, self.warning.as_deref().unwrap_or_default(), &end];
        let mut separator = "";
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            write!(f, "{separator}{part}")?;
            separator = if part.ends_with('\n') { "" } else { "\n" };
        }
        Ok(())
    }
}
