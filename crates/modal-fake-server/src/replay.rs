//! Replies that are kept, so that a retry does not do the work again.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tonic::Status;

/// How many of the latest keys are remembered.
const MAX_KEYS: usize = 20_000;
/// A reply with a payload, such as a Queue's items, is forgotten sooner: after this much more.
const MAX_PAYLOAD_BYTES: usize = 32 << 20;
const SMALL_REPLY_BYTES: usize = 1024;

type Key = (&'static str, String);

#[derive(Debug, Default)]
pub(crate) struct Replay(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    replies: HashMap<Key, Arc<OnceCell<Bytes>>>,
    oldest_first: VecDeque<Key>,
    payloads: VecDeque<(Key, usize)>,
    payload_bytes: usize,
}

impl Replay {
    /// Does the work unless it has succeeded under this key. An empty key matches no other.
    pub async fn once(
        &self,
        method: &'static str,
        key: &str,
        work: impl Future<Output = Result<Bytes, Status>>,
    ) -> Result<Bytes, Status> {
        if key.is_empty() {
            return work.await;
        }
        let work = async || work.await.inspect(|reply| self.weigh(method, key, reply.len()));
        self.slot(method, key).get_or_try_init(work).await.cloned()
    }

    fn weigh(&self, method: &'static str, key: &str, bytes: usize) {
        if bytes <= SMALL_REPLY_BYTES {
            return;
        }
        let Kept { replies, payloads, payload_bytes, .. } = &mut *self.0.lock();
        while let Some((old, size)) = payloads.pop_front_if(|_| *payload_bytes > MAX_PAYLOAD_BYTES)
        {
            replies.remove(&old);
            *payload_bytes -= size;
        }
        payloads.push_back(((method, key.into()), bytes));
        *payload_bytes += bytes;
    }

    fn slot(&self, method: &'static str, key: &str) -> Arc<OnceCell<Bytes>> {
        let Kept { replies, oldest_first, .. } = &mut *self.0.lock();
        if oldest_first.len() >= MAX_KEYS {
            oldest_first.pop_front().and_then(|key| replies.remove(&key));
        }
        let slot = replies.entry((method, key.into())).or_insert_with_key(|key| {
            oldest_first.push_back(key.clone());
            Arc::default()
        });
        slot.clone()
    }

    pub fn clear(&self) {
        *self.0.lock() = Kept::default();
    }
}
