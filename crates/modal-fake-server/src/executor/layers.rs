//! Merges layers: into one, where a tree has too many, or into a volume's committed files.

use std::{fs, io, path::PathBuf};

use super::{
    Executor, NOTHING, Tree, View,
    protocol::{Commit, Job},
};

/// Far fewer than fit in the options of one mount.
const MAX_LAYERS: usize = 128;
/// The lowest layers are never merged, since a base image's are large and lie in another cache.
const KEPT_LAYERS: usize = 64;

impl Executor {
    /// Makes in `target` the changes that `view` has gained since its last commit.
    ///
    /// `is_last` says that nothing writes to the view any more, so its files need not be copied.
    pub async fn commit(&self, view: &View, target: PathBuf, is_last: bool) -> io::Result<()> {
        let base = view.tree.layers.first().ok_or(io::ErrorKind::InvalidInput)?.files();
        let (changes, scratch) = (view.changes.files(), view.changes.0.path.clone());
        let commit = Commit { changes, base, target, scratch, is_last };
        // The container may have closed the directory to the server's own user.
        let is_empty = fs::read_dir(&commit.changes).is_ok_and(|mut it| it.next().is_none());
        if is_empty && !commit.record().exists() {
            return Ok(());
        }
        self.run(&Job::Commit(commit), None).await.map(drop)
    }

    /// The same files, in few enough layers to be mounted.
    pub(super) async fn shorten(&self, tree: &Tree) -> io::Result<Tree> {
        let mut short = tree.clone();
        if tree.layers.len() <= MAX_LAYERS {
            return Ok(short);
        }
        let upper = short.layers.split_off(KEPT_LAYERS);
        let layers = upper.iter().rev().map(|layer| layer.0.path.join("changes")).collect();
        let (below, view) = Box::pin(self.plan(&short, NOTHING, false)).await?;
        self.run(&Job::Flatten { layers, below }, None).await?;
        Ok(short.with(view.changes))
    }
}
