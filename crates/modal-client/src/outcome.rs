//! The ways in which a command ends.

use std::fmt;

use crate::SandboxEnd;

/// How a command ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It exited with this code.
    Exited(i32),
    /// This signal killed it.
    Signaled(i32),
    /// It was killed because its timeout passed.
    TimedOut,
    /// The sandbox ended under it.
    SandboxLost(SandboxEnd),
}

impl Outcome {
    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        *self == Self::Exited(0)
    }

    /// The exit code, if it exited.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            _ => None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signaled(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::SandboxLost(end) => write!(f, "lost its sandbox: {end}"),
        }
    }
}
