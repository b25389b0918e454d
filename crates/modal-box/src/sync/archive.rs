//! Packs changes for `sync.sh`: a line of sizes, then lists and a tar archive in one gzip stream.

use std::{
    io::{self, BufWriter, Write},
    mem,
    os::unix::ffi::OsStrExt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use modal_client::Packer;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::Sender;

use super::{
    Latch, Tree,
    changes::Changes,
    content::{self, DIRECTORY, LINK},
    ledger::PathRecord,
    script::path_list,
    tree::{RelativePath, as_path},
};

pub(super) const PIECES_IN_FLIGHT: usize = 8;
const PIECE_BYTES: usize = 256 << 10;

/// A part of the stream, for one write.
pub(super) struct Piece {
    pub bytes: Vec<u8>,
    /// How many bytes of files have been read so far.
    pub packed: u64,
    pub is_last: bool,
}

/// What an archive held.
pub(super) struct Sent {
    /// It lacks each path that has stopped being a file or a link since the scan.
    pub records: Vec<(RelativePath, PathRecord)>,
    /// What the script will report, unless something else in the sandbox writes to these paths.
    pub checksum: String,
    /// Whether every file of the scan was still there to be sent.
    pub is_complete: bool,
}

/// Sends the stream in pieces. If it is incomplete, it keeps `latch` shut. This blocks.
pub(super) fn pack(
    tree: &Tree,
    changes: &Changes,
    latch: Option<&Latch>,
    sender: Sender<Piece>,
) -> Result<Sent> {
    let Changes { files, links, directories, keeps_size, .. } = changes;
    let parents = changes.parents();
    let lists = Vec::from_iter([&parents[..]].into_iter().chain(changes.lists()).map(path_list));
    let packed = AtomicU64::new(0);
    let mut pieces = Pieces { sender, bytes: Vec::new(), packed: &packed };
    let written = files.len() + links.len() + directories.len();
    write!(pieces, "{keeps_size} {} {written}", files.len())?;
    for list in &lists {
        write!(pieces, " {}", list.len())?;
    }
    writeln!(pieces)?;

    let gzip = GzEncoder::new(pieces, Compression::new(2));
    let mut output = BufWriter::with_capacity(PIECE_BYTES, gzip);
    output.write_all(&lists.concat())?;
    output.write_all(b"end\n")?;
    let mut packer = Packer::new(&tree.root, output)?;
    let (mut records, mut description) = (Vec::new(), Description::default());
    for path in files.iter().chain(links) {
        let count = |bytes| _ = packed.fetch_add(bytes as u64, Relaxed);
        let added = content::pack(&mut packer, as_path(path), count)
            .with_context(|| format!("cannot send {}", as_path(path).display()))?;
        let Some((content, target)) = added.filter(|(it, _)| it.mode != DIRECTORY) else {
            continue;
        };
        if content.mode == LINK {
            description.add_link(target.unwrap_or_default().as_os_str().as_bytes());
        } else {
            description.add_file(content)?;
        }
        let fingerprint = tree.confirmed_fingerprint(path);
        records.push((path.clone(), PathRecord { content: Some(content), fingerprint }));
    }
    let is_complete = records.len() == files.len() + links.len();
    if let Some(latch) = latch.filter(|_| !is_complete) {
        packer.add_bytes(latch.mark_of_incomplete_archive(), 0o644, b"")?;
    }
    let gzip = packer.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    gzip.finish()?.send(true)?;
    Ok(Sent { records, checksum: description.checksum(directories.len()), is_complete })
}

/// What `describe_written` in `sync.sh` should print.
#[derive(Default)]
struct Description {
    modes: Vec<u8>,
    digests: Vec<u8>,
    targets: Vec<u8>,
}

impl Description {
    fn add_file(&mut self, content: content::Content) -> io::Result<()> {
        writeln!(self.modes, "{:x}", content.mode)?;
        writeln!(self.digests, "{:032x}", content.digest)
    }

    fn add_link(&mut self, target: &[u8]) {
        self.modes.extend(b"a\n");
        self.targets.extend(target.iter().chain(b"\n"));
    }

    fn checksum(self, directories: usize) -> String {
        let parts = [self.modes, b"4\n".repeat(directories), self.digests, self.targets];
        hex::encode(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize())
    }
}

struct Pieces<'a> {
    sender: Sender<Piece>,
    bytes: Vec<u8>,
    packed: &'a AtomicU64,
}

impl Pieces<'_> {
    fn send(&mut self, is_last: bool) -> io::Result<()> {
        let (bytes, packed) = (mem::take(&mut self.bytes), self.packed.load(Relaxed));
        let sent = self.sender.blocking_send(Piece { bytes, packed, is_last });
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() >= PIECE_BYTES {
            self.send(false)?;
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
