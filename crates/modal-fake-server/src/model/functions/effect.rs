//! What the model asks of whoever runs the containers.

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Effect {
    Start {
        task_id: String,
    },
    Stop {
        task_id: String,
        how: Stop,
    },
    /// Something has changed for the call or the container with this id.
    Wake {
        id: String,
    },
    /// The last input of an App whose client has left is done.
    AppDone {
        app_id: String,
    },
}

/// How a container is ended, from the gentlest way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stop {
    /// It is told to exit when it next asks for an input.
    Dismiss,
    /// SIGINT, which ends its inputs and runs its exit hooks.
    Interrupt,
    Kill,
}
