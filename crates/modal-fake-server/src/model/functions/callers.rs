//! What a caller can do: start a call, feed it, read it and cancel it.
//!
//! The limits on a Function's unfinished inputs are Modal's (Docs). Modal's limit of 2,000 pending
//! inputs is not applied, because inputs wait longer on one machine.

use std::{collections::VecDeque, ops::RangeInclusive};

use bytes::Bytes;
use modal_proto::api::{self, function_input::ArgsOneof};
use prost::Message;
use tonic::Status;

use super::{
    CallKind, Effect, Functions,
    call::{CANCELLED, Call},
    results, unserved,
};

/// Modal's limits on a Function's unfinished inputs.
const MAX_INPUTS: usize = 25_000;
const MAX_SPAWNED_INPUTS: usize = 1_000_000;
/// Each depth holds containers while it waits, so a runaway recursion must be stopped.
const MAX_DEPTHS: usize = 100;
/// One reply has outputs or chunks up to the first that passes this size.
const REPLY_BYTES: usize = 4 << 20;
const MAX_READ_CALLS: usize = 5000;
const MAX_READ_BYTES: usize = 32 << 20;

/// Calls that their caller has read to the end, and their sizes. They are kept a little longer, in
/// case the last reply was lost.
#[derive(Debug, Default)]
pub(super) struct ReadCalls {
    oldest_first: VecDeque<(u64, usize)>,
    bytes: usize,
}

/// Which outputs a caller wants.
#[derive(Debug)]
pub(crate) struct Reading {
    /// Indexes of inputs or, for a map, positions in the order of arrival.
    pub range: RangeInclusive<u32>,
    pub most: usize,
    /// The caller will want no more after these.
    pub clears: bool,
}

#[derive(Debug)]
pub(crate) struct Outputs {
    pub items: Vec<api::FunctionGetOutputsItem>,
    /// Where the next reading starts.
    pub next: u32,
    pub unfinished_inputs: usize,
}

impl Functions {
    /// Returns the ids of the call and of its first inputs. `caller` is the calling container, if any.
    pub fn start_call(
        &mut self,
        function_id: &str,
        kind: CallKind,
        (caller, parent_input_id): (Option<&str>, &str),
        items: Vec<api::FunctionPutInputsItem>,
    ) -> Result<(String, Vec<api::FunctionPutInputsResponseItem>), Status> {
        self.check_inputs(function_id, kind, &items)?;
        let depth = self.depth_below(caller, parent_input_id);
        let levels = &self.function(function_id)?.pool.levels;
        if levels.len() >= MAX_DEPTHS && !levels.contains_key(&depth) {
            return Err(Status::failed_precondition(format!(
                "modal-fake-server lets calls of one Function nest only {MAX_DEPTHS} deep"
            )));
        }
        let serial = self.call_ids.issue();
        let call = Call::new(function_id, kind, depth, self.now);
        self.calls.insert(serial, Call { scheduled_for: self.run_of(parent_input_id), ..call });
        let base_id = self.base_id(function_id).to_owned();
        self.history.begin(serial, &base_id, kind, self.now);
        let accepted = self.accept(serial, items);
        self.expire_when_done(serial);
        Ok((self.call_ids.id(serial), accepted))
    }

    pub fn put_inputs(
        &mut self,
        call_id: &str,
        items: Vec<api::FunctionPutInputsItem>,
    ) -> Result<Vec<api::FunctionPutInputsResponseItem>, Status> {
        let (serial, call) = self.call(call_id)?;
        self.check_inputs(&call.function_id, call.kind, &items)?;
        Ok(self.accept(serial, items))
    }

    /// `None` for a call whose results have expired.
    pub fn outputs(&mut self, call_id: &str, reading: &Reading) -> Result<Option<Outputs>, Status> {
        let serial = self.call_serial(call_id)?;
        let Some(call) = self.calls.get_mut(&serial) else { return Ok(None) };
        let (start, is_map) = (*reading.range.start(), call.kind == CallKind::Map);
        // To read on from a position is to have received all before it.
        while let Some(old) = call.outputs.first_entry().filter(|it| is_map && *it.key() < start) {
            old.remove();
        }
        let wanted = call.outputs.range(start..).take_while(|it| reading.range.contains(it.0));
        let (mut items, mut next, mut bytes) = (Vec::new(), start, 0);
        for (key, encoded) in wanted.take(reading.most) {
            items.extend(api::FunctionGetOutputsItem::decode(&**encoded));
            (next, bytes) = (key.saturating_add(1), bytes + encoded.len());
            if bytes >= REPLY_BYTES {
                break;
            }
        }
        let outputs = Outputs { next, unfinished_inputs: call.unfinished.len(), items };
        let is_end = is_map || !outputs.items.is_empty();
        if reading.clears && is_end && call.kind != CallKind::Spawned && !call.is_cleared {
            call.is_cleared = true;
            self.release_if_read(serial);
        }
        Ok(Some(outputs))
    }

    /// Tells that the caller has a generator's chunks up to this index.
    pub fn acknowledge_chunks(&mut self, call_id: &str, last_index: u64) -> Result<(), Status> {
        let serial = self.call(call_id)?.0;
        if let Some(call) = self.calls.get_mut(&serial) {
            let received = call.chunks.partition_point(|chunk| chunk.index <= last_index);
            call.chunk_bytes -= call.chunks.drain(..received).map(|it| weight(&it)).sum::<usize>();
            self.effects.push(Effect::Wake { id: call_id.into() });
        }
        Ok(())
    }

    /// The next chunks after this index, with their weight. They count as sent.
    pub fn chunks_after(
        &mut self,
        call_id: &str,
        last_index: u64,
    ) -> Result<(Vec<api::DataChunk>, usize), Status> {
        let (serial, call) = self.call(call_id)?;
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        for chunk in call.chunks.range(call.chunks.partition_point(|it| it.index <= last_index)..) {
            chunks.push(chunk.clone());
            bytes += weight(chunk);
            if bytes >= REPLY_BYTES {
                break;
            }
        }
        if let Some((call, last)) = self.calls.get_mut(&serial).zip(chunks.last())
            && call.last_chunk_sent < last.index
        {
            call.last_chunk_sent = last.index;
            self.release_if_read(serial);
        }
        Ok((chunks, bytes))
    }

    /// Inputs that come later are cancelled too.
    pub fn cancel(&mut self, call_id: &str, kills_containers: bool) -> Result<(), Status> {
        let serial = self.call_serial(call_id)?;
        let Some(call) = self.calls.get_mut(&serial) else { return Ok(()) };
        call.is_cancelled = true;
        for input in call.unfinished.values().copied().collect::<Vec<_>>() {
            self.abort(input, results::cancelled(CANCELLED), kills_containers);
        }
        Ok(())
    }

    pub fn describe_call(&self, call_id: &str) -> Result<api::FunctionCallFromIdResponse, Status> {
        let call = self.call(call_id)?.1;
        let (function_id, app_id) =
            (call.function_id.clone(), self.function(&call.function_id)?.app_id.clone());
        Ok(api::FunctionCallFromIdResponse {
            function_call_id: call_id.into(),
            num_inputs: call.input_count.cast_signed(),
            metadata: Some(api::FunctionCallHandleMetadata { app_id, function_id }),
        })
    }

    /// Lets a call go once its caller has been sent all that there is.
    pub(super) fn release_if_read(&mut self, serial: u64) {
        let Some(call) = self.calls.get(&serial) else { return };
        if !call.is_cleared || !call.unfinished.is_empty() || call.last_chunk_sent < call.last_chunk
        {
            return;
        }
        let bytes = call.chunk_bytes + call.outputs.values().map(|it| it.len()).sum::<usize>();
        self.read_calls.oldest_first.push_back((serial, bytes));
        self.read_calls.bytes += bytes;
        while let Some(old) = self.read_calls.pop_excess() {
            self.forget_call(old);
        }
    }

    pub(super) fn call(&self, id: &str) -> Result<(u64, &Call), Status> {
        let serial = self.call_serial(id)?;
        let expired =
            || Status::not_found(format!("The results of Function call '{id}' have expired"));
        Ok((serial, self.calls.get(&serial).ok_or_else(expired)?))
    }

    fn call_serial(&self, id: &str) -> Result<u64, Status> {
        let missing = || Status::not_found(format!("Function call '{id}' not found"));
        self.call_ids.serial(id).ok_or_else(missing)
    }

    fn check_inputs(
        &self,
        function_id: &str,
        kind: CallKind,
        items: &[api::FunctionPutInputsItem],
    ) -> Result<(), Status> {
        let definition = self.live(function_id)?.0;
        if let Some(feature) = definition.unserved_feature() {
            return Err(unserved(definition.name(), feature));
        }
        for item in items {
            let input = item.input.as_ref().filter(|_| item.idx >= 0).ok_or_else(|| {
                Status::invalid_argument(
                    "An item needs an input, and an index that is not negative",
                )
            })?;
            definition.check_method(input.method_name(), kind == CallKind::Web)?;
        }
        let most = if kind == CallKind::Spawned { MAX_SPAWNED_INPUTS } else { MAX_INPUTS };
        if self.function(function_id)?.unfinished_inputs + items.len() > most {
            return Err(Status::resource_exhausted(format!(
                "Function {} has reached its limit of {most} unfinished inputs",
                definition.name()
            )));
        }
        Ok(())
    }

    fn accept(
        &mut self,
        serial: u64,
        items: Vec<api::FunctionPutInputsItem>,
    ) -> Vec<api::FunctionPutInputsResponseItem> {
        let accept = |api::FunctionPutInputsItem { idx, input }| {
            let (index, mut payload) = (idx.cast_unsigned(), input.unwrap_or_default());
            if let Some(ArgsOneof::Args(args)) = &mut payload.args_oneof {
                // A slice would keep the whole request in memory.
                *args = Bytes::copy_from_slice(args);
            }
            let known =
                self.calls.get(&serial).and_then(|call| call.unfinished.get(&index).copied());
            let input = known.unwrap_or_else(|| self.add_input(serial, index, payload));
            let input_id = self.input_ids.id(input);
            api::FunctionPutInputsResponseItem { idx, input_id, ..Default::default() }
        };
        items.into_iter().map(accept).collect()
    }

    /// A thread that the user's code started names no parent input, but its container is known.
    fn depth_below(&self, caller: Option<&str>, parent_input_id: &str) -> u32 {
        let parent = self.input_ids.serial(parent_input_id).and_then(|serial| self.input(serial));
        let of_container = || {
            let container = self.container(caller?).ok()?.0;
            Some(container.batches.iter().map(|batch| batch.depth).max().unwrap_or(0))
        };
        let depth = parent.map(|(_, call)| call.depth).or_else(of_container);
        depth.map_or(0, |depth| depth.saturating_add(1))
    }
}

impl ReadCalls {
    fn pop_excess(&mut self) -> Option<u64> {
        let count = self.oldest_first.len();
        let is_over = count > MAX_READ_CALLS || (self.bytes > MAX_READ_BYTES && count > 1);
        let (serial, bytes) = self.oldest_first.pop_front_if(|_| is_over)?;
        self.bytes -= bytes;
        Some(serial)
    }
}

/// The memory that a chunk takes.
pub(crate) fn weight(chunk: &api::DataChunk) -> usize {
    size_of::<api::DataChunk>() + chunk.encoded_len()
}
