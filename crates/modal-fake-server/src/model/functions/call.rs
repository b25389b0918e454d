//! A call, and the way of each of its inputs from the queue to one result.
//!
//! - The server retries failures and timeouts, by the delays that a caller uses on the input plane
//!   (SDK).
//! - A timeout counts one attempt's execution (Docs).
//! - A crashed or preempted container's inputs run again, and use no retry (Docs).
//! - Spawned results last 7 days (Docs).

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use modal_proto::api::{self, DataFormat, GenericResult};
use prost::Message;

use super::{Effect, Functions, Timer, container::Attempt, results};
use crate::clock::Time;

/// How long results wait to be read.
const RETENTION: Duration = Duration::from_hours(7 * 24);
/// An input fails when this many containers have died under it.
const MAX_LOSSES: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// `remote` and `remote_gen`.
    Single,
    /// A single call on the input plane, whose caller does the retrying.
    Attempt,
    /// Its caller reads each result once, in the order of their arrival.
    Map,
    /// Its results are kept, for anyone to read by index.
    Spawned,
    /// One request to a web endpoint. It cannot be run again, since its body is gone.
    Web,
}

#[derive(Debug)]
pub(super) struct Call {
    pub function_id: String,
    pub kind: CallKind,
    pub depth: u32,
    /// When the scheduled run was due that it is, or that made it.
    pub scheduled_for: Option<Time>,
    pub created_at: Time,
    pub input_count: u32,
    /// The serials of the inputs without a result, by their index.
    pub unfinished: BTreeMap<u32, u64>,
    /// Encoded `FunctionGetOutputsItem`s: by order of arrival for a map, else by index.
    pub outputs: BTreeMap<u32, Box<[u8]>>,
    pub output_count: u32,
    /// What a generator has yielded, from the first value that its caller may lack.
    pub chunks: VecDeque<api::DataChunk>,
    pub chunk_bytes: usize,
    /// The indexes of the last chunks that came in, and that went out.
    pub last_chunk: u64,
    pub last_chunk_sent: u64,
    /// Its caller has said that it needs no more outputs.
    pub is_cleared: bool,
    pub is_cancelled: bool,
    /// Set while no input is unfinished.
    pub expires_at: Option<Time>,
}

#[derive(Debug)]
pub(super) struct Input {
    pub call: u64,
    pub index: u32,
    pub payload: api::FunctionInput,
    /// How often it has been queued, has failed and been retried, and has lost its container.
    pub attempts: u32,
    pub retries: u32,
    pub losses: u32,
    /// Set while it waits for a retry.
    pub retry_at: Option<Time>,
}

/// A call with unfinished inputs.
#[derive(Debug)]
pub(crate) struct CallSummary {
    pub id: String,
    pub app_id: String,
    pub function_name: String,
    pub unfinished_inputs: usize,
    pub created_at: Time,
    /// False for a scheduled run or a web request, which no program could wait for or cancel.
    pub has_caller: bool,
}

impl Call {
    pub fn new(function_id: &str, kind: CallKind, depth: u32, now: Time) -> Self {
        Self {
            function_id: function_id.into(),
            kind,
            depth,
            scheduled_for: None,
            created_at: now,
            input_count: 0,
            unfinished: BTreeMap::new(),
            outputs: BTreeMap::new(),
            output_count: 0,
            chunks: VecDeque::new(),
            chunk_bytes: 0,
            last_chunk: 0,
            last_chunk_sent: 0,
            is_cleared: false,
            is_cancelled: false,
            expires_at: None,
        }
    }
}

impl Functions {
    /// Oldest first.
    pub fn running_calls(&self) -> Vec<CallSummary> {
        let serials: std::collections::BTreeSet<_> =
            self.inputs.values().map(|it| it.call).collect();
        let summary = |serial: u64| {
            let call = self.calls.get(&serial)?;
            let (definition, app_id) = self.live(&call.function_id).ok()?;
            Some(CallSummary {
                id: self.call_ids.id(serial),
                app_id: app_id.into(),
                function_name: definition.name().into(),
                unfinished_inputs: call.unfinished.len(),
                created_at: call.created_at,
                has_caller: call.scheduled_for.is_none() && call.kind != CallKind::Web,
            })
        };
        serials.into_iter().filter_map(summary).collect()
    }

    /// Returns the input's serial.
    pub(super) fn add_input(
        &mut self,
        serial: u64,
        index: u32,
        payload: api::FunctionInput,
    ) -> u64 {
        let input = self.input_ids.issue();
        let Some(call) = self.calls.get_mut(&serial) else { return input };
        self.history.add_input(serial, payload.method_name());
        call.unfinished.insert(index, input);
        call.input_count = call.input_count.saturating_add(1);
        if let Some(expiry) = call.expires_at.take() {
            self.timers.remove(&(expiry, Timer::Expire { call: serial }));
        }
        if let Some(function) = self.functions.get_mut(&call.function_id) {
            function.unfinished_inputs += 1;
            self.layouts.entry(function.app_id.clone()).or_default().unfinished_inputs += 1;
        }
        let is_cancelled = call.is_cancelled;
        let new = Input {
            call: serial,
            index,
            payload,
            attempts: 0,
            retries: 0,
            losses: 0,
            retry_at: None,
        };
        self.inputs.insert(input, new);
        if is_cancelled {
            self.finish(input, results::cancelled(CANCELLED), DataFormat::Unspecified);
        } else {
            self.enqueue(input);
        }
        input
    }

    pub(super) fn enqueue(&mut self, serial: u64) {
        let Some(input) = self.inputs.get_mut(&serial) else { return };
        let Some(call) = self.calls.get(&input.call) else { return };
        let method = input.payload.method_name().into();
        let attempt = Attempt { input: serial, number: input.attempts, method, cancelled_at: None };
        input.attempts += 1;
        input.retry_at = None;
        if let Some(function) = self.functions.get_mut(&call.function_id) {
            function.pool.enqueue(call.depth, attempt, self.now);
            self.changed.insert(call.function_id.clone());
        }
    }

    /// Retries the input if its Function has retries left, and else gives it this result.
    pub(super) fn fail(&mut self, serial: u64, result: GenericResult, format: DataFormat) {
        let Some((input, call)) = self.input(serial) else { return };
        let definition =
            self.live(&call.function_id).ok().filter(|_| call.kind != CallKind::Attempt);
        match (
            definition.and_then(|it| it.0.retry_delay(input.retries)),
            self.inputs.get_mut(&serial),
        ) {
            (Some(delay), Some(input)) => {
                input.retries += 1;
                input.retry_at = Some(self.now + delay);
                self.effects.push(Effect::Wake { id: self.call_ids.id(input.call) });
                self.timers.insert((self.now + delay, Timer::Retry { input: serial }));
            }
            _ => self.finish(serial, result, format),
        }
    }

    pub(super) fn time_out(&mut self, serial: u64) {
        let function = self.input(serial).and_then(|(_, call)| self.live(&call.function_id).ok());
        if let Some(result) = function.map(|(definition, _)| results::timeout(definition)) {
            self.fail(serial, result, DataFormat::Unspecified);
        }
    }

    /// Queues an input again whose container has died under it. That uses none of its retries.
    pub(super) fn lose(&mut self, serial: u64, cause: &str) {
        if self.input(serial).is_some_and(|(_, call)| call.kind == CallKind::Attempt) {
            return self.finish(serial, results::lost(cause), DataFormat::Unspecified);
        }
        let Some(input) = self.inputs.get_mut(&serial) else { return };
        input.losses += 1;
        if input.losses < MAX_LOSSES {
            return self.enqueue(serial);
        }
        let cause = format!("The input lost {MAX_LOSSES} containers. The last time: {cause}");
        self.finish(serial, results::container_failure(cause), DataFormat::Unspecified);
    }

    /// Gives the input its one result.
    pub(super) fn finish(&mut self, serial: u64, result: GenericResult, format: DataFormat) {
        let Some(input) = self.inputs.remove(&serial) else { return };
        let Some(call) = self.calls.get_mut(&input.call) else { return };
        self.history.add_result(input.call, input.index, &result, self.now);
        let item = api::FunctionGetOutputsItem {
            result: Some(result),
            idx: input.index.cast_signed(),
            input_id: self.input_ids.id(serial),
            data_format: format.into(),
        };
        let key = if call.kind == CallKind::Map { call.output_count } else { input.index };
        call.output_count = call.output_count.saturating_add(1);
        if !call.is_cleared {
            call.outputs.insert(key, item.encode_to_vec().into());
        }
        call.unfinished.remove(&input.index);
        self.effects.push(Effect::Wake { id: self.call_ids.id(input.call) });
        if let Some(function) = self.functions.get_mut(&call.function_id) {
            function.unfinished_inputs -= 1;
            if let Some(layout) = self.layouts.get_mut(&function.app_id) {
                layout.unfinished_inputs -= 1;
                if layout.is_done() {
                    self.effects.push(Effect::AppDone { app_id: function.app_id.clone() });
                }
            }
        }
        self.expire_when_done(input.call);
    }

    /// Takes the input from its queue or its container, and gives it this result.
    pub(super) fn abort(&mut self, serial: u64, result: GenericResult, kills_container: bool) {
        let Some((_, call)) = self.input(serial) else { return };
        let (function_id, depth) = (call.function_id.clone(), call.depth);
        let pool = self.functions.get_mut(&function_id).map(|function| &mut function.pool);
        if let Some(container) = pool.and_then(|pool| pool.withdraw(depth, serial, self.now)) {
            container.wake(&mut self.effects);
            if kills_container {
                container.stop(super::Stop::Interrupt, &mut self.effects);
            }
        }
        self.changed.insert(function_id);
        self.finish(serial, result, DataFormat::Unspecified);
    }

    /// Aborts those of a Function's inputs whose serial `is_meant` picks.
    pub(super) fn finish_all(
        &mut self,
        function_id: &str,
        is_meant: impl Fn(u64) -> bool,
        result: &GenericResult,
    ) {
        let is_its = |serial| self.input(serial).is_some_and(|it| it.1.function_id == function_id);
        let serials = self.inputs.keys().copied().filter(|&it| is_its(it) && is_meant(it));
        for serial in serials.collect::<Vec<_>>() {
            self.abort(serial, result.clone(), false);
        }
    }

    pub(super) fn expire_when_done(&mut self, serial: u64) {
        let Some(call) = self.calls.get_mut(&serial).filter(|it| it.unfinished.is_empty()) else {
            return;
        };
        // An emptied map keeps a node, which would be a third of a finished call's memory.
        call.unfinished = BTreeMap::new();
        let expiry = *call.expires_at.get_or_insert(self.now + RETENTION);
        self.timers.insert((expiry, Timer::Expire { call: serial }));
        self.release_if_read(serial);
    }

    pub(super) fn forget_call(&mut self, serial: u64) {
        if let Some(expiry) = self.calls.get(&serial).and_then(|call| call.expires_at) {
            self.calls.remove(&serial);
            self.timers.remove(&(expiry, Timer::Expire { call: serial }));
            self.effects.push(Effect::Wake { id: self.call_ids.id(serial) });
        }
    }

    pub(super) fn input(&self, serial: u64) -> Option<(&Input, &Call)> {
        let input = self.inputs.get(&serial)?;
        Some((input, self.calls.get(&input.call)?))
    }
}

pub(super) const CANCELLED: &str = "The call was cancelled";
