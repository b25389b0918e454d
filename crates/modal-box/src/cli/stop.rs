//! `stop`.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use super::{
    checkout::Connected,
    console::{note, print_json},
    exit::UsageError,
    leases::Common,
    on_box::ProjectFlag,
    signals::Signals,
};
use crate::lease::{Claim, Leases, NoClaim, State, Status};

/// End the sandbox of a lease, a job or a dev-box, whatever is running in it
///
/// The command returns once Modal confirms the end. A dev-box is ended as by the tool
/// `kill_sandbox`, which first saves its changes and runs its hooks.
///
/// To use or stop a lease, you need its claim and the same endpoint, workspace, environment
/// and App. A claim holds no credentials, so a new token changes nothing.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Stop {
    /// Its slug, its id or its sandbox's id
    id: String,

    /// End it even with no claim here, or if a dev-box cannot be saved
    ///
    /// This takes only the sandbox's id (`sb-...`), which `modalbox list` shows. With
    /// no claim, it refuses any sandbox that is not a lease of the App or a dev-box of
    /// the project.
    #[arg(long)]
    #[arg(verbatim_doc_comment)]
    force: bool,

    #[command(flatten)]
    project: ProjectFlag,

    #[command(flatten)]
    common: Common,
}

impl Stop {
    pub async fn run(self) -> Result<ExitCode> {
        if self.force && !self.id.starts_with("sb-") {
            bail!(UsageError(
                "--force takes only a sandbox's exact id (sb-...), which `modalbox list` shows"
                    .into()
            ));
        }
        // A stop has a deadline of its own, and only a second signal cuts it short.
        let signals = Signals::catch()?;
        if let Some(found) = self.project.find(&self.id).await? {
            return found.stop(self.force, self.common.json, &signals).await;
        }
        let (checkout, Connected { leases, .. }) = self.common.connect().await?;
        let app = &checkout.settings.app;
        let (id, slug, sandbox_id) = match checkout.claim(&leases, &self.id) {
            Ok(claim) => {
                leases.stop(&claim).await?;
                let Claim { id, slug, sandbox_id, .. } = claim;
                (id, slug, sandbox_id)
            }
            Err(error) if !error.is::<NoClaim>() => return Err(error),
            Err(_) if self.force => {
                let Status { id, slug, sandbox_id, .. } =
                    leases.stop_unclaimed(app, &self.id).await?;
                (id, slug, sandbox_id)
            }
            Err(error) => {
                let hint = signals.interruptible(self.way_to_force(&leases, app)).await;
                return Err(match hint {
                    Ok(hint) => anyhow!("{error}\nhint: {hint}"),
                    Err(_) => error,
                });
            }
        };
        if self.common.json {
            let report =
                json!({"id": id, "slug": slug, "sandbox_id": sandbox_id, "result": "stopped"});
            signals.printing(move || print_json(&report)).await?;
        } else {
            note(format_args!("stopped {slug}"));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The command that would end the lease, if it runs.
    async fn way_to_force(&self, leases: &Leases, app: &str) -> Result<String> {
        match leases.status(&self.id, app).await? {
            Status { state: State::Running, sandbox_id: Some(id), repo, .. } => Ok(format!(
                "it runs for the tree `{repo}`; if nobody needs it, end it with `modalbox stop \
                 --force {id}`"
            )),
            _ => bail!("it does not run"),
        }
    }
}
