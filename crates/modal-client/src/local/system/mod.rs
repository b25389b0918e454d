//! What depends on the operating system: modes, links, and opening a path without following any.

#[cfg(not(unix))]
mod portable;
#[cfg(unix)]
mod unix;

use std::{
    fs::{File, Metadata},
    path::PathBuf,
};

#[cfg(not(unix))]
pub(crate) use portable::{Directory, is_fifo, mode, set_mode, symlink};
#[cfg(unix)]
pub(crate) use unix::{Directory, is_fifo, mode, set_mode, symlink};

/// What a name in a [`Directory`] held when it was opened.
pub(crate) enum Opened {
    File(File, Metadata),
    /// With its mode.
    Directory(u32),
    /// With its target.
    Link(PathBuf),
}
