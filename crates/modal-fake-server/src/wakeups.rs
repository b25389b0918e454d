//! Lets a held call sleep until the object that it waits on has changed.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Has an entry for an id only while someone waits on it.
#[derive(Debug, Default)]
pub(crate) struct Wakeups(Mutex<HashMap<String, Arc<Notify>>>);

struct Subscription<'a> {
    wakeups: &'a Wakeups,
    id: &'a str,
    notify: Option<Arc<Notify>>,
}

impl Wakeups {
    /// Tries `attempt` now and after each change to the object, until it gives a value.
    pub async fn until<T>(&self, id: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut subscription = Subscription { wakeups: self, id, notify: None };
        let notify = self.0.lock().entry(id.into()).or_default().clone();
        let notify = subscription.notify.insert(notify);
        loop {
            let changed = notify.notified();
            if let Some(value) = attempt() {
                return value;
            }
            changed.await;
        }
    }

    pub fn wake(&self, id: &str) {
        if let Some(notify) = self.0.lock().get(id) {
            notify.notify_waiters();
        }
    }

    pub fn wake_all(&self) {
        self.0.lock().values().for_each(|notify| notify.notify_waiters());
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut waited_on = self.wakeups.0.lock();
        self.notify = None;
        if waited_on.get(self.id).is_some_and(|notify| Arc::strong_count(notify) == 1) {
            waited_on.remove(self.id);
        }
    }
}
