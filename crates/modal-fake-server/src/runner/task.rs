//! One task, from its start to its end.
//!
//! The main process is the image's entrypoint with the given arguments, or else with its `CMD`. The
//! sandbox ends with it (Docs, Tests).

use std::{future::pending, sync::Arc, time::Duration};

use futures_util::future::join_all;
use modal_proto::api::{self, FileDescriptor};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    Guest, GuestSpec, Host, MAIN, activity::Activity, commands::Execs, events::Events, probe,
};
use crate::{
    FaultKind,
    clock::{Alarm, Time, ring},
    image::Image,
    latch::Latch,
    model::{Ending, Owner, memory::ShareRequest},
    output::{Log, Origin},
};

/// How long output can be read after the exit.
pub(super) const RETENTION: Duration = Duration::from_secs(600);

/// What to run, for whom, and for how long.
pub(crate) struct TaskSpec {
    pub id: String,
    pub owner: Owner,
    pub app_id: String,
    pub environment: String,
    pub main: GuestSpec,
    pub lifetime: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub readiness_probe: Option<api::Probe>,
    /// Tells the owner of the end. It is called with no lock held, before [`Task::end`] is set.
    pub on_end: OnEnd,
}

type OnEnd = Box<dyn FnOnce(TaskEnd) + Send>;

/// How and when a task ended, and what it left.
pub(crate) struct TaskEnd {
    pub ending: Ending,
    pub at: Time,
    /// The main container's files as they were left.
    pub image: Option<Image>,
}

/// A main container, its sidecars and the commands in them.
pub(crate) struct Task {
    pub id: String,
    pub owner: Owner,
    pub app_id: String,
    pub environment: String,
    pub main: Arc<Guest>,
    pub activity: Arc<Activity>,
    pub events: Events,
    pub ready_at: Latch<Time>,
    pub tunnels: Latch<Vec<api::TunnelData>>,
    /// Why it ended. It is set once its owner has been told.
    pub end: Latch<Ending>,
    /// Why it is ending. It is set when it begins to end.
    stop_reason: Latch<Ending>,
    /// How long after the start its router is still out of reach.
    router_delay: Duration,
    pub(super) host: Arc<Host>,
    pub(super) execs: Mutex<Execs>,
    unstarted: Mutex<Option<Unstarted>>,
    members: Mutex<Members>,
}

/// The parts of a spec that wait for the start.
struct Unstarted {
    lifetime: Option<Duration>,
    idle_timeout: Option<Duration>,
    readiness_probe: Option<api::Probe>,
    on_end: OnEnd,
}

#[derive(Debug, Default)]
struct Members {
    sidecars: Vec<Arc<Guest>>,
    /// The MiB that each sidecar of a VM holds of its reserve.
    memory_shares: Vec<(Arc<Guest>, u32)>,
}

impl Task {
    pub(super) fn new(host: Arc<Host>, spec: TaskSpec, log: &Arc<Log>) -> Arc<Self> {
        let is_logged = !matches!(spec.owner, Owner::Build(_));
        let log = [FileDescriptor::Stdout, FileDescriptor::Stderr].map(|stream| {
            log.writer(Origin { task_id: spec.id.clone(), owner: spec.owner.clone(), stream })
        });
        let TaskSpec { lifetime, idle_timeout, readiness_probe, on_end, .. } = spec;
        let router_delay = host.faults.fire(|kind| match kind {
            FaultKind::SlowStart { ms } if matches!(spec.owner, Owner::Sandbox(_)) => Some(*ms),
            _ => None,
        });
        Arc::new(Self {
            id: spec.id,
            owner: spec.owner,
            app_id: spec.app_id,
            environment: spec.environment,
            main: Guest::new(host.clone(), spec.main, is_logged.then_some(log)),
            activity: Activity::new(host.clock.clone()),
            events: Events::new(host.clock.clone()),
            ready_at: Latch::default(),
            tunnels: Latch::default(),
            end: Latch::default(),
            stop_reason: Latch::default(),
            router_delay: Duration::from_millis(router_delay.unwrap_or_default()),
            host,
            unstarted: Some(Unstarted { lifetime, idle_timeout, readiness_probe, on_end }).into(),
            execs: Mutex::default(),
            members: Mutex::default(),
        })
    }

    pub fn started_at(&self) -> Time {
        self.main.entrypoint.started_at
    }

    pub fn is_router_up(&self) -> bool {
        self.host.clock.now().saturating_sub(self.started_at()) >= self.router_delay
    }

    /// Starts the main process. If that fails, it returns once the task has ended.
    pub async fn start(self: &Arc<Self>) {
        let Some(unstarted) = self.unstarted.lock().take() else { return };
        let Unstarted { lifetime, idle_timeout, readiness_probe, on_end } = unstarted;
        let lifetime = lifetime.map(|lifetime| self.host.clock.after(lifetime));
        let idle = idle_timeout.map(|limit| (limit, self.host.clock.after(limit)));
        let fault = self.host.faults.fire(|kind| match kind {
            FaultKind::FailStart { message } => Some(message.clone()),
            _ => None,
        });
        let failure = match fault {
            Some(message) => Some(message.unwrap_or_else(|| "injected fault: no start".into())),
            None => self.main.start().await.err().map(|status| status.message().into()),
        };
        let has_failed =
            failure.is_some_and(|cause| self.stop_reason.set(Ending::FailedToStart(cause)));
        tokio::spawn(self.clone().supervise(lifetime, idle, on_end));
        match readiness_probe {
            _ if has_failed => drop(self.end.wait().await),
            Some(probe) => self.watch_readiness(probe),
            None => drop(self.ready_at.set(self.host.clock.now())),
        }
    }

    /// Ends the task, for this reason or an earlier one, and returns once it has ended.
    pub async fn stop(&self, ending: Ending) {
        self.stop_reason.set(ending);
        self.end.wait().await;
    }

    pub fn stop_later(self: &Arc<Self>, delay: Duration, ending: Ending) {
        let (task, alarm) = (self.clone(), self.host.clock.after(delay));
        tokio::spawn(self.stopping().run_until_cancelled_owned(async move {
            let guard = alarm.await;
            // Outside the cancellable part, since stopping is what cancels it.
            tokio::spawn(async move {
                task.stop(ending).await;
                drop(guard);
            });
        }));
    }

    /// A token that is cancelled when the task begins to end.
    pub fn stopping(&self) -> CancellationToken {
        self.main.stopping.clone()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_reason.get().is_some()
    }

    pub fn check_running(&self) -> Result<(), Status> {
        if self.end.get().is_some() {
            return Err(Status::not_found(format!(
                "Sandbox task {} has already shut down",
                self.id
            )));
        }
        if self.is_stopping() { Err(shutting_down()) } else { Ok(()) }
    }

    /// Starts a further container, and returns its id.
    pub async fn add_sidecar(
        &self,
        spec: GuestSpec,
        share: Option<ShareRequest>,
    ) -> Result<String, Status> {
        let sidecar = Guest::new(self.host.clone(), spec, None);
        {
            let (mut members, name) = (self.members.lock(), &sidecar.name);
            self.check_running()?;
            if name == MAIN {
                return Err(Status::invalid_argument(format!(
                    "The container name '{MAIN}' is reserved"
                )));
            }
            if members.sidecars.iter().any(|other| other.name == *name && other.end.get().is_none())
            {
                return Err(Status::already_exists(format!("Container '{name}' already exists")));
            }
            if let Some(share) = share {
                members.memory_shares.retain(|(holder, _)| holder.end.get().is_none());
                let mib = share.grant(members.memory_shares.iter().map(|(_, mib)| mib).sum())?;
                members.memory_shares.push((sidecar.clone(), mib));
            }
            members.sidecars.push(sidecar.clone());
        }
        if let Err(status) = sidecar.start().await {
            sidecar.stop(Ending::FailedToStart(status.message().into())).await;
            return Err(status);
        }
        let id = sidecar.id.clone();
        tokio::spawn(async move {
            let end = sidecar.entrypoint.end.wait().await;
            if !end.by_shutdown {
                sidecar.stop(Ending::Exited(end.exit)).await;
            }
        });
        Ok(id)
    }

    /// The main container first, then the sidecars from the oldest.
    pub fn guests(&self) -> Vec<Arc<Guest>> {
        [self.main.clone()].into_iter().chain(self.members.lock().sidecars.clone()).collect()
    }

    /// Finds a container. An empty id stands for the main one.
    pub fn guest(&self, id: &str) -> Result<Arc<Guest>, Status> {
        let found = self.guests().into_iter().find(|guest| id.is_empty() || guest.id == id);
        found.ok_or_else(|| Status::not_found(format!("Container {id} not found")))
    }

    /// Waits for the first reason to end, and then ends the task.
    async fn supervise(
        self: Arc<Self>,
        lifetime: Option<Alarm>,
        idle: Option<(Duration, Alarm)>,
        on_end: OnEnd,
    ) {
        let idled = async {
            match idle {
                Some((limit, first)) => self.activity.idle_for(limit, first).await,
                None => pending().await,
            }
        };
        let (ending, guard) = tokio::select! {
            biased;
            ending = self.stop_reason.wait() => (ending, None),
            end = self.main.entrypoint.end.wait() => (Ending::Exited(end.exit), None),
            guard = ring(lifetime) => (Ending::Timeout, Some(guard)),
            guard = idled => (Ending::IdleTimeout, Some(guard)),
        };
        self.stop_reason.set(ending);
        let ending = self.stop_reason.wait().await;
        let image = self.tear_down(&ending).await;
        let ending = self.main.end.get().unwrap_or(ending);
        let expiry = self.host.clock.after(RETENTION);
        on_end(TaskEnd { ending: ending.clone(), at: self.host.clock.now(), image });
        self.end.set(ending);
        drop(guard);

        let guests = self.guests();
        let mut logs: Vec<_> =
            guests.iter().flat_map(|it| [&it.entrypoint.stdout, &it.entrypoint.stderr]).collect();
        logs.retain(|log| log.is_on_disk());
        if !logs.is_empty() {
            let _guard = expiry.await;
            for log in logs {
                log.forget();
            }
        }
    }

    /// Stops every container, and returns the main one's files.
    async fn tear_down(&self, ending: &Ending) -> Option<Image> {
        let guests = self.guests();
        let stops = guests.iter().map(|guest| match guest.name.as_str() {
            MAIN => guest.stop(ending.clone()),
            _ => guest.stop(Ending::Terminated),
        });
        let files = join_all(stops).await.into_iter().next().flatten();
        // The last of the log may still be in a pipe, and whoever sees the end can ask for it.
        self.main.entrypoint.settled().await;
        self.archive_commands().await;
        files.map(|tree| Image { tree, config: self.main.config.clone() })
    }

    fn watch_readiness(self: &Arc<Self>, probe: api::Probe) {
        let task = self.clone();
        tokio::spawn(self.stopping().run_until_cancelled_owned(async move {
            probe::until_passed(&task.main, &probe).await;
            task.ready_at.set(task.host.clock.now());
        }));
    }
}

pub(super) fn shutting_down() -> Status {
    Status::invalid_argument("Modal Sandbox is shutting down")
}
