//! A running command.

use std::sync::Arc;

use bytes::Bytes;
use modal_proto::router::TaskExecStdioFileDescriptor as Descriptor;

use super::{
    ChildOutput, ChildStdin, CommandId, Outcome, Output, OutputStream, Terminal,
    exec::{Exec, Start, lost_sandbox},
    kill::KillOnDrop,
    output::{Collector, ignore},
    stdin::{Pipe, Recipient},
};
use crate::{Container, Operation, Result};

/// A command that has started. Made by [`Command::spawn`](super::Command::spawn) or
/// [`Container::attach`].
///
/// As with `tokio::process::Child`, take the streams that you want to use.
#[derive(Debug)]
pub struct Child {
    /// The command's input, unless it was given whole or the handle was attached.
    pub stdin: Option<ChildStdin>,
    /// The command's output, unless it is discarded.
    pub stdout: Option<ChildOutput>,
    /// The command's error output, unless it is discarded.
    pub stderr: Option<ChildOutput>,
    pub(crate) exec: Arc<Exec>,
    pipe: Option<Arc<Pipe>>,
    max_output: usize,
    guard: KillOnDrop,
}

pub(crate) async fn attach(container: Container, id: CommandId) -> Result<Child> {
    let max_output = container.max_output;
    let exec = Arc::new(Exec::new(container, id, None));
    exec.note_start(Start::Confirmed);
    exec.poll().await?;
    Ok(Child::new(exec, max_output, true, KillOnDrop::new(None)))
}

impl Child {
    pub(super) fn started(
        exec: Arc<Exec>,
        input: Option<Bytes>,
        max_output: usize,
        has_output: bool,
        guard: KillOnDrop,
    ) -> Self {
        let pipe = Pipe::new(Recipient::Command(exec.clone()), 0);
        let mut child = Self::new(exec, max_output, has_output, guard);
        match input {
            Some(bytes) => pipe.send_whole(bytes),
            None => child.stdin = Some(ChildStdin::new(pipe.clone())),
        }
        child.pipe = Some(pipe);
        child
    }

    fn new(exec: Arc<Exec>, max_output: usize, has_output: bool, guard: KillOnDrop) -> Self {
        let reader =
            |descriptor| has_output.then(|| ChildOutput::of_command(exec.clone(), descriptor));
        let (stdout, stderr) = (reader(Descriptor::Stdout), reader(Descriptor::Stderr));
        Self { stdin: None, stdout, stderr, exec, pipe: None, max_output, guard }
    }

    /// The id by which any process can [attach](Container::attach) to the command.
    pub fn id(&self) -> &CommandId {
        &self.exec.id
    }

    /// How the command ended, or `None` while it runs.
    pub async fn poll(&self) -> Result<Option<Outcome>> {
        let outcome =
            self.exec.container.within_exec_timeout(Operation::Poll, self.exec.poll()).await;
        outcome.or_else(|error| Ok(Some(Outcome::SandboxLost(lost_sandbox(error)?))))
    }

    /// Closes stdin, unless it was taken, and waits for the command to end.
    ///
    /// After a retryable error the command may still run, so wait again, and do not start it again.
    pub async fn wait(&mut self) -> Result<Outcome> {
        self.stdin = None;
        let outcome = self.outcome().await?;
        self.guard.disarm();
        Ok(outcome)
    }

    /// Like [`wait`](Self::wait), and collects the streams that were not taken.
    ///
    /// It returns once the streams end too, which a background process can delay by holding them.
    /// The command's timeout covers that: see [`Output::was_held_open`].
    pub async fn wait_with_output(self) -> Result<Output> {
        self.collect(ignore).await
    }

    pub(super) async fn collect(
        mut self,
        on_output: impl FnMut(OutputStream, &[u8]),
    ) -> Result<Output> {
        self.stdin = None;
        self.guard.awaits_streams = true;
        let mut collector = Collector::new(self.max_output);
        let streams = collector.collect(self.stdout.take(), self.stderr.take(), on_output);
        let ended = tokio::try_join!(self.outcome(), streams);
        let outcome = match ended.map_err(|error| self.exec.unless_safe_to_repeat(error))? {
            (outcome @ Outcome::SandboxLost(_), _) | (outcome, None) => outcome,
            (outcome, Some(Outcome::TimedOut)) if self.was_held_open() => outcome,
            // Output is missing, so however the command ended, its result is not whole.
            (_, Some(cut_short_by)) => cut_short_by,
        };
        self.guard.disarm();
        Ok(collector.finish(outcome, self.was_held_open(), &self.exec.container.handle.id))
    }

    /// Whether the command had exited at its timeout, and a process that it left behind still held
    /// its stdout or stderr open. This is known once those have been read to their end.
    pub fn was_held_open(&self) -> bool {
        self.exec.was_held_open()
    }

    /// Changes the size of the command's [`Pty`](super::Pty), as [`Terminal::resize`] does.
    pub async fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        self.terminal().resize(rows, columns).await
    }

    /// A handle that resizes the command's terminal while this one is busy.
    pub fn terminal(&self) -> Terminal {
        Terminal(self.exec.clone())
    }

    /// Kills the command and all that it started, and returns once the command has ended.
    ///
    /// Other commands and the sandbox go on. The image needs only a POSIX `sh`. The command is
    /// recognised by the variable `MODAL_CLIENT_COMMAND_ID`: if it clears its own environment, or
    /// another SDK started it, this is [`Error::KillFailed`](crate::Error::KillFailed).
    ///
    /// A child that has cleared its environment is found only through its parent, group or session.
    pub async fn kill(&self) -> Result<Outcome> {
        let kill = async {
            self.exec.kill().await?;
            self.exec.wait().await
        };
        let outcome = self.exec.container.within_exec_timeout(Operation::Kill, kill).await;
        outcome.or_else(|error| lost_sandbox(error).map(Outcome::SandboxLost))
    }

    /// Leaves the command running with its stdin open, and returns its id.
    pub async fn detach(mut self) -> Result<CommandId> {
        self.guard.disarm();
        if let Some(stdin) = self.stdin.take() {
            stdin.leave_open().await?;
        }
        Ok(self.exec.id.clone())
    }

    /// Opens the stdin of an attached command, after whatever was written before.
    pub async fn reopen_stdin(&mut self) -> Result<ChildStdin> {
        let status = self.exec.stdin_status();
        let status = self.exec.container.within_exec_timeout(Operation::Attach, status).await?;
        let pipe = Pipe::new(Recipient::Command(self.exec.clone()), status.num_bytes_written);
        Ok(ChildStdin::new(self.pipe.insert(pipe).clone()))
    }

    /// Returns the guard that kills on drop, for a child that goes into another task.
    pub(crate) fn take_kill_on_drop(&mut self) -> impl Send + use<> {
        std::mem::replace(&mut self.guard, KillOnDrop::new(None))
    }

    /// Input that cannot be delivered is an error, or the command would wait for it for ever.
    async fn outcome(&self) -> Result<Outcome> {
        let Some(pipe) = &self.pipe else { return self.exec.wait().await };
        tokio::select! {
            biased;
            outcome = self.exec.wait() => outcome,
            error = pipe.failure() => Err(error),
        }
    }
}
