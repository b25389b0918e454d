//! Uploads to the object stores that Modal keeps large files in.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{
    HeaderMap, Request, Uri,
    header::{CONTENT_LENGTH, ETAG, HOST, USER_AGENT},
};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::{body::Frame, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{sync::Notify, time::timeout};
use tower::BoxError;

use super::{
    Attempt, Code, Delivery, Dialer, Method, Notices, Retry, RetryPolicy, RpcError, Setback,
    connection::AGENT,
    dial::{endpoint, is_loopback},
};

const METHOD: Method = super::method::declared::blob_upload;
const MAX_REPLY_BYTES: usize = 64 << 10;

pub(crate) struct Blobs {
    dialer: Arc<Dialer>,
    /// Only a server on loopback may send us to a store without TLS.
    allow_plain: bool,
    notices: Arc<Notices>,
}

/// One request to a store.
pub(crate) struct Upload<'a> {
    /// No error quotes it, since its query is a credential.
    pub url: &'a str,
    pub headers: HeaderMap,
    pub length: u64,
    /// Reads the body from its start, once for each attempt.
    pub body: &'a (dyn Fn() -> BoxStream<'static, io::Result<Bytes>> + Sync),
    pub receipt: Receipt,
}

/// The proof that a store has the right bytes.
pub(crate) enum Receipt {
    /// The checksum that the `ETag` of a `PUT`'s reply must hold.
    InHeader(String),
    /// The checksum that the body of a `POST`'s reply must hold.
    InBody(String),
}

impl Blobs {
    pub fn new(dialer: Arc<Dialer>, servers: &[Uri], notices: Arc<Notices>) -> Self {
        Self { dialer, allow_plain: servers.iter().all(is_loopback), notices }
    }

    /// Sends the upload, with retries.
    pub async fn send(&self, policy: RetryPolicy, upload: Upload<'_>) -> Result<(), RpcError> {
        let uri = endpoint(upload.url, self.allow_plain).map_err(|why| {
            RpcError::garbled(METHOD, format!("the store's URL is unusable: {why}"))
        })?;
        let stall_limit = policy.request_timeout;
        let mut call = UploadCall { dialer: &self.dialer, uri, upload, stall_limit };
        Retry::new(policy, self.notices.clone()).run(&mut call).await
    }
}

struct UploadCall<'a> {
    dialer: &'a Dialer,
    uri: Uri,
    upload: Upload<'a>,
    stall_limit: Duration,
}

impl Attempt for UploadCall<'_> {
    type Reply = ();
    type Error = RpcError;

    async fn attempt(&mut self, _: &mut Retry) -> Result<(), Setback<RpcError>> {
        let progress = Arc::new(Notify::new());
        tokio::select! {
            result = self.exchange(progress.clone()) => result.map_err(Setback::Failed),
            error = stalled(&progress, self.stall_limit) => Err(Setback::Failed(error)),
        }
    }
}

impl UploadCall<'_> {
    async fn exchange(&self, progress: Arc<Notify>) -> Result<(), RpcError> {
        let Self { dialer, uri, upload, .. } = self;
        let socket = dialer.connect(uri, b"http/1.1").await;
        let socket = socket.map_err(|dial| RpcError::from_network(METHOD, &dial))?;
        let chunks = (upload.body)().inspect(move |_| progress.notify_one());
        let request = Request::builder()
            .method(match upload.receipt {
                Receipt::InHeader(_) => http::Method::PUT,
                Receipt::InBody(_) => http::Method::POST,
            })
            .uri(uri.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, uri.authority().map_or("", |host| host.as_str()))
            .header(USER_AGENT, AGENT)
            .header(CONTENT_LENGTH, upload.length);
        let exchange = async {
            let mut request = request.body(StreamBody::new(chunks.map_ok(Frame::data).boxed()))?;
            request.headers_mut().extend(upload.headers.clone());
            let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
            let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
            Ok::<_, BoxError>((head, body.map(|body| body.to_bytes()).unwrap_or_default()))
        };
        match exchange.await {
            Ok((head, body)) => judge(&head, &body, &upload.receipt),
            Err(error) => Err(RpcError::from_network(METHOD, &*error)),
        }
    }
}

/// A large upload takes as long as it takes. Only one that stops moving has timed out.
async fn stalled(progress: &Notify, limit: Duration) -> RpcError {
    while timeout(limit, progress.notified()).await.is_ok() {}
    failure(Code::DeadlineExceeded, format!("no progress within {limit:.1?}"))
}

fn judge(head: &http::response::Parts, body: &Bytes, receipt: &Receipt) -> Result<(), RpcError> {
    let body = String::from_utf8_lossy(body);
    // The rest of a store's refusal can repeat the signed request.
    let reason = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let refusal = format!("the store said {} {}", head.status, reason.unwrap_or_default().0);
    let etag = head.headers.get(ETAG).and_then(|etag| etag.to_str().ok()).unwrap_or_default();
    let is_proven = match receipt {
        Receipt::InHeader(expected) => etag.to_lowercase().contains(expected),
        Receipt::InBody(expected) => body.contains(expected),
    };
    Err(match head.status.as_u16() {
        200 if is_proven => return Ok(()),
        200 if reason.is_none() => failure(
            Code::Internal,
            "the store's checksum differs from ours; did the file change during the upload?",
        ),
        200 | 408 | 429 | 500.. => failure(Code::Unavailable, refusal.trim()),
        _ => failure(Code::FailedPrecondition, refusal.trim()),
    })
}

fn failure(code: Code, message: impl std::fmt::Display) -> RpcError {
    RpcError::new(METHOD, code, message, Delivery::Sent)
}
