//! Fits an unpacked OCI layer to the layers below it.
//!
//! A layer may hold `a/b` with no entry for `a`. That directory is then the lower layers', with its
//! owner and mode, and it may be a link. An overlay would show the bare one that the unpacker made.

use std::{
    collections::BTreeSet,
    env, fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt, chroot},
    path::{Path, PathBuf},
};

use rustix::fs::lgetxattr;

use super::{
    copy::{Copier, OPAQUE, remove},
    mounts, while_doing,
};
use crate::executor::protocol::{CopyMode, LayerNotes, Mounts};

/// Makes the layer's changes in `lower`, and returns true, unless an overlay would be right as it is.
pub fn run(layer: &Path, lower: &Mounts) -> io::Result<bool> {
    let notes = LayerNotes::of(layer)?;
    let root = fs::canonicalize(mounts::overlays(lower)?)?;
    // From here on a relative path is in the layer. An absolute one, with its links, is in `lower`.
    env::set_current_dir(layer)?;
    chroot(root)?;
    let implied: BTreeSet<PathBuf> =
        notes.implied_directories.into_iter().map(Into::into).collect();
    if implied.iter().all(|directory| is_as_unpacked(directory)) {
        return Ok(false);
    }
    Rebase { implied, copier: Copier::new(CopyMode::Exact) }.children(Path::new(""))?;
    Ok(true)
}

fn is_as_unpacked(directory: &Path) -> bool {
    let Ok(lower) = fs::symlink_metadata(directory) else { return true };
    lower.is_dir() && (lower.uid(), lower.gid(), lower.mode() & 0o7777) == (0, 0, 0o755)
}

struct Rebase {
    implied: BTreeSet<PathBuf>,
    copier: Copier,
}

impl Rebase {
    fn children(&mut self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(Path::new(".").join(directory))? {
            let path = directory.join(entry?.file_name());
            self.apply(&path).map_err(while_doing(path.display()))?;
        }
        Ok(())
    }

    fn apply(&mut self, path: &Path) -> io::Result<()> {
        let (source, target) = (fs::symlink_metadata(path)?, Path::new("/").join(path));
        if source.file_type().is_char_device() {
            return remove(&target);
        }
        let is_inherited = self.implied.contains(&target) && target.is_dir();
        if !source.is_dir() {
            return self.copier.copy(path, &target);
        }
        if !is_inherited && !fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir()) {
            remove(&target)?;
            fs::create_dir(&target)?;
        }
        if lgetxattr(path, OPAQUE, &mut [0; 1]).is_ok() {
            fs::read_dir(&target)?.try_for_each(|entry| remove(&entry?.path()))?;
        }
        self.children(path)?;
        if is_inherited { Ok(()) } else { self.copier.set_attributes(&target, &source) }
    }
}
