//! A value that is fetched once, however many callers want it at the same time.

use std::{fmt, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;

type Fetch<T, E> = BoxFuture<'static, Result<T, E>>;

/// Callers share one fetch and its result. A failure is not kept, and a fetch that all of its
/// callers have dropped is cancelled.
pub(crate) struct SingleFlight<T, E>(Arc<Mutex<State<T, E>>>);

enum State<T, E> {
    Empty,
    Fetching(WeakShared<Fetch<T, E>>),
    Ready(T),
}

impl<T: Clone + Send + Sync + 'static, E: Clone + Send + Sync + 'static> SingleFlight<T, E> {
    pub fn with(value: Option<T>) -> Self {
        Self(Arc::new(Mutex::new(value.map_or(State::Empty, State::Ready))))
    }

    /// The value, from `fetch` unless it is known or on its way.
    pub async fn get<F>(&self, fetch: impl FnOnce() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let flight = {
            let mut state = self.0.lock();
            let joined = match &*state {
                State::Ready(value) => return Ok(value.clone()),
                State::Fetching(flight) => flight.upgrade(),
                State::Empty => None,
            };
            joined.unwrap_or_else(|| self.start(&mut state, fetch().boxed()))
        };
        flight.await
    }

    /// The value, if it is known.
    pub fn peek(&self) -> Option<T> {
        match &*self.0.lock() {
            State::Ready(value) => Some(value.clone()),
            _ => None,
        }
    }

    /// Drops the value if it is stale. The test spares one that another caller has just renewed.
    pub fn forget_if(&self, is_stale: impl FnOnce(&T) -> bool) {
        let mut state = self.0.lock();
        if matches!(&*state, State::Ready(value) if is_stale(value)) {
            *state = State::Empty;
        }
    }

    fn start(&self, state: &mut State<T, E>, fetch: Fetch<T, E>) -> Shared<Fetch<T, E>> {
        let slot = self.0.clone();
        let store = move |result: &Result<T, E>| {
            *slot.lock() =
                result.as_ref().map_or(State::Empty, |value| State::Ready(value.clone()));
        };
        let flight = fetch.inspect(store).boxed().shared();
        *state = flight.downgrade().map_or(State::Empty, State::Fetching);
        flight
    }
}

impl<T, E> Default for SingleFlight<T, E> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State::Empty)))
    }
}

impl<T, E> Clone for SingleFlight<T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, E> fmt::Debug for SingleFlight<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn callers_share_a_failure_which_is_then_forgotten() {
        let cell = SingleFlight::default();
        let failing = cell.get(|| yield_now().map(|()| Err("no")));
        let (first, second) = tokio::join!(failing, cell.get(|| ready(Ok(1))));
        assert!(first.is_err() && second.is_err());
        assert_eq!(cell.get(|| ready(Ok(2))).await.unwrap(), 2);
        assert_eq!(cell.get(|| ready(Ok(3))).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_dropped_fetch_blocks_nobody() {
        let cell = SingleFlight::<_, ()>::default();
        assert!(cell.get(pending).now_or_never().is_none());
        assert_eq!(cell.get(|| ready(Ok(1))).await.unwrap(), 1);
        cell.forget_if(|&value| value == 0);
        assert_eq!(cell.peek(), Some(1));
        cell.forget_if(|&value| value == 1);
        assert_eq!(cell.peek(), None);
    }
}
