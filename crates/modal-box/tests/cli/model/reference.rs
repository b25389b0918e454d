//! The reference model: what each side must hold, from the edits alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use modal_box::sync::Downloaded;

use super::edit::{Action, Edit, OUTPUT, OUTSIDE, overlap};

/// The mode and the text or target of each file and link.
pub type Files = BTreeMap<PathBuf, (u32, String)>;

pub fn as_text(files: crate::mirror::Files) -> Files {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    files.into_iter().map(|(path, (mode, bytes))| (path, (mode, text(bytes)))).collect()
}

#[derive(Default)]
pub struct Reference {
    /// Every path that has been in the tree since the last quiet sync began.
    in_tree: BTreeSet<PathBuf>,
    /// What the sandbox has made and not replaced: a file's text, or a link's target.
    made: BTreeMap<PathBuf, String>,
    /// All that it ever made. Anything else there came from a sync.
    ever_made: BTreeSet<(PathBuf, String)>,
}

/// What a sync sends of the local files.
pub fn tree_of(local: &Files) -> Files {
    let mut tree = local.clone();
    tree.retain(|path, _| !path.iter().any(|it| it == OUTPUT));
    tree
}

fn content<'a>(files: &'a Files, path: &Path) -> Option<&'a str> {
    files.get(path).map(|(_, content)| &content[..])
}

impl Reference {
    pub fn note_local(&mut self, local: &Files) {
        self.in_tree.extend(tree_of(local).into_keys());
    }

    pub fn note_remote(&mut self, Edit { path, action }: &Edit, succeeded: bool) {
        let content = match action {
            Action::Write(text) => Some(text.clone()),
            Action::Link(target) if target.starts_with(OUTSIDE) => Some(format!("/{target}")),
            Action::Link(target) => Some(target.clone()),
            Action::Fifo => Some(String::new()),
            Action::Remove | Action::Move(_) => None,
            Action::Chmod(_) => {
                return self.made.retain(|it, _| it == path || !path.starts_with(it));
            }
        };
        self.made.retain(|made, _| !overlap(made, path));
        if let Some(content) = content {
            self.ever_made.insert((path.clone(), content.clone()));
            self.made.extend(succeeded.then(|| (path.clone(), content)));
        }
    }

    /// Checks the sandbox after a sync that nothing disturbed.
    pub fn check_sync(&mut self, local: &Files, remote: &Files) -> Result<()> {
        let tree = tree_of(local);
        for (path, file) in &tree {
            let found = remote.get(path);
            ensure!(found == Some(file), "equal-tree: {path:?} is {found:?} and not {file:?}");
        }
        self.made.retain(|made, _| !self.in_tree.iter().any(|it| overlap(it, made)));
        for (path, made) in &self.made {
            let found = content(remote, path);
            ensure!(found == Some(made), "own-files-stay: {path:?} is {found:?} and not {made:?}");
        }
        for (path, (_, found)) in remote {
            let is_its_own = self.ever_made.contains(&(path.clone(), found.clone()));
            ensure!(is_its_own || tree.contains_key(path), "nothing-left: {path:?} is still there");
        }
        self.in_tree = tree.into_keys().collect();
        Ok(())
    }
}

/// The local files at three moments of a run.
pub struct Run {
    pub synced: Files,
    pub edited: Files,
    pub downloaded: Files,
}

impl Run {
    /// Checks that what was written here since the sync is still there, whatever else happened.
    pub fn check_edits(&self) -> Result<()> {
        for (path, (_, edit)) in &self.edited {
            let is_edit = content(&self.synced, path) != Some(edit);
            // An output from before the run is still that after its directory has been renamed.
            let is_old_output =
                path.ends_with(OUTPUT) && self.synced.values().any(|it| it.1 == *edit);
            let found = content(&self.downloaded, path);
            ensure!(
                is_old_output || !is_edit || found == Some(edit),
                "edits-stay: {path:?} became {found:?}"
            );
        }
        Ok(())
    }

    /// Checks a whole download, given the sandbox's files after a quiet sync and after the command.
    pub fn check_merge(&self, before: &Files, after: &Files, report: &Downloaded) -> Result<()> {
        let tree = tree_of(&self.synced);
        for (path, (_, theirs)) in after {
            let (ours, found) = (content(&self.edited, path), content(&self.downloaded, path));
            let changed_here = ours != content(&self.synced, path);
            let changed_there = content(before, path) != Some(theirs);
            // An empty text is a FIFO, which stays there. A failure is told to the user.
            if theirs.is_empty() || report.failures.iter().any(|(failed, _)| failed == path) {
                continue;
            }
            if tree.contains_key(path) && changed_here {
                ensure!(found == ours, "edits-stay: {path:?} became {found:?}");
            }
            let beside = report.conflicts.iter().find(|(it, _)| it == path).map(|(_, it)| it);
            if changed_there {
                let saved = beside.map_or(found, |beside| content(&self.downloaded, beside));
                ensure!(saved == Some(theirs), "results-arrive: {path:?} is {saved:?}");
            }
            if tree.contains_key(path) && ours.is_some() {
                let is_conflict = changed_here && changed_there && ours != Some(theirs);
                ensure!(beside.is_some() == is_conflict, "true-conflicts: {path:?}, {beside:?}");
            }
        }
        Ok(())
    }
}
