//! Finding Functions and classes, and asking about them.

use modal_proto::api::{self, function_lookup_error::Reason};
use prost::Message;
use tonic::{Code, Status};

use super::metadata;
use crate::{
    functions::messages::{self, FunctionGetByIdResponse, FunctionGetResponse},
    grpc::{Call, Method},
    model::{Model, functions::Layout},
    services::Reply,
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::reads("AppGetLayout", layout),
        Method::reads("ClassGet", class),
        Method::reads("FunctionGet", by_name),
        Method::reads("FunctionGetById", by_id),
        Method::reads("FunctionGetCurrentStats", stats),
        Method::reads("FunctionGetSchedulingParams", scaling),
    ]
}

async fn layout(call: Call, request: api::AppGetLayoutRequest) -> Reply<api::AppGetLayoutResponse> {
    let model = call.cloud.model();
    let app_layout = Some(messages::layout(&model.functions, &model.apps.get(&request.app_id)?.id));
    Ok(api::AppGetLayoutResponse { app_layout })
}

async fn by_name(call: Call, request: api::FunctionGetRequest) -> Reply<FunctionGetResponse> {
    let (model, tag) = (call.cloud.model(), &request.object_tag);
    let layout = deployed(&model, &request.environment_name, &request.app_name)?;
    let Some((layout, id)) = layout.and_then(|it| Some((it, it.function_ids.get(tag)?))) else {
        let message = format!("App '{}' has no Function '{tag}'", request.app_name);
        let is_class = layout.is_some_and(|layout| layout.class_ids.contains_key(tag));
        return Err(if is_class { class_name_used(message) } else { Status::not_found(message) });
    };
    if ![0, layout.version].contains(&request.app_version) {
        return Err(Status::unimplemented(format!(
            "modal-fake-server keeps only an App's latest version, which is {}",
            layout.version
        )));
    }
    let (definition, app_id) = model.functions.live(id)?;
    Ok(FunctionGetResponse {
        function_id: id.clone(),
        handle_metadata: metadata(&call, definition, app_id),
        function: messages::function_data(definition),
    })
}

async fn by_id(call: Call, request: api::FunctionGetByIdRequest) -> Reply<FunctionGetByIdResponse> {
    let model = call.cloud.model();
    let (definition, app_id) = model.functions.live(&request.function_id)?;
    Ok(FunctionGetByIdResponse {
        function: messages::function_data(definition),
        handle_metadata: metadata(&call, definition, app_id),
    })
}

async fn class(call: Call, request: api::ClassGetRequest) -> Reply<api::ClassGetResponse> {
    let (model, tag) = (call.cloud.model(), &request.object_tag);
    let layout = deployed(&model, &request.environment_name, &request.app_name)?;
    let class_id =
        (layout.and_then(|layout| layout.class_ids.get(tag)).cloned()).ok_or_else(|| {
            Status::not_found(format!("App '{}' has no class '{tag}'", request.app_name))
        })?;
    Ok(api::ClassGetResponse { class_id, handle_metadata: Some(api::ClassHandleMetadata {}) })
}

async fn stats(
    call: Call,
    request: api::FunctionGetCurrentStatsRequest,
) -> Reply<api::FunctionStats> {
    call.cloud.model().functions.stats(&request.function_id)
}

async fn scaling(
    call: Call,
    request: api::FunctionGetSchedulingParamsRequest,
) -> Reply<api::FunctionGetSchedulingParamsResponse> {
    let settings = Some(call.cloud.model().functions.scaling_settings(&request.function_id)?);
    let autoscaler_configuration = Some(api::AutoscalerConfiguration { settings });
    Ok(api::FunctionGetSchedulingParamsResponse { autoscaler_configuration })
}

/// `None` for an App that has published nothing.
fn deployed<'a>(model: &'a Model, environment: &str, name: &str) -> Reply<Option<&'a Layout>> {
    Ok(model.functions.layout(&model.apps.named(&model.environment(environment)?, name)?.id))
}

/// Lets Python tell the user to look the name up as a class.
fn class_name_used(message: String) -> Status {
    let detail = api::FunctionLookupError { reason: Reason::ClassNameUsed.into() };
    let details = prost_types::Any::from_msg(&detail).into_iter().collect();
    let status = api::RpcStatus { code: Code::NotFound as i32, message: message.clone(), details };
    Status::with_details(Code::NotFound, message, status.encode_to_vec().into())
}
