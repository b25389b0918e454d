//! How many containers a Function gets.
//!
//! Modal starts one for every input that waits. A laptop cannot, so the fake allows a few at first,
//! and more only while those make no progress.
//!
//! `scaledown_window` is 60 seconds by default (Docs).

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use modal_proto::api::AutoscalerSettings;

use super::{
    Definition, Effect,
    container::{Attempt, Container, Phase},
    pool::Pool,
};
use crate::clock::Time;

/// The containers that the inputs of a Function's first level may fill at first.
pub(super) const FIRST_ALLOWANCE: usize = 8;
/// What that can grow to, unless the Function names a `max_containers`.
const DEFAULT_CEILING: usize = 32;
/// The allowance doubles when inputs have waited this long with none of them started.
const STALL: Duration = Duration::from_secs(2);
const DEFAULT_SCALEDOWN_SECS: u32 = 60;
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);

/// A Function's settings, with defaults filled in.
#[derive(Debug)]
pub(super) struct Scaling {
    pub min: usize,
    pub max: Option<usize>,
    pub buffer: usize,
    pub scaledown_window: Duration,
    /// The slots of one container that it should have in use, and that it can.
    pub target_slots: usize,
    pub max_slots: usize,
    /// The inputs in one slot.
    pub batch_size: usize,
    /// The requests that one container of a Server should have. Without it, one takes them all.
    pub target_requests: Option<f64>,
}

/// The inputs of one depth. A call from outside has depth 0, and one that a container makes is one
/// deeper than that container's input. Each depth has an allowance of its own, so callers that wait
/// cannot use up the containers that their calls need.
#[derive(Debug)]
pub(super) struct Level {
    pub waiting: BTreeMap<u64, Attempt>,
    pub allowance: usize,
    pub last_dispatch: Time,
}

impl Scaling {
    pub fn new(definition: &Definition, settings: AutoscalerSettings) -> Self {
        let spec = &definition.spec;
        let max_slots = spec.max_concurrent_inputs.max(1) as usize;
        let target_slots = Some(spec.target_concurrent_inputs as usize).filter(|&slots| slots > 0);
        let runs = definition.unserved_feature().is_none();
        Self {
            min: if runs { settings.min_containers() as usize } else { 0 },
            max: Some(settings.max_containers() as usize).filter(|&max| max > 0),
            buffer: settings.buffer_containers() as usize,
            scaledown_window: Duration::from_secs(settings.scaledown_window().into()),
            target_slots: target_slots.unwrap_or(max_slots).min(max_slots),
            max_slots,
            batch_size: spec.batch_max_size.max(1) as usize,
            target_requests: settings.target_concurrency_float.filter(|&target| target > 0.0),
        }
    }

    pub fn ceiling(&self) -> usize {
        self.max.unwrap_or(DEFAULT_CEILING)
    }

    /// The containers that are kept warm. A program may ask for more than one machine can hold.
    pub fn warm(&self) -> usize {
        self.min.min(self.ceiling()).min(DEFAULT_CEILING)
    }
}

/// Each setting from `changes` where it has one, else from `base`, else Modal's default.
pub(super) fn merge(base: AutoscalerSettings, changes: AutoscalerSettings) -> AutoscalerSettings {
    AutoscalerSettings {
        min_containers: changes.min_containers.or(base.min_containers),
        max_containers: changes.max_containers.or(base.max_containers),
        buffer_containers: changes.buffer_containers.or(base.buffer_containers),
        scaledown_window: (changes.scaledown_window.or(base.scaledown_window))
            .or(Some(DEFAULT_SCALEDOWN_SECS)),
        target_concurrency_float: (changes.target_concurrency_float)
            .or(base.target_concurrency_float),
    }
}

impl Level {
    /// Each level that the Function already has halves the allowance, or a recursion would swamp the
    /// machine.
    pub fn new(other_levels: usize, now: Time) -> Self {
        let allowance = FIRST_ALLOWANCE.unbounded_shr(other_levels as u32).max(1);
        Self { waiting: BTreeMap::new(), allowance, last_dispatch: now }
    }
}

impl Pool {
    /// Allows more containers where inputs are stuck, as when the running ones wait for them through
    /// a Queue. Returns when to look again.
    pub(super) fn relieve_stall(&mut self, scaling: &Scaling, now: Time) -> Option<Time> {
        self.levels.values_mut().for_each(|it| it.allowance = it.allowance.max(scaling.warm()));
        // Callers are most likely waiting for deeper calls, so those go first and count as progress.
        let depth = *self.levels.iter().rfind(|(_, level)| !level.waiting.is_empty())?.0;
        let progress = self.levels.range(depth..).map(|(_, level)| level.last_dispatch).max()?;
        let in_use = self.slots_in_use(depth, |_| true);
        let level = self.levels.get_mut(&depth)?;
        let is_full = in_use >= level.allowance * scaling.target_slots;
        if !is_full || level.allowance >= scaling.ceiling() {
            return None;
        }
        if progress + STALL <= now {
            level.allowance = (2 * level.allowance).min(scaling.ceiling());
            level.last_dispatch = now;
        }
        Some(progress.max(level.last_dispatch) + STALL)
    }

    /// Starts the containers that are missing, and drains those that are spare. Returns when to look
    /// again.
    pub(super) fn resize_to(
        &mut self,
        wanted: usize,
        definition: &Arc<Definition>,
        scaling: &Scaling,
        now: Time,
        effects: &mut Vec<Effect>,
    ) -> Option<Time> {
        let active = self.containers.iter().filter(|container| container.is_active()).count();
        if active > wanted {
            return self.drain_spare(active, wanted, scaling, now);
        }
        let room = scaling.max.map_or(usize::MAX, |max| max.saturating_sub(self.containers.len()));
        let mut missing = (wanted - active).min(room);
        if self.failed_starts > 0 && missing > 0 {
            let is_starting =
                |it: &Container| matches!(it.phase, Phase::Starting | Phase::Entering(_));
            let is_awaited = active == 0 && self.backlog() > 0;
            let delay = Duration::from_secs(2_u64.saturating_pow(self.failed_starts - 1));
            let restart = self.last_failed_start + delay.min(MAX_RESTART_DELAY);
            if now < restart && !is_awaited {
                return Some(restart);
            }
            missing = usize::from(!self.containers.iter().any(is_starting));
        }
        for _ in 0..missing {
            let container = Container::new(definition.clone(), self.failed_starts, now);
            effects.push(Effect::Start { task_id: container.task_id.clone() });
            self.containers.push(container);
        }
        None
    }

    pub(super) fn wanted(&self, scaling: &Scaling) -> usize {
        let for_level = |(&depth, level): (&u32, &Level)| {
            let slots = self.slots_in_use(depth, |_| true)
                + level.waiting.len().div_ceil(scaling.batch_size);
            let draining = self.slots_in_use(depth, |container| !container.is_active());
            let allowed = slots.min(level.allowance * scaling.target_slots);
            allowed.saturating_sub(draining).div_ceil(scaling.target_slots)
        };
        let busy: usize = self.levels.iter().map(for_level).sum();
        let buffer = if busy > 0 { scaling.buffer.min(FIRST_ALLOWANCE) } else { 0 };
        (busy + buffer).max(scaling.warm()).min(scaling.max.unwrap_or(usize::MAX))
    }

    fn drain_spare(
        &mut self,
        mut active: usize,
        wanted: usize,
        scaling: &Scaling,
        now: Time,
    ) -> Option<Time> {
        let mut candidates: Vec<_> =
            self.containers.iter_mut().filter(|it| it.is_active()).collect();
        candidates.sort_by_key(|container| (!container.is_idle(), container.last_active));
        for container in candidates.into_iter().take(active - wanted) {
            let expiry = container.last_active + scaling.scaledown_window;
            let is_over_max = scaling.max.is_some_and(|max| active > max);
            if !is_over_max && (now < expiry || !container.is_idle()) {
                return container.is_idle().then_some(expiry);
            }
            container.is_draining = true;
            active -= 1;
        }
        None
    }
}
