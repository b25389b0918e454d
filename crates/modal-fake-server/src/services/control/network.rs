//! Tunnels, connect tokens and outbound limits.

use modal_proto::api::{self, generic_result::GenericStatus};

use super::sandboxes::{on_both_backends, running_task};
use crate::{
    error::failed,
    grpc::{Call, Method},
    ids,
    model::check,
    network::{Policy, Secrets},
    services::{Reply, hold},
    tunnels::open_gate,
};

const DEFAULT_CONNECT_PORT: u32 = 8080;
const MAX_USER_METADATA_CHARS: usize = 512;

pub(super) fn methods() -> Vec<Method> {
    [
        on_both_backends!(writes, "SandboxCreateConnectToken", connect_token),
        on_both_backends!(reads, "SandboxGetTunnels", tunnels),
        on_both_backends!(writes, "SandboxSetOutboundPolicy", set_policy),
    ]
    .into_iter()
    .flatten()
    .chain([Method::reads("ProxyGet", proxy)])
    .collect()
}

async fn set_policy(
    call: Call,
    request: api::SandboxSetOutboundPolicyRequest,
) -> Reply<api::SandboxSetOutboundPolicyResponse> {
    let (routes, ephemeral) =
        (request.outbound_policy.unwrap_or_default(), &request.outbound_policy_ephemeral_secrets);
    let policy = Policy::from_routes(&routes, &Secrets { model: &call.cloud.model(), ephemeral })?;
    let task = running_task(&call, &request.sandbox_id)?;
    if !task.is_router_up() {
        return Err(tonic::Status::unavailable("injected fault: the sandbox is still starting"));
    }
    task.main.network().set_routes(policy).await?;
    Ok(api::SandboxSetOutboundPolicyResponse {})
}

/// Only Modal's dashboard makes proxies, so here every name has one.
async fn proxy(_: Call, request: api::ProxyGetRequest) -> Reply<api::ProxyGetResponse> {
    let proxy = api::Proxy { name: request.name, proxy_id: ids::new("pr") };
    Ok(api::ProxyGetResponse { proxy: Some(proxy) })
}

async fn tunnels(
    call: Call,
    request: api::SandboxGetTunnelsRequest,
) -> Reply<api::SandboxGetTunnelsResponse> {
    let task = running_task(&call, &request.sandbox_id)?;
    let tunnels = hold(request.timeout, task.tunnels.wait()).await;
    let status = if tunnels.is_some() { GenericStatus::Success } else { GenericStatus::Timeout };
    let result = Some(api::GenericResult { status: status.into(), ..Default::default() });
    Ok(api::SandboxGetTunnelsResponse { result, tunnels: tunnels.unwrap_or_default() })
}

async fn connect_token(
    call: Call,
    request: api::SandboxCreateConnectTokenRequest,
) -> Reply<api::SandboxCreateConnectTokenResponse> {
    let task = running_task(&call, &request.sandbox_id)?;
    let port = check::port(request.port.unwrap_or(DEFAULT_CONNECT_PORT))?;
    check::require(request.user_metadata.chars().count() <= MAX_USER_METADATA_CHARS, || {
        format!("User metadata must not exceed {MAX_USER_METADATA_CHARS} characters")
    })?;
    let (url, token) =
        open_gate(&call.cloud.gateway, task, port, &request.user_metadata).await.map_err(failed)?;
    Ok(api::SandboxCreateConnectTokenResponse { url, token })
}
