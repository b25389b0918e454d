//! Settings, and Modal's precedence among their sources.

mod sources;
#[cfg(test)]
mod tests;

use std::{fmt, fs, sync::Arc, time::Duration};

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::{ExposeSecret, SecretString};

use self::sources::Sources;
use crate::{
    Error, Notice, Result, RetryPolicy, check,
    transport::{Listener, endpoint},
};

const DEFAULT_SERVER_URL: &str = "https://api.modal.com,https://api.modal2.com";
const DEFAULT_ROUTER_IDLE: Duration = Duration::from_secs(30);
const DEFAULT_CLEANUP_WINDOW: Duration = Duration::from_secs(5);
/// The other ways in which Modal's Python SDK logs in, with their settings.
const OTHER_LOGINS: [(&str, &[&str]); 2] = [
    ("OAuth", &["oauth_refresh_token", "oauth_client_id", "oauth_jwt_key"]),
    ("OIDC", &["oidc_token_file", "oidc_trust_id"]),
];
/// Modal's generic client type, and the version whose behaviour its JS and Go SDKs claim.
const DEFAULT_IDENTITY: (u32, &str) = (7, "1.0.0");

/// One of Modal's two sandbox backends. A handle works the same on both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Backend {
    /// The older one.
    V1,
    /// The default, which needs fewer round trips.
    V2,
}

/// Builds a [`Client`](crate::Client).
///
/// Nothing is read from the environment or from `~/.modal.toml` unless [`env`](Self::env) or
/// [`vars`](Self::vars) is called. Then a value set here beats `MODAL_<KEY>`, which beats the
/// profile's key, which beats the default.
///
/// ```
/// let client = modal_client::Client::builder()
///     .token("ak-example", "as-example")
///     .server_url("http://127.0.0.1:9")
///     .environment("staging")
///     .build()?;
/// assert_eq!(client.environment(), Some("staging"));
/// # Ok::<(), modal_client::Error>(())
/// ```
#[derive(Default, Clone)]
#[must_use]
pub struct ClientBuilder {
    vars: Option<sources::Vars>,
    profile: Option<String>,
    token: Option<(SecretString, SecretString)>,
    server_url: Option<String>,
    environment: Option<String>,
    backend: Option<Backend>,
    image_builder_version: Option<String>,
    router_idle_timeout: Option<Duration>,
    cleanup_window: Option<Duration>,
    retry: Option<RetryPolicy>,
    extra_roots: Vec<Vec<u8>>,
    identity: Option<(u32, String)>,
    listeners: Vec<Listener>,
}

/// Settings with every source merged and checked.
pub(crate) struct Config {
    pub token_id: HeaderValue,
    pub token_secret: HeaderValue,
    pub endpoints: Vec<Uri>,
    pub environment: String,
    pub backend: Backend,
    pub image_builder_version: Option<String>,
    pub router_idle_timeout: Option<Duration>,
    pub cleanup_window: Duration,
    pub retry: RetryPolicy,
    pub extra_roots: RootCertStore,
    pub listeners: Vec<Listener>,
    pub proxies: Matcher,
    pub client_type: HeaderValue,
    pub client_version: HeaderValue,
}

impl ClientBuilder {
    /// Fills what is not set here from this process's environment and from `~/.modal.toml`.
    pub fn env(self) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        };
        let home = std::env::home_dir().map(|home| ("HOME".into(), home.into()));
        self.vars(std::env::vars_os().chain(home).map(text))
    }

    /// Like [`env`](Self::env), with these variables in place of the process's own.
    ///
    /// A config file is read only if they hold `MODAL_CONFIG_PATH` or `HOME`.
    pub fn vars<K: AsRef<str>, V: AsRef<str>>(
        mut self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let own = |(name, value): (K, V)| (name.as_ref().to_owned(), value.as_ref().to_owned());
        self.vars = Some(vars.into_iter().map(own).collect());
        self
    }

    /// Chooses the config file's profile, in place of `MODAL_PROFILE` or the active one.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Sets the token pair.
    pub fn token(mut self, id: impl Into<String>, secret: impl Into<String>) -> Self {
        self.token = Some((id.into().into(), secret.into().into()));
        self
    }

    /// Sets the endpoint, or several with commas between them, each a fallback for the last.
    ///
    /// `http://` is accepted for loopback only, since it would expose the token.
    pub fn server_url(mut self, url: impl Into<String>) -> Self {
        self.server_url = Some(url.into());
        self
    }

    /// Sets the Modal environment in which names are looked up. Default: the workspace's own.
    pub fn environment(mut self, name: impl Into<String>) -> Self {
        self.environment = Some(name.into());
        self
    }

    /// Chooses the backend for new sandboxes. Default: V2.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Overrides the environment's image builder version, which also saves looking it up.
    pub fn image_builder_version(mut self, version: impl Into<String>) -> Self {
        self.image_builder_version = Some(version.into());
        self
    }

    /// Sets how long an unused router connection is kept. Default: 30 s. Zero keeps it for good.
    pub fn router_idle_timeout(mut self, timeout: Duration) -> Self {
        self.router_idle_timeout = Some(timeout);
        self
    }

    /// Sets how long [`Client::close`](crate::Client::close) keeps looking for the sandbox of a create that got no
    /// answer, since it may land or be listed late. Default: 5 s.
    ///
    /// Until the client is closed, the search goes on for 16 times as long, or for a day if the
    /// server never said what became of the request.
    pub fn cleanup_window(mut self, window: Duration) -> Self {
        self.cleanup_window = Some(window);
        self
    }

    /// Replaces the retry policy.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.retry = Some(policy);
        self
    }

    /// Trusts the certificates in this PEM text, besides the system's and the built-in ones.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.extra_roots.push(pem.into());
        self
    }

    /// Calls `listener` with Modal's warnings, and whenever a call waits because it is throttled.
    ///
    /// The listener runs inside the call, so it must not block.
    ///
    /// ```
    /// let builder = modal_client::Client::builder().env().on_notice(|notice| eprintln!("{notice}"));
    /// ```
    pub fn on_notice(mut self, listener: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Overrides the `x-modal-client-type` and `x-modal-client-version` headers, should Modal
    /// ask for others than `7` and `1.0.0`.
    pub fn identity(mut self, client_type: u32, version: impl Into<String>) -> Self {
        self.identity = Some((client_type, version.into()));
        self
    }

    pub(crate) fn resolve(mut self) -> Result<Config> {
        let sources = Sources::load(self.vars.unwrap_or_default(), self.profile)?;
        let (id, secret) = match &self.token {
            Some((id, secret)) => (id.expose_secret().into(), secret.expose_secret().into()),
            None => (
                sources.get("token_id").unwrap_or_default(),
                sources.get("token_secret").unwrap_or_default(),
            ),
        };
        if id.trim().is_empty() && secret.trim().is_empty() {
            return Err(missing_token(&sources));
        }

        // An empty value is an error, not the default: that would send a test to the real service.
        let urls = self.server_url.or_else(|| sources.get("server_url"));
        let endpoints = (urls.as_deref().unwrap_or(DEFAULT_SERVER_URL).split(','))
            .map(|url| endpoint(url.trim(), true).map_err(|why| bad_setting("server_url", why)))
            .collect::<Result<_>>()?;

        let retry = match self.retry {
            Some(retry) => retry,
            None => RetryPolicy {
                max_throttle_wait: sources.seconds("max_throttle_wait")?,
                ..RetryPolicy::default()
            },
        };
        check::positive("request_timeout", retry.request_timeout)?;
        check::positive("deadline", retry.deadline)?;
        let cleanup_window = self.cleanup_window.unwrap_or(DEFAULT_CLEANUP_WINDOW);
        check::positive("cleanup_window", cleanup_window)?;

        if let Some(path) = sources.non_empty("extra_ca_cert_file") {
            let pem = fs::read(&path).map_err(|error| {
                bad_setting("extra_ca_cert_file", format!("cannot read {path}: {error}"))
            })?;
            self.extra_roots.push(pem);
        }

        let router_idle = match self.router_idle_timeout {
            Some(timeout) => timeout,
            None => sources.seconds("sandbox_channel_idle_timeout")?.unwrap_or(DEFAULT_ROUTER_IDLE),
        };
        let v2 = sources.flag("sandbox_v2").unwrap_or(true);
        let (client_type, version) =
            self.identity.unwrap_or((DEFAULT_IDENTITY.0, DEFAULT_IDENTITY.1.into()));
        Ok(Config {
            token_id: header("token_id", &id)?,
            token_secret: header("token_secret", &secret)?,
            endpoints,
            environment: (self.environment.or_else(|| sources.get("environment")))
                .unwrap_or_default(),
            backend: self.backend.unwrap_or(if v2 { Backend::V2 } else { Backend::V1 }),
            image_builder_version: (self.image_builder_version)
                .or_else(|| sources.non_empty("image_builder_version")),
            router_idle_timeout: Some(router_idle).filter(|timeout| !timeout.is_zero()),
            cleanup_window,
            retry,
            extra_roots: parse_roots(&self.extra_roots)?,
            listeners: self.listeners,
            proxies: sources.proxies()?,
            client_type: client_type.into(),
            client_version: header("identity", &version)?,
        })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("profile", &self.profile)
            .field("environment", &self.environment)
            .field("backend", &self.backend)
            .finish_non_exhaustive()
    }
}

fn missing_token(sources: &Sources) -> Error {
    let is_set = |keys: &[&str]| keys.iter().any(|key| sources.non_empty(key).is_some());
    let Some((kind, _)) = OTHER_LOGINS.iter().find(|(_, keys)| is_set(keys)) else {
        return Error::MissingCredentials;
    };
    Error::Config(format!(
        "these settings log in to Modal by {kind}, which this client does not support; make a token \
         with `modal token new`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"
    ))
}

fn parse_roots(pems: &[Vec<u8>]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for pem in pems {
        let certificates = CertificateDer::pem_slice_iter(pem).flatten();
        if let (0, _) = roots.add_parsable_certificates(certificates) {
            return Err(Error::Config(
                "the extra root certificates hold no PEM certificate".into(),
            ));
        }
    }
    Ok(roots)
}

fn header(key: &str, value: &str) -> Result<HeaderValue> {
    let mut header = match value.trim() {
        "" => return Err(bad_setting(key, "it is missing or blank")),
        value => HeaderValue::from_str(value)
            .map_err(|_| bad_setting(key, "it holds a control character; copy it again"))?,
    };
    header.set_sensitive(true);
    Ok(header)
}

fn bad_setting(key: &str, why: impl fmt::Display) -> Error {
    Error::Config(format!("invalid Modal setting `{key}`: {why}"))
}
