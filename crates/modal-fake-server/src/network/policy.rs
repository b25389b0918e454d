//! Where a sandbox may connect.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use http::HeaderMap;
use ipnet::IpNet;
use modal_proto::api::{
    ExperimentalOutboundPolicy, NetworkAccess, OutboundPolicy,
    network_access::NetworkAccessType as Access,
    outbound_policy::{PortRange, Redirect, Transport, redirect, route::Route},
};
use parking_lot::Mutex;
use tonic::Status;

use super::{Secrets, authority::Signer, headers::by_domain};
use crate::{
    error::failed,
    model::check::{cidr, require},
};

const TLS_PORTS: [PortRange; 1] = [PortRange { start: 443, end: 443 }];

/// A running sandbox's policy, which can be replaced.
#[derive(Debug)]
pub(crate) struct Egress {
    policy: Mutex<Arc<Policy>>,
    /// There from the start, if the sandbox's traffic may be decrypted.
    pub(super) signer: Option<Signer>,
}

/// The first rule that matches decides. What none matches is blocked.
#[derive(Debug)]
pub(crate) struct Policy {
    rules: Vec<Rule>,
    may_decrypt: bool,
}

#[derive(Debug, Clone)]
struct Rule {
    target: Target,
    /// Empty for all.
    ports: Vec<PortRange>,
    allows: bool,
    /// What an HTTPS route sets. Other routes decrypt nothing.
    headers: Option<HeaderMap>,
}

#[derive(Debug, Clone)]
enum Target {
    Anywhere,
    Networks(Vec<IpNet>),
    Domains(Vec<String>),
}

impl Egress {
    pub fn new(policy: Policy) -> Result<Arc<Self>, Status> {
        let signer = policy.may_decrypt.then(|| Signer::new("modal-fake-server sandbox"));
        let signer = signer.transpose().map_err(failed)?;
        Ok(Arc::new(Self { policy: Mutex::new(policy.into()), signer }))
    }

    pub fn replace(&self, policy: Policy) -> Result<(), Status> {
        require(policy.may_decrypt == self.signer.is_some(), || {
            "Whether TLS decryption is allowed is fixed when the sandbox is created".into()
        })?;
        *self.policy.lock() = policy.into();
        Ok(())
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.lock().clone()
    }
}

impl Policy {
    pub fn from_access(access: &NetworkAccess) -> Result<Self, Status> {
        let rule = |target, ports: &[PortRange]| Rule {
            target,
            ports: ports.into(),
            allows: true,
            headers: None,
        };
        let rules = match access.network_access_type() {
            Access::Unspecified | Access::Open => vec![rule(Target::Anywhere, &[])],
            Access::Blocked => Vec::new(),
            Access::Allowlist => vec![
                rule(networks(&access.allowed_cidrs)?, &[]),
                rule(domains(&access.allowed_domains)?, &TLS_PORTS),
            ],
        };
        Ok(Self { rules, may_decrypt: false })
    }

    pub fn from_routes(policy: &OutboundPolicy, secrets: &Secrets<'_>) -> Result<Self, Status> {
        let tls = |ports: &[PortRange]| {
            if ports.is_empty() { TLS_PORTS.to_vec() } else { ports.to_vec() }
        };
        let may_decrypt = policy.tls_decryption.is_some_and(|it| it.allowed);
        let mut rules = Vec::new();
        for route in policy.routes.iter().filter_map(|route| route.route.as_ref()) {
            let (target, ports, redirect) = match route {
                // The proxy carries only TCP.
                Route::Ip(it) if it.transport() == Transport::Udp => continue,
                Route::Ip(it) => (networks(&it.cidrs)?, it.ports.clone(), &it.redirect),
                Route::Tls(it) => (domains(&it.domains)?, tls(&it.ports), &it.redirect),
                Route::Https(it) => (domains(&it.domains)?, tls(&it.ports), &it.redirect),
                Route::Any(it) => (Target::Anywhere, Vec::new(), &it.redirect),
            };
            let blocks =
                matches!(redirect, Some(Redirect { redirect: Some(redirect::Redirect::Block(_)) }));
            let headers = match route {
                Route::Https(it) => Some(secrets.headers(&it.header_replacements)?),
                _ => None,
            };
            require(may_decrypt || headers.is_none(), || {
                "HTTPS routes need a policy that allows TLS decryption".into()
            })?;
            rules.push(Rule { target, ports, allows: !blocks, headers });
        }
        Ok(Self { rules, may_decrypt })
    }

    /// With these in place of its HTTPS routes.
    pub fn with_replacements(
        &self,
        older: &ExperimentalOutboundPolicy,
        secrets: &Secrets<'_>,
    ) -> Result<Self, Status> {
        let mut rules = Vec::new();
        for (domain, replacements) in by_domain(older) {
            let apex = domain.strip_prefix("*.").unwrap_or(&domain).to_owned();
            let (target, headers) = (domains(&[domain, apex])?, secrets.headers(&replacements)?);
            let ports = TLS_PORTS.into();
            rules.push(Rule { target, ports, allows: true, headers: Some(headers) });
        }
        rules.extend(self.rules.iter().filter(|rule| rule.headers.is_none()).cloned());
        Ok(Self { rules, may_decrypt: true })
    }

    /// What to set, if the first rule to name the host is an HTTPS route.
    pub(super) fn headers_for(&self, host: &str, port: u16) -> Option<HeaderMap> {
        let mut by_name = self.rules.iter().filter(|it| !matches!(it.target, Target::Networks(_)));
        by_name
            .find(|rule| rule.matches(host, port, None))
            .filter(|rule| rule.allows)?
            .headers
            .clone()
    }

    pub(super) fn allows(&self, host: &str, address: SocketAddr) -> bool {
        let matches = |rule: &&Rule| rule.matches(host, address.port(), Some(address.ip()));
        self.rules.iter().find(matches).is_some_and(|rule| rule.allows && rule.headers.is_none())
    }

    /// Whether some address of the host could be allowed.
    pub(super) fn may_allow(&self, host: &str, port: u16) -> bool {
        self.rules.iter().any(|rule| rule.allows && rule.matches(host, port, None))
    }
}

impl Rule {
    fn matches(&self, host: &str, port: u16, address: Option<IpAddr>) -> bool {
        let has_port =
            |range: &PortRange| (range.start..=range.end.max(range.start)).contains(&port.into());
        let host = host.to_lowercase();
        (self.ports.is_empty() || self.ports.iter().any(has_port))
            && match &self.target {
                Target::Anywhere => true,
                Target::Networks(all) => {
                    all.iter().any(|net| address.is_none_or(|it| net.contains(&it)))
                }
                Target::Domains(all) => all.iter().any(|domain| {
                    domain
                        .strip_prefix('*')
                        .map_or(*domain == host, |suffix| host.ends_with(suffix))
                }),
            }
    }
}

fn networks(cidrs: &[String]) -> Result<Target, Status> {
    cidrs.iter().map(|text| cidr(text)).collect::<Result<_, _>>().map(Target::Networks)
}

fn domains(names: &[String]) -> Result<Target, Status> {
    for name in names.iter().filter(|name| *name != "*") {
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|it| it.is_alphanumeric() || "-_".contains(it))
        };
        require(name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label), || {
            format!("Invalid domain: {name}")
        })?;
    }
    Ok(Target::Domains(names.iter().map(|name| name.to_lowercase()).collect()))
}
