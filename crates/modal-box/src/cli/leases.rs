//! `warmup`, `list` and `status`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, anyhow, bail};
use futures_util::future::OptionFuture;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    checkout::{Checkout, Connected, NEW, SandboxFlags, ScopeFlags},
    connect::ConnectFlags,
    console::{note, print, print_json, print_table},
    exit::{self, TimedOut},
    jobs, notes,
    on_box::ProjectFlag,
    signals::Signals,
};
use crate::{
    config::parse_duration,
    job::Jobs,
    lease::{Lease, LeaseImage, LeaseSpec, Slug, State, Status},
    waiting,
};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The flags that describe a new lease.
#[derive(Debug, clap::Args)]
pub(super) struct NewLease {
    /// A name for the lease [default: two words]
    ///
    /// A slug has at most 41 characters. A name that is in use gets a suffix.
    #[arg(long, value_name = "NAME", help_heading = NEW)]
    #[arg(verbatim_doc_comment)]
    slug: Option<Slug>,

    /// Open a public tunnel to this port and print its URL; repeat for more
    #[arg(long, help_heading = NEW, value_parser = clap::value_parser!(u16).range(1..))]
    port: Vec<u16>,

    #[command(flatten)]
    pub sandbox: SandboxFlags,
}

impl NewLease {
    pub fn first_flag(&self) -> Option<String> {
        let own = [("--slug", self.slug.is_some()), ("--port", !self.port.is_empty())];
        let own = own.into_iter().filter(|&(_, is_given)| is_given).map(|(flag, _)| flag.into());
        own.chain(self.sandbox.assignments().map(|it| it.source.to_string())).next()
    }

    pub fn spec<'a>(
        &'a self,
        checkout: &'a Checkout,
        image: &'a LeaseImage,
        keep: bool,
        is_quiet: bool,
    ) -> LeaseSpec<'a> {
        LeaseSpec {
            settings: &checkout.settings,
            image,
            repo: &checkout.root,
            slug: self.slug.as_ref(),
            ports: &self.port,
            keep,
            job: None,
            on_log: if is_quiet { |_| {} } else { notes::log },
        }
    }
}

/// The flags that the commands here share.
#[derive(Debug, clap::Args)]
pub(super) struct Common {
    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    scope: ScopeFlags,
}

impl Common {
    pub async fn connect(&self) -> Result<(Checkout, Connected)> {
        let checkout = Checkout::load_scope(&self.scope)?;
        let connected = checkout.connect(&ConnectFlags::default()).await?;
        Ok((checkout, connected))
    }
}

/// Start a sandbox and keep it, for `run --id`
///
/// Such a sandbox is a lease, and this command prints its slug. Other commands take the slug,
/// the lease's id (`mbx_...`) or its sandbox's id (`sb-...`).
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Warmup {
    #[arg(long, hide = true)]
    local: bool,

    /// If this machine has a running lease with that --slug, give it and start none
    ///
    /// A reused lease keeps its settings.
    #[arg(long, requires = "slug")]
    #[arg(verbatim_doc_comment)]
    reuse: bool,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    new: NewLease,
}

impl Warmup {
    pub async fn run(self) -> Result<ExitCode> {
        if self.local {
            bail!(ConnectFlags::cannot_keep());
        }
        let signals = Signals::catch()?;
        let checkout =
            Checkout::load(self.common.scope.assignments().chain(self.new.sandbox.assignments()))?;
        let connected = checkout.connect(&ConnectFlags::default()).await?;
        let (leases, app) = (&connected.leases, &checkout.settings.app);
        let reuse = self.new.slug.as_ref().filter(|_| self.reuse).map(|it| leases.reuse(it, app));
        let reuse = OptionFuture::from(reuse.map(|it| signals.interruptible(it))).await;
        let (found, _slug_lock) = reuse.transpose()?.unzip();
        if let Some(lease) = found.flatten() {
            note(format_args!(
                "reusing lease {}, with the settings that it was made with",
                lease.claim().slug
            ));
            return self.tell(&lease, &signals).await.map(|()| ExitCode::SUCCESS);
        }
        let image = signals.interruptible(checkout.image(None)).await?;
        let spec = self.new.spec(&checkout, &image, true, false);
        let lease = leases.create(spec, signals.error()).await?;
        match self.tell(&lease, &signals).await {
            Ok(()) => lease.leave().await.map(|()| ExitCode::SUCCESS),
            // Nobody has learnt of the lease.
            Err(error) => {
                let status = exit::report(&error);
                lease.stop().await.inspect_err(|error| _ = exit::report(error)).ok();
                Ok(status.into())
            }
        }
    }

    async fn tell(&self, lease: &Lease, signals: &Signals) -> Result<()> {
        let (status, json) = (signals.interruptible(lease.status()).await?, self.common.json);
        for (port, url) in &status.urls {
            note(format_args!("port {port}: {url}"));
        }
        signals.printing(move || if json { print_json(&status) } else { print(&status.slug) }).await
    }
}

/// List the leases claimed on this machine, all that run in the App, and its jobs
///
/// A project's running dev-boxes follow the leases. In JSON they have `"devbox": true`.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct List {
    #[command(flatten)]
    project: ProjectFlag,

    #[command(flatten)]
    common: Common,
}

impl List {
    pub async fn run(self) -> Result<ExitCode> {
        let (checkout, connected) = self.common.connect().await?;
        let (claims, unreadable) = connected.leases.store().claims()?;
        for claim in unreadable {
            note(format_args!("warning: {:#}", claim.error));
        }
        let (leases, app) = (&connected.leases, &checkout.settings.app);
        let stored = async { Ok(Jobs::open(leases, app).await) };
        let (mut all, stored, boxes) =
            tokio::try_join!(leases.list(&claims, app), stored, self.project.list())?;
        jobs::add_to(&mut all, stored).await;
        all.extend(boxes);
        if self.common.json {
            print_json(&all)?;
        } else if all.is_empty() {
            note("no leases");
        } else {
            print_table([HEADINGS.map(str::to_uppercase)].into_iter().chain(all.iter().map(row)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

const HEADINGS: [&str; 7] = ["slug", "id", "sandbox", "state", "claimed", "expires", "repo"];

fn row(status: &Status) -> [String; 7] {
    let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
    [
        status.slug.clone(),
        status.id.clone(),
        or_dash(&status.sandbox_id),
        match status.exit_code {
            Some(code) => format!("exit {code} (job)"),
            None if status.job => format!("{} (job)", word(&status.state)),
            None if status.devbox => format!("{} (box)", word(&status.state)),
            None => word(&status.state),
        },
        if status.claimed { "yes" } else { "no" }.into(),
        or_dash(&status.expires_at.clone().filter(|_| status.exit_code.is_none())),
        status.repo.clone(),
    ]
}

/// Show one lease or job
///
/// The report includes the URLs of its ports.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct ShowStatus {
    /// Its slug, its id or its sandbox's id
    id: String,

    /// Wait until it runs, and fail if it has ended
    #[arg(long)]
    wait: bool,

    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    wait_timeout: Duration,

    #[command(flatten)]
    common: Common,
}

impl ShowStatus {
    pub async fn run(self) -> Result<ExitCode> {
        let (checkout, connected) = self.common.connect().await?;
        let deadline = Instant::now() + self.wait_timeout;
        let status = loop {
            let status = connected.leases.status(&self.id, &checkout.settings.app).await;
            let status = jobs::status(&checkout, &connected.leases, &self.id, status).await?;
            if !self.wait || status.state != State::Pending || Instant::now() >= deadline {
                break status;
            }
            sleep(POLL_INTERVAL.min(deadline - Instant::now())).await;
            waiting::note("the sandbox to appear");
        };
        if self.common.json {
            print_json(&status)?;
        } else {
            let fields = HEADINGS.into_iter().zip(row(&status)).map(|(name, it)| [name.into(), it]);
            let end = status.end.iter().map(|end| ["end".into(), end.clone()]);
            let urls = status.urls.iter().map(|(port, url)| [format!("port {port}"), url.clone()]);
            print_table(fields.chain(end).chain(urls))?;
        }
        let problem = format!("lease `{}` is not running", status.slug);
        match status.state {
            State::Pending if self.wait => Err(TimedOut(problem + " yet").into()),
            State::Ended | State::Elsewhere if self.wait => Err(anyhow!(problem)),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

/// The word that JSON has for a variant.
pub(super) fn word(variant: &impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}
