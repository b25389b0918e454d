//! Unpacks an archive from a sandbox, which may hold anything.

mod destination;
mod entries;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use super::{DEFAULT_MAX_DOWNLOAD, FileKind};
use crate::{
    Error, Result,
    local::{self, Staging},
};

const READ_BYTES: usize = 256 << 10;

/// Saves the files of a gzipped tar archive below one local directory.
///
/// Nothing is written outside the directory, whatever the archive holds. Each file is whole: it
/// has its old contents or its new ones, even after a full disk or a dropped future. By default an
/// entry is refused if it lies in `.git` or behind a link, or is a link that leads out.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
/// # let scratch = tempfile::tempdir()?;
/// # let here = scratch.path();
/// use modal_client::{Placement, Unpacker};
///
/// sandbox.files().write("/out/report.xml", "<ok/>").await?;
/// let unpacker = Unpacker::new(here).decide(|entry| Placement::SaveAs(entry.path.with_extension("new")));
/// sandbox.files().download_dir_with("/out", unpacker).await?.check()?;
/// assert!(here.join("report.new").exists());
/// # Ok(()) });
/// ```
#[must_use]
pub struct Unpacker {
    root: PathBuf,
    max_bytes: u64,
    is_strict: bool,
    keeps_local_modes: bool,
    decide: Box<dyn FnMut(&Incoming<'_>) -> Placement + Send>,
}

/// A file or a link that has arrived whole, and is about to be put in place.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incoming<'a> {
    /// Its path, relative to the directory.
    pub path: &'a Path,
    /// A file or a link.
    pub kind: FileKind,
    /// Its permission bits in the archive.
    pub mode: u32,
    /// Where it can be read until the decision is made.
    pub staged: &'a Path,
}

/// What becomes of an [`Incoming`] entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placement {
    /// It takes the place of whatever has its path.
    Replace,
    /// It is left out.
    Skip,
    /// It is saved under this path instead, relative to the directory.
    SaveAs(PathBuf),
    /// It is left out, and counts as a failure with this reason.
    Refuse(String),
}

/// The result of reading an archive to its end.
#[derive(Debug, Default)]
#[must_use = "some entries may have failed"]
#[non_exhaustive]
pub struct Unpacked {
    /// The entries that were not saved, and why. One failure costs no other entry.
    pub failures: Vec<(PathBuf, io::Error)>,
}

impl Unpacker {
    /// Saves below `root`, which is made if need be.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            max_bytes: DEFAULT_MAX_DOWNLOAD,
            is_strict: true,
            keeps_local_modes: false,
            decide: Box::new(|_| Placement::Replace),
        }
    }

    /// Stops before the entry that would take the total past `bytes`. Default: 20 GiB.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: bytes, ..self }
    }

    /// Takes `.git` and links to anywhere, and writes through links that stay in the directory.
    pub fn allow_git_and_outward_links(self) -> Self {
        Self { is_strict: false, ..self }
    }

    /// Takes only the executable bit from the archive. A replaced file otherwise keeps its mode,
    /// and a new one follows the umask.
    pub fn keep_local_modes(self) -> Self {
        Self { keeps_local_modes: true, ..self }
    }

    /// Asks `decide` about each file and link, right before it would be put in place.
    pub fn decide(self, decide: impl FnMut(&Incoming<'_>) -> Placement + Send + 'static) -> Self {
        Self { decide: Box::new(decide), ..self }
    }

    /// Reads one gzip stream to its end. It may hold several archives, one after another.
    ///
    /// A broken stream, a full disk and the limit are errors. FIFOs and devices are left out.
    pub async fn unpack(self, archive: impl AsyncRead + Unpin) -> Result<Unpacked> {
        let chunks = ReaderStream::with_capacity(archive, READ_BYTES);
        self.unpack_chunks(chunks.map_err(|cause| Error::io("the download broke off", cause))).await
    }

    pub(super) async fn unpack_chunks(
        self,
        chunks: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<Unpacked> {
        let staging = Staging::default();
        let _cancel = staging.cancel_on_drop();
        local::consume(chunks, move |reader| entries::unpack(reader, self, staging)).await
    }
}

impl Unpacked {
    /// Fails if any entry did, and names the first.
    pub fn check(self) -> Result<()> {
        let others = self.failures.len().saturating_sub(1);
        let Some((path, cause)) = self.failures.into_iter().next() else { return Ok(()) };
        let others = if others > 0 { format!(" (nor {others} more)") } else { String::new() };
        Err(Error::io(format_args!("cannot save {}{others}", path.display()), cause))
    }
}

impl fmt::Debug for Unpacker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unpacker").field("root", &self.root).finish_non_exhaustive()
    }
}
