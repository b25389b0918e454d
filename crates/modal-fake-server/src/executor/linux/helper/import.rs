//! A Dockerfile's `COPY`. It runs inside the container, where no link leads out of it.

use std::{
    fs::{self, DirEntry, File},
    io,
    os::{fd::OwnedFd, unix::fs::lchown},
    path::{Component, Path, PathBuf},
};

use globset::{Glob, GlobBuilder, GlobSet};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{accounts, copy::Copier, path_of, while_doing};
use crate::executor::protocol::{CopyMode, Import};

pub fn run(root: &OwnedFd, import: &Import, owner: &str) -> io::Result<()> {
    let mut copier = Copier::new(CopyMode::Merge);
    copier.permissions = import.mode;
    copier.owner = Some(ids_of(owner)?);
    let excludes =
        import.excludes.iter().map(|it| glob(it.trim_start_matches("./").trim_matches('/')));
    let excludes =
        GlobSet::new(excludes.collect::<io::Result<Vec<_>>>()?).map_err(io::Error::other)?;
    let mut sources = Vec::new();
    for pattern in &import.sources {
        let paths = expand(root, pattern, import.keeps_parents).map_err(while_doing(pattern))?;
        sources.extend(paths.into_iter().map(|path| (below_pivot(pattern, &path), path)));
    }
    // Docker follows a link that the destination itself is.
    let destination = Path::new(&import.destination);
    let destination =
        destination.canonicalize().unwrap_or_else(|_| destination.components().collect());
    let is_directory = import.destination.ends_with('/')
        || import.destination.ends_with("/.")
        || destination.is_dir()
        || sources.len() > 1;
    for (with_parents, source) in sources {
        let opened = open(root, &source).map_err(while_doing(source.display()))?;
        let is_file = File::from(opened.try_clone()?).metadata()?.is_file();
        let name = match source.file_name() {
            _ if import.keeps_parents => with_parents,
            Some(name) if is_file => name.into(),
            _ => PathBuf::new(),
        };
        if name.ancestors().any(|path| path != "" && excludes.is_match(path)) {
            continue;
        }
        let is_inside = import.keeps_parents || is_directory;
        let target = if is_inside {
            destination.join(&name).components().collect()
        } else {
            destination.clone()
        };
        make_parents(&target, copier.owner)?;
        if is_file {
            copier.copy_open_file(opened.into(), &target)?;
        } else {
            let (top, excludes) = (path_of(&opened), excludes.clone());
            copier.is_excluded = Box::new(move |path| {
                path.strip_prefix(&top).is_ok_and(|path| excludes.is_match(name.join(path)))
            });
            copier.copy(&path_of(&opened), &target)?;
        }
    }
    Ok(())
}

/// Without a group, Docker gives files the user's number as theirs.
fn ids_of(owner: &str) -> io::Result<(u32, u32)> {
    let (user, group) = if owner.is_empty() { (0, 0) } else { accounts::resolve(owner)? };
    Ok((user, if owner.contains(':') { group } else { user }))
}

fn make_parents(target: &Path, owner: Option<(u32, u32)>) -> io::Result<()> {
    let is_missing = |path: &&Path| *path != "" && !path.is_dir();
    let missing: Vec<_> = target.ancestors().skip(1).take_while(is_missing).collect();
    for directory in missing.into_iter().rev() {
        fs::create_dir(directory).map_err(while_doing(directory.display()))?;
        let (user, group) = owner.unzip();
        lchown(directory, user, group)?;
    }
    Ok(())
}

/// What `--parents` keeps of a path: all of it, or what follows the pattern's `/./`.
fn below_pivot(pattern: &str, path: &Path) -> PathBuf {
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
    let above = pattern.split_once("/./").map_or("", |(above, _)| above);
    let dropped = Path::new(above).components().filter(is_name).count();
    path.components().filter(is_name).skip(dropped).collect()
}

/// Docker's patterns have no alternatives in braces.
fn glob(pattern: &str) -> io::Result<Glob> {
    if pattern.starts_with('!') {
        return Err(io::Error::other(format!(
            "modal-fake-server does not support the ! in {pattern}"
        )));
    }
    let pattern = pattern.replace('{', "[{]").replace('}', "[}]");
    GlobBuilder::new(&pattern).literal_separator(true).build().map_err(io::Error::other)
}

/// Links in the source are followed as if its directory were the root.
fn open(root: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?)
}

/// With `is_recursive`, `**` stands for any number of directories.
fn expand(root: &OwnedFd, pattern: &str, is_recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut paths = vec![PathBuf::from("/")];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        if is_recursive && part == "**" {
            let mut next = 0;
            while let Some(path) = paths.get(next).cloned() {
                let is_directory = |it: &DirEntry| it.file_type().is_ok_and(|kind| kind.is_dir());
                paths.extend(
                    entries(root, &path).filter(is_directory).map(|it| path.join(it.file_name())),
                );
                next += 1;
            }
        } else if part.contains(['*', '?', '[']) {
            let matcher = glob(part)?.compile_matcher();
            let matches = |path: &PathBuf| {
                let names = entries(root, path).map(|entry| entry.file_name());
                names
                    .filter(|name| matcher.is_match(name))
                    .map(|name| path.join(name))
                    .collect::<Vec<_>>()
            };
            paths = paths.iter().flat_map(matches).collect();
        } else {
            paths = paths.iter().map(|path| path.join(part)).collect();
        }
    }
    // Only a path that is spelled out must exist.
    if pattern.contains(['*', '?', '[']) {
        paths.retain(|path| open(root, path).is_ok());
    }
    paths.sort();
    Ok(paths)
}

fn entries(root: &OwnedFd, path: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let listing = open(root, path).and_then(|directory| fs::read_dir(path_of(&directory)));
    listing.into_iter().flatten().flatten()
}
