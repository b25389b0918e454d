//! Users' files on disk: uploads, mounts and volumes.

mod contents;
mod mount;
pub(crate) mod transfers;
mod volume;

use std::io;

pub(crate) use contents::{Content, Contents};
pub(crate) use mount::Mount;
pub(crate) use volume::{AttachedVolume, Volume, VolumeMount};

pub(crate) use crate::executor::volume_files::{BLOCK_BYTES, NewFile};

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
