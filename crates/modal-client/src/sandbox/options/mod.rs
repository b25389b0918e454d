//! What a sandbox is created with, besides its lifetime.

mod optional;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, fmt, time::Duration};

use modal_proto::api;

use super::{Probe, docker, network::Network};
use crate::{
    Backend, Bucket, CREATE_TAG, Error, Image, Lifetime, Pty, Result, Secret, Tags, Volume, check,
    gpu::gpu_config, volume::VolumeMounts,
};

/// What Modal reserves when nothing is asked for. It reserves no less.
const DEFAULT_CORES: f64 = 0.125;
const DEFAULT_MEMORY_MIB: u32 = 128;
const DEFAULT_VM_MEMORY_MIB: u32 = 1024;
const MAX_MEMORY_MIB: u32 = 344_064;
const SIDECAR_RESERVE_OPTION: &str = "vm_sidecar_memory_reserve_mib";
/// Far above any machine, and small enough to be sent in thousandths.
const MAX_CORES: f64 = 1_000_000.0;

/// What a sandbox is created with. All of it is checked before any request.
///
/// ```
/// use modal_client::{Image, SandboxOptions};
///
/// let options = SandboxOptions::new()
///     .image(Image::from_registry("alpine:3"))
///     .tag("job", "42")
///     .cpu(2.0)
///     .memory_mib(4096);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct SandboxOptions {
    pub(crate) image: Image,
    pub(crate) name: Option<String>,
    pub(crate) tags: Tags,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) workdir: Option<String>,
    pub(crate) probe: Option<Probe>,
    pub(super) secrets: Vec<Secret>,
    pub(super) volumes: VolumeMounts,
    pub(super) buckets: Vec<(String, Bucket)>,
    pub(super) network: Network,
    command: Vec<String>,
    clears_entrypoint: bool,
    pty: Option<Pty>,
    idle_timeout: Option<Duration>,
    cpu: Option<f64>,
    cpu_limit: Option<f64>,
    memory_mib: Option<u32>,
    memory_limit_mib: Option<u32>,
    regions: Vec<String>,
    cloud: Option<String>,
    gpu: Option<String>,
    fallback_gpus: Vec<String>,
    vm: bool,
    pub(crate) docker: bool,
    identity_token: bool,
    verbose: bool,
    experimental: BTreeMap<String, String>,
}

impl SandboxOptions {
    /// Modal's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the image. Default: `python:3.13-slim`.
    pub fn image(mut self, image: Image) -> Self {
        self.image = image;
        self
    }

    /// Names the sandbox. No other running sandbox of the App can have the same name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds a tag. Modal allows 10, of which [`CREATE_TAG`] takes one, and a runtime's owner another.
    pub fn tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(name.into(), value.into());
        self
    }

    /// Sets a variable for every process in the sandbox.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets several variables.
    pub fn envs<K: Into<String>, V: Into<String>>(
        self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        vars.into_iter().fold(self, |options, (name, value)| options.env(name, value))
    }

    /// Sets the directory that processes start in, an absolute path.
    pub fn workdir(mut self, path: impl Into<String>) -> Self {
        self.workdir = Some(path.into());
        self
    }

    /// Replaces the image's `CMD`, so it follows the image's `ENTRYPOINT`, if there is one. The
    /// sandbox ends when this process does.
    pub fn command(mut self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = argv.into_iter().map(Into::into).collect();
        Self { clears_entrypoint: false, ..self }
    }

    /// Like [`command`](Self::command), but the main process is exactly `argv`. This suits a
    /// keep-alive in an unknown image, and adds a layer that clears the `ENTRYPOINT`.
    pub fn exact_command(self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { clears_entrypoint: true, ..self.command(argv) }
    }

    /// Ends the sandbox after this long with no command, input or tunnel connection.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// Reserves physical cores (one is two vCPUs), at least 0.125.
    pub fn cpu(mut self, cores: f64) -> Self {
        self.cpu = Some(cores);
        self
    }

    /// Caps the cores that it may use, at no less than the reservation.
    pub fn cpu_limit(mut self, cores: f64) -> Self {
        self.cpu_limit = Some(cores);
        self
    }

    /// Reserves memory, from 128 to 344,064 MiB. Default: 128 MiB, or 1 GiB for a [`vm`](Self::vm).
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.memory_mib = Some(mib);
        self
    }

    /// Caps the memory that it may use, at no less than the reservation.
    pub fn memory_limit_mib(mut self, mib: u32) -> Self {
        self.memory_limit_mib = Some(mib);
        self
    }

    /// Adds a region in which it may run.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.regions.push(region.into());
        self
    }

    /// Chooses the cloud, such as `aws`.
    pub fn cloud(mut self, cloud: impl Into<String>) -> Self {
        self.cloud = Some(cloud.into());
        self
    }

    /// Adds GPUs, such as `T4` or `A100:2`. Only the V1 backend has them, so it is used.
    pub fn gpu(mut self, gpu: impl Into<String>) -> Self {
        self.gpu = Some(gpu.into());
        self
    }

    /// Adds a choice for when the [`gpu`](Self::gpu), and each earlier choice, is not to be had.
    pub fn fallback_gpu(mut self, gpu: impl Into<String>) -> Self {
        self.fallback_gpus.push(gpu.into());
        self
    }

    /// Runs the sandbox in a virtual machine with a real kernel, which Docker needs.
    pub fn vm(mut self) -> Self {
        self.vm = true;
        self
    }

    /// Sets this much of a [`vm`](Self::vm)'s memory aside for sidecars, which cannot start in a VM
    /// without that. Each takes [its share](crate::SidecarOptions::memory_mib).
    pub fn sidecar_reserve_mib(self, mib: u32) -> Self {
        self.experimental_option(SIDECAR_RESERVE_OPTION, mib.to_string())
    }

    /// Makes it a [`vm`](Self::vm) whose main process is Docker's daemon, which the image must have,
    /// as [`Image::docker`] does.
    ///
    /// Each line that a container writes goes to the sandbox's stdout, after `[name] `. Docker keeps
    /// three files of 30 MB for each. A [`Runtime`](crate::Runtime)'s launch
    /// [waits for the daemon](crate::Sandbox::wait_for_docker) by itself.
    ///
    /// That wait takes up to 180 seconds, within the launch's own deadline. A container's lines can
    /// be missed if it is removed within moments of its start.
    ///
    /// This has not run against a real Docker engine. The tests use scripts in its place, and never
    /// build [`Image::docker`].
    pub fn docker(self) -> Self {
        Self { docker: true, ..self.vm() }
    }

    /// Adds a secret's variables. A later secret wins over an earlier, and `env` over all.
    pub fn secret(mut self, secret: Secret) -> Self {
        self.secrets.push(secret);
        self
    }

    /// Mounts a volume at this absolute path.
    pub fn volume(mut self, path: impl Into<String>, volume: Volume) -> Self {
        self.volumes.add(path.into(), volume);
        self
    }

    /// Mounts a cloud bucket at this absolute path.
    pub fn bucket(mut self, path: impl Into<String>, bucket: Bucket) -> Self {
        self.buckets.push((path.into(), bucket));
        self
    }

    /// Gives it an OIDC token, in `MODAL_IDENTITY_TOKEN`, with which to log in to other services.
    pub fn identity_token(self) -> Self {
        Self { identity_token: true, ..self }
    }

    /// Has Modal log the operations on it.
    pub fn verbose(self) -> Self {
        Self { verbose: true, ..self }
    }

    /// Sets what [`wait_until_ready`](crate::Sandbox::wait_until_ready) waits for. A
    /// [`Runtime`](crate::Runtime)'s launch waits for it by itself.
    pub fn readiness_probe(mut self, probe: Probe) -> Self {
        self.probe = Some(probe);
        self
    }

    /// Runs the main process on a terminal.
    pub fn pty(mut self, pty: Pty) -> Self {
        self.pty = Some(pty);
        self
    }

    /// Passes an option that Modal has not made stable, such as `enable_docker`, unchecked.
    pub fn experimental_option(
        mut self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        self.experimental.insert(name.into(), value.into());
        self
    }

    pub(super) fn backend(&self, configured: Backend) -> Result<Backend> {
        let backend = if self.gpu.is_some() { Backend::V1 } else { configured };
        if self.network.private && backend == Backend::V1 {
            let problem = "it needs the V2 backend, which a GPU or MODAL_SANDBOX_V2=0 rules out";
            return Err(Error::invalid("private_network", problem));
        }
        Ok(backend)
    }

    /// The image, with the layer that an exact command needs.
    pub(super) fn boot_image(&self) -> Cow<'_, Image> {
        if self.clears_entrypoint || self.docker {
            Cow::Owned(self.image.clone().entrypoint([""; 0]))
        } else {
            Cow::Borrowed(&self.image)
        }
    }

    /// The GPU, and then its fallbacks.
    pub(crate) fn gpu_choices(&self) -> impl Iterator<Item = &str> {
        self.gpu.iter().chain(&self.fallback_gpus).map(String::as_str)
    }

    pub(crate) fn has_volumes(&self) -> bool {
        !self.volumes.is_empty()
    }

    /// The cores and MiB that Modal reserves, and so bills at the least.
    pub(crate) fn reservation(&self) -> (f64, u32) {
        let default_mib = if self.is_vm() { DEFAULT_VM_MEMORY_MIB } else { DEFAULT_MEMORY_MIB };
        (self.cpu.unwrap_or(DEFAULT_CORES), self.memory_mib.unwrap_or(default_mib))
    }

    pub(super) fn has_room_for_sidecars(&self) -> bool {
        !self.is_vm() || self.experimental.contains_key(SIDECAR_RESERVE_OPTION)
    }

    /// Modal also knows a VM by an older, experimental option.
    fn is_vm(&self) -> bool {
        let is_on = |value: &String| value == "1" || value.eq_ignore_ascii_case("true");
        self.vm || self.experimental.get("vm_runtime").is_some_and(is_on)
    }

    pub(crate) fn check(&self, lifetime: Lifetime) -> Result<()> {
        if let Some(name) = &self.name {
            check::name("name", name)?;
        }
        if let Some(path) = &self.workdir {
            check::absolute("workdir", path)?;
        }
        self.regions.iter().try_for_each(|region| check::not_blank("region", region))?;
        if let Some(cloud) = &self.cloud {
            check::not_blank("cloud", cloud)?;
        }
        check_tags(&self.tags, &[CREATE_TAG])?;
        check::env(&self.env)?;
        check::argv(&self.command)?;
        self.image.check()?;
        self.secrets.iter().try_for_each(Secret::check)?;
        let mut taken = self.volumes.check()?;
        self.buckets.iter().try_for_each(|(path, bucket)| bucket.check(path, &mut taken))?;
        self.network.check()?;
        if let Some(probe) = &self.probe {
            probe.check()?;
        }
        self.backend(Backend::V2)?;
        gpu_config(self.gpu.as_deref())?;
        self.ranked_gpus()?;
        if self.docker && !self.command.is_empty() {
            let problem = "its daemon is the main process; run the command once the sandbox is up";
            return Err(Error::invalid("docker", problem));
        }
        if self.network.private && self.regions.len() != 1 {
            return Err(Error::invalid("private_network", "it needs exactly one region"));
        }
        if let Some(idle) = self.idle_timeout {
            check::positive("idle_timeout", idle)?;
            if idle > lifetime.into() {
                return Err(Error::invalid("idle_timeout", "it is longer than the lifetime"));
            }
        }
        self.check_resources()
    }

    fn check_resources(&self) -> Result<()> {
        let (cores, memory) = self.reservation();
        check::in_range("cpu", self.cpu, DEFAULT_CORES, MAX_CORES)?;
        check::in_range("cpu_limit", self.cpu_limit, cores, MAX_CORES)?;
        check::in_range("memory_mib", self.memory_mib, DEFAULT_MEMORY_MIB, MAX_MEMORY_MIB)?;
        check::in_range("memory_limit_mib", self.memory_limit_mib, memory, MAX_MEMORY_MIB)?;
        let Some(reserve) = self.experimental.get(SIDECAR_RESERVE_OPTION) else { return Ok(()) };
        if !reserve.parse().is_ok_and(|reserve: u32| (1..memory).contains(&reserve)) {
            let problem = format!(
                "{reserve} is not above zero and below the {memory} MiB of memory_mib, of which it is a part"
            );
            return Err(Error::invalid("sidecar_reserve_mib", problem));
        }
        Ok(())
    }

    fn ranked_gpus(&self) -> Result<Vec<api::GpuConfig>> {
        match (&self.gpu, &self.fallback_gpus[..]) {
            (_, []) => Ok(Vec::new()),
            (None, _) => Err(Error::invalid("gpu", "fallback_gpu needs a first choice; add gpu")),
            (Some(first), rest) => {
                [first].into_iter().chain(rest).map(|gpu| gpu_config(Some(gpu))).collect()
            }
        }
    }

    /// All of the definition that needs no lookup.
    pub(super) fn definition(&self, lifetime: Lifetime) -> api::Sandbox {
        let milli = |cores: Option<f64>| (cores.unwrap_or_default() * 1000.0).round() as u32;
        api::Sandbox {
            entrypoint_args: if self.docker {
                docker::main_process()
            } else {
                self.command.clone()
            },
            timeout_secs: lifetime.as_secs(),
            idle_timeout_secs: self.idle_timeout.map(check::whole_secs),
            name: self.name.clone(),
            workdir: self.workdir.clone(),
            resources: Some(api::Resources {
                milli_cpu: milli(self.cpu),
                milli_cpu_max: milli(self.cpu_limit),
                memory_mb: self.memory_mib.unwrap_or_default(),
                memory_mb_max: self.memory_limit_mib.unwrap_or_default(),
                gpu_config: gpu_config(self.gpu.as_deref()).ok(),
                ..Default::default()
            }),
            scheduler_placement: (!self.regions.is_empty())
                .then(|| api::SchedulerPlacement { regions: self.regions.clone() }),
            cloud_provider_str: self.cloud.clone().unwrap_or_default(),
            runtime: self.vm.then(|| "vm".into()),
            readiness_probe: self.probe.as_ref().map(Probe::to_wire),
            pty_info: self.pty.as_ref().map(Pty::to_wire),
            ranked_gpus: self.ranked_gpus().unwrap_or_default(),
            include_oidc_identity_token: self.identity_token,
            oidc_subject_version: api::OidcSubjectVersion::V2.into(),
            verbose: self.verbose,
            experimental_options_v2: self.experimental.clone(),
            ..self.network.definition()
        }
    }
}

/// Leaves out the variables' values, which may be secret.
impl fmt::Debug for SandboxOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SandboxOptions")
            .field("image", &self.image)
            .field("name", &self.name)
            .field("tags", &self.tags)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}

pub(super) fn check_tags(tags: &Tags, reserved: &[&str]) -> Result<()> {
    check::tag_count("tags", tags.len(), reserved)?;
    if tags.contains_key(CREATE_TAG) {
        return Err(Error::invalid("tag", format!("`{CREATE_TAG}` is reserved; use another name")));
    }
    tags.keys().try_for_each(|name| check::not_blank("tag", name))
}
