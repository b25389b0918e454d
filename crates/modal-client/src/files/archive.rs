//! Many files at once, as one tar archive.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, ErrorKind, Write},
    path::Path,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Files, Packer, Unpacked, Unpacker, by_path, pack::Archive, stage::Contents};
use crate::{
    Error, Operation, Result,
    local::{self, Patterns, UploadBody},
};

const PACK: &str = include_str!("pack.sh");
const WRITES_AT_ONCE: usize = 32;

impl Files {
    /// Copies all that is below a local directory into `path`, which is made if need be, keeping
    /// modes and links. What is there already stays unless it has the same name. The image needs
    /// `sh`, `tar` and `gzip`.
    ///
    /// Each file there is the old one or the new one, even after a failure or a drop.
    ///
    /// Times are not kept. Meanwhile the disk needs room for both the old files and the new ones.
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
        self.upload_dir_ignoring(local, path, [""; 0]).await
    }

    /// Like [`upload_dir`](Self::upload_dir), without what `patterns` match.
    ///
    /// They are written as in `.dockerignore`. Each starts at `local`, so `target` is one directory
    /// and `**/*.pyc` is found at any depth. The last to match decides, and `!` brings a path back.
    pub async fn upload_dir_ignoring(
        &self,
        local: impl AsRef<Path>,
        path: &str,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let upload = self.staged_upload(path, Contents::Tree)?;
        let (root, ignored) = (local.as_ref().to_owned(), Patterns::new(patterns)?);
        upload.send(local::blocking(move || pack_dir(&root, &ignored)).await?).await
    }

    /// Copies all that is below `path` into a local directory, which is made if need be, keeping
    /// links and modes but for set-user-id and its kin. The image needs `sh`, `tar` and `gzip`.
    ///
    /// Nothing is written outside `local`, whatever the sandbox sends and wherever links point.
    /// Each file there is the old one or the new one, even after a failure. It stops before the
    /// file that would take it past [`max_download`](Self::max_download).
    ///
    /// Times are not kept. Meanwhile the disk needs room for both the old files and the new ones.
    pub async fn download_dir(&self, path: &str, local: impl AsRef<Path>) -> Result<()> {
        let unpacker = Unpacker::new(local.as_ref()).allow_git_and_outward_links();
        self.download_dir_with(path, unpacker.max_bytes(self.max_download)).await?.check()
    }

    /// Like [`download_dir`](Self::download_dir), under the rules and the limit of `unpacker`.
    pub async fn download_dir_with(&self, path: &str, unpacker: Unpacker) -> Result<Unpacked> {
        unpacker.unpack_chunks(self.shell(Operation::Download, PACK, path)?.stream().await?).await
    }

    /// Like [`download_dir_with`](Self::download_dir_with), for a `path` of any kind. Unless it is
    /// itself a directory, and not a link to one, this saves nothing and returns `None`.
    ///
    /// That saves the two round trips of a [`stat`](Self::stat) beforehand.
    pub async fn download_if_dir(
        &self,
        path: &str,
        unpacker: Unpacker,
    ) -> Result<Option<Unpacked>> {
        let mut tool = self.shell(Operation::Download, PACK, path)?;
        tool.command = tool.command.arg("if-directory");
        let mut chunks = tool.stream().await?;
        let Some(first) = chunks.try_next().await? else { return Ok(None) };
        unpacker.unpack_chunks(stream::iter([Ok(first)]).chain(chunks)).await.map(Some)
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
        let upload = self.staged_upload("/", Contents::Files)?;
        match upload.send(UploadBody::Memory(archive.into())).await {
            Err(Error::File { kind: ErrorKind::Unsupported, .. }) => {}
            result => return result,
        }
        let write = |(path, bytes): (String, Bytes)| async move { self.write(&path, bytes).await };
        stream::iter(files).map(write).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }
}

fn pack_files(files: &BTreeMap<String, Bytes>) -> io::Result<Vec<u8>> {
    let mut archive = Archive::new(gzip(Vec::new()));
    for (path, bytes) in files {
        archive.append_bytes(path.trim_start_matches('/').as_ref(), 0o644, bytes)?;
    }
    archive.finish()?.finish()
}

/// Into a temporary file, from which a broken transfer can resume.
fn pack_dir(root: &Path, ignored: &Patterns) -> Result<UploadBody> {
    let output = gzip(BufWriter::new(tempfile::tempfile().map_err(packing)?));
    let mut packer = Packer::new(root, output).map_err(Error::reading(root))?;
    for found in local::walk(root, false, |name| !ignored.covers(name))? {
        let path = found?.into_path();
        let name = local::relative(root, &path);
        if !ignored.matches(name) {
            packer.add(name).map_err(Error::reading(&path))?;
        }
    }
    let file = (packer.finish().and_then(GzEncoder::finish))
        .and_then(|buffered| Ok(buffered.into_inner()?));
    Ok(UploadBody::file(file.map_err(packing)?, root.into()))
}

fn gzip<W: Write>(output: W) -> GzEncoder<W> {
    GzEncoder::new(output, Compression::fast())
}

fn packing(cause: io::Error) -> Error {
    Error::io("cannot pack the files", cause)
}
