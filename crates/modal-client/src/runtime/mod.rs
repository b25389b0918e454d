//! Sandboxes that belong to one owner, under deadlines and a budget.

mod builder;
mod cost;
mod destroy;
mod find;
mod launch;
mod owned;
mod owner;
mod pool;
mod recent;
mod renewal;
mod spare_money;

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

pub use builder::{Deadlines, RuntimeBuilder};
pub use cost::RateCard;
pub use destroy::SandboxGuard;
pub use find::{Find, SandboxRecord, SandboxState};
use futures_util::FutureExt;
pub use launch::Launch;
pub use owned::OwnedSandbox;
pub use owner::Owner;
pub use pool::{Checkout, Pool, PoolBuilder, TaskError, TaskResult, TaskResults};
use tokio_util::task::AbortOnDropHandle;

use self::owner::Check;
use crate::{
    App, Client, Error, Lifetime, Operation, Result, Sandbox, SandboxOptions, session::Session,
};

/// Launches, finds and destroys the sandboxes of one owner in one App. Clones are cheap.
///
/// It keeps four promises, whatever the network or the server does:
///
/// 1. Every create carries the configured [`Lifetime`], or a shorter one.
/// 2. Every create carries the owner tag, and every listed sandbox is checked for it on our side.
/// 3. An id becomes an [`OwnedSandbox`] only through a check of its owner, and a destroy checks
///    again. Somebody else's sandbox receives no call that changes it.
/// 4. A sandbox that a launch made but did not return is found and ended.
///
/// Call [`close`](Self::close) before the process exits, so that the last of these can finish.
///
/// An owner is not access control. Anyone with the workspace's token can change a tag, even between
/// a check and the destroy that follows.
#[derive(Debug, Clone)]
pub struct Runtime(Arc<Settings>);

#[derive(Debug)]
struct Settings {
    app: App,
    owner: Owner,
    owner_tag: String,
    lifetime: Lifetime,
    options: SandboxOptions,
    home_dir: Option<String>,
    deadlines: Deadlines,
    max_output: usize,
    budget: cost::Budget,
    recent: recent::RecentLaunches,
}

impl Runtime {
    /// Starts a runtime for `owner`'s sandboxes in the App named `app`.
    pub fn builder(
        client: Client,
        app: impl Into<String>,
        owner: Owner,
        lifetime: Lifetime,
    ) -> RuntimeBuilder {
        RuntimeBuilder::new(client, app.into(), owner, lifetime)
    }

    /// Whose sandboxes these are.
    pub fn owner(&self) -> &Owner {
        &self.0.owner
    }

    /// The App that they are in.
    pub fn app(&self) -> &App {
        &self.0.app
    }

    /// Describes a new sandbox. Awaiting the result launches it.
    pub fn launch(&self) -> Launch {
        Launch::new(self.clone())
    }

    /// Describes a search among this owner's sandboxes.
    pub fn find(&self) -> Find {
        Find::new(self.clone())
    }

    /// The sandbox with this id, or `None` if the id is malformed, unknown or somebody else's.
    ///
    /// One that has ended is found for as long as Modal remembers it.
    pub async fn get(&self, id: &str) -> Result<Option<OwnedSandbox>> {
        let Ok(sandbox) = self.client().sandbox(id) else { return Ok(None) };
        let check = self.check_unless_unknown(&sandbox, Check::OwnerAndApp);
        match self.session().within(Operation::Lookup, self.0.deadlines.lookup, check).await {
            Ok(labels) => Ok(labels.map(|labels| self.adopt(sandbox, labels))),
            Err(Error::ForeignSandbox { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Like [`get`](Self::get), with an error in place of `None`: [`Error::ForeignSandbox`],
    /// [`Error::NotFound`] or [`Error::InvalidInput`].
    pub async fn attach(&self, id: &str) -> Result<OwnedSandbox> {
        self.adopt_checked(self.client().sandbox(id)?).await
    }

    /// Like [`attach`](Self::attach), for a caller who is about to run a command. It asks for the
    /// way to the sandbox during the check, which saves that command a round trip.
    pub async fn connect(&self, id: &str) -> Result<OwnedSandbox> {
        let sandbox = self.client().sandbox(id)?;
        let lookup = AbortOnDropHandle::new(tokio::spawn(sandbox.handle.clone().prefetch_access()));
        self.adopt_checked(sandbox).await.inspect(|_| drop(lookup.detach()))
    }

    async fn adopt_checked(&self, sandbox: Sandbox) -> Result<OwnedSandbox> {
        let check = self.check(&sandbox, Check::OwnerAndApp);
        let labels =
            self.session().within(Operation::Lookup, self.0.deadlines.lookup, check).await?;
        Ok(self.adopt(sandbox, labels))
    }

    /// Waits until every interrupted launch and destroy has been seen through.
    ///
    /// It also waits for scopes and guards, such as those of a task that was just aborted. Every
    /// [`Pool`] stops, and its sandboxes are destroyed. Sandboxes behind plain handles keep running;
    /// [`sweep`](Self::sweep) ends those. Afterwards nothing can be launched. [`Error::Leaked`]
    /// lists what could not be confirmed.
    pub async fn close(&self) -> Result<()> {
        self.session().cleanup.close(self.0.deadlines.destroy).await
    }

    /// Runs `work`, and then [closes](Self::close) the runtime, also after an error or a panic.
    ///
    /// An error from `work` comes before one from the close.
    pub async fn close_after<T, E: From<Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let result = AssertUnwindSafe(work).catch_unwind().await;
        let closed = self.close().await;
        let value = result.unwrap_or_else(|panic| resume_unwind(panic))?;
        closed?;
        Ok(value)
    }

    /// Checks options that every launch is to have.
    fn check_options(&self, options: &SandboxOptions) -> Result<()> {
        self.with_owner_tag(options.tags.clone())?;
        self.check_label_count(&options.tags)?;
        options.check(self.0.lifetime)
    }

    fn client(&self) -> &Client {
        self.0.app.client()
    }

    fn session(&self) -> &Session {
        &self.client().session
    }
}
