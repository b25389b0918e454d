//! Whether a sandbox is in use, for its idle timeout.
//!
//! A running command, a write to stdin or an open tunnel connection counts as use (Docs).

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::clock::{Alarm, AlarmGuard, Clock, Time};

#[derive(Debug)]
pub(crate) struct Activity {
    clock: Arc<Clock>,
    /// How many things are going on, and when the last one ended.
    state: Mutex<(usize, Time)>,
}

/// A guard that keeps its task from being idle.
#[derive(Debug)]
pub(crate) struct Busy(Arc<Activity>);

impl Activity {
    pub(super) fn new(clock: Arc<Clock>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new((0, clock.now())), clock })
    }

    pub fn begin(self: &Arc<Self>) -> Busy {
        self.state.lock().0 += 1;
        Busy(self.clone())
    }

    /// Resolves once nothing has happened for `limit`. `first` is set for the earliest such time.
    pub(super) async fn idle_for(&self, limit: Duration, first: Alarm) -> AlarmGuard {
        let mut alarm = first;
        loop {
            let guard = alarm.await;
            let (now, (busy, since)) = (self.clock.now(), *self.state.lock());
            let due = if busy > 0 { now } else { since } + limit;
            if due <= now {
                return guard;
            }
            alarm = self.clock.at(due);
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let now = self.0.clock.now();
        let mut state = self.0.state.lock();
        *state = (state.0 - 1, now);
    }
}
