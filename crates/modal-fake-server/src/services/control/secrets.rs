//! Secrets.

use modal_proto::api;
use tonic::Status;

use super::creation_info;
use crate::{
    grpc::{Call, Method},
    model::{Record, Variables, check},
    services::Reply,
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("SecretDelete", delete).once(),
        Method::reads("SecretGetInfo", info),
        Method::writes("SecretGetOrCreate", get_or_create).once(),
        Method::reads("SecretList", list),
        Method::writes("SecretUpdate", update),
    ]
}

async fn get_or_create(
    call: Call,
    request: api::SecretGetOrCreateRequest,
) -> Reply<api::SecretGetOrCreateResponse> {
    let mut model = call.cloud.model();
    let environment = model.home(&request.app_id, &request.environment_name)?;
    let (key, creation) =
        ((&*environment, &*request.deployment_name), request.object_creation_type());
    let new = || check::variables(&request.env_dict).map(|()| request.env_dict.clone());
    let secret = model.secrets.get_or_create(key, creation, call.cloud.clock.now(), new)?;
    let mut missing = request.required_keys;
    missing.retain(|key| !secret.value.contains_key(key));
    if !missing.is_empty() {
        return Err(Status::failed_precondition(format!(
            "Secret is missing key(s): {}",
            missing.join(", ")
        )));
    }
    Ok(api::SecretGetOrCreateResponse { secret_id: secret.id.clone(), metadata: metadata(secret) })
}

async fn info(call: Call, request: api::SecretGetInfoRequest) -> Reply<api::SecretGetInfoResponse> {
    Ok(api::SecretGetInfoResponse {
        metadata: metadata(call.cloud.model().secrets.get(&request.secret_id)?),
    })
}

async fn update(call: Call, request: api::SecretUpdateRequest) -> Reply<()> {
    let mut model = call.cloud.model();
    let secret = model.secrets.get_mut(&request.secret_id)?;
    let mut updated = secret.value.clone();
    for update in request.updates {
        match update.value {
            Some(value) => updated.insert(update.key, value),
            None => updated.remove(&update.key),
        };
    }
    check::variables(&updated).map(|()| secret.value = updated)
}

async fn delete(call: Call, request: api::SecretDeleteRequest) -> Reply<()> {
    call.cloud.model().secrets.remove(&request.secret_id)
}

async fn list(call: Call, request: api::SecretListRequest) -> Reply<api::SecretListResponse> {
    let model = call.cloud.model();
    let environment_name = model.environment(&request.environment_name)?;
    let items = model
        .secrets
        .page(&environment_name, request.pagination, |real| call.cloud.clock.moment_of(real))
        .into_iter()
        .map(|secret| api::SecretListItem {
            label: secret.name.clone(),
            created_at: secret.created_at.as_secs_f64(),
            environment_name: secret.environment.clone(),
            secret_id: secret.id.clone(),
            metadata: metadata(secret),
            ..Default::default()
        });
    Ok(api::SecretListResponse { items: items.collect(), environment_name })
}

fn metadata(secret: &Record<Variables>) -> Option<api::SecretMetadata> {
    Some(api::SecretMetadata {
        name: secret.name.clone(),
        creation_info: creation_info(secret),
        keys: secret.value.keys().cloned().collect(),
        environment_name: secret.environment.clone(),
    })
}
