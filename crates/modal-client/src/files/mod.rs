//! Files in a sandbox, in the manner of `tokio::fs`.

mod archive;
pub(crate) mod entry;
mod fetch;
mod pack;
pub(crate) mod read;
mod stage;
pub(crate) mod tool;
mod unpack;
pub(crate) mod watch;
mod write;

use std::{collections::BTreeMap, io, time::Duration};

pub use entry::{FileInfo, FileKind};
pub use pack::{Packed, Packer};
pub use unpack::{Incoming, Placement, Unpacked, Unpacker};
pub use watch::{FileEvent, FileEventKind, Watch};

use self::tool::Request;
use crate::{Container, Error, Operation, Result, check};

const DEFAULT_MAX_DOWNLOAD: u64 = 20 << 30;

/// The files of a container. Made by [`Container::files`].
///
/// Paths in the sandbox are absolute. What its file system refuses is [`Error::File`], with an
/// [`io::ErrorKind`] to match on. Each operation takes two round trips, and
/// needs nothing in the image unless it says so.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
/// let files = sandbox.files();
/// files.write("/work/notes.txt", "hello").await?;
/// assert_eq!(files.read_to_string("/work/notes.txt").await?, "hello");
/// assert_eq!(files.list("/work").await?[0].name, "notes.txt");
///
/// let error = files.read("/work/absent").await.unwrap_err();
/// assert_eq!(error.file_kind(), Some(std::io::ErrorKind::NotFound));
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
pub struct Files {
    container: Container,
    timeout: Option<Duration>,
    stall_timeout: Option<Duration>,
    max_download: u64,
}

impl Container {
    /// Its files.
    pub fn files(&self) -> Files {
        Files {
            container: self.clone(),
            timeout: None,
            stall_timeout: self.exec_timeout,
            max_download: DEFAULT_MAX_DOWNLOAD,
        }
    }
}

impl Files {
    /// Limits each operation but a watch. Default: none.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Fails an operation that makes no progress for this long, however long it takes in all.
    ///
    /// Default: none, or a runtime's deadline for a command. A [`timeout`](Self::timeout) takes its
    /// place.
    #[must_use]
    pub fn stall_timeout(self, timeout: Duration) -> Self {
        Self { stall_timeout: Some(timeout), ..self }
    }

    /// Limits what one [`download`](Self::download) or [`download_dir`](Self::download_dir) writes on
    /// this machine, so that a sandbox cannot fill its disk. Default: 20 GiB.
    ///
    /// An entry counts as 4 KiB at least. Past the limit, the error is `Error::Io`, of kind
    /// `FileTooLarge`. An archive's paths may hold 256 MiB in all, and one header 1 MiB.
    #[must_use]
    pub fn max_download(self, bytes: u64) -> Self {
        Self { max_download: bytes, ..self }
    }

    /// What a directory holds, sorted by name. The listing may take up to 1 GiB.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>> {
        entry::parse_list(&self.helper(Request::ListFiles { path })?.output().await?)
    }

    /// Describes what is at `path`: a link itself, and not its target.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        entry::parse_one(&self.helper(Request::Stat { path })?.output().await?)
    }

    /// Makes a directory, whose parent must exist and which must not.
    pub async fn create_dir(&self, path: &str) -> Result<()> {
        self.helper(Request::MakeDirectory { path, parents: false })?.output().await.map(drop)
    }

    /// Makes a directory and its parents, unless they exist.
    pub async fn create_dir_all(&self, path: &str) -> Result<()> {
        self.helper(Request::MakeDirectory { path, parents: true })?.output().await.map(drop)
    }

    /// Sets the permission bits, such as `0o755`. The image needs `chmod`.
    pub async fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        let chmod = self.container.command("chmod").args([&format!("{:o}", mode & 0o7777), path]);
        self.tool(chmod.env("LC_ALL", "C").workdir("/"), Operation::Write, path)?
            .output()
            .await
            .map(drop)
    }

    /// Removes a file, a link or an empty directory.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.helper(Request::Remove { path, recursive: false })?.output().await.map(drop)
    }

    /// Removes a file, a link, or a directory with all that it holds. It refuses the root.
    pub async fn remove_all(&self, path: &str) -> Result<()> {
        check::below_root("path", path)?;
        self.helper(Request::Remove { path, recursive: true })?.output().await.map(drop)
    }
}

/// Checks that the paths can all be files at once.
fn by_path<T>(
    files: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Result<BTreeMap<String, T>> {
    let mut by_path = BTreeMap::new();
    for (written, contents) in files {
        let written = written.as_ref();
        let path = check::below_root("path", written)?;
        if written.ends_with('/') {
            return Err(Error::invalid("path", format!("{written:?} lacks the file's name")));
        }
        if by_path.insert(path, contents).is_some() {
            return Err(Error::invalid("path", format!("{written:?} is given twice")));
        }
    }
    for path in by_path.keys() {
        let mut parents = path.match_indices('/').map(|(end, _)| &path[..end]);
        if let Some(file) = parents.find(|parent| by_path.contains_key(*parent)) {
            return Err(Error::invalid("path", format!("{path:?} lies below the file {file:?}")));
        }
    }
    Ok(by_path)
}

/// Takes `bytes` from what a download may still write.
fn spend(allowance: &mut u64, bytes: u64) -> io::Result<()> {
    let problem = "it is larger than a download may be; if it should be, raise its max_download";
    let rest = allowance.checked_sub(bytes);
    *allowance = rest.ok_or_else(|| io::Error::new(io::ErrorKind::FileTooLarge, problem))?;
    Ok(())
}
