//! The programs behind `cargo xtask conformance` and `cargo xtask live`, on the fake.

#![allow(clippy::unwrap_used, clippy::panic, reason = "the helpers of tests may fail as tests do")]

mod live;
mod suites;
