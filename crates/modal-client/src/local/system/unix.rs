//! Unix, where a directory can be held open.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStringExt,
            fs::{FileTypeExt, PermissionsExt},
        },
    },
    path::Path,
};

use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, open, openat, readlinkat, statat},
    io::Errno,
};

use super::Opened;

pub(crate) use std::os::unix::fs::symlink;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// The permission bits.
pub(crate) fn mode(metadata: &Metadata) -> u32 {
    metadata.permissions().mode() & 0o7777
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub(crate) fn is_fifo(metadata: &Metadata) -> bool {
    metadata.file_type().is_fifo()
}

/// An open directory, which stays the same one whatever happens to its path.
#[derive(Debug)]
pub(crate) struct Directory(OwnedFd);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// The directory of that name in this one, or `None` if it is gone or is something else.
    pub fn enter(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let flags = READ | OFlags::DIRECTORY | OFlags::NOFOLLOW;
        Ok(unless_changed(openat(&self.0, name, flags, Mode::empty()))?.map(Self))
    }

    /// What has that name, or `None` if it is gone or has no contents, such as a socket.
    pub fn entry(&self, name: &OsStr) -> io::Result<Option<Opened>> {
        let stat = statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW);
        let Some(stat) = unless_changed(stat)? else { return Ok(None) };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            #[allow(clippy::useless_conversion, reason = "its type depends on the system")]
            FileType::Directory => Some(Opened::Directory(u32::from(stat.st_mode) & 0o7777)),
            FileType::Symlink => unless_changed(readlinkat(&self.0, name, Vec::new()))?
                .map(|target| Opened::Link(OsString::from_vec(target.into_bytes()).into())),
            FileType::RegularFile => {
                let file = openat(&self.0, name, READ | OFlags::NOFOLLOW, Mode::empty());
                let Some(file) = unless_changed(file)?.map(File::from) else { return Ok(None) };
                let metadata = file.metadata()?;
                metadata.is_file().then_some(Opened::File(file, metadata))
            }
            _ => None,
        })
    }
}

/// `None` for the errors which say that a name is gone, or is not of the kind that was expected.
fn unless_changed<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO) => Ok(None),
        result => Ok(Some(result?)),
    }
}
