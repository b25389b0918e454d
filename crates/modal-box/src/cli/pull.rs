//! `pull` and `diff`, which bring home or show what commands have changed in a sandbox.

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    checkout::{Checkout, ScopeFlags},
    connect::ConnectFlags,
    console::{note, print, print_json},
    exit::{UsageError, stdout_error},
    on_box::ProjectFlag,
    signals::Signals,
    stdio::BlockingOutput,
};
use crate::{
    cancel::until_cancelled,
    home,
    lease::Claim,
    sync::{Copies, Pull, Pulled, some_of},
    waiting::noting,
};

/// Where this user's copies go. Even `--quiet` does not silence the notes about them.
pub(super) fn copies() -> Result<Copies> {
    Ok(Copies::new(home::saved_directory()?.join("copies"), |it| {
        note(format_args!("warning: {it}"))
    }))
}

/// Bring home the files that commands have made, changed or deleted in a lease
#[derive(Debug, clap::Args)]
#[command(after_long_help = include_str!("help/pull.txt"))]
pub(super) struct PullCommand {
    /// Its slug, its id or its sandbox's id
    id: String,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    scope: ScopeFlags,
}

impl PullCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let signals = Signals::catch()?;
        let pull = signals.interruptible(prepare(&self.id, &self.scope)).await?;
        let pulled = noting("the changes", pull.apply(copies()?, signals.error())).await?;
        let checked = pulled.check();
        signals
            .printing(move || if self.json { as_json(&pulled) } else { as_lines(&pulled) })
            .await?;
        checked.map(|()| ExitCode::SUCCESS)
    }
}

/// Show what `pull` would change here, or a dev-box's changes, as a patch for `git apply`
///
/// Apply the patch at the root of the tree. If a lease's file changed on both sides, `diff`
/// leaves it out and exits with 125. A file in a lease's patch is limited to 256 MiB.
///
/// For a dev-box that has ended, `diff` names the saved patches.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Diff {
    /// A lease's slug or id, or the sandbox's id of a lease or a dev-box
    id: String,

    /// The layer whose source to show, in a dev-box with several [default: the first]
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,

    #[command(flatten)]
    project: ProjectFlag,

    #[command(flatten)]
    scope: ScopeFlags,
}

impl Diff {
    pub async fn run(self) -> Result<ExitCode> {
        let signals = Signals::catch()?;
        if let Some(found) = signals.interruptible(self.project.find(&self.id)).await? {
            let patch = noting("the changes", found.patch(self.layer.as_deref()));
            let patch = until_cancelled(found.devbox.sandbox(), signals.error(), patch).await?;
            patch
                .left_out
                .iter()
                .for_each(|it| note(format_args!("warning: the patch lacks {it}")));
            let print = || patch.content.map_or(Ok(()), |it| print_file(it.file));
            return signals.printing(print).await.map(|()| ExitCode::SUCCESS);
        }
        ensure!(self.layer.is_none(), UsageError("--layer is for a dev-box".into()));
        let pull = signals.interruptible(prepare(&self.id, &self.scope)).await?;
        let (pulled, patch) = noting("the changes", pull.diff(signals.error())).await?;
        signals.printing(move || print_file(patch)).await?;
        pulled.check().map(|()| ExitCode::SUCCESS)
    }
}

async fn prepare(name: &str, scope: &ScopeFlags) -> Result<Pull> {
    let checkout = Checkout::load(scope.assignments())?;
    let connected = checkout.connect(&ConnectFlags::default()).await?;
    let claim = checkout.claim(&connected.leases, name)?;
    ensure!(
        !claim.is_job(),
        UsageError(format!(
            "`{name}` is a job, whose files come back through `--download` and `modalbox wait`"
        ))
    );
    checkout.check_serves(&claim)?;
    let ledger = connected.leases.store().ledger(&claim);
    let lease = connected.leases.open(claim, None).await?;
    let Checkout { root, settings, .. } = checkout;
    let container: &modal_client::Container = lease.sandbox();
    let Claim { workdir, caches, .. } = lease.claim();
    let caches = caches.iter().filter_map(|it| Path::new(it).strip_prefix(workdir).ok());
    Ok(Pull {
        container: container.clone(),
        workdir: workdir.clone(),
        caches: caches.map(Into::into).collect(),
        ledger,
        rules: home::without_credentials(&root, settings.sync.rules)?,
        root,
        timeout: settings.sync.timeout,
    })
}

fn print_file(mut file: impl io::Read) -> Result<()> {
    io::copy(&mut file, &mut BlockingOutput(io::stdout())).map(drop).map_err(stdout_error)
}

fn as_lines(pulled: &Pulled) -> Result<()> {
    let kinds =
        [("added", &pulled.added), ("changed", &pulled.changed), ("deleted", &pulled.deleted)];
    let mut lines = Vec::new();
    for (kind, paths) in kinds {
        lines.extend(paths.iter().map(|path| format!("{kind:8} {}", some_of(&[path]))));
    }
    if !lines.is_empty() {
        return print(lines.join("\n"));
    }
    if pulled.check().is_ok() {
        note("nothing to pull");
    }
    Ok(())
}

fn as_json(pulled: &Pulled) -> Result<()> {
    let text = |path: &PathBuf| path.to_string_lossy().into_owned();
    let texts = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(text));
    let conflicts = pulled.conflicts.iter();
    let conflicts =
        conflicts.map(|(path, it)| json!({"path": text(path), "theirs": it.as_ref().map(text)}));
    let failures = pulled.failures.iter();
    let failures =
        failures.map(|(path, why)| json!({"path": text(path), "error": why.to_string()}));
    print_json(&json!({
        "added": texts(&pulled.added),
        "changed": texts(&pulled.changed),
        "deleted": texts(&pulled.deleted),
        "conflicts": Vec::from_iter(conflicts),
        "failures": Vec::from_iter(failures),
    }))
}
