//! Output as text, with no character split in two.

use std::io;

use super::Spool;

impl Spool {
    /// Waits for text at `offset`, and also returns where it ends. `None` is the end.
    pub async fn read_text(&self, mut offset: u64) -> io::Result<Option<(String, u64)>> {
        let (mut bytes, mut notice) = (Vec::new(), String::new());
        while let Some(chunk) = self.read(offset).await? {
            if chunk.offset > offset {
                notice = dropped_notice(chunk.offset - offset);
            }
            bytes.extend_from_slice(&chunk.data);
            offset = chunk.end();
            let whole = whole_characters(&bytes);
            if whole > 0 {
                offset -= (bytes.len() - whole) as u64;
                bytes.truncate(whole);
                break;
            }
        }
        Ok((!bytes.is_empty()).then(|| (notice + &String::from_utf8_lossy(&bytes), offset)))
    }
}

/// The line that stands in for text that is no longer kept.
pub(crate) fn dropped_notice(bytes: u64) -> String {
    format!("[modal-fake-server no longer keeps {bytes} bytes of output here]\n")
}

/// The length of `bytes` without a character that is cut short at their end.
pub(super) fn whole_characters(bytes: &[u8]) -> usize {
    let tail = &bytes[bytes.len().saturating_sub(3)..];
    bytes.len() - tail.utf8_chunks().last().map_or(0, |last| last.invalid().len())
}
