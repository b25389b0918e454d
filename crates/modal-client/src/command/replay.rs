//! Input that is made while it is sent. Its latest part is kept, so that a broken stream can resume.

use std::{
    collections::VecDeque,
    io,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{Error, Result};

/// Far more than HTTP/2's usual windows let be on its way.
const KEPT_BYTES: u64 = 32 << 20;

/// Chunks from a channel, which can be read again from a recent offset.
pub(super) struct Replay(Arc<Mutex<State>>);

struct State {
    /// `None` marks the end, so a sender that is dropped does not pass for it.
    source: mpsc::Receiver<Option<Bytes>>,
    is_complete: bool,
    /// Each chunk with its offset.
    kept: VecDeque<(u64, Bytes)>,
    end: u64,
    readers: u64,
}

impl Replay {
    pub fn new(source: mpsc::Receiver<Option<Bytes>>) -> Self {
        let state = State { source, is_complete: false, kept: VecDeque::new(), end: 0, readers: 0 };
        Self(Arc::new(Mutex::new(state)))
    }

    /// All from `offset` on. Earlier readers get no more, since the channel wakes only one.
    pub fn chunks(&self, mut offset: u64) -> BoxStream<'static, Result<Bytes>> {
        let state = self.0.clone();
        let reader = {
            let mut state = state.lock();
            state.readers += 1;
            state.readers
        };
        let next = move |cx: &mut Context<'_>| {
            let mut state = state.lock();
            if state.readers != reader {
                return Poll::Pending;
            }
            let chunk = ready!(state.poll_at(cx, offset));
            if let Some(Ok(chunk)) = &chunk {
                offset += chunk.len() as u64;
            }
            Poll::Ready(chunk)
        };
        stream::poll_fn(next).boxed()
    }
}

impl State {
    fn poll_at(&mut self, cx: &mut Context<'_>, offset: u64) -> Poll<Option<Result<Bytes>>> {
        while offset == self.end && !self.is_complete {
            match ready!(self.source.poll_recv(cx)) {
                Some(Some(chunk)) => self.keep(chunk),
                Some(None) => self.is_complete = true,
                None => return Poll::Ready(Some(Err(lost("it was cut short")))),
            }
        }
        if offset == self.end {
            return Poll::Ready(None);
        }
        let found = self.kept.iter().rev().find(|(start, _)| *start <= offset);
        let rest = found
            .filter(|_| offset < self.end)
            .map(|(start, chunk)| chunk.slice((offset - start) as usize..));
        Poll::Ready(Some(rest.ok_or_else(|| lost("more of it was lost on the way than is kept"))))
    }

    fn keep(&mut self, chunk: Bytes) {
        while self.kept.front().is_some_and(|(start, _)| self.end - start > KEPT_BYTES) {
            self.kept.pop_front();
        }
        let start = self.end;
        self.end += chunk.len() as u64;
        self.kept.push_back((start, chunk));
    }
}

fn lost(problem: &'static str) -> Error {
    Error::io("cannot send the rest of the input", io::Error::other(problem))
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    fn replay(chunks: &[Option<Bytes>]) -> Replay {
        let (sender, source) = mpsc::channel(chunks.len());
        chunks.iter().for_each(|chunk| sender.try_send(chunk.clone()).unwrap());
        Replay::new(source)
    }

    async fn from(replay: &Replay, offset: u64) -> Result<Vec<u8>> {
        Ok(replay.chunks(offset).try_collect::<Vec<_>>().await?.concat())
    }

    #[tokio::test]
    async fn it_resumes_at_any_kept_offset_and_at_no_other() {
        let replay = replay(&[Some("abc".into()), Some("de".into()), None]);
        for offset in 0..=5 {
            assert_eq!(from(&replay, offset as u64).await.unwrap(), b"abcde"[offset..]);
        }
        assert!(from(&replay, 6).await.is_err());
    }

    #[tokio::test]
    async fn old_chunks_are_let_go_and_a_dropped_sender_is_no_end() {
        let replay = replay(&vec![Some(Bytes::from(vec![0; 1 << 20])); 40]);
        assert!(from(&replay, 0).await.unwrap_err().to_string().contains("the rest of the input"));
        assert_eq!(replay.0.lock().kept.len(), 33);
    }
}
