//! Ends what a client keeps alive by heartbeats, once that client has died.
//!
//! Heartbeats come in real time, and a test can move the fake's clock far ahead. So a client counts
//! as alive for as long as the connection of its last heartbeat is open.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::clock::Clock;

#[derive(Debug)]
pub(crate) struct Heartbeats {
    clock: Arc<Clock>,
    /// By the object's id. Dropping a guard ends the watch on its heartbeat.
    watches: Arc<Mutex<HashMap<String, DropGuard>>>,
}

impl Heartbeats {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self { clock, watches: Arc::default() }
    }

    /// Runs `on_death` once the connection has closed and `patience` has passed, unless the object
    /// has had another heartbeat by then.
    pub fn record(
        &self,
        id: &str,
        connection_closed: CancellationToken,
        patience: Duration,
        on_death: impl Future<Output = ()> + Send + 'static,
    ) {
        let (superseded, deadline) = (CancellationToken::new(), self.clock.now() + patience);
        self.watches.lock().insert(id.into(), superseded.clone().drop_guard());
        let (clock, watches, id) = (self.clock.clone(), self.watches.clone(), id.to_owned());
        tokio::spawn(async move {
            let silence = async {
                connection_closed.cancelled().await;
                clock.at(deadline).await
            };
            if let Some(_guard) = superseded.run_until_cancelled(silence).await {
                watches.lock().remove(&id);
                on_death.await;
            }
        });
    }

    pub fn clear(&self) {
        self.watches.lock().clear();
    }
}
