//! Makes a directory in a sandbox equal a working tree, sending only what differs, and brings
//! results back without overwriting local work.
//!
//! ```
//! use modal_box::sync::{Rules, Tree, TreeSync};
//!
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! # let fake = modal_fake_server::FakeModal::start().await?;
//! # let app = modal_client::Client::from_vars(fake.vars())?.app("docs").create_if_missing();
//! # let sandbox = app.create_sandbox(modal_client::Lifetime::MAX, Default::default()).await?;
//! # let state = tempfile::tempdir()?;
//! let tree = Tree::scan("src".as_ref(), &Rules::default())?;
//! let sync = || TreeSync::new(&sandbox, "/workspace/app").ledger(state.path().join("ledger"));
//! assert_eq!(sync().run(tree.clone()).await?.files_sent, tree.files().count());
//! assert_eq!(sync().run(tree).await?.files_sent, 0);
//! # Ok(()) }
//! ```
//!
//! [`TreeSync`] and [`Download`] work on any sandbox. Give both a [`Copies`] to keep what they
//! replace.
//!
//! # How it works
//!
//! A ledger on this machine holds the mode, size and digest of each synced path. The sandbox keeps
//! its own record in `/tmp/.modalbox-sync`.
//!
//! 1. This machine scans the tree, while the sandbox reports the paths whose change time has moved.
//! 2. Each side hashes the files that were touched there.
//! 3. With a [`Copies`], the sync fetches a copy of each change that it will undo.
//! 4. One compressed archive carries the difference.
//! 5. The sandbox returns a checksum of what it wrote. If that is wrong, the next sync hashes those
//!    files.
//!
//! If either record is lost, the sync hashes every file. If both are lost, files that have left the
//! tree stay in the sandbox.
//!
//! Modal runs sandboxes under gVisor, where a write through `mmap` moves no time. There, step 1
//! also hashes every synced file, so its time grows with the tree's size. That check does not cover
//! a file with a line break in its name.

mod archive;
mod changes;
mod content;
mod copies;
mod download;
mod fetch;
mod here;
mod latch;
mod ledger;
mod limits;
mod listing;
mod lock;
mod pristine;
mod pull;
mod rules;
mod script;
mod tree;
mod tree_sync;
mod undo;

pub use copies::Copies;
pub(crate) use copies::some_of;
pub use download::{Baseline, Download, Downloaded};
pub(crate) use download::{DeferredDownload, Destination};
pub(crate) use latch::Latch;
pub(crate) use limits::{Amount, Limits, PathSize};
pub(crate) use listing::{GENERATED_NAMES, ignoring_rule};
pub(crate) use pristine::{LeftOut, Pristine};
pub(crate) use pull::{Pull, Pulled};
pub use rules::{IGNORE_FILE, Rules};
pub(crate) use rules::{check_braces, glob};
pub(crate) use script::path_list;
pub use tree::Tree;
pub(crate) use tree::{as_path, is_below_root};
pub(crate) use tree_sync::Freshness;
pub use tree_sync::{Progress, Synced, TimedOut, TreeSync};
