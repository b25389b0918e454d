//! Opens a byte stream to an endpoint: TCP, through a proxy if one is set, then TLS.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{Uri, uri::Scheme};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tower::{BoxError, ServiceExt};

use super::{
    Delivery,
    error::{system_cause, with_causes},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// No connection was made, so no request left.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct DialError {
    message: String,
    pub delivery: Delivery,
    pub cause: Option<Arc<std::io::Error>>,
}

impl DialError {
    pub fn new(uri: &Uri, cause: &(dyn std::error::Error + 'static)) -> Self {
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let message = format!("cannot connect to {host}: {}", with_causes(cause));
        let tls = cause.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
        let cause = system_cause(cause);
        match tls.and_then(|error| error.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(problem)) => {
                let message = format!("{message}; {}", remedy(problem));
                Self { message, delivery: Delivery::Misconfigured, cause }
            }
            _ => Self { message, delivery: Delivery::NotSent, cause },
        }
    }
}

pub(crate) struct Dialer {
    proxies: Matcher,
    extra_roots: RootCertStore,
    /// Made on first use, since reading the system's roots takes milliseconds.
    tls: OnceLock<Result<TlsConnector, rustls::Error>>,
}

impl Dialer {
    pub fn new(proxies: Matcher, extra_roots: RootCertStore) -> Self {
        Self { proxies, extra_roots, tls: OnceLock::new() }
    }

    /// Connects to `uri`. Over TLS it offers the one application protocol `alpn`.
    pub async fn connect(&self, uri: &Uri, alpn: &[u8]) -> Result<Socket, DialError> {
        let connect = async {
            let tcp = self.tcp(uri).await?;
            if uri.scheme() != Some(&Scheme::HTTPS) {
                return Ok::<_, BoxError>(Either::Left(tcp));
            }
            let name = ServerName::try_from(bare_host(uri).to_owned())?;
            let tls = self.tls.get_or_init(|| self.load_tls()).clone()?;
            let stream = tls.with_alpn(vec![alpn.to_vec()]).connect(name, tcp).await?;
            Ok(Either::Right(Box::new(stream)))
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
            Ok(result) => result.map_err(|error| DialError::new(uri, &*error)),
            Err(elapsed) => Err(DialError::new(uri, &elapsed)),
        }
    }

    async fn tcp(&self, uri: &Uri) -> Result<TcpStream, BoxError> {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        direct.set_nodelay(true);
        let Some(proxy) = self.proxies.intercept(uri) else {
            return Ok(direct.oneshot(uri.clone()).await?.into_inner());
        };
        let through_proxy = async {
            Ok::<TokioIo<TcpStream>, BoxError>(match proxy.uri().scheme_str() {
                Some("http") => {
                    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
                    if let Some(auth) = proxy.basic_auth() {
                        tunnel = tunnel.with_auth(auth.clone());
                    }
                    tunnel.oneshot(uri.clone()).await?
                }
                Some(scheme @ ("socks5" | "socks5h")) => {
                    let mut socks =
                        SocksV5::new(proxy.uri().clone(), direct).local_dns(scheme == "socks5");
                    if let Some((user, password)) = proxy.raw_auth() {
                        socks = socks.with_auth(user.into(), password.into());
                    }
                    socks.oneshot(uri.clone()).await?
                }
                _ => {
                    return Err(
                        "the proxy URL must begin with http://, socks5:// or socks5h://".into()
                    );
                }
            })
        };
        // The proxy's URL is left out, as it can hold a password.
        let blame = |error: BoxError| format!("through the proxy: {}", with_causes(&*error));
        Ok(through_proxy.await.map_err(blame)?.into_inner())
    }

    fn load_tls(&self) -> Result<TlsConnector, rustls::Error> {
        let roots = all_roots(&self.extra_roots, rustls_native_certs::load_native_certs().certs);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

/// Mozilla's roots are built in, since a slim image has none of its own.
fn all_roots(extra: &RootCertStore, system: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = extra.clone();
    roots.add_parsable_certificates(system);
    roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
    roots
}

fn remedy(problem: &CertificateError) -> &'static str {
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
        NotValidYetContext,
    };
    match problem {
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "check this machine's clock"
        }
        NotValidForName | NotValidForNameContext { .. } => "check the server's URL and the proxy",
        _ => "to trust a private authority, name its PEM file in MODAL_EXTRA_CA_CERT_FILE",
    }
}

/// Parses a URL that credentials will be sent to. No error quotes it, as it may hold a password.
pub(crate) fn endpoint(url: &str, allow_plain_loopback: bool) -> Result<Uri, &'static str> {
    let uri: Uri = url.parse().map_err(|_| "it is not a URL such as https://api.modal.com")?;
    match uri.scheme_str() {
        _ if url.contains('@') => Err("a URL cannot hold a user name or password"),
        Some("https") => Ok(uri),
        Some("http") if allow_plain_loopback && is_loopback(&uri) => Ok(uri),
        Some("http") => {
            Err("http:// would expose the token, so it is for loopback only; use https://")
        }
        _ => Err("a URL begins with https://"),
    }
}

pub(super) fn is_loopback(uri: &Uri) -> bool {
    let host = bare_host(uri);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The host, without the brackets of an IPv6 address.
fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_with_no_roots_still_trusts_the_public_authorities() {
        let roots = all_roots(&RootCertStore::empty(), Vec::new()).roots;
        let subjects: Vec<_> =
            roots.iter().map(|it| String::from_utf8_lossy(&it.subject)).collect();
        for authority in ["ISRG Root", "Amazon Root CA", "GTS Root"] {
            assert!(subjects.iter().any(|subject| subject.contains(authority)), "{authority}");
        }
    }
}
