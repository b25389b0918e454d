//! The inside of a sandbox.

use std::{fmt, sync::Arc, time::Duration};

use crate::{Child, Command, CommandId, Operation, Result, check, command, handle::Handle};

/// Where commands run. Every kind of sandbox handle dereferences to one.
#[derive(Clone)]
pub struct Container {
    pub(crate) handle: Arc<Handle>,
    /// Empty for the sandbox's main container.
    pub(crate) container_id: String,
    /// What applies to a command that sets no timeout, and no cap on its output.
    pub(crate) exec_timeout: Option<Duration>,
    pub(crate) max_output: usize,
}

impl Container {
    pub(crate) fn main(handle: Arc<Handle>) -> Self {
        Self { handle, container_id: String::new(), exec_timeout: None, max_output: 1 << 30 }
    }

    /// A command that runs `program` with no shell. Its arguments arrive word for word.
    pub fn command(&self, program: impl Into<String>) -> Command {
        let program = program.into();
        let problem = check::not_blank("command", &program).err();
        Command::new(self.clone(), vec![program], problem)
    }

    /// A command that runs `script` with `sh -lc`.
    pub fn script(&self, script: impl Into<String>) -> Command {
        let mut script = script.into();
        let problem = check::not_blank("script", &script).err();
        // Otherwise the shell would take it for an option.
        if script.starts_with(['-', '+']) {
            script.insert(0, ' ');
        }
        Command::new(self.clone(), vec!["sh".into(), "-lc".into(), script], problem)
    }

    /// A handle on a command that this or another process started.
    ///
    /// Its output is read again from the start. Modal keeps a command for 10 minutes after it
    /// exits; then, or for a wrong id, this is [`Error::NotFound`](crate::Error::NotFound).
    pub async fn attach(&self, id: &CommandId) -> Result<Child> {
        self.within_exec_timeout(Operation::Attach, command::attach(self.clone(), id.clone())).await
    }

    pub(crate) async fn within_exec_timeout<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.handle
            .session
            .within(operation, self.exec_timeout.unwrap_or(Duration::MAX), work)
            .await
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container").field("sandbox", &self.handle.id).finish_non_exhaustive()
    }
}
