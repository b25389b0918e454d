//! Commands in a sandbox, in the manner of `tokio::process`.

mod child;
mod container;
mod exec;
mod feed;
mod gate;
mod kill;
mod killer;
mod lines;
mod output;
mod pty;
mod reader;
mod replay;
mod shell;
mod stdin;
mod timeout;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use crate::Outcome;
use bytes::Bytes;
pub use child::Child;
pub(crate) use child::attach;
pub use container::Container;
pub use exec::CommandId;
pub(crate) use exec::Exec;
use futures_util::future::BoxFuture;
pub(crate) use gate::ClosedGate;
pub use lines::TextLines;
use modal_proto::router::{TaskExecStartRequest, TaskExecStderrConfig, TaskExecStdoutConfig};
pub use output::{Captured, Output, OutputStream};
pub use pty::{Pty, Terminal};
pub use reader::ChildOutput;
pub use shell::{OpenShell, Shell, ShellScript};
pub use stdin::ChildStdin;
use tracing::Instrument;

use self::{exec::Start, kill::KillOnDrop, lines::LineListener, output::ignore};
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
    /// The command that kills others is never killed, or an outage would breed them without end.
    is_killer: bool,
    /// Whether running it twice does no harm, so that a failure can stay retryable.
    pub(crate) is_repeatable: bool,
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
            is_killer: false,
            is_repeatable: false,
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

    /// The program and its arguments, as they are sent.
    pub fn argv(&self) -> &[String] {
        &self.argv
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
    /// The outcome is then [`Outcome::TimedOut`]. Only a command that cannot have started gives
    /// [`Error::DeadlineExceeded`]. Modal is told too, and kills the command itself if this process
    /// dies, though not its children.
    ///
    /// The timeout also bounds every read. If the command has exited by then, it keeps its outcome,
    /// and only the processes that hold its stdout or stderr open are killed.
    ///
    /// After the kill, a read waits up to 2 more seconds for the rest of the output, and then fails
    /// with [`Error::DeadlineExceeded`]. Only time spent waiting for data counts, so a slow reader
    /// loses nothing.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Gives the command these bytes as its whole stdin.
    pub fn input(mut self, bytes: impl Into<Bytes>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// Keeps the first `bytes` of each stream in an [`Output`]. Of the rest it keeps only the
    /// [end](Captured::tail).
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
        if !self.is_killer {
            self.container.pass_gate()?;
        }
        let mut exec = Exec::new(self.container.clone(), CommandId::random(), self.timeout);
        (exec.is_killer, exec.is_repeatable) = (self.is_killer, self.is_repeatable);
        let exec = Arc::new(exec);
        request.exec_id = exec.id.on_wire().into();
        let handle = &self.container.handle;
        let budget = self.timeout.or(self.container.exec_timeout).unwrap_or(Duration::MAX);
        self.env.insert(killer::MARK_VARIABLE.into(), exec.id.to_string());

        // A start that is cut short may still arrive, and then nobody would know its id.
        let mut guard = KillOnDrop::new((!self.is_killer).then(|| exec.clone()));
        let start = async {
            request.secret_sources =
                secret::sources(&handle.session, &self.secrets, &self.env).await?;
            let call = handle.router().call(rpc!(router.task_exec_start), |task_id| {
                exec.note_start(Start::Sent);
                TaskExecStartRequest { task_id, ..request.clone() }
            });
            call.await
        };
        match handle
            .session
            .within(Operation::Exec, budget, start.instrument(exec.span.clone()))
            .await
        {
            Ok(_) => exec.note_start(Start::Confirmed),
            // An error would have the caller run it again.
            Err(_) if exec.start() == Start::Sent && exec.is_past_deadline() => {}
            Err(error) => {
                if !exec.note_failed_start(&error) {
                    guard.disarm();
                }
                return Err(exec.unless_safe_to_repeat(error));
            }
        }
        tracing::info!(parent: &exec.span, "started");
        if !self.kill_on_drop {
            guard.disarm();
        }
        let (input, has_output) = (self.input.take(), !self.discard_output);
        let child = Child::started(exec.clone(), input, self.max_output, has_output, guard);
        exec.enforce_timeout();
        Ok(child)
    }

    /// Runs the command to its end and collects its output, in two round trips.
    ///
    /// Stdin is empty unless [`input`](Self::input) is set. Dropping the future kills the command.
    ///
    /// The kill runs in the background, and the `close` of the client or the runtime waits for it.
    pub async fn output(self) -> Result<Output> {
        self.output_with(ignore).await
    }

    /// Like [`output`](Self::output), and shows `on_output` each piece as it arrives. It sees all
    /// of the output, whatever [`max_output`](Self::max_output) keeps.
    pub async fn output_with(
        mut self,
        on_output: impl FnMut(OutputStream, &[u8]),
    ) -> Result<Output> {
        self.timeout = self.timeout.or(self.container.exec_timeout);
        self.kill_on_drop().spawn().await?.collect(on_output).await
    }

    /// Like [`output_with`](Self::output_with), by the lines of [`ChildOutput::text_lines`].
    pub async fn output_with_lines(
        self,
        on_line: impl FnMut(OutputStream, &str),
    ) -> Result<Output> {
        let mut lines = LineListener::new(on_line);
        let output = self.output_with(|stream, bytes| lines.push(stream, bytes)).await;
        lines.finish();
        output
    }

    /// Like [`output`](Self::output), with the output thrown away.
    pub async fn status(self) -> Result<Outcome> {
        Ok(self.discard_output().output().await?.outcome)
    }

    fn request(&mut self) -> Result<TaskExecStartRequest> {
        self.problem.take().map_or(Ok(()), Err)?;
        if self.merge_stderr {
            // Modal's schema has a setting for this, but none of its SDKs sends it.
            self.argv.splice(
                ..0,
                ["sh", "-c", include_str!("merge_stderr.sh").trim_end(), "sh"].map(String::from),
            );
        }
        check::argv(&self.argv)?;
        check::env(&self.env)?;
        self.secrets.iter().try_for_each(Secret::check)?;
        if let Some(path) = &self.workdir {
            check::absolute("workdir", path)?;
        }
        if let Some(timeout) = self.timeout {
            check::positive("timeout", timeout)?;
        }
        let (stdout, stderr) = if self.discard_output {
            (TaskExecStdoutConfig::Devnull, TaskExecStderrConfig::Devnull)
        } else {
            (TaskExecStdoutConfig::Pipe, TaskExecStderrConfig::Pipe)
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
