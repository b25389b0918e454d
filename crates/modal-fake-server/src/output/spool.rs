//! An output stream that can be read again from any offset. All but its start is kept on disk.

use std::{collections::VecDeque, fs::File, io, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use tokio::sync::{Notify, watch};

use crate::{clock::Time, store::Store};

const MEMORY_BYTES: u64 = 64 << 10;
const SEGMENT_BYTES: u64 = 64 << 20;
const MAX_CHUNK_BYTES: u64 = 256 << 10;

/// How much of a stream is kept.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// The writer waits while more than this is unread.
    unread: u64,
    /// Output from further back is dropped.
    kept: u64,
}

impl Limits {
    pub const COMMAND: Self = Self { unread: 512 << 20, kept: 2 << 30 };
    /// Nobody need read a main process, so it never waits.
    pub const MAIN_PROCESS: Self = Self { unread: u64::MAX, kept: SEGMENT_BYTES };
}

#[derive(Debug)]
pub(crate) struct Spool {
    store: Arc<Store>,
    limits: Limits,
    state: watch::Sender<State>,
    was_read: Notify,
}

#[derive(Debug, Default)]
struct State {
    pieces: VecDeque<Piece>,
    length: u64,
    furthest_read: u64,
    is_closed: bool,
    /// Why output was lost.
    failure: Option<String>,
}

#[derive(Debug, Clone)]
struct Piece {
    start: u64,
    end: u64,
    written_at: Time,
    content: Content,
}

#[derive(Debug, Clone)]
enum Content {
    Memory(Bytes),
    Disk(Arc<File>),
}

/// Never empty.
#[derive(Debug)]
pub(crate) struct Chunk {
    /// Beyond the offset that was asked for, if that part has been dropped.
    pub offset: u64,
    pub data: Bytes,
    pub written_at: Time,
}

impl Spool {
    pub fn new(store: Arc<Store>, limits: Limits) -> Self {
        Self { store, limits, state: watch::Sender::default(), was_read: Notify::new() }
    }

    pub fn len(&self) -> u64 {
        self.state.borrow().length
    }

    /// Waits for output at `offset`. `None` is the end.
    pub async fn read(&self, offset: u64) -> io::Result<Option<Chunk>> {
        let mut changes = self.state.subscribe();
        drop(changes.wait_for(|state| state.is_closed || state.length > offset).await);
        let Some(chunk) = self.peek(offset)? else {
            return self
                .state
                .borrow()
                .failure
                .clone()
                .map_or(Ok(None), |it| Err(io::Error::other(it)));
        };
        self.state.send_if_modified(|state| {
            state.furthest_read = state.furthest_read.max(chunk.end());
            false
        });
        self.was_read.notify_one();
        Ok(Some(chunk))
    }

    /// What is there now, without counting as a read.
    pub fn peek(&self, offset: u64) -> io::Result<Option<Chunk>> {
        let piece = {
            let pieces = &self.state.borrow().pieces;
            pieces.get(pieces.partition_point(|piece| piece.end <= offset)).cloned()
        };
        let Some(Piece { start, end, written_at, content }) = piece else { return Ok(None) };
        let offset = offset.max(start);
        let (skip, length) = (offset - start, (end - offset).min(MAX_CHUNK_BYTES) as usize);
        let data = match content {
            Content::Memory(bytes) => bytes.slice(skip as usize..).split_to(length),
            Content::Disk(file) => {
                let mut buffer = vec![0; length];
                file.read_exact_at(&mut buffer, skip)?;
                buffer.into()
            }
        };
        Ok(Some(Chunk { offset, data, written_at }))
    }

    /// Waits until the readers are close enough behind.
    pub async fn room(&self) {
        while self.unread() > self.limits.unread {
            self.was_read.notified().await;
        }
    }

    /// Only one task writes. A failure closes the stream, and is reported to its readers.
    pub fn write(&self, data: &[u8], now: Time) {
        if self.len() + data.len() as u64 <= MEMORY_BYTES {
            return self.share(Bytes::copy_from_slice(data), now);
        }
        if let Err(error) = self.write_to_disk(data, now) {
            self.state
                .send_modify(|state| state.failure = Some(format!("output was lost: {error}")));
            self.close();
        }
    }

    /// Adds bytes that are in memory anyway, as a chunk of their own.
    pub fn share(&self, data: Bytes, now: Time) {
        self.append(data.len(), Content::Memory(data), now);
    }

    pub fn close(&self) {
        self.state.send_modify(|state| state.is_closed = true);
    }

    pub async fn closed(&self) {
        drop(self.state.subscribe().wait_for(|state| state.is_closed).await);
    }

    pub fn is_on_disk(&self) -> bool {
        self.len() > MEMORY_BYTES
    }

    pub fn forget(&self) {
        self.state.send_modify(|state| state.pieces = VecDeque::new());
    }

    fn unread(&self) -> u64 {
        let state = self.state.borrow();
        state.length - state.furthest_read
    }

    fn write_to_disk(&self, data: &[u8], now: Time) -> io::Result<()> {
        let last = self.state.borrow().pieces.back().cloned();
        match last {
            Some(Piece { start, end, content: Content::Disk(file), .. })
                if end - start < SEGMENT_BYTES =>
            {
                file.write_all_at(data, end - start)?;
                self.state.send_if_modified(|state| {
                    let Some(last) = state.pieces.back_mut().filter(|_| !state.is_closed) else {
                        return false;
                    };
                    last.end += data.len() as u64;
                    state.length = last.end;
                    true
                });
            }
            _ => {
                let file = self.store.file()?;
                file.write_all_at(data, 0)?;
                self.append(data.len(), Content::Disk(file.into()), now);
            }
        }
        Ok(())
    }

    fn append(&self, length: usize, content: Content, written_at: Time) {
        self.state.send_if_modified(|state| {
            if length == 0 || state.is_closed {
                return false;
            }
            let (start, end) = (state.length, state.length + length as u64);
            state.pieces.push_back(Piece { start, end, written_at, content });
            state.length = end;
            while state.pieces.pop_front_if(|piece| end - piece.end > self.limits.kept).is_some() {}
            true
        });
    }
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset + self.data.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn any_offset_can_be_read_again_from_memory_and_from_disk() {
        let store = Arc::new(Store::default());
        let spool = Spool::new(store.clone(), Limits::COMMAND);
        let all: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
        all.chunks(30_001).for_each(|chunk| spool.write(chunk, Time::ZERO));
        spool.close();
        for start in [0, 17, 60_002, 65_536, 999_999, 1_000_000] {
            let mut read = Vec::new();
            while let Some(chunk) = spool.read((start + read.len()) as u64).await.unwrap() {
                read.extend(chunk.data);
            }
            assert!(read == all[start..], "from {start}");
        }
        store.remove();
    }

    #[tokio::test]
    async fn a_writer_waits_for_its_reader_and_old_output_is_dropped() {
        use futures_util::FutureExt;
        let spool = Spool::new(Arc::default(), Limits { unread: 3, kept: 4 });
        for chunk in ["abcd", "efgh", "ijkl"] {
            spool.write(chunk.as_bytes(), Time::ZERO);
        }
        assert!(spool.room().now_or_never().is_none());
        assert_eq!(spool.read(0).await.unwrap().unwrap().offset, 4);
        assert_eq!(spool.read(8).await.unwrap().unwrap().data, "ijkl");
        assert!(spool.room().now_or_never().is_some());
    }
}
