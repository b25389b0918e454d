//! The containers of `@app.server`. They take no inputs: a request goes straight to one, or fails.
//!
//! - A request gets 503 if no container is ready, and 429 at `max_concurrency` (Docs).
//! - One container takes all requests, unless `target_concurrency` or `min_containers` asks for
//!   more (Docs).
//! - A container that must end has `exit_grace_period` for its requests, and gets SIGTERM (Docs).

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::{
    Container, Definition, Effect, Functions, Stop,
    container::Phase,
    pool::Pool,
    scaling::{FIRST_ALLOWANCE, Scaling},
};
use crate::clock::Time;

/// Why a Server does not take a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rejection {
    NoContainer,
    /// Its containers are at `max_concurrency`.
    Full,
}

impl Functions {
    /// Its port listens, so it gets requests from now on.
    pub fn server_listens(&mut self, task_id: &str) {
        let now = self.now;
        if let Some(pool) = self.change_pool(task_id) {
            pool.note_started(task_id, now);
        }
    }

    /// Picks the container for a request, which counts until [`Self::end_request`].
    pub fn begin_request(&mut self, function_id: &str) -> Result<&Container, Rejection> {
        let now = self.now;
        let function = self.change(function_id).map_err(|_| Rejection::NoContainer)?;
        let definition = function.live.clone().ok_or(Rejection::NoContainer)?;
        let target = function.scaling_settings(&definition).target_concurrency_float();
        let pool = &mut function.pool;
        pool.is_requested = true;
        let is_bridging = pool.is_bridging();
        let takes_requests = |it: &&mut Container| {
            it.phase == Phase::Serving
                && (!it.is_draining || (is_bridging && it.dismissal_at.is_none()))
        };
        let limit = Some(definition.spec.max_concurrent_inputs as usize).filter(|&it| it > 0);
        // Below the target, the same ones are filled first, so that the others can go idle.
        let rank = |(index, it): &(usize, &mut Container)| {
            let spare = ((it.requests as f64) < target).then_some(Reverse(*index));
            (spare, Reverse(it.requests), Reverse(it.requests_ever))
        };
        let ready = pool.containers.iter_mut().filter(takes_requests).enumerate();
        let (_, container) = ready.max_by_key(rank).ok_or(Rejection::NoContainer)?;
        if limit.is_some_and(|limit| container.requests >= limit) {
            return Err(Rejection::Full);
        }
        container.requests += 1;
        container.requests_ever += 1;
        container.last_active = now;
        Ok(container)
    }

    pub fn end_request(&mut self, task_id: &str) {
        let now = self.now;
        if let Some(container) = self.change_container(task_id) {
            container.requests = container.requests.saturating_sub(1);
            container.last_active = now;
        }
    }
}

impl Pool {
    /// Starts and ends a Server's containers. Returns when to do so again, at the latest.
    pub(super) fn balance_server(
        &mut self,
        definition: &Arc<Definition>,
        scaling: &Scaling,
        now: Time,
        effects: &mut Vec<Effect>,
    ) -> Option<Time> {
        for container in self.containers.iter_mut().filter(|it| it.is_active()) {
            if !Arc::ptr_eq(&container.definition, definition) {
                container.is_draining = true;
                self.is_requested = true;
            }
        }
        let wanted = self.wanted_by_requests(scaling);
        let resize = self.resize_to(wanted, definition, scaling, now, effects);
        self.is_requested &= !self.containers.iter().any(Container::is_active);
        let is_bridging = self.is_bridging();
        for container in self.containers.iter_mut().filter(|it| it.is_draining) {
            if is_bridging && container.phase == Phase::Serving && container.dismissal_at.is_none()
            {
                continue;
            }
            let grace = container.definition.server().map_or(0, |it| it.exit_grace_period);
            let due =
                *container.dismissal_at.get_or_insert(now + Duration::from_secs(grace.into()));
            if container.requests == 0 || due <= now {
                container.stop(Stop::Dismiss, effects);
            }
        }
        let running = self.containers.iter().filter(|container| !container.is_stopping());
        running
            .flat_map(|it| [it.startup_deadline(), it.dismissal_at])
            .chain([resize])
            .flatten()
            .min()
    }

    /// Whether replacements are starting and none is ready, so that the old containers serve on.
    fn is_bridging(&self) -> bool {
        let active = || self.containers.iter().filter(|container| container.is_active());
        active().next().is_some() && active().all(|container| container.phase != Phase::Serving)
    }

    fn wanted_by_requests(&self, scaling: &Scaling) -> usize {
        let requests: usize = self.containers.iter().map(|container| container.requests).sum();
        let busy = match scaling.target_requests {
            Some(target) => (requests as f64 / target).ceil() as usize,
            None => requests.min(1),
        };
        let busy = busy.max(self.is_requested.into());
        let buffer = if busy > 0 { scaling.buffer.min(FIRST_ALLOWANCE) } else { 0 };
        busy.saturating_add(buffer).max(scaling.warm()).min(scaling.ceiling())
    }
}
