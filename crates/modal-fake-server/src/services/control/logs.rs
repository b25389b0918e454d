//! The output of main processes, as text.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use modal_proto::api::{self, FileDescriptor, app_count_logs_response::LogBucket};
use prost_types::Timestamp;

use super::sandboxes;
use crate::{
    clock::{Time, timestamp},
    error::failed,
    grpc::{Call, Method, Payload, Replies},
    ids::Backend,
    output::Spool,
    runner::{Guest, Task},
    services::{Reply, hold_time},
};

/// How often a followed App is looked at again.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(20);

impl Payload for api::TaskLogsBatch {}

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::reads("AppCountLogs", count),
        Method::reads("AppFetchLogs", fetch),
        Method::streams("AppGetLogs", follow_app),
        Method::streams("SandboxGetLogs", follow_sandbox).on(Backend::V1),
    ]
}

/// The cursor is the offset in the stream.
async fn follow_sandbox(
    call: Call,
    request: api::SandboxGetLogsRequest,
) -> Reply<Replies<api::TaskLogsBatch>> {
    let (task, source) = (sandboxes::task(&call, &request.sandbox_id)?, request.file_descriptor());
    let start = (spool(&task.main, source).clone(), Some(cursor(&request.last_entry_id)));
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
        let batch =
            api::TaskLogsBatch { items, entry_id: format!("{next}-0"), ..Default::default() };
        Ok(Some((batch, (spool, Some(next)))))
    });
    Ok(batches.take_until(tokio::time::sleep(hold_time(request.timeout.max(1.0)))).boxed())
}

/// The cursor is the number of lines that have been sent.
async fn follow_app(
    call: Call,
    request: api::AppGetLogsRequest,
) -> Reply<Replies<api::TaskLogsBatch>> {
    let api::AppGetLogsRequest {
        app_id, task_id, sandbox_id, search_text, file_descriptor, ..
    } = request.clone();
    let query = api::AppFetchLogsRequest {
        app_id,
        task_id,
        sandbox_id,
        search_text,
        source: file_descriptor,
        ..Default::default()
    };
    let start = (Arc::new((call, query)), Some(cursor(&request.last_entry_id) as usize));
    let batches = stream::try_unfold(start, async |(shared, sent)| {
        let (Some(sent), (call, query)) = (sent, &*shared) else { return Ok(None) };
        loop {
            let is_done = is_over(call, query)?;
            let lines = lines(call, query)?;
            if lines.len() > sent || is_done {
                let entry_id = format!("{}-0", lines.len());
                let next = (!is_done).then_some(lines.len());
                let task_id = lines.last().map(|(task, _)| task.clone()).unwrap_or_default();
                let items = lines.into_iter().skip(sent).map(|(_, line)| line).collect();
                let batch = api::TaskLogsBatch {
                    task_id,
                    items,
                    entry_id,
                    app_done: is_done,
                    ..Default::default()
                };
                return Ok(Some((batch, (shared, next))));
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    });
    Ok(batches.take_until(tokio::time::sleep(hold_time(request.timeout.max(1.0)))).boxed())
}

/// With a limit, the newest lines are kept.
async fn fetch(call: Call, request: api::AppFetchLogsRequest) -> Reply<api::AppFetchLogsResponse> {
    let lines = lines(&call, &request)?;
    let skipped =
        if request.limit == 0 { 0 } else { lines.len().saturating_sub(request.limit as usize) };
    let batch =
        |(task_id, line)| api::TaskLogsBatch { task_id, items: vec![line], ..Default::default() };
    Ok(api::AppFetchLogsResponse { batches: lines.into_iter().skip(skipped).map(batch).collect() })
}

async fn count(call: Call, request: api::AppCountLogsRequest) -> Reply<api::AppCountLogsResponse> {
    let api::AppCountLogsRequest {
        app_id,
        task_id,
        sandbox_id,
        search_text,
        since,
        until,
        bucket_secs,
        source,
        function_id,
        function_call_id,
    } = request;
    let query = api::AppFetchLogsRequest {
        app_id,
        since,
        until,
        limit: 0,
        source,
        task_id,
        sandbox_id,
        search_text,
        function_id,
        function_call_id,
    };
    let mut buckets = BTreeMap::<u64, LogBucket>::new();
    for (_, line) in lines(&call, &query)? {
        let secs = line.timestamp as u64;
        let start = secs - secs % u64::from(bucket_secs.max(1));
        let bucket = buckets.entry(start).or_default();
        bucket.bucket_start_at = Some(timestamp(Time::from_secs(start)));
        match line.file_descriptor() {
            FileDescriptor::Stderr => bucket.stderr_logs += 1,
            _ => bucket.stdout_logs += 1,
        }
    }
    Ok(api::AppCountLogsResponse { app_id: query.app_id, buckets: buckets.into_values().collect() })
}

fn is_over(call: &Call, query: &api::AppFetchLogsRequest) -> Reply<bool> {
    let is_about_one = !query.task_id.is_empty() || !query.sandbox_id.is_empty();
    match is_about_one {
        true => Ok(tasks(call, query).iter().all(|task| task.end.get().is_some())),
        false => Ok(call.cloud.model().apps.get(&query.app_id)?.value.stopped_at.is_some()),
    }
}

fn tasks(call: &Call, query: &api::AppFetchLogsRequest) -> Vec<Arc<Task>> {
    let model = call.cloud.model();
    let agrees = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
    let sandboxes = model.sandboxes.all().iter().filter(|it| {
        agrees(&query.app_id, &it.app_id)
            && agrees(&query.sandbox_id, &it.id)
            && agrees(&query.task_id, &it.task_id)
    });
    sandboxes.filter_map(|sandbox| call.cloud.runner.task(&sandbox.task_id).ok()).collect()
}

/// Each with its task's id, oldest first.
fn lines(call: &Call, query: &api::AppFetchLogsRequest) -> Reply<Vec<(String, api::TaskLogs)>> {
    let nanos = |time: Timestamp| i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos);
    let period = query.since.map_or(i128::MIN, nanos)..=query.until.map_or(i128::MAX, nanos);
    let sources = [FileDescriptor::Stdout, FileDescriptor::Stderr].into_iter();
    let sources =
        sources.filter(|&source| [FileDescriptor::Unspecified, source].contains(&query.source()));
    let mut found = Vec::new();
    for task in tasks(call, query) {
        for source in sources.clone() {
            for (data, time) in spool(&task.main, source).lines().map_err(failed)? {
                if period.contains(&nanos(timestamp(time))) && data.contains(&query.search_text) {
                    let (timestamp, timestamp_ns) = (time.as_secs_f64(), time.as_nanos() as u64);
                    let line = api::TaskLogs {
                        data,
                        timestamp,
                        timestamp_ns,
                        file_descriptor: source.into(),
                        ..Default::default()
                    };
                    found.push((task.id.clone(), line));
                }
            }
        }
    }
    found.sort_by_key(|(_, line)| line.timestamp_ns);
    Ok(found)
}

fn spool(guest: &Guest, source: FileDescriptor) -> &Arc<Spool> {
    if source == FileDescriptor::Stderr {
        &guest.entrypoint.stderr
    } else {
        &guest.entrypoint.stdout
    }
}

/// Entry ids look like `12-0`.
fn cursor(entry_id: &str) -> u64 {
    entry_id.split('-').next().and_then(|number| number.parse().ok()).unwrap_or_default()
}
