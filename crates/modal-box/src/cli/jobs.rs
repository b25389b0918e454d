//! `logs` and `wait`, and what the commands on leases know of jobs.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Error, Result};

use super::{
    checkout::{Checkout, Connected, ScopeFlags},
    connect::ConnectFlags,
    console::{note, print_json},
    exit,
    leases::Common,
    signals::Signals,
    stdio::BlockingOutput,
    summary::hint_at_setup,
};
use crate::{
    job::{Ending, Job, Jobs},
    lease::{Claim, Leases, State, Status},
};

/// Print the output of a job that `run --detach` started
///
/// The log holds stdout and stderr together. It is stored with the job's downloads on the
/// Volume `modalbox-jobs`, which anyone in your environment can read. The command and its
/// variables are not stored.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Logs {
    /// Its id, its slug or its sandbox's id
    id: String,

    /// Go on until the job has ended
    #[arg(long, short)]
    follow: bool,

    #[command(flatten)]
    scope: ScopeFlags,
}

impl Logs {
    pub async fn run(self) -> Result<ExitCode> {
        let (signals, checkout) = (Signals::catch()?, Checkout::load_scope(&self.scope)?);
        let connected = checkout.connect(&ConnectFlags::default()).await?;
        let search =
            signals.interruptible(Search::new(&checkout, &connected.leases, &self.id)).await?;
        let job = signals.interruptible(search.job()).await?;
        let write = async |chunk: bytes::Bytes| {
            let write =
                move || BlockingOutput(io::stdout()).write_all(&chunk).map_err(exit::stdout_error);
            signals.printing(write).await
        };
        job.log(self.follow, write, signals.error()).await?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Wait for a job, save its --download files here, and exit with its status
///
/// The status is the command's own if the job ended by itself. It is 124 if the job ran past
/// --timeout or --ttl. The files are kept in both cases. The status is 125 if the job was
/// stopped, or left no status for another reason. Its files are then lost.
///
/// The files go into the tree that you run this from, as `modalbox help pull` describes. In
/// another checkout, a file is replaced only if it is still as the job received it.
///
/// Ctrl-C ends only the waiting. `modalbox stop` ends the job.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Wait {
    /// Its id, its slug or its sandbox's id
    id: String,

    /// Leave its files where they are
    #[arg(long)]
    no_download: bool,

    #[command(flatten)]
    common: Common,
}

impl Wait {
    pub async fn run(self) -> Result<ExitCode> {
        let signals = Signals::catch()?;
        let (checkout, Connected { leases, .. }) = self.common.connect().await?;
        let search = signals.interruptible(Search::new(&checkout, &leases, &self.id)).await?;
        let job = signals.interruptible(search.job()).await?;
        let ending = signals.interruptible(job.wait()).await?;
        note(format_args!("{}: {ending}", job.slug()));
        if let Some(claim) = search.claim.as_ref().filter(|claim| claim.id == job.id()) {
            // If this fails, `gc` drops the claim.
            let _ = leases.forget(claim);
        }
        let mut status = ending.exit_code();
        hint_at_setup(status);
        if !self.no_download
            && !matches!(ending, Ending::NoStatus(_))
            && let Err(error) = signals.interruptible(download(&job, &checkout)).await
        {
            // The first failure decides the status.
            let later = exit::report(&error);
            status = if status == 0 { later } else { status };
        }
        if self.common.json {
            let report = job.ended(&ending);
            signals.printing(move || print_json(&report)).await?;
        }
        Ok(status.into())
    }
}

async fn download(job: &Job<'_>, checkout: &Checkout) -> Result<()> {
    let copies = super::pull::copies().ok();
    let Some(downloaded) = job.download(&checkout.root, copies.as_ref()).await? else {
        return Ok(());
    };
    for glob in &downloaded.stale {
        note(format_args!("warning: the command wrote none of the files that match {glob}"));
    }
    let files = downloaded.files;
    downloaded.check()?;
    let plural = if files == 1 { "" } else { "s" };
    note(format_args!("downloaded {files} file{plural} into {}", checkout.root.display()));
    Ok(())
}

/// Where to look for the job that the user has named. A claim tells its App and its id.
struct Search {
    name: String,
    app: String,
    claim: Option<Claim>,
    jobs: Option<Jobs>,
}

impl Search {
    async fn new(checkout: &Checkout, leases: &Leases, name: &str) -> Result<Self> {
        let claim = checkout.claim(leases, name).ok().filter(Claim::is_job);
        let app = claim.as_ref().map_or(&checkout.settings.app, |it| &it.scope.app).clone();
        Ok(Self { name: name.into(), jobs: Jobs::open(leases, &app).await?, app, claim })
    }

    async fn find(&self) -> Result<Option<Job<'_>>> {
        let Some(jobs) = &self.jobs else { return Ok(None) };
        jobs.find(self.claim.as_ref().map_or(&self.name, |claim| &claim.id)).await
    }

    async fn job(&self) -> Result<Job<'_>> {
        let Self { name, app, .. } = self;
        self.find().await?.with_context(|| {
            format!(
                "App {app} has no job `{name}`\n\nhint: `modalbox list` shows those that `run \
                 --detach` has started; for one elsewhere, pass --app or --environment"
            )
        })
    }
}

/// Adds the jobs that have ended to a listing. A failure is a warning, so that it hides no sandbox.
pub(super) async fn add_to(all: &mut Vec<Status>, jobs: Result<Option<Jobs>>) {
    let added = match jobs {
        Ok(Some(jobs)) => jobs.add_to(all).await,
        none => none.map(|_| Vec::new()),
    };
    let failed = |error: Error| vec![error.context("the jobs that have ended are not shown")];
    for problem in added.unwrap_or_else(failed) {
        note(format_args!("warning: {problem:#}"));
    }
}

/// The status of a lease or a job. `lease` is what is known without the job's record.
pub(super) async fn status(
    checkout: &Checkout,
    leases: &Leases,
    name: &str,
    lease: Result<Status>,
) -> Result<Status> {
    let job = async {
        let search = Search::new(checkout, leases, name).await?;
        match search.find().await? {
            Some(job) => job.status().await.map(Some),
            None => Ok(None),
        }
    };
    match lease {
        Ok(lease) if lease.job && lease.state == State::Ended => Ok(match job.await? {
            Some(Status { end, exit_code, .. }) => Status { end, exit_code, ..lease },
            None => lease,
        }),
        Err(error) if error.is::<crate::lease::NoClaim>() => job.await?.ok_or(error),
        lease => lease,
    }
}
