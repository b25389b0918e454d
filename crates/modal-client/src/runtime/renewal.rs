//! Moves a sandbox's files to the one that replaces it.

use std::time::Duration;

use tokio::runtime::Handle;

use super::{OwnedSandbox, owner::Check};
use crate::{Image, Lifetime, Result, SandboxOptions, command::ClosedGate, image};

/// A renewal from its snapshot on. Dropping it deletes the snapshot and frees the old sandbox.
pub(super) struct Renewal {
    old: OwnedSandbox,
    gate: ClosedGate,
    unused_snapshot: Option<Image>,
    runtime: Handle,
}

impl Renewal {
    /// Takes the snapshot, and makes it the image in `options`.
    pub async fn begin(
        old: OwnedSandbox,
        options: &mut SandboxOptions,
        lifetime: Lifetime,
        timeout: Duration,
    ) -> Result<Self> {
        old.runtime.check(&old.sandbox, Check::Owner).await?;
        let gate = old.close_gate()?;
        if options.has_volumes() {
            // Commits its writes, or the new sandbox would start with stale files.
            old.reload_volumes().await?;
        }
        // Modal may load an image's files on demand, so it must last as long as its sandbox.
        let ttl = Duration::from(lifetime) + timeout.min(Lifetime::MAX.into());
        options.image = old.snapshot().ttl(ttl).timeout(timeout).await?;
        let unused_snapshot = Some(options.image.clone());
        Ok(Self { old, gate, unused_snapshot, runtime: Handle::current() })
    }

    /// Destroys the old sandbox, in the background.
    pub fn finish(mut self) {
        self.unused_snapshot = None;
        self.gate.keep_closed();
        drop(self.old.clone().guard());
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        let Some(snapshot) = self.unused_snapshot.take() else { return };
        let (session, _runtime) = (self.old.handle.session.clone(), self.runtime.enter());
        self.old.handle.session.cleanup.track(async move {
            if let Err(error) = image::delete(&session, snapshot.id().unwrap_or_default()).await {
                tracing::warn!(%error, "the snapshot of a failed renewal stays until it expires");
            }
        });
    }
}
