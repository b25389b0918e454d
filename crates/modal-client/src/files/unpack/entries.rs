//! Reads an archive's entries, in bounded memory and disk space.

use std::{
    cell::Cell,
    io::{self, BufRead, ErrorKind, Read},
    path::{Component, Path, PathBuf},
};

use flate2::bufread::GzDecoder;
use tar::{Archive, Entry, EntryType};

use super::{Unpacked, Unpacker, destination::Destination};
use crate::{Error, Result, files::spend, local::Staging};

/// What an entry takes on a disk at the least, so that empty ones are not free.
const BLOCK_BYTES: u64 = 4096;
/// Far more than the names and attributes of an entry take. They are held in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The entries' paths stay in memory until the end. This is enough for millions.
const MAX_PATH_BYTES: usize = 256 << 20;

/// Fails once it has read what is `left`.
struct Metered<'a, R> {
    inner: R,
    left: &'a Cell<u64>,
    /// Tells a broken archive from a file that cannot be written.
    has_failed: &'a Cell<bool>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.inner.read(buffer).and_then(|length| {
            let left = self.left.get().checked_sub(length as u64);
            self.left.set(left.ok_or_else(|| malformed("a header or its end never ends"))?);
            Ok(length)
        });
        result.inspect_err(|_| self.has_failed.set(true))
    }
}

pub(super) fn unpack(
    reader: &mut dyn BufRead,
    options: Unpacker,
    staging: Staging,
) -> Result<Unpacked> {
    let (root, mut allowance) = (options.root.clone(), options.max_bytes);
    let failed = Error::writing(&root);
    let (left, has_failed) = (&Cell::new(MAX_HEADER_BYTES), &Cell::new(false));
    let mut archive = Archive::new(Metered { inner: GzDecoder::new(reader), left, has_failed });
    archive.set_ignore_zeros(true);
    let mut destination = Destination::new(options, staging);
    let (mut unpacked, mut path_bytes) = (Unpacked::default(), 0);
    for entry in archive.entries().map_err(&failed)? {
        let mut entry = entry.map_err(&failed)?;
        let path = without_dots(&entry.path().map_err(&failed)?);
        let fatal = |cause| Error::writing(&root.join(&path))(cause);
        spend(&mut allowance, entry.size().max(BLOCK_BYTES)).map_err(fatal)?;
        path_bytes += path.as_os_str().len();
        if path_bytes > MAX_PATH_BYTES {
            return Err(failed(malformed("it has too many entries; download it in parts")));
        }
        left.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let saved = save(&mut entry, &path, &mut destination);
        destination.discard_staged();
        match saved {
            Ok(()) => {}
            Err(cause) if has_failed.get() || is_out_of_room(&cause) => return Err(fatal(cause)),
            Err(cause) => unpacked.failures.push((path.clone(), cause)),
        }
        io::copy(&mut entry, &mut io::sink()).map_err(fatal)?;
        left.set(MAX_HEADER_BYTES);
    }
    // The sender's verdict comes after the last file.
    let mut rest = Metered { inner: archive.into_inner().inner.into_inner(), left, has_failed };
    io::copy(&mut rest, &mut io::sink()).map_err(&failed)?;
    unpacked.failures.extend(destination.finish());
    Ok(unpacked)
}

fn save(entry: &mut Entry<'_, impl Read>, path: &Path, to: &mut Destination) -> io::Result<()> {
    let mode = entry.header().mode()? & 0o777;
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match entry.header().entry_type() {
        EntryType::Directory => to.directory(path, mode),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            to.file(path, mode, entry.size(), entry)
        }
        EntryType::Link => to.hard_link(path, mode, &without_dots(&target)),
        EntryType::Symlink => to.symlink(path, &target),
        _ => Ok(()),
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn malformed(problem: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the sandbox's archive is unusable: {problem}"))
}
