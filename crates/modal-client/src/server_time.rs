//! Times as Modal sends them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The time that is `secs` after the start of 1970. A senseless number gives that start.
pub(crate) fn server_time(secs: f64) -> SystemTime {
    let age = Duration::try_from_secs_f64(secs).unwrap_or_default();
    UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH)
}
