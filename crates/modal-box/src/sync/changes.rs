//! The difference between a tree and what the sandbox holds.

use std::{collections::BTreeSet, io};

use anyhow::{Context, Result};
use modal_client::Packer;

use super::{
    Tree,
    content::{self, DIRECTORY, LINK},
    ledger::{Ledger, PathRecord},
    tree::{RelativePath, ancestors, as_path},
};

/// What a sync has to do in the sandbox.
#[derive(Default)]
pub(super) struct Changes {
    pub old_files: Vec<RelativePath>,
    /// Children before their parents.
    pub old_directories: Vec<RelativePath>,
    /// Paths that have left the tree and need no removal.
    pub forgotten: Vec<RelativePath>,
    /// Parents before their children.
    pub directories: Vec<RelativePath>,
    pub files: Vec<RelativePath>,
    pub links: Vec<RelativePath>,
    /// Whether any file gets new content of the same size.
    pub keeps_size: bool,
}

impl Changes {
    /// Reads only the files that were touched and kept their size. A record in `ledger` with no
    /// content counts as missing from the sandbox.
    pub fn new(tree: &Tree, ledger: &mut Ledger, delete: bool) -> Result<Self> {
        let (mut changes, mut unmatched) = (Self::default(), ledger.records.len());
        let mut reader = Packer::new(&tree.root, io::sink())?;
        for (path, entry) in &tree.entries {
            let record = ledger.records.get_mut(path);
            unmatched -= usize::from(record.is_some());
            if entry.mode == DIRECTORY {
                if !record.is_some_and(|record| record.is_directory()) {
                    changes.directories.push(path.clone());
                }
                continue;
            }
            if let Some(PathRecord { content: Some(content), fingerprint }) = record
                && content.size == entry.size
            {
                if entry.fingerprint.is_some() && entry.fingerprint == *fingerprint {
                    continue;
                }
                let local = content::pack(&mut reader, as_path(path), |_| {})
                    .with_context(|| format!("cannot read {}", as_path(path).display()))?;
                let local = local.map(|(content, _)| content);
                if local == Some(*content) {
                    *fingerprint = tree.confirmed_fingerprint(path);
                    ledger.is_dirty = true;
                    continue;
                }
                changes.keeps_size |= local.is_some_and(|it| !it.has_same_data(*content));
            }
            let list = if entry.mode == LINK { &mut changes.links } else { &mut changes.files };
            list.push(path.clone());
        }
        if unmatched > 0 {
            changes.add_old(tree, ledger, delete);
        }
        Ok(changes)
    }

    fn add_old(&mut self, tree: &Tree, ledger: &Ledger, delete: bool) {
        for (path, record) in &ledger.records {
            let list = if tree.entries.contains_key(path) {
                continue;
            } else if !delete || record.content.is_none() {
                &mut self.forgotten
            } else if record.is_directory() {
                &mut self.old_directories
            } else {
                &mut self.old_files
            };
            list.push(path.clone());
        }
        self.old_directories.reverse();
    }

    /// In the order in which the script takes them.
    pub fn lists(&self) -> [&[RelativePath]; 6] {
        let Self { old_files, old_directories, forgotten, directories, files, links, .. } = self;
        [old_files, old_directories, forgotten, directories, files, links]
    }

    pub fn is_empty(&self) -> bool {
        self.lists().iter().all(|list| list.is_empty())
    }

    /// The directories that the sandbox has already, and in which something is to change.
    pub fn parents(&self) -> Vec<RelativePath> {
        let mut parents = BTreeSet::new();
        let changed = [&self.old_files, &self.old_directories, &self.directories];
        for path in changed.into_iter().chain([&self.files, &self.links]).flatten() {
            ancestors(path).take_while(|&parent| parents.insert(parent)).for_each(drop);
        }
        for new in &self.directories {
            parents.remove(&new[..]);
        }
        parents.into_iter().map(Into::into).collect()
    }
}
