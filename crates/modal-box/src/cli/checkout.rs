//! The tree that a command is run from, and its settings.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};

use super::{
    connect::{ConnectFlags, Connection},
    console::note,
    exit::{UsageError, usage},
};
use crate::{
    config::{Assignment, Config, Origin, Settings, Value},
    files::blocking,
    home,
    lease::{Claim, LeaseImage, Leases, Store},
    sync::{Tree, ignoring_rule},
    waiting::noting,
};

/// The flags that say where at Modal to look.
#[derive(Debug, clap::Args)]
pub(super) struct ScopeFlags {
    /// The Modal App that sandboxes belong to [default: modalbox]
    #[arg(long, value_name = "NAME", help_heading = "Modal")]
    app: Option<String>,

    /// The Modal environment [default: that of your Modal profile]
    #[arg(long, value_name = "NAME", help_heading = "Modal")]
    environment: Option<String>,
}

/// The flags that describe a new sandbox.
#[derive(Debug, clap::Args)]
pub(super) struct SandboxFlags {
    /// An image in a registry, or the id of a Modal Image [default: python:3.13-slim]
    ///
    /// A Modal Image's id starts with `im-`. The image's entrypoint is not run.
    #[arg(long, value_name = "REFERENCE", help_heading = NEW)]
    #[arg(verbatim_doc_comment)]
    image: Option<String>,

    /// Build the image from this Dockerfile, with the tree as its context
    ///
    /// This path starts at the current directory. The context holds the files that a
    /// sync would send, less those in `.dockerignore`. The image is built again when
    /// the Dockerfile or a file that it copies changes.
    #[arg(long, value_name = "PATH", help_heading = NEW)]
    #[arg(verbatim_doc_comment)]
    dockerfile: Option<PathBuf>,

    /// Mount a Modal Volume, in place of the configured ones; :ro forbids writes; repeat for more
    ///
    /// The path must lie outside the workdir. The Volume is created if need be, except
    /// with `:ro`, which mounts an existing one read-only.
    #[arg(long, value_name = "NAME:PATH", help_heading = NEW)]
    #[arg(verbatim_doc_comment)]
    volume: Option<Vec<String>>,

    /// Where the tree goes [default: /workspace/modalbox]
    #[arg(long, value_name = "PATH", help_heading = NEW)]
    workdir: Option<String>,

    /// Its lifetime, of at most 24h [default: 90m]
    #[arg(long, value_name = "TIME", help_heading = NEW)]
    ttl: Option<String>,

    /// End it after this long unused; 0 for never [default: 30m]
    #[arg(long, value_name = "TIME", help_heading = NEW)]
    idle_timeout: Option<String>,

    /// Physical cores to reserve
    #[arg(long, value_name = "CORES", help_heading = NEW)]
    cpu: Option<String>,

    /// Memory to reserve, such as 4GiB
    #[arg(long, value_name = "SIZE", help_heading = NEW)]
    memory: Option<String>,

    /// GPUs, such as T4 or A100:2
    #[arg(long, value_name = "TYPE", help_heading = NEW)]
    gpu: Option<String>,

    /// A Modal Secret, in place of the configured ones; repeat for more
    #[arg(long, value_name = "NAME", help_heading = NEW)]
    secret: Option<Vec<String>>,
}

pub(super) const NEW: &str = "New sandbox";

pub(super) fn flag(
    key: &'static str,
    flag: &'static str,
    text: &Option<String>,
) -> Option<Assignment> {
    Some(Assignment { key, value: Value::Text(text.clone()?), source: Origin::Flag(flag) })
}

impl ScopeFlags {
    pub fn assignments(&self) -> impl Iterator<Item = Assignment> {
        [flag("app", "--app", &self.app), flag("environment", "--environment", &self.environment)]
            .into_iter()
            .flatten()
    }
}

impl SandboxFlags {
    pub fn assignments(&self) -> impl Iterator<Item = Assignment> {
        let list = |key, flag, items: &Option<Vec<String>>| {
            let items = items.as_ref()?.iter().filter(|it| !it.trim().is_empty()).cloned();
            Some(Assignment {
                key,
                value: Value::List(items.collect()),
                source: Origin::Flag(flag),
            })
        };
        // The setting's path starts at the root of the tree, and a flag's where it is typed.
        let dockerfile = self
            .dockerfile
            .as_ref()
            .map(|path| std::path::absolute(path).as_ref().unwrap_or(path).display().to_string());
        let all = [
            flag("image", "--image", &self.image),
            flag("dockerfile", "--dockerfile", &dockerfile),
            flag("workdir", "--workdir", &self.workdir),
            flag("ttl", "--ttl", &self.ttl),
            flag("idle_timeout", "--idle-timeout", &self.idle_timeout),
            flag("cpu", "--cpu", &self.cpu),
            flag("memory", "--memory", &self.memory),
            flag("gpu", "--gpu", &self.gpu),
            list("secrets", "--secret", &self.secret),
            list("volumes", "--volume", &self.volume),
        ];
        all.into_iter().flatten()
    }
}

/// The tree that a command is run from, with its settings.
#[derive(Clone)]
pub(super) struct Checkout {
    /// Where the tree starts.
    pub root: PathBuf,
    /// The current directory, from the root.
    pub inside: PathBuf,
    pub config: Config,
    pub settings: Settings,
}

impl Checkout {
    pub fn load(flags: impl IntoIterator<Item = Assignment>) -> Result<Self> {
        let here = env::current_dir().context("cannot find the current directory")?;
        Self::at(&here, |root| Config::load(root, flags))
    }

    /// For a command that only has to find a lease. No broken file may keep a sandbox running.
    pub fn load_scope(flags: &ScopeFlags) -> Result<Self> {
        Self::at(&env::current_dir().unwrap_or("/".into()), |root| {
            let (config, mistakes) = Config::load_scope(root, flags.assignments());
            mistakes.iter().for_each(|it| note(format_args!("warning: going on without: {it:#}")));
            Ok(config)
        })
    }

    fn at(here: &Path, read: impl FnOnce(&Path) -> Result<Config>) -> Result<Self> {
        let root = find_root(here).to_owned();
        let loaded = read(&root).and_then(|config| Ok((config.settings()?, config)));
        let (settings, config) = loaded.map_err(|error| UsageError(format!("{error:#}")))?;
        Ok(Self { inside: here.strip_prefix(&root)?.into(), root, config, settings })
    }

    /// Starts to scan the tree.
    pub fn scan(&self) -> impl Future<Output = Result<Tree>> + use<> {
        let (root, rules) = (self.root.clone(), self.settings.sync.rules.clone());
        let inside = self.inside.clone();
        blocking(move || {
            let tree = Tree::scan(&root, &home::without_credentials(&root, rules)?)?;
            tree.check_covers(&inside).map_err(|error| {
                anyhow!(
                    "{error}\n\nhint: run from another directory, or make this one a tree of its \
                     own with `git init`"
                )
            })?;
            Ok(tree)
        })
    }

    /// The image of a new lease. Without `tree`, that is scanned if the settings name files in it.
    pub async fn image(&self, tree: Option<&Tree>) -> Result<LeaseImage> {
        let tree = match tree {
            _ if !LeaseImage::needs_tree(&self.settings) => None,
            Some(tree) => Some(tree.clone()),
            None => Some(noting("the list of the tree's files", self.scan()).await?),
        };
        let settings = self.settings.clone();
        let image = blocking(move || Ok(LeaseImage::new(&settings, tree.as_ref()).map_err(usage)?));
        noting("the set-up's files to be read", image).await
    }

    /// Passes a scan on, with a warning if the set-up has changed since the lease was made.
    pub fn checking_setup<F>(
        &self,
        claim: &Claim,
        scan: F,
    ) -> impl Future<Output = Result<Tree>> + use<F>
    where
        F: Future<Output = Result<Tree>>,
    {
        let (settings, claim) = (self.settings.clone(), claim.clone());
        async move {
            let tree = scan.await?;
            if settings.setup.steps.in_order(None).is_empty() {
                return Ok(tree);
            }
            let check = move || {
                if claim.lacks_setup(&settings, &tree) {
                    note(format_args!(
                        "warning: `[setup]` or its inputs have changed since lease `{}` was made; \
                         only a new sandbox gets the change",
                        claim.slug
                    ));
                }
                Ok(tree)
            };
            blocking(check).await
        }
    }

    pub async fn connect(&self, target: &ConnectFlags) -> Result<Connected> {
        let environment = self.settings.environment.as_deref();
        let names_image = self.config.is_set("image") || self.settings.setup.dockerfile.is_some();
        let connection = target.connect(environment, names_image).await?;
        // The embedded fake ends with this process, so its claims must not outlast it.
        let scratch = target.local.then(tempfile::tempdir).transpose()?;
        let store = match &scratch {
            Some(scratch) => Store::open(scratch.path())?,
            None => Store::open(&home::state_directory()?)?,
        };
        let leases = Leases::new(connection.client.clone(), store);
        Ok(Connected { leases, connection, _scratch: scratch })
    }

    /// The claim that `name` stands for, unless the settings name some other App.
    pub fn claim(&self, leases: &Leases, name: &str) -> Result<Claim> {
        let claim = leases.store().find(name)?;
        if self.config.is_set("app") {
            claim.check_same("App", &claim.scope.app, &self.settings.app)?;
        }
        Ok(claim)
    }

    pub fn check_serves(&self, claim: &Claim) -> Result<()> {
        if Path::new(&claim.repo) != Path::new(&self.root.display().to_string()) {
            let Claim { slug, repo, .. } = claim;
            bail!("lease `{slug}` serves {repo}; run from there, or move it here with --reclaim");
        }
        Ok(())
    }
}

/// The nearest checkout around `here`, or else `here`. A directory that the checkout ignores is a
/// tree of its own if it has a `.jj` or a settings file.
fn find_root(here: &Path) -> &Path {
    // A repository of dotfiles in the home directory is not the project.
    let above = || here.ancestors().take_while(|it| !home::holds_home(it));
    let Some(checkout) = above().find(|it| it.join(".git").exists()) else { return here };
    let is_own_tree = |directory: &&Path| {
        [".jj", "modalbox.toml", ".modalbox.toml"].iter().any(|it| directory.join(it).exists())
            && directory
                .strip_prefix(checkout)
                .is_ok_and(|it| ignoring_rule(checkout, it).is_some())
    };
    above().take_while(|it| *it != checkout).find(is_own_tree).unwrap_or(checkout)
}

pub(super) struct Connected {
    pub leases: Leases,
    pub connection: Connection,
    _scratch: Option<tempfile::TempDir>,
}
