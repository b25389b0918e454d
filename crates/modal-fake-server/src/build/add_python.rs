//! `add_python`, which copies one of Modal's own Python builds into an image.
//!
//! The fake has none of those. The host's Python stands in, as the rest of its system does.

use std::io;

use modal_proto::api::MountFile;

use super::Engine;
use crate::{Images, storage::Mount};

/// How the names of the mounts with those builds begin.
pub(crate) const MOUNT_PREFIX: &str = "python-build-standalone.";
/// Follows the copy of an older build. The stand-in has this link already.
pub(super) const LINK_STEP: &str = "RUN ln -s /usr/local/bin/python3 /usr/local/bin/python";

/// Holds only a note, so that the copy has something to take.
pub(crate) fn mount(engine: &Engine) -> io::Result<Mount> {
    if engine.images != Images::Host {
        let remedy = "start from an image that has Python, or use `--images host`";
        return Err(io::Error::other(format!("modal-fake-server cannot add_python; {remedy}")));
    }
    let contents = &engine.contents;
    let note = MountFile {
        filename: "/python/share/add_python.txt".into(),
        sha256_hex: contents
            .put(b"The host's Python stands in for the one that was asked for.\n")?,
        ..MountFile::default()
    };
    Mount::new(contents, &[note], None)
}
