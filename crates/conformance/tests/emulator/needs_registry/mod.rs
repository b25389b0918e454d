//! `--images pull`, against a real registry on loopback.

mod access;
mod cache;
mod files;
mod layer;
mod network;
mod registry;

use std::sync::LazyLock;

use layer::Layer;
use modal_client::{App, Image, Sandbox, SandboxOptions};
use modal_fake_server::{FakeModal, ImageCache, Images};
use registry::Registry;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{app, create};

static BASE: LazyLock<Vec<u8>> = LazyLock::new(|| Layer::busybox().gzip());

/// A registry, and a fake that pulls into an empty cache.
struct Scene {
    registry: Registry,
    fake: FakeModal,
    app: App,
    cache: TempDir,
}

impl Scene {
    async fn start() -> Self {
        let cache = tempfile::tempdir().unwrap();
        let fake = puller(&cache).await;
        Self { registry: Registry::start().await, app: app(fake.vars()), fake, cache }
    }

    /// An image whose `/mark` holds its tag.
    async fn push_marked(&self, tag: &str) -> Value {
        self.registry.push(tag, &[&BASE, &Layer::new().file("mark", tag).gzip()], json!({})).await
    }

    fn image(&self, tag: &str) -> Image {
        Image::from_registry(self.registry.reference(tag))
    }

    async fn boot(&self, image: Image) -> Sandbox {
        create(&self.app, SandboxOptions::new().image(image)).await
    }

    async fn failure(&self, image: Image) -> String {
        image.build(&self.app).await.unwrap_err().to_string()
    }
}

async fn puller(cache: &TempDir) -> FakeModal {
    let builder = FakeModal::builder().images(Images::Pull);
    builder.image_cache(ImageCache::at(cache.path())).start().await.unwrap()
}
