//! A runtime's settings, all checked before it exists.

use std::{sync::Arc, time::Duration};

use super::{Owner, RateCard, Runtime, Settings, cost::Budget, recent::RecentLaunches};
use crate::{
    CREATE_TAG, Capability, Client, Error, Image, Lifetime, Result, SandboxOptions, Support, check,
    cleanup::Cleanup,
};

/// How long each of a runtime's operations may take, over all of its calls, pages and reads.
///
/// Past a deadline, the error is [`Error::DeadlineExceeded`], or a command's outcome is
/// [`TimedOut`](crate::Outcome::TimedOut).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deadlines {
    /// A launch or a renewal, with the image's build. It never becomes the lifetime.
    /// Default: 120 s.
    pub create: Duration,
    /// A search, or a check of an id. Default: 30 s.
    pub lookup: Duration,
    /// A command that is run to its end and sets no timeout of its own. It also limits how long a
    /// file transfer may make no progress. Default: 120 s.
    pub exec: Duration,
    /// A bundle's upload. Default: 60 s.
    pub upload: Duration,
    /// A destroy, up to its confirmation. Default: 60 s.
    pub destroy: Duration,
    /// A sweep, with all of its searches and destroys. Default: 10 minutes.
    pub sweep: Duration,
    /// The first pause before a destroy asks again, which then doubles. Default: 500 ms.
    pub poll_interval: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            create: Duration::from_secs(120),
            lookup: Duration::from_secs(30),
            exec: Duration::from_secs(120),
            upload: Duration::from_secs(60),
            destroy: Duration::from_secs(60),
            sweep: Duration::from_secs(600),
            poll_interval: Duration::from_millis(500),
        }
    }
}

impl Deadlines {
    fn check(&self) -> Result<()> {
        check::positive("deadlines.create", self.create)?;
        check::positive("deadlines.lookup", self.lookup)?;
        check::positive("deadlines.exec", self.exec)?;
        check::positive("deadlines.upload", self.upload)?;
        check::positive("deadlines.destroy", self.destroy)?;
        check::positive("deadlines.sweep", self.sweep)?;
        check::positive("deadlines.poll_interval", self.poll_interval)
    }
}

/// Made by [`Runtime::builder`].
///
/// The endpoint, the environment and the cap on one request are the [`Client`]'s.
#[derive(Debug)]
#[must_use]
pub struct RuntimeBuilder {
    settings: Settings,
    required: Vec<Capability>,
}

impl RuntimeBuilder {
    pub(super) fn new(mut client: Client, app: String, owner: Owner, lifetime: Lifetime) -> Self {
        // A scope of its own, so that closing one runtime leaves others on the client open.
        client.session.cleanup = Cleanup::new(client.session.cleanup.window);
        client.session.meter = Arc::default();
        let settings = Settings {
            app: client.app(app),
            owner,
            owner_tag: "runtime.owner".into(),
            lifetime,
            options: SandboxOptions::new(),
            home_dir: None,
            deadlines: Deadlines::default(),
            max_output: 64 << 20,
            budget: Budget::default(),
            recent: RecentLaunches::default(),
        };
        Self { settings, required: Vec::new() }
    }

    /// Sets the image of every sandbox. Default: `python:3.13-slim`.
    pub fn image(self, image: Image) -> Self {
        self.configure(|options| options.image(image))
    }

    /// Sets any other option of every sandbox, such as its resources, regions or idle timeout.
    pub fn configure(mut self, change: impl FnOnce(SandboxOptions) -> SandboxOptions) -> Self {
        self.settings.options = change(self.settings.options);
        self
    }

    /// Creates the App on first use if it does not exist. Otherwise that is an error.
    pub fn create_app_if_missing(mut self) -> Self {
        self.settings.app = self.settings.app.create_if_missing();
        self
    }

    /// Sets the tag that holds the owner. Default: `runtime.owner`.
    pub fn owner_tag(mut self, key: impl Into<String>) -> Self {
        self.settings.owner_tag = key.into();
        self
    }

    /// States the image's home directory. It is the working directory too, unless one is set.
    pub fn home_dir(mut self, path: impl Into<String>) -> Self {
        self.settings.home_dir = Some(path.into());
        self
    }

    /// Replaces the default deadlines.
    pub fn deadlines(mut self, deadlines: Deadlines) -> Self {
        self.settings.deadlines = deadlines;
        self
    }

    /// Sets the default of [`Command::max_output`](crate::Command::max_output). Default: 64 MiB.
    pub fn max_output(mut self, bytes: usize) -> Self {
        self.settings.max_output = bytes;
        self
    }

    /// Refuses a launch that would take [`Runtime::charged`] past this many US dollars, and any
    /// launch with a GPU that the rates do not cover.
    ///
    /// A launch reserves its whole lifetime. The unused part comes back once its end is confirmed.
    pub fn budget_usd(mut self, dollars: f64) -> Self {
        self.settings.budget.limit_usd = Some(dollars);
        self
    }

    /// Replaces the prices behind estimates and the budget.
    pub fn rates(mut self, rates: RateCard) -> Self {
        self.settings.budget.rates = rates;
        self
    }

    /// Makes [`build`](Self::build) fail unless this capability is implemented.
    pub fn require(mut self, capability: Capability) -> Self {
        self.required.push(capability);
        self
    }

    /// Checks every setting. No request is made.
    pub fn build(self) -> Result<Runtime> {
        let Self { mut settings, required } = self;
        if let Some(&lacking) = required.iter().find(|it| it.support() != Support::Implemented) {
            return Err(Error::CapabilityMismatch(lacking));
        }
        check::name("app", settings.app.name())?;
        check::name("owner_tag", &settings.owner_tag)?;
        if settings.owner_tag == CREATE_TAG {
            return Err(Error::invalid("owner_tag", "that name is reserved; use another"));
        }
        if let Some(path) = &settings.home_dir {
            check::absolute("home_dir", path)?;
        }
        settings.options.workdir = settings.options.workdir.or(settings.home_dir.clone());
        settings.deadlines.check()?;
        settings.budget.check()?;
        let runtime = Runtime(Arc::new(settings));
        runtime.check_options(&runtime.0.options)?;
        Ok(runtime)
    }
}
