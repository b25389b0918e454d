//! HTTP/2 connections to one service, dialled on demand and released when idle.

use std::{
    future::poll_fn,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
    stream::FuturesUnordered,
};
use http::{HeaderValue, Request, Response, Uri, header::USER_AGENT};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tonic::body::Body;
use tower::BoxError;

use super::{Dialer, Notices, batch::Batched, dial::DialError};

/// How this client names itself.
pub(super) const AGENT: &str = concat!("modal-client-rs/", env!("CARGO_PKG_VERSION"));

/// How many calls a connection takes before its server has named a limit.
///
/// Past a server's limit requests would queue behind long polls, so further calls get a further
/// connection. Until it names its limit, this is the least that HTTP/2 servers are advised to allow.
const ASSUMED_CALLS_PER_LINK: usize = 100;
const MAX_CALLS_PER_LINK: usize = 500;
/// What one unread stream can hold in memory.
const STREAM_WINDOW: u32 = 4 << 20;
/// The connection's window. It is more than all streams together can hold, so
/// that an unread one never stalls another.
const LINK_WINDOW: u32 = STREAM_WINDOW * (MAX_CALLS_PER_LINK as u32 + 1);
const FALLBACK_DELAY: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// A tower service over as many connections as its calls need. Clones share them.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Pool>);

struct Pool {
    dialer: Arc<Dialer>,
    /// The first endpoint and its fallbacks.
    endpoints: Arc<[Uri]>,
    idle_timeout: Option<Duration>,
    notices: Arc<Notices>,
    links: Mutex<Vec<Arc<Link>>>,
}

/// One connection. The pool holds one reference to it, and each call in progress another.
struct Link {
    dial: Shared<BoxFuture<'static, Result<OpenLink, DialError>>>,
    last_used: Mutex<Instant>,
    max_calls: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct OpenLink {
    sender: SendRequest<Body>,
    endpoint: Uri,
}

struct LinkInUse(Arc<Link>);

impl Drop for LinkInUse {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
    }
}

impl Connection {
    pub fn new(
        dialer: Arc<Dialer>,
        endpoints: Vec<Uri>,
        idle_timeout: Option<Duration>,
        notices: Arc<Notices>,
    ) -> Self {
        let links = Mutex::default();
        Self(Arc::new(Pool { dialer, endpoints: endpoints.into(), idle_timeout, notices, links }))
    }

    /// Whether dropping this handle would lose nothing: it is the only one, and nothing is open.
    pub fn is_spent(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && self.0.links.lock().iter().all(|link| link.is_broken())
    }

    fn take_link(&self) -> LinkInUse {
        let mut links = self.0.links.lock();
        links.retain(|link| !link.is_broken());
        if let Some(link) = links.iter().find(|link| Arc::strong_count(link) <= link.max_calls()) {
            return LinkInUse(link.clone());
        }
        let expected = links.last().map_or(ASSUMED_CALLS_PER_LINK, |link| link.max_calls());
        let max_calls = Arc::new(AtomicUsize::new(expected));
        let dial = open_first(self.0.dialer.clone(), self.0.endpoints.clone(), max_calls.clone());
        let last_used = Mutex::new(Instant::now());
        let link = Arc::new(Link { dial: dial.boxed().shared(), last_used, max_calls });
        links.push(link.clone());
        if let Some(timeout) = self.0.idle_timeout {
            tokio::spawn(release_when_idle(
                Arc::downgrade(&self.0),
                Arc::downgrade(&link),
                timeout,
            ));
        }
        LinkInUse(link)
    }
}

impl Link {
    fn max_calls(&self) -> usize {
        self.max_calls.load(Relaxed).clamp(1, MAX_CALLS_PER_LINK)
    }

    fn is_broken(&self) -> bool {
        self.dial
            .peek()
            .is_some_and(|dial| !dial.as_ref().is_ok_and(|open| !open.sender.is_closed()))
    }
}

impl tower::Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (in_use, notices) = (self.take_link(), self.0.notices.clone());
        Box::pin(async move {
            let OpenLink { mut sender, endpoint } = in_use.0.dial.clone().await?;
            let headers = request.headers_mut();
            headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
            headers.insert("x-modal-host", endpoint.host().unwrap_or_default().try_into()?);
            let mut uri = endpoint.into_parts();
            uri.path_and_query = request.uri().path_and_query().cloned();
            *request.uri_mut() = Uri::from_parts(uri)?;

            let response = sender.send_request(request).await?;
            notices.report_warnings(response.headers());
            // The body holds the link, so that a stream counts as use for as long as it is open.
            Ok(response.map(|body| {
                Body::new(body.map_frame(move |frame| {
                    let _ = &in_use;
                    if let Some(trailers) = frame.trailers_ref() {
                        notices.report_warnings(trailers);
                    }
                    frame
                }))
            }))
        })
    }
}

async fn release_when_idle(pool: Weak<Pool>, link: Weak<Link>, timeout: Duration) {
    let mut pause = timeout;
    loop {
        sleep(pause).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut links = pool.links.lock();
        let Some(at) = links.iter().position(|held| Arc::as_ptr(held) == link.as_ptr()) else {
            return;
        };
        let in_use = Arc::strong_count(&links[at]) > 1;
        let idle = if in_use { Duration::ZERO } else { links[at].last_used.lock().elapsed() };
        if idle >= timeout {
            links.remove(at);
            return;
        }
        pause = timeout - idle;
    }
}

/// Dials the next endpoint whenever the last fails or is slow. The first to connect wins.
async fn open_first(
    dialer: Arc<Dialer>,
    endpoints: Arc<[Uri]>,
    max_calls: Arc<AtomicUsize>,
) -> Result<OpenLink, DialError> {
    let mut waiting = endpoints.iter();
    let mut dialling = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        dialling.extend(waiting.next().map(|endpoint| open(&dialer, endpoint, max_calls.clone())));
        if let Some(error) = first_error.take_if(|_| dialling.is_empty()) {
            return Err(error);
        }
        match tokio::time::timeout(FALLBACK_DELAY, dialling.next()).await {
            Ok(Some(Ok(open))) => return Ok(open),
            Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
            Ok(None) | Err(_) => {}
        }
    }
}

async fn open(
    dialer: &Dialer,
    endpoint: &Uri,
    max_calls: Arc<AtomicUsize>,
) -> Result<OpenLink, DialError> {
    let socket = dialer.connect(endpoint, b"h2").await?;
    let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .max_frame_size(1 << 20)
        .initial_max_send_streams(max_calls.load(Relaxed))
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .handshake(TokioIo::new(Batched::new(socket)))
        .await
        .map_err(|error| DialError::new(endpoint, &error))?;
    tracing::debug!(%endpoint, "connected");
    // Its failure reaches every call on it, so there is nothing to report here.
    tokio::spawn(poll_fn(move |cx| {
        max_calls.store(connection.current_max_send_streams(), Relaxed);
        connection.poll_unpin(cx)
    }));
    Ok(OpenLink { sender, endpoint: endpoint.clone() })
}
