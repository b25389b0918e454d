//! What a runtime can do, as data.

use std::fmt;

/// Something that an orchestrator may need from a sandbox provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// A sandbox ends by itself when its lifetime is over.
    Lifetime,
    /// A running sandbox can be found by its labels and used again.
    WarmLease,
    /// Any process can get a handle from a sandbox's id.
    Reattach,
    /// A destroy returns only once the end is confirmed.
    ConfirmedCleanup,
    /// Many sandboxes can be launched at once.
    ConcurrentLaunch,
    /// Output can be read while the command runs.
    LiveOutput,
    /// Another process can poll and read a command by its id.
    DetachedCommands,
    /// One command can be killed, with its children.
    KillCommand,
    /// Files can be uploaded and downloaded.
    Files,
    /// A command can run on a terminal.
    Pty,
    /// A sandbox's files can be saved, and a new one started from them.
    Snapshots,
    /// A sandbox's running processes can be saved and restored.
    MemorySnapshots,
    /// A sandbox can be stopped and started again.
    StopStart,
    /// A sandbox can run for more than 24 hours.
    UnlimitedLifetime,
}

/// Whether a [`Capability`] is on offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Support {
    /// This crate has it, and a conformance case shows it.
    Implemented,
    /// Modal has it, and this crate does not.
    NotImplemented,
    /// Modal's ordinary sandboxes cannot do it.
    ImpossibleOnModal,
}

impl Capability {
    /// Every capability.
    pub const ALL: &[Self] = &[
        Self::Lifetime,
        Self::WarmLease,
        Self::Reattach,
        Self::ConfirmedCleanup,
        Self::ConcurrentLaunch,
        Self::LiveOutput,
        Self::DetachedCommands,
        Self::KillCommand,
        Self::Files,
        Self::Pty,
        Self::Snapshots,
        Self::MemorySnapshots,
        Self::StopStart,
        Self::UnlimitedLifetime,
    ];

    /// Those that a run against the real Modal has confirmed. There has been no such run.
    pub const CONFIRMED_LIVE: &[Self] = &[];

    /// Whether it is on offer.
    pub fn support(self) -> Support {
        match self {
            Self::StopStart | Self::UnlimitedLifetime => Support::ImpossibleOnModal,
            Self::MemorySnapshots => Support::NotImplemented,
            _ => Support::Implemented,
        }
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Implemented => "implemented",
            Self::NotImplemented => "not implemented",
            Self::ImpossibleOnModal => "impossible on Modal",
        })
    }
}
