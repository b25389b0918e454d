//! Volumes. A sandbox sees one as it was at its start or its last reload, under its own changes.
//!
//! - A change shows elsewhere once it is committed and the reader has reloaded (Tests, Docs).
//! - A sandbox commits every few seconds, at a reload and at its end (Tests, Docs).
//! - A mount's `sub_path` is made if it is missing (Docs).

mod files;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio::sync::Mutex;

use super::Content;
use crate::{
    executor::{Container, CopyMode, Executor, Mount, View, volume_files::Action},
    store::{Directory, Store, relative},
};

#[derive(Debug)]
pub(crate) struct Volume {
    /// What has been committed.
    root: Arc<Mutex<Arc<Directory>>>,
    uploads: parking_lot::Mutex<HashMap<PathBuf, Content>>,
    /// Set once a container may have left files that the server's own user cannot touch.
    executor: OnceLock<Arc<Executor>>,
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
        Ok(Arc::new(Self {
            root,
            uploads: parking_lot::Mutex::default(),
            executor: OnceLock::new(),
        }))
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
        executor: &Arc<Executor>,
        container: &Container,
    ) -> io::Result<AttachedVolume> {
        if !self.read_only && !rustix::process::geteuid().is_root() {
            self.volume.executor.get_or_init(|| executor.clone());
        }
        let view = container.attach(self.new_mount(executor).await?, &self.path).await?;
        Ok(AttachedVolume { mount: self.clone(), view: Some(view).into() })
    }

    /// A view of what has been committed so far.
    async fn new_mount(&self, executor: &Executor) -> io::Result<Mount> {
        let layer = executor.empty_layer()?;
        let root = self.volume.root.lock().await;
        let directory = self.directory(executor, &root.path).await?;
        executor.copy(&directory, &layer.files(), CopyMode::Link).await?;
        drop(root);
        executor.mount(&layer.into(), self.read_only).await
    }

    async fn commit(&self, executor: &Executor, view: &View, is_last: bool) -> io::Result<()> {
        if self.read_only {
            return Ok(());
        }
        let root = self.volume.root.lock().await;
        let directory = self.directory(executor, &root.path).await?;
        let committed = executor.commit(view, directory, is_last).await;
        committed.map_err(|error| {
            io::Error::other(format!("cannot commit the volume at {}: {error}", self.path))
        })
    }

    /// The directory that is mounted, which is made if it is missing.
    async fn directory(&self, executor: &Executor, root: &Path) -> io::Result<PathBuf> {
        if !self.sub_path.is_empty() {
            let action = Action::MakeDirectory { path: self.sub_path.clone() };
            executor.in_volume(root.into(), action).await?;
        }
        Ok(root.join(relative(&self.sub_path)?))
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
