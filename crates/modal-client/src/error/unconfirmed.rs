//! Sandboxes and calls whose end could not be confirmed.

use std::fmt;

use super::Error;

/// The tag by which a create finds its sandbox when the reply is lost.
///
/// Every create sets it to a value of its own. This crate leaves it out of the tags that it returns.
///
/// When a reply is lost, the client looks for a sandbox with that value, and ends it. The search
/// lasts 80 seconds, or 5 once `close` is called.
/// [`cleanup_window`](crate::ClientBuilder::cleanup_window) scales both.
///
/// Modal may carry out an unanswered create much later. So the client looks for such a sandbox for
/// up to a day, and `close` reports it as [`Stray::Tagged`]. If Modal answers with an error and
/// creates the sandbox anyway, or creates it twice, only the shorter search can find it.
pub const CREATE_TAG: &str = "modal-client.create";

/// A sandbox or a call that should have ended, but may still run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// How to find it.
    pub sandbox: Stray,
    /// The last failure, or `None` if time ran out first.
    pub error: Option<Error>,
}

/// What is known of a sandbox or a call that nobody holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stray {
    /// A sandbox's id.
    Id(String),
    /// Its create got no answer. If it exists, it has this value under
    /// [`CREATE_TAG`].
    Tagged(String),
    /// A call to a Function, which was dropped.
    #[non_exhaustive]
    Call {
        /// Such as `app/name`.
        function: String,
        /// Its id, unless Modal had yet to give one, or it is on the input plane.
        id: Option<String>,
        /// What tells it from this process's other calls.
        serial: u64,
    },
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sandbox {
            Stray::Id(id) => write!(f, "sandbox {id}")?,
            Stray::Tagged(tag) => write!(f, "any sandbox tagged {CREATE_TAG}={tag}")?,
            Stray::Call { function, id: Some(id), .. } => write!(f, "call {id} to {function}")?,
            Stray::Call { function, id: None, .. } => write!(f, "a call to {function}")?,
        }
        if let Some(error) = &self.error {
            write!(f, " ({error})")?;
        }
        Ok(())
    }
}
