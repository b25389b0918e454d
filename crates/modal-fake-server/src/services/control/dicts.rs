//! Dicts.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use modal_proto::api::{self, dict_list_response::DictInfo};

use super::{creation_info, keep_ephemeral};
use crate::{
    clock::Time,
    grpc::{Call, Method, Payload, Replies},
    model::{Dict, Record},
    services::Reply,
};

impl Payload for api::DictEntry {}

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("DictClear", clear).once(),
        Method::reads("DictContains", contains),
        Method::streams("DictContents", contents),
        Method::writes("DictDelete", delete).once(),
        Method::reads("DictGet", get),
        Method::reads("DictGetById", by_id),
        Method::writes("DictGetOrCreate", get_or_create).once(),
        Method::reads("DictHeartbeat", heartbeat),
        Method::reads("DictLen", len),
        Method::reads("DictList", list),
        Method::writes("DictPop", pop).once(),
        Method::writes("DictUpdate", update).once(),
    ]
}

async fn get_or_create(
    call: Call,
    request: api::DictGetOrCreateRequest,
) -> Reply<api::DictGetOrCreateResponse> {
    let (mut model, now) = (call.cloud.model(), call.cloud.clock.now());
    let environment = model.environment(&request.environment_name)?;
    let (key, creation) =
        ((&*environment, &*request.deployment_name), request.object_creation_type());
    let new = || {
        let mut dict = Dict::default();
        dict.update(&request.data, false, now).map(|_| dict)
    };
    let dict = model.dicts.get_or_create(key, creation, now, new)?;
    Ok(api::DictGetOrCreateResponse { dict_id: dict.id.clone(), metadata: metadata(dict) })
}

async fn by_id(call: Call, request: api::DictGetByIdRequest) -> Reply<api::DictGetByIdResponse> {
    let metadata = metadata(call.cloud.model().dicts.get(&request.dict_id)?);
    Ok(api::DictGetByIdResponse { dict_id: request.dict_id, metadata })
}

async fn heartbeat(call: Call, request: api::DictHeartbeatRequest) -> Reply<()> {
    keep_ephemeral(&call, &request.dict_id, |model| &mut model.dicts)
}

async fn delete(call: Call, request: api::DictDeleteRequest) -> Reply<()> {
    call.cloud.model().dicts.remove(&request.dict_id)
}

async fn list(call: Call, request: api::DictListRequest) -> Reply<api::DictListResponse> {
    let model = call.cloud.model();
    let environment_name = model.environment(&request.environment_name)?;
    let describe = |dict: &Record<Dict>| DictInfo {
        name: dict.name.clone(),
        created_at: dict.created_at.as_secs_f64(),
        dict_id: dict.id.clone(),
        metadata: metadata(dict),
    };
    let page = model
        .dicts
        .page(&environment_name, request.pagination, |real| call.cloud.clock.moment_of(real));
    Ok(api::DictListResponse { dicts: page.into_iter().map(describe).collect(), environment_name })
}

async fn update(call: Call, request: api::DictUpdateRequest) -> Reply<api::DictUpdateResponse> {
    let write = |dict: &mut Dict, now| dict.update(&request.updates, request.if_not_exists, now);
    Ok(api::DictUpdateResponse { created: with(&call, &request.dict_id, write)?? })
}

async fn get(call: Call, request: api::DictGetRequest) -> Reply<api::DictGetResponse> {
    let value = with(&call, &request.dict_id, |dict, now| dict.get(&request.key, now))?;
    Ok(api::DictGetResponse { found: value.is_some(), value })
}

async fn contains(
    call: Call,
    request: api::DictContainsRequest,
) -> Reply<api::DictContainsResponse> {
    let value = with(&call, &request.dict_id, |dict, now| dict.get(&request.key, now))?;
    Ok(api::DictContainsResponse { found: value.is_some() })
}

async fn pop(call: Call, request: api::DictPopRequest) -> Reply<api::DictPopResponse> {
    let value = with(&call, &request.dict_id, |dict, _| dict.pop(&request.key))?;
    Ok(api::DictPopResponse { found: value.is_some(), value })
}

async fn contents(call: Call, request: api::DictContentsRequest) -> Reply<Replies<api::DictEntry>> {
    let half = |is_wanted, bytes: &Bytes| if is_wanted { bytes.clone() } else { Bytes::new() };
    let entry = |(key, value)| {
        Ok(api::DictEntry { key: half(request.keys, key), value: half(request.values, value) })
    };
    let (mut model, now) = (call.cloud.model(), call.cloud.clock.now());
    let dict = model.dicts.get_mut(&request.dict_id)?.value.at(now);
    Ok(stream::iter(dict.contents().map(entry).collect::<Vec<_>>()).boxed())
}

async fn len(call: Call, request: api::DictLenRequest) -> Reply<api::DictLenResponse> {
    let len = with(&call, &request.dict_id, |dict, _| dict.reported_len())?;
    Ok(api::DictLenResponse { len: len as i32 })
}

async fn clear(call: Call, request: api::DictClearRequest) -> Reply<()> {
    with(&call, &request.dict_id, |dict, _| dict.clear())
}

fn with<T>(call: &Call, id: &str, work: impl FnOnce(&mut Dict, Time) -> T) -> Reply<T> {
    let (mut model, now) = (call.cloud.model(), call.cloud.clock.now());
    Ok(work(model.dicts.get_mut(id)?.value.at(now), now))
}

fn metadata(dict: &Record<Dict>) -> Option<api::DictMetadata> {
    Some(api::DictMetadata { name: dict.name.clone(), creation_info: creation_info(dict) })
}
