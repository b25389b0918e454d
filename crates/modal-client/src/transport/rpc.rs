//! A gRPC method as a value, so that one loop can send any request again.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::HeaderMap;
use tonic::{Request, Response, Status, metadata::MetadataMap};

use super::{Code, Delivery, Method, RpcError};

/// The largest reply that we decode. Modal's JS SDK has the same limit.
pub(super) const MAX_MESSAGE_BYTES: usize = 100 << 20;

type Send<Stub, Req, Reply> =
    fn(Stub, Request<Req>) -> BoxFuture<'static, Result<Response<Reply>, Status>>;

/// A method of the generated client `Stub`. Make one with [`rpc!`].
pub(crate) struct Rpc<Stub, Req, Reply> {
    pub method: Method,
    pub send: Send<Stub, Req, Reply>,
}

/// Names a method of either generated client: `rpc!(sandbox_create_v2)`.
macro_rules! rpc {
    ($name:ident on $stub:ident) => {
        $crate::transport::Rpc {
            method: $crate::transport::method::declared::$name,
            send: |mut stub: $crate::transport::$stub, request| {
                Box::pin(async move { stub.$name(request).await })
            },
        }
    };
    (router.$name:ident) => {
        $crate::transport::rpc!($name on RouterStub)
    };
    ($name:ident) => {
        $crate::transport::rpc!($name on ControlStub)
    };
}
pub(crate) use rpc;

impl<Stub, Req, Reply> Rpc<Stub, Req, Reply> {
    /// Sends the request once, and waits at most `limit` for the reply (or a stream's headers).
    pub(super) async fn attempt(
        &self,
        stub: Stub,
        headers: HeaderMap,
        message: Req,
        limit: Duration,
    ) -> Result<Reply, RpcError> {
        let metadata = MetadataMap::from_headers(headers);
        let request = Request::from_parts(metadata, Default::default(), message);
        match tokio::time::timeout(limit, (self.send)(stub, request)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(RpcError::from_status(self.method, &status)),
            Err(_) => {
                let message = format!("no answer within {limit:.1?}");
                Err(RpcError::new(
                    self.method,
                    Code::DeadlineExceeded,
                    message,
                    Delivery::Unanswered,
                ))
            }
        }
    }
}
