//! Reads and changes a volume's committed files, in the server or in the helper.
//!
//! A container's root can leave files of any owner and mode, which only the helper may touch.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::store::{DEFAULT_MODE, copy_with_holes, make_directories, relative, remove_tree};

pub(crate) const BLOCK_BYTES: u64 = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NewFile {
    pub path: String,
    pub mode: Option<u32>,
    /// The files that hold its content. Each starts [`BLOCK_BYTES`] after the one before.
    pub blocks: Vec<PathBuf>,
    /// Its length, which counts the zeros that the blocks leave out.
    pub size: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    /// Lists a directory. A file lists as itself.
    List {
        path: String,
        recursive: bool,
    },
    Open {
        path: String,
    },
    Put {
        files: Vec<NewFile>,
        may_overwrite: bool,
    },
    Remove {
        path: String,
        recursive: bool,
    },
    /// Copies files within the volume, as `cp` does.
    Copy {
        sources: Vec<String>,
        destination: String,
        recursive: bool,
    },
    MakeDirectory {
        path: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub path: String,
    /// With the bits that tell the file's type.
    pub mode: u32,
    pub mtime: i64,
    pub size: u64,
}

/// The entries that an action has listed, and the file that it has opened.
pub(crate) type Outcome = (Vec<Entry>, Vec<OwnedFd>);

/// The failures that clients tell apart. They keep their kind on the way from the helper.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(super) enum PathError {
    #[error("No such file or directory: {0}")]
    Missing(String),
    #[error("{0}: already exists")]
    Taken(String),
}

impl From<PathError> for io::Error {
    fn from(error: PathError) -> Self {
        match error {
            PathError::Missing(_) => Self::new(ErrorKind::NotFound, error),
            PathError::Taken(_) => Self::new(ErrorKind::AlreadyExists, error),
        }
    }
}

impl Action {
    pub fn run(self, root: &Path) -> io::Result<Outcome> {
        match self {
            Self::List { path, recursive } => {
                return Ok((list(root, &path, recursive)?, Vec::new()));
            }
            Self::Open { path } => return Ok((Vec::new(), vec![open(root, &path)?.into()])),
            Self::Put { files, may_overwrite } => put(root, &files, may_overwrite)?,
            Self::Remove { path, recursive } => remove(root, &path, recursive)?,
            Self::Copy { sources, destination, recursive } => {
                copy(root, &sources, &destination, recursive)?;
            }
            Self::MakeDirectory { path } => {
                // The extra name has the directory itself checked as a parent.
                let inside = resolve(root, &format!("{path}/any"))?;
                make_directories(inside.parent().unwrap_or(root))?;
            }
        }
        Ok(Outcome::default())
    }
}

fn list(root: &Path, path: &str, recursive: bool) -> io::Result<Vec<Entry>> {
    let (start, found) = existing(root, path)?;
    let walk = WalkDir::new(start).follow_root_links(false).sort_by_file_name();
    let deepest = if recursive { usize::MAX } else { 1 };
    let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
        let entry = entry?;
        let path = entry.path().strip_prefix(root).unwrap_or(root).to_string_lossy().into();
        let found = entry.metadata()?;
        Ok(Entry { path, mode: found.mode(), mtime: found.mtime(), size: found.len() })
    };
    walk.min_depth(found.is_dir().into()).max_depth(deepest).into_iter().map(describe).collect()
}

fn open(root: &Path, path: &str) -> io::Result<File> {
    match existing(root, path)? {
        (file, found) if found.is_file() => File::open(file),
        _ => Err(io::Error::other(format!("{path} is not a regular file"))),
    }
}

fn put(root: &Path, files: &[NewFile], may_overwrite: bool) -> io::Result<()> {
    if let Some(file) = files.iter().find(|it| !may_overwrite && existing(root, &it.path).is_ok()) {
        return Err(PathError::Taken(file.path.clone()).into());
    }
    files.iter().try_for_each(|file| file.write(root))
}

fn remove(root: &Path, path: &str, recursive: bool) -> io::Result<()> {
    match existing(root, path)? {
        (target, _) if target == root => {
            Err(io::Error::other("the root of a volume cannot be removed"))
        }
        (target, found) if !found.is_dir() => fs::remove_file(target),
        (target, _) if recursive => remove_tree(&target),
        _ => Err(needs_recursion(path)),
    }
}

fn copy(root: &Path, sources: &[String], destination: &str, recursive: bool) -> io::Result<()> {
    let is_directory = existing(root, destination).is_ok_and(|(_, found)| found.is_dir());
    let goes_inside = is_directory || destination.ends_with('/') || sources.len() > 1;
    for source in sources {
        let (from, found) = existing(root, source)?;
        if found.is_dir() && !recursive {
            return Err(needs_recursion(source));
        }
        let name = from.file_name().filter(|_| goes_inside).unwrap_or_default();
        copy_tree(root, &from, &Path::new(destination).join(name))?;
    }
    Ok(())
}

impl NewFile {
    /// Writes the file, and never in place, since sandboxes' views share the old file.
    fn write(&self, root: &Path) -> io::Result<()> {
        let target = resolve(root, &self.path)?;
        let file = NamedTempFile::new_in(root)?;
        for (index, block) in (0..).zip(&self.blocks) {
            copy_with_holes(&File::open(block)?, file.as_file(), index * BLOCK_BYTES)?;
        }
        self.size.map_or(Ok(()), |size| file.as_file().set_len(size))?;
        file.as_file()
            .set_permissions(Permissions::from_mode(self.mode.unwrap_or(DEFAULT_MODE) & 0o777))?;
        target.parent().map_or(Ok(()), make_directories)?;
        Ok(file.persist(target).map(drop)?)
    }
}

fn copy_tree(root: &Path, from: &Path, to: &Path) -> io::Result<()> {
    // Listed first, so that a copy into the source itself comes to an end.
    let entries: Vec<_> =
        WalkDir::new(from).follow_root_links(false).into_iter().collect::<Result<_, _>>()?;
    for entry in entries {
        let path =
            to.join(entry.path().strip_prefix(from).unwrap_or(from)).to_string_lossy().into_owned();
        let (kind, target) = (entry.file_type(), resolve(root, &path)?);
        if kind.is_file() {
            let mode = Some(entry.metadata()?.mode());
            NewFile { path, mode, blocks: vec![entry.into_path()], size: None }.write(root)?;
        } else if kind.is_dir() {
            make_directories(&target)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(entry.path())?, target)?;
        }
    }
    Ok(())
}

fn existing(root: &Path, path: &str) -> io::Result<(PathBuf, Metadata)> {
    let resolved = resolve(root, path)?;
    let missing = |_| PathError::Missing(path.into()).into();
    fs::symlink_metadata(&resolved).map(|found| (resolved, found)).map_err(missing)
}

fn needs_recursion(path: &str) -> io::Error {
    io::Error::other(format!("{path} is a directory; use the recursive option"))
}

/// Finds a path in a volume. It follows no link, since a sandbox can leave one that leads out.
fn resolve(root: &Path, path: &str) -> io::Result<PathBuf> {
    let resolved = root.join(relative(path)?);
    let mut parents = resolved.ancestors().skip(1).take_while(|parent| parent.starts_with(root));
    if parents.any(|parent| fs::symlink_metadata(parent).is_ok_and(|found| !found.is_dir())) {
        return Err(io::Error::new(
            io::ErrorKind::NotADirectory,
            format!("{path}: a parent is not a directory"),
        ));
    }
    Ok(resolved)
}
