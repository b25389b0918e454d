//! Where a sandbox may connect.
//!
//! - A new outbound policy ends the connections that it forbids, and a blocked sandbox takes no
//!   policy (Docs).
//! - After `set_outbound_policy`, the older calls that change limits are refused (Docs).
//! - An allowed domain opens port 443 only, and `*.` matches subdomains at any depth (Docs).

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;
use modal_proto::api::{
    ExperimentalOutboundPolicy, NetworkAccess, OutboundPolicy,
    network_access::NetworkAccessType as Access,
    outbound_policy::{PortRange, Transport, redirect::Redirect, route::Route},
};
use tonic::Status;

use super::{
    addresses::{MODAL_API_HOSTS, canonical_name},
    headers::{Secrets, by_domain},
};
use crate::model::check::{cidr, require};

const TLS_PORTS: [PortRange; 1] = [PortRange { start: 443, end: 443 }];

/// What is known of where a connection goes.
#[derive(Debug, Clone)]
pub(super) struct Destination {
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    pub port: u16,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Allow,
    /// Allowed by a domain rule, and so only to an address of that name.
    AllowName,
    /// An HTTPS route matches, and sets these headers.
    Decrypt(HeaderMap),
    Block,
}

/// The first rule that matches decides. What none matches is blocked.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    rules: Vec<Rule>,
    pub(super) may_decrypt: bool,
    /// Whether a route asks to go through a proxy or a sidecar.
    pub(super) has_redirects: bool,
    /// Whether it came from `SandboxSetOutboundPolicy`, after which Modal refuses the older calls.
    is_final: bool,
}

#[derive(Debug, Clone, PartialEq)]
struct Rule {
    hosts: Hosts,
    /// Empty for all.
    ports: Vec<PortRange>,
    allows: bool,
    /// What an HTTPS route sets. Other routes decrypt nothing.
    headers: Option<HeaderMap>,
}

#[derive(Debug, Clone, PartialEq)]
enum Hosts {
    Anywhere,
    Networks(Vec<IpNet>),
    Domains(Vec<String>),
}

impl Destination {
    pub fn named(name: &str, port: u16) -> Self {
        Self { name: Some(canonical_name(name)), address: None, port }
    }

    pub fn modal_api(port: u16) -> Self {
        Self::named(MODAL_API_HOSTS[0], port)
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self { name: None, address: Some(address.ip().to_canonical()), port: address.port() }
    }
}

impl Policy {
    pub(super) fn open() -> Self {
        Self { rules: vec![Rule::allowing(Hosts::Anywhere, &[])], ..Self::default() }
    }

    pub(super) fn closed() -> Self {
        Self::default()
    }

    pub(super) fn from_access(access: &NetworkAccess) -> Result<Self, Status> {
        Ok(match access.network_access_type() {
            Access::Unspecified | Access::Open => Self::open(),
            Access::Blocked => Self::closed(),
            Access::Allowlist => {
                let rules = vec![
                    Rule::allowing(networks(&access.allowed_cidrs)?, &[]),
                    Rule::allowing(domains(&access.allowed_domains)?, &TLS_PORTS),
                ];
                Self { rules, ..Self::default() }
            }
        })
    }

    pub fn from_routes(policy: &OutboundPolicy, secrets: &Secrets<'_>) -> Result<Self, Status> {
        let tls = |ports: &[PortRange]| {
            if ports.is_empty() { TLS_PORTS.to_vec() } else { ports.to_vec() }
        };
        let may_decrypt = policy.tls_decryption.is_some_and(|it| it.allowed);
        let (mut rules, mut has_redirects) = (Vec::new(), false);
        for route in policy.routes.iter().filter_map(|route| route.route.as_ref()) {
            let (hosts, ports, redirect) = match route {
                // Only TCP leads out.
                Route::Ip(it) if it.transport() == Transport::Udp => continue,
                Route::Ip(it) => (networks(&it.cidrs)?, it.ports.clone(), &it.redirect),
                Route::Tls(it) => (domains(&it.domains)?, tls(&it.ports), &it.redirect),
                Route::Https(it) => (domains(&it.domains)?, tls(&it.ports), &it.redirect),
                Route::Any(it) => (Hosts::Anywhere, Vec::new(), &it.redirect),
            };
            let redirect = redirect.as_ref().and_then(|it| it.redirect.as_ref());
            let blocks = matches!(redirect, Some(Redirect::Block(_)));
            has_redirects |= redirect.is_some() && !blocks;
            let headers = match route {
                Route::Https(it) => Some(secrets.headers(&it.header_replacements)?),
                _ => None,
            };
            require(may_decrypt || headers.is_none(), || {
                "HTTPS routes need a policy that allows TLS decryption".into()
            })?;
            rules.push(Rule { hosts, ports, allows: !blocks, headers });
        }
        Ok(Self { rules, may_decrypt, has_redirects, is_final: false })
    }

    pub(super) fn into_final(self) -> Self {
        Self { is_final: true, ..self }
    }

    /// This policy with other allowlists in place of all but its HTTPS routes.
    pub(super) fn with_access(&self, access: &NetworkAccess) -> Result<Self, Status> {
        self.check_not_final()?;
        let routes = self.rules.iter().filter(|rule| rule.headers.is_some()).cloned();
        let rules = routes.chain(Self::from_access(access)?.rules).collect();
        Ok(Self { rules, ..*self })
    }

    /// This policy with header replacements in place of its HTTPS routes.
    pub(super) fn with_replacements(
        &self,
        older: &ExperimentalOutboundPolicy,
        secrets: &Secrets<'_>,
    ) -> Result<Self, Status> {
        self.check_not_final()?;
        let mut rules = Vec::new();
        for (domain, replacements) in by_domain(older) {
            let apex = domain.strip_prefix("*.").unwrap_or(&domain).to_owned();
            let (hosts, headers) = (domains(&[domain, apex])?, secrets.headers(&replacements)?);
            let ports = TLS_PORTS.into();
            rules.push(Rule { hosts, ports, allows: true, headers: Some(headers) });
        }
        rules.extend(self.rules.iter().filter(|rule| rule.headers.is_none()).cloned());
        Ok(Self { rules, may_decrypt: true, ..*self })
    }

    pub(super) fn verdict(&self, destination: &Destination) -> Verdict {
        match self.rules.iter().find(|rule| rule.matches(destination)) {
            Some(Rule { allows: false, .. }) | None => Verdict::Block,
            Some(Rule { headers: Some(headers), .. }) => Verdict::Decrypt(headers.clone()),
            Some(Rule { hosts: Hosts::Domains(_), .. }) => Verdict::AllowName,
            Some(_) => Verdict::Allow,
        }
    }

    /// Whether the verdict depends on a name that is not known yet.
    pub(super) fn needs_name(&self, destination: &Destination) -> bool {
        let mut earlier = self.rules.iter().take_while(|rule| !rule.matches(destination));
        destination.name.is_none()
            && earlier.any(|rule| {
                rule.has_port(destination.port)
                    && matches!(&rule.hosts, Hosts::Domains(all) if !all.is_empty())
            })
    }

    /// Whether a name could lead anywhere. One that cannot is not even looked up.
    pub(super) fn may_resolve(&self, name: &str) -> bool {
        self.rules.iter().filter(|rule| rule.allows).any(|rule| match &rule.hosts {
            Hosts::Networks(all) => !all.is_empty(),
            hosts => hosts.has_name(name),
        })
    }

    /// Whether an HTTPS route has this name, on any port.
    pub(super) fn decrypts(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.headers.is_some() && rule.hosts.has_name(name))
    }

    /// Whether a connection to this port could be allowed on one of these loopback addresses.
    pub(super) fn may_allow_loopback(&self, addresses: IpNet, port: u16) -> bool {
        let overlaps = |net: &IpNet| net.contains(&addresses) || addresses.contains(net);
        let mut rules = self.rules.iter().filter(|rule| rule.allows && rule.has_port(port));
        rules.any(|rule| match &rule.hosts {
            Hosts::Networks(all) => all.iter().any(overlaps),
            hosts => hosts.has_name("localhost"),
        })
    }

    /// Whether both allow the same, apart from what their HTTPS routes do.
    pub(super) fn has_same_limits(&self, other: &Self) -> bool {
        let is_limit = |rule: &&Rule| rule.headers.is_none();
        self.rules.iter().filter(is_limit).eq(other.rules.iter().filter(is_limit))
    }

    fn check_not_final(&self) -> Result<(), Status> {
        require(!self.is_final, || {
            "This sandbox's outbound policy has been replaced; change it with set_outbound_policy"
                .into()
        })
    }
}

impl Rule {
    fn allowing(hosts: Hosts, ports: &[PortRange]) -> Self {
        Self { hosts, ports: ports.into(), allows: true, headers: None }
    }

    fn matches(&self, Destination { name, address, port }: &Destination) -> bool {
        self.has_port(*port)
            && match &self.hosts {
                Hosts::Anywhere => true,
                Hosts::Networks(all) => {
                    address.is_some_and(|address| all.iter().any(|net| net.contains(&address)))
                }
                domains => name.as_ref().is_some_and(|name| domains.has_name(name)),
            }
    }

    fn has_port(&self, port: u16) -> bool {
        let has = |it: &PortRange| (it.start..=it.end.max(it.start)).contains(&port.into());
        self.ports.is_empty() || self.ports.iter().any(has)
    }
}

impl Hosts {
    fn has_name(&self, name: &str) -> bool {
        let matches = |domain: &String| {
            domain.strip_prefix('*').map_or(domain == name, |suffix| name.ends_with(suffix))
        };
        match self {
            Self::Anywhere => true,
            Self::Networks(_) => false,
            Self::Domains(all) => all.iter().any(matches),
        }
    }
}

fn networks(cidrs: &[String]) -> Result<Hosts, Status> {
    cidrs.iter().map(|text| cidr(text)).collect::<Result<_, _>>().map(Hosts::Networks)
}

fn domains(names: &[String]) -> Result<Hosts, Status> {
    for name in names.iter().filter(|name| *name != "*") {
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|it| it.is_alphanumeric() || "-_".contains(it))
        };
        require(name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label), || {
            format!("Invalid domain: {name}")
        })?;
    }
    Ok(Hosts::Domains(names.iter().map(|name| name.to_lowercase()).collect()))
}
