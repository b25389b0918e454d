//! A finished command's collected output.

use std::{borrow::Cow, fmt, ops::Deref};

use futures_util::{StreamExt, stream};

use super::{ChildOutput, Outcome, exec::lost_sandbox};
use crate::{Error, Operation, Result, SandboxEnd};

/// How a command ended and what it wrote. After a timeout or a lost sandbox, that is what had
/// arrived by then.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// How it ended.
    pub outcome: Outcome,
    /// Its stdout.
    pub stdout: Captured,
    /// Its stderr.
    pub stderr: Captured,
    /// The lengths of the runs in which the two arrived, by turns, stdout first.
    turns: Vec<usize>,
}

impl Output {
    /// Whether the command exited with 0.
    pub fn success(&self) -> bool {
        self.outcome.success()
    }

    /// Both streams, in the order in which they arrived.
    ///
    /// They travel apart, so writes close in time can change places.
    /// [`merge_stderr`](super::Command::merge_stderr) keeps the exact order.
    pub fn combined(&self) -> Captured {
        let mut rest = [&self.stdout[..], &self.stderr[..]];
        let mut bytes = Vec::with_capacity(self.stdout.len() + self.stderr.len());
        for (turn, &length) in self.turns.iter().enumerate() {
            bytes.extend_from_slice(rest[turn % 2].split_off(..length).unwrap_or_default());
        }
        Captured { bytes, cut_bytes: self.stdout.cut_bytes + self.stderr.cut_bytes }
    }
}

/// The bytes of one stream. It dereferences to `[u8]`, and compares with strings and bytes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Captured {
    bytes: Vec<u8>,
    cut_bytes: u64,
}

impl Captured {
    /// The bytes as text, with U+FFFD for whatever is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    /// Whether the stream was longer than [`max_output`](super::Command::max_output).
    pub fn is_cut(&self) -> bool {
        self.cut_bytes > 0
    }

    /// How many bytes are missing from the end.
    pub fn cut_bytes(&self) -> u64 {
        self.cut_bytes
    }

    /// The bytes, without copying them.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

impl Deref for Captured {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<&T> for Captured {
    fn eq(&self, other: &&T) -> bool {
        !self.is_cut() && self.bytes == other.as_ref()
    }
}

/// The text, and a last line that says so if it was cut.
impl fmt::Display for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())?;
        if self.is_cut() {
            write!(f, "\n[{} more bytes were cut]", self.cut_bytes)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

/// Lives outside the future that fills it, so that a timeout keeps what has arrived.
pub(super) struct Collector {
    streams: [Captured; 2],
    turns: Vec<usize>,
    max_bytes: usize,
}

impl Collector {
    pub fn new(max_bytes: usize) -> Self {
        Self { streams: Default::default(), turns: vec![0], max_bytes }
    }

    /// Reads both streams to their end. Returns how the sandbox ended, if that cut one short.
    pub async fn collect(
        &mut self,
        stdout: Option<ChildOutput>,
        stderr: Option<ChildOutput>,
    ) -> Result<Option<SandboxEnd>> {
        let mut readers = [stdout, stderr];
        let mut lost = None;
        let [stdout, stderr] = readers.each_mut().map(chunks);
        let mut both =
            stream::select(stdout.map(|chunk| (0, chunk)), stderr.map(|chunk| (1, chunk)));
        while let Some((index, chunk)) = both.next().await {
            match chunk {
                Ok(chunk) => self.push(index, &chunk),
                // The command's outcome reports it.
                Err(Error::DeadlineExceeded { operation: Operation::Exec, .. }) => {}
                Err(error) => lost = Some(lost_sandbox(error)?),
            }
        }
        Ok(lost)
    }

    pub fn finish(self, outcome: Outcome) -> Output {
        let [stdout, stderr] = self.streams;
        Output { outcome, stdout, stderr, turns: self.turns }
    }

    fn push(&mut self, index: usize, chunk: &[u8]) {
        let stream = &mut self.streams[index];
        let kept = chunk.len().min(self.max_bytes - stream.bytes.len());
        stream.bytes.extend_from_slice(&chunk[..kept]);
        stream.cut_bytes += (chunk.len() - kept) as u64;
        let is_same_turn = (self.turns.len() - 1) % 2 == index;
        match self.turns.last_mut() {
            Some(length) if is_same_turn || kept == 0 => *length += kept,
            _ => self.turns.push(kept),
        }
    }
}

/// A reader's chunks, up to and including its first error.
fn chunks(reader: &mut Option<ChildOutput>) -> impl stream::Stream<Item = Result<bytes::Bytes>> {
    stream::poll_fn(|cx| {
        let chunk = reader.as_mut().map_or(None.into(), |reader| reader.poll_chunk(cx));
        if let std::task::Poll::Ready(Some(Err(_))) = chunk {
            *reader = None;
        }
        chunk
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_arrival_survives_the_cap() {
        let mut collector = Collector::new(4);
        for (index, chunk) in
            [(1, "E"), (0, "ab"), (0, "c"), (1, "F"), (0, "def"), (1, "G"), (0, "g")]
        {
            collector.push(index, chunk.as_bytes());
        }
        let output = collector.finish(Outcome::Exited(0));
        assert_eq!((&*output.stdout, output.stdout.cut_bytes()), (&b"abcd"[..], 3));
        assert_eq!(output.stderr, "EFG");
        assert_ne!(output.stdout, "abcd");
        assert_eq!(output.combined().to_string(), "EabcFdG\n[3 more bytes were cut]");
    }
}
