//! The ids of images, by recipe and by published name, and how long each lasts.

use std::collections::{HashMap, HashSet};

use tonic::Status;

use crate::{clock::Time, ids};

#[derive(Debug, Default)]
pub(crate) struct Images {
    /// When each image expires, by its id.
    expiries: HashMap<String, Option<Time>>,
    /// Deleting one of these again succeeds.
    deleted: HashSet<String>,
    /// Ids, by the digest of everything that a build depends on.
    pub by_recipe: HashMap<String, String>,
    /// Ids, by environment and `name:tag`.
    pub published: HashMap<(String, String), String>,
}

impl Images {
    /// Returns the new image's id.
    pub fn insert(&mut self, expires_at: Option<Time>) -> String {
        let id = ids::new("im");
        self.expiries.insert(id.clone(), expires_at);
        id
    }

    pub fn exists(&self, id: &str, now: Time) -> bool {
        self.expiries.get(id).is_some_and(|expiry| expiry.is_none_or(|end| now < end))
    }

    pub fn remove(&mut self, id: &str) -> Result<(), Status> {
        let missing = || Status::not_found(format!("No Image with ID {id} found"));
        if self.expiries.remove(id).is_some() {
            self.deleted.insert(id.into());
        }
        self.deleted.contains(id).then_some(()).ok_or_else(missing)
    }
}
