//! Commits what a container has changed in a volume.
//!
//! Others write to the volume too. So a commit repeats nothing that an earlier one has done, and
//! deletes only what this container could see. Each file is replaced whole or not at all.
//!
//! Each commit compares the overlay's changes with a record of the commit before, and applies the
//! difference. The last commit links files instead of copying them, so it needs almost no disk.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs::{self, Metadata},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{
    copy::{Copier, is_opaque, is_whiteout, remove},
    file_tool, while_doing,
};
use crate::executor::protocol::{Commit, CopyMode};

/// Within this time, two changes to a file can get the same timestamp.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// How a container's view differs from what was mounted, by path. A parent sorts first.
type Changes = BTreeMap<PathBuf, Change>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Change {
    Deleted,
    Directory { mode: u32, user: u32, group: u32 },
    File { inode: u64, size: u64, changed: Duration },
}

struct Writer<'a> {
    commit: &'a Commit,
    /// The paths that are known to be directories in the volume, and not links.
    directories: HashSet<PathBuf>,
}

pub fn run(commit: &Commit) -> io::Result<()> {
    let earlier = read_record(commit)?;
    let (mut done, mut now) = (earlier.clone(), Changes::new());
    scan(commit, Path::new(""), false, &mut now)?;
    if !commit.is_last {
        let_timestamps_settle(&now);
    }
    let result = Writer { commit, directories: HashSet::new() }.apply(&now, &mut done);
    let needs_record = done != earlier && !(commit.is_last && result.is_ok());
    result.and(if needs_record { write_record(commit, done) } else { Ok(()) })
}

/// Lists the changes below a directory. `is_replaced` says that a parent hides the base.
fn scan(
    commit: &Commit,
    directory: &Path,
    is_replaced: bool,
    found: &mut Changes,
) -> io::Result<()> {
    let Some(entries) = unless_gone(fs::read_dir(commit.changes.join(directory)))? else {
        return Ok(());
    };
    for entry in entries {
        let entry = entry?;
        let Some(file) = unless_gone(entry.metadata())? else { continue };
        let path = directory.join(entry.file_name());
        let hides_base = is_whiteout(&file) || (file.is_dir() && is_opaque(&entry.path()));
        if hides_base && !is_replaced {
            for hidden in WalkDir::new(commit.base.join(&path)).follow_root_links(false) {
                let Some(hidden) = hidden.ok() else { continue };
                let hidden = hidden.path().strip_prefix(&commit.base).map_err(io::Error::other)?;
                found.insert(hidden.into(), Change::Deleted);
            }
        }
        if let Some(change) = change_of(&file).filter(|_| !file_tool::is_temporary(&path)) {
            found.insert(path.clone(), change);
        }
        if file.is_dir() {
            scan(commit, &path, is_replaced || hides_base, found)?;
        }
    }
    Ok(())
}

/// `None` for a device or a socket, which a volume does not keep.
fn change_of(file: &Metadata) -> Option<Change> {
    if file.is_dir() {
        return Some(Change::Directory { mode: file.mode(), user: file.uid(), group: file.gid() });
    }
    let changed = Duration::new(file.ctime().cast_unsigned(), file.ctime_nsec() as u32);
    (file.is_file() || file.is_symlink() || file.file_type().is_fifo()).then_some(Change::File {
        inode: file.ino(),
        size: file.len(),
        changed,
    })
}

/// Waits until a further write to any of these files would give it a new timestamp.
fn let_timestamps_settle(changes: &Changes) {
    let times = changes.values().filter_map(|change| match change {
        Change::File { changed, .. } => Some(*changed),
        _ => None,
    });
    let settled = times.max().unwrap_or_default() + CLOCK_TICK;
    sleep(settled.saturating_sub(UNIX_EPOCH.elapsed().unwrap_or_default()).min(CLOCK_TICK));
}

impl Writer<'_> {
    /// Brings `done`, and the volume with it, up to `now`.
    fn apply(&mut self, now: &Changes, done: &mut Changes) -> io::Result<()> {
        let mut result = Ok(());
        for (path, change) in now.iter().filter(|(_, change)| **change != Change::Deleted) {
            if done.get(path) == Some(change) && !self.may_have_stale_copy(path) {
                continue;
            }
            match self.write(path, change) {
                Ok(()) => drop(done.insert(path.clone(), *change)),
                // The container has deleted it meanwhile, which the next commit will see.
                Err(_) if fs::symlink_metadata(self.commit.changes.join(path)).is_err() => {}
                Err(error) => result = result.and(Err(while_doing(path.display())(error))),
            }
        }
        // A rename is a write and a deletion, and the file must not be lost between them.
        result?;

        let is_gone = |path: &PathBuf| now.get(path).is_none_or(|it| *it == Change::Deleted);
        let mut gone: Vec<_> =
            now.keys().chain(done.keys()).filter(|it| is_gone(it)).cloned().collect();
        gone.sort();
        for path in gone.into_iter().rev() {
            if done.get(&path) != Some(&Change::Deleted) {
                self.delete(&path).map_err(while_doing(path.display()))?;
                done.insert(path, Change::Deleted);
            }
        }
        done.retain(|path, _| now.contains_key(path));
        Ok(())
    }

    /// Whether the last commit should replace an earlier one's copy, as a write through `mmap` may
    /// not have moved the file's timestamps.
    fn may_have_stale_copy(&self, path: &Path) -> bool {
        let stamp = |root: &Path| {
            let file = fs::symlink_metadata(root.join(path)).ok().filter(Metadata::is_file)?;
            Some((file.len(), file.modified().ok()?))
        };
        self.commit.is_last
            && stamp(&self.commit.changes).is_some_and(|it| Some(it) == stamp(&self.commit.target))
    }

    fn write(&mut self, path: &Path, change: &Change) -> io::Result<()> {
        let (from, to) = (self.commit.changes.join(path), self.commit.target.join(path));
        if let Change::Directory { .. } = change {
            self.make_directory(path)?;
            return Copier::new(CopyMode::Exact).set_attributes(&to, &fs::symlink_metadata(from)?);
        }
        let draft = self.commit.scratch.join("draft");
        let mode = if self.commit.is_last { CopyMode::Link } else { CopyMode::Exact };
        let written = Copier::new(mode).copy(&from, &draft).and_then(|()| {
            self.make_directory(path.parent().unwrap_or(path))?;
            if fs::symlink_metadata(&to).is_ok_and(|old| old.is_dir()) {
                self.directories.retain(|known| !known.starts_with(path));
                remove(&to)?;
            }
            fs::rename(&draft, to)
        });
        written.and(remove(&draft))
    }

    /// Makes a directory and its parents. Another writer may have put links in their places.
    fn make_directory(&mut self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|_| !self.directories.contains(path)) else {
            return Ok(());
        };
        self.make_directory(parent)?;
        if !self.is_directory(path) {
            remove(&self.commit.target.join(path))?;
            fs::create_dir(self.commit.target.join(path))?;
        }
        self.directories.insert(path.into());
        Ok(())
    }

    /// Deletes a file, or a directory unless another writer has files in it.
    fn delete(&self, path: &Path) -> io::Result<()> {
        if !path.ancestors().skip(1).all(|parent| self.is_directory(parent)) {
            return Ok(());
        }
        let target = self.commit.target.join(path);
        let deleted =
            if self.is_directory(path) { fs::remove_dir(target) } else { fs::remove_file(target) };
        match deleted {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            deleted => unless_gone(deleted).map(drop),
        }
    }

    fn is_directory(&self, path: &Path) -> bool {
        fs::symlink_metadata(self.commit.target.join(path)).is_ok_and(|found| found.is_dir())
    }
}

fn read_record(commit: &Commit) -> io::Result<Changes> {
    let Some(json) = unless_gone(fs::read(commit.record()))? else { return Ok(Changes::new()) };
    let entries: Vec<(OsString, Change)> = serde_json::from_slice(&json)?;
    Ok(entries.into_iter().map(|(path, change)| (path.into(), change)).collect())
}

/// Paths are stored as bytes, since they need not be UTF-8.
fn write_record(commit: &Commit, done: Changes) -> io::Result<()> {
    let entries: Vec<_> = done.into_iter().map(|(path, it)| (OsString::from(path), it)).collect();
    let draft = commit.record().with_extension("new");
    fs::write(&draft, serde_json::to_vec(&entries)?)?;
    fs::rename(draft, commit.record())
}

/// `None` in place of the error for a path that is no longer there.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}
