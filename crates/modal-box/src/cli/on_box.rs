//! What `list`, `shell`, `cp`, `diff` and `stop` do with a project's dev-boxes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use modal_client::Error;
use serde_json::json;

use super::{
    connect::ConnectFlags,
    console::{note, print_json},
    exit::{UsageError, usage},
    signals::Signals,
};
use crate::{
    devbox::{DevBox, Engine, Patches, Project, changes},
    home,
    lease::{State, Status, Store},
    saved::Saved,
    waiting::noting,
};

/// The flag by which a command for leases also knows a project's boxes.
#[derive(Debug, clap::Args)]
pub(super) struct ProjectFlag {
    /// Also look among the dev-boxes of the project here [default: this directory, if it is one]
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
}

/// A box, and the engine that has checked it to be the project's.
pub(super) struct FoundBox {
    pub engine: Engine,
    pub devbox: DevBox,
}

impl ProjectFlag {
    /// The running boxes, as `list` shows them.
    pub async fn list(&self) -> Result<Vec<Status>> {
        let Some(engine) = self.engine().await? else { return Ok(Vec::new()) };
        let boxes = noting("Modal to answer", engine.list()).await;
        let status = |devbox: &DevBox| Status {
            id: devbox.id().into(),
            slug: devbox.id().into(),
            state: State::Running,
            devbox: true,
            keep: true,
            app: engine.registry().name().into(),
            repo: devbox.repo().name().into(),
            ..Status::unclaimed(devbox.sandbox())
        };
        Ok(boxes.context("cannot list the dev-boxes")?.iter().map(status).collect())
    }

    /// The box with this id. That is `None` for a lease, and for what the project does not own.
    pub async fn find(&self, id: &str) -> Result<Option<FoundBox>> {
        if !id.starts_with("sb-") || Store::open(&home::state_directory()?)?.find(id).is_ok() {
            return Ok(None);
        }
        let Some(engine) = self.engine().await? else { return Ok(None) };
        match noting("Modal to answer", engine.find(id)).await {
            Ok(devbox) => Ok(Some(FoundBox { engine, devbox })),
            Err(error) => match error.downcast_ref() {
                Some(Error::NotFound(_) | Error::ForeignSandbox { .. }) => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// A project that was not asked for must not stand in the way of a command for leases.
    async fn engine(&self) -> Result<Option<Engine>> {
        let directory = self.project.as_deref().unwrap_or(Path::new("."));
        if self.project.is_none() && !Project::is_in(directory) {
            return Ok(None);
        }
        // Only a terminate hook has a use for the credentials.
        let read = |it: Project| it.registry().or_else(|_| it.registry_without_credentials());
        let engine = match Project::open(directory).and_then(read) {
            Ok(it) => Engine::new(ConnectFlags::default().connect(None, false).await?.client, it),
            Err(error) => Err(error),
        };
        match engine {
            Err(error) if self.project.is_none() => {
                note(format_args!("warning: going on without the dev-boxes: {error:#}"));
                Ok(None)
            }
            engine => Ok(Some(engine.map_err(usage)?)),
        }
    }
}

impl FoundBox {
    /// Ends it as `kill_sandbox` does.
    pub async fn stop(self, force: bool, as_json: bool, signals: &Signals) -> Result<ExitCode> {
        let id = self.devbox.id();
        let terminated = self.engine.kill(id, force).await;

        self.engine.close().await.and(terminated.map(drop))?;
        if as_json {
            let report = json!({"id": id, "slug": id, "sandbox_id": id, "result": "stopped"});
            signals.printing(move || print_json(&report)).await?;
        } else {
            note(format_args!("stopped {id}"));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The changes to the source of `layer`, or else to the first.
    pub async fn patch(&self, layer: Option<&str>) -> Result<changes::Patch> {
        let (id, sources) = (self.devbox.id(), self.devbox.repo().source_layers());
        let names = Vec::from_iter(sources.iter().map(|(name, _)| &**name)).join(", ");
        let chosen = sources.iter().find(|(name, _)| layer.is_none_or(|it| it == name));
        let Some((name, directory)) = chosen else {
            bail!(UsageError(match layer.filter(|_| !sources.is_empty()) {
                Some(layer) => format!("no layer `{layer}` has a source; these do: {names}"),
                None => format!("the project declares no source for the box {id}"),
            }));
        };
        if layer.is_none() && sources.len() > 1 {
            note(format_args!("showing the source of `{name}`; --layer chooses among {names}"));
        }
        changes::patch(self.devbox.sandbox(), directory).await.map_err(|error| {
            let hint = saved_patches(id).into_iter().map(|it| format!("\n  {}", it.display()));
            match hint.collect::<String>() {
                hint if hint.is_empty() => error,
                hint => anyhow::anyhow!("{error:#}\n\nhint: patches were saved earlier:{hint}"),
            }
        })
    }
}

/// Removes the patches that are past their limits.
pub(super) fn prune_patches() -> Result<()> {
    Patches(None).saved()?.iter().try_for_each(Saved::prune)
}

fn saved_patches(id: &str) -> Vec<PathBuf> {
    let places = Patches(None).saved().into_iter().flatten();
    let entries = places.flat_map(|it| fs::read_dir(it.directory)).flatten().flatten();
    let start = format!("{id}.");
    let ours = entries.filter(|it| it.file_name().to_string_lossy().starts_with(&start));
    ours.map(|it| it.path()).collect()
}
