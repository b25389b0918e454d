//! Apps.

use modal_proto::api::{self, AppState, app_list_response::AppListItem};

use super::WORKSPACE;
use crate::{
    grpc::{Call, Method},
    model::{App, Ending, Record},
    services::Reply,
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("AppClientDisconnect", disconnect),
        Method::writes("AppCreate", create).once(),
        Method::reads("AppGetByDeploymentName", by_name),
        Method::reads("AppGetLifecycle", get_lifecycle),
        Method::writes("AppGetOrCreate", get_or_create).once(),
        Method::reads("AppHeartbeat", heartbeat),
        Method::reads("AppList", list),
        Method::writes("AppPublish", publish),
        Method::writes("AppSetTags", set_tags),
        Method::writes("AppStop", stop),
    ]
}

async fn get_or_create(
    call: Call,
    request: api::AppGetOrCreateRequest,
) -> Reply<api::AppGetOrCreateResponse> {
    let (mut model, name) = (call.cloud.model(), &request.app_name);
    let environment = model.environment(&request.environment_name)?;
    let new = || Ok(App { description: name.clone(), state: AppState::Deployed, stopped_at: None });
    let app = model.apps.get_or_create(
        (&environment, name),
        request.object_creation_type(),
        call.cloud.clock.now(),
        new,
    )?;
    Ok(api::AppGetOrCreateResponse { app_id: app.id.clone(), handle_metadata: metadata(app) })
}

async fn create(call: Call, request: api::AppCreateRequest) -> Reply<api::AppCreateResponse> {
    let mut model = call.cloud.model();
    let environment = model.environment(&request.environment_name)?;
    let app =
        App { state: request.app_state(), description: request.description, stopped_at: None };
    let app_id = model.apps.insert(&environment, call.cloud.clock.now(), app).id.clone();
    Ok(api::AppCreateResponse {
        app_id,
        app_page_url: call.cloud.url.clone(),
        app_logs_url: call.cloud.url.clone(),
    })
}

async fn publish(call: Call, request: api::AppPublishRequest) -> Reply<api::AppPublishResponse> {
    let mut model = call.cloud.model();
    model.live_app(&request.app_id)?;
    if request.app_state() == AppState::Deployed {
        model.apps.rename(&request.app_id, &request.name)?;
    }
    model.apps.get_mut(&request.app_id)?.value.state = request.app_state();
    Ok(api::AppPublishResponse {
        url: call.cloud.url.clone(),
        deployed_at: call.cloud.clock.now().as_secs_f64(),
    })
}

async fn heartbeat(call: Call, request: api::AppHeartbeatRequest) -> Reply<()> {
    call.cloud.model().apps.get(&request.app_id).map(drop)
}

/// Tags only break down the bill, so the journal is all that keeps them.
async fn set_tags(call: Call, request: api::AppSetTagsRequest) -> Reply<()> {
    call.cloud.model().apps.get(&request.app_id).map(drop)
}

async fn disconnect(call: Call, request: api::AppClientDisconnectRequest) -> Reply<()> {
    let state = call.cloud.model().apps.get(&request.app_id)?.value.state;
    match state {
        AppState::Deployed | AppState::Detached => Ok(()),
        _ => stop(call, api::AppStopRequest { app_id: request.app_id }).await,
    }
}

async fn stop(call: Call, request: api::AppStopRequest) -> Reply<()> {
    call.cloud.model().stop_app(&request.app_id, call.cloud.clock.now())?;
    call.cloud.runner.stop_where(|task| task.app_id == request.app_id, Ending::AppStopped).await;
    Ok(())
}

async fn by_name(
    call: Call,
    request: api::AppGetByDeploymentNameRequest,
) -> Reply<api::AppGetByDeploymentNameResponse> {
    let model = call.cloud.model();
    let environment_name = model.environment(&request.environment_name)?;
    let latest =
        model.apps.all_in(&environment_name).into_iter().find(|app| app.name == request.name);
    let id_if = |is_stopped| {
        latest.filter(|app| app.value.stopped_at.is_some() == is_stopped).map(|app| app.id.clone())
    };
    Ok(api::AppGetByDeploymentNameResponse {
        app_id: id_if(false).unwrap_or_default(),
        previous_app_id: id_if(true).unwrap_or_default(),
        lifecycle: latest.and_then(lifecycle),
        environment_name,
    })
}

async fn get_lifecycle(
    call: Call,
    request: api::AppGetLifecycleRequest,
) -> Reply<api::AppGetLifecycleResponse> {
    Ok(api::AppGetLifecycleResponse {
        lifecycle: lifecycle(call.cloud.model().apps.get(&request.app_id)?),
    })
}

async fn list(call: Call, request: api::AppListRequest) -> Reply<api::AppListResponse> {
    let model = call.cloud.model();
    let running = call.cloud.runner.running();
    let item = |app: &Record<App>| AppListItem {
        app_id: app.id.clone(),
        description: app.value.description.clone(),
        state: app.value.state.into(),
        created_at: app.created_at.as_secs_f64(),
        stopped_at: app.value.stopped_at.unwrap_or_default().as_secs_f64(),
        n_running_tasks: running.iter().filter(|it| it.app_id == app.id).count() as i32,
        name: app.name.clone(),
        metadata: metadata(app),
    };
    let apps = model.apps.all_in(&model.environment(&request.environment_name)?);
    Ok(api::AppListResponse { apps: apps.into_iter().map(item).collect() })
}

fn metadata(app: &Record<App>) -> Option<api::AppHandleMetadata> {
    Some(api::AppHandleMetadata {
        description: app.value.description.clone(),
        app_id: app.id.clone(),
        environment_name: app.environment.clone(),
        lifecycle: lifecycle(app),
    })
}

fn lifecycle(app: &Record<App>) -> Option<api::AppLifecycle> {
    let created_at = app.created_at.as_secs_f64();
    Some(api::AppLifecycle {
        app_state: app.value.state.into(),
        created_at,
        created_by: WORKSPACE.into(),
        deployed_at: if app.name.is_empty() { 0.0 } else { created_at },
        stopped_at: app.value.stopped_at.unwrap_or_default().as_secs_f64(),
        ..Default::default()
    })
}
