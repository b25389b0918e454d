//! Puts an archive's entries into the local directory, and keeps them inside it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{Component, Path, PathBuf},
};

use super::{Incoming, Placement, Unpacker};
use crate::{
    FileKind,
    local::{self, Staging},
};

const WRITE_BYTES: u64 = 256 << 10;

pub(super) struct Destination {
    options: Unpacker,
    staging: Staging,
    /// The real path of the root, once it has been made.
    root: Option<PathBuf>,
    /// The directory of the last entry, and its real path.
    last_parent: Option<(PathBuf, PathBuf)>,
    /// Where each file was saved, since a later hard link names one.
    files: HashMap<PathBuf, PathBuf>,
    directory_modes: BTreeMap<PathBuf, u32>,
}

impl Destination {
    pub fn new(options: Unpacker, staging: Staging) -> Self {
        let (root, last_parent, files, directory_modes) = Default::default();
        Self { options, staging, root, last_parent, files, directory_modes }
    }

    pub fn directory(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let real = self.real_directory(path)?;
        fs::create_dir_all(&real)?;
        if !self.options.keeps_local_modes && Some(&real) != self.root.as_ref() {
            self.directory_modes.insert(real, mode);
        }
        Ok(())
    }

    pub fn file(&mut self, path: &Path, mode: u32, size: u64, from: impl Read) -> io::Result<()> {
        let real = self.real_path(path)?;
        let (mut file, staged) = self.staging.stage(&real, |it| File::create_new(it))?;
        local::set_mode(&staged, self.mode_for(&real, &file, mode)?)?;
        let mut from = io::BufReader::with_capacity(size.clamp(1, WRITE_BYTES) as usize, from);
        if io::copy(&mut from, &mut file)? != size {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "only part of it arrived"));
        }
        drop(file);
        self.place(&Incoming { path, kind: FileKind::File, mode, staged: &staged }, None)
    }

    pub fn hard_link(&mut self, path: &Path, mode: u32, twin: &Path) -> io::Result<()> {
        let real = self.real_path(path)?;
        let is_still_a_file = |it: &&PathBuf| it.symlink_metadata().is_ok_and(|it| it.is_file());
        let twin = self.files.get(twin).filter(is_still_a_file);
        let twin = twin.ok_or_else(|| refused("it is a hard link to a file that was not saved"))?;
        let ((), staged) = self.staging.stage(&real, |it| fs::hard_link(twin, it))?;
        self.place(&Incoming { path, kind: FileKind::File, mode, staged: &staged }, None)
    }

    pub fn symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let real = self.real_path(path)?;
        let ((), staged) = self.staging.stage(&real, |it| local::symlink(target, it))?;
        let incoming = Incoming { path, kind: FileKind::Symlink, mode: 0o777, staged: &staged };
        self.place(&incoming, Some(target))
    }

    pub fn discard_staged(&self) {
        self.staging.discard();
    }

    /// Sets the directories' modes: last, and the deepest first, since one may forbid writing.
    pub fn finish(self) -> impl Iterator<Item = (PathBuf, io::Error)> {
        let (root, modes) = (self.root.unwrap_or_default(), self.directory_modes.into_iter().rev());
        modes.filter_map(move |(path, mode)| {
            let error = local::set_mode(&path, mode).err()?;
            Some((local::relative(&root, &path).into(), error))
        })
    }

    fn place(&mut self, incoming: &Incoming<'_>, link_target: Option<&Path>) -> io::Result<()> {
        let path = match (self.options.decide)(incoming) {
            Placement::Replace => incoming.path.to_owned(),
            Placement::SaveAs(path) => path,
            Placement::Skip => return Ok(()),
            Placement::Refuse(reason) => return Err(refused(reason)),
        };
        let real = self.real_path(&path)?;
        // This entry may replace a link that the remembered directory was reached through.
        if real.is_symlink() || link_target.is_some() {
            self.last_parent = None;
        }
        match link_target {
            Some(target) if fs::read_link(&real).is_ok_and(|old| old == target) => Ok(()),
            Some(target) if self.options.is_strict && !stays_inside(&path, target) => {
                Err(refused(format!(
                    "it is a link to {}, which is not below this directory; make it a copy, with `cp -L`",
                    target.display()
                )))
            }
            Some(_) => self.staging.commit(&real),
            None => {
                self.staging.commit(&real)?;
                self.files.insert(incoming.path.into(), real);
                Ok(())
            }
        }
    }

    fn mode_for(&self, real: &Path, new: &File, mode: u32) -> io::Result<u32> {
        if !self.options.keeps_local_modes {
            return Ok(mode);
        }
        let old = real.symlink_metadata().ok().filter(|old| old.is_file());
        let kept = local::mode(&old.map_or_else(|| new.metadata(), Ok)?) & 0o777;
        Ok(if mode & 0o100 == 0 { kept } else { kept | (kept & 0o444) >> 2 })
    }

    /// Where a file or a link goes. A link that is there now is replaced, and not followed.
    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.check_names(path)?;
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or_else(|| refused("it has no name"))?;
        if let Some((_, real)) = self.last_parent.as_ref().filter(|(last, _)| last == parent) {
            return Ok(real.join(name));
        }
        let real = self.real_directory(parent)?;
        Ok(self.last_parent.insert((parent.into(), real)).1.join(name))
    }

    fn real_directory(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.check_names(path)?;
        let root = match &mut self.root {
            Some(root) => root,
            unmade => {
                fs::create_dir_all(&self.options.root)?;
                unmade.insert(self.options.root.canonicalize()?)
            }
        };
        let mut real = root.clone();
        for name in path {
            real.push(name);
            if real.is_symlink() {
                let followed = real.canonicalize().ok().filter(|it| it.starts_with(&root));
                real = (followed.filter(|_| !self.options.is_strict))
                    .ok_or_else(|| refused("it would be written through a link"))?;
            }
        }
        Ok(real)
    }

    fn check_names(&self, path: &Path) -> io::Result<()> {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(refused("it does not lie below this directory"));
        }
        if self.options.is_strict && !path.components().all(is_plain) {
            return Err(refused("it would be written into .git"));
        }
        Ok(())
    }
}

/// A `..` may only come first, since after a name it could leave through another link.
fn stays_inside(link: &Path, target: &Path) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let ups = parts().take_while(|part| *part == Component::ParentDir).count();
    ups < link.components().count() && parts().skip(ups).all(is_plain)
}

fn is_plain(part: Component<'_>) -> bool {
    matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"))
}

fn refused(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.into())
}
