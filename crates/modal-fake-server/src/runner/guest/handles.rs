//! The file operations of Python 1.5: a guest's open files, and results that wait to be fetched.
//!
//! They work on V1, and one read takes at most 100 MiB (SDK).

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tonic::Status;

use super::Guest;
use crate::executor::{Container, OpenMode};

/// What Modal's SDK gives as the limit of one read.
const MAX_READ_BYTES: u64 = 100 << 20;

/// What an operation gives, in pieces.
pub(crate) type FileOutput = BoxStream<'static, io::Result<Bytes>>;

/// A guest's open files. They close when it ends.
pub(crate) struct Handles {
    container: Container,
    workdir: String,
    /// The open files, by descriptor.
    files: Mutex<HashMap<String, Arc<File>>>,
    /// The results that have yet to be fetched, by the id of their operation.
    pub outputs: Mutex<HashMap<String, FileOutput>>,
}

impl Guest {
    pub async fn handles(&self) -> Result<Arc<Handles>, Status> {
        Ok(self.running(&mut *self.state.lock().await).await?.handles.clone())
    }
}

impl Handles {
    pub(super) fn new(container: Container, workdir: String) -> Arc<Self> {
        Arc::new(Self { container, workdir, files: Mutex::default(), outputs: Mutex::default() })
    }

    /// Opens a file under a new descriptor. `mode` is as for Python's `open`.
    pub async fn open(&self, path: &str, mode: &str, descriptor: &str) -> io::Result<()> {
        let has = |letters: &str| mode.contains(|letter| letters.contains(letter));
        let mode = OpenMode {
            read: has("r+"),
            write: has("wax+"),
            append: has("a"),
            truncate: has("w"),
            create: has("wa"),
            create_new: has("x"),
        };
        let path = Path::new(&self.workdir).join(path);
        let file = self.container.open(&path.to_string_lossy(), mode).await?;
        if file.metadata()?.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        self.files.lock().insert(descriptor.into(), file.into());
        Ok(())
    }

    /// Reads up to `most` bytes, or else to the end.
    pub async fn read(&self, descriptor: &str, most: Option<u32>) -> io::Result<Vec<u8>> {
        let most = most.map_or(u64::MAX, u64::from).min(MAX_READ_BYTES + 1);
        let read = move |file: &File| {
            let mut bytes = Vec::new();
            file.take(most).read_to_end(&mut bytes)?;
            within_limit(bytes)
        };
        self.with_file(descriptor, read).await
    }

    /// Reads a line, and leaves the file's position just after it.
    pub async fn read_line(&self, descriptor: &str) -> io::Result<Vec<u8>> {
        let read = |mut file: &File| {
            let (mut reader, mut line) =
                (BufReader::new(file.take(MAX_READ_BYTES + 1)), Vec::new());
            reader.read_until(b'\n', &mut line)?;
            file.seek_relative(-(reader.buffer().len() as i64))?;
            within_limit(line)
        };
        self.with_file(descriptor, read).await
    }

    pub async fn write(&self, descriptor: &str, data: Bytes) -> io::Result<()> {
        self.with_file(descriptor, move |mut file| file.write_all(&data)).await
    }

    pub async fn seek(&self, descriptor: &str, target: SeekFrom) -> io::Result<()> {
        self.with_file(descriptor, move |mut file| file.seek(target).map(drop)).await
    }

    pub async fn flush(&self, descriptor: &str) -> io::Result<()> {
        self.with_file(descriptor, |mut file| file.flush()).await
    }

    pub fn close(&self, descriptor: &str) {
        self.files.lock().remove(descriptor);
    }

    async fn with_file<T: Send + 'static>(
        &self,
        descriptor: &str,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.files.lock().get(descriptor).cloned();
        let closed = || io::Error::new(ErrorKind::InvalidInput, "the file is not open");
        let file = file.ok_or_else(closed)?;
        tokio::task::spawn_blocking(move || work(&file)).await?
    }
}

fn within_limit(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if bytes.len() as u64 > MAX_READ_BYTES {
        let problem = "one read takes at most 100 MiB; read the file in parts";
        return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
    }
    Ok(bytes)
}
