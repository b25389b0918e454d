//! Base images from OCI registries.

mod cache;
mod failure;
mod manifest;
mod platform;
mod registry;
mod session;

use std::{collections::HashMap, os::unix::fs::symlink, sync::Arc};

use anyhow::{Context, Result};
use cache::Draft;
pub(crate) use cache::Slot;
pub use cache::{ImageCache, Pruned};
use failure::PullError;
use futures_util::{StreamExt, TryStreamExt, stream};
pub(crate) use manifest::Digest;
use manifest::{Blob, Manifest};
use parking_lot::Mutex;
use registry::Repository;
pub(crate) use session::Login;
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
    layers: Mutex<HashMap<Digest, Arc<OnceCell<CachedLayer>>>>,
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
struct CachedLayer {
    layer: Layer,
    _slot: Slot,
}

struct Pull<'a> {
    puller: &'a Puller,
    repository: Repository,
    /// The image's name and who asks for it, under which the cache remembers its digest.
    cache_key: String,
    log: &'a (dyn Fn(String) + Sync),
}

/// The registry is asked first, so the cache gives nobody an image that it refuses them.
pub(crate) async fn pull(
    puller: &Puller,
    reference: &str,
    login: Option<Login>,
    log: &(dyn Fn(String) + Sync),
) -> Result<Image> {
    let user = login.as_ref().map(|(user, _)| user.clone()).unwrap_or_default();
    let repository = Repository::new(reference, login)?;
    let pull = Pull { puller, cache_key: format!("{} {user}", repository.name()), repository, log };
    let Manifest { layers, settings } = pull.manifest().await?;
    let mut tree = Tree::default();
    if puller.commands == Commands::Real {
        let layers = stream::iter(distinct(layers)).map(|blob| pull.layer(blob));
        for layer in layers.buffered(CONCURRENT_LAYERS).try_collect::<Vec<_>>().await? {
            tree = puller.executor.stack(tree, layer).await?;
        }
    }
    Ok(Image { tree, config: settings.into() })
}

impl Pull<'_> {
    async fn manifest(&self) -> Result<Manifest> {
        let cache = &self.puller.cache;
        let digest = match self.repository.resolve().await {
            Err(outage) if outage.is_transient() => return self.last_manifest(outage),
            digest => digest?,
        };
        let manifest = match cache.manifest(&digest) {
            Some(manifest) => manifest,
            None => {
                let manifest = self.repository.manifest(&digest).await?;
                cache.keep_manifest(&digest, &manifest)?;
                manifest
            }
        };
        cache.keep_name(&self.cache_key, &digest)?;
        Ok(manifest)
    }

    /// What the cache has under this name, for when the registry is down.
    fn last_manifest(&self, outage: PullError) -> Result<Manifest> {
        let (cache, pinned) = (&self.puller.cache, self.repository.pinned_digest()?);
        let digest = pinned.clone().or_else(|| cache.digest_of(&self.cache_key));
        let Some(manifest) = digest.and_then(|digest| cache.manifest(&digest)) else {
            return Err(outage.into());
        };
        if pinned.is_none() {
            let name = self.repository.name();
            let notice = format!("using the cached {name}, which may be out of date: {outage}");
            tracing::warn!("{notice}");
            (self.log)(notice + "\n");
        }
        Ok(manifest)
    }

    async fn layer(&self, blob: Blob) -> Result<Layer> {
        let cell = self.puller.layers.lock().entry(blob.digest.clone()).or_default().clone();
        let linked = cell.get_or_try_init(|| self.link(&blob)).await;
        Ok(linked.with_context(|| format!("layer {}", blob.digest))?.layer.clone())
    }

    async fn link(&self, blob: &Blob) -> Result<CachedLayer> {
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
        Ok(CachedLayer { layer: Layer(directory), _slot: slot })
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
