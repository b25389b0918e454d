//! A pool's settings, all checked before it exists.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use super::Pool;
use crate::{Error, OwnedSandbox, Result, Runtime, SandboxOptions, check};

/// The default number of spare sandboxes for each one in use, at the most.
pub(super) const SPARES_PER_HOLDER: usize = 2;

/// A set-up or reset step, with its error as text.
#[derive(Clone)]
pub(super) struct Step(Arc<dyn Fn(OwnedSandbox) -> StepFuture + Send + Sync>);

type StepFuture = BoxFuture<'static, Result<(), String>>;

impl Step {
    fn new<T, E, F>(step: impl Fn(OwnedSandbox) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: 'static,
        E: fmt::Display + 'static,
    {
        Self(Arc::new(move |sandbox| {
            step(sandbox).map_ok(drop).map_err(|error| format!("{error:#}")).boxed()
        }))
    }

    pub async fn run(&self, sandbox: OwnedSandbox) -> Result<(), String> {
        (self.0)(sandbox).await
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[derive(Debug)]
pub(super) struct PoolSettings {
    pub runtime: Runtime,
    pub options: SandboxOptions,
    pub at_once: usize,
    pub task_timeout: Duration,
    pub retries: u32,
    /// `None` lets the pool choose.
    pub spares: Option<usize>,
    pub linger: Duration,
    pub setup: Option<Step>,
    pub reset: Option<Step>,
}

impl PoolSettings {
    /// The most sandboxes that the pool has at a time, with those that are starting or ending.
    pub fn capacity(&self) -> usize {
        let spares = self.spares.unwrap_or(self.at_once.saturating_mul(SPARES_PER_HOLDER));
        self.at_once.saturating_add(spares)
    }
}

/// Made by [`Runtime::pool`].
///
/// The image, the lifetime, the deadlines and the budget are the runtime's.
#[derive(Debug)]
#[must_use]
pub struct PoolBuilder(PoolSettings);

impl PoolBuilder {
    pub(super) fn new(runtime: Runtime, at_once: usize) -> Self {
        Self(PoolSettings {
            options: runtime.0.options.clone(),
            task_timeout: Duration::from(runtime.0.lifetime) / 2,
            runtime,
            at_once,
            retries: 0,
            spares: None,
            linger: Duration::from_secs(5),
            setup: None,
            reset: None,
        })
    }

    /// Limits each run of a task, from the moment it has a sandbox. Default: half the lifetime.
    ///
    /// When it passes, the task's future is dropped and its sandbox destroyed. The pool hands out
    /// no sandbox that has less than this left of its lifetime.
    pub fn task_timeout(mut self, timeout: Duration) -> Self {
        self.0.task_timeout = timeout;
        self
    }

    /// Runs a task again, up to this many times, if its sandbox was lost. Default: 0.
    ///
    /// A task that fails, panics or times out in a healthy sandbox is never run again.
    pub fn retries(mut self, retries: u32) -> Self {
        self.0.retries = retries;
        self
    }

    /// Adds a label to each of the pool's sandboxes.
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configure(|options| options.tag(key, value))
    }

    /// Changes any option, for the pool's sandboxes alone.
    pub fn configure(mut self, change: impl FnOnce(SandboxOptions) -> SandboxOptions) -> Self {
        self.0.options = change(self.0.options);
        self
    }

    /// Keeps this many sandboxes started ahead, as long as there is work for them.
    ///
    /// By default there are up to twice as many as are in use, and a long task's successor gets one
    /// shortly before it is likely to need it. With [`reuse`](Self::reuse), the default is none.
    ///
    /// Spares are billed. The pool never has more sandboxes than its limit plus its spares. It ends
    /// its spares when another launch needs their share of the budget.
    pub fn spares(mut self, spares: usize) -> Self {
        self.0.spares = Some(spares);
        self
    }

    /// Sets how long a sandbox that nobody needs is kept, in case more work comes. Default: 5 s.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.0.linger = linger;
        self
    }

    /// Runs `setup` once, in a sandbox of its own. All others start from a snapshot of its files.
    ///
    /// Its processes are not part of the snapshot. An error stops the pool with
    /// [`Error::SetupFailed`], unless the sandbox was lost: then `setup` runs again. The snapshot
    /// is deleted when the pool ends, and expires after 30 days.
    pub fn setup<T, E, F>(
        mut self,
        setup: impl Fn(OwnedSandbox) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: 'static,
        E: fmt::Display + 'static,
    {
        self.0.setup = Some(Step::new(setup));
        self
    }

    /// Lets a sandbox serve one task after another, with `reset` run in between.
    ///
    /// The sandbox is destroyed instead if `reset` returns an error, if its task timed out, panicked
    /// or was cancelled, or if the task kept a clone of the handle.
    pub fn reuse<T, E, F>(
        mut self,
        reset: impl Fn(OwnedSandbox) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: 'static,
        E: fmt::Display + 'static,
    {
        self.0.reset = Some(Step::new(reset));
        self
    }

    /// Checks every setting. No request is made, and nothing starts before the first task.
    pub fn build(self) -> Result<Pool> {
        let mut settings = self.0;
        let PoolSettings { runtime, options, task_timeout, .. } = &settings;
        let lifetime = runtime.0.lifetime;
        check::in_range("at_once", Some(settings.at_once), 1, usize::MAX)?;
        check::positive("task_timeout", *task_timeout)?;
        if *task_timeout >= Duration::from(lifetime) {
            let problem = "it is not shorter than the lifetime; give the runtime a longer one";
            return Err(Error::invalid("task_timeout", problem));
        }
        if options.name.is_some() {
            return Err(Error::invalid("name", "a pool's sandboxes cannot share one; use a label"));
        }
        runtime.check_options(options)?;
        runtime.0.budget.charge(options, lifetime)?;
        if settings.reset.is_some() {
            settings.spares.get_or_insert(0);
        }
        Ok(Pool::new(settings))
    }
}
