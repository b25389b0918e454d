//! `run --detach`: makes a job's sandbox, syncs, starts the job and leaves.

use anyhow::{Context, Result, bail};

use super::{Session, Steps, Work};
use crate::{
    cli::{
        connect::ConnectFlags,
        console::{note, print},
        exit::UsageError,
        variables::Variables,
    },
    job::{Jobs, MainProcess},
    lease::{Lease, Leases},
};

impl Session {
    pub(super) fn check_detached(&self) -> Result<()> {
        if self.target.local {
            bail!(ConnectFlags::cannot_keep());
        }
        let keeps = "a job's sandbox ends with its command";
        let idle = self.new.sandbox.assignments().any(|it| it.key == "idle_timeout");
        for (is_given, flag, why) in [
            (self.id.is_some(), "--id", "a job is the main process of a new sandbox"),
            (self.keep, "--keep", keeps),
            (self.keep_on_failure, "--keep-on-failure", keeps),
            (idle, "--idle-timeout", "only --ttl and --timeout limit a job"),
        ] {
            if is_given {
                bail!(UsageError(format!("{why}, so --detach cannot go with {flag}; drop one")));
            }
        }
        Ok(())
    }
}

impl Steps<'_> {
    pub(super) async fn detach(
        &mut self,
        leases: &Leases,
        work: Work,
        variables: Variables,
    ) -> Result<()> {
        self.checkout.settings.idle_timeout = None;
        let inside = self.inside()?.to_owned();
        let directory = self.directory(&self.checkout.settings.workdir)?;
        let command = ["sh", "-c", include_str!("../enter.sh"), "modalbox", &directory];
        let command = command.into_iter().map(String::from).chain(work.argv.clone());
        let main = MainProcess::new(&self.checkout.settings, command, &directory, &work.download)?;
        self.job = Some(Box::new(move |claim, options| {
            variables.clone().apply_to_sandbox(main.configure(claim, options))
        }));
        let (mut lease, scan) = self.acquire(leases).await?;

        let (signals, app) = (self.signals.clone(), self.checkout.settings.app.clone());
        let open = async || Jobs::open(leases, &app).await?.context("the volume of jobs is gone");
        let started = async {
            self.tell_ports(&lease).await?;
            // The sync cleans up after a signal by itself, so it must not be dropped.
            let (baseline, jobs) =
                tokio::join!(self.sync(leases, &lease, scan, &work), signals.interruptible(open()));
            let baseline = baseline?.filter(|_| !work.download.is_empty());
            let download = baseline.map(|baseline| work.download.defer(&baseline, &inside));
            signals.interruptible(jobs?.start(&mut lease, &inside, download)).await?;
            let id = lease.claim().id.clone();
            signals.printing(move || print(id)).await
        };
        let Err(error) = started.await else { return self.leave_running(lease).await };
        // Nobody has learnt of the job.
        self.summary.note_result(Err(error));
        let id = lease.claim().id.clone();
        lease.stop().await?;
        open().await?.remove(&id).await
    }

    async fn leave_running(&mut self, lease: Lease) -> Result<()> {
        self.summary.note_detached();
        if !self.flags.summary.quiet {
            let (id, ttl) = (&lease.claim().id, self.checkout.settings.ttl.into());
            note(format_args!(
                "the job has up to {} (--ttl); use `modalbox logs -f {id}` and `modalbox wait {id}`",
                humantime::format_duration(ttl)
            ));
        }
        lease.leave().await
    }
}
