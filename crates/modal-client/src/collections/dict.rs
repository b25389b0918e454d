//! A Dict.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use modal_proto::api;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Object, count, encode, unless_in_doubt};
use crate::{
    Code, DictKey, Error, Method, Pickle, Result, RpcError,
    transport::{AttemptsInDoubt, Delivery, rpc},
};

const MAX_UPDATE_ENTRIES: usize = 10_000;
const MAX_UPDATE_BYTES: usize = 100 << 20;

/// A map that Modal stores. Made by [`Client::dict`](crate::Client::dict).
///
/// Keys are text, integers or bytes. Values are any `serde` values, which Python reads and writes
/// too. An entry expires after 7 days without a read or a write.
///
/// [`Pickle`] says which of Python's values can be read.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |app: modal_client::App, _, _| {
/// let scores = app.client().dict("scores").create_if_missing();
/// scores.put("task-1", 0.5).await?;
/// assert_eq!(scores.get("task-1").await?, Some(0.5));
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Dict(pub(crate) Object);

impl Dict {
    /// Creates the Dict on first use if it does not exist. Otherwise that is an error.
    pub fn create_if_missing(self) -> Self {
        Self(self.0.create_if_missing())
    }

    /// Looks the Dict up, or creates it, and returns its id.
    pub async fn id(&self) -> Result<String> {
        self.0.id().await
    }

    /// The value of `key`, if it has one. One that is not a `T` is [`Error::Unreadable`].
    pub async fn get<T: DeserializeOwned>(&self, key: impl DictKey) -> Result<Option<T>> {
        let request =
            api::DictGetRequest { key: key.to_pickle().into(), dict_id: self.id().await? };
        let reply = self.0.session.call(rpc!(dict_get), request).send().await?;
        decode_if(reply.found, reply.value)
    }

    /// Whether `key` has a value.
    pub async fn contains(&self, key: impl DictKey) -> Result<bool> {
        let key = key.to_pickle().into();
        let request = api::DictContainsRequest { key, dict_id: self.id().await? };
        Ok(self.0.session.call(rpc!(dict_contains), request).send().await?.found)
    }

    /// Sets the value of `key`.
    pub async fn put(&self, key: impl DictKey, value: impl Serialize) -> Result<()> {
        self.update([(key, value)]).await
    }

    /// Sets up to 10,000 entries and 100 MiB in one call.
    pub async fn update(
        &self,
        entries: impl IntoIterator<Item = (impl DictKey, impl Serialize)>,
    ) -> Result<()> {
        let updates = encode_entries(entries)?;
        let request =
            api::DictUpdateRequest { updates, dict_id: self.id().await?, if_not_exists: false };
        self.0.session.call(rpc!(dict_update), request).send().await?;
        Ok(())
    }

    /// Sets the value of `key` unless it has one, and says whether it did. So it can serve as a lock.
    ///
    /// After a lost reply, a value that is found may be this call's own. That is [`Error::InDoubt`].
    pub async fn put_if_absent(&self, key: impl DictKey, value: impl Serialize) -> Result<bool> {
        const DOUBT: &str = "this call may have set the key";
        let updates = encode_entries([(key, value)])?;
        let request =
            api::DictUpdateRequest { updates, dict_id: self.id().await?, if_not_exists: true };
        let (in_doubt, never) = (AttemptsInDoubt::default(), CancellationToken::new());
        let call = self.0.session.call(rpc!(dict_update), request).watched(&in_doubt, &never);
        let created = call.send().await.map_err(|error| unless_in_doubt(error, DOUBT))?.created;
        if created || in_doubt.count.load(Relaxed) == 0 {
            return Ok(created);
        }
        let lost = "the reply to an earlier attempt was lost";
        let cause = RpcError::new(Method::DictUpdate, Code::Unavailable, lost, Delivery::Sent);
        Err(Error::InDoubt { doubt: DOUBT, cause })
    }

    /// Removes `key`, and returns its value if it had one.
    ///
    /// A lost reply is [`Error::InDoubt`]. If the future is dropped, the key may have been removed.
    pub async fn pop<T: DeserializeOwned>(&self, key: impl DictKey) -> Result<Option<T>> {
        let request =
            api::DictPopRequest { key: key.to_pickle().into(), dict_id: self.id().await? };
        let reply = self.0.session.call(rpc!(dict_pop), request).send().await;
        let reply =
            reply.map_err(|error| unless_in_doubt(error, "the key may have been removed"))?;
        decode_if(reply.found, reply.value)
    }

    /// The number of entries. Modal counts no further than 100,000.
    pub async fn len(&self) -> Result<usize> {
        let request = api::DictLenRequest { dict_id: self.id().await? };
        count(self.0.session.call(rpc!(dict_len), request).send().await?.len)
    }

    /// Whether it has no entry.
    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.len().await? == 0)
    }

    /// Removes every entry.
    pub async fn clear(&self) -> Result<()> {
        let request = api::DictClearRequest { dict_id: self.id().await? };
        Ok(self.0.session.call(rpc!(dict_clear), request).send().await?)
    }

    /// The entries, in no order. After one that is [`Error::Unreadable`], the stream goes on.
    ///
    /// Modal cannot resume the listing, so a broken connection ends it with an error.
    pub fn items<K: DeserializeOwned, V: DeserializeOwned>(
        &self,
    ) -> impl Stream<Item = Result<(K, V)>> + Unpin + use<K, V> {
        self.contents(true, true).map(|entry| {
            let api::DictEntry { key, value } = entry?;
            Ok((Pickle(key).decode()?, Pickle(value).decode()?))
        })
    }

    /// Like [`items`](Self::items), for the keys alone.
    pub fn keys<K: DeserializeOwned>(&self) -> impl Stream<Item = Result<K>> + Unpin + use<K> {
        self.contents(true, false).map(|entry| Pickle(entry?.key).decode())
    }

    /// Like [`items`](Self::items), for the values alone.
    pub fn values<V: DeserializeOwned>(&self) -> impl Stream<Item = Result<V>> + Unpin + use<V> {
        self.contents(false, true).map(|entry| Pickle(entry?.value).decode())
    }

    fn contents(
        &self,
        keys: bool,
        values: bool,
    ) -> stream::BoxStream<'static, Result<api::DictEntry>> {
        let (object, patience) = (self.0.clone(), self.0.session.retry.request_timeout);
        let open = async move {
            let request = api::DictContentsRequest { dict_id: object.id().await?, keys, values };
            let replies = object.session.call(rpc!(dict_contents), request).send().await?;
            Ok::<_, Error>(stream::try_unfold(replies, move |mut replies| async move {
                let method = Method::DictContents;
                let silent = |_| {
                    RpcError::new(
                        method,
                        Code::DeadlineExceeded,
                        "it fell silent",
                        Delivery::Unanswered,
                    )
                };
                let entry = timeout(patience, replies.message()).await.map_err(silent)?;
                let entry = entry.map_err(|status| RpcError::from_status(method, &status))?;
                Ok::<_, Error>(entry.map(|entry| (entry, replies)))
            }))
        };
        stream::once(open).try_flatten().boxed()
    }
}

fn encode_entries(
    entries: impl IntoIterator<Item = (impl DictKey, impl Serialize)>,
) -> Result<Vec<api::DictEntry>> {
    let (mut encoded, mut bytes) = (Vec::new(), 0);
    for (key, value) in entries {
        let entry = api::DictEntry { key: key.to_pickle().into(), value: encode(value)? };
        bytes += entry.key.len() + entry.value.len();
        if encoded.len() == MAX_UPDATE_ENTRIES || bytes > MAX_UPDATE_BYTES {
            let problem = "one call takes 10,000 entries and 100 MiB; write less at a time";
            return Err(Error::invalid("entries", problem));
        }
        encoded.push(entry);
    }
    Ok(encoded)
}

fn decode_if<T: DeserializeOwned>(found: bool, value: Option<Bytes>) -> Result<Option<T>> {
    found.then(|| Pickle(value.unwrap_or_default()).decode()).transpose()
}
