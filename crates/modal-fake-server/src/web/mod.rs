//! Web endpoints and Servers: their origins, and each request's way to a container.
//!
//! ```text
//! client -> origins -> route -> http, websocket -> exchange <-> a call's data streams
//!                            -> proxy -> the port of a Server
//! ```
//!
//! When a client leaves, the app gets `http.disconnect` or `websocket.disconnect`. An app that
//! ignores the event runs on until its timeout.
//!
//! - The ASGI events, the keys of a scope and the messages of a Server's container are those of
//!   Modal's entrypoint (SDK).
//! - A body may have 4 GiB, and a WebSocket message 2 MiB (Docs).
//! - A class takes its parameters from the query (Docs).

mod exchange;
mod http;
mod inbox;
mod messages;
mod origins;
mod proxy;
mod refusal;
mod route;
mod scope;
mod tokens;
mod upload;
mod view;
mod websocket;

use std::{collections::HashMap, sync::Arc};

use exchange::Exchanges;
use origins::{Label, Origin};
use parking_lot::Mutex;
use tokens::ProxyTokens;
pub use view::EndpointView;

use crate::{functions::Scheduler, storage::transfers::Transfers};

pub(crate) struct Web {
    scheduler: Arc<Scheduler>,
    transfers: Arc<Transfers>,
    origins: Mutex<HashMap<Label, Arc<Origin>>>,
    exchanges: Exchanges,
    pub tokens: ProxyTokens,
}

impl Web {
    pub fn new(scheduler: Arc<Scheduler>, transfers: Arc<Transfers>) -> Arc<Self> {
        let (origins, exchanges, tokens) = Default::default();
        Arc::new(Self { scheduler, transfers, origins, exchanges, tokens })
    }

    /// Closes every origin, and forgets the proxy tokens.
    pub fn reset(&self) {
        self.origins.lock().drain().for_each(|(_, origin)| origin.closing.cancel());
        self.tokens.clear();
    }
}
