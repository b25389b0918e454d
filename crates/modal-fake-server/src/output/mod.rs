//! What processes have printed.

mod spool;
mod text;

pub(crate) use spool::{Chunk, Limits, Spool};
