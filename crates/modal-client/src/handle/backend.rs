//! The calls about a sandbox that differ between Modal's two backends.

use std::sync::Arc;

use modal_proto::{api, router::TaskContainerCreateRequest};

use super::{Handle, Tags, tags_to_wire};
use crate::{
    Backend, Method, Result, RetryPolicy, RpcError, check,
    transport::{ControlCall, ControlRpc, RouterAccess, rpc},
};

pub(super) fn backend_of(sandbox_id: &str) -> Backend {
    if check::is_id("sb-", sandbox_id) { Backend::V1 } else { Backend::V2 }
}

impl Handle {
    /// A call about this sandbox, by whichever method its backend has for it.
    pub fn call<Req: Clone, Reply>(
        &self,
        v1: ControlRpc<Req, Reply>,
        v2: ControlRpc<Req, Reply>,
        request: Req,
    ) -> ControlCall<'_, Req, Reply> {
        match self.backend {
            Backend::V1 => self.session.call(v1, request),
            Backend::V2 => self.call_v2(self.session.retry, v2, request),
        }
    }

    fn call_v2<Req: Clone, Reply>(
        &self,
        policy: RetryPolicy,
        rpc: ControlRpc<Req, Reply>,
        request: Req,
    ) -> ControlCall<'_, Req, Reply> {
        let call = self.session.transport().control.call(policy, rpc, request);
        call.with_auth_token().with_sandbox_token(&self.token)
    }

    pub async fn set_tags(&self, tags: &Tags) -> Result<()> {
        let request = api::SandboxTagsSetRequest {
            environment_name: match self.backend {
                Backend::V1 => self.session.environment.to_string(),
                Backend::V2 => String::new(),
            },
            sandbox_id: self.id.clone(),
            tags: tags_to_wire(tags),
        };
        let result = self.call(rpc!(sandbox_tags_set), rpc!(sandbox_tags_set_v2), request);
        self.explain(result.send().await).await
    }

    /// Returns the new container's id.
    pub async fn create_sidecar(
        self: &Arc<Self>,
        name: &str,
        definition: api::Sandbox,
        secret_sources: Vec<api::SecretSource>,
    ) -> Result<String> {
        if self.backend == Backend::V2 {
            let request = api::SandboxContainerCreateV2Request {
                sandbox_id: self.id.clone(),
                container_name: name.into(),
                definition: Some(definition),
                secret_sources,
                ..Default::default()
            };
            let call = self.call_v2(self.session.retry, rpc!(sandbox_container_create_v2), request);
            return Ok(self.explain(call.send().await).await?.container_id);
        }
        let request = TaskContainerCreateRequest {
            container_name: name.into(),
            image_id: definition.image_id,
            args: definition.entrypoint_args,
            workdir: definition.workdir.unwrap_or_default(),
            volume_mounts: definition.volume_mounts,
            network_access: definition.network_access,
            pty_info: definition.pty_info,
            memory_reserve_consume_mib: definition.resources.map(|share| share.memory_mb),
            secret_sources,
            ..Default::default()
        };
        let request = |task_id| TaskContainerCreateRequest { task_id, ..request.clone() };
        Ok(self.router().call(rpc!(router.task_container_create), request).await?.container_id)
    }

    pub(super) async fn fetch_access(self: Arc<Self>) -> Result<Arc<RouterAccess>> {
        let (task_id, (url, jwt)) = match self.backend {
            Backend::V1 => {
                let task_id = self.task_id().await?;
                let request = api::TaskGetCommandRouterAccessRequest { task_id: task_id.clone() };
                let call = self.session.call(rpc!(task_get_command_router_access), request);
                let reply = self.explain(call.send().await).await?;
                (task_id, (reply.url, reply.jwt))
            }
            Backend::V2 => {
                // Asking at once saves a round trip, but fails if the task is not scheduled yet.
                let early = self.access_v2(RetryPolicy { max_retries: 0, ..self.session.retry });
                match tokio::try_join!(self.task_id(), async { Ok(early.await) })? {
                    (task_id, Ok(access)) => (task_id, access),
                    (task_id, Err(_)) => {
                        (task_id, self.explain(self.access_v2(self.session.retry).await).await?)
                    }
                }
            }
        };
        let method = match self.backend {
            Backend::V1 => Method::TaskGetCommandRouterAccess,
            Backend::V2 => Method::SandboxGetCommandRouterAccess,
        };
        Ok(self.session.transport().routers.access(method, task_id, &url, &jwt)?)
    }

    async fn access_v2(&self, policy: RetryPolicy) -> Result<(String, String), RpcError> {
        use api::sandbox_get_command_router_access_request::Target;
        let target = Some(Target::SandboxId(self.id.clone()));
        let request = api::SandboxGetCommandRouterAccessRequest { target };
        let call = self.call_v2(policy, rpc!(sandbox_get_command_router_access), request);
        call.send().await.map(|reply| (reply.url, reply.jwt))
    }
}
