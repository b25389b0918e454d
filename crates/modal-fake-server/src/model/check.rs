//! The values that Modal refuses.
//!
//! - A lifetime is 10 seconds to 24 hours. Any other is refused in Modal's words (Users).
//! - A sandbox has at most 10 tags (Users).
//! - An unknown cloud or region, or a bad CIDR, is `INVALID_ARGUMENT` (Tests).
//! - A command's arguments total at most 65,536 bytes (SDK, Tests).

use std::{collections::HashSet, net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;
use modal_proto::api::{self, probe::ProbeOneof, sandbox::OpenPortsOneof};
use tonic::Status;

use super::{Tags, Variables, memory};
use crate::ids::{self, Backend};

const MAX_NAME_LENGTH: usize = 64;
const TIMEOUT_SECS: RangeInclusive<u32> = 10..=24 * 60 * 60;
const MEMORY_MIB: RangeInclusive<u32> = 128..=344_064;
const MAX_TAGS: usize = 10;
const MAX_ARGV_BYTES: usize = 1 << 16;
const CLOUDS: [&str; 4] = ["auto", "aws", "gcp", "oci"];
/// How a region's name begins, in Modal's own naming and in that of the clouds.
const AREAS: [&str; 18] = [
    "us",
    "eu",
    "ap",
    "uk",
    "ca",
    "me",
    "sa",
    "af",
    "mx",
    "jp",
    "au",
    "il",
    "asia",
    "europe",
    "australia",
    "africa",
    "northamerica",
    "southamerica",
];

pub(crate) fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(problem())) }
}

pub(crate) fn name(kind: &str, name: &str) -> Result<(), Status> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    require(is_plain && (1..=MAX_NAME_LENGTH).contains(&name.len()) && !ids::is_app(name), || {
        format!(
            "Invalid {kind} name: '{name}'. Use 1 to {MAX_NAME_LENGTH} letters, digits, dashes, \
             periods and underscores, and not an App's id"
        )
    })
}

pub(crate) fn variables(variables: &Variables) -> Result<(), Status> {
    variables.iter().try_for_each(|(key, value)| {
        let is_word = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let starts_well = key.bytes().next().is_some_and(|byte| !byte.is_ascii_digit());
        require(is_word && starts_well, || format!("Invalid environment variable name: '{key}'"))?;
        require(!value.contains('\0'), || format!("The value of {key} holds a NUL byte"))
    })
}

pub(crate) fn argv(argv: &[String]) -> Result<(), Status> {
    let bytes: usize = argv.iter().map(String::len).sum();
    require(bytes <= MAX_ARGV_BYTES, || {
        format!("Total length of arguments is {bytes} bytes, and must not exceed {MAX_ARGV_BYTES}")
    })?;
    require(!argv.iter().any(|arg| arg.contains('\0')), || "An argument holds a NUL byte".into())
}

pub(crate) fn absolute(what: &str, path: &str) -> Result<(), Status> {
    require(path.starts_with('/'), || format!("{what} must be an absolute path, got: {path}"))
}

pub(crate) fn mount_point(path: &str) -> Result<(), Status> {
    absolute("A mount point", path)?;
    require(!path.trim_matches('/').is_empty(), || "Cannot mount on the root directory".into())
}

pub(crate) fn port(port: u32) -> Result<u16, Status> {
    let invalid = || Status::invalid_argument(format!("Invalid port: {port}"));
    u16::try_from(port).ok().filter(|&port| port > 0).ok_or_else(invalid)
}

pub(crate) fn cidr(text: &str) -> Result<IpNet, Status> {
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    parsed.map_err(|_| Status::invalid_argument(format!("Invalid CIDR: {text}")))
}

pub(crate) fn volume_mounts(mounts: &[api::VolumeMount]) -> Result<(), Status> {
    let mut paths = HashSet::new();
    for path in mounts.iter().map(|mount| &mount.mount_path) {
        mount_point(path)?;
        require(paths.insert(path), || format!("Two volumes are mounted at {path}"))?;
    }
    Ok(())
}

/// Checks what holds for a sidecar as for a sandbox.
pub(crate) fn container(definition: &api::Sandbox) -> Result<(), Status> {
    argv(&definition.entrypoint_args)?;
    if !definition.workdir().is_empty() {
        absolute("workdir", definition.workdir())?;
    }
    volume_mounts(&definition.volume_mounts)?;
    if !definition.cloud_bucket_mounts.is_empty() {
        return Err(Status::unimplemented("modal-fake-server does not mount cloud buckets"));
    }
    Ok(())
}

/// Checks the timeout of a sandbox or a Function.
pub(crate) fn timeout(secs: u32) -> Result<(), Status> {
    require(TIMEOUT_SECS.contains(&secs), || {
        let (least, most) = TIMEOUT_SECS.into_inner();
        format!("Timeout must be between {least}s and {most}s (inclusive).")
    })
}

pub(crate) fn tags(tags: &Tags) -> Result<(), Status> {
    require(tags.len() <= MAX_TAGS, || {
        format!("A Sandbox can have at most {MAX_TAGS} tags, got {}", tags.len())
    })
}

pub(crate) fn sandbox(definition: &api::Sandbox, backend: Backend) -> Result<(), Status> {
    timeout(definition.timeout_secs)?;
    memory::sidecar_reserve(definition)?;
    if !definition.name().is_empty() {
        name("Sandbox", definition.name())?;
    }
    placement(definition)?;
    resources(&definition.resources.clone().unwrap_or_default(), backend)?;
    for cidr in &definition.inbound_cidr_allowlist {
        self::cidr(cidr)?;
    }
    let mut ports = HashSet::new();
    for spec in open_ports(definition) {
        require(ports.insert(port(spec.port)?), || {
            format!("Port {} is declared twice", spec.port)
        })?;
    }
    match definition.readiness_probe.as_ref().and_then(|probe| probe.probe_oneof.as_ref()) {
        Some(ProbeOneof::TcpPort(number)) => port(*number).map(drop),
        Some(ProbeOneof::ExecCommand(command)) => {
            require(!command.argv.is_empty(), || "A readiness probe needs a command".into())
        }
        None => Ok(()),
    }
}

pub(crate) fn open_ports(definition: &api::Sandbox) -> &[api::PortSpec] {
    definition
        .open_ports_oneof
        .as_ref()
        .map_or(&[], |OpenPortsOneof::OpenPorts(specs)| &specs.ports)
}

fn placement(definition: &api::Sandbox) -> Result<(), Status> {
    let cloud = definition.cloud_provider_str.to_lowercase();
    require(cloud.is_empty() || CLOUDS.contains(&cloud.as_str()), || {
        format!("Invalid cloud provider: '{cloud}'. Use one of {}", CLOUDS.join(", "))
    })?;
    for region in definition.scheduler_placement.iter().flat_map(|placement| &placement.regions) {
        let area = region.split('-').next().unwrap_or_default();
        require(AREAS.contains(&area), || format!("Regions {region} are not supported"))?;
    }
    let runtime = definition.runtime();
    require(matches!(runtime, "" | "gvisor" | "vm"), || format!("Invalid runtime: '{runtime}'"))
}

fn resources(resources: &api::Resources, backend: Backend) -> Result<(), Status> {
    for (what, request, limit) in [
        ("CPU", resources.milli_cpu, resources.milli_cpu_max),
        ("memory", resources.memory_mb, resources.memory_mb_max),
    ] {
        require(limit == 0 || request <= limit, || {
            format!("The {what} limit is below the request")
        })?;
    }
    for mib in [resources.memory_mb, resources.memory_mb_max] {
        require(mib == 0 || MEMORY_MIB.contains(&mib), || {
            let (least, most) = MEMORY_MIB.into_inner();
            format!("Memory must be between {least} and {most} MiB, got {mib}")
        })?;
    }
    let has_gpu = resources.gpu_config.as_ref().is_some_and(|gpu| gpu.count > 0);
    require(!has_gpu || backend == Backend::V1, || "V2 sandboxes do not support GPUs".into())
}
