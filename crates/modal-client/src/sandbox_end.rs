//! The ways in which a sandbox ends.

use std::fmt;

use modal_proto::api::{GenericResult, generic_result::GenericStatus};

/// How a sandbox ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SandboxEnd {
    /// Its main process exited with this code.
    Exited(i32),
    /// Somebody terminated it.
    Terminated,
    /// Its lifetime ran out.
    Timeout,
    /// Nothing used it for the length of its idle timeout.
    IdleTimeout,
    /// It used more memory than it could be given.
    OutOfMemory,
    /// It never started, for this reason.
    StartFailed(String),
    /// Modal failed, for this reason.
    Failed(String),
    /// Modal no longer knows the sandbox, or does not say.
    Unknown,
}

impl SandboxEnd {
    /// The exit code that Modal's own SDKs would report, where the end implies one.
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            Self::Timeout => Some(124),
            Self::Terminated => Some(137),
            _ => None,
        }
    }

    /// `None` while it runs.
    pub(crate) fn from_result(result: Option<GenericResult>) -> Option<Self> {
        use GenericStatus as Status;
        let result = result?;
        Some(match Status::try_from(result.status) {
            Ok(Status::Unspecified) => return None,
            Ok(Status::Failure) if result.exitcode == 0 => Self::Failed(result.exception),
            Ok(Status::Success | Status::Failure) => Self::Exited(result.exitcode),
            Ok(Status::Terminated) => Self::Terminated,
            Ok(Status::Timeout) => Self::Timeout,
            Ok(Status::IdleTimeout) => Self::IdleTimeout,
            Ok(Status::InitFailure) => Self::StartFailed(result.exception),
            Ok(Status::InternalFailure) => Self::Failed(result.exception),
            Ok(
                Status::MemoryManagerEviction
                | Status::MemoryThrashingEviction
                | Status::KernelOomKill,
            ) => Self::OutOfMemory,
            Err(_) => Self::Unknown,
        })
    }
}

impl fmt::Display for SandboxEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "its main process exited with code {code}"),
            Self::Terminated => f.write_str("it was terminated"),
            Self::Timeout => f.write_str("its lifetime ran out"),
            Self::IdleTimeout => f.write_str("its idle timeout passed"),
            Self::OutOfMemory => f.write_str("it ran out of memory"),
            Self::StartFailed(why) => write!(f, "it failed to start ({why})"),
            Self::Failed(why) => write!(f, "it failed ({why})"),
            Self::Unknown => f.write_str("it has ended"),
        }
    }
}
