//! Base images from OCI registries.

mod cache;
mod manifest;
mod registry;

use std::{collections::HashMap, os::unix::fs::symlink, sync::Arc};

use anyhow::{Context, Result};
use cache::{Draft, Slot};
pub use cache::{ImageCache, Pruned};
use futures_util::{StreamExt, TryStreamExt, stream};
use manifest::{Blob, Digest, Manifest};
use parking_lot::Mutex;
pub(crate) use registry::Login;
use registry::Repository;
use tokio::{sync::OnceCell, task::spawn_blocking};

use crate::{
    Commands,
    executor::{Executor, Layer, Tree},
    image::Image,
    store::Store,
};

/// As many as Docker fetches at once.
const CONCURRENT_LAYERS: usize = 3;

/// What all of a server's pulls share.
#[derive(Debug)]
pub(crate) struct Puller {
    commands: Commands,
    cache: ImageCache,
    store: Arc<Store>,
    executor: Arc<Executor>,
    /// The cache's layers that this server uses. Each is linked into its store once.
    layers: Mutex<HashMap<Digest, Arc<OnceCell<Linked>>>>,
}

impl Puller {
    pub fn new(
        commands: Commands,
        cache: ImageCache,
        store: Arc<Store>,
        executor: Arc<Executor>,
    ) -> Self {
        Self { commands, cache, store, executor, layers: Mutex::default() }
    }
}

#[derive(Debug)]
struct Linked {
    layer: Layer,
    _slot: Slot,
}

struct Pull<'a> {
    puller: &'a Puller,
    repository: Repository,
    log: &'a (dyn Fn(String) + Sync),
}

/// The registry is always asked, so the cache gives nobody an image that they could not pull.
pub(crate) async fn pull(
    puller: &Puller,
    reference: &str,
    login: Option<Login>,
    log: &(dyn Fn(String) + Sync),
) -> Result<Image> {
    let pull = Pull { puller, repository: Repository::new(reference, login)?, log };
    let Manifest { layers, settings } = pull.manifest().await?;
    let layers = match puller.commands {
        Commands::ScriptedOnly => Vec::new(),
        Commands::Real => {
            let layers = stream::iter(distinct(layers)).map(|blob| pull.layer(blob));
            layers.buffered(CONCURRENT_LAYERS).try_collect().await?
        }
    };
    Ok(Image { tree: Tree { on_host: false, layers }, config: settings.into() })
}

impl Pull<'_> {
    async fn manifest(&self) -> Result<Manifest> {
        let (cache, digest) = (&self.puller.cache, self.repository.resolve().await?);
        if let Some(manifest) = cache.manifest(&digest) {
            return Ok(manifest);
        }
        let manifest = self.repository.manifest(&digest).await?;
        cache.keep_manifest(&digest, &manifest)?;
        Ok(manifest)
    }

    async fn layer(&self, blob: Blob) -> Result<Layer> {
        let cell = self.puller.layers.lock().entry(blob.digest.clone()).or_default().clone();
        let linked = cell.get_or_try_init(|| self.link(&blob)).await;
        Ok(linked.with_context(|| format!("layer {}", blob.digest))?.layer.clone())
    }

    async fn link(&self, blob: &Blob) -> Result<Linked> {
        let keeps_owners = self.puller.executor.has_other_users().await?;
        let (cache, digest) = (self.puller.cache.clone(), blob.digest.clone());
        let (slot, draft) = spawn_blocking(move || cache.claim(&digest, keeps_owners)).await??;
        if let Some(draft) = draft {
            let filled = self.fill(&draft, blob, keeps_owners).await;
            let is_whole = filled.is_ok();
            let closed =
                spawn_blocking(move || if is_whole { draft.finish() } else { draft.discard() });
            let closed = closed.await?;
            filled?;
            closed?;
        }
        let directory = self.puller.store.directory()?;
        symlink(slot.changes(), directory.path.join("changes"))?;
        Ok(Linked { layer: Layer(directory), _slot: slot })
    }

    async fn fill(&self, draft: &Draft, blob: &Blob, keeps_owners: bool) -> Result<()> {
        (self.log)(format!("downloading {} ({:.1} MB)\n", blob.digest, blob.size as f64 / 1e6));
        let archive = draft.scratch_file()?;
        self.repository.download(blob, &archive).await?;
        Ok(self.puller.executor.unpack(archive, draft.files(), keeps_owners).await?)
    }
}

/// An overlay refuses a layer twice. The upper of the two hides all that the lower would do.
fn distinct(mut layers: Vec<Blob>) -> Vec<Blob> {
    let mut seen = std::collections::HashSet::new();
    layers.reverse();
    layers.retain(|blob| seen.insert(blob.digest.clone()));
    layers.reverse();
    layers
}
