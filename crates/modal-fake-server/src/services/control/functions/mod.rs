//! Functions and classes.
//!
//! The messages of definitions, calls, maps, generators, blobs and cancels are those that Modal's
//! clients send and expect (SDK).

mod calls;
mod containers;
mod definitions;
mod lookups;
mod web;

use modal_proto::api;

use crate::{
    FaultKind,
    functions::messages::handle_metadata,
    grpc::{Call, Method},
    model::functions::Definition,
};

/// The fake has one region.
const INPUT_PLANE_REGION: &str = "local";

pub(super) fn methods() -> Vec<Method> {
    let all = [
        calls::methods(),
        containers::methods(),
        definitions::methods(),
        lookups::methods(),
        web::methods(),
    ];
    all.into_iter().flatten().collect()
}

/// Names the input plane while that switch is on. A container has no token to use it with.
fn metadata(
    call: &Call,
    definition: &Definition,
    app_id: &str,
) -> Option<api::FunctionHandleMetadata> {
    let mut metadata = handle_metadata(&definition.spec, &definition.id, app_id);
    if call.connection.task_id().is_none() && call.cloud.faults.fires(FaultKind::InputPlane {}) {
        let name_it = |metadata: &mut api::FunctionHandleMetadata| {
            metadata.input_plane_url = Some(call.server_url());
            metadata.input_plane_region = Some(INPUT_PLANE_REGION.into());
        };
        metadata.method_handle_metadata.values_mut().for_each(name_it);
        name_it(&mut metadata);
    }
    Some(metadata)
}
