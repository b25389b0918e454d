//! One stream of a script's output, in bounded memory.
//!
//! The SDK collects a stream up to its end, which a process in the background can put off. This
//! stops at the mark that `shell.sh` prints when the script exits.

use memchr::memmem;
use modal_client::{ChildOutput, Container, Error, Operation};

/// How much of each end of a long stream is shown.
const SHOWN_BYTES: usize = 16 << 10;
/// How much of a long stream is saved in the box.
const SAVED_BYTES: usize = 8 << 20;

pub(super) struct Transcript {
    /// The text that ends the stream, and is not part of it.
    mark: String,
    is_complete: bool,
    start: Vec<u8>,
    /// The latest bytes, in which the mark is looked for.
    end: Vec<u8>,
    length: usize,
}

impl Transcript {
    pub fn new(mark: String) -> Self {
        Self { mark, is_complete: false, start: Vec::new(), end: Vec::new(), length: 0 }
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Reads up to the mark, or else to the end.
    pub async fn record(&mut self, stream: Option<ChildOutput>) -> Result<(), Error> {
        let Some(mut stream) = stream else { return Ok(()) };
        while !self.is_complete {
            match stream.chunk().await {
                Ok(Some(chunk)) => self.push(&chunk),
                // The command's outcome reports a timeout.
                Ok(None) | Err(Error::DeadlineExceeded { operation: Operation::Exec, .. }) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The text. A long stream loses its middle, and is saved at `path`.
    pub async fn into_text(self, container: &Container, path: String) -> String {
        if self.length <= 2 * SHOWN_BYTES {
            return String::from_utf8_lossy(&self.start).into_owned();
        }
        let (head, tail) = self.ends();
        let cut = self.length - head.len() - tail.len();
        let [head, tail] = [head, tail].map(|end| String::from_utf8_lossy(end).into_owned());
        let is_whole = self.start.len() == self.length;
        let rest = match container.files().write(&path, self.start).await {
            Ok(()) if is_whole => format!("all of the output is in {path}"),
            Ok(()) => format!(
                "the first {} MiB are in {path}; to keep more, redirect the output to a file",
                SAVED_BYTES >> 20
            ),
            Err(error) => format!("they could not be saved: {error:#}"),
        };
        format!("{head}\n[{cut} bytes were cut here; {rest}]\n{tail}")
    }

    fn push(&mut self, chunk: &[u8]) {
        self.start.extend_from_slice(&chunk[..chunk.len().min(SAVED_BYTES - self.start.len())]);
        self.length += chunk.len();
        let searched = self.end.len().saturating_sub(self.mark.len());
        self.end.extend_from_slice(chunk);
        if let Some(found) = memmem::find(&self.end[searched..], self.mark.as_bytes()) {
            self.length -= self.end.len() - searched - found;
            self.start.truncate(self.length);
            self.end.truncate(searched + found);
            self.is_complete = true;
        } else if self.end.len() > 4 * SHOWN_BYTES {
            self.end.drain(..self.end.len() - 2 * SHOWN_BYTES);
        }
    }

    /// The two ends of a long stream, cut between characters.
    fn ends(&self) -> (&[u8], &[u8]) {
        let inside_char =
            |bytes: &[u8]| bytes.iter().take(3).take_while(|it| **it >> 6 == 2).count();
        let head = &self.start[..SHOWN_BYTES + inside_char(&self.start[SHOWN_BYTES..])];
        let tail = &self.end[self.end.len() - SHOWN_BYTES.min(self.length - head.len())..];
        (head, &tail[inside_char(tail)..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(stream: &[u8], chunk_size: usize) -> Transcript {
        let mut transcript = Transcript::new("<mark>".into());
        for chunk in stream.chunks(chunk_size) {
            if !transcript.is_complete {
                transcript.push(chunk);
            }
        }
        transcript
    }

    #[test]
    fn the_mark_is_found_however_it_is_split() {
        for size in 1..20 {
            let transcript = recorded(b"a<mar<mark>from the background", size);
            assert!(transcript.is_complete);
            assert_eq!((&*transcript.start, transcript.length), (&b"a<mar"[..], 5));
        }
    }

    #[test]
    fn fuzz_streams() {
        crate::fuzz::check(&["a<mark>b"], &["<", "<mark", "mark>", "<mark>"], |text| {
            let stream = crate::fuzz::bytes(text);
            let end = memmem::find(&stream, b"<mark>");
            let transcript = recorded(&stream, text.len() % 7 + 1);
            assert_eq!(transcript.start, stream[..end.unwrap_or(stream.len())]);
            transcript.is_complete
        });
    }

    #[test]
    fn a_long_stream_keeps_whole_characters_at_both_ends_in_bounded_memory() {
        for count in [2 * SHOWN_BYTES / 3 + 1, SAVED_BYTES / 2] {
            let transcript = recorded(format!("{}z<mark>", "€".repeat(count)).as_bytes(), 5000);
            let (head, tail) = transcript.ends();
            assert!(str::from_utf8(head).is_ok() && str::from_utf8(tail).unwrap().ends_with("€z"));
            assert!(head.len() + tail.len() <= transcript.length);
            assert_eq!(transcript.length, count * 3 + 1);
            assert!(
                transcript.start.len() <= SAVED_BYTES && transcript.end.len() < 5 * SHOWN_BYTES
            );
        }
    }
}
