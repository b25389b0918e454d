//! The main process's streams: through the control plane on V1, and the router on V2.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use modal_proto::{
    api::{self, FileDescriptor},
    router::{SandboxStdinWriteV2Request, SandboxStdioFileDescriptor, SandboxStdioReadV2Request},
};

use super::Handle;
use crate::{
    Backend, Result,
    transport::{FOLLOW_HOLD, Resumable, rpc},
};

pub(crate) type Pieces = BoxStream<'static, Result<Piece>>;

/// Some of a stream, and its offset in it.
pub(crate) struct Piece {
    pub start: u64,
    pub data: Bytes,
}

/// One write to a process's stdin.
pub(crate) struct Input {
    /// Counts the writes from 1.
    pub index: u32,
    pub offset: u64,
    pub data: Bytes,
    pub eof: bool,
}

pub(crate) fn read(handle: Arc<Handle>, descriptor: FileDescriptor, offset: u64) -> Pieces {
    match handle.backend {
        Backend::V1 => read_v1(handle, descriptor, offset),
        Backend::V2 => read_v2(&handle, descriptor, offset),
    }
}

/// The cursor is no byte offset, so what lies before `wanted` is fetched and dropped.
fn read_v1(handle: Arc<Handle>, descriptor: FileDescriptor, wanted: u64) -> Pieces {
    let request = api::SandboxGetLogsRequest {
        sandbox_id: handle.id.clone(),
        file_descriptor: descriptor.into(),
        timeout: FOLLOW_HOLD.as_secs_f32(),
        last_entry_id: String::new(),
    };
    let start = Some((Resumable::new(handle.session.new_retry()), handle, request, 0));
    let pieces = stream::try_unfold(start, move |state| async move {
        let Some((mut batches, handle, mut request, offset)) = state else { return Ok(None) };
        let call = handle.session.call(rpc!(sandbox_get_logs), request.clone());
        // A round with nothing new gives an empty piece.
        let batch = batches.next(call.held_for(FOLLOW_HOLD)).await?.unwrap_or_default();
        if !batch.entry_id.is_empty() {
            request.last_entry_id = batch.entry_id;
        }
        let text = Bytes::from(batch.items.into_iter().map(|item| item.data).collect::<String>());
        let end = offset + text.len() as u64;
        let start = wanted.clamp(offset, end);
        let piece = Piece { start, data: text.slice((start - offset) as usize..) };
        Ok(Some((piece, (!batch.eof).then_some((batches, handle, request, end)))))
    });
    pieces.boxed()
}

fn read_v2(handle: &Arc<Handle>, descriptor: FileDescriptor, offset: u64) -> Pieces {
    let file_descriptor = match descriptor {
        FileDescriptor::Stderr => SandboxStdioFileDescriptor::Stderr.into(),
        _ => SandboxStdioFileDescriptor::Stdout.into(),
    };
    let pieces =
        stream::try_unfold((handle.stream(), offset), move |(mut replies, offset)| async move {
            let request = |task_id| SandboxStdioReadV2Request { task_id, offset, file_descriptor };
            let reply = replies.next(&rpc!(router.sandbox_stdio_read_v2), request).await?;
            Ok(reply.map(|reply| {
                let start = reply.starting_offset.max(offset);
                let end = start.saturating_add(reply.data.len() as u64);
                (Piece { start, data: reply.data }, (replies, end))
            }))
        });
    pieces.boxed()
}

pub(crate) async fn write(handle: &Arc<Handle>, input: &Input) -> Result<()> {
    let &Input { index, offset, ref data, eof } = input;
    if handle.backend == Backend::V1 {
        let sandbox_id = handle.id.clone();
        let request = api::SandboxStdinWriteRequest { sandbox_id, input: data.clone(), index, eof };
        handle.session.call(rpc!(sandbox_stdin_write), request).send().await?;
        return Ok(());
    }
    let request = |task_id| SandboxStdinWriteV2Request { task_id, offset, data: data.clone(), eof };
    let router = handle.router().blocking().expecting_refusals();
    router.call(rpc!(router.sandbox_stdin_write_v2), request).await.map(drop)
}
