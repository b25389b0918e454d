//! `gc`, which cleans up after runs that were killed.

use std::{cell::Cell, process::ExitCode};

use anyhow::{Result, ensure};
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use serde_json::json;

use super::{
    checkout::Connected,
    console::{print_json, print_table},
    exit,
    leases::{Common, word},
};
use crate::{deadlines::NoAnswer, job::Jobs, lease::Collected};

const CLAIMS_AT_ONCE: usize = 32;

/// End the sandboxes that killed runs left behind, and drop old claims and jobs' results
///
/// A job's results are removed about a week after its end. Kept copies and saved patches are
/// removed after 14 days, or sooner to keep each kind within 1 GiB.
///
/// A claim is removed once Modal confirms that its sandbox has ended. If that cannot be
/// confirmed, the claim stays until an hour after the sandbox's lifetime.
///
/// If a claim is damaged, `gc` looks for its sandbox and ends it. If it finds none, it fails
/// and keeps the claim for 25 hours. `gc` also fails on a claim that a newer `modalbox`
/// wrote, and leaves that claim alone.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Gc {
    #[command(flatten)]
    common: Common,
}

impl Gc {
    pub async fn run(self) -> Result<ExitCode> {
        let (checkout, Connected { leases, .. }) = self.common.connect().await?;
        let (claims, unreadable) = leases.store().claims()?;
        let (mut names, mut collections) = (Vec::new(), Vec::new());
        for claim in &claims {
            names.push((claim.id.clone(), Some(&claim.slug), claim.sandbox_id.as_ref()));
            collections.push(leases.collect(claim).boxed_local());
        }
        for claim in unreadable {
            names.push((claim.id.clone(), None, None));
            collections
                .push(leases.collect_unreadable(claim, &checkout.settings.app).boxed_local());
        }
        let old_jobs = async {
            match Jobs::open(&leases, &checkout.settings.app).await? {
                Some(jobs) => jobs.collect().await,
                None => Ok(Vec::new()),
            }
        };
        let (mut results, old_jobs) = tokio::join!(run_all(collections), old_jobs);
        leases.store().tidy()?;
        super::pull::copies()?.prune()?;
        super::on_box::prune_patches()?;

        let (mut status, mut objects, mut rows) = (0, Vec::new(), Vec::new());
        match old_jobs {
            Ok(ids) => {
                results.extend(ids.iter().map(|_| Ok(Collected::Expired)));
                names.extend(ids.into_iter().map(|id| (id, None, None)));
            }
            Err(error) => {
                status = exit::report(&error.context("cannot remove the results of old jobs"))
            }
        }
        for ((id, slug, sandbox_id), result) in names.into_iter().zip(results) {
            let result = result.as_ref().map(word).unwrap_or_else(|error| {
                status = exit::report(error);
                "failed".into()
            });
            objects
                .push(json!({"id": id, "slug": slug, "sandbox_id": sandbox_id, "result": result}));
            rows.push([slug.cloned().unwrap_or(id), result]);
        }
        if self.common.json { print_json(&objects) } else { print_table(rows) }?;
        Ok(status.into())
    }
}

/// Once Modal has been silent for one claim, those that have not begun fail without waiting too.
async fn run_all(
    collections: Vec<LocalBoxFuture<'_, Result<Collected>>>,
) -> Vec<Result<Collected>> {
    let is_silent = &Cell::new(false);
    let guarded = collections.into_iter().map(|collection| async move {
        ensure!(!is_silent.get(), NoAnswer);
        collection.await.inspect_err(|error| is_silent.update(|it| it || error.is::<NoAnswer>()))
    });
    stream::iter(guarded).buffered(CLAIMS_AT_ONCE).collect().await
}
