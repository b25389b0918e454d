//! Volumes. A sandbox sees one as it was at its start or its last reload, under its own changes.

mod files;

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use files::{BLOCK_BYTES, NewFile};
use tokio::sync::Mutex;

use super::{Content, relative};
use crate::{
    executor::{Container, CopyMode, Executor, Mount, View},
    store::{Directory, Store, make_directories},
};

#[derive(Debug)]
pub(crate) struct Volume {
    /// What has been committed.
    root: Arc<Mutex<Arc<Directory>>>,
    uploads: parking_lot::Mutex<HashMap<PathBuf, Content>>,
}

#[derive(Debug, Clone)]
pub(crate) struct VolumeMount {
    pub volume_id: String,
    pub volume: Arc<Volume>,
    pub path: String,
    pub sub_path: String,
    pub read_only: bool,
    pub commits_in_background: bool,
}

/// A volume that is mounted in a container.
#[derive(Debug)]
pub(crate) struct AttachedVolume {
    pub mount: VolumeMount,
    /// The container's view. `None` after the last commit.
    view: Mutex<Option<View>>,
}

impl Volume {
    pub fn new(store: &Store) -> io::Result<Arc<Self>> {
        let root = Arc::new(Mutex::new(store.directory()?));
        Ok(Arc::new(Self { root, uploads: parking_lot::Mutex::default() }))
    }

    /// Keeps an upload for as long as the volume lasts, and returns its path.
    pub fn keep(&self, upload: Content) -> PathBuf {
        let path = upload.path.clone();
        self.uploads.lock().insert(path.clone(), upload);
        path
    }
}

impl VolumeMount {
    pub async fn attach(
        &self,
        executor: &Executor,
        container: &Container,
    ) -> io::Result<AttachedVolume> {
        let view = container.attach(self.new_mount(executor).await?, &self.path).await?;
        Ok(AttachedVolume { mount: self.clone(), view: Some(view).into() })
    }

    /// A view of what has been committed so far.
    async fn new_mount(&self, executor: &Executor) -> io::Result<Mount> {
        let layer = executor.empty_layer()?;
        let root = self.volume.root.lock().await;
        executor.copy(&self.directory(&root.path)?, &layer.files(), CopyMode::Link).await?;
        drop(root);
        executor.mount(&layer.into(), self.read_only).await
    }

    async fn commit(&self, executor: &Executor, view: &View, is_last: bool) -> io::Result<()> {
        if self.read_only {
            return Ok(());
        }
        let root = self.volume.root.lock().await;
        let committed = executor.commit(view, self.directory(&root.path)?, is_last).await;
        committed.map_err(|error| {
            io::Error::other(format!("cannot commit the volume at {}: {error}", self.path))
        })
    }

    fn directory(&self, root: &Path) -> io::Result<PathBuf> {
        // The extra name has the directory itself checked as a parent.
        let inside = resolve(root, &format!("{}/any", self.sub_path))?;
        let directory = inside.parent().unwrap_or(root);
        make_directories(directory).map(|()| directory.into())
    }
}

impl AttachedVolume {
    /// Commits the changes so far, while the container goes on.
    pub async fn commit(&self, executor: &Executor) -> io::Result<()> {
        let Some(view) = &*self.view.lock().await else { return Ok(()) };
        self.mount.commit(executor, view, false).await
    }

    /// Commits for the last time, after the container has stopped. That copies nothing.
    pub async fn finish(&self, executor: &Executor) -> io::Result<()> {
        let Some(view) = self.view.lock().await.take() else { return Ok(()) };
        self.mount.commit(executor, &view, true).await
    }

    /// Commits, and then shows what others have committed. A failure leaves the old view mounted.
    pub async fn reload(&self, executor: &Executor, container: &Container) -> io::Result<()> {
        let (Some(view), path) = (&mut *self.view.lock().await, &self.mount.path) else {
            return Ok(());
        };
        // A process that stayed in the old view would write where nothing is committed.
        let old = container.take_mount(path, view.clone()).await.map_err(|error| {
            io::Error::other(format!("cannot reload {path}, where files may be open: {error}"))
        })?;
        let renew = async {
            self.mount.commit(executor, &old.view, true).await?;
            self.mount.new_mount(executor).await
        };
        let (mount, result) = match renew.await {
            Ok(new) => (new, Ok(())),
            Err(error) => (old, Err(error)),
        };
        *view = container.attach(mount, path).await?;
        result
    }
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
