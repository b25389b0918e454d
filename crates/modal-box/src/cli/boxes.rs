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
///
/// This writes `devboxes.toml`, which declares the boxes, and `deploy.py`, which hosts their
/// server on Modal.
///
/// If you come from modal-compose, its `list` is `boxes`, its `build` is `prebake`, and its
/// `dev` is `mcp --http`. Its --directory is --project, and `deploy.py` replaces its
/// `deploy`.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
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
///
/// A Git source is a full clone without submodules. To get those, give the layer's `run` the
/// step `git submodule update --init`. In each new box, a branch or a tag moves to where it
/// now points, even after a force-push.
///
/// The machine that builds needs `git`. An ssh URL of a host other than GitHub needs an ssh
/// client and a key in the image.
///
/// A directory becomes a `local` source. It holds what a sync would send, but the settings
/// `sync.include` and `sync.exclude` do not apply. In each new box, it is made equal to the
/// working tree. It has none of your history. If the image has Git, the box gets a repository
/// with one commit, so `git diff` works.
///
/// Commits in a box are by `modalbox <modalbox@localhost>`, unless Git is given another
/// author.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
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
    ///
    /// Each token covers one repository's contents for an hour. A build's token is
    /// read-only, and only the clone step sees it. A box's token is in the memory of
    /// Git's credential cache, where an agent can ask Git for it. No token is in an
    /// image, a log, a Git config or the box's environment.
    ///
    /// A box's token is renewed only before a `bash` call or a hook. A background
    /// process can count on it for 35 minutes after that. GitHub refuses a push that
    /// changes `.github/workflows`, since the token does not cover that.
    #[arg(long)]
    #[arg(verbatim_doc_comment)]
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
