//! Runs the program behind a file operation, and turns its failure into a typed error.
//!
//! Modal has no calls for files. It puts a helper program into every sandbox instead.

use std::{io::ErrorKind, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Files;
use crate::{
    Child, ChildOutput, Command, Container, Error, Operation, Outcome, Output, Result, check,
    local::UploadBody,
};

const HELPER: &str = "/__modal/.bin/modal-sandbox-fs-tools";
/// The most that is gathered in memory: a whole file, or a directory's listing.
const MAX_GATHERED_BYTES: usize = 1 << 30;
const MAX_STDERR_BYTES: usize = 4096;

pub(super) type Chunks = BoxStream<'static, Result<Bytes>>;

type Ending = AbortOnDropHandle<Result<Output>>;

/// The helper's one argument.
#[derive(Serialize)]
pub(super) enum Request<'a> {
    ReadFile {
        path: &'a str,
    },
    WriteFile {
        path: &'a str,
    },
    ListFiles {
        path: &'a str,
    },
    Stat {
        path: &'a str,
    },
    MakeDirectory {
        path: &'a str,
        parents: bool,
    },
    Remove {
        path: &'a str,
        recursive: bool,
    },
    Watch {
        path: &'a str,
        recursive: bool,
        filter: Option<Vec<&'a str>>,
        timeout_secs: Option<u32>,
    },
}

/// A command that carries out a file operation.
pub(super) struct Tool {
    pub command: Command,
    pub file_operation: FileOperation,
}

/// The file operation that a tool carries out, with its limits.
#[derive(Clone)]
pub(super) struct FileOperation {
    container: Container,
    operation: Operation,
    path: String,
    timeout: Option<Duration>,
    stall_timeout: Duration,
}

impl Files {
    pub(super) fn helper(&self, request: Request<'_>) -> Result<Tool> {
        let (operation, path) = match request {
            Request::ReadFile { path } => (Operation::Read, path),
            Request::WriteFile { path } => (Operation::Write, path),
            Request::ListFiles { path } => (Operation::List, path),
            Request::Stat { path } => (Operation::Stat, path),
            Request::MakeDirectory { path, .. } => (Operation::Create, path),
            Request::Remove { path, .. } => (Operation::Remove, path),
            Request::Watch { path, .. } => (Operation::Watch, path),
        };
        let json = serde_json::to_string(&request).map_err(|why| Error::invalid("path", why))?;
        self.tool(self.container.command(HELPER).arg(json), operation, path)
    }

    /// For what the helper cannot do. The script gets `path` as `$1`.
    pub(super) fn shell(
        &self,
        operation: Operation,
        script: &'static str,
        path: &str,
    ) -> Result<Tool> {
        // In English, its messages tell the kind of failure.
        self.tool(
            self.container.helper_script(script).arg(path).env("LC_ALL", "C"),
            operation,
            path,
        )
    }

    pub(super) fn tool(
        &self,
        mut command: Command,
        operation: Operation,
        path: &str,
    ) -> Result<Tool> {
        check::absolute("path", path)?;
        let Self { container, timeout, stall_timeout, .. } = self.clone();
        command.is_repeatable = true;
        if let Some(timeout) = timeout {
            command = command.timeout(timeout);
        }
        let stall_timeout = stall_timeout.filter(|_| timeout.is_none()).unwrap_or(Duration::MAX);
        let file_operation =
            FileOperation { container, operation, path: path.into(), timeout, stall_timeout };
        Ok(Tool { command: command.max_output(MAX_STDERR_BYTES), file_operation })
    }
}

impl Tool {
    /// Starts it with stdin open, so that no drop can pass for the end of input.
    pub async fn start(self) -> Result<(Child, FileOperation)> {
        let mut child = self.command.kill_on_drop().spawn().await?;
        if let Some(stdin) = &mut child.stdin {
            stdin.stay_open_on_drop();
        }
        Ok((child, self.file_operation))
    }

    pub async fn stream(self) -> Result<Chunks> {
        let (child, file_operation) = self.start().await?;
        Ok(file_operation.follow(child))
    }

    pub async fn output(self) -> Result<Vec<u8>> {
        let file_operation = self.file_operation.clone();
        let (mut chunks, mut bytes) = (self.stream().await?, Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            if bytes.len() + chunk.len() > MAX_GATHERED_BYTES {
                let problem = "it is over the 1 GiB that is held in memory; use open or download";
                return Err(file_operation.error(ErrorKind::FileTooLarge, problem));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// Runs it with `input` as its stdin.
    pub async fn feed(self, input: UploadBody) -> Result<()> {
        let (child, file_operation) = self.start().await?;
        let exec = child.exec.clone();
        file_operation.finish_while(child, exec.stream_input(input)).await
    }
}

impl FileOperation {
    /// The child's stdout. The stream ends cleanly only if the child succeeds.
    pub fn follow(self, mut child: Child) -> Chunks {
        let stdout = child.stdout.take();
        // An aborted task is dropped later, too late for `confirm_kills` to wait for its kill.
        let guard = child.take_kill_on_drop();
        // Apart from the reader, so that the outcome costs no further round trip.
        let ending = AbortOnDropHandle::new(tokio::spawn(child.wait_with_output()));
        let next = |(mut stdout, ending, file_operation): (Option<ChildOutput>, Ending, Self)| async move {
            if let Some(reader) = &mut stdout
                && let Some(chunk) = file_operation.unless_stalled(reader.chunk()).await?
            {
                return Ok(Some((chunk, (stdout, ending, file_operation))));
            }
            let ended = async {
                ending.await.map_err(|error| file_operation.error(ErrorKind::Interrupted, error))?
            };
            let output = file_operation.unless_stalled(ended).await?;
            file_operation.judge(&output).map(|()| None)
        };
        stream::try_unfold((stdout, ending, self), next)
            .inspect(move |_| {
                let _held = &guard;
            })
            .boxed()
    }

    /// Waits for the child while `feeding` it. A child that stops reading says why by itself.
    pub async fn finish_while(
        &self,
        child: Child,
        feeding: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        tokio::select! {
            output = self.await_reader(child) => self.judge(&output?),
            Err(error) = feeding => Err(error),
        }
    }

    /// Waits for a child for as long as it goes on taking input.
    pub async fn await_reader(&self, mut child: Child) -> Result<Output> {
        child.stdout = None;
        let exec = child.exec.clone();
        let stalled = async {
            let mut taken = 0;
            loop {
                sleep(self.stall_timeout).await;
                match self.unless_stalled(exec.stdin_status()).await {
                    Ok(status) if status.num_bytes_written > taken => {
                        taken = status.num_bytes_written
                    }
                    // An archive is unpacked once it has all arrived, which can take long.
                    Ok(status) if status.closed && self.operation == Operation::Upload => {}
                    _ => break,
                }
            }
        };
        tokio::select! {
            biased;
            output = child.wait_with_output() => output,
            () = stalled => {
                Err(self.container.handle.session.deadline_exceeded(self.operation, self.stall_timeout))
            }
        }
    }

    async fn unless_stalled<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        self.container.handle.session.within(self.operation, self.stall_timeout, step).await
    }

    pub fn judge(&self, output: &Output) -> Result<()> {
        let handle = &self.container.handle;
        match &output.outcome {
            Outcome::Exited(0) => Ok(()),
            Outcome::SandboxLost(end) => Err(handle.gone(end.clone())),
            Outcome::TimedOut => Err(handle
                .session
                .deadline_exceeded(self.operation, self.timeout.unwrap_or_default())),
            outcome => Err(match describe_failure(outcome, &output.stderr) {
                // The helper's word for a parent that is a file.
                (ErrorKind::AlreadyExists, message) if self.operation == Operation::Write => {
                    self.error(ErrorKind::NotADirectory, message)
                }
                (kind, message) => self.error(kind, message),
            }),
        }
    }

    pub fn error(&self, kind: ErrorKind, message: impl ToString) -> Error {
        let (operation, path) = (self.operation, self.path.clone());
        Error::File { operation, path, kind, message: message.to_string() }
    }
}

#[derive(Deserialize)]
struct Refusal {
    error_kind: String,
    message: String,
}

/// Each kind, with the helper's names for it and the system's words.
const KINDS: [(ErrorKind, &[&str], &[&str]); 10] = [
    (ErrorKind::Unsupported, &["NotSupported"], &["cannot exec"]),
    (ErrorKind::PermissionDenied, &["PermissionDenied"], &["permission denied"]),
    (ErrorKind::ReadOnlyFilesystem, &[], &["read-only file system"]),
    (ErrorKind::StorageFull, &[], &["no space left"]),
    (ErrorKind::IsADirectory, &["IsDirectory"], &["is a directory"]),
    (ErrorKind::NotADirectory, &["NotDirectory", "IsFile"], &["not a directory", "file exists"]),
    (ErrorKind::NotFound, &["NotFound"], &["no such file", "nonexistent"]),
    (ErrorKind::AlreadyExists, &["AlreadyExists", "PathAlreadyExists"], &[]),
    (ErrorKind::DirectoryNotEmpty, &["DirectoryNotEmpty"], &[]),
    (ErrorKind::FileTooLarge, &["FileTooLarge"], &[]),
];

pub(crate) fn describe_failure(outcome: &Outcome, stderr: &[u8]) -> (ErrorKind, String) {
    let text = String::from_utf8_lossy(stderr);
    let Refusal { error_kind, message } = serde_json::from_str(&text).unwrap_or_else(|_| Refusal {
        error_kind: String::new(),
        message: format!("the tool {outcome}: {}", text.trim()),
    });
    // A shell reports a missing program with 127, and Modal with 128.
    let lacks_program = *outcome == Outcome::Exited(127)
        || *outcome == Outcome::Exited(128)
            && ["error finding executable", "failed to load"].iter().any(|it| text.contains(it));
    if error_kind.is_empty() && lacks_program {
        return (ErrorKind::Unsupported, format!("{message}; add that program to the image"));
    }
    let words = message.to_lowercase();
    let by_name = KINDS.iter().find(|(_, names, _)| names.contains(&error_kind.as_str()));
    let by_words =
        || KINDS.iter().find(|(.., phrases)| phrases.iter().any(|it| words.contains(it)));
    (by_name.or_else(by_words).map_or(ErrorKind::Other, |(kind, ..)| *kind), message)
}
