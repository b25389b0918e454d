//! What a container does, and what becomes of its inputs when it ends.

use std::collections::HashSet;

use modal_proto::api::{
    self, FunctionCallInvocationType as Invocation, GenericResult, generic_result::GenericStatus,
};
use tonic::Status;

use super::{
    CallKind, Container, Effect, Failure, Functions, Offer, Stop,
    callers::weight,
    container::{Attempt, Phase},
    pool::Pool,
    results,
};

/// Inputs that wait get the failure of this many starts in a row.
const MAX_FAILED_STARTS: u32 = 3;
/// A generator waits while its caller is this far behind.
const MAX_UNREAD_CHUNK_BYTES: usize = 64 << 20;
const REMEMBERED_ENDS: usize = 1000;

impl Functions {
    /// Whether it is a Function's container, or was one lately. A reload stops each container that
    /// it has listed, and those may have ended since.
    pub fn knows_container(&self, task_id: &str) -> bool {
        self.homes.contains_key(task_id) || self.recently_ended.iter().any(|id| id == task_id)
    }

    /// A container, and the id of its Function.
    pub fn container(&self, task_id: &str) -> Result<(&Container, &str), Status> {
        let find = || {
            let function_id = self.homes.get(task_id)?;
            let mut containers = self.functions.get(function_id)?.pool.containers.iter();
            Some((containers.find(|it| it.task_id == task_id)?, function_id.as_str()))
        };
        find().ok_or_else(|| Status::not_found(format!("Container '{task_id}' has ended")))
    }

    /// Each container with the id of its App, oldest first.
    pub fn containers(&self) -> Vec<(&Container, &str)> {
        let describe = |task_id: &String| {
            let (container, function_id) = self.container(task_id).ok()?;
            Some((container, self.app_id(function_id).ok()?))
        };
        let mut all: Vec<_> = self.homes.keys().filter_map(describe).collect();
        all.sort_by_key(|(container, _)| (container.created_at, &container.task_id));
        all
    }

    /// Its startup timeout counts from here.
    pub fn hello(&mut self, task_id: &str) {
        let now = self.now;
        if let Some(container) =
            self.change_container(task_id).filter(|it| it.phase == Phase::Starting)
        {
            container.phase = Phase::Entering(now + container.definition.startup_timeout());
        }
    }

    pub fn ask_for_inputs(&mut self, task_id: &str, request_key: &str) {
        let now = self.now;
        if let Some(pool) = self.change_pool(task_id) {
            pool.ask(task_id, request_key, now);
        }
    }

    /// `None` while there is nothing for it. The flag is false where a lost reply is repeated.
    pub fn fetch_inputs(
        &mut self,
        task_id: &str,
        request_key: &str,
        takes_partial_batch: bool,
    ) -> Option<(Offer<api::FunctionGetInputsItem>, bool)> {
        let now = self.now;
        let Some(pool) = self.change_pool(task_id) else { return Some((Offer::Exit, false)) };
        let (offer, is_new) = pool.fetch(task_id, request_key, takes_partial_batch, now)?;
        let offer = match offer {
            Offer::Inputs(all) => {
                Offer::Inputs(all.iter().filter_map(|it| self.item(it)).collect())
            }
            Offer::PartialBatch => Offer::PartialBatch,
            Offer::Exit => Offer::Exit,
            Offer::Interrupted => Offer::Interrupted,
        };
        Some((offer, is_new))
    }

    /// An output that comes twice, or too late, is ignored.
    pub fn put_output(&mut self, task_id: &str, item: api::FunctionPutOutputsItem) {
        let (now, format) = (self.now, item.data_format());
        let Some(input) = self.input_ids.serial(&item.input_id) else { return };
        let pool = self.change_pool(task_id);
        if pool.is_some_and(|pool| pool.complete(task_id, input, item.retry_count, now)) {
            let result = item.result.unwrap_or_default();
            match result.status() {
                GenericStatus::Failure => self.fail(input, result, format),
                _ => self.finish(input, result, format),
            }
        }
    }

    /// Returns false, and takes nothing, while the caller is too far behind. Chunks from a container
    /// that does not run the call are ignored.
    pub fn put_chunks(&mut self, task_id: &str, call_id: &str, chunks: &[api::DataChunk]) -> bool {
        let serial = self.call_ids.serial(call_id).filter(|&call| self.runs_call(task_id, call));
        let call = serial.and_then(|serial| self.calls.get_mut(&serial));
        let Some(call) = call.filter(|call| call.kind != CallKind::Web) else { return true };
        if call.chunk_bytes > MAX_UNREAD_CHUNK_BYTES {
            return false;
        }
        // A generator that is run again after a crash yields its first values again.
        for chunk in chunks {
            if call.last_chunk < chunk.index {
                call.last_chunk = chunk.index;
                call.chunk_bytes += weight(chunk);
                call.chunks.push_back(chunk.clone());
            }
        }
        self.effects.push(Effect::Wake { id: call_id.into() });
        true
    }

    /// The ids of the inputs that it must give up.
    pub fn cancelled_inputs(&self, task_id: &str) -> Result<Vec<String>, Status> {
        let container = self.container(task_id)?.0;
        let cancelled = container.cancelled().filter(|_| !container.is_stopping());
        Ok(cancelled.map(|attempt| self.input_ids.id(attempt.input)).collect())
    }

    /// Whether inputs of its Function are waiting.
    pub fn has_backlog(&self, task_id: &str) -> Result<bool, Status> {
        Ok(self.function(self.container(task_id)?.1)?.pool.backlog() > 0)
    }

    /// Takes an exception from outside any input. Only one before the first input matters.
    pub fn report_exception(&mut self, task_id: &str, result: GenericResult) {
        let container = self.change_container(task_id);
        if let Some(container) = container.filter(|it| matches!(it.phase, Phase::Entering(_))) {
            container.failure = Some(Failure::StartFailed(result));
            // It is on its way out, and needs no signal.
            container.phase = Phase::Stopping(Stop::Dismiss);
            self.effects.push(Effect::Stop { task_id: task_id.into(), how: Stop::Dismiss });
        }
    }

    /// Lets it finish its inputs, and then ends it.
    pub fn drain_container(&mut self, task_id: &str) {
        if let Some(container) = self.change_container(task_id) {
            container.is_draining = true;
        }
    }

    /// Its inputs go to another container. A failure counts against them.
    pub fn stop_container(&mut self, task_id: &str, how: Stop, failure: Option<Failure>) {
        let mut effects = Vec::new();
        if let Some(container) = self.change_container(task_id) {
            if !container.is_stopping() {
                container.failure = failure;
            }
            container.stop(how, &mut effects);
        }
        self.effects.extend(effects);
    }

    /// `cause` says how it ended, in a sentence, and counts only if the server did not end it.
    /// Returns what went wrong, for the App's log.
    pub fn container_ended(&mut self, task_id: &str, cause: String) -> Option<String> {
        let pool = self.change_pool(task_id)?;
        let container = pool.containers.extract_if(.., |it| it.task_id == task_id).next()?;
        let function_id = self.homes.remove(task_id)?;
        container.wake(&mut self.effects);
        self.recently_ended.push_front(task_id.into());
        self.recently_ended.truncate(REMEMBERED_ENDS);
        let is_builder = container.definition.spec.is_builder_function;
        let failure = container.failure.clone().or(match container.phase {
            Phase::Stopping(_) => None,
            // It ends itself to cancel an input that runs in a thread, or after its only input.
            Phase::Serving if container.cancelled().next().is_some() => None,
            Phase::Serving if container.batches.is_empty() && container.is_draining => None,
            Phase::Serving => Some(Failure::Crashed(cause)),
            _ => Some(Failure::StartFailed(results::container_failure(cause))),
        });
        for batch in &container.batches {
            for attempt in batch.attempts.iter().filter(|it| it.cancelled_at.is_none()) {
                match &failure {
                    _ if batch.fetched.is_some() && self.is_web_input(attempt.input) => {
                        let cause = match &failure {
                            Some(Failure::Crashed(cause)) => cause,
                            _ => "the container was stopped",
                        };
                        self.finish(attempt.input, results::lost(cause), Default::default());
                    }
                    Some(Failure::Crashed(cause)) if batch.fetched.is_some() => {
                        self.lose(attempt.input, cause);
                    }
                    _ => self.enqueue(attempt.input),
                }
            }
        }
        Some(match failure? {
            Failure::Crashed(cause) => cause,
            Failure::CannotStart(result) => {
                self.start_failed(&function_id, &container, result, true)
            }
            Failure::StartFailed(result) => {
                self.start_failed(&function_id, &container, result, is_builder)
            }
        })
    }

    /// Returns the failure's text.
    fn start_failed(
        &mut self,
        function_id: &str,
        container: &Container,
        result: GenericResult,
        is_final: bool,
    ) -> String {
        let is_current = |it: &&mut super::Function| {
            it.live.as_ref().is_some_and(|live| live.id == container.definition.id)
        };
        if let Some(function) = self.functions.get_mut(function_id).filter(is_current) {
            let pool = &mut function.pool;
            let is_new_round = container.failed_starts_before == pool.failed_starts;
            pool.failed_starts += u32::from(is_new_round);
            pool.last_failed_start = self.now;
            let is_served = pool.containers.iter().any(|it| it.phase == Phase::Serving);
            let is_last = is_final || (is_new_round && pool.failed_starts % MAX_FAILED_STARTS == 0);
            if is_last && !is_served {
                // Those that are still starting would only fail in the same way.
                pool.containers.iter_mut().for_each(|container| container.is_draining = true);
                let levels = pool.levels.values();
                let waiting: HashSet<_> =
                    levels.flat_map(|it| it.waiting.keys().copied()).collect();
                self.finish_all(function_id, |serial| waiting.contains(&serial), &result);
            }
        }
        format!("the container failed to start: {}", result.exception)
    }

    pub fn is_running_call(&self, task_id: &str, call_id: &str) -> bool {
        self.call_ids.serial(call_id).is_some_and(|call| self.runs_call(task_id, call))
    }

    fn runs_call(&self, task_id: &str, call: u64) -> bool {
        let is_its = |it: &Attempt| self.inputs.get(&it.input).is_some_and(|it| it.call == call);
        self.container(task_id).is_ok_and(|(container, _)| container.attempts().any(is_its))
    }

    fn item(&self, attempt: &Attempt) -> Option<api::FunctionGetInputsItem> {
        let (input, call) = self.input(attempt.input)?;
        let invocation =
            if call.kind == CallKind::Spawned { Invocation::Async } else { Invocation::Sync };
        Some(api::FunctionGetInputsItem {
            input_id: self.input_ids.id(attempt.input),
            input: Some(input.payload.clone()),
            kill_switch: false,
            function_call_id: self.call_ids.id(input.call),
            function_call_invocation_type: invocation.into(),
            retry_count: attempt.number,
        })
    }

    pub(super) fn change_pool(&mut self, task_id: &str) -> Option<&mut Pool> {
        let function_id = self.homes.get(task_id)?.clone();
        Some(&mut self.change(&function_id).ok()?.pool)
    }

    pub(super) fn change_container(&mut self, task_id: &str) -> Option<&mut Container> {
        self.change_pool(task_id)?.container(task_id)
    }
}
