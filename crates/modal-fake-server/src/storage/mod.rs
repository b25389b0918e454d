//! Users' files on disk: uploads, mounts and volumes.

mod contents;
mod mount;
pub(crate) mod transfers;
mod volume;

use std::{
    io,
    path::{Component, Path, PathBuf},
};

pub(crate) use contents::{Content, Contents};
pub(crate) use mount::Mount;
pub(crate) use volume::{AttachedVolume, BLOCK_BYTES, NewFile, Volume, VolumeMount};

/// A user's path as one below some directory, which it cannot leave.
pub(crate) fn relative(path: &str) -> io::Result<PathBuf> {
    let parts = Path::new(path).components().filter_map(|part| match part {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(io::Error::other(format!("{path} must not hold `..`")))),
        _ => None,
    });
    parts.collect()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
