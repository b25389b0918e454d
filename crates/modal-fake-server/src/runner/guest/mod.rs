//! A task's main container, or one of its sidecars.
//!
//! Its namespaces are made when they are first needed, so a sandbox that runs nothing costs nothing.

mod file_tool;
mod files;
pub(crate) mod handles;
mod volumes;

use std::{collections::HashMap, io, sync::Arc};

pub(crate) use files::copy_in;
use modal_proto::api::PtyInfo;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Exec, Host, Launch, Output, exec::Pending, playback, process};
use crate::{
    Commands, Script,
    error::{check_descriptors, failed},
    executor::{Bind, Container, Program, Spawn, Stdio, Tree, View},
    ids,
    image::{Config, Image},
    latch::Latch,
    model::{Ending, Variables},
    network::Network,
    output::LogWriter,
    storage::{AttachedVolume, Mount, VolumeMount},
};

/// The name of the container that is not a sidecar.
pub(crate) const MAIN: &str = "main";
const FILE_TOOL: &str = "/__modal/.bin/modal-sandbox-fs-tools";
/// The `CMD` of Modal's stock images, which does nothing and outlasts any sandbox.
const STOCK_COMMAND: [&str; 2] = ["sleep", "172800"];

pub(crate) struct GuestSpec {
    pub name: String,
    pub image: Arc<Image>,
    /// The arguments that replace the image's `CMD`, unless there are none.
    pub args: Vec<String>,
    pub env: Variables,
    pub workdir: Option<String>,
    pub terminal: Option<PtyInfo>,
    pub mounts: Vec<Arc<Mount>>,
    pub volumes: Vec<VolumeMount>,
    pub binds: Vec<Bind>,
    pub network: GuestNetwork,
}

#[derive(Debug, Clone)]
pub(crate) enum GuestNetwork {
    Own(Arc<Network>),
    /// The network of a task's main container.
    Of(Arc<Guest>),
}

pub(crate) struct Guest {
    pub id: String,
    pub name: String,
    /// The main process: the image's `ENTRYPOINT` with its arguments.
    pub entrypoint: Arc<Exec>,
    /// Why it ended. It is set once its processes have ended and its volumes are committed.
    pub end: Latch<Ending>,
    network: GuestNetwork,
    /// The image's own settings.
    pub config: Config,
    env: Variables,
    pub workdir: String,
    pub(super) host: Arc<Host>,
    unstarted: Mutex<Option<(Pending, Option<PtyInfo>)>>,
    pub(super) stopping: CancellationToken,
    state: tokio::sync::Mutex<State>,
}

enum State {
    Waiting(Files),
    Running(Running),
    Ended,
}

/// What a container's file system is made of.
struct Files {
    tree: Tree,
    mounts: Vec<Arc<Mount>>,
    volumes: Vec<VolumeMount>,
    binds: Vec<Bind>,
}

struct Running {
    container: Container,
    volumes: Vec<Arc<AttachedVolume>>,
    /// Mounted images, by path.
    images: HashMap<String, View>,
    handles: Arc<handles::Handles>,
}

impl Guest {
    pub(super) fn new(host: Arc<Host>, spec: GuestSpec, log: Option<[LogWriter; 2]>) -> Arc<Self> {
        let GuestSpec {
            name,
            image,
            args,
            env,
            workdir,
            terminal,
            mounts,
            volumes,
            binds,
            network,
        } = spec;
        let config = image.config.clone();
        let argv =
            [config.entrypoint.clone(), if args.is_empty() { config.cmd.clone() } else { args }]
                .concat();
        let main = Pending::main_process(&host, argv, log);
        let mut all = config.variables();
        all.extend(env);
        Arc::new(Self {
            id: ids::new("ct"),
            name,
            entrypoint: main.exec.clone(),
            end: Latch::default(),
            network,
            env: all,
            workdir: workdir.unwrap_or_else(|| config.workdir().into()),
            config,
            host,
            unstarted: Mutex::new(Some((main, terminal))),
            stopping: CancellationToken::new(),
            state: State::Waiting(Files { tree: image.tree.clone(), mounts, volumes, binds })
                .into(),
        })
    }

    /// Starts the main process. Volumes are attached now, since they show their content as of now.
    pub(super) async fn start(&self) -> Result<(), Status> {
        let Some((main, terminal)) = self.unstarted.lock().take() else { return Ok(()) };
        let is_real = self.host.commands == Commands::Real;
        let launch = Launch {
            terminal,
            stdout: Output::Stdout,
            stderr: Output::Stderr,
            ..Launch::default()
        };
        let argv = &main.exec.argv;
        let is_idle = argv.is_empty()
            || *argv == STOCK_COMMAND
            || !(is_real || self.host.scripts.find(argv).is_some());
        if is_idle {
            let (outputs, controls) = main.split(&self.host, &launch, self.stopping.clone());
            playback::start(outputs, controls, Script::idle());
        } else {
            self.run(main, launch).await?;
        }
        let has_volumes =
            matches!(&*self.state.lock().await, State::Waiting(files) if !files.volumes.is_empty());
        if is_real && has_volumes {
            self.container().await?;
        }
        Ok(())
    }

    pub(super) async fn run(&self, command: Pending, launch: Launch) -> Result<(), Status> {
        let (outputs, controls) = command.split(&self.host, &launch, self.stopping.clone());
        let argv = outputs.exec.argv.clone();
        if let Some(script) = self.host.scripts.find(&argv) {
            playback::start(outputs, controls, script);
            return Ok(());
        }
        if self.host.commands == Commands::ScriptedOnly {
            let remedy = "add a script whose pattern matches these words, joined by spaces";
            return Err(Status::invalid_argument(format!("No script matches {argv:?}; {remedy}")));
        }
        check_descriptors().map_err(failed)?;
        let is_terminal = launch.terminal.is_some();
        let spawned = self.container().await?.spawn(self.spawn(argv, launch), None).await;
        let process = spawned.map_err(|error| self.explain(error))?;
        tokio::spawn(process::attend(outputs, controls, process, is_terminal));
        Ok(())
    }

    pub fn network(&self) -> &Arc<Network> {
        match &self.network {
            GuestNetwork::Own(network) => network,
            GuestNetwork::Of(main) => main.network(),
        }
    }

    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        self.container().await.map_err(io::Error::other)?.connect(port).await
    }

    pub async fn container(&self) -> Result<Container, Status> {
        Ok(self.running(&mut *self.state.lock().await).await?.container.clone())
    }

    /// Ends its processes and commits its volumes. The first caller gets its files as they were left.
    pub async fn stop(&self, mut ending: Ending) -> Option<Tree> {
        self.stopping.cancel();
        let mut state = self.state.lock().await;
        let files = match std::mem::replace(&mut *state, State::Ended) {
            State::Waiting(files) => Some(files.tree),
            State::Running(Running { container, volumes, .. }) => {
                container.stop().await;
                for volume in volumes {
                    if let Err(error) = volume.finish(&self.host.executor).await {
                        tracing::warn!("{error}");
                        ending = Ending::CommitFailed(error.to_string());
                    }
                }
                Some(container.view.tree.with(container.view.changes))
            }
            State::Ended => None,
        };
        if let Some((main, _)) = self.unstarted.lock().take() {
            main.abandon(self.host.clock.now());
        }
        self.end.set(ending);
        files
    }

    async fn running<'a>(&self, state: &'a mut State) -> Result<&'a mut Running, Status> {
        if self.host.commands == Commands::ScriptedOnly {
            return Err(Status::unimplemented(
                "With scripted commands alone, a sandbox has no files or ports",
            ));
        }
        if let State::Waiting(files) = state {
            let container = self.isolate(&files.tree).await?;
            let running = self.prepare(container, files).await.map_err(failed)?;
            self.network().extend_trust(&running.container, &self.env).await.map_err(failed)?;
            self.end_with(running.container.clone());
            *state = State::Running(running);
        }
        match state {
            State::Running(running) => Ok(running),
            _ => Err(self.gone()),
        }
    }

    /// Ends a main process that is only a script if the machine kills the container.
    fn end_with(&self, container: Container) {
        let entrypoint = self.entrypoint.clone();
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            container.wait().await;
            entrypoint.signal(Signal::KILL.as_raw());
        }));
    }

    async fn isolate(&self, tree: &Tree) -> Result<Container, Status> {
        let (executor, network) = (&self.host.executor, self.network());
        let container = match &self.network {
            GuestNetwork::Own(_) => network.start(executor, tree).await,
            GuestNetwork::Of(main) => {
                let main = Box::pin(main.container()).await?;
                network.join(executor, tree, &main).await
            }
        };
        container.map_err(failed)
    }

    fn spawn(&self, argv: Vec<String>, launch: Launch) -> Spawn {
        let mut env = self.env.clone();
        let stdio = match launch.terminal {
            Some(terminal) => {
                let described =
                    [("TERM", terminal.env_term), ("COLORTERM", terminal.env_colorterm)];
                env.extend(
                    described
                        .into_iter()
                        .filter(|it| !it.1.is_empty())
                        .map(|it| (it.0.into(), it.1)),
                );
                Stdio::Terminal {
                    rows: terminal.winsz_rows as u16,
                    columns: terminal.winsz_cols as u16,
                }
            }
            None if launch.stderr == Output::Stdout => Stdio::Merged,
            None => Stdio::Pipes,
        };
        env.extend(launch.env);
        let program = match argv.as_slice() {
            [tool, request] if tool == FILE_TOOL => Program::FileTool(request.clone()),
            _ => Program::Argv(argv),
        };
        let workdir = launch.workdir.unwrap_or_else(|| self.workdir.clone());
        Spawn { program, env, workdir, user: String::new(), stdio }
    }

    /// The status for an error. A container that is ending fails in many ways, all with one cause.
    fn explain(&self, error: io::Error) -> Status {
        if self.stopping.is_cancelled() { self.gone() } else { failed(error) }
    }

    fn gone(&self) -> Status {
        match self.name.as_str() {
            MAIN => super::task::shutting_down(),
            name => Status::failed_precondition(format!("Container '{name}' is not running")),
        }
    }
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guest")
            .field("id", &self.id)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
