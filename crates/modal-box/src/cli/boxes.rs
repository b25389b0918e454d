//! `init`, `add` and `boxes`, which work on a project of dev-boxes.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::json;

use super::{
    connect::{ConnectFlags, Connection},
    console::{note, print_json, print_table},
    exit::usage,
};
use crate::devbox::{Engine, NewBox, Project, Registry, Repo};

/// Start a project of dev-boxes for agents
#[derive(Debug, clap::Args)]
pub(super) struct Init {
    /// The project's directory
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Overwrite files that are in the way
    #[arg(long)]
    force: bool,
}

impl Init {
    pub async fn run(self) -> Result<ExitCode> {
        Project::init(&self.dir, self.force).map_err(usage)?;
        let dir = self.dir.display();
        note(format_args!("started a project in {dir}; there, run `modalbox add SOURCE`"));
        Ok(ExitCode::SUCCESS)
    }
}

/// Add a dev-box for a repository or a directory to the project
#[derive(Debug, clap::Args)]
pub(super) struct Add {
    /// owner/name on GitHub, a Git URL, or a directory
    source: String,

    /// The box's name [default: from the source]
    #[arg(long)]
    name: Option<String>,

    /// A branch, tag or commit [default: the repository's default branch]
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,

    /// Where the source goes in the box [default: /workspace/NAME]
    #[arg(long, value_name = "PATH")]
    directory: Option<String>,

    /// Reach this GitHub repository through a GitHub App
    #[arg(long)]
    private: bool,

    /// Change the source of a box that exists, and keep its other settings
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    location: Location,
}

impl Add {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { source, name, reference, directory, private, force, location } = self;
        let new_box = NewBox { source, name, reference, directory, private, force };
        let (name, is_new) = new_box.add_to(&location.project).map_err(usage)?;
        if is_new {
            note(format_args!("added the box `{name}`"));
        } else {
            note(format_args!("the project has the box `{name}` already"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// List the dev-boxes that the project declares
#[derive(Debug, clap::Args)]
pub(super) struct Boxes {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    location: Location,
}

impl Boxes {
    pub async fn run(self) -> Result<ExitCode> {
        let registry =
            Project::open(self.location.project).and_then(|it| it.registry_without_credentials());
        list(&registry.map_err(usage)?, self.json)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The flag that says where the project is.
#[derive(Debug, clap::Args)]
pub(super) struct Location {
    /// The directory that holds devboxes.toml
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
}

impl Location {
    pub async fn connect(&self, target: &ConnectFlags) -> Result<(Project, Connection, Engine)> {
        let project = Project::open(&self.project).map_err(usage)?;
        let registry = project.registry().map_err(usage)?;
        let connection = target.connect(None, project.names_image()).await?;
        let engine = Engine::new(connection.client.clone(), registry).map_err(usage)?;
        Ok((project, connection, engine))
    }
}

fn list(registry: &Registry, json: bool) -> Result<()> {
    let sources = |repo: &Repo| Vec::from_iter(repo.sources().map(|(it, _)| it.identity()));
    if json {
        let row = |repo: &Repo| {
            json!({
                "name": repo.name(),
                "workdir": repo.workdir(),
                "sources": sources(repo),
                "description": repo.description(),
            })
        };
        return print_json(&Vec::from_iter(registry.repos().map(row)));
    }
    if registry.repos().next().is_none() {
        note("no box is declared yet; add one with `modalbox add SOURCE`");
        return Ok(());
    }
    let row = |repo: &Repo| {
        let description = repo.description().and_then(|it| it.lines().next()).unwrap_or_default();
        [repo.name().into(), repo.workdir(), sources(repo).join(", "), description.into()]
    };
    let headings = ["BOX", "WORKDIR", "SOURCES", "DESCRIPTION"].map(String::from);
    print_table([headings].into_iter().chain(registry.repos().map(row)))
}
