//! One container of a Function, from the model's wish for it to its end.
//!
//! - A container gets the arguments that Modal's entrypoint reads (SDK).
//! - It is known by its socket, and sends no token (SDK, Users).
//! - Its paths are `/run/modal.sock`, `/pkg` and `/__modal/deps` (SDK, Users).
//! - Its exit hooks have 30 seconds (Docs).

use std::{
    fs::{self, File, Permissions},
    future::pending,
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use futures_util::future::OptionFuture;
use modal_proto::api::{self, FileDescriptor};
use rustix::process::Signal;
use tokio::{net::UnixListener, time::sleep};
use tonic::Status;

use super::{ContainerConnection, Handle, Scheduler, arguments, build::BuildSite, sdk::Sdk};
use crate::{
    error::failed,
    executor::Bind,
    image::Image,
    model::{
        Ending, Owner, Variables,
        functions::{Definition, Failure, Stop, container_failure, startup_timeout},
    },
    network::{BUNDLE, NetworkSpec},
    output::Origin,
    runner::{GuestNetwork, GuestSpec, MAIN, Task, TaskSpec},
    storage::{Mount, VolumeMount},
    store::Directory,
    workspace::Workspace,
};

const COMMAND: [&str; 4] = ["python", "-u", "-m", "modal._container_entrypoint"];
/// Where Modal puts these.
const ARGUMENTS_PATH: &str = "/__modal/.container-arguments/data.bin";
const SOCKET_PATH: &str = "/run/modal.sock";
const SOURCE_DIRECTORY: &str = "/root";
/// Their names on the host, in the container's own directory.
const ARGUMENTS_FILE: &str = "arguments";
const SOCKET_FILE: &str = "socket";
/// How long exit hooks may run. It is real time, since they do real work.
const EXIT_GRACE: Duration = Duration::from_secs(30);
/// Out of descriptors, `accept` would fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// What a container is for.
struct Assignment {
    task_id: String,
    function_id: String,
    /// The Function that a variant was made from, whose logs it shares.
    owner: Owner,
    app_id: String,
    definition: Arc<Definition>,
    /// Set for the container of `run_function`.
    build: Option<Arc<BuildSite>>,
}

/// What must be ready on the host before a container starts.
pub(super) struct Supplies {
    pub image: Arc<Image>,
    pub mounts: Vec<Arc<Mount>>,
    pub volumes: Vec<VolumeMount>,
    pub binds: Vec<Bind>,
    listener: UnixListener,
    /// These hold what the binds show.
    _sources: (Arc<Sdk>, Arc<Directory>),
}

impl Scheduler {
    pub(super) async fn run_container(self: Arc<Self>, task_id: String, handle: Arc<Handle>) {
        if let Ok(assignment) = self.assignment(&task_id) {
            let cause = self.run_to_its_end(&assignment, &handle).await;
            // Under the lock, so that the line is in the log before any caller hears of the end.
            self.update(|functions| {
                if let Some(text) = functions.container_ended(&task_id, cause) {
                    self.log(&assignment, &text);
                }
            });
            self.parts.runner.remove(&task_id);
        }
        self.containers.lock().remove(&task_id);
        handle.ended.set(());
    }

    fn assignment(&self, task_id: &str) -> Result<Assignment, Status> {
        let functions = &self.parts.workspace.lock().model.functions;
        let (container, function_id) = functions.container(task_id)?;
        let build = self.builds.lock().get(function_id).cloned();
        let owner = if build.is_some() { Owner::Build } else { Owner::Function };
        Ok(Assignment {
            build,
            task_id: task_id.into(),
            function_id: function_id.into(),
            owner: owner(functions.base_id(function_id).into()),
            app_id: functions.app_id(function_id)?.into(),
            definition: container.definition.clone(),
        })
    }

    /// Returns how it ended, as a sentence.
    async fn run_to_its_end(self: &Arc<Self>, assignment: &Assignment, handle: &Handle) -> String {
        let Assignment { task_id, definition, .. } = assignment;
        if let Some(methods) = self.scripted.of(&definition.id) {
            return self.run_scripted(task_id, definition, &methods, handle).await;
        }
        let mut stops = handle.stop.subscribe();
        let supplies = tokio::select! {
            supplies = self.supplies(assignment) => supplies,
            _ = stops.wait_for(Option::is_some) => return String::new(),
        };
        let added = supplies.and_then(|it| Ok((self.add_task(assignment, &it)?, it)));
        let (task, supplies) = match added {
            Ok(added) => added,
            Err(status) => {
                self.give_up(assignment, container_failure(status.message().into()));
                return status.message().into();
            }
        };
        task.start().await;
        let follow_build = OptionFuture::from(assignment.build.as_ref().map(|it| it.follow(&task)));
        let attend = async {
            tokio::select! {
                ending = task.end.wait() => ending,
                ending = obey(&task, handle, &assignment.definition) => ending,
                ending = self.await_server(&assignment.definition, &task, handle) => ending,
                ending = self.take_connections(assignment, &supplies.listener) => ending,
                ending = self.await_hello(assignment) => ending,
            }
        };
        describe(&tokio::join!(attend, follow_build).0)
    }

    async fn supplies(&self, assignment: &Assignment) -> Result<Supplies, Status> {
        let Assignment { task_id, function_id, definition, .. } = assignment;
        let spec = &definition.spec;
        let (image, mounts, volumes, arguments) = {
            let workspace = self.parts.workspace.lock();
            (
                workspace.image(&spec.image_id, self.parts.clock.now())?,
                spec.mount_ids.iter().map(|id| workspace.mount(id)).collect::<Result<_, _>>()?,
                workspace.volume_mounts(&spec.volume_mounts)?,
                arguments::encode(&workspace.model, task_id, function_id, definition)?,
            )
        };
        let sdk = self.parts.sdks.for_image(&definition.author, &spec.image_id, &image).await?;
        let directory = self.parts.store.directory().map_err(failed)?;
        fs::write(directory.path.join(ARGUMENTS_FILE), arguments).map_err(failed)?;
        let listener = listen(&directory.path).map_err(failed)?;
        let own =
            [(ARGUMENTS_FILE, ARGUMENTS_PATH), (SOCKET_FILE, SOCKET_PATH)].map(|(name, target)| {
                Bind { source: directory.path.join(name), target: target.into(), read_only: true }
            });
        let binds = sdk.binds().into_iter().chain(own).collect();
        let mut supplies =
            Supplies { image, mounts, volumes, binds, listener, _sources: (sdk, directory) };
        if spec.is_builder_function {
            self.stage(&mut supplies).await.map_err(failed)?;
        }
        Ok(supplies)
    }

    /// Under the workspace's lock, so that a reset cannot miss the task.
    fn add_task(&self, assignment: &Assignment, supplies: &Supplies) -> Result<Arc<Task>, Status> {
        let workspace = self.parts.workspace.lock();
        let environment = workspace.model.live_app(&assignment.app_id)?.environment.clone();
        let site = assignment.build.clone();
        Ok(self.parts.runner.add(TaskSpec {
            id: assignment.task_id.clone(),
            owner: assignment.owner.clone(),
            app_id: assignment.app_id.clone(),
            main: self.guest(&workspace, assignment, supplies, &environment)?,
            environment,
            lifetime: None,
            idle_timeout: None,
            readiness_probe: None,
            on_end: Box::new(move |end| {
                if let Some(site) = site {
                    site.keep_changes(end);
                }
            }),
        }))
    }

    fn guest(
        &self,
        workspace: &Workspace,
        assignment: &Assignment,
        Supplies { image, mounts, volumes, binds, .. }: &Supplies,
        environment: &str,
    ) -> Result<GuestSpec, Status> {
        let spec = &assignment.definition.spec;
        let mut env = workspace.model.variables(&spec.secret_ids, &Variables::new(), &[])?;
        let own_path = env.get("PYTHONPATH").or(image.config.env.get("PYTHONPATH"));
        let python_path = [format!("{}/", Sdk::PACKAGE_PATH), format!("{SOURCE_DIRECTORY}/")];
        let python_path: Vec<_> = python_path.into_iter().chain(own_path.cloned()).collect();
        let given = [
            ("PYTHONPATH", python_path.join(":")),
            ("MODAL_CONTAINER_ARGUMENTS_PATH", ARGUMENTS_PATH.into()),
            ("MODAL_SERVER_URL", format!("unix:{SOCKET_PATH}")),
            ("MODAL_IS_REMOTE", "1".into()),
            ("MODAL_TASK_ID", assignment.task_id.clone()),
            ("MODAL_IMAGE_ID", spec.image_id.clone()),
            ("MODAL_ENVIRONMENT", environment.into()),
            ("MODAL_CLOUD_PROVIDER", "CLOUD_PROVIDER_UNSPECIFIED".into()),
            ("MODAL_REGION", "local".into()),
            // A network without a TUN device names a proxy, which the SDK has no package to use.
            ("MODAL_DISABLE_API_PROXY", "1".into()),
            // For the router of a sandbox. Newer SDKs ignore `SSL_CERT_FILE`.
            ("MODAL_EXTRA_CA_CERT_FILE", BUNDLE.into()),
        ];
        env.extend(given.map(|(name, value)| (name.into(), value)));
        Ok(GuestSpec {
            name: MAIN.into(),
            image: image.clone(),
            args: COMMAND.map(String::from).into(),
            env,
            workdir: image.config.workdir.is_empty().then(|| SOURCE_DIRECTORY.into()),
            terminal: None,
            mounts: mounts.clone(),
            volumes: volumes.clone(),
            binds: binds.clone(),
            network: GuestNetwork::Own(self.parts.gateway.create(network(&assignment.definition)?)),
        })
    }

    async fn take_connections(&self, assignment: &Assignment, listener: &UnixListener) -> Ending {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            let (task_id, is_restricted) =
                (assignment.task_id.clone(), assignment.definition.spec.untrusted);
            let _ = self.connections.send(ContainerConnection { stream, task_id, is_restricted });
        }
    }

    /// The model times a start from Python's hello. This is for an `ENTRYPOINT` that never runs it.
    async fn await_hello(self: &Arc<Self>, assignment: &Assignment) -> Ending {
        sleep(assignment.definition.startup_timeout().max(EXIT_GRACE)).await;
        let is_silent = self.update(|functions| {
            functions.container(&assignment.task_id).is_ok_and(|it| it.0.is_silent())
        });
        if is_silent {
            self.give_up(assignment, startup_timeout(&assignment.definition));
        }
        pending().await
    }

    fn give_up(self: &Arc<Self>, assignment: &Assignment, result: api::GenericResult) {
        let failure = Some(Failure::CannotStart(result));
        self.update(|functions| functions.stop_container(&assignment.task_id, Stop::Kill, failure));
    }

    fn log(&self, assignment: &Assignment, text: &str) {
        let origin = Origin {
            task_id: assignment.task_id.clone(),
            owner: assignment.owner.clone(),
            stream: FileDescriptor::Info,
        };
        let line = format!("{}: {text}\n", assignment.definition.name());
        self.parts.runner.logs.of_app(&assignment.app_id).writer(origin).write(line.as_bytes());
    }
}

/// Ends the task as the model says, and by force once its exit hooks have had their time.
async fn obey(task: &Task, handle: &Handle, definition: &Definition) -> Ending {
    let (mut stops, mut kills) = (handle.stop.subscribe(), handle.stop.subscribe());
    let gently = async {
        drop(stops.wait_for(Option::is_some).await);
        let interrupt = async {
            // A Server asks for no inputs, so it is dismissed by a signal.
            if definition.spec.is_server && *stops.borrow() == Some(Stop::Dismiss) {
                task.main.entrypoint.signal(Signal::TERM.as_raw());
            }
            drop(stops.wait_for(|how| *how == Some(Stop::Interrupt)).await);
            task.main.entrypoint.signal(Signal::INT.as_raw());
            pending::<()>().await;
        };
        let _ = tokio::time::timeout(EXIT_GRACE, interrupt).await;
    };
    tokio::select! {
        () = gently => {}
        _ = async { kills.wait_for(|how| *how == Some(Stop::Kill)).await.is_ok() } => {}
    }
    task.stop(Ending::Terminated).await;
    task.end.wait().await
}

/// Blobs and sandboxes are reached through the server, even where the network is blocked.
fn network(definition: &Definition) -> Result<NetworkSpec, Status> {
    let (spec, needs_eth0) = (&definition.spec, definition.has_web_server());
    let network = match &spec.network_access {
        _ if spec.block_network => NetworkSpec::blocked(),
        Some(access) => NetworkSpec::from_access(access)?,
        None => NetworkSpec::default(),
    };
    Ok(NetworkSpec { always_reaches_server: true, needs_eth0, ..network })
}

/// The store's directory is private, so no other user of the host can reach the socket.
fn listen(directory: &Path) -> io::Result<UnixListener> {
    // A socket's address has room for only a short path.
    let open = File::open(directory)?;
    let path = format!("/proc/self/fd/{}/{SOCKET_FILE}", open.as_raw_fd());
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666)).map(|()| listener)
}

fn describe(ending: &Ending) -> String {
    match ending {
        Ending::Exited(exit) => format!("the container {exit}"),
        Ending::FailedToStart(cause) => cause.clone(),
        _ => "the container was terminated".into(),
    }
}
