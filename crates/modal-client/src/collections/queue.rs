//! A Queue, and the calls that take nothing from it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use modal_proto::api;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::{Object, encode, unless_in_doubt};
use crate::{Error, Pickle, Result, check, transport::rpc};

const MAX_PARTITION_ITEMS: usize = 5000;
const MAX_PARTITION_BYTES: usize = 64 << 20;
const MAX_ITEM_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 64;
const DEFAULT_TTL: Duration = Duration::from_hours(24);
/// The pauses of a put that waits for room, and of a wait that the server cuts short.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long Modal's SDKs let the server hold a wait for items.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// A first-in, first-out queue that Modal stores. Made by [`Client::queue`](crate::Client::queue).
///
/// Items are any `serde` values, which Python and JavaScript read and write too. A put or a get
/// whose reply is lost is never repeated: it is [`Error::InDoubt`].
///
/// An item may take up to 1 MiB. A partition, and so one put, holds up to 5,000 items and 64 MiB.
/// [`Pickle`] says which of Python's values can be read.
///
/// JavaScript reads only integers that fit an `i32`. It cannot read a Rust tuple or array, so send
/// it a `Vec`.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |app: modal_client::App, _, _| {
/// let jobs = app.client().queue("jobs").create_if_missing();
/// jobs.put("first").await?;
/// assert_eq!(jobs.get::<String>().await?, "first");
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Queue {
    pub(super) object: Object,
    partition: Option<String>,
    partition_ttl: Duration,
}

impl Queue {
    pub(crate) fn new(object: Object) -> Self {
        Self { object, partition: None, partition_ttl: DEFAULT_TTL }
    }

    /// Creates the Queue on first use if it does not exist. Otherwise that is an error.
    pub fn create_if_missing(self) -> Self {
        Self { object: self.object.create_if_missing(), ..self }
    }

    /// A handle on another partition, which is a line of items of its own. A key has 1 to 64 bytes.
    pub fn partition(&self, key: impl Into<String>) -> Self {
        Self { partition: Some(key.into()), ..self.clone() }
    }

    /// Has Modal empty the partition this long after its latest put. Default: 24 hours.
    pub fn partition_ttl(self, ttl: Duration) -> Self {
        Self { partition_ttl: ttl, ..self }
    }

    /// Looks the Queue up, or creates it, and returns its id.
    pub async fn id(&self) -> Result<String> {
        self.object.id().await
    }

    /// Adds an item, and waits for room as long as that takes.
    ///
    /// If the future is dropped, the item has been added once or not at all.
    pub async fn put(&self, item: impl Serialize) -> Result<()> {
        self.put_many([item]).await
    }

    /// Like [`put`](Self::put), for up to 5,000 items in one call. It adds all of them or none.
    pub async fn put_many(&self, items: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        self.put_many_within(items, Duration::MAX).await
    }

    /// Like [`put_many`](Self::put_many), but after `wait` it gives up with [`Error::QueueFull`].
    pub async fn put_many_within(
        &self,
        items: impl IntoIterator<Item = impl Serialize>,
        wait: Duration,
    ) -> Result<()> {
        let items = items.into_iter().take(MAX_PARTITION_ITEMS + 1).map(encode);
        let values: Vec<_> = items.collect::<Result<_>>()?;
        self.put_pickles(values, wait).await
    }

    pub(super) async fn put_pickles(&self, values: Vec<Bytes>, wait: Duration) -> Result<()> {
        check_put(&values)?;
        check::positive("partition_ttl", self.partition_ttl)?;
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        let (queue_id, partition_key) = self.address().await?;
        if values.is_empty() {
            return Ok(());
        }
        let partition_ttl_seconds = check::whole_secs(self.partition_ttl).cast_signed();
        let request =
            api::QueuePutRequest { queue_id, values, partition_key, partition_ttl_seconds };
        loop {
            let sent = self.object.session.call(rpc!(queue_put), request.clone()).send().await;
            let left = wait.saturating_sub(started.elapsed());
            match sent.map_err(|error| unless_in_doubt(error, "the items may have been added")) {
                Err(Error::LimitReached(rpc)) if left.is_zero() => {
                    return Err(Error::QueueFull(rpc));
                }
                Err(Error::LimitReached(_)) => sleep(pause.min(left)).await,
                result => return result,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// The partition's items, oldest first, without taking them. The stream ends once no new item
    /// has come for `wait`. An item that is not a `T` is an error, after which the stream goes on.
    pub fn iterate<T: DeserializeOwned>(
        &self,
        wait: Duration,
    ) -> impl Stream<Item = Result<T>> + Unpin + use<T> {
        let pages =
            stream::try_unfold((self.clone(), String::new()), move |(queue, last)| async move {
                let items = queue.items_after(&last, wait).await?;
                let Some(last) = items.last().map(|item| item.entry_id.clone()) else {
                    return Ok(None);
                };
                let values = stream::iter(items.into_iter().map(|item| Ok(Pickle(item.value))));
                Ok::<_, Error>(Some((values, (queue, last))))
            });
        let values = Box::pin(pages.try_flatten());
        futures_util::StreamExt::map(values, |value: Result<Pickle>| value?.decode())
    }

    /// Waits up to `wait` for items after the entry `last`, and leaves them where they are.
    pub(super) async fn items_after(
        &self,
        last: &str,
        wait: Duration,
    ) -> Result<Vec<api::QueueItem>> {
        let started = Instant::now();
        let (queue_id, partition_key) = self.address().await?;
        loop {
            let (asked, hold) =
                (Instant::now(), wait.saturating_sub(started.elapsed()).min(LONGEST_HOLD));
            let request = api::QueueNextItemsRequest {
                queue_id: queue_id.clone(),
                partition_key: partition_key.clone(),
                last_entry_id: last.into(),
                item_poll_timeout: hold.as_secs_f32(),
            };
            let call = self.object.session.call(rpc!(queue_next_items), request).held_for(hold);
            let items = call.send().await?.items;
            if !items.is_empty() || started.elapsed() >= wait {
                return Ok(items);
            }
            sleep(FIRST_PAUSE.min(hold).saturating_sub(asked.elapsed())).await;
        }
    }

    /// The number of items in the partition.
    pub async fn len(&self) -> Result<usize> {
        self.count(false).await
    }

    /// Whether the partition has no item.
    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.len().await? == 0)
    }

    /// The number of items in all partitions.
    pub async fn total_len(&self) -> Result<usize> {
        self.default_partition().count(true).await
    }

    /// Empties the partition.
    pub async fn clear(&self) -> Result<()> {
        self.empty(false).await
    }

    /// Empties all partitions.
    pub async fn clear_all(&self) -> Result<()> {
        self.default_partition().empty(true).await
    }

    fn default_partition(&self) -> Self {
        Self::new(self.object.clone())
    }

    async fn count(&self, total: bool) -> Result<usize> {
        let (queue_id, partition_key) = self.address().await?;
        let request = api::QueueLenRequest { queue_id, partition_key, total };
        super::count(self.object.session.call(rpc!(queue_len), request).send().await?.len)
    }

    async fn empty(&self, all_partitions: bool) -> Result<()> {
        let (queue_id, partition_key) = self.address().await?;
        let request = api::QueueClearRequest { queue_id, partition_key, all_partitions };
        Ok(self.object.session.call(rpc!(queue_clear), request).send().await?)
    }

    /// The Queue's id and the partition's key.
    pub(super) async fn address(&self) -> Result<(String, Bytes)> {
        let key = match &self.partition {
            None => Bytes::new(),
            Some(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => key.clone().into(),
            Some(key) => {
                let problem = format!("its key has {} bytes; use 1 to {MAX_KEY_BYTES}", key.len());
                return Err(Error::invalid("partition", problem));
            }
        };
        Ok((self.object.id().await?, key))
    }
}

/// Refuses what not even an empty partition could take, since the put would wait for ever.
fn check_put(values: &[Bytes]) -> Result<()> {
    if let Some(large) = values.iter().find(|value| value.len() > MAX_ITEM_BYTES) {
        let size = large.len();
        let problem =
            format!("it takes {size} bytes, and a Queue allows 1 MiB; use a Dict or a volume");
        return Err(Error::invalid("item", problem));
    }
    let bytes: usize = values.iter().map(Bytes::len).sum();
    if values.len() > MAX_PARTITION_ITEMS || bytes > MAX_PARTITION_BYTES {
        let problem = "a partition holds 5,000 items and 64 MiB; put fewer at a time";
        return Err(Error::invalid("items", problem));
    }
    Ok(())
}
