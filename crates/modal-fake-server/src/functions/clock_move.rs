//! A move of the clock, which stops for each scheduled run on its way.
//!
//! A run does real work in real time. A move that went on meanwhile would time it out, and would
//! start the next one beside it.
//!
//! While a run works, the clock follows real time, but skips the delay before a retry.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Scheduler;
use crate::{
    Error,
    clock::{MAX_ADVANCE, Time},
    model::functions::{Functions, ScheduledCall},
};

/// Enough for a day of a Function that runs every minute.
const MAX_RUNS: usize = 2000;
/// While a run works, a manual clock follows real time in such steps, as the run may wait for it.
const PACE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Moves the clock, and returns once all that was due has happened.
    pub async fn advance_clock(&self, by: Duration) -> Result<(), Error> {
        let _turn = self.clock_move.lock().await;
        let end = self.parts.clock.now() + by.min(MAX_ADVANCE);
        if let Some(name) = self.read(|it| it.busiest_beyond(MAX_RUNS, end).map(String::from)) {
            return Err(Error::Invalid(format!(
                "moving the clock by {} s would start more than {MAX_RUNS} scheduled runs, most \
                 often of {name}; move it in smaller steps, or stop that Function's App first",
                by.as_secs_f64()
            )));
        }
        loop {
            self.await_runs(end).await;
            let next = self.read(Functions::next_scheduled_start).filter(|&time| time <= end);
            self.advance_to(next.unwrap_or(end)).await;
            if next.is_none() {
                return Ok(());
            }
        }
    }

    /// Past the end of the move no timeout may come, so there a call's limit counts in real time.
    async fn await_runs(&self, end: Time) {
        let mut deadline = None;
        while let Some(ScheduledCall { id, time_limit }) = self.read(|it| it.scheduled_call(end)) {
            let now = self.parts.clock.now();
            let limit = || Instant::now() + time_limit;
            if end <= now && *deadline.get_or_insert_with(limit) <= Instant::now() {
                return;
            }
            let is_over = |it: &Functions| it.scheduled_call(end).is_none_or(|call| call.id != id);
            let over = self.parts.wakeups.until(&id, || self.read(is_over).then_some(()));
            if timeout(PACE, over).await.is_err() {
                self.advance_to(end.min(now + PACE)).await;
            }
        }
    }

    async fn advance_to(&self, time: Time) {
        self.parts.clock.advance(time.saturating_sub(self.parts.clock.now())).await;
    }

    fn read<T>(&self, look: impl FnOnce(&Functions) -> T) -> T {
        look(&self.parts.workspace.lock().model.functions)
    }
}
