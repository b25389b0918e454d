//! Apps.

use std::{sync::Arc, time::Duration};

use modal_proto::api::{self, AppState, app_list_response::AppListItem};
use tonic::Status;

use super::WORKSPACE;
use crate::{
    cloud::Cloud,
    grpc::{Call, Method},
    model::{App, Record},
    services::Reply,
};

/// Three of the heartbeats that a client sends for the App that it runs.
const CLIENT_PATIENCE: Duration = Duration::from_secs(45);

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("AppClientDisconnect", disconnect),
        Method::writes("AppCreate", create).once(),
        Method::reads("AppGetByDeploymentName", by_name),
        Method::reads("AppGetLifecycle", get_lifecycle),
        Method::writes("AppGetOrCreate", get_or_create).once(),
        Method::reads("AppHeartbeat", heartbeat),
        Method::reads("AppList", list),
        Method::writes("AppPublish", publish).once(),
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
    if request.staged {
        return Err(Status::unimplemented("modal-fake-server does not serve staged deployments"));
    }
    // Before the new containers start, since the client ends those that are older than this.
    let deployed_at = call.cloud.clock.now().as_secs_f64();
    call.cloud.scheduler.update_workspace(|workspace| {
        let (model, state) = (&mut workspace.model, request.app_state());
        model.live_app(&request.app_id)?;
        if state == AppState::Deployed {
            model.apps.rename(&request.app_id, &request.name)?;
        }
        model.functions.publish(&request)?;
        if state != AppState::Unspecified {
            model.apps.get_mut(&request.app_id)?.value.state = state;
        }
        Ok::<_, Status>(())
    })?;
    Ok(api::AppPublishResponse { url: call.cloud.url.clone(), deployed_at })
}

async fn heartbeat(call: Call, request: api::AppHeartbeatRequest) -> Reply<()> {
    call.cloud.model().apps.get(&request.app_id)?;
    let (cloud, app_id) = (call.cloud.clone(), request.app_id.clone());
    let on_death = async move { drop(lose_client(&cloud, &app_id).await) };
    let closed = call.connection.closed.clone();
    call.cloud.heartbeats.record(&request.app_id, closed, CLIENT_PATIENCE, on_death);
    Ok(())
}

/// Accepts an App's tags. They only break down the bill, so the journal alone keeps them.
async fn set_tags(call: Call, request: api::AppSetTagsRequest) -> Reply<()> {
    call.cloud.model().apps.get(&request.app_id).map(drop)
}

async fn disconnect(call: Call, request: api::AppClientDisconnectRequest) -> Reply<()> {
    lose_client(&call.cloud, &request.app_id).await
}

/// A deployed App needs no client, and a detached one finishes its calls.
async fn lose_client(cloud: &Arc<Cloud>, app_id: &str) -> Reply<()> {
    let state = cloud.model().apps.get(app_id)?.value.state;
    match state {
        AppState::Deployed | AppState::DetachedDisconnected => Ok(()),
        AppState::Detached => cloud.scheduler.update_workspace(|workspace| {
            workspace.model.apps.get_mut(app_id)?.value.state = AppState::DetachedDisconnected;
            workspace.model.functions.abandon_app(app_id);
            Ok(())
        }),
        _ => cloud.scheduler.stop_app(app_id).await,
    }
}

async fn stop(call: Call, request: api::AppStopRequest) -> Reply<()> {
    call.cloud.scheduler.stop_app(&request.app_id).await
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
