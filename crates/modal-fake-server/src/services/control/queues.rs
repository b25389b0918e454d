//! Queues.

use modal_proto::api::{self, queue_list_response::QueueInfo};

use super::{creation_info, keep_ephemeral};
use crate::{
    grpc::{Call, Method},
    model::{Queue, Record, check::require},
    services::{Reply, entry_id, hold, position},
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("QueueClear", clear).once(),
        Method::writes("QueueDelete", delete).once(),
        Method::reads("QueueGet", get).once(),
        Method::reads("QueueGetById", by_id),
        Method::writes("QueueGetOrCreate", get_or_create).once(),
        Method::reads("QueueHeartbeat", heartbeat),
        Method::reads("QueueLen", len),
        Method::reads("QueueList", list),
        Method::reads("QueueNextItems", next_items),
        Method::writes("QueuePut", put).once(),
    ]
}

async fn get_or_create(
    call: Call,
    request: api::QueueGetOrCreateRequest,
) -> Reply<api::QueueGetOrCreateResponse> {
    let (mut model, now) = (call.cloud.model(), call.cloud.clock.now());
    let environment = model.environment(&request.environment_name)?;
    let (key, creation) =
        ((&*environment, &*request.deployment_name), request.object_creation_type());
    let queue = model.queues.get_or_create(key, creation, now, || Ok(Queue::default()))?;
    Ok(api::QueueGetOrCreateResponse { queue_id: queue.id.clone(), metadata: metadata(queue) })
}

async fn by_id(call: Call, request: api::QueueGetByIdRequest) -> Reply<api::QueueGetByIdResponse> {
    let metadata = metadata(call.cloud.model().queues.get(&request.queue_id)?);
    Ok(api::QueueGetByIdResponse { queue_id: request.queue_id, metadata })
}

async fn heartbeat(call: Call, request: api::QueueHeartbeatRequest) -> Reply<()> {
    keep_ephemeral(&call, &request.queue_id, |model| &mut model.queues)
}

async fn delete(call: Call, request: api::QueueDeleteRequest) -> Reply<()> {
    call.cloud.model().queues.remove(&request.queue_id)?;
    call.cloud.wakeups.wake(&request.queue_id);
    Ok(())
}

async fn list(call: Call, request: api::QueueListRequest) -> Reply<api::QueueListResponse> {
    let (mut model, now) = (call.cloud.model(), call.cloud.clock.now());
    let environment_name = model.environment(&request.environment_name)?;
    let describe = |queue: &Record<Queue>| QueueInfo {
        name: queue.name.clone(),
        created_at: queue.created_at.as_secs_f64(),
        queue_id: queue.id.clone(),
        metadata: metadata(queue),
        ..Default::default()
    };
    let page = model
        .queues
        .page(&environment_name, request.pagination, |real| call.cloud.clock.moment_of(real));
    let mut queues: Vec<_> = page.into_iter().map(describe).collect();
    for info in &mut queues {
        let queue = model.queues.get_mut(&info.queue_id)?.value.at(now);
        (info.num_partitions, info.total_size) =
            (queue.partition_count() as i32, queue.len(None) as i32);
    }
    Ok(api::QueueListResponse { queues, environment_name })
}

async fn put(call: Call, request: api::QueuePutRequest) -> Reply<()> {
    let api::QueuePutRequest { queue_id, values, partition_key, partition_ttl_seconds } = request;
    let now = call.cloud.clock.now();
    with(&call, &queue_id, |it| it.put(&partition_key, &values, partition_ttl_seconds, now))??;
    call.cloud.wakeups.wake(&queue_id);
    Ok(())
}

async fn get(call: Call, request: api::QueueGetRequest) -> Reply<api::QueueGetResponse> {
    require(request.n_values > 0, || "n_values must be positive".into())?;
    let take = |queue: &mut Queue| queue.take(&request.partition_key, request.n_values as usize);
    let values = wait_for(&call, &request.queue_id, request.timeout, take).await?;
    Ok(api::QueueGetResponse { values })
}

async fn next_items(
    call: Call,
    request: api::QueueNextItemsRequest,
) -> Reply<api::QueueNextItemsResponse> {
    let read = |it: &mut Queue| it.after(&request.partition_key, position(&request.last_entry_id));
    let items = wait_for(&call, &request.queue_id, request.item_poll_timeout, read).await?;
    let item = |(entry, value)| api::QueueItem { value, entry_id: entry_id(entry) };
    Ok(api::QueueNextItemsResponse { items: items.into_iter().map(item).collect() })
}

async fn len(call: Call, request: api::QueueLenRequest) -> Reply<api::QueueLenResponse> {
    let partition = (!request.total).then_some(&*request.partition_key);
    Ok(api::QueueLenResponse {
        len: with(&call, &request.queue_id, |it| it.len(partition))? as i32,
    })
}

async fn clear(call: Call, request: api::QueueClearRequest) -> Reply<()> {
    let partition = (!request.all_partitions).then_some(&*request.partition_key);
    with(&call, &request.queue_id, |queue| queue.clear(partition))
}

fn with<T>(call: &Call, id: &str, work: impl FnOnce(&mut Queue) -> T) -> Reply<T> {
    Ok(work(call.cloud.model().queues.get_mut(id)?.value.at(call.cloud.clock.now())))
}

/// Holds the call until `read` gives something, for up to `secs`.
async fn wait_for<T>(
    call: &Call,
    id: &str,
    secs: f32,
    read: impl Fn(&mut Queue) -> Vec<T>,
) -> Reply<Vec<T>> {
    let attempt = || Some(with(call, id, &read)).filter(|it| !it.as_ref().is_ok_and(Vec::is_empty));
    hold(secs, call.cloud.wakeups.until(id, attempt)).await.unwrap_or(Ok(Vec::new()))
}

fn metadata(queue: &Record<Queue>) -> Option<api::QueueMetadata> {
    Some(api::QueueMetadata { name: queue.name.clone(), creation_info: creation_info(queue) })
}
