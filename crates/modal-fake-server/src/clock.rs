//! The only source of time for Modal's rules. Tests can move it forward.

use std::{
    collections::BTreeMap,
    future::pending,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant, UNIX_EPOCH},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

/// A moment, as the time since the Unix epoch.
pub(crate) type Time = Duration;

/// The longest move: about 30 years, which is far from where times would overflow.
pub(crate) const MAX_ADVANCE: Duration = Duration::from_secs(1_000_000_000);

#[derive(Debug)]
pub(crate) struct Clock {
    /// When it started to run. `None` for a clock that moves only when told to.
    running_since: Option<Instant>,
    state: Mutex<State>,
    earlier_alarm: Notify,
    guards: watch::Sender<()>,
}

#[derive(Debug, Default)]
struct State {
    origin: Time,
    /// Where the latest move of the clock ends.
    move_end: Time,
    /// The real time of each move, and how far all moves up to it have gone.
    moves: Vec<(Time, Duration)>,
    alarms: BTreeMap<AlarmId, oneshot::Sender<AlarmGuard>>,
    alarms_set: u64,
}

type AlarmId = (Time, u64);

/// A future that resolves at its time. Dropping it cancels it.
#[derive(Debug)]
pub(crate) struct Alarm {
    clock: Arc<Clock>,
    id: AlarmId,
    receiver: oneshot::Receiver<AlarmGuard>,
}

/// A guard to hold while doing the work that was due. [`Clock::advance`] waits for it.
#[derive(Debug)]
pub(crate) struct AlarmGuard {
    _held: watch::Receiver<()>,
}

impl Clock {
    pub fn new(is_manual: bool) -> Arc<Self> {
        let origin = real_time();
        Arc::new(Self {
            running_since: (!is_manual).then(Instant::now),
            state: Mutex::new(State { origin, ..State::default() }),
            earlier_alarm: Notify::new(),
            guards: watch::Sender::new(()),
        })
    }

    pub fn now(&self) -> Time {
        let elapsed = self.running_since.map(|start| start.elapsed()).unwrap_or_default();
        self.state.lock().origin.saturating_add(elapsed)
    }

    pub fn after(self: &Arc<Self>, delay: Duration) -> Alarm {
        self.at(self.now().saturating_add(delay))
    }

    /// Like [`Self::after`], but counted from the end of a move that is under way. Work that
    /// repeats then happens once in a long move, and not thousands of times.
    pub fn after_move(self: &Arc<Self>, delay: Duration) -> Alarm {
        let move_end = self.state.lock().move_end;
        self.at(self.now().max(move_end).saturating_add(delay))
    }

    /// Translates a moment on a client's own clock. One in the future must be ours already.
    pub fn moment_of(&self, real: Time) -> Time {
        let moves = &self.state.lock().moves;
        let earlier = moves.iter().rfind(|(at, _)| *at <= real).filter(|_| real <= real_time());
        real.saturating_add(earlier.map_or(Duration::ZERO, |(_, moved)| *moved))
    }

    pub fn at(self: &Arc<Self>, time: Time) -> Alarm {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        state.alarms_set += 1;
        let id = (time, state.alarms_set);
        if state.alarms.first_key_value().is_none_or(|(first, _)| id < *first) {
            self.earlier_alarm.notify_one();
        }
        state.alarms.insert(id, sender);
        Alarm { clock: self.clone(), id, receiver }
    }

    /// Moves the clock. It stops at each alarm on the way,
    /// so that things happen in order and at their own time.
    pub async fn advance(&self, by: Duration) {
        let mut left = by.min(MAX_ADVANCE);
        self.record_move(left);
        loop {
            self.ring_due();
            self.guards.closed().await;
            let until_next = self.until_next();
            if left.is_zero() && until_next != Some(Duration::ZERO) {
                break;
            }
            let step = until_next.map_or(left, |next| next.min(left));
            left -= step;
            let mut state = self.state.lock();
            state.origin = state.origin.saturating_add(step);
        }
        self.earlier_alarm.notify_one();
    }

    /// Rings the alarms as real time passes.
    pub async fn run(&self) {
        loop {
            self.ring_due();
            let wait = self.until_next().filter(|_| self.running_since.is_some());
            let next = async {
                match wait {
                    Some(wait) => tokio::time::sleep(wait).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = next => {}
                () = self.earlier_alarm.notified() => {}
            }
        }
    }

    fn record_move(&self, by: Duration) {
        let now = self.now();
        let mut state = self.state.lock();
        let moved = state.moves.last().map_or(by, |(_, before)| before.saturating_add(by));
        state.moves.push((real_time(), moved));
        state.move_end = now.saturating_add(by);
    }

    fn until_next(&self) -> Option<Duration> {
        let next = self.state.lock().alarms.first_key_value().map(|(id, _)| id.0)?;
        Some(next.saturating_sub(self.now()))
    }

    fn ring_due(&self) {
        let now = self.now();
        let mut state = self.state.lock();
        while let Some(due) = state.alarms.first_entry().filter(|alarm| alarm.key().0 <= now) {
            let _ = due.remove().send(AlarmGuard { _held: self.guards.subscribe() });
        }
    }
}

impl Future for Alarm {
    type Output = AlarmGuard;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<AlarmGuard> {
        match Pin::new(&mut self.receiver).poll(context) {
            Poll::Ready(Ok(guard)) => Poll::Ready(guard),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.clock.state.lock().alarms.remove(&self.id);
    }
}

/// Waits for the alarm, or for ever if there is none.
pub(crate) async fn ring(alarm: Option<Alarm>) -> AlarmGuard {
    match alarm {
        Some(alarm) => alarm.await,
        None => pending().await,
    }
}

/// The time by this machine's clock, which is the one that clients go by.
pub(crate) fn real_time() -> Time {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn timestamp(time: Time) -> prost_types::Timestamp {
    let seconds = time.as_secs().try_into().unwrap_or(i64::MAX);
    prost_types::Timestamp { seconds, nanos: time.subsec_nanos().cast_signed() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn advance_returns_after_the_work_that_was_due() {
        let clock = Clock::new(true);
        let (start, seen) = (clock.now(), Arc::new(Mutex::new(Vec::new())));
        for secs in [30, 10, 90] {
            let alarm = clock.after(Duration::from_secs(secs));
            let (clock, seen) = (clock.clone(), seen.clone());
            tokio::spawn(async move {
                let _guard = alarm.await;
                tokio::task::yield_now().await;
                seen.lock().push((clock.now() - start).as_secs());
            });
        }
        clock.advance(Duration::from_secs(60)).await;
        assert_eq!(*seen.lock(), [10, 30]);
        assert_eq!(clock.now() - start, Duration::from_secs(60));
    }
}
