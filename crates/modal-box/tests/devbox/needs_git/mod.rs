//! Sources that come from a Git server.

mod manual;
pub mod private;
mod public;
mod search;
