//! `Sandbox.open`, `ls`, `mkdir`, `rm` and `watch` of Python 1.5.
//!
//! One call does the work and another fetches its outcome, which is also where a failure shows.

use std::{
    io::{self, ErrorKind, SeekFrom},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use modal_proto::api::{
    self, SeekWhence, SystemErrorCode as Errno,
    container_filesystem_exec_request::FileExecRequestOneof as Operation,
};
use serde_json::{Value, json};
use tonic::Status;

use crate::{
    error::describe,
    grpc::{Call, Method, Payload, Replies},
    ids,
    runner::{
        Guest, Task,
        handles::{FileOutput, Handles},
    },
    services::Reply,
};

const BATCH_BYTES: usize = 1 << 20;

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
    let outcome = perform(&task.main, &handles, operation, &exec_id).await;
    let outcome = outcome.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
    handles.outputs.lock().insert(exec_id.clone(), outcome);
    let file_descriptor = is_open.then(|| exec_id.clone());
    Ok(api::ContainerFilesystemExecResponse { exec_id, file_descriptor })
}

/// Hands out an operation's outcome, and only once: the SDK would append a second copy to the first.
async fn fetch(
    call: Call,
    request: api::ContainerFilesystemExecGetOutputRequest,
) -> Reply<Replies<api::FilesystemRuntimeOutputBatch>> {
    let id = request.exec_id;
    let task = running_task(&call, id.split('/').next().unwrap_or_default())?;
    let outcome = task.main.handles().await?.outputs.lock().remove(&id);
    let outcome = outcome.ok_or_else(|| Status::not_found(format!("Exec {id} not found")))?;
    let batches = outcome.map(|piece| match piece {
        Ok(bytes) => {
            api::FilesystemRuntimeOutputBatch { output: vec![bytes], ..Default::default() }
        }
        Err(error) => {
            let error = api::SystemErrorMessage {
                error_code: errno(error.kind()).into(),
                error_message: describe(&error),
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

/// Does one operation. A file that is opened gets `id` as its descriptor.
async fn perform(
    guest: &Guest,
    files: &Handles,
    operation: Operation,
    id: &str,
) -> io::Result<FileOutput> {
    let mut output = Vec::new();
    match operation {
        Operation::FileOpenRequest(it) => files.open(&it.path, &it.mode, id).await?,
        Operation::FileReadRequest(it) => output = files.read(&it.file_descriptor, it.n).await?,
        Operation::FileReadLineRequest(it) => output = files.read_line(&it.file_descriptor).await?,
        Operation::FileWriteRequest(it) => files.write(&it.file_descriptor, it.data).await?,
        Operation::FileSeekRequest(it) => {
            files.seek(&it.file_descriptor, seek_target(it.whence(), it.offset)?).await?;
        }
        Operation::FileFlushRequest(it) => files.flush(&it.file_descriptor).await?,
        Operation::FileCloseRequest(it) => files.close(&it.file_descriptor),
        Operation::FileLsRequest(it) => {
            output = json!({"paths": guest.list_directory(&it.path).await?}).to_string().into();
        }
        Operation::FileMkdirRequest(it) => guest.make_directory(&it.path, it.make_parents).await?,
        Operation::FileRmRequest(it) => guest.remove(&it.path, it.recursive).await?,
        Operation::FileWatchRequest(it) => {
            let events = guest.watch(&it.path, it.recursive, it.timeout_secs).await?;
            return Ok(events.map_ok(watch_event).boxed());
        }
        Operation::FileDeleteBytesRequest(_) | Operation::FileWriteReplaceBytesRequest(_) => {
            return Err(io::Error::other("Modal has removed delete_bytes and replace_bytes"));
        }
    }
    let output = Bytes::from(output);
    let pieces: Vec<_> = output.chunks(BATCH_BYTES).map(|it| Ok(output.slice_ref(it))).collect();
    Ok(stream::iter(pieces).boxed())
}

/// An event as this SDK reads it. It knows no renames, and takes a blank line as the end.
fn watch_event(mut event: Value) -> Bytes {
    if event["event_type"].as_str().is_some_and(|kind| kind.starts_with("Rename")) {
        event["event_type"] = "Modify".into();
    }
    format!("{event}\n\n").into()
}

fn seek_target(whence: SeekWhence, offset: i32) -> io::Result<SeekFrom> {
    Ok(match whence {
        SeekWhence::SeekSet => SeekFrom::Start(offset.try_into().or(Err(ErrorKind::InvalidInput))?),
        SeekWhence::SeekCur => SeekFrom::Current(offset.into()),
        SeekWhence::SeekEnd => SeekFrom::End(offset.into()),
    })
}

fn errno(kind: ErrorKind) -> Errno {
    match kind {
        ErrorKind::NotFound => Errno::Noent,
        ErrorKind::PermissionDenied => Errno::Acces,
        ErrorKind::AlreadyExists => Errno::Exist,
        ErrorKind::NotADirectory => Errno::Notdir,
        ErrorKind::IsADirectory => Errno::Isdir,
        ErrorKind::InvalidInput => Errno::Inval,
        ErrorKind::FileTooLarge => Errno::Fbig,
        ErrorKind::StorageFull => Errno::Nospc,
        _ => Errno::Io,
    }
}
