//! The connection that a call came by.

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::model::functions::Installation;

#[derive(Debug)]
pub(crate) struct Connection {
    pub peer: Peer,
    /// Cancelled when it closes. Cancelling it closes it.
    pub closed: CancellationToken,
    /// Where the process at its other end has its Python packages, once that was looked up.
    pub installation: OnceCell<Option<Installation>>,
}

#[derive(Debug, Clone)]
pub(crate) enum Peer {
    /// Anyone who can reach the port. It must show the token pair.
    Client(Option<SocketAddr>),
    /// A Function's container, which is known by its socket.
    Container { task_id: String, is_restricted: bool },
}

impl Connection {
    pub fn new(peer: Peer) -> Arc<Self> {
        Arc::new(Self { peer, closed: CancellationToken::new(), installation: OnceCell::new() })
    }

    pub fn task_id(&self) -> Option<&str> {
        match &self.peer {
            Peer::Client(_) => None,
            Peer::Container { task_id, .. } => Some(task_id),
        }
    }
}
