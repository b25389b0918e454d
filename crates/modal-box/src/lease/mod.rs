//! Leases: sandboxes with a claim on disk, so that a later process can use or end them.
//!
//! - The claim is written before the create, so no crash leaves a sandbox that nothing names.
//! - Using or stopping a sandbox needs its claim, and the scope that the claim was made in. Tags
//!   alone allow only looking, and a forced stop of one sandbox by its id.
//! - A claim is removed once the sandbox's end is confirmed. Doubt keeps it.

mod claim;
mod collect;
mod create;
mod image;
mod names;
mod reuse;
mod status;
mod store;
mod unclaimed;
mod volumes;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use claim::{Claim, OutOfScope, Scope};
pub use collect::Collected;
pub use create::{JobOptions, LeaseSpec};
use futures_util::future::try_join_all;
pub use image::LeaseImage;
pub(crate) use image::is_image_id;
use modal_client::{
    Client, Deadlines, Error, Lifetime, OwnedSandbox, Owner, Runtime, RuntimeBuilder, SandboxEnd,
};
pub use names::{Slug, is_lease_id};
pub use status::{State, Status};
pub use store::{NoClaim, Store, parse_versioned};

use self::store::CreatorLock;
use crate::{deadlines::CREATE_TIMEOUT, waiting::noting};

/// The limit on one destroy. With a second try, a clean-up stays within two minutes.
const DESTROY_TIMEOUT: Duration = Duration::from_secs(45);
/// How long after its lifetime a sandbox that started late may still be running.
const EXPIRY_MARGIN: Duration = Duration::from_hours(1);

/// Makes, opens and stops leases.
#[derive(Debug, Clone)]
pub struct Leases {
    client: Client,
    store: Store,
}

/// A running sandbox and its claim. Dropping it leaves both as they are.
#[derive(Debug)]
pub struct Lease {
    claim: Claim,
    sandbox: OwnedSandbox,
    runtime: Runtime,
    store: Store,
    _creator_lock: Option<CreatorLock>,
}

/// The error for a claim whose create was never answered, and whose sandbox is not listed.
#[derive(Debug, thiserror::Error)]
#[error(
    "no sandbox has appeared for lease `{0}`, but one still could, so its claim stays; run \
     `modalbox gc` later"
)]
pub struct NotAppeared(String);

impl Leases {
    /// The leases that `store` has claims to, as `client` sees them.
    pub fn new(client: Client, store: Store) -> Self {
        Self { client, store }
    }

    /// Its client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Its claims.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Checks a claim against Modal, for reuse. `repo`, if given, becomes the tree that it serves.
    ///
    /// If the sandbox has ended, the claim is removed and that is the error.
    pub async fn open(&self, mut claim: Claim, repo: Option<&str>) -> Result<Lease> {
        let slug = claim.slug.clone();
        let Some(sandbox_id) = claim.sandbox_id.clone() else {
            bail!(
                "lease `{slug}` has no sandbox yet; wait with `modalbox status --wait`, or stop it"
            );
        };
        let runtime = self.runtime_of(&claim)?;
        let sandbox = match checked(&runtime, &claim, runtime.connect(&sandbox_id)).await? {
            Some(sandbox) if sandbox.known_end().is_none() => sandbox,
            ended => {
                self.store.remove(&claim.id)?;
                let end = ended.and_then(|it| it.known_end()).unwrap_or(SandboxEnd::Unknown);
                bail!(
                    "the sandbox of lease `{slug}` is gone with its files: {end}; make a new one"
                );
            }
        };
        self.store.update(&mut claim, |claim| {
            claim.last_used_at = claim::now();
            if let Some(repo) = repo {
                claim.repo = repo.into();
            }
        })?;
        Ok(Lease { claim, sandbox, runtime, store: self.store.clone(), _creator_lock: None })
    }

    /// Ends a lease's sandbox, whatever runs in it, and removes the claim once Modal confirms.
    pub async fn stop(&self, claim: &Claim) -> Result<()> {
        let runtime = self.runtime_of(claim)?;
        let sandboxes = sandboxes_of(&runtime, claim).await?;
        if claim.sandbox_id.is_none() && sandboxes.is_empty() && !is_long_over(claim) {
            bail!(NotAppeared(claim.slug.clone()));
        }
        stop(&runtime, &sandboxes, claim, &self.store).await
    }

    /// Removes the claim to a sandbox whose end the caller has seen.
    pub fn forget(&self, claim: &Claim) -> Result<()> {
        self.store.remove(&claim.id)
    }

    /// The runtime of a claim's App. Another endpoint is not even asked about the claim.
    fn runtime_of(&self, claim: &Claim) -> Result<Runtime> {
        claim.check_same("endpoint", &claim.scope.endpoint, self.client.server_url())?;
        Ok(self.runtime(&claim.scope.app, Lifetime::MAX)?.build()?)
    }

    fn runtime(&self, app: &str, lifetime: Lifetime) -> Result<RuntimeBuilder> {
        let deadlines =
            Deadlines { create: CREATE_TIMEOUT, destroy: DESTROY_TIMEOUT, ..Deadlines::default() };
        let owner = Owner::new("modalbox")?;
        Ok(Runtime::builder(self.client.clone(), app, owner, lifetime).deadlines(deadlines))
    }
}

impl Lease {
    /// Its claim.
    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// Its sandbox.
    pub fn sandbox(&self) -> &OwnedSandbox {
        &self.sandbox
    }

    /// Marks the sandbox as meant to outlive this process.
    pub fn keep(&mut self) -> Result<()> {
        if self.claim.keep {
            return Ok(());
        }
        self.store.update(&mut self.claim, |claim| claim.keep = true)
    }

    /// Leaves the sandbox running, once any twin that a repeated create made has ended.
    pub async fn leave(self) -> Result<()> {
        Ok(noting("Modal to finish cleaning up", self.runtime.close()).await?)
    }

    /// Ends the sandbox, and removes the claim once Modal confirms.
    pub async fn stop(self) -> Result<()> {
        stop(&self.runtime, &[self.sandbox], &self.claim, &self.store).await
    }
}

/// The claim's sandbox, or `None` if Modal has forgotten it.
async fn checked(
    runtime: &Runtime,
    claim: &Claim,
    lookup: impl Future<Output = Result<OwnedSandbox, Error>>,
) -> Result<Option<OwnedSandbox>> {
    let (scope, sandbox) =
        tokio::join!(Scope::of(runtime.app()), noting("Modal to answer", lookup));
    claim.check_scope(&scope?)?;
    let sandbox = match sandbox {
        Err(Error::NotFound(_)) => return Ok(None),
        sandbox => sandbox?,
    };
    let (id, slug) = (sandbox.id(), &claim.slug);
    ensure!(
        claim.matches(sandbox.labels()),
        "sandbox {id} no longer has the tags of lease `{slug}`"
    );
    Ok(Some(sandbox))
}

/// The claim's sandboxes. One that names none owns whatever has its tags.
async fn sandboxes_of(runtime: &Runtime, claim: &Claim) -> Result<Vec<OwnedSandbox>> {
    if let Some(id) = &claim.sandbox_id {
        return Ok(checked(runtime, claim, runtime.attach(id)).await?.into_iter().collect());
    }
    claim.check_scope(&Scope::of(runtime.app()).await?)?;
    let mut sandboxes =
        noting("Modal to answer", runtime.find().label("lease", &claim.id).all()).await?;
    sandboxes.retain(|sandbox| claim.matches(sandbox.labels()));
    Ok(sandboxes)
}

/// Ends a claim's sandboxes, and removes the claim once Modal confirms.
async fn stop(
    runtime: &Runtime,
    sandboxes: &[OwnedSandbox],
    claim: &Claim,
    store: &Store,
) -> Result<()> {
    let slug = &claim.slug;
    destroy(runtime, sandboxes)
        .await
        .with_context(|| format!("lease `{slug}` may still run; try `modalbox stop {slug}`"))?;
    store.remove(&claim.id)
}

async fn destroy(runtime: &Runtime, sandboxes: &[OwnedSandbox]) -> Result<(), Error> {
    let confirmed = async {
        // After a failure the runtime tries again, and its `close` has the last word.
        match try_join_all(sandboxes.iter().map(OwnedSandbox::destroy)).await {
            Err(foreign @ Error::ForeignSandbox { .. }) => Err(foreign),
            _ => runtime.close().await,
        }
    };
    noting("Modal to confirm that the sandbox has ended", confirmed).await
}

fn is_long_over(claim: &Claim) -> bool {
    claim::now() > claim.expires_at.saturating_add(EXPIRY_MARGIN.as_secs())
}
