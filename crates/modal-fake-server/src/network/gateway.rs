//! What the networks of all of a server's containers share.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc};

use super::Authority;
use crate::store::{OnDemand, Store};

pub(crate) struct Gateway {
    /// Where decrypted requests go, by domain, in place of the real server.
    pub(super) stand_ins: HashMap<String, SocketAddr>,
    store: Arc<Store>,
    authority: OnDemand<Authority>,
}

impl Gateway {
    pub fn new(store: Arc<Store>, stand_ins: HashMap<String, SocketAddr>) -> Self {
        Self { stand_ins, store, authority: OnDemand::default() }
    }

    pub fn authority(&self) -> io::Result<Arc<Authority>> {
        self.authority.get_or_make(|| Authority::new(&self.store).map(Arc::new))
    }
}
