//! A Queue: partitions of opaque values, oldest first.
//!
//! The limits are Modal's (Docs).

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use tonic::Status;

use super::check::require;
use crate::clock::Time;

const MAX_PARTITIONS: usize = 100_000;
const MAX_PARTITION_ITEMS: usize = 5000;
const MAX_PARTITION_BYTES: usize = 64 << 20;
const MAX_ITEM_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 64;
const DEFAULT_TTL: Duration = Duration::from_hours(24);
/// How many items one read without removal gives.
const PAGE_ITEMS: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// None is empty.
    partitions: BTreeMap<Vec<u8>, Partition>,
    /// No partition expires before this.
    next_expiry: Time,
    /// How many items there have been. Each has the count at its put as its entry number.
    entries: u64,
}

#[derive(Debug, Default)]
struct Partition {
    items: VecDeque<(u64, Bytes)>,
    bytes: usize,
    expires_at: Time,
}

impl Queue {
    /// Drops the partitions whose time has run out. Call it before anything else.
    pub fn at(&mut self, now: Time) -> &mut Self {
        if self.next_expiry <= now {
            self.partitions.retain(|_, partition| now < partition.expires_at);
            let expiries = self.partitions.values().map(|partition| partition.expires_at);
            self.next_expiry = expiries.min().unwrap_or(Time::MAX);
        }
        self
    }

    /// Adds all the values or none.
    pub fn put(
        &mut self,
        key: &[u8],
        values: &[Bytes],
        ttl_secs: i32,
        now: Time,
    ) -> Result<(), Status> {
        let bytes = check_put(key, values)?;
        let ttl = match u64::try_from(ttl_secs) {
            Ok(0) => DEFAULT_TTL,
            Ok(secs) => Duration::from_secs(secs),
            Err(_) => return Err(Status::invalid_argument("partition_ttl must not be negative")),
        };
        if values.is_empty() {
            return Ok(());
        }
        self.check_room(key, values.len(), bytes)?;
        let partition = self.partitions.entry(key.into()).or_default();
        for value in values {
            self.entries += 1;
            // A copy, since a slice would keep the whole request in memory.
            partition.items.push_back((self.entries, Bytes::copy_from_slice(value)));
        }
        partition.bytes += bytes;
        partition.expires_at = now + ttl;
        self.next_expiry = self.next_expiry.min(partition.expires_at);
        Ok(())
    }

    /// Removes up to `most` values.
    pub fn take(&mut self, key: &[u8], most: usize) -> Vec<Bytes> {
        let Some(partition) = self.partitions.get_mut(key) else { return Vec::new() };
        let taken = partition.items.drain(..most.min(partition.items.len()));
        let values: Vec<_> = taken.map(|(_, value)| value).collect();
        partition.bytes -= values.iter().map(Bytes::len).sum::<usize>();
        if partition.items.is_empty() {
            self.partitions.remove(key);
        }
        values
    }

    /// The next page of items whose entry number is above `last`.
    pub fn after(&self, key: &[u8], last: u64) -> Vec<(u64, Bytes)> {
        let Some(Partition { items, .. }) = self.partitions.get(key) else { return Vec::new() };
        let first = items.partition_point(|(entry, _)| *entry <= last);
        items.range(first..).take(PAGE_ITEMS).cloned().collect()
    }

    /// The number of items in one partition, or in all.
    pub fn len(&self, key: Option<&[u8]>) -> usize {
        match key {
            Some(key) => self.partitions.get(key).map_or(0, |partition| partition.items.len()),
            None => self.partitions.values().map(|partition| partition.items.len()).sum(),
        }
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// Empties one partition, or all.
    pub fn clear(&mut self, key: Option<&[u8]>) {
        match key {
            Some(key) => drop(self.partitions.remove(key)),
            None => self.partitions.clear(),
        }
    }

    fn check_room(&self, key: &[u8], items: usize, bytes: usize) -> Result<(), Status> {
        let limit = match self.partitions.get(key) {
            None if self.partitions.len() >= MAX_PARTITIONS => {
                format!("a Queue has at most {MAX_PARTITIONS} partitions")
            }
            Some(partition) if partition.items.len() + items > MAX_PARTITION_ITEMS => {
                format!("a partition holds at most {MAX_PARTITION_ITEMS} items")
            }
            Some(partition) if partition.bytes + bytes > MAX_PARTITION_BYTES => {
                format!("a partition holds at most {MAX_PARTITION_BYTES} bytes")
            }
            _ => return Ok(()),
        };
        Err(Status::resource_exhausted(format!("The Queue is full: {limit}")))
    }
}

/// Refuses a put that not even an empty Queue could take, since a blocking put would wait for room
/// for ever. Returns the size of the values.
fn check_put(key: &[u8], values: &[Bytes]) -> Result<usize, Status> {
    require(key.len() <= MAX_KEY_BYTES, || {
        format!("A partition's key must be at most {MAX_KEY_BYTES} bytes")
    })?;
    let largest = values.iter().map(Bytes::len).max().unwrap_or(0);
    require(largest <= MAX_ITEM_BYTES, || {
        format!("A Queue's item must be at most {MAX_ITEM_BYTES} bytes, and one has {largest}")
    })?;
    let bytes = values.iter().map(Bytes::len).sum();
    require(values.len() <= MAX_PARTITION_ITEMS && bytes <= MAX_PARTITION_BYTES, || {
        format!(
            "One put takes at most {MAX_PARTITION_ITEMS} items and {MAX_PARTITION_BYTES} bytes, \
             which is all that a partition holds"
        )
    })?;
    Ok(bytes)
}
