//! Keeps one helper process running, and starts another if it has been killed.

use std::{io, sync::Arc};

use parking_lot::Mutex;

use super::{CEILING, Helper, NOTHING, write_ceiling};
use crate::store::{Store, make_directories};

#[derive(Debug, Default)]
pub(super) struct Helpers {
    state: Mutex<State>,
    starting: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct State {
    /// The current one is last. The others are dead, but their containers run on while they are held.
    started: Vec<Arc<Helper>>,
    is_stopped: bool,
}

impl Helpers {
    pub async fn current(&self, store: &Store) -> io::Result<Arc<Helper>> {
        let _starting = self.starting.lock().await;
        let last = self.last()?;
        if let Some(helper) = last.clone().filter(|helper| helper.is_alive()) {
            return Ok(helper);
        }
        let store = store.path()?;
        if last.is_none() {
            make_directories(&store.join(NOTHING))?;
            write_ceiling(&store.join(CEILING))?;
        }
        let helper = Arc::new(Helper::start(&store).await?);
        self.state.lock().started.push(helper.clone());
        Ok(helper)
    }

    /// Returns once every process has ended.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        for helper in &state.started {
            helper.stop();
        }
    }

    fn last(&self) -> io::Result<Option<Arc<Helper>>> {
        let state = self.state.lock();
        if state.is_stopped {
            return Err(io::Error::other("the server has stopped"));
        }
        Ok(state.started.last().cloned())
    }
}
