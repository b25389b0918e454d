//! What has happened in a sandbox: commands, connections and HTTP requests.
//!
//! The connections are those through tunnels, and the requests are those with a connect token
//! (Docs).

use std::{collections::VecDeque, sync::Arc};

use modal_proto::api::{SandboxExecEvent, sandbox_event::EventOneof as Event};
use parking_lot::Mutex;
use prost_types::Timestamp;

use super::Exec;
use crate::clock::{Clock, timestamp};

const KEPT: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Events {
    clock: Arc<Clock>,
    log: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    entries: VecDeque<StoredEvent>,
    dropped: usize,
}

#[derive(Debug)]
enum StoredEvent {
    /// A command, which is described only when somebody asks.
    Command(Arc<Exec>),
    Described(Arc<Mutex<Event>>),
}

/// An event in progress. Dropping this finishes it.
pub(crate) struct Ongoing {
    clock: Arc<Clock>,
    pub event: Arc<Mutex<Event>>,
}

impl Events {
    pub(super) fn new(clock: Arc<Clock>) -> Self {
        Self { clock, log: Mutex::default() }
    }

    pub fn begin(&self, mut event: Event) -> Ongoing {
        *times(&mut event).0 = Some(timestamp(self.clock.now()));
        let event = Arc::new(Mutex::new(event));
        self.push(StoredEvent::Described(event.clone()));
        Ongoing { clock: self.clock.clone(), event }
    }

    /// The events from number `first` on, each with its number.
    pub fn starting_at(&self, first: usize) -> Vec<(usize, Event)> {
        let log = self.log.lock();
        let entries = (log.dropped..).zip(&log.entries).skip(first.saturating_sub(log.dropped));
        let event = |entry: &StoredEvent| match entry {
            StoredEvent::Command(exec) => describe(exec),
            StoredEvent::Described(event) => event.lock().clone(),
        };
        entries.map(|(number, entry)| (number, event(entry))).collect()
    }

    pub(super) fn add_command(&self, exec: Arc<Exec>) {
        self.push(StoredEvent::Command(exec));
    }

    /// Lets go of the commands that are over, and so of their output.
    pub(super) fn settle(&self, is_over: impl Fn(&Exec) -> bool) {
        for entry in &mut self.log.lock().entries {
            if let StoredEvent::Command(exec) = entry
                && is_over(exec)
            {
                let mut event = describe(exec);
                times(&mut event).1.get_or_insert(timestamp(self.clock.now()));
                *entry = StoredEvent::Described(Arc::new(Mutex::new(event)));
            }
        }
    }

    fn push(&self, entry: StoredEvent) {
        let mut log = self.log.lock();
        if log.entries.len() == KEPT {
            log.entries.pop_front();
            log.dropped += 1;
        }
        log.entries.push_back(entry);
    }
}

impl Drop for Ongoing {
    fn drop(&mut self) {
        *times(&mut self.event.lock()).1 = Some(timestamp(self.clock.now()));
    }
}

/// When it began, and when it finished.
pub(crate) fn times(event: &mut Event) -> (&mut Option<Timestamp>, &mut Option<Timestamp>) {
    match event {
        Event::Exec(it) => (&mut it.received_at, &mut it.finished_at),
        Event::Tcp(it) => (&mut it.received_at, &mut it.closed_at),
        Event::Http(it) => (&mut it.received_at, &mut it.finished_at),
    }
}

fn describe(exec: &Exec) -> Event {
    let (started_at, end) = (Some(timestamp(exec.started_at)), exec.end.get());
    Event::Exec(SandboxExecEvent {
        command: exec.argv.first().cloned().unwrap_or_default(),
        exit_code: end.map(|end| end.exit.code()),
        bytes_in: end.map(|_| exec.stdin.accepted()),
        bytes_stdout: end.map(|_| exec.stdout.len()),
        bytes_stderr: end.map(|_| exec.stderr.len()),
        received_at: started_at,
        started_at,
        finished_at: end.map(|end| timestamp(end.at)),
    })
}
