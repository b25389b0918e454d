//! The output of main processes, as text.

use std::{collections::BTreeMap, ops::RangeInclusive};

use futures_util::{StreamExt, TryStreamExt, stream};
use modal_proto::api::{self, FileDescriptor, app_count_logs_response::LogBucket};
use prost_types::Timestamp;
use tonic::Status;

use super::sandboxes;
use crate::{
    clock::{Time, timestamp},
    cloud::{LogBatch, LogQuery},
    error::failed,
    grpc::{Call, Method, Payload, Replies},
    ids::Backend,
    output::{Entry, dropped_notice},
    services::{Reply, entry_id, hold_time, position},
};

impl Payload for api::TaskLogsBatch {}

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::reads("AppCountLogs", count),
        Method::reads("AppFetchLogs", fetch),
        Method::streams("AppGetLogs", follow_app),
        Method::streams("SandboxGetLogs", follow_sandbox).on(Backend::V1),
    ]
}

/// Streams one of a sandbox's own streams. The cursor is the offset in it.
async fn follow_sandbox(
    call: Call,
    request: api::SandboxGetLogsRequest,
) -> Reply<Replies<api::TaskLogsBatch>> {
    let (task, source) = (sandboxes::task(&call, &request.sandbox_id)?, request.file_descriptor());
    let process = &task.main.entrypoint;
    let spool = if source == FileDescriptor::Stderr { &process.stderr } else { &process.stdout };
    let start = (spool.clone(), Some(position(&request.last_entry_id)));
    let batches = stream::try_unfold(start, move |(spool, offset)| async move {
        let Some(offset) = offset else { return Ok(None) };
        let Some((data, next)) = spool.read_text(offset).await.map_err(failed)? else {
            return Ok(Some((
                api::TaskLogsBatch { eof: true, ..Default::default() },
                (spool, None),
            )));
        };
        let items =
            vec![api::TaskLogs { data, file_descriptor: source.into(), ..Default::default() }];
        let batch = api::TaskLogsBatch { items, entry_id: entry_id(next), ..Default::default() };
        Ok(Some((batch, (spool, Some(next)))))
    });
    Ok(batches.take_until(tokio::time::sleep(hold_time(request.timeout.max(1.0)))).boxed())
}

/// Streams an App's log. The cursor is the position in it.
async fn follow_app(
    call: Call,
    request: api::AppGetLogsRequest,
) -> Reply<Replies<api::TaskLogsBatch>> {
    refuse_call_filter(&request.function_call_id)?;
    let query = LogQuery {
        stream: request.file_descriptor(),
        app_id: request.app_id,
        task_id: request.task_id,
        sandbox_id: request.sandbox_id,
        function_id: request.function_id,
        search_text: request.search_text,
    };
    let news = call.cloud.follow_log(query, position(&request.last_entry_id))?;
    let news = news.take_until(tokio::time::sleep(hold_time(request.timeout.max(1.0))));
    let messages = |news: LogBatch| {
        let mut batches = batches(news.entries, news.dropped);
        if news.is_last {
            batches.push(api::TaskLogsBatch { app_done: true, ..Default::default() });
        }
        if let Some(last) = batches.last_mut() {
            last.entry_id = entry_id(news.next);
        }
        stream::iter(batches).map(Ok)
    };
    Ok(news.map_ok(messages).try_flatten().boxed())
}

/// Returns the lines of a period. With a limit, those are the newest.
async fn fetch(call: Call, request: api::AppFetchLogsRequest) -> Reply<api::AppFetchLogsResponse> {
    refuse_call_filter(&request.function_call_id)?;
    let query = LogQuery {
        stream: request.source(),
        app_id: request.app_id,
        task_id: request.task_id,
        sandbox_id: request.sandbox_id,
        function_id: request.function_id,
        search_text: request.search_text,
    };
    let (mut lines, mut dropped) =
        call.cloud.log_lines(query, period(request.since, request.until))?;
    if request.limit > 0 && lines.len() >= request.limit as usize {
        lines.drain(..lines.len() - request.limit as usize);
        dropped = 0;
    }
    Ok(api::AppFetchLogsResponse { batches: batches(lines, dropped) })
}

async fn count(call: Call, request: api::AppCountLogsRequest) -> Reply<api::AppCountLogsResponse> {
    refuse_call_filter(&request.function_call_id)?;
    let query = LogQuery {
        stream: request.source(),
        app_id: request.app_id.clone(),
        task_id: request.task_id,
        sandbox_id: request.sandbox_id,
        function_id: request.function_id,
        search_text: request.search_text,
    };
    let mut buckets = BTreeMap::<u64, LogBucket>::new();
    for line in call.cloud.log_lines(query, period(request.since, request.until))?.0 {
        let secs = line.time.as_secs();
        let start = secs - secs % u64::from(request.bucket_secs.max(1));
        let bucket = buckets.entry(start).or_default();
        bucket.bucket_start_at = Some(timestamp(Time::from_secs(start)));
        match line.origin.stream {
            FileDescriptor::Stderr => bucket.stderr_logs += 1,
            _ => bucket.stdout_logs += 1,
        }
    }
    Ok(api::AppCountLogsResponse {
        app_id: request.app_id,
        buckets: buckets.into_values().collect(),
    })
}

/// One batch for each run of one task's entries, after a notice of the bytes that were `dropped`.
fn batches(entries: Vec<Entry>, dropped: u64) -> Vec<api::TaskLogsBatch> {
    let item = |entry: &Entry| api::TaskLogs {
        data: entry.text.clone(),
        timestamp: entry.time.as_secs_f64(),
        timestamp_ns: entry.time.as_nanos() as u64,
        file_descriptor: entry.origin.stream.into(),
        ..Default::default()
    };
    let notice = (dropped > 0).then(|| {
        let (data, file_descriptor) = (dropped_notice(dropped), FileDescriptor::Info.into());
        let next = entries.first().map(item).unwrap_or_default();
        let items = vec![api::TaskLogs { data, file_descriptor, ..next }];
        api::TaskLogsBatch { items, ..Default::default() }
    });
    let batch = |run: &[Entry]| {
        let origin = &run.first()?.origin;
        Some(api::TaskLogsBatch {
            task_id: origin.task_id.clone(),
            sandbox_id: origin.owner.sandbox_id().unwrap_or_default().into(),
            function_id: origin.owner.function_id().unwrap_or_default().into(),
            items: run.iter().map(item).collect(),
            ..Default::default()
        })
    };
    let runs = entries.chunk_by(|a, b| a.origin.task_id == b.origin.task_id);
    notice.into_iter().chain(runs.filter_map(batch)).collect()
}

fn period(since: Option<Timestamp>, until: Option<Timestamp>) -> RangeInclusive<Time> {
    let time = |at: Timestamp| {
        let nanos = Time::from_nanos(at.nanos.try_into().unwrap_or_default());
        Time::from_secs(at.seconds.try_into().unwrap_or_default()).saturating_add(nanos)
    };
    since.map_or(Time::ZERO, time)..=until.map_or(Time::MAX, time)
}

/// A container's output does not say which of its inputs wrote it.
fn refuse_call_filter(function_call_id: &str) -> Reply<()> {
    if function_call_id.is_empty() {
        return Ok(());
    }
    Err(Status::unimplemented(
        "modal-fake-server does not serve the logs of one Function call; ask for its Function's",
    ))
}
