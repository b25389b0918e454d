//! A value of a Queue or a Dict that could not be read.

use std::fmt;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Error, Result};
use crate::pickle;

/// A value as Modal held it. [`Error::Unreadable`] carries one, so that it is not lost.
///
/// # What can be read
///
/// The values of Queues and Dicts travel as pickles. The client reads a pickle only as data, and
/// runs nothing in it. The types are those of a [`Function`](crate::Function#values), except for
/// dates. These values are unreadable:
///
/// - An instance of a class, such as a dataclass or a `datetime`.
/// - A value with over 128 levels, or with an integer of over 128 bits.
/// - A value whose shared parts, once copied, would exceed 64 MiB plus 64 times the pickle's size.
#[derive(Clone, PartialEq, Eq)]
pub struct Pickle(pub(crate) Bytes);

impl Pickle {
    /// Reads it as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        pickle::decode(&self.0)
            .map_err(|problem| Error::Unreadable { problem, value: self.clone() })
    }

    /// The bytes that Python's `pickle.loads` takes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Leaves out the contents, which may be secret.
impl fmt::Debug for Pickle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pickle({} bytes)", self.0.len())
    }
}
