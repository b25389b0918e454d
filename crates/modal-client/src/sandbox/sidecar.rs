//! Sidecars: further containers in a sandbox.

use std::{ops::Deref, time::Duration};

use modal_proto::{
    api,
    router::{
        TaskContainerGetRequest, TaskContainerInfo, TaskContainerListRequest,
        TaskContainerTerminateRequest, TaskContainerWaitRequest,
    },
};

use super::{Lifetime, OutboundPolicy, Sandbox, SandboxOptions};
use crate::{
    Container, Error, Image, Operation, Pty, Result, SandboxEnd, Secret, Volume, check,
    error::required,
    handle::{WAIT_HOLD, until_ended},
    secret,
    transport::rpc,
};

/// What Modal calls a sandbox's own container.
const MAIN: &str = "main";

/// What a sidecar is started with. Each method means the same as that of [`SandboxOptions`].
///
/// A sidecar with no outbound limits of its own gets those that its sandbox has at that moment. In
/// Modal's SDKs, its network is open by default instead. A sidecar takes nothing else from its
/// sandbox, not even HTTPS routes.
#[derive(Debug, Clone)]
#[must_use]
pub struct SidecarOptions {
    options: SandboxOptions,
    has_own_network: bool,
    memory_mib: Option<u32>,
}

impl SidecarOptions {
    /// Takes an image that exists: a snapshot, one by id or name, or what [`Image::build`] returns.
    pub fn new(image: Image) -> Self {
        Self {
            options: SandboxOptions::new().image(image),
            has_own_network: false,
            memory_mib: None,
        }
    }

    /// Replaces the image's `CMD`. The sidecar ends when this process does.
    pub fn command(self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { options: self.options.command(argv), ..self }
    }

    /// Sets a variable.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { options: self.options.env(name, value), ..self }
    }

    /// Adds a secret's variables, which the sandbox's other containers do not see.
    pub fn secret(self, secret: Secret) -> Self {
        Self { options: self.options.secret(secret), ..self }
    }

    /// Sets several variables.
    pub fn envs<K: Into<String>, V: Into<String>>(
        self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        Self { options: self.options.envs(vars), ..self }
    }

    /// Adds several secrets, in order.
    pub fn secrets(self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self { options: self.options.secrets(secrets), ..self }
    }

    /// Sets the directory that processes start in.
    pub fn workdir(self, path: impl Into<String>) -> Self {
        Self { options: self.options.workdir(path), ..self }
    }

    /// Mounts a volume.
    pub fn volume(self, path: impl Into<String>, volume: Volume) -> Self {
        Self { options: self.options.volume(path, volume), ..self }
    }

    /// Runs its process on a terminal.
    pub fn pty(self, pty: Pty) -> Self {
        Self { options: self.options.pty(pty), ..self }
    }

    /// In a VM, takes this much of the [reserve](SandboxOptions::sidecar_reserve_mib) until it ends.
    /// Default: all that is left. Any other sandbox ignores this.
    pub fn memory_mib(self, mib: u32) -> Self {
        Self { memory_mib: Some(mib), ..self }
    }

    /// Lets out only what is allowed, and allows these ranges.
    pub fn allow_cidrs(self, cidrs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { options: self.options.allow_cidrs(cidrs), has_own_network: true, ..self }
    }

    /// Lets out only what is allowed, and allows these domains.
    pub fn allow_domains(self, domains: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { options: self.options.allow_domains(domains), has_own_network: true, ..self }
    }

    /// Lets everything out, whatever the sandbox may reach. That is the default of Modal's SDKs.
    pub fn open_network(mut self) -> Self {
        self.options.network.set_outbound(OutboundPolicy::open());
        Self { has_own_network: true, ..self }
    }

    fn beside(mut self, sandbox: &Sandbox) -> Result<SandboxOptions> {
        check::in_range("memory_mib", self.memory_mib, 1, u32::MAX)?;
        if sandbox.known.lock().refuses_sidecars {
            let problem = "a VM has no memory for one; create it with sidecar_reserve_mib";
            return Err(Error::invalid("sidecar", problem));
        }
        if self.has_own_network {
            return Ok(self.options);
        }
        let Some(policy) = sandbox.known.lock().outbound.clone() else {
            let problem = "this handle did not create the sandbox, so it does not know its network \
                limits; give the sidecar allow_cidrs, allow_domains or open_network";
            return Err(Error::invalid("sidecar", problem));
        };
        self.options.network.set_outbound(policy.without_routes());
        Ok(self.options)
    }
}

/// A container beside a sandbox's main one, with files of its own. It ends with the sandbox at the
/// latest. Modal calls sidecars experimental.
///
/// It dereferences to its [`Container`], which runs commands and holds files. Tunnels, logs and the
/// main process belong to the [`Sandbox`].
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |app: modal_client::App, sandbox: modal_client::Sandbox, _| {
/// use modal_client::{Image, SandboxEnd, SidecarOptions};
///
/// let image = Image::from_registry("alpine:3").build(&app).await?;
/// let options = SidecarOptions::new(image).command(["sleep", "600"]).env("ROLE", "vault");
/// let vault = sandbox.start_sidecar("vault", options).await?;
/// assert_eq!(vault.script("echo $ROLE").output().await?.stdout, "vault\n");
/// assert_eq!(vault.destroy().await?, SandboxEnd::Terminated);
/// # Ok(()) });
/// ```
///
/// A sidecar cannot answer for its sandbox:
///
/// ```compile_fail,E0599
/// # fn example(sidecar: modal_client::Sidecar) {
/// sidecar.main_stdout();
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Sidecar {
    container: Container,
    name: String,
}

impl Sandbox {
    /// Starts a sidecar in the sandbox. No other running one may have the name.
    ///
    /// Modal does not tell a sandbox's network limits, so a handle that was looked up needs options
    /// that state the sidecar's.
    pub async fn start_sidecar(&self, name: &str, options: SidecarOptions) -> Result<Sidecar> {
        let share = |memory_mb| api::Resources { memory_mb, ..Default::default() };
        let resources = options.memory_mib.map(share);
        let (options, session) = (options.beside(self)?, &self.handle.session);
        check_name(name)?;
        options.check(Lifetime::MAX)?;
        let start = async {
            let (image_id, sources, volume_mounts) = tokio::try_join!(
                options.image.existing_id(session),
                secret::sources(session, &options.secrets, &options.env),
                options.volumes.resolve(session),
            )?;
            let api::Sandbox {
                entrypoint_args,
                workdir,
                network_access,
                pty_info,
                oidc_subject_version,
                ..
            } = options.definition(Lifetime::MAX);
            let definition = api::Sandbox {
                entrypoint_args,
                workdir,
                network_access,
                pty_info,
                oidc_subject_version,
                resources,
                image_id,
                volume_mounts,
                secret_ids: secret::named_ids(&sources),
                ..Default::default()
            };
            self.handle.create_sidecar(name, definition, sources).await
        };
        self.with_id(self.within_exec_timeout(Operation::StartSidecar, start).await?, name.into())
    }

    /// The sandbox's running sidecar with this name.
    pub async fn sidecar_named(&self, name: &str) -> Result<Sidecar> {
        self.find_sidecar(name, false).await
    }

    /// The sidecar that had this name last, whether it runs or has ended.
    pub async fn latest_sidecar_named(&self, name: &str) -> Result<Sidecar> {
        self.find_sidecar(name, true).await
    }

    /// The sandbox's running sidecars.
    pub async fn sidecars(&self) -> Result<Vec<Sidecar>> {
        self.list_sidecars(false).await
    }

    /// The sandbox's sidecars, with those that have ended.
    pub async fn all_sidecars(&self) -> Result<Vec<Sidecar>> {
        self.list_sidecars(true).await
    }

    async fn find_sidecar(&self, name: &str, include_terminated: bool) -> Result<Sidecar> {
        check_name(name)?;
        let call = self.handle.router().call(rpc!(router.task_container_get), |task_id| {
            TaskContainerGetRequest { task_id, container_name: name.into(), include_terminated }
        });
        let found = self.within_exec_timeout(Operation::SidecarNamed, call).await?.container;
        self.with_id(found.unwrap_or_default().container_id, name.into())
    }

    async fn list_sidecars(&self, include_terminated: bool) -> Result<Vec<Sidecar>> {
        let call = self.handle.router().call(rpc!(router.task_container_list), |task_id| {
            TaskContainerListRequest { task_id, include_terminated }
        });
        let rows =
            self.within_exec_timeout(Operation::Sidecars, call).await?.containers.into_iter();
        let sidecar = |row: TaskContainerInfo| self.with_id(row.container_id, row.container_name);
        rows.filter(|row| row.container_name != MAIN).map(sidecar).collect()
    }

    /// An empty id would stand for the main container.
    fn with_id(&self, id: String, name: String) -> Result<Sidecar> {
        let container =
            Container { container_id: required(id, "container id")?, ..self.main.clone() };
        Ok(Sidecar { container, name })
    }
}

impl Sidecar {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.container_id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it ended, or `None` while it runs.
    pub async fn poll(&self) -> Result<Option<SandboxEnd>> {
        self.end_within(Duration::ZERO).await
    }

    /// Waits for it to end.
    pub async fn wait(&self) -> Result<SandboxEnd> {
        until_ended(|| self.end_within(WAIT_HOLD)).await
    }

    /// Ends it, and returns once it has ended. The sandbox runs on.
    pub async fn destroy(&self) -> Result<SandboxEnd> {
        let terminate =
            self.handle.router().call(rpc!(router.task_container_terminate), |task_id| {
                TaskContainerTerminateRequest { task_id, container_id: self.id().into() }
            });
        let both = async { tokio::try_join!(terminate, self.wait()) };
        match self.within_exec_timeout(Operation::Destroy, both).await {
            Err(Error::SandboxGone { end, .. }) => Ok(end),
            result => Ok(result?.1),
        }
    }

    async fn end_within(&self, hold: Duration) -> Result<Option<SandboxEnd>> {
        let router = self.handle.router().held_for(hold);
        let call = router.call(rpc!(router.task_container_wait), |task_id| {
            let timeout = hold.as_secs_f32();
            TaskContainerWaitRequest { task_id, container_id: self.id().into(), timeout }
        });
        match call.await {
            Err(Error::SandboxGone { end, .. }) => Ok(Some(end)),
            reply => Ok(SandboxEnd::from_result(reply?.result)),
        }
    }
}

impl AsRef<Container> for Sidecar {
    fn as_ref(&self) -> &Container {
        self
    }
}

impl Deref for Sidecar {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.container
    }
}

fn check_name(name: &str) -> Result<()> {
    if name == MAIN {
        return Err(Error::invalid(
            "sidecar",
            "`main` is the sandbox's own container; use another name",
        ));
    }
    check::name("sidecar", name)
}
