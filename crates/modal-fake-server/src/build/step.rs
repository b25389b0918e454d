//! Runs one step of a build in a container, and returns what it changed as a layer.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Engine, Image,
    machine::{PackageIndex, SETTINGS_DIRECTORY},
};
use crate::{
    executor::{Bind, Container, Import, Layer, OpenMode, Program, Spawn, Stdio, Tree, View},
    model::Variables,
    network::{BUNDLE, NetworkSpec},
    storage::VolumeMount,
    store::Directory,
};

/// The roots that the image itself trusts, to which an earlier step may have added.
const IMAGE_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const MAX_BUNDLE_BYTES: u64 = 4 << 20;

pub(super) struct CopyStep {
    pub import: Import,
    /// A name or a number, with an optional `:group`. Empty for root.
    pub owner: String,
    pub source: CopySource,
}

pub(super) enum CopySource {
    Directory(Arc<Directory>),
    Image(Tree),
}

pub(super) struct RunStep<'a> {
    pub argv: Vec<String>,
    pub env: Variables,
    pub mounts: Vec<StepMount>,
    pub volumes: &'a [VolumeMount],
    pub is_offline: bool,
}

/// Files that one step sees, and that leave no trace in its layer.
pub(super) struct StepMount {
    pub source: StepMountSource,
    pub target: String,
    pub is_read_only: bool,
}

pub(super) enum StepMountSource {
    /// A file or a directory in the store.
    Path { path: PathBuf, _holder: Arc<Directory> },
    /// Changes to it are dropped.
    Tree(Tree),
    /// Later steps that name this id see the changes.
    Cache(String),
}

/// A [`StepMount`] in its container.
struct Attached {
    mount: StepMount,
    view: Option<View>,
    /// The paths that were made for it, the deepest first.
    stubs: Vec<String>,
}

impl CopyStep {
    pub async fn run(
        self,
        engine: &Engine,
        image: &Image,
        log: impl Fn(String),
    ) -> io::Result<Layer> {
        let executor = &engine.executor;
        let (source, _holder) = match &self.source {
            CopySource::Directory(directory) => (File::open(&directory.path)?, None),
            CopySource::Image(tree) => {
                let holder = executor.start_offline(tree).await?;
                (holder.read("/").await?, Some(holder))
            }
        };
        let container = executor.start_offline(&image.tree).await?;
        let command = Spawn {
            program: Program::Copy(self.import),
            env: Variables::new(),
            workdir: make_workdir(&container, image).await?,
            user: self.owner,
            stdio: Stdio::Merged,
        };
        container.spawn(command, Some(&source)).await?.follow(log, container.stop()).await?;
        Ok(container.view.changes)
    }
}

impl RunStep<'_> {
    pub async fn run(
        self,
        engine: &Engine,
        image: &Image,
        log: impl Fn(String),
    ) -> io::Result<Layer> {
        let (executor, index) = (&engine.executor, engine.package_index());
        let network = if self.is_offline {
            NetworkSpec::blocked()
        } else {
            NetworkSpec { host_ports: index.host_ports.clone(), ..NetworkSpec::default() }
        };
        let container = engine.gateway.create(network).start(executor, &image.tree).await?;
        let mut volumes = Vec::new();
        for volume in self.volumes {
            volumes.push(volume.attach(executor, &container).await?);
        }
        let workdir = make_workdir(&container, image).await?;
        let mut attached = Vec::new();
        for mount in self.mounts {
            attached.push(mount.attach(engine, &container).await?);
        }
        let mut env = install_index(engine, &container, index).await?;
        env.extend(self.env);
        let program = Program::Argv(self.argv);
        let command = Spawn { program, env, workdir, user: String::new(), stdio: Stdio::Merged };
        let after_exit = async {
            for mount in attached.iter().rev() {
                mount.detach(&container).await;
            }
            container.stop().await;
        };
        let process = container.spawn(command, None).await?;
        process.follow(|line| log(index.redact(line)), after_exit).await?;
        for Attached { mount, view, .. } in attached {
            if let (StepMountSource::Cache(id), Some(view)) = (mount.source, view) {
                engine.keep_cache(id, view.tree.with(view.changes));
            }
        }
        for volume in volumes {
            volume.finish(executor).await?;
        }
        Ok(container.view.changes)
    }
}

impl StepMount {
    async fn attach(self, engine: &Engine, container: &Container) -> io::Result<Attached> {
        let mut stubs = Vec::new();
        for path in Path::new(&self.target).ancestors().filter_map(Path::to_str) {
            if container.read(path).await.is_ok() {
                break;
            }
            stubs.push(path.into());
        }
        let tree = match &self.source {
            StepMountSource::Path { path, .. } => {
                let (source, target) = (path.clone(), self.target.clone());
                let bind = Bind { source, target, read_only: self.is_read_only };
                engine.executor.bind(container, &bind).await?;
                return Ok(Attached { mount: self, view: None, stubs });
            }
            StepMountSource::Tree(tree) => tree.clone(),
            StepMountSource::Cache(id) => engine.cache(id),
        };
        let mount = engine.executor.mount(&tree, self.is_read_only).await?;
        let view = Some(container.attach(mount, &self.target).await?);
        Ok(Attached { mount: self, view, stubs })
    }
}

impl Attached {
    async fn detach(&self, container: &Container) {
        let _ = container.detach(&self.mount.target).await;
        for stub in &self.stubs {
            // A directory stays if the step has put something else in it.
            let _ = container.remove(stub).await;
        }
    }
}

async fn make_workdir(container: &Container, image: &Image) -> io::Result<String> {
    let workdir = image.config.workdir();
    container.make_directory(workdir).await.map(|()| workdir.into())
}

/// Gives the container the files of this machine's package index, and returns their variables.
async fn install_index(
    engine: &Engine,
    container: &Container,
    index: &PackageIndex,
) -> io::Result<Variables> {
    let create = OpenMode { write: true, create_new: true, ..OpenMode::default() };
    container.make_directory(SETTINGS_DIRECTORY).await?;
    for (path, content) in &index.files {
        container.open(path, create).await?.write_all(content)?;
    }
    for (target, source) in index.directories.iter().cloned() {
        engine.executor.bind(container, &Bind { source, target, read_only: true }).await?;
    }
    let bundle = format!("{SETTINGS_DIRECTORY}/certificates.pem");
    let mut file = container.open(&bundle, create).await?;
    file.write_all(&index.certificates)?;
    for path in [BUNDLE, IMAGE_BUNDLE] {
        if let Ok(roots) = container.read(path).await {
            io::copy(&mut roots.take(MAX_BUNDLE_BYTES), &mut file)?;
        }
    }
    Ok(PackageIndex::trust_variables(&bundle).chain(index.variables.clone()).collect())
}
