//! What is mounted in a guest, and snapshots of its files.
//!
//! - A container does not start if a volume's path has files already (Users).
//! - A snapshot outlives its sandbox, for 30 days by default (Docs, Tests).
//! - Unmounting an image drops the changes that were made in it (Docs, Tests).

use std::{collections::HashMap, fs::File, io, sync::Arc};

use tonic::Status;

use super::{Files, Guest, Running, State, handles::Handles};
use crate::{
    error::failed,
    executor::{Container, Import, Program, Spawn, Stdio, Tree},
    model::Variables,
    modes::Commands,
};

/// Copies a directory of the host over the container's root.
pub(crate) async fn copy_in(container: &Container, source: &File) -> io::Result<()> {
    let import = Import { sources: vec![".".into()], destination: "/".into(), ..Import::default() };
    let (program, env) = (Program::Copy(import), Variables::new());
    let command =
        Spawn { program, env, workdir: "/".into(), user: String::new(), stdio: Stdio::Merged };
    let (process, mut complaint) = (container.spawn(command, Some(source)).await?, String::new());
    let copied = process.follow(|line| complaint += &line, async {}).await;
    copied.map_err(|_| io::Error::other(format!("cannot add local files: {}", complaint.trim())))
}

impl Guest {
    /// Gives a new container its local files, its mounts and its working directory.
    pub(super) async fn prepare(&self, container: Container, files: &Files) -> io::Result<Running> {
        let (executor, workdir) = (&self.host.executor, &self.workdir);
        for mount in &files.mounts {
            copy_in(&container, &File::open(&mount.directory(&self.host.store).await?.path)?)
                .await?;
        }
        // A stock image has nothing in `/opt`, whatever the host that stands in for it has.
        for volume in files.volumes.iter().filter(|volume| volume.path != "/opt") {
            container.check_volume_path(&volume.path).await?;
        }
        for bind in &files.binds {
            executor.bind(&container, bind).await?;
        }
        let mut volumes = Vec::new();
        for volume in &files.volumes {
            volumes.push(Arc::new(volume.attach(executor, &container).await?));
        }
        if workdir != "/" {
            let made = container.make_directory(workdir).await;
            made.map_err(|error| io::Error::other(format!("bad workdir {workdir}: {error}")))?;
        }
        for volume in volumes.iter().filter(|volume| volume.mount.commits_in_background) {
            self.commit_in_background(volume.clone());
        }
        let handles = Handles::new(container.clone(), workdir.clone());
        Ok(Running { container, volumes, images: HashMap::new(), handles })
    }

    /// Makes the container now if it will have files that its image lacks, so that a snapshot has them.
    pub async fn add_own_files(&self) -> Result<(), Status> {
        let mut state = self.state.lock().await;
        let has_own =
            |files: &Files| !files.mounts.is_empty() || self.workdir != self.config.workdir();
        if self.host.commands == Commands::Real
            && matches!(&*state, State::Waiting(it) if has_own(it))
        {
            self.running(&mut state).await?;
        }
        Ok(())
    }

    pub async fn snapshot(&self) -> Result<Tree, Status> {
        self.add_own_files().await?;
        match &*self.state.lock().await {
            State::Waiting(files) => Ok(files.tree.clone()),
            State::Running(running) => {
                self.host.executor.snapshot(&running.container.view).await.map_err(failed)
            }
            State::Ended => Err(self.gone()),
        }
    }

    pub async fn snapshot_directory(&self, path: &str) -> Result<Tree, Status> {
        let snapshot = self.host.executor.snapshot_directory(&self.container().await?, path).await;
        snapshot.map_err(|error| failed(io::Error::new(error.kind(), format!("{path}: {error}"))))
    }

    /// Mounts an image at `path`, in place of any that is mounted there.
    pub async fn mount(&self, path: &str, tree: &Tree) -> Result<(), Status> {
        let mut state = self.state.lock().await;
        let Running { container, images, .. } = self.running(&mut state).await?;
        let mount = self.host.executor.mount(tree, false).await.map_err(failed)?;
        if images.contains_key(path) {
            container.detach(path).await.map_err(failed)?;
        }
        images.insert(path.into(), container.attach(mount, path).await.map_err(failed)?);
        Ok(())
    }

    pub async fn unmount(&self, path: &str) -> Result<(), Status> {
        let mut state = self.state.lock().await;
        let Running { container, images, .. } = self.running(&mut state).await?;
        let not_mounted = || Status::invalid_argument(format!("No image is mounted at {path}"));
        let _view = images.remove(path).ok_or_else(not_mounted)?;
        container.detach(path).await.map_err(failed)
    }
}
