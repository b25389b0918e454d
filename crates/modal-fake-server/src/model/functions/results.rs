//! The results that the server gives in place of a container's.

use modal_proto::api::{GenericResult, generic_result::GenericStatus};

use super::Definition;

pub(super) fn cancelled(reason: &str) -> GenericResult {
    new(GenericStatus::Terminated, reason.into())
}

pub(super) fn timeout(definition: &Definition) -> GenericResult {
    let (name, secs) = (definition.name(), definition.timeout().as_secs());
    new(GenericStatus::Timeout, format!("An input of {name} hit its timeout of {secs}s"))
}

pub(crate) fn startup_timeout(definition: &Definition) -> GenericResult {
    let (name, secs) = (definition.name(), definition.startup_timeout().as_secs());
    new(GenericStatus::Timeout, format!("A container of {name} hit its startup timeout of {secs}s"))
}

/// One that a caller on the input plane answers by trying again.
pub(super) fn lost(cause: &str) -> GenericResult {
    new(GenericStatus::InternalFailure, cause.into())
}

/// A failure of the container and not of the input's own code, which Python raises as `RemoteError`.
pub(crate) fn container_failure(cause: String) -> GenericResult {
    GenericResult { propagation_reason: cause.clone(), ..new(GenericStatus::Failure, cause) }
}

fn new(status: GenericStatus, exception: String) -> GenericResult {
    GenericResult { status: status.into(), exception, ..Default::default() }
}
