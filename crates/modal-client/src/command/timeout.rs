//! Holds a command and its streams to its timeout.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    Outcome,
    exec::{Exec, KILL_GRACE},
    kill,
    killer::Victims,
};
use crate::{Error, Operation, Result};

/// How long the readers wait for the kill of what holds their streams.
const HOLDER_KILL_GRACE: Duration = Duration::from_secs(5);
/// How long, in all, a stream waits for more once its command has timed out.
const DRAIN_AFTER_TIMEOUT: Duration = Duration::from_millis(500);
/// The same for a command that ended in time, whose output should be whole.
const DRAIN_AFTER_EXIT: Duration = Duration::from_secs(2);
/// A stream that is silent for this long, while the sandbox answers, is held open and not slow.
const SILENCE: Duration = Duration::from_secs(1);

/// What the timeout knows of a command's stdout and stderr.
#[derive(Debug, Default)]
pub(super) struct Streams {
    /// One token for each reader that has not got to the end.
    readers: TaskTracker,
    /// Cancelled once the timeout has done all of its killing.
    enforced: CancellationToken,
    was_searched: OnceLock<()>,
    was_held_open: AtomicBool,
}

impl Exec {
    /// Waits in the background, since only the moment of its death tells a timeout from a kill.
    pub(super) fn enforce_timeout(self: Arc<Self>) {
        let Some(deadline) = self.deadline else { return };
        self.streams.readers.close();
        tokio::spawn(async move {
            let _enforced = self.streams.enforced.clone().drop_guard();
            while self.wait().await.is_err_and(|error| error.is_retryable()) {
                sleep(KILL_GRACE).await;
            }
            tokio::select! {
                biased;
                () = self.streams.readers.wait() => {}
                () = sleep_until(deadline) => self.kill_stream_holders().await,
            }
        });
    }

    async fn kill_stream_holders(self: &Arc<Self>) {
        if let Ok(Outcome::Exited(_) | Outcome::Signaled(_)) = self.wait().await {
            let kill = kill::in_background(self.clone(), Victims::StreamHolders);
            let _ = timeout(HOLDER_KILL_GRACE, kill).await;
        }
    }

    pub(super) fn note_stream_holders(&self, were_found: bool) {
        self.streams.was_held_open.fetch_or(were_found, Relaxed);
        let _ = self.streams.was_searched.set(());
    }

    pub(super) fn was_held_open(&self) -> bool {
        self.streams.was_held_open.load(Relaxed)
    }
}

/// Bounds the reads of one stream. After the timeout it gets a moment to deliver what there is.
pub(super) struct ReadLimit {
    exec: Arc<Exec>,
    /// How long it has waited since the timeout.
    waited: Duration,
    _reader: TaskTrackerToken,
}

impl ReadLimit {
    pub fn new(exec: Arc<Exec>) -> Self {
        Self { _reader: exec.streams.readers.token(), exec, waited: Duration::ZERO }
    }

    /// Runs `read`, which gives `None` at the end of the stream.
    pub async fn bound<T>(
        &mut self,
        read: impl Future<Output = Result<Option<T>>>,
    ) -> Result<Option<T>> {
        let (exec, mut waiting_since) = (&self.exec, None);
        let Some((deadline, limit)) = exec.deadline.zip(exec.timeout) else { return read.await };
        let timed_out = || exec.container.handle.session.deadline_exceeded(Operation::Exec, limit);
        let give_up = async {
            exec.streams.enforced.cancelled().await;
            sleep_until(deadline).await;
            waiting_since = Some(Instant::now());
            let drain = match exec.known_outcome() {
                Some(Outcome::TimedOut) => DRAIN_AFTER_TIMEOUT,
                _ => DRAIN_AFTER_EXIT,
            };
            sleep(drain.saturating_sub(self.waited)).await;
        };
        let result = tokio::select! {
            biased;
            result = read => Some(result),
            () = give_up => None,
        };
        let waited = waiting_since.map(|since| since.elapsed()).unwrap_or_default();
        self.waited += waited;
        match result {
            Some(Ok(None)) if Instant::now() >= deadline => {
                // A kill may have ended the stream, and its report is still on the way.
                exec.streams.enforced.cancelled().await;
                Ok(None)
            }
            Some(Err(error))
                if exec.is_past_deadline() && !matches!(error, Error::SandboxGone { .. }) =>
            {
                Err(timed_out())
            }
            Some(result) => result,
            None => {
                // The holder has cleared its environment, as servers do that set their title.
                if waited >= SILENCE && exec.streams.was_searched.get().is_some() {
                    exec.note_stream_holders(true);
                }
                Err(timed_out())
            }
        }
    }
}
