//! What all of a server's builds share.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::{host_tools::HostTools, machine::PackageIndex, step::RunStep};
use crate::{
    clock::Clock,
    executor::{Executor, Layer, Tree},
    image::Image,
    modes::{Commands, Images},
    network::Gateway,
    notices::Notices,
    pull::Puller,
    script::Scripts,
    storage::Contents,
    store::Store,
};

/// A cache mount that more steps have changed starts afresh, since an overlay takes only so many.
const MAX_CACHE_LAYERS: usize = 100;

pub(crate) struct Engine {
    pub commands: Commands,
    pub images: Images,
    pub store: Arc<Store>,
    pub executor: Arc<Executor>,
    pub gateway: Arc<Gateway>,
    pub contents: Arc<Contents>,
    pub puller: Puller,
    pub clock: Arc<Clock>,
    pub scripts: Arc<Scripts>,
    pub state: EngineState,
}

/// What builds leave for later ones.
#[derive(Default)]
pub(crate) struct EngineState {
    tools: HostTools,
    package_index: OnceLock<PackageIndex>,
    /// The files of each `RUN --mount=type=cache`, by its id.
    caches: Mutex<HashMap<String, Tree>>,
    notices: Notices,
}

impl Engine {
    /// Runs a command on an image as a build step is run, and returns what it changed.
    pub async fn run_command(
        &self,
        image: &Image,
        argv: Vec<String>,
        log: impl Fn(String),
    ) -> io::Result<Layer> {
        let env = image.config.variables();
        let step = RunStep { argv, env, mounts: Vec::new(), volumes: &[], is_offline: false };
        step.run(self, image, log).await
    }

    /// Whether real commands are wanted, and this system has the namespaces for them.
    pub(super) async fn can_run(&self) -> bool {
        self.commands == Commands::Real && self.executor.has_other_users().await.is_ok()
    }

    pub(super) fn tools(&self) -> &HostTools {
        &self.state.tools
    }

    pub(super) fn package_index(&self) -> &PackageIndex {
        self.state.package_index.get_or_init(PackageIndex::of_this_machine)
    }

    pub(super) fn cache(&self, id: &str) -> Tree {
        let caches = self.state.caches.lock();
        caches.get(id).filter(|it| it.layers.len() < MAX_CACHE_LAYERS).cloned().unwrap_or_default()
    }

    pub(super) fn keep_cache(&self, id: String, files: Tree) {
        self.state.caches.lock().insert(id, files);
    }

    /// Writes to the server's log, unless it has said this before.
    pub(super) fn announce(&self, notice: String) {
        self.state.notices.once(&notice);
    }
}
