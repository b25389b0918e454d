//! Runs one step of a build, and keeps what it changed as a layer.

use std::{fs::File, io, path::PathBuf, sync::Arc};

use super::{Build, Engine, Image, Recipe};
use crate::{
    Commands,
    executor::{Program, Spawn, Stdio, Tree},
    model::Variables,
    network::NetworkSpec,
};

pub(super) struct Step<'a> {
    pub program: Program,
    pub env: Variables,
    pub user: String,
    /// What a copy reads.
    pub source: Option<Source<'a>>,
}

pub(super) enum Source<'a> {
    Directory(PathBuf),
    Image(&'a Tree),
}

impl Step<'_> {
    /// With scripted commands alone, nothing runs and every step succeeds.
    pub async fn run(
        self,
        engine: &Arc<Engine>,
        recipe: &Recipe,
        build: &Build,
        image: &mut Image,
    ) -> io::Result<()> {
        build.turn_slow();
        if engine.commands == Commands::ScriptedOnly {
            return Ok(());
        }
        let executor = &engine.executor;
        let (source, _holder) = match self.source {
            None => (None, None),
            Some(Source::Directory(path)) => (Some(File::open(path)?), None),
            Some(Source::Image(tree)) => {
                let holder = executor.start_offline(tree).await?;
                (Some(holder.read("/").await?), Some(holder))
            }
        };
        let network = engine.gateway.create(NetworkSpec::default());
        let container = network.start(executor, &image.tree).await?;
        let mut volumes = Vec::new();
        for volume in &recipe.volumes {
            volumes.push(volume.attach(executor, &container).await?);
        }
        let workdir = image.config.workdir().to_owned();
        container.make_directory(&workdir).await?;
        let command = Spawn {
            program: self.program,
            env: self.env,
            workdir,
            user: self.user,
            stdio: Stdio::Merged,
        };
        let process = container.spawn(command, source.as_ref()).await?;
        process.follow(|line| build.log(line), container.stop()).await?;
        image.tree.layers.push(container.view.changes);
        for volume in volumes {
            volume.commit(executor).await?;
        }
        Ok(())
    }
}
