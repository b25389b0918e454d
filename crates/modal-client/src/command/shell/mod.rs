//! A shell session: many commands through one that keeps running, in one round trip each.

mod driver;
mod frames;
mod open;
mod script;

use std::{fmt, sync::Arc, time::Duration};

pub use open::OpenShell;
pub use script::ShellScript;
use tokio::{
    runtime::Handle,
    sync::{SetOnce, mpsc},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::driver::{Driver, Job};
use crate::{Child, Container, Error, Operation, Outcome, Result};

/// A shell that keeps its state from one command to the next. Made by [`Container::shell`].
///
/// A command that ends the shell, as `exit` does, or that is killed, leaves the shell's state as it
/// was before that command. Dropping the session ends the shell, and its background jobs run on.
///
/// # Rollbacks
///
/// A rollback restores the directory, variables, functions, options and traps. A command that calls
/// `exit` or `exec`, or has a syntax error in `sh`, gives its true status and is rolled back.
/// Afterwards the shell has lost its extra open files, and cannot `wait` for its older jobs. `$$`
/// still names the first shell, which is gone.
///
/// # How it differs from a terminal
///
/// - A redirection such as `exec > file` lasts only until the command ends.
/// - Under `set -e`, any non-zero status rolls the shell back, even that of `false && x`.
/// - An `ERR` trap can fire more than once for one failed command.
/// - A `DEBUG` trap prints extra lines.
/// - `bash` expands aliases only after `shopt -s expand_aliases`.
///
/// # Failures
///
/// If the connection is lost for good, the command gives [`Error::OutcomeUnknown`], and later
/// commands give [`Error::ShellEnded`]. If this process dies, the session by default ends itself
/// and its running command within two and a half minutes.
pub struct Shell {
    container: Container,
    jobs: mpsc::UnboundedSender<Job>,
    /// Why the session has ended, once it has.
    ended: Arc<SetOnce<Error>>,
    /// Cancelled once the latest command is over, which can be after its caller has left.
    idle: CancellationToken,
    was_rolled_back: bool,
    driver: Background,
}

impl Shell {
    fn new(supervisor: Child, heartbeat: Duration) -> Self {
        let container = supervisor.exec.container.clone();
        let ((jobs, received), ended) = (mpsc::unbounded_channel(), Arc::new(SetOnce::new()));
        let (driver, running) = Background::new(&container);
        let work = Driver::new(supervisor, heartbeat).run(received, ended.clone());
        tokio::spawn(async move {
            work.await;
            drop(running);
        });
        let idle = CancellationToken::new();
        idle.cancel();
        Self { container, jobs, ended, idle, was_rolled_back: false, driver }
    }

    /// A command that runs `script` in this shell, with an empty stdin.
    ///
    /// The script may hold up to 1 MiB. A job that it leaves in the background does not delay its
    /// result.
    pub fn script(&mut self, script: impl Into<String>) -> ShellScript<'_> {
        ShellScript::new(self, script.into())
    }

    /// Whether the latest command that gave a result ended the shell or was killed, so that its
    /// changes to the directory, variables and functions were undone. Its changes to files stay.
    pub fn was_rolled_back(&self) -> bool {
        self.was_rolled_back
    }

    /// Ends the shell, and waits for that.
    pub async fn close(self) {
        drop(self.jobs);
        self.driver.over.cancelled().await;
    }

    /// Runs an empty command, so that a shell which cannot start is an error now.
    async fn await_start(&mut self) -> Result<()> {
        let output = self.script(":").output().await.map_err(|error| match error {
            Error::OutcomeUnknown { cause, .. } => *cause,
            other => other,
        })?;
        if output.outcome == Outcome::TimedOut {
            let budget = self.container.exec_timeout.unwrap_or_default();
            return Err(self.container.handle.session.deadline_exceeded(Operation::Exec, budget));
        }
        output.check().map(drop)
    }
}

impl fmt::Debug for Shell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shell").field("container", &self.container).finish_non_exhaustive()
    }
}

/// Work of the driver's. If this is dropped first, `close` and `confirm_kills` wait for the work.
struct Background {
    container: Container,
    runtime: Handle,
    over: CancellationToken,
}

impl Background {
    /// The work is over when the guard is dropped.
    fn new(container: &Container) -> (Self, DropGuard) {
        let over = CancellationToken::new();
        let running = over.clone().drop_guard();
        (Self { container: container.clone(), runtime: Handle::current(), over }, running)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if !self.over.is_cancelled() {
            let _runtime = self.runtime.enter();
            self.container.spawn_tracked(self.over.clone().cancelled_owned());
        }
    }
}
