//! Dev-boxes: sandboxes that start from a prepared image, with their sources up to date.
//!
//! A [`Registry`] names [`Repo`]s, each made of [`Layer`]s, and an [`Engine`] builds and runs them.
//! [`Project`] reads the same from a TOML file.
//!
//! These types can do more than that file. A [`Hook`] can be an async closure, and a step can be
//! any of the SDK's image steps. The [`Remote`] trait takes new kinds of source.
//!
//! ```
//! use modal_box::devbox::{Engine, Hook, Layer, LocalRemote, Registry, Repo};
//! use modal_client::{Client, Image};
//!
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! # let fake = modal_fake_server::FakeModal::start().await?;
//! # let client = Client::from_vars(fake.vars())?;
//! let app = Layer::new("app")
//!     .source(LocalRemote::new("src")) // or GitHub::default().remote("acme/app")?
//!     .run("test -f lib.rs && echo built > log")
//!     .on_start(Hook::new(async |context| context.run("echo started >> log").await));
//! let base = Image::from_registry("debian");
//! let registry = Registry::new("acme").base(base).repo(Repo::new("app").layer(app));
//!
//! let engine = Engine::new(client, registry)?;
//! let devbox = engine.create("app").await?;
//! assert_eq!(devbox.shell("cat log").run().await?.stdout, "built\nstarted\n");
//! engine.terminate(devbox.id()).await?;
//! engine.close().await
//! # }
//! ```

mod archive;
mod capture;
pub(crate) mod changes;
mod dockerfile;
mod engine;
mod handle;
mod hook;
mod images;
mod layer;
mod patches;
mod project;
mod registry;
mod remote;
mod retry;
mod shell;
mod transcript;

pub use engine::Engine;
pub use handle::DevBox;
pub use hook::{Hook, HookContext};
pub use layer::{Layer, Sidecar};
pub use patches::Exported;
pub(crate) use patches::Patches;
pub(crate) use project::NewBox;
pub use project::Project;
pub use registry::{Registry, Repo};
pub use remote::{Access, AppKey, GitHub, GitRemote, LocalRemote, Remote};
pub use retry::Transient;
pub use shell::{Shell, ShellOutput};
