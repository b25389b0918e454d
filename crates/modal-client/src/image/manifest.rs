//! Lists local files with the hashes by which Modal stores them.

use std::{
    fs::File,
    hash::{Hash, Hasher},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::{
    Error, Result,
    local::{self, Patterns},
};

/// The most files in one mount, since all of their names go into one request.
const MAX_FILES: usize = 250_000;

/// A local file or directory, and where it goes in an image.
#[derive(Debug, Clone, Hash)]
pub(super) struct LocalFiles {
    local: PathBuf,
    pub remote: String,
    pub is_dir: bool,
    pub ignore: Vec<String>,
}

#[derive(Hash)]
pub(super) struct Manifest(pub Vec<ManifestEntry>);

#[derive(Clone)]
pub(super) struct ManifestEntry {
    pub local: PathBuf,
    pub remote: String,
    pub mode: u32,
    pub size: u64,
    pub sha256: [u8; 32],
}

/// Where the content came from makes no difference to an image.
impl Hash for ManifestEntry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.remote, self.mode, self.sha256).hash(state);
    }
}

impl LocalFiles {
    pub fn new(local: PathBuf, remote: String, is_dir: bool) -> Self {
        Self { local, remote, is_dir, ignore: Vec::new() }
    }

    /// Lists and hashes the files. It blocks while it reads them.
    pub fn scan(&self) -> Result<Manifest> {
        let Self { local, remote, .. } = self;
        if self.is_dir {
            let (all, ignored) = (Patterns::new(["**"])?, Patterns::new(&self.ignore)?);
            return Manifest::of_dir(local, remote, &all, &ignored);
        }
        if !local.metadata().map_err(Error::reading(local))?.is_file() {
            let problem = format!("{} is not a plain file; is it a directory?", local.display());
            return Err(Error::invalid("image", problem));
        }
        let remote = match local.file_name() {
            Some(name) if remote.ends_with('/') => below(remote, name.as_ref())?,
            _ => remote.clone(),
        };
        Ok(Manifest(vec![ManifestEntry::read(local, remote)?]))
    }
}

impl Manifest {
    /// Lists a directory. Modal's mounts hold only plain files, so a link is sent as its target.
    pub fn of_dir(
        root: &Path,
        remote: &str,
        wanted: &Patterns,
        ignored: &Patterns,
    ) -> Result<Self> {
        let real_root = root.canonicalize().map_err(Error::reading(root))?;
        let mut chosen = Vec::new();
        for found in local::walk(root, true, |name| wanted.touches(name) && !ignored.covers(name))?
        {
            let found = match found {
                // A link to nowhere, or a file that has just been deleted.
                Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => continue,
                found => found?,
            };
            let name = local::relative(root, found.path());
            if !found.file_type().is_file() || !wanted.matches(name) || ignored.matches(name) {
                continue;
            }
            if chosen.len() == MAX_FILES {
                let problem = format!("{} has over {MAX_FILES} files; ignore some", root.display());
                return Err(Error::invalid("image", problem));
            }
            chosen.push((below(remote, name)?, found.into_path()));
        }
        let entries = chosen.iter().map(|(remote, path)| {
            let real = path.canonicalize().map_err(Error::reading(path))?;
            if !real.starts_with(&real_root) {
                let problem = format!(
                    "a link makes {} a file outside {}; ignore it, or add its target by itself",
                    path.display(),
                    root.display()
                );
                return Err(Error::invalid("image", problem));
            }
            ManifestEntry::read(path, remote.clone())
        });
        entries.collect::<Result<_>>().map(Self)
    }
}

impl ManifestEntry {
    fn read(path: &Path, remote: String) -> Result<Self> {
        let read = || {
            let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
            let mode = local::mode(&file.get_ref().metadata()?);
            let (mut sha256, mut size) = (Sha256::new(), 0);
            while let chunk @ [_, ..] = file.fill_buf()? {
                sha256.update(chunk);
                let length = chunk.len();
                size += length as u64;
                file.consume(length);
            }
            Ok(Self { local: path.into(), remote, mode, size, sha256: sha256.finalize().into() })
        };
        read().map_err(Error::reading(path))
    }
}

fn below(remote: &str, name: &Path) -> Result<String> {
    let parts: Option<Vec<_>> = name.iter().map(|part| part.to_str()).collect();
    let problem = || Error::invalid("image", format!("{name:?} is not UTF-8; rename or ignore it"));
    Ok(format!("{}/{}", remote.trim_end_matches('/'), parts.ok_or_else(problem)?.join("/")))
}
