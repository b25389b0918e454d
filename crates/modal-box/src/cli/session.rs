//! Gets a lease, syncs, runs a command, and cleans up.

mod detach;
mod execute;
mod in_box;
mod shards;

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use modal_client::{Outcome, SandboxEnd};
use tokio::time::Instant;

use super::{
    checkout::{Checkout, ScopeFlags, flag},
    connect::ConnectFlags,
    console::note,
    exit::{TimedOut, UsageError},
    leases::NewLease,
    progress,
    shard::Shard,
    signals::{Interrupted, Signals},
    summary::{Summary, SummaryFlags},
    variables::{VariableFlags, Variables},
};
use crate::{
    lease::{JobOptions, Lease, LeaseImage, LeaseSpec, Leases, is_image_id},
    sync::{Baseline, Download, Freshness, Tree, TreeSync},
    waiting::{self, noting},
};

/// The flags that `run` and `shell` share.
#[derive(Debug, clap::Args)]
pub(super) struct Session {
    /// Use this lease, and leave it running: its slug, its id or its sandbox's id
    ///
    /// A lease keeps the image that it was made with. The run warns you if that image
    /// is out of date. Runs on one lease take turns to sync.
    #[arg(long)]
    #[arg(verbatim_doc_comment)]
    id: Option<String>,

    /// Move the lease here from the tree that it served
    #[arg(long, requires = "id")]
    reclaim: bool,

    /// Leave the new sandbox running afterwards
    #[arg(long)]
    keep: bool,

    /// Leave it running if the sync or the command fails
    #[arg(long)]
    keep_on_failure: bool,

    /// Send no files
    ///
    /// After a failed sync, `run` refuses this flag until a sync succeeds. `shell`
    /// still takes it, so that you can free disk space, for example.
    #[arg(long)]
    #[arg(verbatim_doc_comment)]
    no_sync: bool,

    /// Sync a tree that is past the limits on size
    #[arg(long)]
    force_sync_large: bool,

    /// Stop the command after this long, such as 10m [default: the sandbox's lifetime]
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,

    #[command(flatten)]
    variables: VariableFlags,
    #[command(flatten)]
    target: ConnectFlags,
    #[command(flatten)]
    summary: SummaryFlags,
    #[command(flatten)]
    new: NewLease,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub(super) struct Work {
    /// The program and its arguments. It is empty to run nothing.
    pub argv: Vec<String>,
    pub on_terminal: bool,
    pub download: Download,
    pub shards: Option<u16>,
    pub is_detached: bool,
}

type Scan = BoxFuture<'static, Result<Tree>>;

struct Steps<'a> {
    flags: &'a Session,
    checkout: Checkout,
    signals: Signals,
    summary: &'a mut Summary,
    shard: Option<Shard>,
    /// Makes a new sandbox that of a detached job.
    job: Option<Box<JobOptions>>,
}

impl Session {
    pub async fn run(self, work: Work) -> Result<ExitCode> {
        if self.summary.quiet {
            waiting::report_to(None);
        }
        let mut summary = Summary::start(&self.summary);
        let result = self.try_run(work, &mut summary).await;
        summary.note_result(result);
        Ok(summary.finish(&self.summary))
    }

    async fn try_run(&self, work: Work, summary: &mut Summary) -> Result<()> {
        let signals = Signals::catch()?;
        if work.is_detached {
            self.check_detached()?;
        }
        self.check()?;
        let forced = self.force_sync_large.then(|| "true".into());
        let own = [
            flag("timeout", "--timeout", &self.timeout),
            flag("sync.allow_large", "--force-sync-large", &forced),
        ];
        let flags = self.scope.assignments().chain(self.new.sandbox.assignments());
        let checkout = Checkout::load(flags.chain(own.into_iter().flatten()))?;
        let variables = self.variables.read(&checkout.settings.allowed_variables)?;
        let connected = signals.interruptible(checkout.connect(&self.target)).await?;

        let mut steps = Steps { flags: self, checkout, signals, summary, shard: None, job: None };
        if work.is_detached {
            return steps.detach(&connected.leases, work, variables).await;
        }
        if let Some(count) = work.shards {
            return steps.run_shards(&connected.leases, count, work, variables).await;
        }
        let (lease, scan) = steps.acquire(&connected.leases).await?;
        let result = steps.work(&connected.leases, &lease, scan, work, variables).await;
        steps.conclude(lease, result).await
    }

    fn check(&self) -> Result<()> {
        if self.target.local && (self.may_reuse() || self.keep_on_failure) {
            bail!(ConnectFlags::cannot_keep());
        }
        if let Some(flag) = self.new.first_flag().filter(|_| self.id.is_some()) {
            bail!(UsageError(format!("{flag} describes a new sandbox, so it cannot go with --id")));
        }
        Ok(())
    }

    fn may_reuse(&self) -> bool {
        self.keep || self.id.is_some()
    }
}

impl Steps<'_> {
    async fn acquire(&mut self, leases: &Leases) -> Result<(Lease, Option<Scan>)> {
        let Self { flags, checkout, signals, .. } = self;
        let limits = checkout.settings.sync.limits;
        let mut scan = (!flags.no_sync).then(|| {
            let checked = checkout.scan().map(move |tree| {
                let tree = tree?;
                for warning in limits.check(&tree)?.iter().chain(tree.warnings()) {
                    note(format_args!("warning: {warning}"));
                }
                Ok(tree)
            });
            checked.boxed()
        });
        let lease = match &flags.id {
            Some(name) => {
                let (claim, root) =
                    (checkout.claim(leases, name)?, checkout.root.to_string_lossy());
                if claim.is_job() && !flags.no_sync {
                    bail!(UsageError(format!(
                        "`{name}` is a job, and a sync would change the files under it; add --no-sync"
                    )));
                }
                if !flags.reclaim {
                    checkout.check_serves(&claim)?;
                }
                let lease = signals.interruptible(leases.open(claim, Some(&root))).await?;
                scan = scan.map(|scan| checkout.checking_setup(lease.claim(), scan).boxed());
                lease
            }
            None => {
                // A tree that is refused must cost no sandbox.
                let scanning = scan
                    .map(|it| signals.interruptible(noting("the list of the tree's files", it)));
                let tree = OptionFuture::from(scanning).await.transpose()?;
                let image = signals.interruptible(checkout.image(tree.as_ref())).await?;
                scan = tree.map(|tree| async { Ok(tree) }.boxed());
                self.create(leases, &image).await?
            }
        };
        self.summary.note_lease(lease.claim());
        Ok((lease, scan))
    }

    async fn create(&self, leases: &Leases, image: &LeaseImage) -> Result<Lease> {
        let Self { flags, checkout, signals, .. } = self;
        let spec = flags.new.spec(checkout, image, flags.keep, flags.summary.quiet);
        leases.create(LeaseSpec { job: self.job.as_deref(), ..spec }, signals.error()).await
    }

    async fn work(
        &mut self,
        leases: &Leases,
        lease: &Lease,
        scan: Option<Scan>,
        work: Work,
        variables: Variables,
    ) -> Result<()> {
        self.tell_ports(lease).await?;
        // A terminal would hide the sync's progress, and Modal counts a timeout from the start. A
        // search path may lead the waiting shell into a tree that is half written.
        let can_start_early = !work.argv.is_empty()
            && !work.on_terminal
            && self.checkout.settings.timeout.is_none()
            && !variables.has_search_path();
        match scan {
            Some(scan) if can_start_early => {
                let baseline = self.sync_and_execute(leases, lease, scan, &work, variables).await?;
                self.download(&baseline, &work).await
            }
            scan => {
                let baseline = self.sync(leases, lease, scan, &work).await?;
                self.run_work(lease, baseline, &work, variables).await
            }
        }
    }

    async fn tell_ports(&self, lease: &Lease) -> Result<()> {
        let prefix = self.shard.map(Shard::prefix).unwrap_or_default();
        for (port, url) in self.signals.interruptible(lease.status()).await?.urls {
            note(format_args!("{prefix}port {port}: {url}"));
        }
        Ok(())
    }

    async fn sync(
        &mut self,
        leases: &Leases,
        lease: &Lease,
        scan: Option<Scan>,
        work: &Work,
    ) -> Result<Option<Baseline>> {
        let sync = self.tree_sync(leases, lease);
        let baseline = match scan {
            Some(scan) => {
                let (synced, baseline) =
                    noting("the sync", sync.run_until(scan, self.signals.error())).await?;
                self.summary.note_sync(synced);
                Some(baseline)
            }
            // A shell must open even after a failed sync, since it may be the way to mend that.
            None if work.on_terminal => None,
            None => Some(self.signals.interruptible(self.skip_sync(sync, lease, work)).await?),
        };
        Ok(baseline)
    }

    async fn run_work(
        &mut self,
        lease: &Lease,
        baseline: Option<Baseline>,
        work: &Work,
        variables: Variables,
    ) -> Result<()> {
        if !work.argv.is_empty() {
            let directory = self.directory(&lease.claim().workdir)?;
            let started = Instant::now();
            let outcome = self.execute(lease.sandbox(), &directory, work, variables).await;
            self.summary.note_command(started.elapsed());
            match outcome {
                // What it wrote until then is still there to download.
                Err(error) if error.is::<TimedOut>() => self.summary.note_result(Err(error)),
                outcome => self.note_outcome(outcome?)?,
            }
        }
        let Some(baseline) = baseline else { return Ok(()) };
        self.download(&baseline, work).await
    }

    async fn download(&self, baseline: &Baseline, work: &Work) -> Result<()> {
        let root = &match self.shard.filter(|_| !work.download.is_empty()) {
            Some(shard) => shard.download_root(&self.checkout.root, &self.checkout.inside)?,
            None => self.checkout.root.clone(),
        };
        let download =
            work.download.run_until(baseline, root, self.inside()?, self.signals.error());
        let downloaded = noting("the download", download).await?;
        for glob in downloaded.stale.iter().filter(|_| !work.argv.is_empty()) {
            note(format_args!("warning: the command wrote none of the files that match {glob}"));
        }
        downloaded.check()
    }

    /// The current directory, from the root of the tree.
    fn inside(&self) -> Result<&str> {
        self.checkout.inside.to_str().context("this directory's name is not UTF-8")
    }

    /// The current directory's counterpart below `workdir`.
    fn directory(&self, workdir: &str) -> Result<String> {
        let directory = Path::new(workdir).join(self.inside()?);
        Ok(directory.components().as_path().display().to_string())
    }

    fn tree_sync(&self, leases: &Leases, lease: &Lease) -> TreeSync {
        let settings = &self.checkout.settings.sync;
        let freshness = match self.flags.id {
            Some(_) => Freshness::Used,
            None if is_image_id(&self.checkout.settings.image) => Freshness::New,
            None => Freshness::Blank,
        };
        let mut sync = TreeSync::new(lease.sandbox(), &lease.claim().workdir)
            .freshness(freshness)
            .delete(settings.delete)
            .timeout(settings.timeout);
        if self.flags.may_reuse() || self.flags.keep_on_failure {
            sync = sync.ledger(leases.store().ledger(lease.claim()));
        }
        if let Ok(copies) = super::pull::copies() {
            sync = sync.copies(copies);
        }
        if !self.flags.summary.quiet {
            sync = sync.on_progress(progress::reporter());
        }
        sync
    }

    async fn skip_sync(&self, sync: TreeSync, lease: &Lease, work: &Work) -> Result<Baseline> {
        let slug = &lease.claim().slug;
        let mut baseline = sync.skip().await?.with_context(|| {
            format!(
                "the last sync to lease `{slug}` did not finish, so it holds part of the tree; \
                 drop --no-sync to repair that, or look with `modalbox shell --id {slug} --no-sync`"
            )
        })?;
        if self.flags.id.is_some() && !work.download.is_empty() {
            noting("the sandbox to answer", baseline.read_clock()).await?;
        }
        Ok(baseline)
    }

    fn note_outcome(&mut self, outcome: Outcome) -> Result<()> {
        let status = match outcome {
            Outcome::Exited(code) => code,
            Outcome::Signaled(signal) => signal.saturating_add(128),
            Outcome::SandboxLost(SandboxEnd::Timeout) => {
                bail!(TimedOut(format!("the command {outcome}; raise --ttl")))
            }
            _ => return Err(anyhow!("the command {outcome}")),
        };
        self.summary.note_exit(status.try_into().unwrap_or(u8::MAX));
        Ok(())
    }

    async fn conclude(&mut self, lease: Lease, result: Result<()>) -> Result<()> {
        let was_interrupted = result.as_ref().is_err_and(|error| error.is::<Interrupted>());
        self.summary.note_result(result);
        let keeps_failure =
            self.flags.keep_on_failure && self.summary.has_failed() && !was_interrupted;
        self.release(lease, self.flags.may_reuse() || keeps_failure).await
    }

    async fn release(&mut self, mut lease: Lease, keep: bool) -> Result<()> {
        if !keep {
            return lease.stop().await;
        }
        if self.flags.id.is_none() {
            // Unless the claim says so, nobody would expect the sandbox to be running.
            if let Err(error) = lease.keep() {
                self.summary.note_result(Err(error));
                return lease.stop().await;
            }
            let slug = &lease.claim().slug;
            note(format_args!("kept lease {slug}; use `--id {slug}`, then `modalbox stop {slug}`"));
        }
        self.summary.note_kept();
        lease.leave().await
    }
}
