//! A running command.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use modal_proto::router::TaskExecStdioFileDescriptor as Descriptor;

use super::{
    ChildOutput, ChildStdin, CommandId, Outcome, Output,
    exec::{Exec, KILL_GRACE, lost_sandbox},
    kill::{self, KillOnDrop},
    output::Collector,
    reader::DRAIN_GRACE,
    stdin::{Pipe, Target},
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
        let pipe = Pipe::new(Target::Command(exec.clone()), 0);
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
    pub async fn wait(&mut self) -> Result<Outcome> {
        self.stdin = None;
        self.outcome().await
    }

    /// Like [`wait`](Self::wait), and collects the streams that were not taken.
    ///
    /// It returns once the streams end too, which a background process can delay by holding them.
    /// The command's timeout covers that.
    pub async fn wait_with_output(mut self) -> Result<Output> {
        self.stdin = None;
        let mut collector = Collector::new(self.max_output);
        let streams = collector.collect(self.stdout.take(), self.stderr.take());
        let limit = self.exec.timeout.map_or(Duration::MAX, |t| t + KILL_GRACE + DRAIN_GRACE);
        let both = async { tokio::try_join!(self.outcome(), streams) };
        let outcome = match tokio::time::timeout(limit, both).await {
            Ok(both) => match both? {
                // Output is missing, so however the command ended, its result is not whole.
                (_, Some(end)) => Outcome::SandboxLost(end),
                (outcome, None) => outcome,
            },
            Err(_) => {
                if self.exec.known_outcome().is_some_and(|outcome| outcome != Outcome::TimedOut) {
                    kill::in_background(self.exec.clone());
                }
                Outcome::TimedOut
            }
        };
        Ok(collector.finish(outcome))
    }

    /// Kills the command and all that it started, and returns once the command has ended.
    ///
    /// Other commands and the sandbox go on. The image needs only a POSIX `sh`. The command is
    /// recognised by the variable `MODAL_CLIENT_COMMAND_ID`: if it clears its own environment, or
    /// another SDK started it, this is [`Error::KillFailed`](crate::Error::KillFailed).
    pub async fn kill(&self) -> Result<Outcome> {
        self.exec.container.within_exec_timeout(Operation::Kill, kill::kill(&self.exec)).await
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
        let pipe = Pipe::new(Target::Command(self.exec.clone()), status.num_bytes_written);
        Ok(ChildStdin::new(self.pipe.insert(pipe).clone()))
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
