//! A sandbox's memory, and the part of a VM's that is set aside for sidecars.
//!
//! - Memory is 128 to 344,064 MiB, and a VM's default is 1 GiB (Users).
//! - A VM's sidecars need a reserve. Each takes its share, or all that is left, until it ends
//!   (SDK, Docs).
//! - One version of Modal's guide wants 1,024 MiB left beside the reserve, and another wants an
//!   equal memory request and limit (Docs). The fake asks for neither.

use modal_proto::api;
use tonic::Status;

use super::check::require;

const DEFAULT_MIB: u32 = 128;
const DEFAULT_VM_MIB: u32 = 1024;
const RESERVE_OPTION: &str = "vm_sidecar_memory_reserve_mib";

/// What a sidecar asks of its VM's reserve, in MiB.
pub(crate) struct ShareRequest {
    reserve: u32,
    asked: Option<u32>,
}

impl ShareRequest {
    /// `None` outside a VM, where sidecars share the sandbox's memory freely.
    pub fn new(sandbox: &api::Sandbox, sidecar: &api::Sandbox) -> Result<Option<Self>, Status> {
        if !is_vm(sandbox) {
            return Ok(None);
        }
        let reserve = sidecar_reserve(sandbox)?.ok_or_else(|| {
            let problem = format!("A VM's sidecars need the experimental option {RESERVE_OPTION}");
            Status::failed_precondition(problem)
        })?;
        let asked = sidecar.resources.as_ref().map(|it| it.memory_mb).filter(|&mib| mib > 0);
        Ok(Some(Self { reserve, asked }))
    }

    /// The share that it gets, where running sidecars have `taken` so much.
    pub fn grant(&self, taken: u32) -> Result<u32, Status> {
        let left = self.reserve.saturating_sub(taken);
        let share = self.asked.unwrap_or(left);
        if (1..=left).contains(&share) {
            return Ok(share);
        }
        Err(Status::failed_precondition(format!(
            "Only {left} MiB of the sidecar memory reserve of {} MiB are left",
            self.reserve
        )))
    }
}

/// The memory that Modal reserves for the sandbox.
pub(crate) fn reserved_mib(definition: &api::Sandbox) -> u32 {
    match definition.resources.as_ref().map_or(0, |resources| resources.memory_mb) {
        0 if is_vm(definition) => DEFAULT_VM_MIB,
        0 => DEFAULT_MIB,
        mib => mib,
    }
}

pub(super) fn sidecar_reserve(definition: &api::Sandbox) -> Result<Option<u32>, Status> {
    let Some(text) = definition.experimental_options_v2.get(RESERVE_OPTION) else {
        return Ok(None);
    };
    let (reserve, memory) = (text.parse().unwrap_or(0), reserved_mib(definition));
    require((1..memory).contains(&reserve), || {
        format!("{RESERVE_OPTION} must be a part of the Sandbox's {memory} MiB, got {text}")
    })?;
    Ok(Some(reserve))
}

fn is_vm(definition: &api::Sandbox) -> bool {
    let option = definition.experimental_options_v2.get("vm_runtime");
    definition.runtime() == "vm"
        || definition.experimental_options.get("vm_runtime") == Some(&true)
        || option.is_some_and(|it| matches!(&**it, "1" | "true" | "True"))
}
