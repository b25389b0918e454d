//! Pulled images on disk, shared by all of a user's servers.
//!
//! ```text
//! v1/images/<digest>.<architecture>.json   an image's layers and settings
//! v1/images/<hash of a name>.name          the digest that the name last stood for
//! v1/layers/<digest>.<owners>/             locked, shared, by each server that uses it
//!     turn                                 the download, locked by whoever unpacks it
//!     draft/0                              the files so far
//!     changes/0                            the files, renamed from the draft once they are whole
//!     changes/notes.json                   what the files alone do not show; it may be absent
//! ```

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use etcetera::BaseStrategy;
use serde::Serialize;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::manifest::{Digest, Manifest};
use crate::store::remove_tree;

const FORMAT: &str = "v1";
const DRAFT: &str = "draft";
const WHOLE: &str = "changes";

/// Where pulled images are kept.
#[derive(Debug, Clone, Default)]
pub struct ImageCache(Option<PathBuf>);

/// What [`ImageCache::prune`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// The layers that it removed.
    pub layers: u64,
    /// The disk space that they took.
    pub bytes: u64,
    /// The layers that it left, because a running server uses them.
    pub in_use: u64,
}

/// A layer's place in the cache, safe from pruning for as long as this is held.
#[derive(Debug)]
pub(crate) struct Slot {
    path: PathBuf,
    _in_use: File,
}

/// The sole right to fill a slot.
pub(crate) struct Draft {
    slot: PathBuf,
    turn: File,
}

impl ImageCache {
    /// The default is `MODAL_FAKE_CACHE_DIR`, or else `modal-fake-server` in the user's cache.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self(Some(directory.into()))
    }

    /// Removes all that no running server uses.
    pub fn prune(&self) -> io::Result<Pruned> {
        let mut pruned = Pruned::default();
        for entry in fs::read_dir(self.section("layers")?)? {
            match remove_unless_in_use(&entry?.path()) {
                Ok(Some(bytes)) => {
                    pruned.layers += 1;
                    pruned.bytes += bytes;
                }
                Ok(None) => pruned.in_use += 1,
                // Another prune came first.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        for entry in fs::read_dir(self.section("images")?)? {
            unless_missing(fs::remove_file(entry?.path()))?;
        }
        Ok(pruned)
    }

    /// One that cannot be read counts as absent, and is fetched again.
    pub(super) fn manifest(&self, digest: &Digest) -> Option<Manifest> {
        serde_json::from_slice(&fs::read(self.manifest_path(digest).ok()?).ok()?).ok()
    }

    pub(super) fn keep_manifest(&self, digest: &Digest, manifest: &Manifest) -> io::Result<()> {
        self.keep(&self.manifest_path(digest)?, manifest)
    }

    /// What `name` stood for when it was last pulled.
    pub(super) fn digest_of(&self, name: &str) -> Option<Digest> {
        serde_json::from_slice(&fs::read(self.name_path(name).ok()?).ok()?).ok()
    }

    pub(super) fn keep_name(&self, name: &str, digest: &Digest) -> io::Result<()> {
        self.keep(&self.name_path(name)?, digest)
    }

    /// Blocks while another server unpacks this layer. The draft is `None` if it is whole.
    pub(crate) fn claim(
        &self,
        digest: &Digest,
        keeps_owners: bool,
    ) -> io::Result<(Slot, Option<Draft>)> {
        let owners = if keeps_owners { "owned" } else { "rootless" };
        let path = self.section("layers")?.join(format!("{}.{owners}", digest.file_name()));
        let slot = loop {
            fs::create_dir_all(&path)?;
            match lock_shared(&path) {
                Ok(in_use) => break Slot { path: path.clone(), _in_use: in_use },
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        };
        let turn = File::options().read(true).append(true).create(true).open(path.join("turn"))?;
        turn.lock()?;
        if slot.changes().exists() {
            return Ok((slot, None));
        }
        let draft = Draft { slot: path, turn };
        draft.discard()?;
        fs::create_dir_all(draft.files())?;
        Ok((slot, Some(draft)))
    }

    fn keep(&self, path: &Path, record: &impl Serialize) -> io::Result<()> {
        let file = NamedTempFile::new_in(self.section("images")?)?;
        fs::write(&file, serde_json::to_vec(record)?)?;
        // A prune may have taken it already.
        unless_missing(file.persist(path).map(drop).map_err(Into::into))
    }

    fn name_path(&self, name: &str) -> io::Result<PathBuf> {
        let hash = Digest::of(name.as_bytes()).file_name();
        Ok(self.section("images")?.join(format!("{hash}.name")))
    }

    fn manifest_path(&self, digest: &Digest) -> io::Result<PathBuf> {
        let name = format!("{}.{}.json", digest.file_name(), env::consts::ARCH);
        Ok(self.section("images")?.join(name))
    }

    /// Images hold set-user-id programs and private files, so nobody else may enter.
    fn section(&self, name: &str) -> io::Result<PathBuf> {
        let root = std::path::absolute(self.directory()?)?.join(FORMAT);
        let failed = |cause: &dyn std::fmt::Display| {
            let place = root.display();
            io::Error::other(format!(
                "cannot keep images in {place}: {cause}; set MODAL_FAKE_CACHE_DIR"
            ))
        };
        let path = root.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(|it| failed(&it))?;
        let found = fs::metadata(&root)?;
        if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(failed(&"it is not yours alone"));
        }
        Ok(path)
    }

    fn directory(&self) -> io::Result<PathBuf> {
        let named = env::var_os("MODAL_FAKE_CACHE_DIR").filter(|path| !path.is_empty());
        if let Some(path) = self.0.clone().or(named.map(PathBuf::from)) {
            return Ok(path);
        }
        let user = etcetera::choose_base_strategy()
            .map_err(|error| io::Error::other(format!("{error}; set MODAL_FAKE_CACHE_DIR")))?;
        Ok(user.cache_dir().join("modal-fake-server"))
    }
}

impl Slot {
    pub fn changes(&self) -> PathBuf {
        self.path.join(WHOLE)
    }

    /// Where its draft's files are once it is finished.
    pub fn files(&self) -> PathBuf {
        self.changes().join("0")
    }
}

impl Draft {
    pub fn files(&self) -> PathBuf {
        self.slot.join(DRAFT).join("0")
    }

    /// For the download. It carries the lock, so the next server also waits for an unpacker that
    /// has outlived this one.
    pub fn scratch_file(&self) -> io::Result<File> {
        self.turn.try_clone()
    }

    pub fn finish(self) -> io::Result<()> {
        self.turn.set_len(0)?;
        fs::rename(self.slot.join(DRAFT), self.slot.join(WHOLE))
    }

    pub fn discard(&self) -> io::Result<()> {
        self.turn.set_len(0)?;
        unless_missing(remove_tree(&self.slot.join(DRAFT)))
    }
}

/// Fails with `NotFound` if the directory was pruned before the lock was had.
fn lock_shared(path: &Path) -> io::Result<File> {
    let directory = File::open(path)?;
    directory.lock_shared()?;
    still_at(path, &directory).map(|()| directory)
}

fn still_at(path: &Path, directory: &File) -> io::Result<()> {
    let is_same = directory.metadata()?.ino() == fs::metadata(path)?.ino();
    if is_same { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
}

/// Returns the space that it took.
fn remove_unless_in_use(slot: &Path) -> io::Result<Option<u64>> {
    let directory = File::open(slot)?;
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    still_at(slot, &directory)?;
    let sizes = WalkDir::new(slot).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    let bytes = sizes.map(|found| found.blocks() * 512 / found.nlink().max(1)).sum();
    // First, so that a prune that is cut short leaves no part of a layer to pass for the whole.
    unless_missing(fs::rename(slot.join(WHOLE), slot.join(DRAFT)))?;
    directory.sync_all()?;
    remove_tree(slot).map(|()| Some(bytes))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(digit: &str) -> Digest {
        format!("sha256:{}", digit.repeat(64)).try_into().unwrap()
    }

    #[test]
    fn a_cache_of_the_first_format_is_read() {
        let directory = tempfile::tempdir().unwrap();
        let cache = ImageCache::at(directory.path());
        let (image, layer) = ("a".repeat(64), "b".repeat(64));
        let record = format!("v1/images/sha256-{image}.{}.json", env::consts::ARCH);
        cache.section("images").unwrap();
        fs::write(directory.path().join(record), include_str!("sample-v1.json")).unwrap();
        let files = directory.path().join(format!("v1/layers/sha256-{layer}.rootless/changes/0"));
        fs::create_dir_all(&files).unwrap();

        let manifest = cache.manifest(&digest("a")).unwrap();
        let (slot, draft) = cache.claim(&manifest.layers[0].digest, false).unwrap();
        assert!(draft.is_none());
        assert_eq!(slot.changes().join("0"), files);
        assert_eq!(crate::image::Config::from(manifest.settings).cmd, ["sh"]);
    }

    #[test]
    fn a_layer_that_was_cut_short_starts_again_from_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let cache = ImageCache::at(directory.path());
        let (_slot, draft) = cache.claim(&digest("a"), false).unwrap();
        fs::write(draft.unwrap().files().join("half"), "").unwrap();

        let (_slot, draft) = cache.claim(&digest("a"), false).unwrap();
        assert_eq!(fs::read_dir(draft.unwrap().files()).unwrap().count(), 0);
    }

    #[test]
    fn a_layer_stays_claimed_while_its_download_is_open() {
        let directory = tempfile::tempdir().unwrap();
        let (slot, draft) = ImageCache::at(directory.path()).claim(&digest("a"), false).unwrap();
        let _held_by_the_unpacker = draft.unwrap().scratch_file().unwrap();
        let turn = File::open(slot.path.join("turn")).unwrap();
        assert!(matches!(turn.try_lock(), Err(TryLockError::WouldBlock)));
    }

    #[test]
    fn a_cache_that_others_can_enter_is_refused() {
        use std::os::unix::fs::PermissionsExt;
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join(FORMAT);
        fs::create_dir(&root).unwrap();
        fs::set_permissions(root, fs::Permissions::from_mode(0o755)).unwrap();
        let error = ImageCache::at(directory.path()).prune().unwrap_err();
        assert!(error.to_string().contains("not yours alone"), "{error}");
    }
}
