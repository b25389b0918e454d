//! News from the server that is neither a reply nor an error.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use http::HeaderMap;
use parking_lot::Mutex;
use percent_encoding::percent_decode;

use super::Method;

/// Past this many different warnings, further ones are dropped.
const MAX_WARNINGS: usize = 1000;

/// Something that a user may want to be told while calls go on.
///
/// [`ClientBuilder::on_notice`](crate::ClientBuilder::on_notice) receives them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// Modal sent this warning, such as that a feature is going away. Each text comes once.
    Warning(String),
    /// Modal asked us to slow down, and the call is about to wait.
    #[non_exhaustive]
    Throttled {
        /// The call that waits.
        method: Method,
        /// How long it waits before its next attempt.
        wait: Duration,
        /// Modal's reason.
        message: String,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Warning(text) => write!(f, "Modal says: {text}"),
            Self::Throttled { method, wait, message } => {
                write!(f, "Modal is throttling {method} ({message}); trying again in {wait:.1?}")
            }
        }
    }
}

pub(crate) type Listener = Arc<dyn Fn(&Notice) + Send + Sync>;

/// Passes notices on to a client's listeners.
#[derive(Default)]
pub(crate) struct Notices {
    listeners: Vec<Listener>,
    warned: Mutex<HashSet<String>>,
}

impl Notices {
    pub fn new(listeners: Vec<Listener>) -> Self {
        Self { listeners, warned: Mutex::default() }
    }

    /// Reports the new warnings among a reply's headers or trailers.
    pub(super) fn report_warnings(&self, headers: &HeaderMap) {
        for warning in headers.get_all("x-modal-warning") {
            let text = percent_decode(warning.as_bytes()).decode_utf8_lossy().into_owned();
            let is_new = {
                let mut warned = self.warned.lock();
                warned.len() < MAX_WARNINGS && warned.insert(text.clone())
            };
            if is_new {
                let notice = Notice::Warning(text);
                tracing::warn!("{notice}");
                self.report(&notice);
            }
        }
    }

    pub(super) fn report(&self, notice: &Notice) {
        for listener in &self.listeners {
            listener(notice);
        }
    }
}
