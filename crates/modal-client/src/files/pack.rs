//! Packs local files into a tar archive.

use std::{
    ffi::OsString,
    fmt,
    io::{self, ErrorKind, Read, Write},
    path::{Component, Path, PathBuf},
};

use tar::{Builder, EntryType, Header};

use super::FileKind;
use crate::local::{self, Directory, Opened};

/// The room for a name in a tar header.
const SHORT_NAME_BYTES: usize = 100;

/// Writes a tar archive of files below one directory. Its calls block.
///
/// It packs what a path holds at that moment and follows no link, so a tree that changes meanwhile
/// cannot make it read outside the directory or wait on a FIFO. Entries belong to root and carry no
/// time, so the same files give the same bytes.
///
/// ```
/// let mut packer = modal_client::Packer::new("src", Vec::new())?;
/// assert!(packer.add("lib.rs")?.is_some());
/// assert!(packer.add("absent.rs")?.is_none());
/// let archive: Vec<u8> = packer.finish()?;
/// # std::io::Result::Ok(())
/// ```
pub struct Packer<W: Write> {
    archive: Archive<W>,
    root: Directory,
    /// The directories that lead to the last path, which the next is likely to share.
    entered: Vec<(OsString, Directory)>,
    map_mode: fn(u32) -> u32,
}

/// What [`Packer::add`] put into the archive.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packed {
    /// A file, a link or a directory.
    pub kind: FileKind,
    /// Its permission bits.
    pub mode: u32,
    /// The size of a file, and otherwise 0.
    pub size: u64,
    /// Where a link points.
    pub link_target: Option<PathBuf>,
}

impl<W: Write> Packer<W> {
    /// An empty archive, which is written to `output`.
    pub fn new(root: impl AsRef<Path>, output: W) -> io::Result<Self> {
        let root = Directory::open(root.as_ref())?;
        Ok(Self { archive: Archive::new(output), root, entered: Vec::new(), map_mode: |mode| mode })
    }

    /// Changes the permission bits with which files and directories are packed.
    #[must_use]
    pub fn map_modes(self, map_mode: fn(u32) -> u32) -> Self {
        Self { map_mode, ..self }
    }

    /// Adds a file, a link, or a directory without its contents. `path` is relative to the root.
    ///
    /// This is `None`, and nothing is written, if the path is gone, lies behind a link, or is a
    /// FIFO, a socket or a device. After an error the archive is unusable.
    pub fn add(&mut self, path: impl AsRef<Path>) -> io::Result<Option<Packed>> {
        self.add_observed(path, |_| {})
    }

    /// Like [`add`](Self::add), and shows `observe` the bytes of a file as they are packed.
    pub fn add_observed(
        &mut self,
        path: impl AsRef<Path>,
        observe: impl FnMut(&[u8]),
    ) -> io::Result<Option<Packed>> {
        let parts = parts(path.as_ref())?;
        let Some(opened) = self.open(&parts)? else { return Ok(None) };
        let (kind, mode, size, link_target) = match &opened {
            Opened::File(_, metadata) => {
                (FileKind::File, (self.map_mode)(local::mode(metadata)), metadata.len(), None)
            }
            Opened::Directory(mode) => (FileKind::Directory, (self.map_mode)(*mode), 0, None),
            Opened::Link(target) => (FileKind::Symlink, 0o777, 0, Some(target.clone())),
        };
        let packed = Packed { kind, mode, size, link_target };
        let name = parts.join("/".as_ref());
        match opened {
            Opened::File(file, _) => {
                self.archive.append(&name, &packed, Observed(file, observe))?
            }
            _ => self.archive.append(&name, &packed, io::empty())?,
        }
        Ok(Some(packed))
    }

    /// Adds a file that is not on the disk.
    pub fn add_bytes(&mut self, name: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> io::Result<()> {
        self.archive.append_bytes(name.as_ref(), mode, bytes)
    }

    /// Ends the archive, and gives the writer back.
    pub fn finish(self) -> io::Result<W> {
        self.archive.finish()
    }

    fn open(&mut self, parts: &[OsString]) -> io::Result<Option<Opened>> {
        let Some((name, parents)) = parts.split_last() else { return Ok(None) };
        let shared = self.entered.iter().zip(parents).take_while(|((old, _), new)| old == *new);
        self.entered.truncate(shared.count());
        for parent in &parents[self.entered.len()..] {
            let Some(directory) = self.innermost().enter(parent)? else { return Ok(None) };
            self.entered.push((parent.clone(), directory));
        }
        self.innermost().entry(name)
    }

    fn innermost(&self) -> &Directory {
        self.entered.last().map_or(&self.root, |(_, directory)| directory)
    }
}

impl<W: Write> fmt::Debug for Packer<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packer").finish_non_exhaustive()
    }
}

/// The tar format, as GNU tar and BusyBox read it.
pub(super) struct Archive<W: Write>(Builder<W>);

impl<W: Write> Archive<W> {
    pub fn new(output: W) -> Self {
        Self(Builder::new(output))
    }

    pub fn append_bytes(&mut self, name: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
        let size = bytes.len() as u64;
        let packed = Packed { kind: FileKind::File, mode, size, link_target: None };
        self.append(&parts(name)?.join("/".as_ref()), &packed, bytes)
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner()
    }

    // The `tar` crate can write long names too, but it tidies the targets of links.
    fn append(&mut self, name: &OsString, packed: &Packed, contents: impl Read) -> io::Result<()> {
        let name = name.as_encoded_bytes();
        let target = packed.link_target.as_deref().unwrap_or("".as_ref());
        let target = target.as_os_str().as_encoded_bytes();
        for (text, kind) in [(name, EntryType::GNULongName), (target, EntryType::GNULongLink)] {
            if text.len() >= SHORT_NAME_BYTES {
                let header = header(kind, 0o644, text.len() as u64 + 1, b"././@LongLink", b"");
                self.0.append(&header, text.chain(&[0][..]))?;
            }
        }
        let kind = match packed.kind {
            FileKind::Directory => EntryType::Directory,
            FileKind::Symlink => EntryType::Symlink,
            FileKind::File | FileKind::Other => EntryType::Regular,
        };
        let mut contents = contents.take(packed.size);
        self.0.append(&header(kind, packed.mode, packed.size, name, target), &mut contents)?;
        if contents.limit() > 0 {
            return Err(io::Error::other("it shrank while it was read; try again"));
        }
        Ok(())
    }
}

fn header(kind: EntryType, mode: u32, size: u64, name: &[u8], target: &[u8]) -> Header {
    let mut header = Header::new_gnu();
    let field = |text: &[u8]| std::array::from_fn(|at| text.get(at).copied().unwrap_or_default());
    header.as_old_mut().name = field(name);
    header.as_old_mut().linkname = field(target);
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    header
}

fn parts(path: &Path) -> io::Result<Vec<OsString>> {
    let part = |part| match part {
        Component::Normal(name) => Ok(name.to_owned()),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "the path does not lie below the root")),
    };
    path.components().filter(|part| *part != Component::CurDir).map(part).collect()
}

struct Observed<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8])> Read for Observed<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| (self.1)(&buffer[..length]))
    }
}
