//! Connections to task command routers, shared by URL.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Uri, header::AUTHORIZATION};
use modal_proto::router::task_command_router_client::TaskCommandRouterClient;
use parking_lot::Mutex;

use super::{
    Dialer, Method, Notices, Retry, Rpc, RpcError,
    connection::Connection,
    dial::{endpoint, is_loopback},
    rpc::MAX_MESSAGE_BYTES,
    token::sensitive_header,
};

pub(crate) type RouterStub = TaskCommandRouterClient<Connection>;
pub(crate) type RouterRpc<Req, Reply> = Rpc<RouterStub, Req, Reply>;

pub(crate) struct Routers {
    dialer: Arc<Dialer>,
    /// Only a server on loopback may send us to a router without TLS.
    allow_plain: bool,
    idle_timeout: Option<Duration>,
    notices: Arc<Notices>,
    by_url: Mutex<HashMap<Uri, Connection>>,
}

/// The way to one task's router.
pub(crate) struct RouterAccess {
    pub task_id: String,
    bearer: HeaderValue,
    stub: RouterStub,
}

impl Routers {
    pub fn new(
        dialer: Arc<Dialer>,
        servers: &[Uri],
        idle_timeout: Option<Duration>,
        notices: Arc<Notices>,
    ) -> Self {
        let allow_plain = servers.iter().all(is_loopback);
        Self { dialer, allow_plain, idle_timeout, notices, by_url: Mutex::default() }
    }

    /// `from` is the method whose reply gave the rest.
    pub fn access(
        &self,
        from: Method,
        task_id: String,
        url: &str,
        jwt: &str,
    ) -> Result<Arc<RouterAccess>, RpcError> {
        let uri = endpoint(url, self.allow_plain).map_err(|why| {
            RpcError::garbled(from, format!("the router's URL is unusable: {why}"))
        })?;
        let bearer = sensitive_header(from, &format!("Bearer {jwt}"))?;

        let mut by_url = self.by_url.lock();
        // Pruning only when the table is full keeps the cost per sandbox constant.
        if by_url.len() == by_url.capacity() {
            by_url.retain(|_, connection| !connection.is_spent());
            let kept = by_url.len();
            by_url.reserve(kept);
        }
        let connection = by_url.entry(uri).or_insert_with_key(|uri| {
            Connection::new(
                self.dialer.clone(),
                vec![uri.clone()],
                self.idle_timeout,
                self.notices.clone(),
            )
        });
        let stub = TaskCommandRouterClient::new(connection.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Arc::new(RouterAccess { task_id, bearer, stub }))
    }
}

impl RouterAccess {
    /// Sends the request once.
    pub async fn attempt<Req, Reply>(
        &self,
        rpc: &RouterRpc<Req, Reply>,
        request: Req,
        retry: &Retry,
        limit: Duration,
    ) -> Result<Reply, RpcError> {
        let mut headers = HeaderMap::new();
        headers.insert(AUTHORIZATION, self.bearer.clone());
        headers.insert("x-throttle-retry-attempt", retry.throttles.into());
        let result = rpc.attempt(self.stub.clone(), headers, request, limit).await;
        result.map_err(|error| self.redact(error))
    }

    pub fn redact(&self, error: RpcError) -> RpcError {
        error.redact(self.bearer.to_str().unwrap_or_default().trim_start_matches("Bearer "))
    }
}
