//! One port for gRPC, file transfers and the admin API.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body};
use http::{Request, header::CONTENT_TYPE};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::OnceCell,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{
    admin,
    cloud::Cloud,
    faults::Link,
    grpc,
    network::{HTTP_PROTOCOLS, accept_all},
    services,
    storage::transfers,
};

/// The connection's window is the largest there is, so that a stalled stream holds up no other.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;
const MAX_FRAME_BYTES: u32 = 1 << 20;
/// The first byte of a TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

/// Never returns. Without `tls`, the port takes plain HTTP, and TLS under the fake's own authority.
pub(crate) async fn serve(
    cloud: Arc<Cloud>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    admin_path: String,
) {
    let routes = transfers::routes().with_state(cloud.transfers.clone());
    let routes = routes.nest(&admin_path, admin::routes()).with_state(cloud.clone());
    let link = Link::new(cloud.faults.clone());
    let own_tls = Arc::new(OnceCell::new());
    let serve = |stream: TcpStream| {
        let (cloud, routes, link) = (cloud.clone(), routes.clone(), link.clone());
        let (tls, own_tls) = (tls.clone(), own_tls.clone());
        async move {
            let tls = match tls {
                Some(tls) => tls,
                None if starts_with_tls(&stream).await => {
                    let issue = async || cloud.gateway.acceptor("localhost", &HTTP_PROTOCOLS);
                    own_tls.get_or_try_init(issue).await.ok()?.clone()
                }
                None => return connection(cloud, routes, link.carry(stream)).await,
            };
            connection(cloud, routes, tls.accept(link.carry(stream)).await.ok()?).await
        }
    };
    accept_all(listener, serve).await;
}

async fn starts_with_tls(stream: &TcpStream) -> bool {
    let mut first = [0];
    stream.peek(&mut first).await.is_ok() && first == [TLS_HANDSHAKE]
}

async fn connection(
    cloud: Arc<Cloud>,
    routes: Router,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Option<()> {
    let dropped = CancellationToken::new();
    let answer = |request: Request<Incoming>| {
        let (cloud, routes, dropped) = (cloud.clone(), routes.clone(), dropped.clone());
        async move {
            let kind = request.headers().get(CONTENT_TYPE);
            match kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
                true => Ok::<_, Infallible>(
                    grpc::serve(cloud, services::find, dropped, request).await.map(Body::new),
                ),
                false => routes.oneshot(request).await,
            }
        }
    };
    let mut builder = auto::Builder::new(TokioExecutor::new());
    (builder.http2())
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(None)
        // Clients cancel many calls at once, and that is no attack.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None);
    dropped
        .run_until_cancelled(builder.serve_connection(TokioIo::new(stream), service_fn(answer)))
        .await?
        .ok()
}
