//! Decides what becomes of each file that arrives, so that no local edit is lost.

use std::{
    collections::BTreeMap,
    io, mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use modal_client::{Incoming, Placement, Unpacked};

use super::Downloaded;

use crate::{
    files::found,
    sync::{
        content::Content,
        ledger::{PathRecord, Records},
        tree::{Directories, RelativePath, as_path, change_time, identity},
    },
};

/// The state of one download. "Ours" is the file here, and "theirs" the sandbox's.
pub(super) struct Merge {
    /// Where files are saved.
    pub directory: PathBuf,
    /// The path of `directory` in the tree.
    pub inside: PathBuf,
    pub synced: Arc<Records>,
    pub directories: Arc<Directories>,
    pub downloaded: Records,
    /// Whether this run began with a sync.
    pub has_synced: bool,
    /// When the run began.
    pub started: SystemTime,
    /// The files still to come, each with whether the command wrote it.
    pub expected: BTreeMap<RelativePath, bool>,
    /// What both sides now hold.
    pub saved: Records,
    /// Each file that both sides changed, and where theirs went.
    pub conflicts: Vec<(PathBuf, PathBuf)>,
}

/// Which version of a file to keep.
enum Verdict {
    Equal,
    Theirs,
    Ours,
    Conflict,
}

impl Merge {
    pub fn place(&mut self, incoming: &Incoming<'_>) -> Placement {
        let Some(is_written) = self.expected.remove(incoming.path.as_os_str().as_bytes()) else {
            return Placement::Refuse("it was not asked for".into());
        };
        self.try_place(incoming, is_written)
            .unwrap_or_else(|why| Placement::Refuse(why.to_string()))
    }

    /// Reports the conflicts and failures, and returns what both sides now hold.
    pub fn finish(&mut self, unpacked: Unpacked, report: &mut Downloaded) -> Records {
        report.failures = unpacked.failures;
        for (path, _) in &report.failures {
            self.expected.remove(path.as_os_str().as_bytes());
            self.saved.remove(&self.key(path));
            self.conflicts.retain(|(conflict, _)| conflict != path);
        }
        let lost =
            |path: &RelativePath| (as_path(path).into(), io::Error::other("it did not arrive"));
        report.failures.extend(self.expected.keys().map(lost));
        report.conflicts = mem::take(&mut self.conflicts);
        mem::take(&mut self.saved)
    }

    /// The path of a file from the root of the tree.
    fn key(&self, path: &Path) -> RelativePath {
        self.inside.join(path).as_os_str().as_bytes().into()
    }

    /// When the file here last changed, if there is one.
    fn change_time(&self, path: &Path) -> io::Result<Option<SystemTime>> {
        let metadata = found(self.directory.join(path).symlink_metadata())?;
        Ok(metadata.map(|it| UNIX_EPOCH + change_time(&it).unwrap_or_default()))
    }

    /// Whether a directory above the file has moved since the scan. The file's own times hide that.
    fn was_moved_in(&self, path: &Path) -> bool {
        let mut parents = path.ancestors().skip(1).filter(|it| *it != Path::new(""));
        !self.directories.is_empty()
            && parents.any(|parent| {
                let now = self.directory.join(parent).symlink_metadata().ok();
                let key = self.key(parent);
                match now.and_then(|it| self.directories.get(&identity(&it))) {
                    Some(scanned_at) => *scanned_at != key,
                    None => self.synced.get(&key).is_some_and(PathRecord::is_directory),
                }
            })
    }

    fn try_place(&mut self, incoming: &Incoming<'_>, is_written: bool) -> io::Result<Placement> {
        let staged = incoming.staged.parent().zip(incoming.staged.file_name());
        let theirs =
            staged.map(|(parent, name)| Content::read(parent, name.as_ref())).transpose()?;
        let theirs = theirs.flatten().ok_or(io::ErrorKind::NotFound)?;
        let path = incoming.path;
        let verdict = self.judge(path, theirs, is_written)?;
        if matches!(verdict, Verdict::Theirs | Verdict::Equal) {
            self.saved
                .insert(self.key(path), PathRecord { content: Some(theirs), fingerprint: None });
        }
        Ok(match verdict {
            Verdict::Theirs => Placement::Replace,
            Verdict::Ours | Verdict::Equal => Placement::Skip,
            Verdict::Conflict => {
                let beside = self.name_beside(path, theirs)?;
                self.conflicts.push((path.into(), beside.clone()));
                Placement::SaveAs(beside)
            }
        })
    }

    fn judge(&self, path: &Path, theirs: Content, is_written: bool) -> io::Result<Verdict> {
        let (key, changed_at) = (self.key(path), self.change_time(path)?);
        let synced = self.synced.get(&key);
        // What no sync has sent is an output, and a new output replaces one from before the run.
        // Without a sync, an earlier download may be a source whose edits the sandbox has not seen.
        let is_replaceable = is_written && (self.has_synced || !self.downloaded.contains_key(&key));
        if synced.is_none()
            && changed_at
                .is_none_or(|it| is_replaceable && it < self.started && !self.was_moved_in(path))
        {
            return Ok(Verdict::Theirs);
        }
        let base = self.downloaded.get(&key).or(synced).and_then(|record| record.content);
        let is_base = |content: Content| base.is_some_and(|base| base.has_same_data(content));
        let read = Content::read(&self.directory, path)?;
        // An edit may have come while the file was being read.
        let ours = if self.change_time(path)? == changed_at { read } else { None };
        Ok(match ours {
            // Replacing it gives it a new time, by which other tools know a new result.
            Some(ours) if ours.has_same_data(theirs) && is_written => Verdict::Theirs,
            Some(ours) if ours.has_same_data(theirs) => Verdict::Equal,
            Some(ours) if is_base(ours) => Verdict::Theirs,
            _ if is_base(theirs) => Verdict::Ours,
            _ => Verdict::Conflict,
        })
    }

    /// `NAME.sandbox`, with a number after it if that name holds something else.
    fn name_beside(&self, path: &Path, theirs: Content) -> io::Result<PathBuf> {
        let mut name = path.with_added_extension("sandbox");
        for number in 2.. {
            let is_free = self.change_time(&name)?.is_none();
            if is_free
                || Content::read(&self.directory, &name)?.is_some_and(|it| it.has_same_data(theirs))
            {
                break;
            }
            name = path.with_added_extension(format!("sandbox-{number}"));
        }
        Ok(name)
    }
}
