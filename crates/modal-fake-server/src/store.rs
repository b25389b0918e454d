//! The server's directory on disk, made when it is first needed.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Seek},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

/// The whole command line of the executor's helper, by which it knows its role.
pub(crate) const HELPER_NAME: &str = "modal-fake-sandbox";
/// The mode of an uploaded file that names none.
pub(crate) const DEFAULT_MODE: u32 = 0o644;

#[derive(Debug, Default)]
pub(crate) struct Store {
    state: Mutex<State>,
    names: AtomicU64,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Unused,
    Open(PathBuf),
    Removed,
}

/// A directory in the store. Dropping it removes it, in the background.
#[derive(Debug)]
pub(crate) struct Directory {
    /// Its path from the store.
    pub name: String,
    pub path: PathBuf,
    runtime: Handle,
}

/// Something in the store that is made when it is first needed.
#[derive(Debug)]
pub(crate) struct OnDemand<T>(Mutex<Option<Arc<T>>>);

impl<T> Default for OnDemand<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> OnDemand<T> {
    pub fn get_or_make(&self, make: impl FnOnce() -> io::Result<Arc<T>>) -> io::Result<Arc<T>> {
        match &mut *self.0.lock() {
            Some(value) => Ok(value.clone()),
            empty => Ok(empty.insert(make()?).clone()),
        }
    }

    pub fn clear(&self) {
        self.0.lock().take();
    }
}

impl Store {
    pub fn path(&self) -> io::Result<PathBuf> {
        let mut state = self.state.lock();
        match &*state {
            State::Open(path) => Ok(path.clone()),
            State::Removed => Err(io::Error::other("the server has stopped")),
            State::Unused => {
                let private = Permissions::from_mode(0o700);
                let path = tempfile::Builder::new()
                    .prefix("modal-fake-")
                    .permissions(private)
                    .tempdir()?
                    .keep();
                *state = State::Open(path.clone());
                Ok(path)
            }
        }
    }

    pub fn directory(&self) -> io::Result<Arc<Directory>> {
        let name = format!("{:x}", self.names.fetch_add(1, Ordering::Relaxed));
        let path = self.path()?.join(&name);
        make_directories(&path)?;
        Ok(Arc::new(Directory { name, path, runtime: Handle::current() }))
    }

    /// A file that is removed when it is dropped.
    pub fn file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.path()?)
    }

    pub fn remove(&self) {
        if let State::Open(path) = std::mem::replace(&mut *self.state.lock(), State::Removed) {
            let _ = remove_tree(&path);
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        self.runtime.spawn_blocking(move || remove_tree(&path));
    }
}

/// Copies a file to the end of `to`, from the offset `at`. Its holes stay holes, and take no space.
pub(crate) fn copy_with_holes(from: &File, mut to: &File, at: u64) -> io::Result<()> {
    let (length, mut position) = (from.metadata()?.len(), 0);
    while position < length {
        let start = match seek(from, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        position = seek(from, SeekFrom::Hole(start)).unwrap_or(length);
        seek(from, SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(at + start))?;
        io::copy(&mut from.take(position.saturating_sub(start)), &mut to)?;
    }
    to.set_len(at + length)
}

/// A user's path as one below some directory, which it cannot leave.
pub(crate) fn relative(path: &str) -> io::Result<PathBuf> {
    let parts = Path::new(path).components().filter_map(|part| match part {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(io::Error::other(format!("{path} must not hold `..`")))),
        _ => None,
    });
    parts.collect()
}

/// Like `create_dir_all`, whatever the umask, since sandboxes will see these directories.
pub(crate) fn make_directories(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|path| !path.is_dir()).collect();
    for directory in missing.into_iter().rev() {
        fs::create_dir(directory)?;
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Starts this program afresh as a helper. Once its stdin ends, the helper removes `directory`.
pub(crate) fn helper_command(directory: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(HELPER_NAME).env_clear().current_dir(directory);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Removes a directory and all that is in it. That includes directories that their owner may not
/// enter, such as an overlay's own, and other users' files, which only a helper may touch.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    let mut result = fs::remove_dir_all(path);
    if result.as_ref().is_err_and(is_denied) {
        result = unlock(path).and_then(|()| fs::remove_dir_all(path));
    }
    if result.as_ref().is_err_and(is_denied) && helper_command(path).status()?.success() {
        return Ok(());
    }
    result
}

fn unlock(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            unlock(&entry.path())?;
        }
    }
    Ok(())
}
