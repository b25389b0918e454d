//! Headers that Modal sets on a sandbox's HTTPS requests.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
};

use futures_util::future::try_join_all;
use http::{HeaderName, HeaderValue};
use modal_proto::api::{
    self,
    outbound_policy::{self, HeaderReplacement, header_replacement::Secret as Reference},
    secret_source::Source,
};

use super::outbound::check_domain;
use crate::{Backend, Error, Result, Secret, session::Session};

const FIELD: &str = "https_route";

/// Secrets that travel with a policy, by the keys that its routes know them by.
pub(super) type InlineSecrets = BTreeMap<String, api::StringMap>;

/// Lets out HTTPS to some domains, and sets headers on the way. So code in the sandbox can use an
/// API without ever holding its key.
///
/// Modal decrypts these requests, under an authority that it tries to make the sandbox trust. It
/// calls header replacement a public beta.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, _, runtime: modal_client::Runtime| {
/// use modal_client::{HttpsRoute, Secret};
///
/// let secret = Secret::from_map([("API_KEY", "hunter2")]);
/// let route =
///     HttpsRoute::new(["api.example.com"]).secret_header("Authorization", "Bearer $API_KEY", secret);
/// let sandbox = runtime.launch().configure(|options| options.https_route(route)).await?;
/// assert!(!sandbox.command("env").output().await?.stdout.text().contains("hunter2"));
/// # Ok(()) });
/// ```
#[derive(Clone)]
#[must_use]
pub struct HttpsRoute {
    domains: Vec<String>,
    headers: Vec<Header>,
}

#[derive(Clone)]
struct Header {
    name: String,
    template: String,
    secret: Option<Secret>,
}

impl HttpsRoute {
    /// Matches port 443 of domains such as `api.example.com` or `*.example.com`.
    pub fn new(domains: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { domains: domains.into_iter().map(Into::into).collect(), headers: Vec::new() }
    }

    /// Sets a header to exactly this text, in place of any that the request has.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let template = value.into().replace('$', "$$");
        self.headers.push(Header { name: name.into(), template, secret: None });
        self
    }

    /// Like [`header`](Self::header), but `$KEY` in `template` stands for that key of the secret,
    /// and `$$` for `$`. The V1 backend takes only a secret that is stored under a name.
    pub fn secret_header(
        mut self,
        name: impl Into<String>,
        template: impl Into<String>,
        secret: Secret,
    ) -> Self {
        self.headers.push(Header {
            name: name.into(),
            template: template.into(),
            secret: Some(secret),
        });
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.domains.is_empty() {
            return Err(Error::invalid(FIELD, "it names no domain"));
        }
        self.domains.iter().try_for_each(|domain| check_domain(FIELD, domain))?;
        let mut seen = HashSet::new();
        for Header { name, template, secret } in &self.headers {
            // What follows a bad name's first word may be a value that was put in the wrong place.
            let shown = name.split([':', ' ', '=']).next().unwrap_or_default();
            let refuse =
                |problem| Err(Error::invalid(FIELD, format!("the header {shown:?} {problem}")));
            match HeaderName::try_from(name).map(|name| seen.insert(name)) {
                Err(_) => return refuse("has a name that HTTP does not allow"),
                Ok(false) => return refuse("is set twice"),
                Ok(true) if HeaderValue::try_from(template).is_err() => {
                    return refuse("has a line break or another control character in its value");
                }
                Ok(true) => {}
            }
            if let Some(secret) = secret {
                secret.check()?;
            }
        }
        Ok(())
    }

    /// Looks up named secrets, and adds the others to `inline`.
    pub(super) async fn resolve(
        &self,
        session: &Session,
        backend: Backend,
        inline: &mut InlineSecrets,
    ) -> Result<outbound_policy::HttpsRoute> {
        let sources = try_join_all(self.headers.iter().map(|header| async move {
            match &header.secret {
                Some(secret) => secret.source(session).await,
                None => Ok(None),
            }
        }));
        let mut header_replacements = Vec::new();
        for (Header { name, template, .. }, source) in self.headers.iter().zip(sources.await?) {
            let secret = match source {
                None => None,
                Some(Source::SecretId(id)) => Some(Reference::SecretId(id)),
                Some(Source::Env(_)) if backend == Backend::V1 => {
                    let problem = "the V1 backend, which a GPU selects, takes only a stored secret; \
                        use Client::create_secret";
                    return Err(Error::invalid(FIELD, problem));
                }
                Some(Source::Env(values)) => {
                    let key = inline.len().to_string();
                    inline.insert(key.clone(), values);
                    Some(Reference::EphemeralSecretRef(key))
                }
            };
            let headers = [(name.clone(), template.clone())].into();
            header_replacements.push(HeaderReplacement { headers, secret });
        }
        let domains = self.domains.clone();
        Ok(outbound_policy::HttpsRoute { domains, header_replacements, ..Default::default() })
    }
}

/// Leaves out the headers, which may be secret.
impl fmt::Debug for HttpsRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpsRoute").field("domains", &self.domains).finish_non_exhaustive()
    }
}
