//! The limit that every sandbox is created with.

use std::time::Duration;

use crate::{Error, Result, check};

/// How long a sandbox may live: from 10 seconds to 24 hours. Nothing extends it later.
///
/// Every create takes one, because Modal would otherwise end the sandbox after 5 minutes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lifetime {
    secs: u32,
}

impl Lifetime {
    /// The shortest that Modal allows.
    pub const MIN: Self = Self { secs: 10 };
    /// The longest that Modal allows.
    pub const MAX: Self = Self { secs: check::LONGEST_LIFETIME.as_secs() as u32 };

    /// Rounds `duration` up to whole seconds.
    pub fn new(duration: Duration) -> Result<Self> {
        let secs = check::whole_secs(duration);
        if !(Self::MIN.secs..=Self::MAX.secs).contains(&secs) {
            let problem =
                format!("{duration:?} is not between 10 seconds and 24 hours, as Modal requires");
            return Err(Error::invalid("lifetime", problem));
        }
        Ok(Self { secs })
    }

    /// A lifetime in seconds.
    pub fn from_secs(secs: u64) -> Result<Self> {
        Self::new(Duration::from_secs(secs))
    }

    /// A lifetime in minutes.
    pub fn from_mins(mins: u64) -> Result<Self> {
        Self::from_secs(mins.saturating_mul(60))
    }

    /// A lifetime in hours.
    pub fn from_hours(hours: u64) -> Result<Self> {
        Self::from_mins(hours.saturating_mul(60))
    }

    /// The lifetime in seconds.
    pub fn as_secs(self) -> u32 {
        self.secs
    }
}

impl From<Lifetime> for Duration {
    fn from(lifetime: Lifetime) -> Self {
        Self::from_secs(lifetime.secs.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_spans_ten_seconds_to_a_day_rounded_up() {
        assert_eq!(Lifetime::new(Duration::from_millis(9001)).unwrap().as_secs(), 10);
        assert_eq!(Lifetime::from_hours(24).unwrap(), Lifetime::MAX);
        for bad in
            [Lifetime::from_secs(9), Lifetime::from_secs(86_401), Lifetime::from_hours(u64::MAX)]
        {
            assert!(matches!(bad, Err(Error::InvalidInput { field: "lifetime", .. })));
        }
    }
}
