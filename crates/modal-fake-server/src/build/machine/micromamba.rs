//! This machine's micromamba, copied for images.

use std::{fs, io};

use super::programs;
use crate::{shared_cache::SharedDirectory, store::make_directories};

/// A root with the program in `/usr/local/bin`, if this machine has it.
pub(in crate::build) fn copy() -> io::Result<Option<SharedDirectory>> {
    let found = programs::path_in("MAMBA_EXE").filter(|path| path.ends_with("micromamba"));
    let Some(path) = found.or_else(|| programs::find_binary("micromamba").next()) else {
        return Ok(None);
    };
    let files =
        SharedDirectory::open("micromamba", (&path, path.metadata()?.modified()?), |root| {
            make_directories(&root.join("usr/local/bin"))?;
            fs::copy(&path, root.join("usr/local/bin/micromamba")).map(drop)
        });
    files.map(Some)
}
