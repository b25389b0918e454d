//! A task's commands: starting one, finding it again, and letting go of its output.
//!
//! - A second start under one exec id does nothing (Docs).
//! - A command can be read and waited for until 10 minutes after its exit (Docs).

use std::{collections::HashMap, sync::Arc, time::Duration};

use tonic::Status;

use super::{CommandView, Exec, Guest, KnownCommand, Launch, Task, exec::Pending, task::RETENTION};
use crate::{FaultKind, clock::Time, model::Ending};

/// The commands whose output can be read.
#[derive(Debug, Default)]
pub(super) struct Execs {
    by_id: HashMap<String, Arc<Exec>>,
    started: u64,
    /// The number of commands at which expired ones are next swept out.
    next_sweep: usize,
}

impl Task {
    /// Starts a command. A second start under the same id does nothing.
    pub async fn exec(
        self: &Arc<Self>,
        (id, guest): (String, &Guest),
        argv: Vec<String>,
        launch: Launch,
    ) -> Result<(), Status> {
        let Some(command) = self.admit(&id, argv)? else { return Ok(()) };
        if let Err(status) = guest.run(command, launch).await {
            let mut execs = self.execs.lock();
            let record = execs.by_id.remove(&id).map(|exec| CommandView {
                outcome: format!("could not start: {}", status.message()),
                ..CommandView::of(&exec, self.host.clock.now())
            });
            self.host.archive.add(&self.id, record);
            return Err(status);
        }
        if let Some(delay) = self.host.faults.fire(|kind| match kind {
            FaultKind::DieMidCommand { after_ms } => Some(Duration::from_millis(*after_ms)),
            _ => None,
        }) {
            self.stop_later(delay, Ending::Crashed);
        }
        Ok(())
    }

    pub fn find_exec(&self, id: &str) -> Result<Arc<Exec>, Status> {
        let now = self.host.clock.now();
        let found = self.execs.lock().by_id.get(id).filter(|exec| is_kept(exec, now)).cloned();
        found.ok_or_else(|| {
            self.check_running()
                .err()
                .unwrap_or_else(|| Status::not_found(format!("Exec {id} not found")))
        })
    }

    /// The commands that it has or that are archived, oldest first.
    pub fn commands(&self) -> Vec<KnownCommand> {
        let execs = self.execs.lock();
        let mut all = self.host.archive.of_task(&self.id);
        all.extend(execs.by_id.values().cloned().map(KnownCommand::Live));
        drop(execs);
        all.sort_by_key(KnownCommand::number);
        all
    }

    pub fn started_commands(&self) -> u64 {
        self.execs.lock().started
    }

    /// The main process of each of its containers.
    pub fn main_processes(&self) -> Vec<CommandView> {
        let view = |guest: Arc<Guest>| CommandView {
            main_of: Some(guest.name.clone()),
            ..CommandView::of(&guest.entrypoint, self.host.clock.now())
        };
        self.guests().into_iter().map(view).collect()
    }

    /// Archives every command. Its containers must have stopped.
    pub(super) async fn archive_commands(&self) {
        let all: Vec<_> = self.execs.lock().by_id.values().cloned().collect();
        for exec in all {
            exec.settled().await;
        }
        self.let_go(&mut self.execs.lock(), |_| true);
    }

    /// Enters a command, unless the id is known.
    fn admit(&self, id: &str, argv: Vec<String>) -> Result<Option<Pending>, Status> {
        let mut execs = self.execs.lock();
        self.check_running()?;
        if execs.by_id.contains_key(id) {
            return Ok(None);
        }
        if execs.by_id.len() >= execs.next_sweep {
            let now = self.host.clock.now();
            self.let_go(&mut execs, |exec| !is_kept(exec, now));
            execs.next_sweep = 2 * execs.by_id.len() + 1;
        }
        execs.started += 1;
        let command = Pending::command(&self.host, execs.started, argv);
        self.events.add_command(command.exec.clone());
        execs.by_id.insert(id.into(), command.exec.clone());
        Ok(Some(command.keeping(self.activity.begin())))
    }

    /// Drops the output of the commands that are over, and archives its ends.
    fn let_go(&self, execs: &mut Execs, is_over: impl Fn(&Exec) -> bool) {
        let mut over: Vec<_> = execs.by_id.extract_if(|_, exec| is_over(exec)).collect();
        execs.by_id.shrink_to_fit();
        over.sort_by_key(|(_, exec)| exec.number);
        let now = self.host.clock.now();
        self.host.archive.add(&self.id, over.iter().map(|(_, exec)| CommandView::of(exec, now)));
        self.events.settle(is_over);
    }
}

fn is_kept(exec: &Exec, now: Time) -> bool {
    exec.end.get().is_none_or(|end| now < end.at + RETENTION)
}
