//! Access to a volume's committed files from outside any sandbox.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use modal_proto::api::{FileEntry, file_entry::FileType};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::{Volume, resolve};
use crate::{
    storage::{blocking, mount::DEFAULT_MODE},
    store::{copy_with_holes, make_directories, remove_tree},
};

pub(crate) const BLOCK_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(crate) struct NewFile {
    pub path: String,
    pub mode: Option<u32>,
    /// The files that hold its content. Each starts [`BLOCK_BYTES`] after the one before.
    pub blocks: Vec<PathBuf>,
    /// Its length, which counts the zeros that the blocks leave out.
    pub size: Option<u64>,
}

impl Volume {
    /// Lists a directory. A file lists as itself.
    pub async fn list(&self, path: String, recursive: bool) -> io::Result<Vec<FileEntry>> {
        self.with_root(move |root| {
            let (start, found) = existing(root, &path)?;
            let walk = WalkDir::new(start).follow_root_links(false).sort_by_file_name();
            let walk = walk.min_depth(found.is_dir().into()).max_depth(if recursive {
                usize::MAX
            } else {
                1
            });
            let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
                let entry = entry?;
                Ok(describe(entry.path().strip_prefix(root).unwrap_or(root), &entry.metadata()?))
            };
            walk.into_iter().map(describe).collect()
        })
        .await
    }

    pub async fn open(&self, path: String) -> io::Result<File> {
        self.with_root(move |root| match existing(root, &path)? {
            (file, found) if found.is_file() => File::open(file),
            _ => Err(io::Error::other(format!("{path} is not a regular file"))),
        })
        .await
    }

    pub async fn put(&self, files: Vec<NewFile>, may_overwrite: bool) -> io::Result<()> {
        self.with_root(move |root| {
            if let Some(file) =
                files.iter().find(|it| !may_overwrite && existing(root, &it.path).is_ok())
            {
                return Err(io::Error::new(
                    ErrorKind::AlreadyExists,
                    format!("{}: already exists", file.path),
                ));
            }
            files.iter().try_for_each(|file| file.write(root))
        })
        .await
    }

    pub async fn remove(&self, path: String, recursive: bool) -> io::Result<()> {
        self.with_root(move |root| match existing(root, &path)? {
            (target, _) if target == root => {
                Err(io::Error::other("the root of a volume cannot be removed"))
            }
            (target, found) if !found.is_dir() => fs::remove_file(target),
            (target, _) if recursive => remove_tree(&target),
            _ => Err(needs_recursion(&path)),
        })
        .await
    }

    /// Copies files within the volume, as `cp` does.
    pub async fn copy(
        &self,
        sources: Vec<String>,
        destination: String,
        recursive: bool,
    ) -> io::Result<()> {
        self.with_root(move |root| {
            let is_directory = existing(root, &destination).is_ok_and(|(_, found)| found.is_dir());
            let goes_inside = is_directory || destination.ends_with('/') || sources.len() > 1;
            for source in &sources {
                let (from, found) = existing(root, source)?;
                if found.is_dir() && !recursive {
                    return Err(needs_recursion(source));
                }
                let name = from.file_name().filter(|_| goes_inside).unwrap_or_default();
                copy_tree(root, &from, &Path::new(&destination).join(name))?;
            }
            Ok(())
        })
        .await
    }

    async fn with_root<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let root = self.root.clone().lock_owned().await;
        blocking(move || work(&root.path)).await
    }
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
    let missing =
        |_| io::Error::new(ErrorKind::NotFound, format!("No such file or directory: {path}"));
    fs::symlink_metadata(&resolved).map(|found| (resolved, found)).map_err(missing)
}

fn needs_recursion(path: &str) -> io::Error {
    io::Error::other(format!("{path} is a directory; use the recursive option"))
}

fn describe(path: &Path, found: &Metadata) -> FileEntry {
    let kind = match found.file_type() {
        kind if kind.is_dir() => FileType::Directory,
        kind if kind.is_symlink() => FileType::Symlink,
        kind if kind.is_fifo() => FileType::Fifo,
        kind if kind.is_socket() => FileType::Socket,
        _ => FileType::File,
    };
    let (path, mtime) =
        (path.to_string_lossy().into(), found.mtime().try_into().unwrap_or_default());
    FileEntry { path, r#type: kind.into(), mtime, size: found.len() }
}
