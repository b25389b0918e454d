//! A command's stdin.

use std::{
    fmt, io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use modal_proto::router::TaskExecStdinWriteRequest;
use parking_lot::Mutex;
use tokio::{
    io::AsyncWrite,
    runtime::Handle,
    sync::{SetOnce, mpsc},
};

use super::{exec::Exec, replay::Replay};
use crate::{
    Code, Error, Result,
    handle::{
        self,
        stdio::{self, Input},
    },
    local::CHUNK_BYTES,
    transport::rpc,
};

/// The most in one request, and so the most that is buffered while another is in flight. It is
/// safely below gRPC's usual limit of 4 MiB.
const MAX_WRITE: usize = 2 << 20;

/// A command's stdin. Shutting it down, or dropping it, delivers what is buffered and then the end
/// of input.
///
/// Writes are sent in the background, and wait once 2 MiB are queued. Each carries its offset, so
/// a retry neither loses nor repeats a byte. If the command no longer reads, the error is
/// [`BrokenPipe`](io::ErrorKind::BrokenPipe).
pub struct ChildStdin {
    pipe: Arc<Pipe>,
    close_on_drop: bool,
}

/// The process whose stdin a pipe writes to.
pub(super) enum Recipient {
    Command(Arc<Exec>),
    MainProcess(Arc<handle::Handle>),
}

impl Recipient {
    /// The error for input that it will never read, which tells if its sandbox was lost.
    fn unread(&self) -> io::Error {
        let handle = match self {
            Self::MainProcess(handle) => handle,
            Self::Command(exec) => &exec.container.handle,
        };
        let lost = |end| io::Error::new(io::ErrorKind::BrokenPipe, handle.gone(end));
        handle.loss().map_or_else(broken_pipe, lost)
    }

    /// `None` if the command has ended meanwhile.
    async fn write(&self, input: &Input) -> Option<Result<()>> {
        let exec = match self {
            Self::MainProcess(handle) => return Some(Box::pin(stdio::write(handle, input)).await),
            Self::Command(exec) => exec,
        };
        let request = |task_id| TaskExecStdinWriteRequest {
            task_id,
            exec_id: exec.id.on_wire().into(),
            offset: input.offset,
            data: input.data.clone(),
            eof: input.eof,
        };
        let router = exec.container.handle.router().blocking().expecting_refusals();
        let call = router.call(rpc!(router.task_exec_stdin_write), request);
        Some(exec.ended.run_until_cancelled(call).await?.map(drop))
    }
}

/// The queue between a writer and the task that sends for it.
pub(super) struct Pipe {
    recipient: Recipient,
    runtime: Handle,
    state: Mutex<State>,
    failure: SetOnce<Error>,
}

#[derive(Default)]
struct State {
    /// Input that was given whole. It goes before `queued`.
    whole: Bytes,
    queued: BytesMut,
    /// The offset of the next byte to be sent.
    offset: u64,
    writes: u32,
    closing: bool,
    closed: bool,
    broken: bool,
    sending: bool,
    writer: Option<Waker>,
}

impl Pipe {
    pub fn new(recipient: Recipient, offset: u64) -> Arc<Self> {
        let state = Mutex::new(State { offset, ..State::default() });
        Arc::new(Self { recipient, runtime: Handle::current(), state, failure: SetOnce::new() })
    }

    pub fn send_whole(self: &Arc<Self>, bytes: Bytes) {
        self.state.lock().whole = bytes;
        self.close();
    }

    /// Returns only if input could not be delivered to a command that may still want it.
    pub async fn failure(&self) -> Error {
        self.failure.wait().await.clone()
    }

    fn close(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.closing = true;
        self.start_sending(&mut state);
    }

    fn start_sending(self: &Arc<Self>, state: &mut State) {
        if !state.sending && !state.broken && !state.closed {
            state.sending = true;
            self.runtime.spawn(self.clone().send_queued());
        }
    }

    async fn send_queued(self: Arc<Self>) {
        // Two buffers take turns, since fresh memory costs more than the copy into it.
        let mut spare = BytesMut::new();
        while let Some(request) = self.next_request(spare) {
            let delivered = match self.recipient.write(&request).await {
                Some(Ok(_)) => true,
                Some(Err(error)) if !means_nobody_reads(&error) => {
                    let _ = self.failure.set(error);
                    false
                }
                // Closing an input that nobody reads any more loses nothing.
                _ => request.data.is_empty(),
            };
            let mut state = self.state.lock();
            state.closed = delivered && request.eof;
            state.broken = !delivered;
            spare = request.data.try_into_mut().unwrap_or_default();
            spare.clear();
        }
    }

    fn next_request(&self, spare: BytesMut) -> Option<Input> {
        let mut state = self.state.lock();
        if let Some(writer) = state.writer.take() {
            writer.wake();
        }
        let data = match state.whole.len() {
            0 if state.queued.is_empty() => std::mem::take(&mut state.queued).freeze(),
            0 => std::mem::replace(&mut state.queued, spare).freeze(),
            length => state.whole.split_to(length.min(MAX_WRITE)),
        };
        let eof = state.closing && state.whole.is_empty();
        state.sending = !state.broken && !state.closed && (eof || !data.is_empty());
        let offset = state.offset;
        state.offset += data.len() as u64;
        state.writes = state.writes.saturating_add(state.sending.into());
        state.sending.then_some(Input { index: state.writes, offset, data, eof })
    }

    /// Queues what fits of `buf`. With `is_last`, the input ends once all of it is queued.
    fn poll_queue(
        self: &Arc<Self>,
        cx: &Context<'_>,
        buf: &[u8],
        is_last: bool,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_until(cx, |state| state.queued.len() < MAX_WRITE))?;
        let mut state = self.state.lock();
        if state.closing {
            return Poll::Ready(Err(broken_pipe()));
        }
        let amount = buf.len().min(MAX_WRITE - state.queued.len());
        state.queued.extend_from_slice(&buf[..amount]);
        state.closing = is_last && amount == buf.len();
        self.start_sending(&mut state);
        Poll::Ready(Ok(amount))
    }

    /// Waits until `is_ready`, or fails if the pipe is broken.
    fn poll_until(&self, cx: &Context<'_>, is_ready: fn(&State) -> bool) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        if state.broken {
            let failure = self.failure.get().cloned();
            return Poll::Ready(Err(failure.map_or_else(|| self.recipient.unread(), Into::into)));
        }
        if is_ready(&state) {
            return Poll::Ready(Ok(()));
        }
        state.writer = Some(cx.waker().clone());
        Poll::Pending
    }
}

pub(super) fn means_nobody_reads(error: &Error) -> bool {
    matches!(error, Error::SandboxGone { .. } | Error::NotFound(_))
        || error.rpc().is_some_and(|rpc| rpc.code() == Code::FailedPrecondition)
}

fn broken_pipe() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the command's stdin is closed")
}

impl ChildStdin {
    pub(super) fn new(pipe: Arc<Pipe>) -> Self {
        Self { pipe, close_on_drop: true }
    }

    pub(crate) fn of_main_process(handle: Arc<handle::Handle>) -> Self {
        Self::new(Pipe::new(Recipient::MainProcess(handle), 0))
    }

    pub(crate) fn stay_open_on_drop(&mut self) {
        self.close_on_drop = false;
    }

    /// Writes `bytes` and shuts down. The end of input travels with them, which saves a round trip.
    pub async fn write_last(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let queued = std::future::poll_fn(|cx| self.pipe.poll_queue(cx, bytes, true)).await?;
            bytes = &bytes[queued..];
        }
        tokio::io::AsyncWriteExt::shutdown(self).await
    }

    /// Writes all of `pieces` and shuts down. Other writes wait for a reply after every 2 MiB. If
    /// these are a command's whole input they go in one stream, which keeps a slow link full, and
    /// the last 32 MiB are held for a retry.
    ///
    /// If a piece is an error, or the future is dropped, a command's input stays open, so a part
    /// never passes for the whole.
    pub async fn write_last_pieces(
        mut self,
        pieces: impl Stream<Item = io::Result<Vec<u8>>>,
    ) -> io::Result<()> {
        use tokio::io::AsyncWriteExt;

        self.stay_open_on_drop();
        let (mut pieces, pipe) = (pin!(pieces), self.pipe.clone());
        self.flush().await?;
        // None of Modal's SDKs follows single writes with a stream, so Modal may not allow it.
        let sent = pipe.state.lock().offset;
        let (Recipient::Command(exec), 0) = (&pipe.recipient, sent) else {
            while let Some(piece) = pieces.next().await {
                self.write_all(&piece?).await?;
            }
            return self.shutdown().await;
        };
        let (sender, receiver) = mpsc::channel(1);
        let replay = Replay::new(receiver);
        let fill = async {
            while let Some(piece) = pieces.next().await {
                let mut piece = Bytes::from(piece?);
                while !piece.is_empty() {
                    let chunk = piece.split_to(piece.len().min(CHUNK_BYTES));
                    sender.send(Some(chunk)).await.map_err(|_| broken_pipe())?;
                }
            }
            sender.send(None).await.map_err(|_| broken_pipe())
        };
        let chunks = |offset| replay.chunks(offset);
        let send = async {
            match exec.ended.run_until_cancelled(exec.stream_chunks(&chunks)).await {
                Some(Ok(())) => Ok(()),
                Some(Err(error)) if !means_nobody_reads(&error) => Err(io::Error::from(error)),
                _ => Err(pipe.recipient.unread()),
            }
        };
        tokio::select! {
            sent = send => sent,
            Err(error) = fill => Err(error),
        }
    }

    pub(super) async fn leave_open(mut self) -> Result<()> {
        self.stay_open_on_drop();
        let flushed = tokio::io::AsyncWriteExt::flush(&mut self).await;
        flushed.map_err(|error| Error::io("writing to the command", error))
    }
}

impl AsyncWrite for ChildStdin {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.pipe.poll_queue(cx, buf, false)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pipe.poll_until(cx, |state| !state.sending)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pipe.close();
        self.pipe.poll_until(cx, |state| state.closed)
    }
}

impl Drop for ChildStdin {
    fn drop(&mut self) {
        if self.close_on_drop {
            self.pipe.close();
        }
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").field("offset", &self.state.lock().offset).finish_non_exhaustive()
    }
}

impl fmt::Debug for ChildStdin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ChildStdin").field(&self.pipe).finish()
    }
}
