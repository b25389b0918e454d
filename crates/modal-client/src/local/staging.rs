//! Saves a file whole: it is written under a temporary name, and then renamed.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tempfile::TempPath;

/// The temporary file of one download, which writes one file at a time.
#[derive(Clone, Default)]
pub(crate) struct Staging(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    staged: Option<TempPath>,
    is_cancelled: bool,
}

/// Removes the temporary file when it is dropped, and lets no other be made.
///
/// The thread that writes would notice too late if the process is about to exit.
pub(crate) struct CancelOnDrop(Staging);

impl Staging {
    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(self.clone())
    }

    /// Has `create` make the temporary file for `target`, in the nearest directory that exists.
    pub fn stage<T>(
        &self,
        target: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, PathBuf)> {
        let directory = target.ancestors().skip(1).find(|it| it.exists());
        let mut state = self.0.lock();
        if state.is_cancelled {
            return Err(cancelled());
        }
        let made = tempfile::Builder::new().make_in(directory.unwrap_or(".".as_ref()), create)?;
        let (value, staged) = made.into_parts();
        Ok((value, state.staged.insert(staged).to_path_buf()))
    }

    /// Renames the temporary file to `target`, and makes its parents.
    pub fn commit(&self, target: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        // Dropping it also removes the name that a rename between two hard links leaves.
        let staged = state.staged.take().ok_or_else(cancelled)?;
        if let Some(parent) = target.parent().filter(|it| Some(*it) != staged.parent()) {
            fs::create_dir_all(parent)?;
        }
        fs::rename(&staged, target)
    }

    pub fn discard(&self) {
        self.0.lock().staged = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        *self.0.0.lock() = State { staged: None, is_cancelled: true };
    }
}

fn cancelled() -> io::Error {
    io::Error::other("the download was cancelled")
}
