//! Volumes. A sandbox sees one as it was at its start or its last reload, under its own changes.

mod files;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use files::{BLOCK_BYTES, NewFile};
use tokio::sync::Mutex;

use super::relative;
use crate::{
    executor::{Container, CopyMode, Executor, View},
    store::{Directory, Store, make_directories},
};

#[derive(Debug)]
pub(crate) struct Volume {
    /// What has been committed.
    root: Arc<Mutex<Arc<Directory>>>,
}

#[derive(Debug, Clone)]
pub(crate) struct VolumeMount {
    pub volume_id: String,
    pub volume: Arc<Volume>,
    pub path: String,
    pub sub_path: String,
    pub read_only: bool,
}

#[derive(Debug)]
pub(crate) struct AttachedVolume {
    mount: VolumeMount,
    view: View,
}

impl Volume {
    pub fn new(store: &Store) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { root: Arc::new(Mutex::new(store.directory()?)) }))
    }
}

impl VolumeMount {
    pub async fn attach(
        &self,
        executor: &Executor,
        container: &Container,
    ) -> io::Result<AttachedVolume> {
        let layer = executor.empty_layer()?;
        let root = self.volume.root.lock().await;
        executor.copy(&self.directory(&root.path)?, &layer.files(), CopyMode::Link).await?;
        drop(root);
        let mount = executor.mount(&layer.into(), self.read_only).await?;
        Ok(AttachedVolume { mount: self.clone(), view: container.attach(mount, &self.path).await? })
    }

    fn directory(&self, root: &Path) -> io::Result<PathBuf> {
        // The extra name has the directory itself checked as a parent.
        let inside = resolve(root, &format!("{}/any", self.sub_path))?;
        let directory = inside.parent().unwrap_or(root);
        make_directories(directory).map(|()| directory.into())
    }
}

impl AttachedVolume {
    pub fn volume_id(&self) -> &str {
        &self.mount.volume_id
    }

    pub async fn commit(&self, executor: &Executor) -> io::Result<()> {
        if self.mount.read_only {
            return Ok(());
        }
        let root = self.mount.volume.root.lock().await;
        executor
            .copy(&self.view.changes.files(), &self.mount.directory(&root.path)?, CopyMode::Apply)
            .await
    }

    pub async fn reload(&mut self, executor: &Executor, container: &Container) -> io::Result<()> {
        // A process that stayed in the old view would write where nothing is committed.
        container.detach(&self.mount.path, false).await.map_err(|error| {
            io::Error::other(format!(
                "cannot reload {}, where files may be open: {error}",
                self.mount.path
            ))
        })?;
        self.commit(executor).await?;
        *self = self.mount.attach(executor, container).await?;
        Ok(())
    }
}

/// Sandboxes can leave links in a volume, and the server must not follow one out of it.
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
