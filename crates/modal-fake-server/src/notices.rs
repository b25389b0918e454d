//! What the server tells its user about how it differs from Modal.

use std::collections::HashSet;

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct Notices(Mutex<HashSet<String>>);

impl Notices {
    /// Logs `text`, unless this server has logged it before.
    pub fn once(&self, text: &str) {
        if self.0.lock().insert(text.into()) {
            tracing::warn!("{text}");
        }
    }
}
