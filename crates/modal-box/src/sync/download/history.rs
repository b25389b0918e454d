//! What earlier downloads saved, in a file beside the ledger that has the ledger's format.
//!
//! By it, a later download tells a file that is as it was saved from one that was edited since.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::sync::{
    ledger::{Ledger, Records},
    lock::LedgerLock,
};

pub(super) fn read(ledger: &Path) -> Result<Records> {
    Ok(Ledger::read(&place(ledger))?.unwrap_or_default().records)
}

pub(super) fn add(lock: &LedgerLock, saved: Records) -> Result<()> {
    let path = place(&lock.ledger);
    let mut history = Ledger::read(&path)?.unwrap_or_default();
    history.records.extend(saved);
    history.write(&path)
}

/// Drops the paths that a sync is about to make equal, since the ledger then knows better.
pub(in crate::sync) fn forget(lock: &LedgerLock, is_synced: impl Fn(&[u8]) -> bool) -> Result<()> {
    let path = place(&lock.ledger);
    let Some(mut history) = Ledger::read(&path)? else { return Ok(()) };
    if history.records.extract_if(.., |path, _| is_synced(path)).count() > 0 {
        history.write(&path)?;
    }
    Ok(())
}

fn place(ledger: &Path) -> PathBuf {
    ledger.with_added_extension("downloads")
}
