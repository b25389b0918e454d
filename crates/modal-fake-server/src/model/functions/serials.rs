//! Ids that hold a serial number, so that a forgotten one can be told from one that never existed.

use crate::ids;

const DIGITS: usize = 10;

#[derive(Debug)]
pub(super) struct Serials {
    /// Random, so that the ids of another server mean nothing here.
    stem: String,
    issued: u64,
}

impl Serials {
    pub fn new(prefix: &str) -> Self {
        let mut stem = ids::new(prefix);
        stem.truncate(stem.len() - DIGITS);
        Self { stem, issued: 0 }
    }

    pub fn issue(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    pub fn id(&self, serial: u64) -> String {
        format!("{}{serial:0DIGITS$X}", self.stem)
    }

    /// `None` for an id that was never issued.
    pub fn serial(&self, id: &str) -> Option<u64> {
        let serial = u64::from_str_radix(id.strip_prefix(&self.stem)?, 16).ok()?;
        (1..=self.issued).contains(&serial).then_some(serial)
    }
}
