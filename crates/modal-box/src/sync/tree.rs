//! The files of a working tree, as they were when it was scanned.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::OsStr,
    fs::Metadata,
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroU64,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, bail};

use super::{
    IGNORE_FILE, Rules,
    content::{DIRECTORY, LINK, kind_and_mode},
    listing::{self, Listing},
};

/// A path below the root, with single slashes. It need not be UTF-8.
pub(super) type RelativePath = Vec<u8>;

/// Where a scan found each directory, by its [`identity`].
pub(super) type Directories = HashMap<(u64, u64), RelativePath>;

/// What is known of a local path without reading it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    /// From [`kind_and_mode`].
    pub mode: u32,
    pub size: u64,
    /// Stays the same for as long as the file does. One that was changed a moment ago has none,
    /// since a second change within the same tick of the clock would not show.
    pub fingerprint: Option<NonZeroU64>,
}

/// The files and links that a sync sends, and the directories that hold them.
#[derive(Debug, Clone)]
pub struct Tree {
    pub(super) root: PathBuf,
    rules: Rules,
    /// When the scan began.
    pub(super) scanned_at: SystemTime,
    pub(super) entries: BTreeMap<RelativePath, Entry>,
    pub(super) directories: Arc<Directories>,
    left_out: BTreeSet<RelativePath>,
    warnings: Vec<String>,
}

impl Tree {
    /// Lists what Git tracks or does not ignore below `root`, less what `rules` leave out.
    ///
    /// Where `root` has no `.git`, it lists what Git would after `git init`. This blocks.
    pub fn scan(root: &Path, rules: &Rules) -> Result<Self> {
        let scanned_at = SystemTime::now();
        let Listing { files, left_out, warnings, directories: seen } =
            listing::list(root, &rules.compile(root)?)?;
        let mut entries = BTreeMap::from_iter(files);
        let mut directories = HashSet::new();
        for path in entries.keys() {
            ancestors(path).take_while(|&directory| directories.insert(directory)).for_each(drop);
        }
        let directory = Entry { mode: DIRECTORY, size: 0, fingerprint: None };
        let directories: Vec<_> = directories.iter().map(|it| (it.to_vec(), directory)).collect();
        entries.extend(directories);
        Ok(Self {
            root: root.into(),
            rules: rules.clone(),
            scanned_at,
            entries,
            directories: seen.into(),
            left_out,
            warnings,
        })
    }

    pub(super) fn rescan(&self) -> Result<Self> {
        Self::scan(&self.root, &self.rules)
    }

    /// Each file and link with its size, sorted by path.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        let files = self.entries.iter().filter(|(_, entry)| entry.mode != DIRECTORY);
        files.map(|(path, entry)| (as_path(path), entry.size))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Whether it has a plain file at this path below the root.
    pub(crate) fn has_file(&self, path: &Path) -> bool {
        let entry = self.entries.get(path.as_os_str().as_bytes());
        entry.is_some_and(|entry| ![DIRECTORY, LINK].contains(&entry.mode))
    }

    /// The directories that Git would list, but that were left out because a tool fills them.
    pub fn left_out(&self) -> impl Iterator<Item = &Path> {
        self.left_out.iter().map(|path| as_path(path))
    }

    /// What else may make the tree differ from what its owner expects, such as a submodule that is
    /// not checked out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Fails, naming the rule, if a rule leaves out all of `directory`, a path below the root.
    pub fn check_covers(&self, directory: &Path) -> Result<()> {
        let name = directory.as_os_str().as_bytes();
        if name.is_empty() || self.entries.contains_key(name) {
            return Ok(());
        }
        let rule = if let Some(rule) = listing::ignoring_rule(&self.root, directory) {
            format!("Git ignores it by the rule {rule}")
        } else if let Some(outer) = self.left_out().find(|it| directory.starts_with(it)) {
            format!("{} is left out as generated", outer.display())
        } else if !self.rules.compile(&self.root)?.is_wanted(&[name, b"/"].concat(), false) {
            format!("`sync.include`, `sync.exclude` or {IGNORE_FILE} leaves it out")
        } else {
            return Ok(());
        };
        bail!("nothing in {} would be sent: {rule}", self.root.join(directory).display())
    }

    /// The fingerprint from the scan, if the file still has it. Ask once the file has been read.
    pub(super) fn confirmed_fingerprint(&self, path: &[u8]) -> Option<NonZeroU64> {
        let scanned = self.entries[path].fingerprint?;
        let metadata = self.root.join(as_path(path)).symlink_metadata().ok()?;
        fingerprint(&metadata, SystemTime::now()).filter(|&now| now == scanned)
    }
}

impl Entry {
    /// `None` for anything but a file or a link.
    pub fn of_file(metadata: &Metadata, now: SystemTime) -> Option<Self> {
        (metadata.is_file() || metadata.is_symlink()).then(|| Self {
            mode: kind_and_mode(metadata.mode()),
            size: metadata.len(),
            fingerprint: fingerprint(metadata, now),
        })
    }
}

fn fingerprint(file: &Metadata, now: SystemTime) -> Option<NonZeroU64> {
    let changed = change_time(file)?;
    // Some file systems count in whole seconds, or in pairs of them.
    let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2000 } else { 20 });
    let mut hasher = DefaultHasher::new();
    (changed, file.mtime(), file.mtime_nsec(), file.ino()).hash(&mut hasher);
    let is_settled = now.duration_since(UNIX_EPOCH).ok()? > changed + tick;
    NonZeroU64::new(hasher.finish()).filter(|_| is_settled)
}

/// The device and inode, which a move keeps.
pub(super) fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// The file's `ctime`, from the epoch.
pub(super) fn change_time(file: &Metadata) -> Option<Duration> {
    Some(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32))
}

/// The directories above `path`, nearest first.
pub(super) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).rev().filter(|&at| path[at] == b'/').map(|at| &path[..at])
}

/// Whether the path is made of names alone, and so cannot lead out of the tree.
pub(crate) fn is_below_root(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."))
}

pub(crate) fn as_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path).as_ref()
}
