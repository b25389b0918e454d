//! A command's stdout or stderr.

use std::{
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, Fuse},
};
use modal_proto::router::{
    TaskExecStdioFileDescriptor as Descriptor, TaskExecStdioReadRequest, TaskExecStdioReadResponse,
};
use tokio::{
    io::{AsyncBufRead, AsyncRead, ReadBuf},
    time::{Instant, sleep},
};

use super::{Outcome, exec::Exec};
use crate::{
    Error, Operation, Result,
    handle::{
        RouterStream,
        stdio::{Piece, Pieces},
    },
    transport::rpc,
};

/// How long, in all, a stream waits for more once its command has timed out.
pub(super) const DRAIN_GRACE: Duration = Duration::from_millis(500);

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
            let source =
                Source { exec: exec.clone(), descriptor, offset, replies, drain_left: DRAIN_GRACE };
            let pieces = stream::try_unfold(source, |mut source| async move {
                Ok(source.next_in_time().await?.map(|piece| (piece, source)))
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
struct Source {
    exec: Arc<Exec>,
    descriptor: Descriptor,
    offset: u64,
    replies: RouterStream<TaskExecStdioReadResponse>,
    drain_left: Duration,
}

impl Source {
    /// After a timeout the stream may never end, so it gets a moment to deliver what there is.
    async fn next_in_time(&mut self) -> Result<Option<Piece>> {
        let Some(timeout) = self.exec.timeout else { return self.next().await };
        let (exec, drain_left, mut draining_since) = (self.exec.clone(), self.drain_left, None);
        let give_up = async {
            exec.ended.cancelled().await;
            if exec.known_outcome() != Some(Outcome::TimedOut) {
                std::future::pending::<()>().await;
            }
            draining_since = Some(Instant::now());
            sleep(drain_left).await;
        };
        let chunk = tokio::select! {
            biased;
            chunk = self.next() => chunk,
            () = give_up => Err(exec.container.handle.session.deadline_exceeded(Operation::Exec, timeout)),
        };
        let waited = draining_since.map(|since| since.elapsed()).unwrap_or_default();
        self.drain_left = drain_left.saturating_sub(waited);
        chunk
    }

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
