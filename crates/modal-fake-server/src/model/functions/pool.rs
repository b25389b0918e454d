//! The containers of one Function, and the inputs that wait for them.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Definition, Effect, Stop,
    container::{Attempt, Batch, Container, Failure, Fetched, Phase},
    results,
    scaling::{Level, Scaling},
};
use crate::clock::Time;

#[derive(Debug, Default)]
pub(super) struct Pool {
    pub containers: Vec<Container>,
    /// By the depth of their calls. See [`Level`].
    pub levels: BTreeMap<u32, Level>,
    /// How many starts in a row have failed. Those that were under way at once count as one.
    pub failed_starts: u32,
    pub last_failed_start: Time,
    /// A Server has had a request, and no container has been started for that yet.
    pub is_requested: bool,
}

/// What a container gets when it asks for inputs.
#[derive(Debug)]
pub(crate) enum Offer<T> {
    Inputs(Vec<T>),
    /// A batch that has room for more.
    PartialBatch,
    Exit,
    /// It has been sent SIGINT, and must exit if it outlives that.
    Interrupted,
}

impl Pool {
    pub fn container(&mut self, task_id: &str) -> Option<&mut Container> {
        self.containers.iter_mut().find(|container| container.task_id == task_id)
    }

    pub fn backlog(&self) -> usize {
        self.levels.values().map(|level| level.waiting.len()).sum()
    }

    /// An input keeps its place in line over retries.
    pub fn enqueue(&mut self, depth: u32, attempt: Attempt, now: Time) {
        let others = self.levels.len();
        let level = self.levels.entry(depth).or_insert_with(|| Level::new(others, now));
        level.waiting.insert(attempt.input, attempt);
    }

    /// Takes an input back. Returns the container that was running it, which is told to stop it.
    pub fn withdraw(&mut self, depth: u32, input: u64, now: Time) -> Option<&mut Container> {
        if self.levels.get_mut(&depth)?.waiting.remove(&input).is_some() {
            return None;
        }
        let is_it = |attempt: &Attempt| attempt.input == input && attempt.cancelled_at.is_none();
        let container = self.containers.iter_mut().find(|it| it.attempts().any(is_it))?;
        let batch = container.batches.iter_mut().find(|it| it.attempts.iter().any(is_it))?;
        if batch.fetched.is_none() {
            batch.attempts.retain(|attempt| !is_it(attempt));
            container.batches.retain(|batch| !batch.attempts.is_empty());
            return None;
        }
        batch.attempts.iter_mut().find(|attempt| is_it(attempt))?.cancelled_at = Some(now);
        Some(container)
    }

    /// Notes that a container is ready for an input, unless it repeats a request that had one.
    pub fn ask(&mut self, task_id: &str, request_key: &str, now: Time) {
        let Some(container) = self.container(task_id) else { return };
        container.is_asking = repeated(container, request_key).is_none();
        self.note_started(task_id, now);
    }

    pub fn note_started(&mut self, task_id: &str, now: Time) {
        let Some(container) = self.container(task_id) else { return };
        if matches!(container.phase, Phase::Starting | Phase::Entering(_)) {
            (container.phase, container.last_active) = (Phase::Serving, now);
            self.failed_starts = 0;
        }
    }

    /// Hands over what has been assigned to a container. The flag tells a first delivery.
    pub fn fetch(
        &mut self,
        task_id: &str,
        request_key: &str,
        takes_partial_batch: bool,
        now: Time,
    ) -> Option<(Offer<Attempt>, bool)> {
        let Some(container) = self.container(task_id) else { return Some((Offer::Exit, false)) };
        if let Phase::Stopping(how) = container.phase {
            return match how {
                Stop::Dismiss => Some((Offer::Exit, false)),
                Stop::Interrupt => Some((Offer::Interrupted, false)),
                Stop::Kill => None,
            };
        }
        if let Some(index) = repeated(container, request_key) {
            let attempts = &mut container.batches[index].attempts;
            attempts.retain(|attempt| attempt.cancelled_at.is_none());
            let attempts = attempts.clone();
            container.batches.retain(|batch| !batch.attempts.is_empty());
            return Some((Offer::Inputs(attempts), false));
        }
        let definition = container.definition.clone();
        let batch = container.open_batch()?;
        if batch.attempts.len() < definition.spec.batch_max_size as usize && !takes_partial_batch {
            return Some((Offer::PartialBatch, false));
        }
        batch.fetched = Some(Fetched { at: now, request_key: request_key.into() });
        let attempts = batch.attempts.clone();
        container.is_asking = false;
        container.is_draining |= definition.is_single_use();
        Some((Offer::Inputs(attempts), true))
    }

    /// Frees the slot of an attempt that has an output. Returns whether that output counts.
    pub fn complete(&mut self, task_id: &str, input: u64, number: u32, now: Time) -> bool {
        let Some(container) = self.container(task_id) else { return false };
        // The inputs of one that was cut short go to another container, whatever it says.
        if container.is_stopping() {
            return false;
        }
        let is_it = |attempt: &mut Attempt| (attempt.input, attempt.number) == (input, number);
        let fetched = container.batches.iter_mut().filter(|batch| batch.fetched.is_some());
        let done = fetched.filter_map(|batch| batch.attempts.extract_if(.., is_it).next()).next();
        container.batches.retain(|batch| !batch.attempts.is_empty());
        container.last_active = now;
        done.is_some_and(|attempt| attempt.cancelled_at.is_none())
    }

    /// Cancels the attempts that have run out of time, and returns their inputs.
    pub fn enforce_deadlines(&mut self, now: Time, effects: &mut Vec<Effect>) -> Vec<u64> {
        let mut timed_out = Vec::new();
        for container in self.containers.iter_mut().filter(|it| !it.is_stopping()) {
            let (timeout, before) = (container.definition.timeout(), timed_out.len());
            let is_late = |batch: &&mut Batch| {
                batch.fetched.as_ref().is_some_and(|fetched| fetched.at + timeout <= now)
            };
            for attempt in
                container.batches.iter_mut().filter(is_late).flat_map(|it| &mut it.attempts)
            {
                if attempt.cancelled_at.is_none() {
                    attempt.cancelled_at = Some(now);
                    timed_out.push(attempt.input);
                }
            }
            if timed_out.len() > before {
                container.wake(effects);
            }
            if container.cancel_deadline().is_some_and(|deadline| deadline <= now) {
                container.stop(Stop::Kill, effects);
            }
            if matches!(container.phase, Phase::Entering(deadline) if deadline <= now) {
                let result = results::startup_timeout(&container.definition);
                container.failure = Some(Failure::CannotStart(result));
                container.stop(Stop::Kill, effects);
            }
        }
        timed_out
    }

    /// Hands out inputs, and starts and ends containers. Returns when to do so again, at the latest.
    pub fn balance(
        &mut self,
        definition: &Arc<Definition>,
        scaling: &Scaling,
        now: Time,
        effects: &mut Vec<Effect>,
    ) -> Option<Time> {
        for container in &mut self.containers {
            container.is_draining |= !Arc::ptr_eq(&container.definition, definition);
        }
        self.dispatch(scaling, now, effects);
        let stall = self.relieve_stall(scaling, now);
        // A larger allowance may have freed idle containers.
        self.dispatch(scaling, now, effects);
        let resize = self.resize_to(self.wanted(scaling), definition, scaling, now, effects);
        for container in &mut self.containers {
            if container.is_draining && container.batches.is_empty() {
                container.stop(Stop::Dismiss, effects);
            }
        }
        let running = self.containers.iter().filter(|container| !container.is_stopping());
        running.flat_map(deadlines).chain([stall, resize]).flatten().min()
    }

    /// How many slots the inputs of one depth fill, in the containers that `counts` picks.
    pub fn slots_in_use(&self, depth: u32, counts: impl Fn(&Container) -> bool) -> usize {
        let batches = self.containers.iter().filter(|it| counts(it)).flat_map(|it| &it.batches);
        batches.filter(|batch| batch.depth == depth).count()
    }

    /// The deepest calls go first, since the others may be waiting for them.
    fn dispatch(&mut self, scaling: &Scaling, now: Time, effects: &mut Vec<Effect>) {
        let mut levels = std::mem::take(&mut self.levels);
        for (&depth, level) in levels.iter_mut().rev() {
            let in_use = self.slots_in_use(depth, |_| true);
            let mut free = (level.allowance * scaling.max_slots).saturating_sub(in_use);
            while let Some(next) = level.waiting.first_entry() {
                if let Some(container) = self.batch_with_room(depth, &next.get().method, scaling) {
                    container.wake(effects);
                    if let Some(batch) = container.open_batch() {
                        batch.attempts.push(next.remove());
                    }
                } else if let Some(container) = self.best_free(scaling).filter(|_| free > 0) {
                    let attempts = vec![next.remove()];
                    container.batches.push(Batch { depth, attempts, fetched: None });
                    container.wake(effects);
                    free -= 1;
                } else {
                    break;
                }
                level.last_dispatch = now;
            }
        }
        levels
            .retain(|&depth, it| !it.waiting.is_empty() || self.slots_in_use(depth, |_| true) > 0);
        self.levels = levels;
    }

    fn batch_with_room(
        &mut self,
        depth: u32,
        method: &str,
        scaling: &Scaling,
    ) -> Option<&mut Container> {
        let has_room = |batch: &Batch| {
            batch.fetched.is_none()
                && batch.depth == depth
                && batch.attempts.len() < scaling.batch_size
                && batch.attempts.iter().all(|attempt| attempt.method == method)
        };
        let mut active = self.containers.iter_mut().filter(|container| container.is_active());
        active.find(|container| container.batches.last().is_some_and(has_room))
    }

    /// The one used last is preferred, so that the others can go idle.
    fn best_free(&mut self, scaling: &Scaling) -> Option<&mut Container> {
        let is_free = |container: &&mut Container| {
            container.is_active()
                && container.is_asking
                && container.batches.last().is_none_or(|batch| batch.fetched.is_some())
                // A cancel names only the input, so it could strike a retry of that input.
                && container.cancelled().next().is_none()
        };
        let free = self.containers.iter_mut().filter(is_free);
        free.max_by_key(|it| (it.batches.len() < scaling.target_slots, it.last_active))
    }
}

/// The index of the batch that an earlier request with this key was given.
fn repeated(container: &Container, request_key: &str) -> Option<usize> {
    let (index, last) =
        container.batches.iter().enumerate().rfind(|(_, batch)| batch.fetched.is_some())?;
    (!request_key.is_empty() && last.fetched.as_ref()?.request_key == request_key).then_some(index)
}

fn deadlines(container: &Container) -> [Option<Time>; 3] {
    let is_live = |batch: &&Batch| batch.attempts.iter().any(|it| it.cancelled_at.is_none());
    let oldest = container.batches.iter().find(is_live).and_then(|batch| batch.fetched.as_ref());
    let timeout = oldest.map(|fetched| fetched.at + container.definition.timeout());
    [container.startup_deadline(), timeout, container.cancel_deadline()]
}
