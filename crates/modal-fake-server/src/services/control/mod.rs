//! The control plane.

mod apps;
mod create;
mod events;
mod file_handles;
mod images;
mod listing;
mod logs;
mod mounts;
mod network;
mod older_sdks;
mod sandboxes;
mod secrets;
mod volumes;
mod workspace;

use modal_proto::api;

use crate::{grpc::Method, model::Record};

/// The name of the one workspace, and of its one user.
const WORKSPACE: &str = "local";

pub(super) fn methods() -> Vec<Method> {
    [
        apps::methods(),
        create::methods(),
        events::methods(),
        file_handles::methods(),
        images::methods(),
        listing::methods(),
        logs::methods(),
        mounts::methods(),
        network::methods(),
        older_sdks::methods(),
        sandboxes::methods(),
        secrets::methods(),
        volumes::methods(),
        workspace::methods(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn creation_info<T>(record: &Record<T>) -> Option<api::CreationInfo> {
    Some(api::CreationInfo {
        created_at: record.created_at.as_secs_f64(),
        created_by: WORKSPACE.into(),
    })
}
