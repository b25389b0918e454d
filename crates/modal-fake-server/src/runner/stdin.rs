//! A command's input. Writes name their offset, so a repeated one is harmless.

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Status;

/// How many chunks of input are accepted ahead of the command.
const QUEUED_CHUNKS: usize = 16;
const MAX_CHUNK_BYTES: usize = 64 << 10;

/// The command's end of its input.
pub(super) type Feed = mpsc::Receiver<Bytes>;

#[derive(Debug)]
pub(crate) struct Stdin(Mutex<State>);

#[derive(Debug)]
struct State {
    /// The way to the command. `None` once the input is closed.
    queue: Option<mpsc::Sender<Bytes>>,
    accepted: u64,
    /// The last of a V1 main process's numbered writes, and where it began.
    last_numbered: (u32, u64),
    stream: CancellationToken,
}

impl Stdin {
    pub(super) fn new() -> (Self, Feed) {
        let (queue, feed) = mpsc::channel(QUEUED_CHUNKS);
        let stream = CancellationToken::new();
        (
            Self(Mutex::new(State {
                queue: Some(queue),
                accepted: 0,
                last_numbered: (0, 0),
                stream,
            })),
            feed,
        )
    }

    /// Writes at an offset, and waits while the command is behind.
    pub async fn write(&self, offset: u64, data: Bytes, is_last: bool) -> Result<(), Status> {
        self.write_until(offset, data, &CancellationToken::new()).await?;
        if is_last { self.close(offset) } else { Ok(()) }
    }

    /// Writes until `eviction` is cancelled, and accepts nothing after that.
    pub async fn write_until(
        &self,
        mut offset: u64,
        mut data: Bytes,
        eviction: &CancellationToken,
    ) -> Result<(), Status> {
        while !data.is_empty() {
            let queue = self.0.lock().queue.clone();
            let place = match queue {
                Some(queue) => queue.reserve_owned().await.ok(),
                None => None,
            };
            let mut state = self.0.lock();
            if eviction.is_cancelled() {
                return Err(evicted());
            }
            let repeated =
                state.accepted.checked_sub(offset).ok_or_else(|| state.wrong_offset(offset))?;
            data.advance(data.len().min(repeated as usize));
            if data.is_empty() {
                break;
            }
            let closed = || Status::failed_precondition("The command's stdin is closed");
            let place = place.filter(|_| state.queue.is_some()).ok_or_else(closed)?;
            let chunk = data.split_to(data.len().min(MAX_CHUNK_BYTES));
            state.accepted += chunk.len() as u64;
            offset = state.accepted;
            place.send(chunk);
        }
        Ok(())
    }

    /// The offset for the write with this number, or `None` if it is an old one.
    pub fn offset_of_write(&self, index: u32) -> Option<u64> {
        let mut state = self.0.lock();
        if index > state.last_numbered.0 {
            state.last_numbered = (index, state.accepted);
        }
        (index == state.last_numbered.0).then_some(state.last_numbered.1)
    }

    /// Ends the input. An offset beyond what was accepted is refused, since input would be lost.
    /// A lower one is not, since JS always names offset 0.
    pub fn close(&self, offset: u64) -> Result<(), Status> {
        let mut state = self.0.lock();
        if offset > state.accepted {
            return Err(state.wrong_offset(offset));
        }
        state.queue = None;
        Ok(())
    }

    /// Evicts the stream that is open. The token is cancelled when this one is evicted in turn.
    pub fn open_stream(&self, offset: u64) -> Result<CancellationToken, Status> {
        let mut state = self.0.lock();
        state.evict();
        if offset != state.accepted {
            return Err(state.wrong_offset(offset));
        }
        Ok(state.stream.clone())
    }

    pub(super) fn accepted(&self) -> u64 {
        self.0.lock().accepted
    }

    /// The bytes accepted, and whether it is closed. It evicts the stream, so the count is final.
    pub fn status(&self) -> (u64, bool) {
        let mut state = self.0.lock();
        state.evict();
        (state.accepted, state.queue.is_none())
    }
}

impl State {
    fn evict(&mut self) {
        std::mem::take(&mut self.stream).cancel();
    }

    fn wrong_offset(&self, offset: u64) -> Status {
        let accepted = self.accepted;
        Status::failed_precondition(format!("Stdin is at offset {accepted}, not {offset}"))
    }
}

pub(crate) fn evicted() -> Status {
    Status::aborted("Another writer has taken over this stdin")
}
