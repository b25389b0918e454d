//! Systems without modes or `openat`.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::Opened;

pub(crate) fn mode(_: &Metadata) -> u32 {
    0o755
}

pub(crate) fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

pub(crate) fn is_fifo(_: &Metadata) -> bool {
    false
}

#[cfg(windows)]
pub(crate) use std::os::windows::fs::symlink_file as symlink;

#[derive(Debug)]
pub(crate) struct Directory(PathBuf);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        path.read_dir().map(|_| Self(path.into()))
    }

    pub fn enter(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let is_directory = matches!(self.entry(name)?, Some(Opened::Directory(_)));
        Ok(is_directory.then(|| Self(self.0.join(name))))
    }

    pub fn entry(&self, name: &OsStr) -> io::Result<Option<Opened>> {
        let path = self.0.join(name);
        Ok(match path.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => Some(Opened::Link(path.read_link()?)),
            Ok(metadata) if metadata.is_dir() => Some(Opened::Directory(mode(&metadata))),
            Ok(metadata) => Some(Opened::File(File::open(&path)?, metadata)),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        })
    }
}
