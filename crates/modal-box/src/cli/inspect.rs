//! `config show`, `sync-plan` and `doctor`, which create nothing at Modal.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use super::{
    checkout::{Checkout, Connected, SandboxFlags, ScopeFlags},
    connect::ConnectFlags,
    console::{note, print, print_json, print_table},
    exit,
    signals::Signals,
};
use crate::{
    config::Setup,
    lease::{LeaseImage, LeaseSpec, Scope},
    sync::PathSize,
};

const LARGEST_SHOWN: usize = 20;

/// Show the settings
#[derive(Debug, clap::Args)]
#[command(after_long_help = include_str!("help/config.txt"))]
pub(super) struct Configuration {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show each setting, and where its value came from
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        sandbox: SandboxFlags,

        #[command(flatten)]
        scope: ScopeFlags,
    },
}

impl Configuration {
    pub async fn run(self) -> Result<ExitCode> {
        let Action::Show { json, sandbox, scope } = self.action;
        let checkout = Checkout::load(scope.assignments().chain(sandbox.assignments()))?;
        let all = checkout.config.in_effect();
        if json {
            let row = |it: &crate::config::Assignment| json!({"key": it.key, "value": it.value, "source": it.source.to_string()});
            print_json(&Vec::from_iter(all.map(row)))?;
        } else {
            print_table(
                all.map(|it| [it.key.into(), it.value.to_string(), it.source.to_string()]),
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Show what a first sync would send
#[derive(Debug, clap::Args)]
#[command(after_long_help = include_str!("help/sync-plan.txt"))]
pub(super) struct SyncPlan {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Print the path of every file instead
    #[arg(long)]
    files: bool,
}

impl SyncPlan {
    pub async fn run(self) -> Result<ExitCode> {
        let checkout = Checkout::load([])?;
        let tree = checkout.scan().await?;
        let total = tree.total();
        let largest = [tree.largest_files(LARGEST_SHOWN), tree.largest_directories(LARGEST_SHOWN)];
        let paths = || tree.files().map(|(path, _)| path.to_string_lossy());
        match (self.files, self.json) {
            (true, true) => print_json(&Vec::from_iter(paths()))?,
            (true, false) => paths().try_for_each(print)?,
            (false, true) => print_json(&json!({
                "root": checkout.root.to_string_lossy(),
                "files": total.files,
                "bytes": total.bytes,
                "largest_files": largest[0],
                "largest_directories": largest[1],
                "left_out": Vec::from_iter(tree.left_out().map(|it| it.to_string_lossy())),
            }))?,
            (false, false) => {
                print(format_args!("{}: {total}", checkout.root.display()))?;
                for (kind, usages) in ["files", "directories"].into_iter().zip(largest) {
                    print(format_args!("\nlargest {kind}:"))?;
                    let row =
                        |it: PathSize| [format!("{:>12}", ByteSize(it.amount.bytes)), it.path];
                    print_table(usages.into_iter().map(row))?;
                }
                if tree.left_out().next().is_some() {
                    print("\nleft out as generated:")?;
                    tree.left_out().try_for_each(|it| print(it.display()))?;
                }
            }
        }
        let checked = checkout.settings.sync.limits.check(&tree);
        let size = checked.unwrap_or_else(|refusal| Some(refusal.to_string()));
        for warning in size.iter().chain(tree.warnings()) {
            note(format_args!("warning: {warning}"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Check the settings, the tree, the credentials and the connection
///
/// Nothing is created at Modal. The token comes from `MODAL_TOKEN_ID` and
/// `MODAL_TOKEN_SECRET`, or else from `~/.modal.toml`.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: ConnectFlags,

    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add<T>(
        &mut self,
        name: &'static str,
        result: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let detail = result.as_ref().map_or_else(|error| format!("{error:#}"), describe);
        self.0.push(Check { name, ok: result.is_ok(), detail });
        result.ok()
    }
}

impl Doctor {
    pub async fn run(self) -> Result<ExitCode> {
        let mut checks = Checks::default();
        let all = async { Ok::<_, anyhow::Error>(self.check(&mut checks).await) };
        Signals::catch()?.interruptible(all).await?;
        let Checks(checks) = checks;
        let ok = checks.iter().all(|check| check.ok);
        if self.json {
            print_json(&json!({"ok": ok, "checks": checks}))?;
        } else {
            let verdict = |ok| if ok { "ok" } else { "FAILED" }.to_owned();
            print_table(checks.into_iter().map(|it| [verdict(it.ok), it.name.into(), it.detail]))?;
        }
        Ok(if ok { ExitCode::SUCCESS } else { exit::FAILED.into() })
    }

    /// Stops at a failure that the later checks depend on.
    async fn check(&self, checks: &mut Checks) -> Option<()> {
        let checkout = Checkout::load(self.scope.assignments());
        let checkout = checks.add("settings", checkout, |it| it.root.display().to_string())?;
        let limits = checkout.settings.sync.limits;
        let tree = checkout.scan().await.and_then(|tree| limits.check(&tree).map(|_| tree));
        let tree = checks.add("tree", tree, |tree| tree.total().to_string());
        let image = checkout.image(tree.as_ref()).await;
        let image = checks.add("setup", image, |_| describe_setup(&checkout.settings.setup));

        let connected = checkout.connect(&self.target).await;
        let connected =
            checks.add("credentials", connected, |it| it.connection.client.server_url().into())?;
        let claims = connected.leases.store().claims().and_then(|(claims, unreadable)| {
            unreadable.into_iter().next().map_or(Ok(claims), |it| Err(it.error))
        });
        checks.add("claims", claims, |claims| format!("{} on this machine", claims.len()));
        let app = &checkout.settings.app;
        checks.add("modal", Scope::of(&connected.connection.client.app(app)).await, |scope| {
            format!("workspace {}, environment {}", scope.workspace, scope.environment)
        })?;
        let running = connected.leases.list(&[], app).await;
        checks.add("listing", running, |all| format!("{} running in App {app}", all.len()))?;
        if self.target.local {
            let tried = try_sandbox(&checkout, &image?, &connected).await;
            checks.add("sandbox", tried, |()| "ran `true`".into());
        }
        Some(())
    }
}

fn describe_setup(setup: &Setup) -> String {
    match (&setup.dockerfile, setup.steps.in_order(None).len()) {
        (None, 0) => "none; `[setup]` in modalbox.toml installs dependencies once".into(),
        (Some(file), 0) => file.text.clone(),
        (_, 1) => "`[setup]` has 1 step".into(),
        (_, steps) => format!("`[setup]` has {steps} steps"),
    }
}

/// Only the embedded fake can be tried for free, and what it needs of the host shows only so.
async fn try_sandbox(checkout: &Checkout, image: &LeaseImage, connected: &Connected) -> Result<()> {
    let (settings, repo) = (&checkout.settings, &*checkout.root);
    let spec = LeaseSpec {
        settings,
        image,
        repo,
        slug: None,
        ports: &[],
        keep: false,
        job: None,
        on_log: |_| {},
    };
    let lease = connected.leases.create(spec, std::future::pending()).await?;
    let output = lease.sandbox().command("true").output().await?;
    ensure!(output.success(), "`true` {}: {}", output.outcome, output.stderr);
    lease.stop().await
}
