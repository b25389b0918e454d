//! Finds the paths at which the sandbox may differ from what the last sync left.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, bail};
use modal_client::{ChildOutput, ChildStdin};

use crate::{
    files::blocking,
    sync::{
        content::{Content, DIRECTORY},
        ledger::{PathRecord, Records},
        listing::Admission,
        script::{self, SandboxTime, Stamp, Survey},
        tree::{RelativePath, ancestors},
    },
};

/// What both sides held when they last agreed.
pub(super) struct Bases {
    synced: Records,
    /// What downloads and pulls have brought since. A record with no content is a deletion.
    brought_home: Records,
}

impl Bases {
    /// `None` if there was no file or link.
    pub fn get(&self, path: &[u8]) -> Option<Content> {
        let base = match self.brought_home.get(path) {
            Some(record) => record.content?,
            None => self.synced.get(path)?.content.unwrap_or(Content::UNKNOWN),
        };
        (base.mode != DIRECTORY).then_some(base)
    }
}

/// The paths that are worth a look.
#[derive(Default)]
pub(super) struct Candidates {
    /// Files and links that are new there, or were touched.
    pub present: Vec<RelativePath>,
    /// Files and links that are no longer there.
    pub gone: Vec<RelativePath>,
    /// Directories that are no longer there.
    pub gone_directories: HashSet<RelativePath>,
}

/// What is known of both sides.
struct Search {
    admission: Admission,
    bases: Bases,
    /// The synced paths whose stamps have moved, and those whose content the ledger does not know.
    touched: BTreeSet<RelativePath>,
    stamps: BTreeMap<RelativePath, Stamp>,
    /// When the first sync began. What is older came with the image.
    first_sync: SandboxTime,
}

impl Candidates {
    /// `prepared` gives the tree's rules, the ledger's records and those of what was brought home.
    pub async fn find(
        mut input: ChildStdin,
        output: &mut ChildOutput,
        prepared: impl Future<Output = Result<(Admission, Records, Records)>>,
    ) -> Result<(Self, Bases)> {
        let (Survey::Known { changed, missing }, _) = script::survey(output).await? else {
            bail!(
                "the sandbox has lost its workdir, or its record of the last sync in /tmp; copy \
                 files with `modalbox cp`"
            );
        };
        let first_sync = script::read_record(output).await?;
        let stamps = script::stamps(output).await?;
        let (admission, synced, brought_home) = prepared.await?;
        let unknown = synced.iter().filter(|(_, record)| record.content.is_none());
        let unknown = Vec::from_iter(unknown.map(|(path, _)| path.clone()));
        let touched = changed.into_iter().chain(missing).chain(unknown.clone()).collect();
        let bases = Bases { synced, brought_home };
        let mut search = Search { admission, bases, touched, stamps, first_sync };

        let (unseen, mut search) =
            blocking(move || Ok((search.new_directories()?, search))).await?;
        let unseen = [unseen, unknown].concat();
        if !unseen.is_empty() {
            search.stamps.extend(script::walk(&mut input, output, &unseen).await?);
        }
        drop(input);
        blocking(move || Ok((search.candidates()?, search.bases))).await
    }
}

impl Search {
    /// Those that this side would not ignore, so that no time goes into `node_modules` and the like.
    fn new_directories(&mut self) -> Result<Vec<RelativePath>> {
        let mut directories = Vec::new();
        for (path, stamp) in &self.stamps {
            if stamp.kind == DIRECTORY && self.admission.may_admit_below(path)? {
                directories.push(path.clone());
            }
        }
        Ok(directories)
    }

    fn candidates(&mut self) -> Result<Candidates> {
        for path in self.stamps.keys() {
            path.strip_suffix(b"/CACHEDIR.TAG").inspect(|it| self.admission.note_tagged(it));
        }
        let mut candidates = Candidates::default();
        for (path, stamp) in &self.stamps {
            if !stamp.is_file_or_link() || !self.is_reachable(path) {
                continue;
            }
            let is_wanted = if self.bases.synced.get(path).is_some_and(|it| !it.is_directory()) {
                self.admission.keeps(path)
            } else {
                stamp.changed_at >= self.first_sync && self.admission.admits_file(path)?
            };
            candidates.present.extend(is_wanted.then(|| path.clone()));
        }
        for (path, record) in &self.bases.synced {
            let kind = self.stamps.get(path).filter(|_| self.is_reachable(path));
            if !self.touched.contains(path) && self.is_reachable(path) {
                continue;
            } else if record.is_directory() {
                let is_gone = kind.is_none_or(|it| it.kind != DIRECTORY);
                candidates.gone_directories.extend(is_gone.then(|| path.clone()));
            } else if !kind.is_some_and(Stamp::is_file_or_link) && self.admission.keeps(path) {
                candidates.gone.push(path.clone());
            }
        }
        // Every file that no sync sent is listed, if the rules admit it.
        for path in self.bases.brought_home.keys() {
            if !self.bases.synced.contains_key(path)
                && !self.stamps.get(path).is_some_and(Stamp::is_file_or_link)
                && self.admission.admits_file(path)?
            {
                candidates.gone.push(path.clone());
            }
        }
        Ok(candidates)
    }

    /// Whether only directories are above the path there. What is seen through a link is not ours.
    fn is_reachable(&self, path: &[u8]) -> bool {
        ancestors(path).all(|parent| match self.stamps.get(parent) {
            Some(stamp) => stamp.kind == DIRECTORY,
            None => {
                !self.touched.contains(parent)
                    && self.bases.synced.get(parent).is_some_and(PathRecord::is_directory)
            }
        })
    }
}
