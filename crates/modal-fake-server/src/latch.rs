//! A value that is set once.

use tokio::sync::watch;

/// A value that is set once, and can be awaited.
#[derive(Debug)]
pub(crate) struct Latch<T>(watch::Sender<Option<T>>);

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl<T: Clone> Latch<T> {
    /// Returns whether this was the first value.
    pub fn set(&self, value: T) -> bool {
        self.0.send_if_modified(|slot| slot.is_none() && slot.replace(value).is_none())
    }

    pub fn get(&self) -> Option<T> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> T {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(value) = changes.borrow_and_update().clone() {
                return value;
            }
            // This cannot fail while `self` holds the sender.
            let _ = changes.changed().await;
        }
    }
}
