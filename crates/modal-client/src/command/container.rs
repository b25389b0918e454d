//! The inside of a sandbox.

use std::{fmt, sync::Arc, time::Duration};

use super::{gate::Gate, kill::Kills};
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
    pub(crate) kills: Arc<Kills>,
    pub(crate) gate: Arc<Gate>,
}

impl Container {
    pub(crate) fn main(handle: Arc<Handle>) -> Self {
        Self {
            handle,
            container_id: String::new(),
            exec_timeout: None,
            max_output: 1 << 30,
            kills: Arc::default(),
            gate: Arc::default(),
        }
    }

    /// A command that runs `program` with no shell. Its arguments arrive word for word.
    pub fn command(&self, program: impl Into<String>) -> Command {
        let program = program.into();
        let problem = check::not_blank("command", &program).err();
        Command::new(self.clone(), vec![program], problem)
    }

    /// A command that runs `script` in `sh`, after the login profile.
    ///
    /// A `PATH` that the image or the caller set comes first, even if the profile resets it.
    ///
    /// The script counts as an argument. Of the 65,536 bytes that arguments may hold, this call
    /// uses about 550 itself.
    pub fn script(&self, script: impl Into<String>) -> Command {
        self.script_in("sh", script)
    }

    /// Like [`script`](Self::script), in another shell such as `bash`, or in `sh` if the image
    /// lacks that one.
    pub fn script_in(&self, shell: &str, script: impl Into<String>) -> Command {
        let script = script.into();
        let problem = check::not_blank("script", &script).err();
        let wrapper = ["sh", "-c", include_str!("login.sh"), shell, "-lc"];
        let argv = wrapper.into_iter().map(String::from).chain([script]).collect();
        Command::new(self.clone(), argv, problem)
    }

    /// A command that runs a program's own script in `sh`, in `/` and with no login profile.
    ///
    /// The source is fixed, so whatever varies goes in arguments, from `$1` on, and stays text.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
    /// let greet = sandbox.helper_script(r#"echo "hello $1""#).arg("$(world)");
    /// assert_eq!(greet.output().await?.check()?.stdout, "hello $(world)\n");
    /// # Ok(()) });
    /// ```
    pub fn helper_script(&self, source: &'static str) -> Command {
        self.command("sh").args(["-c", source, "sh"]).workdir("/")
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
