//! Finding sandboxes and their tasks.

use std::time::Duration;

use modal_proto::api::{self, sandbox_entry::Kind};
use tonic::Status;

use super::sandboxes::{metadata, on_both_backends, status};
use crate::{
    FaultKind,
    cloud::Cloud,
    grpc::{Access, Call, Method},
    ids::Backend,
    model::{Model, Sandbox, tags_from, tags_to},
    services::Reply,
};

const PAGE_ROWS: usize = 100;

pub(super) fn methods() -> Vec<Method> {
    let twins = [
        on_both_backends!(reads, "SandboxGetFromName", from_name),
        on_both_backends!(reads, "SandboxList", by_time),
    ];
    let others = [
        Method::reads("SandboxGetByName", by_name).needs(Access::AuthToken),
        Method::reads("SandboxListPage", by_token).needs(Access::AuthToken),
        Method::reads("TaskGetInfo", task),
        Method::reads("TaskList", tasks),
    ];
    twins.into_iter().flatten().chain(others).collect()
}

async fn by_name(
    call: Call,
    request: api::SandboxGetByNameRequest,
) -> Reply<api::SandboxGetByNameResponse> {
    let api::SandboxGetByNameRequest { name, app_name, environment_name, include_terminated } =
        request;
    let request = api::SandboxGetFromNameRequest {
        sandbox_name: name,
        environment_name,
        app_name,
        include_terminated,
    };
    let info = row(&call.cloud, named(&call.cloud.model(), &request, None)?)?;
    Ok(api::SandboxGetByNameResponse { sandbox: Some(entry(info)) })
}

async fn from_name(
    call: Call,
    request: api::SandboxGetFromNameRequest,
) -> Reply<api::SandboxGetFromNameResponse> {
    let model = call.cloud.model();
    let sandbox = named(&model, &request, call.backend)?;
    Ok(api::SandboxGetFromNameResponse {
        sandbox_id: sandbox.id.clone(),
        metadata: metadata(sandbox),
    })
}

fn named<'a>(
    model: &'a Model,
    request: &api::SandboxGetFromNameRequest,
    backend: Option<Backend>,
) -> Reply<&'a Sandbox> {
    let (name, app_name) = (&request.sandbox_name, &request.app_name);
    let app = model.apps.named(&model.environment(&request.environment_name)?, app_name)?;
    (model.sandboxes.named(&app.id, name))
        .filter(|it| {
            (request.include_terminated || it.end.is_none())
                && backend.is_none_or(|backend| it.backend == backend)
        })
        .ok_or_else(|| {
            Status::not_found(format!("No Sandbox with name '{name}' found in app '{app_name}'"))
        })
}

async fn by_time(call: Call, request: api::SandboxListRequest) -> Reply<api::SandboxListResponse> {
    let model = call.cloud.model();
    let before = match request.before_timestamp {
        0.0 => usize::MAX,
        timestamp => model.sandboxes.position_of_time(timestamp),
    };
    // The V2 method lists the sandboxes of both backends.
    let only = call.backend.filter(|&backend| backend == Backend::V1);
    Ok(api::SandboxListResponse { sandboxes: page(&call.cloud, &model, request, before, only)?.0 })
}

async fn by_token(
    call: Call,
    request: api::SandboxListPageRequest,
) -> Reply<api::SandboxListPageResponse> {
    let before = match request.page_token.as_str() {
        "" => usize::MAX,
        token => token.parse().map_err(|_| Status::invalid_argument("Invalid page token"))?,
    };
    let model = call.cloud.model();
    model.apps.get(&request.app_id)?;
    let request = api::SandboxListRequest {
        app_id: request.app_id,
        tags: request.tags,
        ..Default::default()
    };
    let (rows, next) = page(&call.cloud, &model, request, before, None)?;
    Ok(api::SandboxListPageResponse {
        sandboxes: rows.into_iter().map(entry).collect(),
        next_page_token: next.map(|position| position.to_string()).unwrap_or_default(),
    })
}

/// The rows below the position `before`, and the position for the next page if there is one.
fn page(
    cloud: &Cloud,
    model: &Model,
    request: api::SandboxListRequest,
    before: usize,
    only: Option<Backend>,
) -> Reply<(Vec<api::SandboxInfo>, Option<usize>)> {
    let environment = match request.app_id.as_str() {
        "" => model.environment(&request.environment_name)?,
        id => model.apps.get(id)?.environment.clone(),
    };
    let (faults, mut tags) = (&cloud.faults, tags_from(request.tags));
    if !tags.is_empty() && faults.fires(FaultKind::IgnoreTagFilter {}) {
        tags.clear();
    }
    let needed =
        if tags.len() > 1 && faults.fires(FaultKind::PartialTagFilter {}) { 1 } else { tags.len() };
    let listed_until = faults.fire(|kind| match kind {
        FaultKind::ListLag { ms } => {
            Some(cloud.clock.now().saturating_sub(Duration::from_millis(*ms)))
        }
        _ => None,
    });

    let mut found = model.sandboxes.before(before, request.include_finished).filter(|(_, it)| {
        it.environment == environment
            && (request.app_id.is_empty() || it.app_id == request.app_id)
            && only.is_none_or(|backend| it.backend == backend)
            && listed_until.is_none_or(|time| {
                cloud.runner.task(&it.task_id).is_ok_and(|task| task.started_at() <= time)
            })
            && tags.iter().filter(|(name, value)| it.tags.get(*name) == Some(value)).count()
                >= needed
    });
    let rows = found.by_ref().take(page_size(cloud)).map(|(_, it)| row(cloud, it));
    let mut rows = rows.collect::<Reply<Vec<_>>>()?;
    if !rows.is_empty() && faults.fires(FaultKind::RowsWithoutTags {}) {
        for row in &mut rows {
            (row.tags, row.status) = (Vec::new(), None);
        }
    }
    if !rows.is_empty() && faults.fires(FaultKind::RowsWithoutAppId {}) {
        for row in &mut rows {
            (row.app_id, row.metadata) = (String::new(), None);
        }
    }
    Ok((rows, found.next().map(|(position, _)| position + 1)))
}

pub(super) fn page_size(cloud: &Cloud) -> usize {
    let size = cloud.faults.fire(|kind| match kind {
        FaultKind::PageSize { rows } => Some(*rows as usize),
        _ => None,
    });
    size.unwrap_or(PAGE_ROWS)
}

async fn task(call: Call, request: api::TaskGetInfoRequest) -> Reply<api::TaskGetInfoResponse> {
    let task = call.cloud.runner.task(&request.task_id)?;
    let info = match task.owner.sandbox_id() {
        Some(id) => task_info(call.cloud.model().sandboxes.get(id)?),
        None => api::TaskInfo {
            id: task.id.clone(),
            started_at: task.started_at().as_secs_f64(),
            enqueued_at: task.started_at().as_secs_f64(),
            result: task.end.get().map(|ending| ending.result()),
            ..Default::default()
        },
    };
    Ok(api::TaskGetInfoResponse { app_id: task.app_id.clone(), info: Some(info) })
}

async fn tasks(call: Call, request: api::TaskListRequest) -> Reply<api::TaskListResponse> {
    let model = call.cloud.model();
    let environment = model.environment(&request.environment_name)?;
    let mut tasks = call.cloud.runner.running();
    tasks.retain(|it| {
        it.environment == environment && (request.app_id.is_empty() || it.app_id == request.app_id)
    });
    let tasks = tasks.iter().map(|task| api::TaskStats {
        task_id: task.id.clone(),
        app_id: task.app_id.clone(),
        app_description: (model.apps.get(&task.app_id))
            .map(|app| app.value.description.clone())
            .unwrap_or_default(),
        started_at: task.started_at().as_secs_f64(),
        enqueued_at: task.started_at().as_secs_f64(),
    });
    Ok(api::TaskListResponse { tasks: tasks.collect() })
}

fn entry(row: api::SandboxInfo) -> api::SandboxEntry {
    api::SandboxEntry { kind: Some(Kind::Sandbox(row)) }
}

fn row(cloud: &Cloud, sandbox: &Sandbox) -> Reply<api::SandboxInfo> {
    let (definition, task) = (&sandbox.definition, cloud.runner.task(&sandbox.task_id)?);
    Ok(api::SandboxInfo {
        id: sandbox.id.clone(),
        created_at: sandbox.created_at.as_secs_f64(),
        task_info: Some(task_info(sandbox)),
        app_id: sandbox.app_id.clone(),
        tags: tags_to(&sandbox.tags),
        name: sandbox.name.clone(),
        image_id: definition.image_id.clone(),
        regions: definition.scheduler_placement.clone().unwrap_or_default().regions,
        timeout_secs: definition.timeout_secs,
        idle_timeout_secs: definition.idle_timeout_secs,
        ready_at: task.ready_at.get().map(|time| time.as_secs_f64()),
        readiness_probe: definition.readiness_probe.clone(),
        tunnels: task.tunnels.get().unwrap_or_default(),
        metadata: metadata(sandbox),
        status: Some(status(sandbox, &task)),
    })
}

fn task_info(sandbox: &Sandbox) -> api::TaskInfo {
    api::TaskInfo {
        id: sandbox.task_id.clone(),
        started_at: sandbox.created_at.as_secs_f64(),
        finished_at: sandbox.end.as_ref().map_or(0.0, |(_, time)| time.as_secs_f64()),
        result: sandbox.result(),
        enqueued_at: sandbox.created_at.as_secs_f64(),
        sandbox_id: sandbox.id.clone(),
    }
}
