//! A Dict: opaque values, under keys that are compared as bytes.
//!
//! The limits are Modal's (Docs).

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use modal_proto::api::DictEntry;
use tonic::Status;

use super::check::require;
use crate::clock::Time;

/// An entry that nobody reads or writes for this long is dropped.
const IDLE_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_UPDATE_ENTRIES: usize = 10_000;
/// A longer Dict reports this length.
const MAX_REPORTED_LEN: usize = 100_000;

#[derive(Debug, Default)]
pub(crate) struct Dict {
    entries: BTreeMap<Bytes, Entry>,
    /// No entry expires before this.
    next_expiry: Time,
}

#[derive(Debug)]
struct Entry {
    value: Bytes,
    expires_at: Time,
}

impl Dict {
    /// Drops the entries whose time has run out. Call it before anything else.
    pub fn at(&mut self, now: Time) -> &mut Self {
        if self.next_expiry <= now {
            self.entries.retain(|_, entry| now < entry.expires_at);
            let expiries = self.entries.values().map(|entry| entry.expires_at);
            self.next_expiry = expiries.min().unwrap_or(now + IDLE_LIFETIME);
        }
        self
    }

    /// Returns whether it wrote every entry.
    pub fn update(
        &mut self,
        updates: &[DictEntry],
        keeps_existing: bool,
        now: Time,
    ) -> Result<bool, Status> {
        require(updates.len() <= MAX_UPDATE_ENTRIES, || {
            format!("One update takes at most {MAX_UPDATE_ENTRIES} entries, not {}", updates.len())
        })?;
        let mut wrote_all = true;
        for DictEntry { key, value } in updates {
            if keeps_existing && self.get(key, now).is_some() {
                wrote_all = false;
                continue;
            }
            // Copies, since a slice would keep the whole request in memory.
            let (key, value) = (Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
            self.entries.insert(key, Entry { value, expires_at: now + IDLE_LIFETIME });
        }
        Ok(wrote_all)
    }

    pub fn get(&mut self, key: &[u8], now: Time) -> Option<Bytes> {
        let entry = self.entries.get_mut(key)?;
        entry.expires_at = now + IDLE_LIFETIME;
        Some(entry.value.clone())
    }

    pub fn pop(&mut self, key: &[u8]) -> Option<Bytes> {
        self.entries.remove(key).map(|entry| entry.value)
    }

    pub fn contents(&self) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        self.entries.iter().map(|(key, entry)| (key, &entry.value))
    }

    pub fn reported_len(&self) -> usize {
        self.entries.len().min(MAX_REPORTED_LEN)
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}
