//! The library behind `modalbox`, which runs commands on a working tree in a Modal Sandbox.
//!
//! - [`devbox`] declares, builds and runs sandboxes that start with their sources up to date.
//! - [`mcp`] serves those to agents, with tools of your own if you like.
//! - [`sync`] makes a directory in any sandbox equal a working tree.
//!
//! The features `devbox` and `mcp` build those modules, and `cli` builds the program. All three are
//! on by default. With `default-features = false` the crate is only [`sync`], and links neither
//! the fake, clap nor rmcp.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only the program uses some of each module")
)]

mod cancel;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod config;
#[cfg(feature = "devbox")]
mod deadlines;
#[cfg(feature = "devbox")]
pub mod devbox;
mod files;
#[cfg(test)]
mod fuzz;
#[cfg(feature = "devbox")]
mod home;
#[cfg(feature = "cli")]
mod job;
#[cfg(feature = "devbox")]
mod keep_alive;
#[cfg(feature = "cli")]
mod lease;
#[cfg(feature = "mcp")]
pub mod mcp;
mod saved;
#[cfg(feature = "devbox")]
mod setup;
pub mod sync;
mod waiting;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
