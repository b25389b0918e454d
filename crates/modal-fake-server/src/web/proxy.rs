//! A request to a Server, which goes straight to the port of one of its containers.
//!
//! A port that gives no response is status 502. If it no longer listens, the container is ended.
//!
//! Such a request is not a call. The model only counts it, to pick a container.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{body::Body, response::Response};
use http::{Request, StatusCode, Uri, Version, header};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{Web, origins::Target, refusal::Refusal, upload::Upload};
use crate::{
    functions::Scheduler,
    model::functions::{Failure, Rejection, Stop, unserved},
    network::relay,
};

/// Counts as a request to a container for as long as it lives.
struct Load {
    scheduler: Arc<Scheduler>,
    task_id: String,
}

/// The connection of one request. It ends with the response's body, or with a WebSocket.
struct Upstream {
    stream: TcpStream,
    _load: Load,
}

impl Web {
    pub(super) async fn proxy(
        &self,
        target: &Target,
        request: Request<Upload>,
    ) -> Result<Response, Refusal> {
        if let Some(feature) = target.definition.unserved_feature() {
            return Err(unserved(target.definition.name(), feature).into());
        }
        let picked = self.scheduler.update(|functions| {
            let container = functions.begin_request(&target.function_id)?;
            Ok((container.task_id.clone(), container.definition.server().cloned()))
        });
        let (task_id, config) = picked.map_err(|rejection| match rejection {
            Rejection::NoContainer => {
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no container is ready yet")
            }
            Rejection::Full => {
                Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the Server is at max_concurrency")
            }
        })?;
        let (load, config) =
            (Load { scheduler: self.scheduler.clone(), task_id }, config.unwrap_or_default());
        let forward = async {
            let upstream =
                Upstream { stream: load.connect(config.port as u16).await?, _load: load };
            if config.h2_enabled {
                forward_by_http2(request, upstream).await
            } else {
                forward_by_http1(request, upstream).await
            }
        };
        let failed = |error| format!("port {} gave no response: {error}", config.port);
        forward.await.map_err(|error| Refusal::new(StatusCode::BAD_GATEWAY, failed(error)))
    }
}

async fn forward_by_http1(mut request: Request<Upload>, to: Upstream) -> io::Result<Response> {
    if request.version() == Version::HTTP_2 {
        *request.version_mut() = Version::HTTP_11;
    }
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let mut response = relay::forward(request, to).await?;
    *response.version_mut() = Version::HTTP_11;
    Ok(response)
}

async fn forward_by_http2(mut request: Request<Upload>, to: Upstream) -> io::Result<Response> {
    let host = request.headers_mut().remove(header::HOST).ok_or(io::ErrorKind::InvalidInput)?;
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let uri = Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(path).build();
    (*request.uri_mut(), *request.version_mut()) =
        (uri.map_err(io::Error::other)?, Version::HTTP_2);
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(to));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

impl Load {
    /// A container whose port has stopped listening is ended, as by a failed health check.
    async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let task = self.scheduler.parts.runner.task(&self.task_id).map_err(io::Error::other)?;
        task.main.connect(port).await.inspect_err(|error| {
            let failure = Failure::Crashed(format!("port {port} no longer listens: {error}"));
            self.scheduler.update(|it| it.stop_container(&self.task_id, Stop::Kill, Some(failure)));
        })
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.scheduler.update(|functions| functions.end_request(&self.task_id));
    }
}

impl AsyncRead for Upstream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Upstream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
