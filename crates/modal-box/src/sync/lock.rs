//! The lock by which those who share a ledger take turns.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};

use crate::files::{self, blocking};

/// The lock on a ledger, held until its last clone is dropped. Its file holds the time at which the
/// last sync settled on its tree, in nanoseconds from the epoch.
#[derive(Clone)]
pub(super) struct LedgerLock {
    pub ledger: PathBuf,
    file: Arc<File>,
}

impl LedgerLock {
    /// Waits for any other holder.
    pub async fn take(ledger: &Path) -> Result<Self> {
        let path = ledger.with_added_extension("lock");
        Ok(Self { ledger: ledger.into(), file: blocking(move || files::lock(&path)).await?.into() })
    }

    /// Whether another sync may have sent a newer tree than one that was scanned at this time.
    pub fn has_synced_since(&self, scanned_at: SystemTime) -> bool {
        let text = fs::read_to_string(self.ledger.with_added_extension("lock")).unwrap_or_default();
        text.parse().is_ok_and(|last: u128| last >= nanoseconds(scanned_at))
    }

    /// Records that a sync has settled on its tree.
    pub fn note_sync(&self) -> Result<()> {
        let now = nanoseconds(SystemTime::now()).to_string();
        let written = self.file.set_len(0).and_then(|()| (&*self.file).write_all(now.as_bytes()));
        written.with_context(|| format!("cannot write {}.lock", self.ledger.display()))
    }
}

fn nanoseconds(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
}
