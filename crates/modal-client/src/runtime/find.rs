//! Finding a runtime's sandboxes by their labels.

use std::{
    collections::HashSet,
    future::ready,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt};

use super::{OwnedSandbox, Runtime};
use crate::{ListedSandbox, Operation, Result, Tags, check, error::found};

const CONCURRENT_POLLS: usize = 64;

/// A search, newest sandbox first. Made by [`Runtime::find`].
///
/// Modal lists running sandboxes, but one may have ended a moment ago. Ask for a
/// [`state`](Self::state) to have each polled.
#[derive(Debug, Clone)]
#[must_use]
pub struct Find {
    runtime: Runtime,
    labels: Tags,
    excluded: HashSet<String>,
    state: Option<SandboxState>,
    limit: usize,
    timeout: Duration,
}

/// Whether a sandbox runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SandboxState {
    /// It has not ended.
    Running,
    /// It has ended.
    Ended,
}

/// What an [audit](Find::audit) tells of a sandbox. It is no handle, and can change nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SandboxRecord {
    /// Its id.
    pub id: String,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// The value of its owner tag, if it has one.
    pub owner: Option<String>,
    /// Its other tags.
    pub labels: Tags,
    /// When it was created, by the server's clock.
    pub created_at: SystemTime,
}

impl Find {
    pub(super) fn new(runtime: Runtime) -> Self {
        let timeout = runtime.0.deadlines.lookup;
        let (labels, excluded) = Default::default();
        Self { runtime, labels, excluded, state: None, limit: usize::MAX, timeout }
    }

    /// Requires this label, besides those given before.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Requires all of these labels, besides those given before.
    pub fn labels<K: Into<String>, V: Into<String>>(
        self,
        labels: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        labels.into_iter().fold(self, |find, (key, value)| find.label(key, value))
    }

    /// Skips the sandbox with this id.
    pub fn exclude(mut self, id: impl Into<String>) -> Self {
        self.excluded.insert(id.into());
        self
    }

    /// Polls each match, and keeps those in this state.
    pub fn state(mut self, state: SandboxState) -> Self {
        self.state = Some(state);
        self
    }

    /// Returns at most this many. Zero makes no request. Counts ignore it.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    /// Limits the whole search, every page included.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Every match.
    pub async fn all(self) -> Result<Vec<OwnedSandbox>> {
        let rows = self.owned(self.limit).await?.into_iter();
        Ok(rows.map(|(row, tags)| self.runtime.adopt(row.sandbox, tags)).collect())
    }

    /// The newest match.
    pub async fn first(self) -> Result<Option<OwnedSandbox>> {
        let limit = self.limit.min(1);
        Ok(self.limit(limit).all().await?.pop())
    }

    /// The number of matches.
    pub async fn count(self) -> Result<usize> {
        self.count_up_to(usize::MAX).await
    }

    /// The number of matches, where the search stops at `most`.
    pub async fn count_up_to(self, most: usize) -> Result<usize> {
        Ok(self.owned(most).await?.len())
    }

    /// The matches of every owner in the App, and of none.
    pub async fn audit(self) -> Result<Vec<SandboxRecord>> {
        let rows = self.search(self.labels.clone(), self.limit).await?.into_iter();
        let record = |(row, mut labels): (ListedSandbox, Tags)| SandboxRecord {
            id: row.sandbox.id().into(),
            name: row.name,
            owner: labels.remove(&self.runtime.0.owner_tag),
            labels,
            created_at: row.created_at,
        };
        Ok(rows.map(record).collect())
    }

    async fn owned(&self, most: usize) -> Result<Vec<(ListedSandbox, Tags)>> {
        self.search(self.runtime.with_owner_tag(self.labels.clone())?, most).await
    }

    async fn search(&self, tags: Tags, most: usize) -> Result<Vec<(ListedSandbox, Tags)>> {
        check::positive("timeout", self.timeout)?;
        let state = self.state;
        let matches = (self.runtime.0.app.sandboxes().with_tags(tags).verified())
            .try_filter(|(row, _)| ready(!self.excluded.contains(row.sandbox.id())))
            .map_ok(move |(row, tags)| async move {
                Ok(is_in(state, &row).await?.then_some((row, tags)))
            })
            .try_buffered(CONCURRENT_POLLS)
            .try_filter_map(|row| ready(Ok(row)))
            .take(most)
            .boxed();
        self.runtime.session().within(Operation::Lookup, self.timeout, matches.try_collect()).await
    }
}

/// One that has vanished is in no state.
async fn is_in(state: Option<SandboxState>, row: &ListedSandbox) -> Result<bool> {
    let Some(state) = state else { return Ok(row.end.is_none()) };
    let end = found(row.sandbox.poll().await)?;
    Ok(end.is_some_and(|end| end.is_some() == (state == SandboxState::Ended)))
}
