//! What a sandbox may reach.

use std::net::IpAddr;

use ipnet::IpNet;
use modal_proto::api::{
    self,
    network_access::NetworkAccessType,
    outbound_policy::{
        AnyRoute, IpRoute, Redirect, Route, TlsDecryption, TlsRoute, redirect, route::Route as Kind,
    },
};

use super::{HttpsRoute, Sandbox, SandboxOptions, https_route::InlineSecrets};
use crate::{Backend, Error, Operation, Result, session::Session, transport::rpc};

/// What a running sandbox may reach, for [`Sandbox::set_outbound_policy`].
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, _, runtime: modal_client::Runtime| {
/// use modal_client::OutboundPolicy;
///
/// let sandbox = runtime.launch().configure(|options| options.allow_domains(["example.com"])).await?;
/// // Once its packages are installed:
/// sandbox.set_outbound_policy(OutboundPolicy::closed().allow_cidrs(["192.0.2.0/24"])).await?;
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct OutboundPolicy {
    /// `None` lets everything out. Even a list of `*` does not, as it stops traffic to bare IPs.
    allowed: Option<Allowlist>,
    routes: Vec<HttpsRoute>,
    /// Modal fixes this when a sandbox is created, so it outlasts the routes.
    decrypts: bool,
}

#[derive(Debug, Clone, Default)]
struct Allowlist {
    cidrs: Vec<String>,
    domains: Vec<String>,
}

impl OutboundPolicy {
    /// Lets everything out.
    pub fn open() -> Self {
        Self { allowed: None, routes: Vec::new(), decrypts: false }
    }

    /// Lets nothing out, but for what is then allowed.
    pub fn closed() -> Self {
        Self { allowed: Some(Allowlist::default()), ..Self::open() }
    }

    /// See [`SandboxOptions::allow_cidrs`].
    pub fn allow_cidrs(mut self, cidrs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allowed.get_or_insert_default().cidrs.extend(cidrs.into_iter().map(Into::into));
        self
    }

    /// See [`SandboxOptions::allow_domains`].
    pub fn allow_domains(mut self, domains: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allowed.get_or_insert_default().domains.extend(domains.into_iter().map(Into::into));
        self
    }

    /// See [`SandboxOptions::https_route`]. The sandbox must have been created with a route.
    pub fn https_route(mut self, route: HttpsRoute) -> Self {
        self.routes.push(route);
        Self { decrypts: true, ..self }
    }

    pub(super) fn is_plainly_open(&self) -> bool {
        self.allowed.is_none() && !self.decrypts
    }

    pub(super) fn without_routes(self) -> Self {
        Self { allowed: self.allowed, ..Self::open() }
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Some(Allowlist { cidrs, domains }) = &self.allowed {
            cidrs.iter().try_for_each(|it| check_cidr("allow_cidrs", it))?;
            domains.iter().try_for_each(|it| check_domain("allow_domains", it))?;
        }
        self.routes.iter().try_for_each(HttpsRoute::check)
    }

    /// The older form, which a create takes unless traffic is decrypted. Then it must be open.
    pub(super) fn access(&self) -> api::NetworkAccess {
        let allowed = self.allowed.clone().filter(|_| !self.decrypts);
        let kind =
            allowed.as_ref().map_or(NetworkAccessType::Open, |_| NetworkAccessType::Allowlist);
        let Allowlist { cidrs, domains } = allowed.unwrap_or_default();
        api::NetworkAccess {
            network_access_type: kind.into(),
            allowed_cidrs: cidrs,
            allowed_domains: domains,
        }
    }

    /// What a create takes besides [`access`](Self::access).
    pub(super) async fn resolve_for_create(
        &self,
        session: &Session,
        backend: Backend,
    ) -> Result<(Option<api::OutboundPolicy>, InlineSecrets)> {
        let (policy, secrets) = self.resolve(session, backend).await?;
        Ok((self.decrypts.then_some(policy), secrets))
    }

    async fn resolve(
        &self,
        session: &Session,
        backend: Backend,
    ) -> Result<(api::OutboundPolicy, InlineSecrets)> {
        let (mut kinds, mut secrets) = (Vec::new(), InlineSecrets::new());
        for route in &self.routes {
            kinds.push(Kind::Https(route.resolve(session, backend, &mut secrets).await?));
        }
        let Allowlist { cidrs, domains } = self.allowed.clone().unwrap_or_default();
        kinds
            .extend((!cidrs.is_empty()).then(|| Kind::Ip(IpRoute { cidrs, ..Default::default() })));
        kinds.extend(
            (!domains.is_empty()).then(|| Kind::Tls(TlsRoute { domains, ..Default::default() })),
        );
        let block = Redirect { redirect: Some(redirect::Redirect::Block(redirect::Block {})) };
        kinds.push(Kind::Any(AnyRoute { redirect: self.allowed.is_some().then_some(block) }));
        let policy = api::OutboundPolicy {
            routes: kinds.into_iter().map(|kind| Route { route: Some(kind) }).collect(),
            tls_decryption: Some(TlsDecryption { allowed: self.decrypts }),
        };
        Ok((policy, secrets))
    }
}

impl Sandbox {
    /// Replaces the sandbox's allowlists and HTTPS routes. Connections that this rules out are
    /// closed.
    ///
    /// It fails if the sandbox was created with its network blocked. A sidecar keeps the limits that
    /// it was started with.
    pub async fn set_outbound_policy(&self, mut policy: OutboundPolicy) -> Result<()> {
        policy.check()?;
        let decrypts = self.known.lock().outbound.as_ref().map(|known| known.decrypts);
        policy.decrypts |= decrypts == Some(true);
        let set = async {
            match self.send_policy(&policy).await {
                // Modal does not tell whether a sandbox that was looked up decrypts.
                Err(refusal @ Error::Rejected(_)) if decrypts.is_none() && !policy.decrypts => {
                    policy.decrypts = true;
                    self.send_policy(&policy).await.or(Err(refusal))
                }
                result => result,
            }
        };
        self.handle
            .explain(self.within_exec_timeout(Operation::SetOutboundPolicy, set).await)
            .await?;
        self.known.lock().outbound = Some(policy);
        Ok(())
    }

    /// The options with the outbound policy that this handle last set, if it has set any.
    pub(crate) fn with_known_outbound(&self, mut options: SandboxOptions) -> SandboxOptions {
        if let Some(policy) = self.known.lock().outbound.clone() {
            options.network.set_outbound(policy);
        }
        options
    }

    async fn send_policy(&self, policy: &OutboundPolicy) -> Result<()> {
        let (policy, secrets) = policy.resolve(&self.handle.session, self.handle.backend).await?;
        let request = api::SandboxSetOutboundPolicyRequest {
            sandbox_id: self.handle.id.clone(),
            outbound_policy: Some(policy),
            outbound_policy_ephemeral_secrets: secrets,
        };
        let (v1, v2) = (rpc!(sandbox_set_outbound_policy), rpc!(sandbox_set_outbound_policy_v2));
        let call = self.handle.call(v1, v2, request);
        call.awaiting_start(self.handle.may_be_starting()).send().await?;
        Ok(())
    }
}

pub(super) fn check_cidr(field: &'static str, text: &str) -> Result<()> {
    let remedy = match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
        (Ok(_), _) => return Ok(()),
        (_, Ok(address)) => format!("write {}", IpNet::from(address)),
        _ => "write one such as 10.0.0.0/8".into(),
    };
    Err(Error::invalid(field, format!("{text:?} is not a range; {remedy}")))
}

pub(super) fn check_domain(field: &'static str, text: &str) -> Result<()> {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if text == "*" || text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label) {
        return Ok(());
    }
    let problem = format!("{text:?} is not a domain such as example.com or *.example.com");
    Err(Error::invalid(field, problem))
}
