//! Directories that take time to make, so that all of a user's servers share them.

use std::{
    env,
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use crate::store::{make_directories, remove_tree};

#[derive(Debug)]
pub(crate) struct SharedDirectory {
    pub path: PathBuf,
    /// A shared lock, which keeps other servers from pruning it.
    _in_use: File,
}

impl SharedDirectory {
    /// Has `fill` make it, unless one with this `key` was made today: a cleaner of `/tmp` may have
    /// thinned out an older one. Unused ones of the same `kind` are then removed.
    pub fn open(
        kind: &str,
        key: impl Hash,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut hasher = DefaultHasher::new();
        (key, UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400).hash(&mut hasher);
        let cache = private_directory(kind)?;
        let path = cache.join(format!("{:016x}", hasher.finish()));

        let turn = File::open(&cache)?;
        turn.lock()?;
        let opened = Self::open_in_turn(&cache, path, fill);
        // Not left to the drop, since a fork elsewhere in this process may hold a duplicate.
        turn.unlock()?;
        opened
    }

    fn open_in_turn(
        cache: &Path,
        path: PathBuf,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        if !path.exists() {
            prune(cache)?;
            let draft = cache.join("draft");
            make_directories(&draft)?;
            fill(&draft)?;
            fs::rename(draft, &path)?;
        }
        let in_use = File::open(&path)?;
        in_use.lock_shared()?;
        Ok(Self { path, _in_use: in_use })
    }
}

fn private_directory(kind: &str) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let path = std::path::absolute(env::temp_dir().join(format!("modal-fake-{kind}-{user}")))?;
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let found = fs::symlink_metadata(&path)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
        let problem = format!("{} is not yours alone; remove it, or set TMPDIR", path.display());
        return Err(io::Error::other(problem));
    }
    Ok(path)
}

fn prune(cache: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cache)? {
        let path = entry?.path();
        if File::open(&path)?.try_lock().is_ok() {
            remove_tree(&path)?;
        }
    }
    Ok(())
}
