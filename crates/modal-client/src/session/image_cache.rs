//! The ids of the layers and mounts that one client, and so one set of credentials, has made.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Cached;

/// The size past which unused entries are dropped. Modal's own cache still has the images.
const MAX_ENTRIES: usize = 10_000;

/// A digest of all that a layer or a mount depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey([u8; 32]);

impl CacheKey {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = KeyHasher(Sha256::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }
}

struct KeyHasher(Sha256);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        let digest = self.0.clone().finalize();
        digest.iter().fold(0, |short, &byte| short << 8 | u64::from(byte))
    }
}

#[derive(Default)]
pub(crate) struct ImageCache(Mutex<HashMap<CacheKey, Arc<Cached<String>>>>);

#[derive(Debug, Clone)]
pub(crate) struct CacheSlot {
    key: CacheKey,
    pub id: Arc<Cached<String>>,
}

impl ImageCache {
    pub fn slot(&self, key: CacheKey) -> CacheSlot {
        let mut slots = self.0.lock();
        if slots.len() >= MAX_ENTRIES {
            slots.retain(|_, id| Arc::strong_count(id) > 1);
        }
        CacheSlot { key, id: slots.entry(key).or_default().clone() }
    }

    /// Drops stale slots, but for any that another caller has replaced, so that they rebuild once.
    pub fn forget(&self, stale: &[CacheSlot]) {
        let mut slots = self.0.lock();
        for CacheSlot { key, id } in stale {
            if slots.get(key).is_some_and(|current| Arc::ptr_eq(current, id)) {
                slots.remove(key);
            }
        }
    }
}
