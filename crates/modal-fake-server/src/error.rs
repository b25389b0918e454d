//! Failures: of setting up the fake, and of the machine during a call.

use std::io;

use tonic::Status;

/// A failure to start or to configure the fake.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The port could not be opened.
    #[error("cannot listen on port {port}: {cause}; choose another port, or 0 for any free one")]
    Listen {
        /// The port that was asked for.
        port: u16,
        /// Why not.
        cause: io::Error,
    },
    /// A fault, a script or a setting is not valid. The text names the cause and the remedy.
    #[error("{0}")]
    Invalid(String),
    /// The server could not make its threads or its temporary directory.
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
}

impl Error {
    /// A refusal by Modal's rules, for a caller that is not a gRPC client.
    pub(crate) fn refused(status: Status) -> Self {
        Self::Invalid(status.message().into())
    }
}

/// The status for a failure of the machine or of a file system. Clients do not retry its code.
pub(crate) fn failed(error: io::Error) -> Status {
    let message = error.to_string();
    match error.kind() {
        io::ErrorKind::NotFound => Status::not_found(message),
        io::ErrorKind::AlreadyExists => Status::already_exists(message),
        _ => Status::invalid_argument(message),
    }
}
