//! Random changes to a directory, which either side can make.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use fastrand::Rng;

/// Few names, so that changes often meet.
pub const NAMES: [&str; 3] = ["a", "b", "c\\\n d"];
/// A name that the rules exclude, so it is only ever downloaded.
pub const OUTPUT: &str = "o";
/// A directory outside the tree, on either side, that links lead into.
pub const OUTSIDE: &str = "outside";

#[derive(Debug, Clone)]
pub struct Edit {
    pub path: PathBuf,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    /// Every text is unique, and the file's time is set back, so only the content tells.
    Write(String),
    Link(String),
    Fifo,
    Remove,
    Chmod(u32),
    Move(PathBuf),
}

/// Makes edits from a seed.
pub struct Editor {
    pub rng: Rng,
    made: usize,
}

impl Editor {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), made: 0 }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn edits(&mut self, most: usize) -> Vec<Edit> {
        (0..self.rng.usize(..=most)).map(|_| self.edit()).collect()
    }

    pub fn edit(&mut self) -> Edit {
        self.made += 1;
        let (path, made) = (self.path(), self.made);
        let action = match self.rng.u32(..20) {
            // A sync waits up to a second to replace a file with one of its size, so that is rare.
            0..2 => Action::Write(format!("{made:03}")),
            2..11 => Action::Write(format!("{made:03}{}", ".".repeat(made))),
            11 => Action::Link(format!("nowhere{made:03}")),
            12 => Action::Link(OUTSIDE.into()),
            13 => Action::Link(format!("{OUTSIDE}/a")),
            14 => Action::Fifo,
            15..18 => Action::Remove,
            18 => Action::Chmod(self.rng.choice([0o600, 0o755]).unwrap()),
            _ => Action::Move(self.path()),
        };
        Edit { path, action }
    }

    fn path(&mut self) -> PathBuf {
        let parent = self.rng.choice([None, None, Some("a"), Some("a"), Some("b")]).unwrap();
        let name = self.rng.choice([NAMES[0], NAMES[0], NAMES[1], NAMES[1], NAMES[2], OUTPUT]);
        parent.into_iter().chain(name).collect()
    }
}

/// Whether the two paths cannot both be files.
pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Edit {
    /// Makes the change in `root`, whose sibling is [`OUTSIDE`].
    pub fn apply(&self, root: &Path) {
        let path = make_parent(root, &self.path);
        let is_file = path.symlink_metadata().is_ok_and(|it| it.is_file());
        match &self.action {
            Action::Write(text) => {
                if !is_file {
                    remove(&path);
                }
                fs::write(&path, text).unwrap();
                File::open(&path).unwrap().set_modified(UNIX_EPOCH).unwrap();
            }
            Action::Link(target) => {
                remove(&path);
                let is_outward = target.starts_with(OUTSIDE);
                symlink(if is_outward { root.with_file_name(target) } else { target.into() }, path)
                    .unwrap();
            }
            Action::Fifo => {
                remove(&path);
                assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
            }
            Action::Remove => remove(&path),
            Action::Chmod(mode) if is_file => {
                fs::set_permissions(path, Permissions::from_mode(*mode)).unwrap();
            }
            Action::Move(to) if !overlap(to, &self.path) && path.symlink_metadata().is_ok() => {
                let to = make_parent(root, to);
                remove(&to);
                fs::rename(path, to).unwrap();
            }
            Action::Chmod(_) | Action::Move(_) => {}
        }
    }

    /// The same as a call to a function of `edit.sh`. The sandbox moves nothing, since the model
    /// could not tell what it had moved.
    pub fn as_shell(&self) -> String {
        let (verb, argument) = match &self.action {
            Action::Write(text) => ("write", text.clone()),
            Action::Link(target) if target.starts_with(OUTSIDE) => ("link", format!("/{target}")),
            Action::Link(target) => ("link", target.clone()),
            Action::Fifo => ("fifo", String::new()),
            Action::Remove | Action::Move(_) => ("remove", String::new()),
            Action::Chmod(mode) => ("mode", format!("{mode:o}")),
        };
        shlex::try_join(["edit", verb, self.path.to_str().unwrap(), &argument]).unwrap()
    }
}

fn make_parent(root: &Path, path: &Path) -> PathBuf {
    let path = root.join(path);
    let parent = path.parent().unwrap();
    if !parent.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        remove(parent);
        fs::create_dir(parent).unwrap();
    }
    path
}

fn remove(path: &Path) {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}
