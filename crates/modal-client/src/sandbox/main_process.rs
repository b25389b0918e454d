//! The streams of a sandbox's main process.

use std::sync::atomic::Ordering;

use modal_proto::api::FileDescriptor;

use super::Sandbox;
use crate::{ChildOutput, ChildStdin, Error, Result, handle::stdio};

impl Sandbox {
    /// The output of the sandbox's main process, from the start.
    ///
    /// V1 carries only text. V2 keeps only recent output: see [`ChildOutput::skipped`].
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |app: modal_client::App, _, _| {
    /// use modal_client::{Lifetime, SandboxOptions};
    /// use tokio::io::{AsyncReadExt, AsyncWriteExt};
    ///
    /// let options = SandboxOptions::new().command(["tr", "a-z", "A-Z"]);
    /// let sandbox = app.create_sandbox(Lifetime::from_mins(5)?, options).await?;
    /// let mut stdin = sandbox.main_stdin()?;
    /// stdin.write_all(b"hello").await?;
    /// stdin.shutdown().await?;
    ///
    /// let mut text = String::new();
    /// sandbox.main_stdout().read_to_string(&mut text).await?;
    /// assert_eq!(text, "HELLO");
    /// # Ok(()) });
    /// ```
    pub fn main_stdout(&self) -> ChildOutput {
        self.main_output(FileDescriptor::Stdout)
    }

    /// Like [`main_stdout`](Self::main_stdout), for its error output.
    pub fn main_stderr(&self) -> ChildOutput {
        self.main_output(FileDescriptor::Stderr)
    }

    /// The input of the sandbox's main process, which dropping closes.
    ///
    /// It can be taken once. Modal does not say how much was written before, so only one handle,
    /// in one process, may ever write to it.
    pub fn main_stdin(&self) -> Result<ChildStdin> {
        if self.handle.stdin_taken.swap(true, Ordering::Relaxed) {
            return Err(Error::invalid("main_stdin", "it was taken before; keep that one"));
        }
        Ok(ChildStdin::of_main_process(self.handle.clone()))
    }

    fn main_output(&self, descriptor: FileDescriptor) -> ChildOutput {
        let handle = self.handle.clone();
        ChildOutput::new(move |offset| stdio::read(handle.clone(), descriptor, offset))
    }
}
