//! Ending a runtime's sandboxes, also when the caller stops waiting.

use std::{collections::HashSet, ops::Deref};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{OwnedSandbox, Runtime, owner::Check};
use crate::{
    Error, Operation, Result, Sandbox, SandboxEnd, Stray, Unconfirmed,
    cleanup::{CleanupGuard, leaked},
    error::found,
};

const AT_ONCE: usize = 64;

impl Runtime {
    /// Checks the owner, ends the sandbox, and returns once Modal confirms the end.
    ///
    /// One that has already ended, or that Modal does not know, is a success. If the destroy fails
    /// or the future is dropped, it goes on in the background, and [`close`](Self::close) waits
    /// for it.
    pub async fn destroy(&self, id: &str) -> Result<SandboxEnd> {
        self.destroy_after(Check::OwnerAndApp, self.client().sandbox(id)?).await
    }

    /// Destroys every running sandbox of this owner in the App, and returns how many there were.
    ///
    /// That includes any that this runtime has just launched and Modal does not list yet.
    /// [`Error::Leaked`] lists those whose end could not be confirmed. At the deadline, the
    /// destroys that have begun go on in the background, and another sweep ends the rest.
    ///
    /// A sweep looks again until it finds nothing new, so stop the owner's launches first. It can
    /// miss a sandbox that another runtime has just launched.
    pub async fn sweep(&self) -> Result<usize> {
        self.session().within(Operation::Sweep, self.0.deadlines.sweep, self.destroy_all()).await
    }

    async fn destroy_all(&self) -> Result<usize> {
        let (mut seen, mut ended, mut unconfirmed) = (HashSet::new(), 0, Vec::new());
        // Looking again finds what was created, or turned up in listings, meanwhile.
        loop {
            let sandboxes = self.running_except(&seen).await?;
            if sandboxes.is_empty() {
                return leaked(unconfirmed).map(|()| ended);
            }
            seen.extend(sandboxes.iter().map(|sandbox| sandbox.id().to_owned()));
            let mut ends = stream::iter(sandboxes)
                .map(|sandbox| async move { (sandbox.destroy().await, sandbox) })
                .buffer_unordered(AT_ONCE);
            while let Some((end, sandbox)) = ends.next().await {
                ended += usize::from(end.is_ok());
                if let Err(error) = no_longer_ours(end) {
                    let sandbox = Stray::Id(sandbox.id().into());
                    unconfirmed.push(Unconfirmed { sandbox, error: Some(error) });
                }
            }
        }
    }

    async fn running_except(&self, seen: &HashSet<String>) -> Result<Vec<OwnedSandbox>> {
        let mut sandboxes = self.find().all().await?;
        sandboxes.retain(|sandbox| !seen.contains(sandbox.id()));
        let listed: HashSet<&str> = sandboxes.iter().map(OwnedSandbox::id).collect();
        let mut unlisted = self.0.recent.ids();
        unlisted.retain(|id| !seen.contains(id) && !listed.contains(id.as_str()));
        let if_running = |id: String| async move {
            let Some(sandbox) = self.get(&id).await? else { return Ok(None) };
            let is_running = matches!(found(sandbox.poll().await)?, Some(None));
            Ok::<_, Error>(is_running.then_some(sandbox))
        };
        let unlisted: Vec<_> =
            stream::iter(unlisted).map(if_running).buffer_unordered(AT_ONCE).try_collect().await?;
        sandboxes.extend(unlisted.into_iter().flatten());
        Ok(sandboxes)
    }

    pub(super) async fn destroy_after(&self, check: Check, sandbox: Sandbox) -> Result<SandboxEnd> {
        let mut unfinished = EndOnDrop::new(self.clone(), check, sandbox.clone());
        let result = self.try_destroy(check, &sandbox).await;
        if no_longer_ours(result.clone()).is_ok() {
            unfinished.disarm();
        }
        result
    }

    async fn try_destroy(&self, check: Check, sandbox: &Sandbox) -> Result<SandboxEnd> {
        let work = async {
            match (self.check_unless_unknown(sandbox, check).await?, sandbox.handle.known_end()) {
                (_, Some(end)) => Ok(end),
                (None, None) => Ok(sandbox.handle.note_end(SandboxEnd::Unknown)),
                (Some(_), None) => sandbox.handle.destroy(self.0.deadlines.poll_interval).await,
            }
        };
        let end = self.session().within(Operation::Destroy, self.0.deadlines.destroy, work).await?;
        self.0.recent.remove(sandbox.id());
        Ok(end)
    }
}

/// A sandbox that has changed hands is not ours to end, and so is no leak.
fn no_longer_ours(result: Result<SandboxEnd>) -> Result<()> {
    match result {
        Ok(_) | Err(Error::ForeignSandbox { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// An [`OwnedSandbox`] that is destroyed, in the background, when this is dropped.
///
/// Made by [`OwnedSandbox::guard`]. [`Runtime::close`] waits for the drop and the destroy, so
/// drop or [`keep`](Self::keep) the guard before that.
#[derive(Debug)]
#[must_use = "dropping it destroys the sandbox"]
pub struct SandboxGuard {
    sandbox: OwnedSandbox,
    end: EndOnDrop,
}

impl SandboxGuard {
    pub(super) fn new(sandbox: OwnedSandbox) -> Self {
        Self {
            end: EndOnDrop::new(sandbox.runtime.clone(), Check::Owner, sandbox.sandbox.clone()),
            sandbox,
        }
    }

    /// Leaves the sandbox running.
    pub fn keep(mut self) -> OwnedSandbox {
        self.end.disarm();
        self.sandbox
    }

    /// Destroys the sandbox now, and waits for the confirmation.
    pub async fn destroy(self) -> Result<SandboxEnd> {
        self.keep().destroy().await
    }
}

impl Deref for SandboxGuard {
    type Target = OwnedSandbox;

    fn deref(&self) -> &OwnedSandbox {
        &self.sandbox
    }
}

#[derive(Debug)]
struct EndOnDrop {
    target: Option<(Runtime, Check, Sandbox)>,
    cleanup: CleanupGuard,
}

impl EndOnDrop {
    fn new(runtime: Runtime, check: Check, sandbox: Sandbox) -> Self {
        Self { cleanup: sandbox.handle.cleanup_guard(), target: Some((runtime, check, sandbox)) }
    }

    fn disarm(&mut self) {
        self.target = None;
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        let Some((runtime, check, sandbox)) = self.target.take() else { return };
        self.cleanup.spawn(async move {
            let destroy = || runtime.try_destroy(check, &sandbox);
            no_longer_ours(runtime.session().cleanup.persist(destroy).await)
        });
    }
}
