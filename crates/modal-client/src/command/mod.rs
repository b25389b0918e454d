//! Commands in a sandbox, in the manner of `tokio::process`.

mod child;
mod container;
mod exec;
mod feed;
mod kill;
mod outcome;
mod output;
mod pty;
mod reader;
mod stdin;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
pub use child::Child;
pub(crate) use child::attach;
pub use container::Container;
pub use exec::CommandId;
use futures_util::future::BoxFuture;
use modal_proto::router::{TaskExecStartRequest, TaskExecStderrConfig, TaskExecStdoutConfig};
pub use outcome::Outcome;
pub use output::{Captured, Output};
pub use pty::Pty;
pub use reader::ChildOutput;
pub use stdin::ChildStdin;

use self::{exec::Exec, kill::KillOnDrop};
use crate::{Error, Operation, Result, Secret, check, secret, transport::rpc};

/// A command to run in a sandbox. Made by [`Container::command`] or [`Container::script`].
///
/// [`output`](Self::output) runs it to the end; [`spawn`](Self::spawn) gives live streams.
#[derive(Clone)]
#[must_use]
pub struct Command {
    container: Container,
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    secrets: Vec<Secret>,
    pty: Option<Pty>,
    workdir: Option<String>,
    timeout: Option<Duration>,
    input: Option<Bytes>,
    max_output: usize,
    merge_stderr: bool,
    discard_output: bool,
    kill_on_drop: bool,
    /// False for the command that kills another, or an outage would breed killers without end.
    killable: bool,
    /// Found while building, and reported when the command is run.
    problem: Option<Error>,
}

impl Command {
    pub(crate) fn new(container: Container, argv: Vec<String>, problem: Option<Error>) -> Self {
        Self {
            max_output: container.max_output,
            container,
            argv,
            env: BTreeMap::new(),
            secrets: Vec::new(),
            pty: None,
            workdir: None,
            timeout: None,
            input: None,
            merge_stderr: false,
            discard_output: false,
            kill_on_drop: false,
            killable: true,
            problem,
        }
    }

    /// Adds an argument. After a script, the first is `$0` and the next is `$1`.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.argv.push(arg.into());
        self
    }

    /// Adds arguments. All of them together may hold 65,536 bytes.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable, on top of the sandbox's own.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.envs([(name, value)])
    }

    /// Sets several variables.
    pub fn envs<K: Into<String>, V: Into<String>>(
        mut self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.env.extend(vars.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Adds a secret's variables. A later secret wins over an earlier, and `env` over all.
    pub fn secret(mut self, secret: Secret) -> Self {
        self.secrets.push(secret);
        self
    }

    /// Runs the command on a terminal.
    pub fn pty(mut self, pty: Pty) -> Self {
        self.pty = Some(pty);
        self
    }

    /// Sets the directory to run in, an absolute path.
    pub fn workdir(mut self, path: impl Into<String>) -> Self {
        self.workdir = Some(path.into());
        self
    }

    /// Kills the command and its children this long after it is asked to start.
    ///
    /// The outcome is then [`Outcome::TimedOut`], or [`Error::DeadlineExceeded`] if even the start
    /// took that long. Modal is told too, so the limit holds if this process dies.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Gives the command these bytes as its whole stdin.
    pub fn input(mut self, bytes: impl Into<Bytes>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// Keeps at most the first `bytes` of each stream in an [`Output`], and counts the rest.
    ///
    /// Default: 1 GiB, or that of a [`Runtime`](crate::Runtime).
    pub fn max_output(mut self, bytes: usize) -> Self {
        self.max_output = bytes;
        self
    }

    /// Sends stderr to stdout, which keeps their exact order. The image must have `sh`.
    pub fn merge_stderr(mut self) -> Self {
        self.merge_stderr = true;
        self
    }

    /// Has the sandbox throw stdout and stderr away.
    pub fn discard_output(mut self) -> Self {
        self.discard_output = true;
        self
    }

    /// Kills a spawned command, in the background, if its [`Child`] is dropped while it runs.
    pub fn kill_on_drop(mut self) -> Self {
        self.kill_on_drop = true;
        self
    }

    /// Starts the command. It runs on if the [`Child`] is dropped, and can be attached to by id.
    pub async fn spawn(self) -> Result<Child> {
        self.boxed_start().await
    }

    /// Keeps the start's code and state out of every caller's future.
    fn boxed_start(self) -> BoxFuture<'static, Result<Child>> {
        Box::pin(self.start())
    }

    async fn start(mut self) -> Result<Child> {
        let mut request = self.request()?;
        let exec = Arc::new(Exec::new(self.container.clone(), CommandId::random(), self.timeout));
        request.exec_id = exec.id.on_wire().into();
        let handle = &self.container.handle;
        let budget = self.timeout.or(self.container.exec_timeout).unwrap_or(Duration::MAX);
        let env = kill::marked(self.env, &exec.id);
        let sources = secret::sources(&handle.session, &self.secrets, &env);
        request.secret_sources = handle.session.within(Operation::Exec, budget, sources).await?;

        // A start that is cut short may still arrive, and then nobody would know its id.
        let mut guard = KillOnDrop::new(self.killable.then(|| exec.clone()));
        let start = handle.router().call(rpc!(router.task_exec_start), |task_id| {
            TaskExecStartRequest { task_id, ..request.clone() }
        });
        let started = handle.session.within(Operation::Exec, budget, start).await;
        if !started.as_ref().map_or_else(Error::is_retryable, |_| self.kill_on_drop) {
            guard.disarm();
        }
        started?;
        exec.enforce_timeout();
        Ok(Child::started(exec, self.input.take(), self.max_output, !self.discard_output, guard))
    }

    /// Runs the command to its end and collects its output, in two round trips.
    ///
    /// Stdin is empty unless [`input`](Self::input) is set. Dropping the future kills the command.
    pub async fn output(mut self) -> Result<Output> {
        self.timeout = self.timeout.or(self.container.exec_timeout);
        self.kill_on_drop().spawn().await?.wait_with_output().await
    }

    /// Like [`output`](Self::output), with the output thrown away.
    pub async fn status(self) -> Result<Outcome> {
        Ok(self.discard_output().output().await?.outcome)
    }

    fn request(&mut self) -> Result<TaskExecStartRequest> {
        self.problem.take().map_or(Ok(()), Err)?;
        if self.merge_stderr {
            // Modal's schema has a setting for this, but none of its SDKs sends it.
            self.argv.splice(..0, ["sh", "-c", r#"exec "$@" 2>&1"#, "sh"].map(String::from));
        }
        check::argv(&self.argv)?;
        check::env(&self.env)?;
        self.secrets.iter().try_for_each(Secret::check)?;
        self.workdir.iter().try_for_each(|path| check::absolute("workdir", path))?;
        self.timeout.iter().try_for_each(|&timeout| check::positive("timeout", timeout))?;
        let (stdout, stderr) = match self.discard_output {
            true => (TaskExecStdoutConfig::Devnull, TaskExecStderrConfig::Devnull),
            false => (TaskExecStdoutConfig::Pipe, TaskExecStderrConfig::Pipe),
        };
        Ok(TaskExecStartRequest {
            command_args: std::mem::take(&mut self.argv),
            stdout_config: stdout.into(),
            stderr_config: stderr.into(),
            timeout_secs: self.timeout.map(check::whole_secs),
            workdir: self.workdir.take(),
            pty_info: self.pty.as_ref().map(Pty::to_wire),
            container_id: self.container.container_id.clone(),
            ..Default::default()
        })
    }
}

/// Leaves out the variables' values and the input, which may be secret.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("argv", &self.argv)
            .field("env", &self.env.keys())
            .field("workdir", &self.workdir)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
