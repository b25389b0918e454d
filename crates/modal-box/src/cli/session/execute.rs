//! Runs the user's command in the sandbox, after the sync or held back beside it.

use std::future::pending;

use anyhow::{Error, Result, anyhow, bail};
use futures_util::{FutureExt, future::OptionFuture};
use modal_client::{Child, Command, Container, Outcome};
use tokio::{sync::SetOnce, time::Instant};

use super::{Scan, Steps, Work};
use crate::{
    cancel::{StillRunning, kill_for, until_cancelled},
    cli::{
        exit::TimedOut,
        streams,
        terminal::{RawMode, Window},
        variables::Variables,
    },
    lease::{Lease, Leases},
    sync::{Baseline, Latch},
    waiting::noting,
};

/// Makes the directory, which is missing with `--no-sync` or with no file to sync.
const ENTER: &str = include_str!("../enter.sh");

impl Steps<'_> {
    pub(super) async fn execute(
        &self,
        sandbox: &Container,
        directory: &str,
        work: &Work,
        variables: Variables,
    ) -> Result<Outcome> {
        let mut command = variables.apply(command(sandbox, None, directory, work));
        if let Some(timeout) = self.checkout.settings.timeout {
            command = command.timeout(timeout);
        }
        let window = work.on_terminal.then(Window::watch).transpose()?;
        if let Some(window) = &window {
            command = command.pty(window.pty());
        }
        let start = async { Ok(noting("the command to start", command.spawn()).await?) };
        let child = until_cancelled(sandbox, self.signals.error(), start).await?;
        self.follow(child, window, async {}, self.signals.error()).await
    }

    /// Starts the command behind a latch, which the sync opens.
    pub(super) async fn sync_and_execute(
        &mut self,
        leases: &Leases,
        lease: &Lease,
        scan: Scan,
        work: &Work,
        variables: Variables,
    ) -> Result<Baseline> {
        let (sandbox, directory) = (lease.sandbox(), self.directory(&lease.claim().workdir)?);
        let latch = Latch::new(self.checkout.settings.sync.timeout);
        let command = variables.apply(command(sandbox, Some(&latch), &directory, work));
        let sync = self.tree_sync(leases, lease).opening(Some(latch.clone()));

        let has_synced = SetOnce::new();
        let sync = noting("the sync", sync.run_until(scan, self.signals.error())).map(|synced| {
            let _ = has_synced.set(synced.is_ok());
            (synced, Instant::now())
        });
        let sync_ends_as = async |is_ok: bool| {
            if *has_synced.wait().await != is_ok {
                pending().await
            }
        };
        let cancelled = async || {
            tokio::select! {
                error = self.signals.error() => error,
                () = sync_ends_as(false) => anyhow!("the sync failed"),
            }
        };
        let execute = async {
            let start = async { Ok(command.spawn().await?) };
            let child = until_cancelled(sandbox, cancelled(), start).await?;
            // Whoever has seen output can count on a ledger that says that the sync has finished.
            self.follow(child, None, sync_ends_as(true), cancelled()).await
        };
        let ((synced, synced_at), outcome) = tokio::join!(biased; sync, execute);

        let may_run = outcome.as_ref().is_err_and(Error::is::<StillRunning>);
        let (synced, baseline) = synced.map_err(|error| {
            if may_run {
                error.context(StillRunning)
            } else if latch.may_be_open() && !is_failed_script(&error) {
                error.context("the command may have started, and has been stopped")
            } else {
                error
            }
        })?;
        self.summary.note_sync(synced);
        self.summary.note_command(synced_at.elapsed());
        self.note_outcome(outcome?).map(|()| baseline)
    }

    /// Relays the command's streams, from when `ready` returns to their end. After an error, or
    /// once `cancelled` returns, the command is killed.
    async fn follow(
        &self,
        mut child: Child,
        mut window: Option<Window>,
        ready: impl Future<Output = ()>,
        cancelled: impl Future<Output = Error>,
    ) -> Result<Outcome> {
        let relay = async {
            let child = &mut child;
            let _raw = window.is_some().then(RawMode::enter);
            let resizes = window.as_mut().map(|it| it.follow(child.terminal()));
            let outcome = tokio::select! {
                outcome = streams::relay(child, self.flags.target.local, self.shard, ready) => outcome?,
                Some(never) = OptionFuture::from(resizes) => match never {},
            };
            match outcome {
                // As an error it gets the kill confirmed, and reaches processes in the background.
                Outcome::TimedOut => {
                    let limit = self.checkout.settings.timeout.unwrap_or_default();
                    let limit = humantime::format_duration(limit);
                    bail!(TimedOut(format!("the command did not finish within {limit}")))
                }
                outcome => Ok(outcome),
            }
        };
        let outcome = tokio::select! {
            biased;
            error = cancelled => Err(error),
            outcome = relay => outcome,
        };
        match outcome {
            Err(error) => Err(kill_for(&child, error).await),
            outcome => outcome,
        }
    }
}

/// A script that fails by itself has not opened the latch.
fn is_failed_script(error: &Error) -> bool {
    use modal_client::Error::CommandFailed;
    matches!(error.downcast_ref(), Some(CommandFailed { outcome: Outcome::Exited(_), .. }))
}

fn command(sandbox: &Container, latch: Option<&Latch>, directory: &str, work: &Work) -> Command {
    let script = [latch.map_or("", |_| Latch::WAIT), ENTER].concat();
    // The script's name begins the shell's message for a program that is not found.
    let command = sandbox.command("sh").workdir("/").args(["-c", &script, "modalbox"]);
    let command = command.args(latch.into_iter().flat_map(Latch::arguments));
    command.arg(directory).args(&work.argv).kill_on_drop()
}
