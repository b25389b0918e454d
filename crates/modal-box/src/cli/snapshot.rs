//! `snapshot`: a lease's files as an image.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{
    console::{print, print_json},
    leases::Common,
};

/// Save a lease's files as an image for 30 days, and print its id for `--image`
///
/// Caches, volumes and processes are not part of the image. The lease's set-up does not run
/// again on it. In a sandbox made from it, a sync still removes the files that have left the
/// tree.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Snapshot {
    /// Its slug, its id or its sandbox's id
    id: String,

    #[command(flatten)]
    common: Common,
}

impl Snapshot {
    pub async fn run(self) -> Result<ExitCode> {
        let (checkout, connected) = self.common.connect().await?;
        let claim = checkout.claim(&connected.leases, &self.id)?;
        let image = connected.leases.open(claim, None).await?.snapshot().await?;
        let id = image.id().unwrap_or_default();
        if self.common.json { print_json(&json!({"image": id})) } else { print(id) }?;
        Ok(ExitCode::SUCCESS)
    }
}
