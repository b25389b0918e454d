//! What is mounted in a guest, and snapshots of its files.

use std::{collections::HashMap, fs::File, io};

use tonic::Status;

use super::{Files, Guest, Running, State, handles::Handles};
use crate::{
    error::failed,
    executor::{Container, Import, Program, Spawn, Stdio, Tree},
    model::Variables,
    storage::AttachedVolume,
};

async fn copy_in(container: &Container, source: &File) -> io::Result<()> {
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
            copy_in(&container, &File::open(mount.directory(&self.host.store).await?)?).await?;
        }
        for bind in &files.binds {
            executor.bind(&container, bind).await?;
        }
        let mut volumes = Vec::new();
        for volume in &files.volumes {
            volumes.push(volume.attach(executor, &container).await?);
        }
        if workdir != "/" {
            let made = container.make_directory(workdir).await;
            made.map_err(|error| io::Error::other(format!("bad workdir {workdir}: {error}")))?;
        }
        let handles = Handles::new(container.clone(), workdir.clone());
        Ok(Running { container, volumes, images: HashMap::new(), handles })
    }

    pub async fn snapshot(&self) -> Result<Tree, Status> {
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

    /// An image that is mounted there already gives way.
    pub async fn mount(&self, path: &str, tree: &Tree) -> Result<(), Status> {
        let mut state = self.state.lock().await;
        let Running { container, images, .. } = self.running(&mut state).await?;
        let mount = self.host.executor.mount(tree, false).await.map_err(failed)?;
        if images.contains_key(path) {
            container.detach(path, true).await.map_err(failed)?;
        }
        images.insert(path.into(), container.attach(mount, path).await.map_err(failed)?);
        Ok(())
    }

    pub async fn unmount(&self, path: &str) -> Result<(), Status> {
        let mut state = self.state.lock().await;
        let Running { container, images, .. } = self.running(&mut state).await?;
        let not_mounted = || Status::invalid_argument(format!("No image is mounted at {path}"));
        let _view = images.remove(path).ok_or_else(not_mounted)?;
        container.detach(path, true).await.map_err(failed)
    }

    /// Commits its changes to one volume, or to all of them.
    #[expect(dead_code, reason = "no Function is served yet")]
    pub async fn commit_volumes(&self, only: Option<&str>) -> Result<(), Status> {
        let State::Running(running) = &mut *self.state.lock().await else { return Ok(()) };
        for volume in chosen(&mut running.volumes, only)? {
            volume.commit(&self.host.executor).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Commits its changes to one volume or to all of them, and shows those of others.
    pub async fn reload_volumes(&self, only: Option<&str>) -> Result<(), Status> {
        let State::Running(running) = &mut *self.state.lock().await else { return Ok(()) };
        for volume in chosen(&mut running.volumes, only)? {
            volume.reload(&self.host.executor, &running.container).await.map_err(failed)?;
        }
        Ok(())
    }
}

/// The mounts of the volume with the id `only`, or of every volume.
fn chosen<'a>(
    volumes: &'a mut [AttachedVolume],
    only: Option<&str>,
) -> Result<Vec<&'a mut AttachedVolume>, Status> {
    let chosen: Vec<_> =
        volumes.iter_mut().filter(|it| only.is_none_or(|id| it.volume_id() == id)).collect();
    match only {
        Some(id) if chosen.is_empty() => {
            Err(Status::not_found(format!("Volume {id} is not mounted in this container")))
        }
        _ => Ok(chosen),
    }
}
