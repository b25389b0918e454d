//! What earlier syncs put in a sandbox.
//!
//! The file has a line `modalbox-sync VERSION ID COMMAND`, and then a record for each path:
//! `MODE SIZE DIGEST FINGERPRINT PATH` and a NUL. Numbers are hexadecimal, and 0 is "not known".

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    io::Write,
    num::NonZeroU64,
    path::Path,
};

use anyhow::{Context, Result};
use modal_client::CommandId;

use super::{
    Tree,
    changes::Changes,
    content::{Content, DIRECTORY},
    lock::LedgerLock,
    script::Survey,
    tree::{RelativePath, ancestors, is_below_root},
};
use crate::files::{self, blocking, found};

const FORMAT: &str = "modalbox-sync 1 ";

pub(super) type Records = BTreeMap<RelativePath, PathRecord>;

/// What the sandbox holds at one path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PathRecord {
    /// `None` if it is not known or, once the sandbox has been inspected, if the path is missing.
    pub content: Option<Content>,
    /// That of a local file which has this content.
    pub fingerprint: Option<NonZeroU64>,
}

impl PathRecord {
    pub fn is_directory(&self) -> bool {
        self.content.is_some_and(|content| content.mode == DIRECTORY)
    }
}

/// This machine's record of one workdir in one sandbox.
#[derive(Default)]
pub(super) struct Ledger {
    /// Names the sandbox's stamps, so that two ledgers never share them.
    pub id: u64,
    /// The script of a sync that may have begun to write and was not seen to finish.
    pub unfinished: Option<CommandId>,
    pub records: Records,
    /// Paths for which the sandbox may have no true stamp. They are stored as not known, whatever
    /// `records` says, so the next sync inspects them.
    unconfirmed: BTreeSet<RelativePath>,
    /// Whether it was made just now, so that no sandbox knows its id.
    pub is_new: bool,
    pub is_dirty: bool,
    /// `None` for one that is not stored.
    lock: Option<LedgerLock>,
}

impl Ledger {
    pub async fn open(lock: Option<LedgerLock>) -> Result<Self> {
        blocking(move || {
            let stored = lock.as_ref().map(|lock| Self::read(&lock.ledger)).transpose()?.flatten();
            let new = || Self { id: fastrand::u64(..), is_new: true, ..Self::default() };
            Ok(Self { lock, ..stored.unwrap_or_else(new) })
        })
        .await
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let shown = path.display();
        let stored = found(fs::read(path)).with_context(|| format!("cannot read {shown}"))?;
        let damaged =
            || format!("{shown} is damaged, or from a newer release; delete it to sync afresh");
        stored.map(|bytes| Self::parse(&bytes).with_context(damaged)).transpose()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::store(path, &self.to_bytes()?)
    }

    pub async fn save(mut self) -> Result<Self> {
        blocking(move || {
            if let Some(lock) = self.lock.as_ref().filter(|_| self.is_dirty) {
                self.write(&lock.ledger)?;
            }
            self.is_dirty = false;
            Ok(self)
        })
        .await
    }

    /// Takes in the sandbox's report, and returns the paths whose content has to be inspected.
    pub fn note_survey(&mut self, survey: Survey, tree: &Tree) -> Vec<RelativePath> {
        let mut missing = HashSet::new();
        match survey {
            Survey::Empty => self.records.clear(),
            Survey::Unknown { synced } => {
                let paths = synced.into_iter().chain(tree.entries.keys().cloned());
                self.records.values_mut().for_each(|record| *record = PathRecord::default());
                self.records.extend(paths.map(|path| (path, PathRecord::default())));
            }
            Survey::Known { changed, missing: gone } => {
                missing.extend(gone);
                for path in changed.iter().chain(&missing).chain(&self.unconfirmed) {
                    if let Some(record) = self.records.get_mut(path) {
                        *record = PathRecord::default();
                    }
                }
            }
        }
        let unknown = self.records.iter().filter(|(_, record)| record.content.is_none());
        self.unconfirmed =
            unknown.map(|(path, _)| path).filter(|&it| !missing.contains(it)).cloned().collect();
        self.unconfirmed.iter().cloned().collect()
    }

    /// Fills in what was found. What was seen through a link that replaced a directory is not ours,
    /// and counts as missing.
    pub fn note_inspection(&mut self, found: &HashMap<RelativePath, Content>) {
        let mut directories = HashSet::new();
        for (path, record) in &mut self.records {
            record.content = record.content.or_else(|| found.get(path).copied());
            if ancestors(path).next().is_some_and(|parent| !directories.contains(parent)) {
                *record = PathRecord::default();
            } else if record.is_directory() {
                directories.insert(&path[..]);
            }
        }
    }

    /// Marks all that `changes` touch, in case this process does not see them through.
    pub fn note_intent(&mut self, changes: &Changes, command: CommandId) {
        self.unconfirmed.extend(changes.lists().into_iter().flatten().cloned());
        (self.unfinished, self.is_dirty) = (Some(command), true);
    }

    /// `is_intact` tells whether the sandbox held just what was `sent` when it took its stamps.
    pub fn note_success(
        &mut self,
        changes: Changes,
        sent: Vec<(RelativePath, PathRecord)>,
        is_intact: bool,
    ) {
        let Changes { old_files, old_directories, forgotten, directories, files, links, .. } =
            changes;
        for path in [old_files, old_directories, forgotten].iter().flatten() {
            self.records.remove(path);
        }
        self.unconfirmed.clear();
        if !is_intact {
            self.unconfirmed.extend([&directories, &files, &links].into_iter().flatten().cloned());
        }
        if sent.len() < files.len() + links.len() {
            self.records
                .extend(files.into_iter().chain(links).map(|it| (it, PathRecord::default())));
        }
        let directory = PathRecord { content: Some(Content::DIRECTORY), fingerprint: None };
        self.records.extend(directories.into_iter().map(|path| (path, directory)).chain(sent));
        (self.unfinished, self.is_dirty) = (None, true);
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        let command = self.unfinished.as_ref().map_or("0".into(), ToString::to_string);
        let mut bytes = format!("{FORMAT}{:x} {command}\n", self.id).into_bytes();
        let confirmed = self.records.iter().filter(|(path, _)| !self.unconfirmed.contains(*path));
        let unknown = PathRecord::default();
        for (path, record) in confirmed.chain(self.unconfirmed.iter().map(|it| (it, &unknown))) {
            let (mode, size, digest) =
                record.content.map_or((0, 0, 0), |it| (it.mode, it.size, it.digest));
            let fingerprint = record.fingerprint.map_or(0, NonZeroU64::get);
            write!(bytes, "{mode:x} {size:x} {digest:x} {fingerprint:x} ")?;
            bytes.extend_from_slice(path);
            bytes.push(0);
        }
        Ok(bytes)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut parts = bytes.strip_prefix(FORMAT.as_bytes())?.splitn(2, |&byte| byte == b'\n');
        let (id, command) = str::from_utf8(parts.next()?).ok()?.split_once(' ')?;
        let records = parts.next()?.split_inclusive(|&byte| byte == 0).map(parse_record);
        Some(Self {
            id: u64::from_str_radix(id, 16).ok()?,
            unfinished: command.parse().ok(),
            records: records.collect::<Option<_>>()?,
            ..Self::default()
        })
    }
}

fn parse_record(record: &[u8]) -> Option<(RelativePath, PathRecord)> {
    let mut fields = record.strip_suffix(b"\0")?.splitn(5, |&byte| byte == b' ');
    let mut number = || u128::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
    let (mode, size, digest) = (number()?.try_into().ok()?, number()?.try_into().ok()?, number()?);
    let record = PathRecord {
        content: (mode != 0).then_some(Content { mode, size, digest }),
        fingerprint: NonZeroU64::new(number()?.try_into().ok()?),
    };
    // What a ledger names can be removed from the sandbox.
    let path = fields.next().filter(|path| is_below_root(path))?;
    Some((path.into(), record))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote it. Later ones must open it.
    const VERSION_1: &[u8] = b"modalbox-sync 1 1f ex-0a1b\n4000 0 0 0 src\0\
        81a4 c 9f86d081884c7d659a2feaa0c55ad015 5e src/a b\n\xff\0\
        0 0 0 0 src/new\0";

    #[test]
    fn version_1_opens_and_is_written_back_unchanged() {
        let ledger = Ledger::parse(VERSION_1).unwrap();
        let file = ledger.records[&b"src/a b\n\xff"[..]].content.unwrap();
        assert_eq!((ledger.id, file.mode, file.size), (31, 0o100_644, 12));
        assert_eq!(ledger.records[&b"src/new"[..]], PathRecord::default());
        assert_eq!(ledger.to_bytes().unwrap(), VERSION_1);
    }

    #[test]
    fn fuzz_ledgers() {
        let sample =
            "modalbox-sync 1 1f ex-0a\n4000 0 0 0 s\x0081a4 c 9f 5e s/a ÿ\x000 0 0 0 s/b\0";
        crate::fuzz::check(&[sample], &["f", "+", "..", "0 ", "ex-"], |text| {
            let Some(ledger) = Ledger::parse(&crate::fuzz::bytes(text)) else { return false };
            let again = Ledger::parse(&ledger.to_bytes().unwrap()).unwrap();
            assert_eq!(again.records, ledger.records);
            assert!(ledger.records.keys().all(|path| !path.is_empty() && path[0] != b'/'));
            true
        });
    }

    #[test]
    fn a_record_that_is_cut_short_is_refused() {
        for end in (1..VERSION_1.len()).filter(|&end| !b"\0\n".contains(&VERSION_1[end - 1])) {
            assert!(Ledger::parse(&VERSION_1[..end]).is_none(), "{end}");
        }
    }
}
