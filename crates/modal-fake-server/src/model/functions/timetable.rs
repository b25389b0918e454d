//! The runs of scheduled Functions: when each is due, and which have yet to finish.
//!
//! Schedules run in an ephemeral App too, and a deployment starts a `Period` afresh (Docs).

use std::{cmp::Reverse, iter, time::Duration};

use modal_proto::api::{self, generic_result::GenericStatus};
use prost::Message;

use super::{
    CallKind, Functions, Schedule, Timer,
    call::{Call, Input},
};
use crate::clock::Time;

/// The schedule of one published Function, and how far it has got.
#[derive(Debug)]
pub(crate) struct Timetable {
    pub schedule: Schedule,
    pub next_run: Option<Time>,
    /// The runs since it was published.
    pub runs: u32,
    pub last_call_id: Option<String>,
    published_at: Time,
}

/// A call of a scheduled run that is waiting for a container or is running in one.
#[derive(Debug)]
pub(crate) struct ScheduledCall {
    pub id: String,
    /// How long a start and an attempt may take together.
    pub time_limit: Duration,
}

impl Timetable {
    fn coming_runs(&self) -> impl Iterator<Item = Time> {
        let after = |&(count, time): &(u32, Time)| {
            let count = count.checked_add(1)?;
            Some((count, self.schedule.next(self.published_at, count, time)?))
        };
        iter::successors(self.next_run.map(|time| (self.runs, time)), after).map(|(_, time)| time)
    }
}

impl Functions {
    /// Each with the id of its Function.
    pub fn timetables(&self) -> impl Iterator<Item = (&str, &Timetable)> {
        self.timetables.iter().map(|(id, timetable)| (id.as_str(), timetable))
    }

    /// The name of the Function that runs most often, if over `most` runs are due by `end` in all.
    pub fn busiest_beyond(&self, most: usize, end: Time) -> Option<&str> {
        // Counting stops past `most`. Of those that get so far, the first to do so is the busiest.
        let count = |timetable: &Timetable| {
            let due = timetable.coming_runs().take_while(|&time| time <= end).take(most + 1);
            (1_usize..).zip(due.map(Reverse)).last()
        };
        let counts: Vec<_> =
            self.timetables().filter_map(|(id, it)| Some((count(it)?, id))).collect();
        let total: usize = counts.iter().map(|((count, _), _)| count).sum();
        let (_, id) = counts.into_iter().max().filter(|_| total > most)?;
        Some(self.live(id).ok()?.0.name())
    }

    /// When the next scheduled run starts, or one that has failed is tried again.
    pub fn next_scheduled_start(&self) -> Option<Time> {
        let retries = self.scheduled_inputs().filter_map(|(input, _)| input.retry_at);
        self.timetables.values().filter_map(|it| it.next_run).chain(retries).min()
    }

    /// The oldest call at work for a run that was due by `end`.
    pub fn scheduled_call(&self, end: Time) -> Option<ScheduledCall> {
        let (input, call) = self.scheduled_inputs().find(|(input, call)| {
            input.retry_at.is_none() && call.scheduled_for.is_some_and(|time| time <= end)
        })?;
        let definition = self.live(&call.function_id).ok()?.0;
        let time_limit = definition.startup_timeout() + definition.timeout();
        Some(ScheduledCall { id: self.call_ids.id(input.call), time_limit })
    }

    /// How a run ended: `Unspecified` until it has, and `None` once its result has expired.
    pub fn run_status(&self, call_id: &str) -> Option<GenericStatus> {
        let output = self.call(call_id).ok()?.1.outputs.get(&0);
        let item = output.and_then(|it| api::FunctionGetOutputsItem::decode(&**it).ok());
        Some(item.and_then(|it| it.result).unwrap_or_default().status())
    }

    /// Starts the schedule of the Function's live definition afresh, or drops it if there is none.
    pub(super) fn reschedule(&mut self, id: &str) {
        let timer = Timer::Run { function_id: id.into() };
        if let Some(time) = self.timetables.remove(id).and_then(|old| old.next_run) {
            self.timers.remove(&(time, timer.clone()));
        }
        let own = self.live(id).ok().filter(|_| self.base_id(id) == id);
        let Some(schedule) = own.and_then(|(it, _)| Schedule::of(&it.spec).ok()?) else { return };
        let (published_at, next_run) = (self.now, schedule.next(self.now, 0, self.now));
        self.timers.extend(next_run.map(|time| (time, timer)));
        let timetable = Timetable { schedule, next_run, runs: 0, last_call_id: None, published_at };
        self.timetables.insert(id.into(), timetable);
    }

    /// Spawns the run that is due. One that the Function's limits refuse is left out.
    pub(super) fn start_run(&mut self, id: &str) {
        let item = api::FunctionPutInputsItem { idx: 0, input: Some(Default::default()) };
        let started = self.start_call(id, CallKind::Spawned, (None, ""), vec![item]);
        let Some(timetable) = self.timetables.get_mut(id) else { return };
        let (due, next_run) = (timetable.next_run, timetable.coming_runs().nth(1));
        (timetable.runs, timetable.next_run) = (timetable.runs.saturating_add(1), next_run);
        self.timers.extend(next_run.map(|time| (time, Timer::Run { function_id: id.into() })));
        let Ok((call_id, _)) = started else { return };
        if let Some(call) = self.call_ids.serial(&call_id).and_then(|it| self.calls.get_mut(&it)) {
            call.scheduled_for = due;
        }
        timetable.last_call_id = Some(call_id);
    }

    /// When the run was due that this input belongs to, if it belongs to one.
    pub(super) fn run_of(&self, input_id: &str) -> Option<Time> {
        self.input(self.input_ids.serial(input_id)?)?.1.scheduled_for
    }

    fn scheduled_inputs(&self) -> impl Iterator<Item = (&Input, &Call)> {
        let inputs = self.inputs.keys().filter_map(|&serial| self.input(serial));
        inputs.filter(|(_, call)| call.scheduled_for.is_some())
    }
}
