//! The settings that the fake records and does not enforce, each with what it tells the user.

use modal_proto::api;

use super::{functions::Definition, sandboxes::has_option};

pub(crate) const ENCRYPTION_KEY: &str =
    "snapshots are not encrypted here, so any key opens them, and so does none";

/// The notices for a sandbox's settings.
pub(crate) fn of_sandbox(definition: &api::Sandbox) -> impl Iterator<Item = &'static str> + use<> {
    let resources = definition.resources.clone().unwrap_or_default();
    let has_gpu = resources.gpu_config.is_some_and(|gpu| gpu.count > 0);
    let has_limit = resources.memory_mb_max > 0 || resources.milli_cpu_max > 0;
    let has_region = definition.scheduler_placement.iter().any(|it| !it.regions.is_empty());
    let wants_docker = has_option(definition, "enable_docker");
    [
        (
            has_gpu || !definition.ranked_gpus.is_empty(),
            "a sandbox asks for a GPU, and gets none here",
        ),
        (
            has_limit || resources.ephemeral_disk_mb > 0,
            "limits on a sandbox's CPU, memory and disk are not enforced here",
        ),
        (
            has_region || !definition.cloud_provider_str.is_empty(),
            "every sandbox runs on this machine, whatever its region or cloud",
        ),
        (
            definition.runtime() == "vm" || wants_docker,
            "a sandbox here is no virtual machine, and cannot run Docker",
        ),
        (
            definition.proxy_id.is_some(),
            "a sandbox's proxy has no effect here, and every name has one",
        ),
        (!definition.custom_domain.is_empty(), "tunnels here do not use a sandbox's custom domain"),
        (
            !definition.inbound_cidr_allowlist.is_empty(),
            "a sandbox's inbound allowlist is not enforced here",
        ),
        (
            definition.include_oidc_identity_token,
            "no service accepts the identity token of a sandbox here",
        ),
    ]
    .into_iter()
    .filter_map(|(applies, notice)| applies.then_some(notice))
}

/// The notices for a Function's settings.
pub(crate) fn of_function(definition: &Definition) -> impl Iterator<Item = &'static str> + use<> {
    let resources = definition.spec.resources.clone().unwrap_or_default();
    let has_limit = resources.memory_mb_max > 0 || resources.milli_cpu_max > 0;
    [
        (definition.gpu().is_some(), "a Function asks for a GPU, and gets none here"),
        (has_limit, "limits on a Function's CPU and memory are not enforced here"),
    ]
    .into_iter()
    .filter_map(|(applies, notice)| applies.then_some(notice))
}
