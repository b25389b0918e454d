//! Reading one file.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;

use super::{Files, spend, tool::Request};
use crate::{
    Error, Result,
    local::{self, Staging},
};

impl Files {
    /// A whole file, of up to 1 GiB.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.helper(Request::ReadFile { path })?.output().await
    }

    /// A whole file, which must be UTF-8.
    pub async fn read_to_string(&self, path: &str) -> Result<String> {
        let tool = self.helper(Request::ReadFile { path })?;
        let operation = tool.file_operation.clone();
        String::from_utf8(tool.output().await?).map_err(|_| {
            operation.error(ErrorKind::InvalidData, "it is not UTF-8; read it as bytes")
        })
    }

    /// Opens a file, to be read in constant memory. Modal serves files of up to 5 GiB.
    ///
    /// A transfer that breaks is an error, never a clean end. [`Error::from_io`] gives its cause.
    pub async fn open(&self, path: &str) -> Result<impl AsyncBufRead + Send + Unpin + use<>> {
        reader(self.helper(Request::ReadFile { path })?.stream().await?).await
    }

    /// Copies a file to this machine, and returns its size. `local` changes only once all of it
    /// has arrived, and its parents are made.
    ///
    /// Meanwhile the disk needs room for both the old file and the new one.
    pub async fn download(&self, path: &str, local: impl AsRef<Path>) -> Result<u64> {
        let chunks = self.helper(Request::ReadFile { path })?.stream().await?;
        save_as(chunks, local.as_ref().to_owned(), self.max_download).await
    }
}

/// A reader of `chunks`. It waits for the first, so that a file that cannot be read fails here.
pub(crate) async fn reader<S>(chunks: S) -> Result<impl AsyncBufRead + Send + Unpin + use<S>>
where
    S: stream::Stream<Item = Result<Bytes>> + Send + Unpin,
{
    let mut chunks = chunks.fuse();
    let first = chunks.try_next().await?;
    Ok(StreamReader::new(stream::iter(first.map(Ok)).chain(repeating_failure(chunks))))
}

/// Saves up to `allowance` bytes as the file `target`, whole or not at all, and returns its size.
pub(crate) async fn save_as(
    chunks: impl stream::Stream<Item = Result<Bytes>> + Unpin,
    target: PathBuf,
    allowance: u64,
) -> Result<u64> {
    let staging = Staging::default();
    let _cancel = staging.cancel_on_drop();
    local::consume(chunks, move |reader| {
        save(reader, &target, &staging, allowance).map_err(Error::writing(&target))
    })
    .await
}

/// Otherwise a second read after a failure would look like the end of the file.
fn repeating_failure(
    chunks: impl stream::Stream<Item = Result<Bytes>> + Send + Unpin,
) -> impl stream::Stream<Item = Result<Bytes>> + Send + Unpin {
    chunks.flat_map(|chunk| {
        let times = if chunk.is_ok() { 1 } else { usize::MAX };
        stream::iter(std::iter::repeat_n(chunk, times))
    })
}

fn save(
    reader: &mut dyn io::BufRead,
    target: &Path,
    staging: &Staging,
    mut allowance: u64,
) -> io::Result<u64> {
    let target = &target.canonicalize().unwrap_or(target.into());
    let old = target.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a plain file"));
    }
    // Unlike a temporary file's, its mode is the usual one.
    let (mut file, _) = staging.stage(target, |path| File::create_new(path))?;
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
    }
    let mut size = 0;
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        spend(&mut allowance, length as u64)?;
        file.write_all(chunk)?;
        reader.consume(length);
        size += length as u64;
    }
    drop(file);
    staging.commit(target)?;
    Ok(size)
}
