//! A command's stdout or stderr.

use std::{
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, Fuse},
};
use modal_proto::router::{
    TaskExecStdioFileDescriptor as Descriptor, TaskExecStdioReadRequest, TaskExecStdioReadResponse,
};
use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};

use super::{exec::Exec, timeout::ReadLimit};
use crate::{
    Error, Result,
    handle::{
        RouterStream,
        stdio::{Piece, Pieces},
    },
    transport::rpc,
};

/// The stdout or stderr of a command or a main process, as it is produced.
///
/// Nothing is fetched until it is read, and a slow reader slows the sender. A broken connection is
/// resumed at the next byte. If that fails the read is an error, never a clean end, and
/// [`Error::from_io`] gives the cause.
pub struct ChildOutput {
    open: Arc<dyn Fn(u64) -> Pieces + Send + Sync>,
    // Never locked: it only makes the type `Sync`, so that a `&Child` can be held across an await.
    pieces: parking_lot::Mutex<Fuse<Pieces>>,
    buffered: Bytes,
    offset: u64,
    skipped: u64,
    failure: Option<Error>,
}

impl ChildOutput {
    /// `open` gives the stream from an offset on.
    pub(crate) fn new(open: impl Fn(u64) -> Pieces + Send + Sync + 'static) -> Self {
        let pieces = open(0).fuse().into();
        Self {
            open: Arc::new(open),
            pieces,
            buffered: Bytes::new(),
            offset: 0,
            skipped: 0,
            failure: None,
        }
    }

    pub(super) fn of_command(exec: Arc<Exec>, descriptor: Descriptor) -> Self {
        Self::new(move |offset| {
            let replies = exec.container.handle.stream();
            let source = StreamReads { exec: exec.clone(), descriptor, offset, replies };
            let start = (source, ReadLimit::new(exec.clone()));
            let pieces = stream::try_unfold(start, |(mut source, mut limit)| async move {
                Ok(limit.bound(source.next()).await?.map(|piece| (piece, (source, limit))))
            });
            pieces.boxed()
        })
    }

    /// How many bytes of the stream lie before the next read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes Modal had dropped before they were read. Only a main process's can be.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Reads from `offset` instead, such as one that an earlier reader got to.
    #[must_use]
    pub fn starting_at(self, offset: u64) -> Self {
        let pieces = (self.open)(offset).fuse().into();
        Self { pieces, buffered: Bytes::new(), offset, skipped: 0, failure: None, ..self }
    }

    /// The next piece of output, without copying it, or `None` at the end. Safe to cancel.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        std::future::poll_fn(|cx| self.poll_chunk(cx)).await.transpose()
    }

    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        ready!(self.poll_buffer(cx))?;
        let chunk = std::mem::take(&mut self.buffered);
        self.offset = self.offset.saturating_add(chunk.len() as u64);
        Poll::Ready((!chunk.is_empty()).then_some(Ok(chunk)))
    }

    /// Leaves the buffer empty only at the end of the stream.
    fn poll_buffer(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while self.buffered.is_empty() {
            match ready!(self.pieces.get_mut().poll_next_unpin(cx)) {
                Some(Ok(Piece { start, data })) => {
                    let gap = start.saturating_sub(self.offset);
                    (self.skipped, self.offset) = (self.skipped + gap, self.offset + gap);
                    self.buffered = data;
                }
                Some(Err(error)) => self.failure = Some(error),
                None => break,
            }
        }
        Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
    }
}

impl AsyncBufRead for ChildOutput {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        ready!(this.poll_buffer(cx))?;
        Poll::Ready(Ok(&this.buffered))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        self.buffered.advance(amount);
        self.offset = self.offset.saturating_add(amount as u64);
    }
}

impl AsyncRead for ChildOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let available = ready!(self.as_mut().poll_fill_buf(cx))?;
        let amount = available.len().min(buf.remaining());
        buf.put_slice(&available[..amount]);
        self.consume(amount);
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for ChildOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChildOutput").field("offset", &self.offset).finish_non_exhaustive()
    }
}

/// Fetches a stream, over as many calls as it takes.
struct StreamReads {
    exec: Arc<Exec>,
    descriptor: Descriptor,
    offset: u64,
    replies: RouterStream<TaskExecStdioReadResponse>,
}

impl StreamReads {
    async fn next(&mut self) -> Result<Option<Piece>> {
        let request = |task_id| TaskExecStdioReadRequest {
            task_id,
            exec_id: self.exec.id.on_wire().into(),
            offset: self.offset,
            file_descriptor: self.descriptor.into(),
        };
        let reply = self.replies.next(&rpc!(router.task_exec_stdio_read), request).await?;
        Ok(reply.map(|TaskExecStdioReadResponse { data }| {
            let start = self.offset;
            self.offset = start.saturating_add(data.len() as u64);
            Piece { start, data }
        }))
    }
}
