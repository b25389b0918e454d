//! Merges a stack of layers into one that shows the same files above the same lower layers.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use rustix::fs::{XattrFlags, lsetxattr};

use super::copy::{Copier, OPAQUE, copy_extended_attributes, is_opaque, is_whiteout};
use crate::executor::protocol::{CopyMode, Mounts};

/// The directories that one path stands for, topmost first.
#[derive(Default)]
struct LayerStack {
    merged: Vec<PathBuf>,
    below: Vec<PathBuf>,
}

pub fn run(layers: &[PathBuf], below: &Mounts) -> io::Result<()> {
    for (index, overlay) in below.overlays.iter().enumerate() {
        let merged = layers.iter().map(|layer| layer.join(index.to_string()));
        let stack = LayerStack {
            merged: merged.filter(|directory| directory.is_dir()).collect(),
            below: overlay.lower.iter().map(PathBuf::from).collect(),
        };
        merge(&stack, format!("{}/changes/{index}", below.scratch).as_ref())?;
    }
    Ok(())
}

fn merge(stack: &LayerStack, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    let mut seen = BTreeSet::new();
    for directory in &stack.merged {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let (name, found) = (entry.file_name(), entry.metadata()?);
            if !seen.insert(name.clone()) {
                continue;
            }
            let target = to.join(&name);
            if found.is_dir() {
                let (inner, hides_below) = stack.enter(name.as_ref());
                merge(&inner, &target)?;
                if hides_below {
                    lsetxattr(&target, OPAQUE, b"y", XattrFlags::empty())?;
                }
                Copier::new(CopyMode::Exact).set_attributes(&target, &found)?;
                copy_extended_attributes(&entry.path(), &target)?;
            } else if !(is_whiteout(&found) && stack.below.is_empty()) {
                // An overlay lists a whiteout as a broken entry in a directory of one layer alone.
                let place = |mode| Copier::new(mode).copy(&entry.path(), &target);
                place(CopyMode::Link).or_else(|_| place(CopyMode::Exact))?;
            }
        }
    }
    Ok(())
}

impl LayerStack {
    /// The stack for a subdirectory, and whether a merged layer hides all that is below it there.
    fn enter(&self, name: &Path) -> (Self, bool) {
        let (merged, hides_below) = visible(&self.merged, name);
        let below = if hides_below { Vec::new() } else { visible(&self.below, name).0 };
        (Self { merged, below }, hides_below)
    }
}

/// The directories called `name` down to the first entry that hides the rest, and whether one does.
fn visible(parents: &[PathBuf], name: &Path) -> (Vec<PathBuf>, bool) {
    let mut directories = Vec::new();
    for path in parents.iter().map(|parent| parent.join(name)) {
        let Ok(found) = fs::symlink_metadata(&path) else { continue };
        let hides = !found.is_dir() || is_opaque(&path);
        if found.is_dir() {
            directories.push(path);
        }
        if hides {
            return (directories, true);
        }
    }
    (directories, false)
}
