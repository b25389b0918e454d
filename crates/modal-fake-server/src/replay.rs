//! Replies that are kept, so that a retry does not do the work again.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tonic::Status;

/// Older keys are forgotten.
const MAX_KEYS: usize = 20_000;

type Key = (&'static str, String);

#[derive(Debug, Default)]
pub(crate) struct Replay(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    replies: HashMap<Key, Arc<OnceCell<Bytes>>>,
    oldest_first: VecDeque<Key>,
}

impl Replay {
    /// Does the work unless it has succeeded under this key. An empty key matches no other.
    pub async fn once(
        &self,
        method: &'static str,
        key: &str,
        work: impl Future<Output = Result<Bytes, Status>>,
    ) -> Result<Bytes, Status> {
        match key {
            "" => work.await,
            key => self.slot(method, key).get_or_try_init(|| work).await.cloned(),
        }
    }

    fn slot(&self, method: &'static str, key: &str) -> Arc<OnceCell<Bytes>> {
        let Kept { replies, oldest_first } = &mut *self.0.lock();
        if replies.len() >= MAX_KEYS {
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
