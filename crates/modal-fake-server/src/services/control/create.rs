//! Creating sandboxes and sidecars.
//!
//! - A sandbox needs an App and a built image (SDK).
//! - A create has no time limit, and neither has the upload of a file (SDK).

use modal_proto::api;

use super::sandboxes;
use crate::{
    cloud::NewSandbox,
    grpc::{Access, Call, Method},
    ids::{self, Backend},
    model::tags_from,
    network::{NetworkSpec, Secrets},
    services::Reply,
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("SandboxCreate", create_v1).once(),
        Method::writes("SandboxCreateV2", create_v2).once().needs(Access::AuthToken),
        Method::writes("SandboxContainerCreateV2", create_sidecar)
            .once()
            .on(Backend::V2)
            .needs(Access::AuthToken),
    ]
}

async fn create_v1(
    call: Call,
    request: api::SandboxCreateRequest,
) -> Reply<api::SandboxCreateResponse> {
    let api::SandboxCreateRequest { app_id, definition, tags, .. } = request;
    let request = api::SandboxCreateV2Request { app_id, definition, tags, ..Default::default() };
    let created = create(&call, request, Backend::V1).await?;
    Ok(api::SandboxCreateResponse { sandbox_id: created.sandbox_id, metadata: created.metadata })
}

async fn create_v2(
    call: Call,
    request: api::SandboxCreateV2Request,
) -> Reply<api::SandboxCreateV2Response> {
    create(&call, request, Backend::V2).await
}

async fn create(
    call: &Call,
    request: api::SandboxCreateV2Request,
    backend: Backend,
) -> Reply<api::SandboxCreateV2Response> {
    let new = new_sandbox(call, request, backend)?;
    let (sandbox_id, task) = call.cloud.create_sandbox(new).await?;
    let model = call.cloud.model();
    let sandbox = model.sandboxes.get(&sandbox_id)?;
    let mut reply = api::SandboxCreateV2Response {
        metadata: sandboxes::metadata(sandbox),
        sandbox_id,
        ..Default::default()
    };
    if sandbox.has_started() {
        reply.command_router_access = Some(sandboxes::router_access(call, &task));
        (reply.task_id, reply.tunnels, reply.sandbox_token) =
            (task.id.clone(), task.tunnels.get().unwrap_or_default(), ids::secret());
    }
    Ok(reply)
}

fn new_sandbox(
    call: &Call,
    request: api::SandboxCreateV2Request,
    backend: Backend,
) -> Reply<NewSandbox> {
    let (model, definition) = (call.cloud.model(), request.definition.unwrap_or_default());
    let given = request.ephemeral_secrets.unwrap_or_default().contents;
    let secrets = Secrets { model: &model, ephemeral: &request.outbound_policy_ephemeral_secrets };
    Ok(NewSandbox {
        backend,
        app_id: request.app_id,
        tags: tags_from(request.tags),
        env: model.variables(&definition.secret_ids, &given, &request.secret_sources)?,
        network: NetworkSpec::of_sandbox(&definition, &secrets)?,
        definition,
    })
}

async fn create_sidecar(
    call: Call,
    request: api::SandboxContainerCreateV2Request,
) -> Reply<api::SandboxContainerCreateV2Response> {
    let task = sandboxes::running_task(&call, &request.sandbox_id)?;
    let given = request.ephemeral_secrets.unwrap_or_default().contents;
    let definition = request.definition.unwrap_or_default();
    let env =
        call.cloud.model().variables(&definition.secret_ids, &given, &request.secret_sources)?;
    let container_id =
        call.cloud.create_sidecar(&task, &request.container_name, &definition, env).await?;
    Ok(api::SandboxContainerCreateV2Response {
        container_id,
        container_name: request.container_name,
    })
}
