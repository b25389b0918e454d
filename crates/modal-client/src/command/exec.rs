//! One started command: its id, its deadline and its outcome.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use modal_proto::router::{
    TaskExecPollRequest, TaskExecStopReason, TaskExecWaitRequest, task_exec_poll_response as poll,
    task_exec_wait_response as wait,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Outcome, kill};
use crate::{Container, Error, Result, SandboxEnd, check, session::Cached, transport::rpc};

/// How long a timeout is held back, so that the command is dead when the caller hears of it.
pub(super) const KILL_GRACE: Duration = Duration::from_secs(1);
/// Modal's timer starts after ours, but its clock may run a little faster.
const CLOCK_SLACK: Duration = Duration::from_millis(50);
const SIGKILL: i32 = 9;

/// Names a command within its sandbox. As text it is the same as in Modal's Python SDK: `ex-...`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct CommandId(String);

impl CommandId {
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    pub(crate) fn on_wire(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for CommandId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ex-{}", self.0)
    }
}

impl FromStr for CommandId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.strip_prefix("ex-").ok_or_else(|| {
            Error::invalid("command id", format!("{text:?} does not begin with `ex-`"))
        })?;
        check::name("command id", id).map(|()| Self(id.into()))
    }
}

/// What a [`Child`](super::Child) and its streams share.
#[derive(Debug)]
pub(crate) struct Exec {
    pub container: Container,
    pub id: CommandId,
    pub timeout: Option<Duration>,
    deadline: Option<Instant>,
    outcome: Cached<Outcome>,
    /// Cancelled once the outcome is known.
    pub ended: CancellationToken,
}

impl Exec {
    /// The timeout counts from now.
    pub fn new(container: Container, id: CommandId, timeout: Option<Duration>) -> Self {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let (outcome, ended) = Default::default();
        Self { container, id, timeout, deadline, outcome, ended }
    }

    /// Waits in the background, since only the moment of its death tells a timeout from a kill.
    pub fn enforce_timeout(self: &Arc<Self>) {
        if self.timeout.is_some() {
            let exec = self.clone();
            tokio::spawn(async move {
                while exec.wait().await.is_err_and(|error| error.is_retryable()) {
                    sleep(KILL_GRACE).await;
                }
            });
        }
    }

    pub fn known_outcome(&self) -> Option<Outcome> {
        self.outcome.peek()
    }

    pub fn wait(self: &Arc<Self>) -> BoxFuture<'_, Result<Outcome>> {
        Box::pin(async {
            let outcome = self.outcome.get(|| self.clone().await_outcome()).await?;
            self.ended.cancel();
            Ok(outcome)
        })
    }

    pub async fn poll(self: &Arc<Self>) -> Result<Option<Outcome>> {
        if let Some(outcome) = self.known_outcome() {
            return Ok(Some(outcome));
        }
        let call = self.container.handle.router().call(rpc!(router.task_exec_poll), |task_id| {
            TaskExecPollRequest { task_id, exec_id: self.id.on_wire().into() }
        });
        let reply = call.await?;
        let outcome = match reply.exit_status {
            None => return Ok(None),
            Some(poll::ExitStatus::Code(code)) => Outcome::Exited(code),
            Some(poll::ExitStatus::Signal(signal)) => Outcome::Signaled(signal),
        };
        match self.timeout {
            Some(_) => self.wait().await.map(Some),
            None => Ok(Some(self.explain(outcome, reply.stop_reason()).await)),
        }
    }

    async fn await_outcome(self: Arc<Self>) -> Result<Outcome> {
        let result = match self.deadline {
            Some(deadline) => timeout_at(deadline, self.await_exit()).await,
            None => Ok(self.await_exit().await),
        };
        let outcome = match result {
            Ok(Ok((outcome, reason))) => self.explain(outcome, reason).await,
            Ok(Err(error)) => Outcome::SandboxLost(lost_sandbox(error)?),
            Err(_) => Outcome::TimedOut,
        };
        if outcome == Outcome::TimedOut {
            // Modal kills the command too, but perhaps not its children, and only at a full second.
            let _ = timeout(KILL_GRACE, kill::in_background(self.clone())).await;
        }
        Ok(outcome)
    }

    async fn await_exit(&self) -> Result<(Outcome, TaskExecStopReason)> {
        let router = self.container.handle.router().blocking();
        let call = router.call(rpc!(router.task_exec_wait), |task_id| TaskExecWaitRequest {
            task_id,
            exec_id: self.id.on_wire().into(),
        });
        let reply = call.await?;
        let outcome = match reply.exit_status {
            Some(wait::ExitStatus::Code(code)) => Outcome::Exited(code),
            Some(wait::ExitStatus::Signal(signal)) => Outcome::Signaled(signal),
            None => return Err(Error::Protocol("a finished command has no exit status".into())),
        };
        Ok((outcome, reply.stop_reason()))
    }

    /// Modal reports a timeout, and may report the sandbox's end, as a plain SIGKILL.
    async fn explain(&self, outcome: Outcome, reason: TaskExecStopReason) -> Outcome {
        let handle = &self.container.handle;
        if reason == TaskExecStopReason::TaskShutdown {
            return Outcome::SandboxLost(handle.reason_for_shutdown().await);
        }
        if ![Outcome::Signaled(SIGKILL), Outcome::Exited(128 + SIGKILL)].contains(&outcome) {
            return outcome;
        }
        if self.deadline.is_some_and(|deadline| Instant::now() + CLOCK_SLACK >= deadline) {
            return Outcome::TimedOut;
        }
        handle.quick_poll(Duration::ZERO).await.map_or(outcome, Outcome::SandboxLost)
    }
}

/// How the sandbox ended, if that is what `error` reports.
pub(super) fn lost_sandbox(error: Error) -> Result<SandboxEnd> {
    match error {
        Error::SandboxGone { end, .. } => Ok(end),
        other => Err(other),
    }
}
