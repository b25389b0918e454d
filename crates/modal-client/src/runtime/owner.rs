//! Who a sandbox belongs to, and how that is checked.

use std::{fmt, future::ready, time::Duration};

use futures_util::TryStreamExt;

use super::Runtime;
use crate::{CREATE_TAG, Error, Result, Sandbox, Tags, check, error::found};

/// The longest name, which leaves room for a suffix within the 64 characters of a sandbox's name.
const MAX_OWNER_CHARS: usize = 40;

/// A tenant's name. It is the value of the owner tag, and begins each sandbox's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner(String);

impl Owner {
    /// Takes 1 to 40 letters, digits, dots, dashes or underscores.
    pub fn new(name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        check::name_up_to(MAX_OWNER_CHARS, "owner", &name).map(|()| Self(name))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What an ownership check has to verify.
#[derive(Debug, Clone, Copy)]
pub(super) enum Check {
    /// Both, for a bare id.
    OwnerAndApp,
    /// Only the owner, for a sandbox that was ours before. Its tags can have changed since, but not its App.
    Owner,
}

impl Runtime {
    /// The caller's labels and the owner tag.
    pub(super) fn with_owner_tag(&self, mut labels: Tags) -> Result<Tags> {
        let key = self.0.owner_tag.clone();
        match labels.insert(key.clone(), self.0.owner.to_string()) {
            None => Ok(labels),
            Some(_) => Err(Error::LabelCollision { key }),
        }
    }

    pub(super) fn check_label_count(&self, labels: &Tags) -> Result<()> {
        check::tag_count("labels", labels.len(), &[&self.0.owner_tag, CREATE_TAG])
    }

    /// Returns the sandbox's tags if it is ours. Only reads.
    pub(super) async fn check(&self, sandbox: &Sandbox, check: Check) -> Result<Tags> {
        let is_in_app = async {
            match check {
                Check::Owner => Ok(true),
                Check::OwnerAndApp => self.is_in_app(sandbox).await,
            }
        };
        let (tags, is_in_app) = tokio::try_join!(sandbox.tags(), is_in_app)?;
        if is_in_app && tags.get(&self.0.owner_tag) == Some(&self.0.owner.0) {
            return Ok(tags);
        }
        Err(Error::ForeignSandbox {
            sandbox_id: sandbox.id().into(),
            owner: self.0.owner.to_string(),
        })
    }

    /// Like [`check`](Self::check), with `None` for a sandbox that Modal does not know.
    pub(super) async fn check_unless_unknown(
        &self,
        sandbox: &Sandbox,
        check: Check,
    ) -> Result<Option<Tags>> {
        let tags = async { found(self.check(sandbox, check).await) };
        // Looked up alongside, so that a missing App is not taken for a missing sandbox.
        Ok(tokio::try_join!(self.0.app.id(), tags)?.1)
    }

    async fn is_in_app(&self, sandbox: &Sandbox) -> Result<bool> {
        if self.0.recent.contains(sandbox.id()) {
            return Ok(true);
        }
        let (status, app_id) =
            tokio::try_join!(sandbox.handle.status(Duration::ZERO), self.0.app.id())?;
        if !status.app_id.is_empty() {
            return Ok(status.app_id == app_id);
        }
        // A listing tells the App instead. It omits an ended sandbox, which nothing can harm.
        let rows = self.0.app.sandboxes().with_tags(self.with_owner_tag(Tags::new())?).stream();
        let is_listed = rows.try_any(|row| ready(row.sandbox.id() == sandbox.id())).await?;
        Ok(is_listed || sandbox.poll().await?.is_some())
    }
}
