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
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{
    admin, cloud::Cloud, faults::Link, grpc, network::accept_all, services, storage::transfers,
};

/// The connection's window is the largest there is, so that a stalled stream holds up no other.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;
const MAX_FRAME_BYTES: u32 = 1 << 20;

/// Never returns.
pub(crate) async fn serve(
    cloud: Arc<Cloud>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    admin_path: String,
) {
    let routes = transfers::routes().with_state(cloud.transfers.clone());
    let routes = routes.nest(&admin_path, admin::routes()).with_state(cloud.clone());
    let link = Link::new(cloud.faults.clone());
    let serve = |stream| {
        let stream = link.carry(stream);
        let (cloud, routes, tls) = (cloud.clone(), routes.clone(), tls.clone());
        async move {
            match tls {
                None => connection(cloud, routes, stream).await,
                Some(tls) => connection(cloud, routes, tls.accept(stream).await.ok()?).await,
            }
        }
    };
    accept_all(listener, serve).await;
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
