//! `add_python`, which copies one of Modal's own Python builds into an image.
//!
//! The fake has none of those. The mount only names the series, and the copy of it adds one of
//! this machine's interpreters.

use std::{fs, io};

use modal_proto::api::MountFile;

use super::{Engine, stand_in::python_series, step::CopySource};
use crate::{Images, executor::Import, storage::Mount};

/// How the names of the mounts with those builds begin.
pub(crate) const MOUNT_PREFIX: &str = "python-build-standalone.";
/// Follows the copy of an older build. The stand-in has this link already.
pub(super) const LINK_STEP: &str = "RUN ln -s /usr/local/bin/python3 /usr/local/bin/python";

const SERIES_FILE: &str = "python/share/add_python.txt";

/// The mount with a name such as `python-build-standalone.20240107.3.12.1-gnu`.
pub(crate) fn mount(engine: &Engine, name: &str) -> io::Result<Mount> {
    if engine.images != Images::Host {
        let remedy = "start from an image that has Python, or use `--images host`";
        return Err(io::Error::other(format!("modal-fake-server cannot add_python; {remedy}")));
    }
    let version = name.splitn(3, '.').nth(2).and_then(|rest| rest.split('-').next());
    let series = version.and_then(python_series).ok_or(io::ErrorKind::NotFound)?;
    let sha256_hex = engine.contents.put(series.as_bytes())?;
    let file = MountFile { filename: SERIES_FILE.into(), sha256_hex, ..MountFile::default() };
    Mount::new(&engine.contents, &[file], None)
}

/// The series that this copy asks for, if it is that of `add_python`.
pub(super) fn series(import: &Import, source: &CopySource) -> Option<String> {
    match source {
        CopySource::Directory(context) if import.sources == ["/python/."] => {
            fs::read_to_string(context.path.join(SERIES_FILE)).ok()
        }
        _ => None,
    }
}
