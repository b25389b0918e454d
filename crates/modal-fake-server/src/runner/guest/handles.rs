//! A guest's open files, and the outcomes of operations on them that wait to be fetched.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tonic::Status;

use super::{FILE_TOOL, Guest};
use crate::{
    executor::Process,
    runner::{Launch, Output},
};

/// What Modal's SDK gives as the limit of one read.
const MAX_READ_BYTES: u64 = 100 << 20;

pub(crate) type Outcome = BoxStream<'static, io::Result<Bytes>>;

#[derive(Default)]
pub(crate) struct Handles {
    /// By descriptor.
    pub files: Mutex<HashMap<String, Arc<File>>>,
    /// By the id of their operation.
    pub outcomes: Mutex<HashMap<String, Outcome>>,
}

impl Guest {
    /// They close when the guest ends.
    pub async fn handles(&self) -> Result<Arc<Handles>, Status> {
        Ok(self.running(&mut *self.state.lock().await).await?.handles.clone())
    }

    pub async fn start_file_tool(&self, request: String) -> io::Result<Process> {
        let launch = Launch { stdout: Output::Stdout, stderr: Output::Stderr, ..Launch::default() };
        let command = self.spawn(vec![FILE_TOOL.into(), request], launch);
        self.container().await.map_err(io::Error::other)?.spawn(command, None).await
    }
}

/// Reads up to `most` bytes, or else to the end.
pub(crate) fn read(file: &File, most: Option<u32>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(most.map_or(u64::MAX, u64::from).min(MAX_READ_BYTES + 1)).read_to_end(&mut bytes)?;
    within_limit(bytes)
}

/// Leaves the file's position just after the line.
pub(crate) fn read_line(mut file: &File) -> io::Result<Vec<u8>> {
    let (mut reader, mut line) = (BufReader::new(file.take(MAX_READ_BYTES + 1)), Vec::new());
    reader.read_until(b'\n', &mut line)?;
    file.seek_relative(-(reader.buffer().len() as i64))?;
    within_limit(line)
}

fn within_limit(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if bytes.len() as u64 > MAX_READ_BYTES {
        let problem = "one read takes at most 100 MiB; read the file in parts";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    Ok(bytes)
}
