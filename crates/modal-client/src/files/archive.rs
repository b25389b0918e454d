//! Many files at once, as one tar archive.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, ErrorKind, Read, Write},
    path::Path,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, TryStreamExt, stream};
use tar::{Builder, EntryType, Header};

use super::{Files, by_path, unpack::unpack};
use crate::{
    Error, Operation, Result,
    local::{self, Source},
};

/// Files get the time of their arrival, or a build tool would take changed ones for old.
const UNPACK: &str = r#"mkdir -p "$1" && exec tar -xzpomf - -C "$1""#;
const PACK: &str = r#"exec tar -czf - -C "$1" ."#;
const WRITES_AT_ONCE: usize = 32;

type Archive<W> = Builder<GzEncoder<W>>;

impl Files {
    /// Copies all that is below a local directory into `path`, which is made if need be, keeping
    /// modes and links. What is there already stays unless it has the same name. The image needs
    /// `sh`, `tar` and `gzip`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
    /// # let scratch = tempfile::tempdir()?;
    /// sandbox.files().upload_dir("src", "/work/src").await?;
    /// sandbox.script("cd /work && mkdir out && wc -l src/lib.rs > out/count").output().await?;
    /// sandbox.files().download_dir("/work/out", scratch.path()).await?;
    /// assert!(scratch.path().join("count").exists());
    /// # Ok(()) });
    /// ```
    pub async fn upload_dir(&self, local: impl AsRef<Path>, path: &str) -> Result<()> {
        let tool = self.shell(Operation::Upload, UNPACK, path)?;
        let root = local.as_ref().to_owned();
        tool.feed(local::blocking(move || pack_dir(&root)).await?).await
    }

    /// Copies all that is below `path` into a local directory, which is made if need be, keeping
    /// links and modes but for set-user-id and its kin. The image needs `sh`, `tar` and `gzip`.
    ///
    /// Nothing is written outside `local`, whatever the sandbox sends and wherever links point.
    /// It stops before the file that would take it past [`max_download`](Self::max_download).
    pub async fn download_dir(&self, path: &str, local: impl AsRef<Path>) -> Result<()> {
        let chunks = self.shell(Operation::Download, PACK, path)?.stream().await?;
        let (target, allowance) = (local.as_ref().to_owned(), self.max_download);
        local::consume(chunks, move |reader| {
            unpack(reader, &target, allowance).map_err(Error::writing(&target))
        })
        .await
    }

    /// Like [`write`](Self::write), for many files in one transfer. Every path is checked before
    /// any is written. In an image without `tar`, each file takes a transfer of its own.
    pub async fn write_many(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Bytes>)>,
    ) -> Result<()> {
        let files = by_path(files.into_iter().map(|(path, bytes)| (path, bytes.into())))?;
        if files.is_empty() {
            return Ok(());
        }
        let to_pack = files.clone();
        let archive = local::blocking(move || pack_files(&to_pack).map_err(packing)).await?;
        match self.shell(Operation::Upload, UNPACK, "/")?.feed(Source::Memory(archive.into())).await
        {
            Err(Error::File { kind: ErrorKind::Unsupported, .. }) => {}
            result => return result,
        }
        let write = |(path, bytes): (String, Bytes)| async move { self.write(&path, bytes).await };
        stream::iter(files).map(write).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }
}

fn pack_files(files: &BTreeMap<String, Bytes>) -> io::Result<Vec<u8>> {
    let mut archive = new_archive(Vec::new());
    for (path, bytes) in files {
        let mut header = header(EntryType::Regular, 0o644, bytes.len() as u64);
        archive.append_data(&mut header, path.trim_start_matches('/'), &bytes[..])?;
    }
    archive.into_inner()?.finish()
}

/// Into a temporary file, from which a broken transfer can resume.
fn pack_dir(root: &Path) -> Result<Source> {
    let mut archive = new_archive(BufWriter::new(tempfile::tempfile().map_err(packing)?));
    for found in local::walk(root, false, |_| true)? {
        let path = found?.into_path();
        append(&mut archive, &path, local::relative(root, &path)).map_err(Error::reading(&path))?;
    }
    let file = (archive.into_inner().and_then(GzEncoder::finish))
        .and_then(|buffered| Ok(buffered.into_inner()?));
    Ok(Source::file(file.map_err(packing)?, root.into()))
}

fn append(archive: &mut Archive<impl Write>, path: &Path, name: &Path) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    let mode = local::mode(&metadata);
    if metadata.is_symlink() {
        archive.append_link(&mut header(EntryType::Symlink, mode, 0), name, path.read_link()?)
    } else if metadata.is_dir() {
        archive.append_data(&mut header(EntryType::Directory, mode, 0), name, io::empty())
    } else if metadata.is_file() {
        let mut contents = File::open(path)?.take(metadata.len());
        let mut header = header(EntryType::Regular, mode, metadata.len());
        archive.append_data(&mut header, name, &mut contents)?;
        match contents.limit() {
            0 => Ok(()),
            _ => Err(io::Error::other("it shrank while it was read; try again")),
        }
    } else {
        // A socket, a pipe or a device has no contents to copy.
        Ok(())
    }
}

fn new_archive<W: Write>(to: W) -> Archive<W> {
    Builder::new(GzEncoder::new(to, Compression::fast()))
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn packing(cause: io::Error) -> Error {
    Error::io("cannot pack the files", cause)
}
