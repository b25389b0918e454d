//! What was being done when an error came.

use std::fmt;

/// What a caller had asked for, over however many calls. It displays as a lower-case word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A runtime's launch.
    Launch,
    /// The wait for room to run a sandbox.
    Scheduling,
    /// The wait for a readiness probe.
    WaitUntilReady,
    /// A search, a poll of a sandbox, or a check of its owner.
    Lookup,
    /// The end of a sandbox or a sidecar, up to its confirmation.
    Destroy,
    /// A runtime's sweep.
    Sweep,
    /// A command.
    Exec,
    /// The lookup of a command by its id.
    Attach,
    /// A poll of a command.
    Poll,
    /// The kill of a command.
    Kill,
    /// A read of a file.
    Read,
    /// A write of a file.
    Write,
    /// The listing of a directory.
    List,
    /// The description of a path.
    Stat,
    /// The creation of a directory.
    Create,
    /// The removal of a path.
    Remove,
    /// A watch on a path.
    Watch,
    /// The upload of a bundle or a directory.
    Upload,
    /// The download of a directory.
    Download,
    /// A download that the sandbox makes itself.
    Fetch,
    /// A snapshot.
    Snapshot,
    /// The mount of an image.
    MountImage,
    /// The unmount of an image.
    UnmountImage,
    /// A reload of volumes.
    ReloadVolumes,
    /// The lookup of tunnels.
    Tunnels,
    /// The request for a connect token.
    ConnectToken,
    /// A change of the outbound policy.
    SetOutboundPolicy,
    /// A search of events.
    Events,
    /// A search of the main process's log.
    MainLogs,
    /// The start of a sidecar.
    StartSidecar,
    /// The lookup of a sidecar by its name.
    SidecarNamed,
    /// The listing of sidecars.
    Sidecars,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Launch => "launch",
            Self::Scheduling => "scheduling",
            Self::WaitUntilReady => "wait_until_ready",
            Self::Lookup => "lookup",
            Self::Destroy => "destroy",
            Self::Sweep => "sweep",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::Poll => "poll",
            Self::Kill => "kill",
            Self::Read => "read",
            Self::Write => "write",
            Self::List => "list",
            Self::Stat => "stat",
            Self::Create => "create",
            Self::Remove => "remove",
            Self::Watch => "watch",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Fetch => "fetch",
            Self::Snapshot => "snapshot",
            Self::MountImage => "mount_image",
            Self::UnmountImage => "unmount_image",
            Self::ReloadVolumes => "reload_volumes",
            Self::Tunnels => "tunnels",
            Self::ConnectToken => "connect_token",
            Self::SetOutboundPolicy => "set_outbound_policy",
            Self::Events => "events",
            Self::MainLogs => "main_logs",
            Self::StartSidecar => "start_sidecar",
            Self::SidecarNamed => "sidecar_named",
            Self::Sidecars => "sidecars",
        })
    }
}
