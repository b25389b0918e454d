//! Turns errors into messages and exit statuses.

use std::io;

use super::{console::note, signals::Interrupted};
use crate::sync;

/// The arguments or the settings are wrong.
pub const USAGE: u8 = 2;
/// One of our own time limits ended the command.
pub const TIMED_OUT: u8 = 124;
/// We failed, as opposed to the command.
pub const FAILED: u8 = 125;

/// An error that exits with [`USAGE`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Makes `error` one that exits with [`USAGE`].
pub fn usage(error: anyhow::Error) -> UsageError {
    UsageError(format!("{error:#}"))
}

/// An error that exits with [`TIMED_OUT`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TimedOut(pub String);

/// The exit status for `error`.
pub fn status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref::<Interrupted>() {
        Some(interrupted) => interrupted.status(),
        None if error.is::<UsageError>() => USAGE,
        None if matches!(error.downcast_ref(), Some(modal_client::Error::InvalidInput { .. })) => {
            USAGE
        }
        None if error.is::<TimedOut>() || error.is::<sync::TimedOut>() => TIMED_OUT,
        None => FAILED,
    }
}

/// Prints `error` with its causes, and returns its exit status. An interruption is quiet, unless it
/// left something behind.
pub fn report(error: &anyhow::Error) -> u8 {
    if !error.is::<Interrupted>() || error.chain().len() > 1 {
        note(format_args!("error: {error:#}"));
    }
    status(error)
}

/// The error for a failed write to stdout. A reader that left, such as `head`, is an interruption.
pub fn stdout_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Interrupted::BROKEN_PIPE.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    }
}
