//! `Sandbox.open`, `ls`, `mkdir`, `rm` and `watch` of Python 1.5.
//!
//! One call does the work and another fetches its outcome, which is also where a failure shows.

use std::{
    fs::File,
    io::{self, ErrorKind, Seek, SeekFrom, Write},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use modal_proto::api::{
    self, SeekWhence, SystemErrorCode as Errno,
    container_filesystem_exec_request::FileExecRequestOneof as Operation,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tonic::Status;

use crate::{
    executor::{OpenMode, Process},
    grpc::{Call, Method, Payload, Replies},
    ids,
    runner::{
        Guest, Task,
        handles::{self, Handles, Outcome},
    },
    services::Reply,
};

const BATCH_BYTES: usize = 1 << 20;

/// Each kind of failure, with its code and the file tool's names for it.
const ERRORS: [(ErrorKind, Errno, &[&str]); 8] = [
    (ErrorKind::NotFound, Errno::Noent, &["NotFound"]),
    (ErrorKind::PermissionDenied, Errno::Acces, &["PermissionDenied"]),
    (ErrorKind::AlreadyExists, Errno::Exist, &["PathAlreadyExists"]),
    (ErrorKind::NotADirectory, Errno::Notdir, &["NotDirectory", "IsFile"]),
    (ErrorKind::IsADirectory, Errno::Isdir, &["IsDirectory"]),
    (ErrorKind::InvalidInput, Errno::Inval, &[]),
    (ErrorKind::FileTooLarge, Errno::Fbig, &[]),
    (ErrorKind::StorageFull, Errno::Nospc, &[]),
];

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("ContainerFilesystemExec", start).once(),
        Method::streams("ContainerFilesystemExecGetOutput", fetch),
    ]
}

impl Payload for api::FilesystemRuntimeOutputBatch {}

async fn start(
    call: Call,
    request: api::ContainerFilesystemExecRequest,
) -> Reply<api::ContainerFilesystemExecResponse> {
    let task = running_task(&call, &request.task_id)?;
    let _busy = task.activity.begin();
    let operation = (request.file_exec_request_oneof)
        .ok_or_else(|| Status::invalid_argument("The request names no operation"))?;
    let is_open = matches!(operation, Operation::FileOpenRequest(_));
    // The id names the task, since the call that fetches the outcome does not.
    let exec_id = format!("{}/{}", task.id, ids::new("fe"));
    let handles = task.main.handles().await?;
    let files = Files { guest: &task.main, handles: &handles };
    let outcome = files.perform(operation, &exec_id).await;
    let outcome = outcome.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
    handles.outcomes.lock().insert(exec_id.clone(), outcome);
    let file_descriptor = is_open.then(|| exec_id.clone());
    Ok(api::ContainerFilesystemExecResponse { exec_id, file_descriptor })
}

/// An outcome is handed out once: the SDK would append a second copy to the first.
async fn fetch(
    call: Call,
    request: api::ContainerFilesystemExecGetOutputRequest,
) -> Reply<Replies<api::FilesystemRuntimeOutputBatch>> {
    let id = request.exec_id;
    let task = running_task(&call, id.split('/').next().unwrap_or_default())?;
    let outcome = task.main.handles().await?.outcomes.lock().remove(&id);
    let outcome = outcome.ok_or_else(|| Status::not_found(format!("Exec {id} not found")))?;
    let batches = outcome.map(|piece| match piece {
        Ok(bytes) => {
            api::FilesystemRuntimeOutputBatch { output: vec![bytes], ..Default::default() }
        }
        Err(error) => {
            let code = ERRORS.iter().find(|it| it.0 == error.kind()).map_or(Errno::Io, |it| it.1);
            let error = api::SystemErrorMessage {
                error_code: code.into(),
                error_message: error.to_string(),
            };
            api::FilesystemRuntimeOutputBatch { error: Some(error), ..Default::default() }
        }
    });
    let end = api::FilesystemRuntimeOutputBatch { eof: true, ..Default::default() };
    Ok(batches.chain(stream::iter([end])).map(Ok).boxed())
}

fn running_task(call: &Call, id: &str) -> Reply<Arc<Task>> {
    let task = call.cloud.runner.task(id)?;
    task.check_running().map(|()| task)
}

struct Files<'a> {
    guest: &'a Guest,
    handles: &'a Handles,
}

impl Files<'_> {
    /// A file that is opened gets `id` as its descriptor.
    async fn perform(&self, operation: Operation, id: &str) -> io::Result<Outcome> {
        let nothing = |()| Vec::new();
        let output = match operation {
            Operation::FileOpenRequest(it) => self.open(&it.path, &it.mode, id).await.map(nothing),
            Operation::FileReadRequest(it) => {
                self.on(&it.file_descriptor, move |file| handles::read(file, it.n)).await
            }
            Operation::FileReadLineRequest(it) => {
                self.on(&it.file_descriptor, handles::read_line).await
            }
            Operation::FileWriteRequest(it) => {
                self.on(&it.file_descriptor, move |mut file| file.write_all(&it.data).map(nothing))
                    .await
            }
            Operation::FileSeekRequest(it) => {
                let target = seek_target(it.whence(), it.offset)?;
                self.on(&it.file_descriptor, move |mut file| file.seek(target).map(|_| Vec::new()))
                    .await
            }
            // Nothing is buffered.
            Operation::FileFlushRequest(it) => {
                self.on(&it.file_descriptor, |_| Ok(Vec::new())).await
            }
            Operation::FileCloseRequest(it) => {
                self.handles.files.lock().remove(&it.file_descriptor);
                Ok(Vec::new())
            }
            Operation::FileLsRequest(it) => self.list(&it.path).await,
            Operation::FileMkdirRequest(it) => {
                self.tool(json!({"MakeDirectory": {"path": it.path, "parents": it.make_parents}}))
                    .await
            }
            Operation::FileRmRequest(it) => {
                self.tool(json!({"Remove": {"path": it.path, "recursive": it.recursive}})).await
            }
            Operation::FileWatchRequest(it) => return self.watch(it).await,
            Operation::FileDeleteBytesRequest(_) | Operation::FileWriteReplaceBytesRequest(_) => {
                Err(io::Error::other("Modal has removed delete_bytes and replace_bytes"))
            }
        };
        let output = Bytes::from(output?);
        let pieces: Vec<_> =
            output.chunks(BATCH_BYTES).map(|it| Ok(output.slice_ref(it))).collect();
        Ok(stream::iter(pieces).boxed())
    }

    async fn open(&self, path: &str, mode: &str, descriptor: &str) -> io::Result<()> {
        let has = |letters: &str| mode.contains(|letter| letters.contains(letter));
        let mode = OpenMode {
            read: has("r+"),
            write: has("wax+"),
            append: has("a"),
            truncate: has("w"),
            create: has("wa"),
            create_new: has("x"),
        };
        let path = std::path::Path::new(&self.guest.workdir).join(path);
        let container = self.guest.container().await.map_err(io::Error::other)?;
        let file = container.open(&path.to_string_lossy(), mode).await?;
        if file.metadata()?.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        self.handles.files.lock().insert(descriptor.into(), file.into());
        Ok(())
    }

    async fn on(
        &self,
        descriptor: &str,
        work: impl FnOnce(&File) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> io::Result<Vec<u8>> {
        let file = self.handles.files.lock().get(descriptor).cloned();
        let closed = || io::Error::new(ErrorKind::InvalidInput, "the file is not open");
        let file = file.ok_or_else(closed)?;
        tokio::task::spawn_blocking(move || work(&file)).await?
    }

    async fn list(&self, path: &str) -> io::Result<Vec<u8>> {
        let listing = self.tool(json!({"ListFiles": {"path": path}})).await?;
        let entries: Vec<Value> = serde_json::from_slice(&listing)?;
        let names: Vec<_> = entries.iter().map(|entry| &entry["name"]).collect();
        Ok(json!({"paths": names}).to_string().into())
    }

    async fn tool(&self, request: Value) -> io::Result<Vec<u8>> {
        let mut process = self.guest.start_file_tool(request.to_string()).await?;
        let mut output = Vec::new();
        process.stdout.read_to_end(&mut output).await?;
        complaint(process.stderr).await.map(|()| output)
    }

    /// Dropping the outcome closes the tool's stdin, which ends it.
    async fn watch(&self, request: api::ContainerFileWatchRequest) -> io::Result<Outcome> {
        let api::ContainerFileWatchRequest { path, recursive, timeout_secs } = request;
        let request =
            json!({"Watch": {"path": path, "recursive": recursive, "timeout_secs": timeout_secs}});
        let Process { stdin, stdout, stderr, .. } =
            self.guest.start_file_tool(request.to_string()).await?;
        let start = (BufReader::new(stdout).lines(), stdin, stderr);
        let events = stream::try_unfold(start, async |(mut lines, stdin, stderr)| {
            let Some(line) = lines.next_line().await? else {
                return complaint(stderr).await.map(|()| None);
            };
            // This SDK knows no renames, and takes a blank line as the end of an event.
            let mut event: Value = serde_json::from_str(&line)?;
            if event["event_type"].as_str().is_some_and(|kind| kind.starts_with("Rename")) {
                event["event_type"] = "Modify".into();
            }
            Ok(Some((format!("{event}\n\n").into(), (lines, stdin, stderr))))
        });
        Ok(events.boxed())
    }
}

fn seek_target(whence: SeekWhence, offset: i32) -> io::Result<SeekFrom> {
    Ok(match whence {
        SeekWhence::SeekSet => SeekFrom::Start(offset.try_into().or(Err(ErrorKind::InvalidInput))?),
        SeekWhence::SeekCur => SeekFrom::Current(offset.into()),
        SeekWhence::SeekEnd => SeekFrom::End(offset.into()),
    })
}

/// The file tool writes to stderr only when it fails.
async fn complaint(stderr: Option<tokio::net::unix::pipe::Receiver>) -> io::Result<()> {
    let mut text = String::new();
    if let Some(mut stderr) = stderr {
        stderr.read_to_string(&mut text).await?;
    }
    if text.is_empty() {
        return Ok(());
    }
    let report: Value = serde_json::from_str(&text).unwrap_or_default();
    let name = report["error_kind"].as_str().unwrap_or_default();
    let kind = ERRORS.iter().find(|it| it.2.contains(&name)).map_or(ErrorKind::Other, |it| it.0);
    Err(io::Error::new(kind, report["message"].as_str().unwrap_or(&text)))
}
