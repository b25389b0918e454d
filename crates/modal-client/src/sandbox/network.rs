//! What may reach a sandbox, and what it may reach.

use std::collections::HashSet;

use modal_proto::api::{self, TunnelType, network_access::NetworkAccessType};

use super::{HttpsRoute, OutboundPolicy, SandboxOptions, outbound::check_cidr};
use crate::{Error, Result, check, error::required, session::Session, transport::rpc};

#[derive(Debug, Clone)]
pub(super) struct Network {
    blocked: bool,
    pub private: bool,
    pub outbound: OutboundPolicy,
    inbound_cidrs: Option<Vec<String>>,
    ports: Vec<api::PortSpec>,
    custom_domain: Option<String>,
    proxy: Option<String>,
}

impl Default for Network {
    fn default() -> Self {
        let (blocked, private, inbound_cidrs, ports, custom_domain, proxy) = Default::default();
        let outbound = OutboundPolicy::open();
        Self { blocked, private, outbound, inbound_cidrs, ports, custom_domain, proxy }
    }
}

impl SandboxOptions {
    /// Cuts the sandbox off from the network.
    pub fn block_network(mut self) -> Self {
        self.network.blocked = true;
        self
    }

    /// Lets out only what is allowed, and allows these ranges, such as `10.0.0.0/8`. An empty list
    /// allows nothing.
    pub fn allow_cidrs(mut self, cidrs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.network.outbound = self.network.outbound.allow_cidrs(cidrs);
        self
    }

    /// Like [`allow_cidrs`](Self::allow_cidrs), for TLS to domains such as `*.github.com`.
    pub fn allow_domains(mut self, domains: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.network.outbound = self.network.outbound.allow_domains(domains);
        self
    }

    /// Adds a route that sets headers. The first one to match a request takes it. Its domains are
    /// let out whatever the allowlists say, and it limits no other traffic.
    pub fn https_route(mut self, route: HttpsRoute) -> Self {
        self.network.outbound = self.network.outbound.https_route(route);
        self
    }

    /// Lets only these ranges connect to the sandbox's tunnels.
    pub fn allow_inbound_cidrs(
        mut self,
        cidrs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let allowed = self.network.inbound_cidrs.get_or_insert_default();
        allowed.extend(cidrs.into_iter().map(Into::into));
        self
    }

    /// Joins the workspace's private IPv6 network, which spans one [`region`](Self::region).
    pub fn private_network(mut self) -> Self {
        self.network.private = true;
        self
    }

    /// Opens a TLS [tunnel](crate::Sandbox::tunnel) to this port. Whoever knows its address can
    /// connect.
    pub fn port(self, port: u16) -> Self {
        self.open(port, false, None)
    }

    /// Like [`port`](Self::port), for a server that speaks HTTP/2.
    pub fn h2_port(self, port: u16) -> Self {
        self.open(port, false, Some(TunnelType::H2))
    }

    /// Like [`port`](Self::port), with a plain TCP address as well.
    pub fn unencrypted_port(self, port: u16) -> Self {
        self.open(port, true, None)
    }

    /// Puts its tunnels below this domain, which Modal must have set up for the workspace.
    pub fn custom_domain(mut self, domain: impl Into<String>) -> Self {
        self.network.custom_domain = Some(domain.into());
        self
    }

    /// Sends its outbound traffic through the Modal Proxy of this name, which has fixed addresses.
    pub fn proxy(mut self, name: impl Into<String>) -> Self {
        self.network.proxy = Some(name.into());
        self
    }

    fn open(mut self, port: u16, unencrypted: bool, kind: Option<TunnelType>) -> Self {
        let tunnel_type = kind.map(Into::into);
        self.network.ports.push(api::PortSpec { port: port.into(), unencrypted, tunnel_type });
        self
    }
}

impl Network {
    /// What the sandbox will let out.
    pub fn effective_outbound(&self) -> OutboundPolicy {
        if self.blocked { OutboundPolicy::closed() } else { self.outbound.clone() }
    }

    /// A blocked network stays blocked.
    pub fn set_outbound(&mut self, policy: OutboundPolicy) {
        if !self.blocked {
            self.outbound = policy;
        }
    }

    pub fn check(&self) -> Result<()> {
        let is_used =
            !self.outbound.is_plainly_open() || self.inbound_cidrs.is_some() || self.private;
        if self.blocked && (is_used || !self.ports.is_empty()) {
            let problem = "it rules out ports, allowlists, HTTPS routes and the private network; \
                to block only outbound traffic, give allow_cidrs an empty list";
            return Err(Error::invalid("block_network", problem));
        }
        if self.inbound_cidrs.as_ref().is_some_and(Vec::is_empty) {
            let problem =
                "Modal takes an empty list to allow everyone; name a range, or open no port";
            return Err(Error::invalid("allow_inbound_cidrs", problem));
        }
        if let Some(it) = &self.custom_domain {
            check::not_blank("custom_domain", it)?;
        }
        if let Some(name) = &self.proxy {
            check::not_blank("proxy", name)?;
        }
        let mut seen = HashSet::new();
        if let Some(bad) = self.ports.iter().find(|it| it.port == 0 || !seen.insert(it.port)) {
            return Err(Error::invalid("port", format!("{} is zero or opened twice", bad.port)));
        }
        self.inbound_cidrs
            .iter()
            .flatten()
            .try_for_each(|it| check_cidr("allow_inbound_cidrs", it))?;
        self.outbound.check()
    }

    pub async fn proxy_id(&self, session: &Session) -> Result<Option<String>> {
        let Some(name) = self.proxy.clone() else { return Ok(None) };
        let request =
            api::ProxyGetRequest { name, environment_name: session.environment.to_string() };
        let proxy = session.call(rpc!(proxy_get), request).send().await?.proxy;
        required(proxy.unwrap_or_default().proxy_id, "proxy id").map(Some)
    }

    /// The network's part of a definition.
    pub fn definition(&self) -> api::Sandbox {
        let mut access = self.outbound.access();
        if self.blocked {
            access.set_network_access_type(NetworkAccessType::Blocked);
        }
        let mut ports = self.ports.clone();
        ports.sort_by_key(|port| (port.tunnel_type, port.unencrypted));
        api::Sandbox {
            network_access: Some(access),
            open_ports_oneof: Some(api::sandbox::OpenPortsOneof::OpenPorts(api::PortSpecs {
                ports,
            })),
            inbound_cidr_allowlist: self.inbound_cidrs.clone().unwrap_or_default(),
            i6pn_enabled: self.private,
            custom_domain: self.custom_domain.clone().unwrap_or_default(),
            ..Default::default()
        }
    }
}
