//! What the control plane knows of each sandbox.
//!
//! - A sandbox's name is unique among its App's running sandboxes (Docs, Tests).
//! - Setting tags replaces them all, and fails once the sandbox has ended (Docs, Tests).
//! - A filter needs all of its tags (Docs, Tests).
//! - A call to a sandbox that is ending or has ended fails with Modal's code and wording (Users).

use std::collections::{BTreeMap, BTreeSet, HashMap};

use modal_proto::api::{
    self, generic_result::GenericStatus, sandbox_status::TerminationReason as Reason,
};
use tonic::Status;

use super::{check, registry::TICK};
use crate::{clock::Time, exit::Exit, ids::Backend};

pub(crate) type Tags = BTreeMap<String, String>;

#[derive(Debug)]
pub(crate) struct Sandbox {
    pub id: String,
    pub backend: Backend,
    pub app_id: String,
    pub app_name: String,
    pub environment: String,
    /// Its name, which is empty if it has none.
    pub name: String,
    pub tags: Tags,
    pub created_at: Time,
    pub definition: api::Sandbox,
    pub end: Option<(Ending, Time)>,
    pub task_id: String,
    /// The id of the image that was made at its end, if it asked for one.
    pub exit_snapshot: Option<String>,
}

/// Why a task or one of its containers ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ending {
    Exited(Exit),
    Terminated,
    AppStopped,
    Timeout,
    IdleTimeout,
    FailedToStart(String),
    Crashed,
    /// Its last changes to a volume were lost.
    CommitFailed(String),
}

/// Every sandbox that there has been. Each keeps its position, which is the order of creation.
#[derive(Debug, Default)]
pub(crate) struct Sandboxes {
    all: Vec<Sandbox>,
    /// Positions, by id.
    by_id: HashMap<String, usize>,
    running: BTreeSet<usize>,
    /// The last holder of each name, by App id and name.
    by_name: HashMap<(String, String), usize>,
}

impl Sandboxes {
    /// The timestamp for a new sandbox, which is later than any other unless `is_tied`.
    pub fn next_timestamp(&self, now: Time, is_tied: bool) -> Time {
        match self.all.last() {
            Some(last) if is_tied => last.created_at,
            Some(last) => now.max(last.created_at + TICK),
            None => now,
        }
    }

    pub fn insert(&mut self, sandbox: Sandbox) -> Result<(), Status> {
        let position = self.all.len();
        self.claim_name(&sandbox.app_id, &sandbox.name, position)?;
        self.by_id.insert(sandbox.id.clone(), position);
        self.running.insert(position);
        self.all.push(sandbox);
        Ok(())
    }

    pub fn get(&self, id: &str) -> Result<&Sandbox, Status> {
        self.by_id.get(id).and_then(|&position| self.all.get(position)).ok_or_else(|| missing(id))
    }

    pub fn named(&self, app_id: &str, name: &str) -> Option<&Sandbox> {
        let holder = self.all.get(*self.by_name.get(&(app_id.into(), name.into()))?);
        holder.filter(|sandbox| sandbox.name == name)
    }

    pub fn all(&self) -> &[Sandbox] {
        &self.all
    }

    /// The sandboxes that have yet to end, oldest first.
    pub fn running(&self) -> impl Iterator<Item = &Sandbox> {
        self.running.iter().filter_map(|&position| self.all.get(position))
    }

    /// The sandboxes below `position`, newest first, each with its position.
    pub fn before(
        &self,
        position: usize,
        with_ended: bool,
    ) -> impl Iterator<Item = (usize, &Sandbox)> {
        let positions: Box<dyn DoubleEndedIterator<Item = usize>> = if with_ended {
            Box::new(0..position.min(self.all.len()))
        } else {
            Box::new(self.running.range(..position).copied())
        };
        positions.rev().filter_map(|position| Some((position, self.all.get(position)?)))
    }

    pub fn position_of_time(&self, timestamp: f64) -> usize {
        self.all.partition_point(|sandbox| sandbox.created_at.as_secs_f64() < timestamp)
    }

    pub fn set_tags(&mut self, id: &str, tags: Tags) -> Result<(), Status> {
        self.change(id)?.1.tags = tags;
        Ok(())
    }

    pub fn set_name(&mut self, id: &str, name: &str) -> Result<(), Status> {
        check::name("Sandbox", name)?;
        let (position, sandbox) = self.change(id)?;
        let app_id = sandbox.app_id.clone();
        self.claim_name(&app_id, name, position)?;
        self.change(id)?.1.name = name.into();
        Ok(())
    }

    pub fn end(&mut self, id: &str, ending: Ending, now: Time, exit_snapshot: Option<String>) {
        if let Ok((position, sandbox)) = self.change(id) {
            sandbox.end = Some((ending, now));
            sandbox.exit_snapshot = exit_snapshot;
            self.running.remove(&position);
        }
    }

    fn change(&mut self, id: &str) -> Result<(usize, &mut Sandbox), Status> {
        let position = *self.by_id.get(id).ok_or_else(|| missing(id))?;
        let sandbox = self.all.get_mut(position).ok_or_else(|| missing(id))?;
        sandbox.check_running()?;
        Ok((position, sandbox))
    }

    fn claim_name(&mut self, app_id: &str, name: &str, position: usize) -> Result<(), Status> {
        if name.is_empty() {
            return Ok(());
        }
        let key = (app_id.to_owned(), name.to_owned());
        let is_held = self.named(app_id, name).is_some_and(|holder| holder.end.is_none());
        if is_held && self.by_name.get(&key) != Some(&position) {
            return Err(Status::already_exists(format!(
                "Sandbox with name '{name}' already exists"
            )));
        }
        self.by_name.insert(key, position);
        Ok(())
    }
}

impl Sandbox {
    pub fn wants_exit_snapshot(&self) -> bool {
        has_option(&self.definition, "enable_exit_snapshot")
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.end.as_ref().map(|(ending, _)| ending)
    }

    /// Why it ended, as a sentence.
    pub fn cause(&self) -> Option<String> {
        let (lifetime, idle) = (self.definition.timeout_secs, self.definition.idle_timeout_secs());
        Some(match self.ending()? {
            Ending::Exited(exit) => format!("Its main process {exit}."),
            Ending::Terminated => "It was terminated.".into(),
            Ending::AppStopped => "Its App was stopped.".into(),
            Ending::Timeout => format!("It reached its lifetime of {lifetime} s."),
            Ending::IdleTimeout => format!("It was idle for its idle timeout of {idle} s."),
            Ending::FailedToStart(cause) => format!("It failed to start: {cause}"),
            Ending::Crashed => "It was lost, by the fault die_mid_command.".into(),
            Ending::CommitFailed(cause) => format!("Its last commit failed: {cause}"),
        })
    }

    pub fn result(&self) -> Option<api::GenericResult> {
        self.ending().map(Ending::result)
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.ending(), Some(Ending::FailedToStart(_)))
    }

    pub fn check_running(&self) -> Result<(), Status> {
        self.ending().map_or(Ok(()), |ending| {
            let status = ending.name();
            Err(Status::failed_precondition(format!(
                "Sandbox has already finished with status {status}"
            )))
        })
    }
}

impl Ending {
    pub fn result(&self) -> api::GenericResult {
        let (status, exitcode, exception) = match self {
            Self::Exited(Exit::Code(0)) => (GenericStatus::Success, 0, ""),
            Self::Exited(exit) => (GenericStatus::Failure, exit.code(), ""),
            Self::Terminated | Self::AppStopped => (GenericStatus::Terminated, 0, ""),
            Self::Timeout => (GenericStatus::Timeout, 0, ""),
            Self::IdleTimeout => (GenericStatus::IdleTimeout, 0, ""),
            Self::FailedToStart(cause) => (GenericStatus::InitFailure, 1, cause.as_str()),
            Self::CommitFailed(cause) => (GenericStatus::InternalFailure, 1, cause.as_str()),
            Self::Crashed => {
                (GenericStatus::InternalFailure, 1, "injected fault: the worker was lost")
            }
        };
        api::GenericResult {
            status: status.into(),
            exception: exception.into(),
            exitcode,
            ..Default::default()
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Exited(Exit::Code(0)) => Reason::Exited,
            Self::Exited(_) => Reason::Failed,
            Self::Terminated => Reason::UserTerminated,
            Self::AppStopped => Reason::AppStopped,
            Self::Timeout => Reason::Timeout,
            Self::IdleTimeout => Reason::IdleTimeout,
            Self::FailedToStart(_) => Reason::StartFailed,
            Self::Crashed | Self::CommitFailed(_) => Reason::PlatformError,
        }
    }

    /// Whether it is other than a success, or an end that somebody asked for.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::Exited(Exit::Code(0)) | Self::Terminated | Self::AppStopped)
    }

    /// The name of its status, such as `idle_timeout`.
    pub fn name(&self) -> String {
        self.result().status().as_str_name().trim_start_matches("GENERIC_STATUS_").to_lowercase()
    }
}

/// Whether an experimental option is on, in either of the forms that SDKs send.
pub(super) fn has_option(definition: &api::Sandbox, name: &str) -> bool {
    definition.experimental_options.get(name) == Some(&true)
        || definition
            .experimental_options_v2
            .get(name)
            .is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

pub(crate) fn tags_from(tags: Vec<api::SandboxTag>) -> Tags {
    tags.into_iter().map(|tag| (tag.tag_name, tag.tag_value)).collect()
}

pub(crate) fn tags_to(tags: &Tags) -> Vec<api::SandboxTag> {
    tags.clone()
        .into_iter()
        .map(|(tag_name, tag_value)| api::SandboxTag { tag_name, tag_value })
        .collect()
}

fn missing(id: &str) -> Status {
    Status::not_found(format!("Sandbox {id} not found"))
}
