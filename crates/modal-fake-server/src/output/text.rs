//! Output as text, with no character split in two.

use std::io;

use super::Spool;
use crate::clock::Time;

impl Spool {
    /// Waits for text at `offset`, and also returns where it ends. `None` is the end.
    pub async fn read_text(&self, mut offset: u64) -> io::Result<Option<(String, u64)>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.read(offset).await? {
            bytes.extend_from_slice(&chunk.data);
            offset = chunk.end();
            let unfinished = bytes.utf8_chunks().last().map_or(0, |last| last.invalid().len());
            if unfinished < bytes.len() {
                bytes.truncate(bytes.len() - unfinished);
                offset -= unfinished as u64;
                break;
            }
        }
        Ok((!bytes.is_empty()).then(|| (String::from_utf8_lossy(&bytes).into(), offset)))
    }

    /// The lines that are kept now, each with the time at which it was completed.
    pub fn lines(&self) -> io::Result<Vec<(String, Time)>> {
        let (mut lines, mut line, mut offset, mut time) = (Vec::new(), Vec::new(), 0, Time::ZERO);
        while let Some(chunk) = self.peek(offset)? {
            (offset, time) = (chunk.end(), chunk.written_at);
            for part in chunk.data.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(part);
                if part.ends_with(b"\n") {
                    lines.push((String::from_utf8_lossy(&std::mem::take(&mut line)).into(), time));
                }
            }
        }
        lines.extend((!line.is_empty()).then(|| (String::from_utf8_lossy(&line).into(), time)));
        Ok(lines)
    }
}
