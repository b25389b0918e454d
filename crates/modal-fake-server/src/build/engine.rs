//! What all of a server's builds share.

use std::sync::Arc;

use super::Bases;
use crate::{
    executor::Executor,
    modes::{Commands, Images},
    network::Gateway,
    pull::Puller,
    storage::Contents,
    store::Store,
};

pub(crate) struct Engine {
    pub commands: Commands,
    pub images: Images,
    pub store: Arc<Store>,
    pub executor: Arc<Executor>,
    pub gateway: Arc<Gateway>,
    pub contents: Arc<Contents>,
    pub puller: Puller,
    pub bases: Bases,
}
