//! Holds a command back in the sandbox until a sync has made the tree whole.
//!
//! The command starts beside the sync, whose script lets it go on. That takes two round trips fewer
//! than starting it afterwards.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

/// A file in the sandbox, which the sync makes and the command waits for.
#[derive(Debug, Clone)]
pub(crate) struct Latch {
    name: String,
    patience: Duration,
    may_be_open: Arc<AtomicBool>,
}

impl Latch {
    /// The start of a script that waits. It shifts the [arguments](Self::arguments) away, and sets
    /// no variable, since the command may have been given one of the same name.
    ///
    /// The sync wakes it by killing its `sleep`. Each side writes its file before it looks for the
    /// other's, so neither can miss the other.
    pub const WAIT: &str = include_str!("latch.sh");

    /// Makes a latch whose command waits longer than `sync_timeout`, and then gives up. So a
    /// command whose client has died does not keep the sandbox from being idle.
    pub fn new(sync_timeout: Duration) -> Self {
        Self {
            name: format!(".modalbox-latch-{:016x}", fastrand::u64(..)),
            patience: sync_timeout.min(Duration::from_hours(24)) + Duration::from_mins(1),
            may_be_open: Arc::default(),
        }
    }

    pub fn arguments(&self) -> [String; 2] {
        [self.path(), self.patience.as_secs().to_string()]
    }

    /// Whether a sync has got so far that the sandbox can open it with no more word from here.
    pub fn may_be_open(&self) -> bool {
        self.may_be_open.load(Relaxed)
    }

    pub(super) fn note_last_write(&self) {
        self.may_be_open.store(true, Relaxed);
    }

    pub(super) fn path(&self) -> String {
        format!("/tmp/{}", self.name)
    }

    /// The name of an empty file by which an archive keeps the latch shut. The script removes it.
    pub(super) fn mark_of_incomplete_archive(&self) -> &str {
        &self.name
    }
}
