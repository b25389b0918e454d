//! How commands are answered, and where base images come from.

/// What answers a command that no [`Script`](crate::Script) matches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Commands {
    /// A real process, in the sandbox's own namespaces. This needs Linux.
    #[default]
    Real,
    /// An error that shows the command. Build steps succeed without running.
    ScriptedOnly,
}

/// Where base images come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Images {
    /// The host's system directories stand in for every one.
    #[default]
    Host,
    /// Each comes from its registry, and is kept in a cache on disk.
    ///
    /// A debug build unpacks slowly. Fill the cache with an installed fake, or set `opt-level = 3`
    /// for your dependencies.
    Pull,
}
