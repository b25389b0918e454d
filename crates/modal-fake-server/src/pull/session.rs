//! Requests to one repository of an OCI registry, with the login that it asks for.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, anyhow};
use oci_spec::distribution::Reference;
use parking_lot::Mutex;
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode, Url,
    header::{HeaderMap, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde::Deserialize;

use super::failure::{self, Party, PullError, Refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// For a manifest, an image's settings, a token or an error. Registries allow a manifest half this.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;

/// A user name and a password.
pub(crate) type Login = (String, String);

/// Each image has its own, so that one image's login never serves another.
pub(super) struct Session {
    client: Client,
    /// The repository's URL, which ends in a slash.
    base: Url,
    repository: String,
    login: Option<Login>,
    credential: Mutex<Credential>,
}

#[derive(Clone)]
enum Credential {
    None,
    Login,
    Token(String),
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Session {
    pub fn new(reference: &Reference, login: Option<Login>) -> anyhow::Result<Self> {
        let (registry, repository) = (reference.resolve_registry(), reference.repository().into());
        let mut client = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(concat!("modal-fake-server/", env!("CARGO_PKG_VERSION")));
        let mut scheme = "https";
        if is_loopback(registry) {
            (scheme, client) = ("http", client.no_proxy());
        }
        let base = format!("{scheme}://{registry}/v2/{repository}/").parse()?;
        Ok(Self {
            client: client.build()?,
            base,
            repository,
            login,
            credential: Credential::None.into(),
        })
    }

    /// Answers a challenge whenever one comes, so a token that has expired is renewed too.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
    ) -> Result<Response, PullError> {
        let url = format!("{}{path}", self.base);
        let attempt = || {
            let request = self.client.request(method.clone(), &url).headers(headers.clone());
            let credential = self.credential.lock().clone();
            send(self.authorized(request, credential), Party::Registry)
        };
        let mut response = attempt().await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && self.party_of(&response) == Party::Registry
        {
            let credential = self.answer(response.headers()).await?;
            *self.credential.lock() = credential;
            response = attempt().await?;
        }
        accepted(self.party_of(&response), response).await
    }

    fn party_of(&self, response: &Response) -> Party {
        if response.url().origin() == self.base.origin() { Party::Registry } else { Party::Storage }
    }

    fn authorized(&self, request: RequestBuilder, credential: Credential) -> RequestBuilder {
        match (credential, &self.login) {
            (Credential::Token(token), _) => request.bearer_auth(token),
            (Credential::Login, Some((user, password))) => request.basic_auth(user, Some(password)),
            _ => request,
        }
    }

    async fn answer(&self, challenge: &HeaderMap) -> Result<Credential, PullError> {
        let Some(url) = self.token_url(challenge) else { return Ok(Credential::Login) };
        if url.scheme() != "https" && !url.host_str().is_some_and(is_loopback) {
            return Err(anyhow!("the registry's token server does not use HTTPS").into());
        }
        let request = self.authorized(self.client.get(url), Credential::Login);
        let response =
            accepted(Party::TokenServer, send(request, Party::TokenServer).await?).await?;
        let grant: Option<Grant> = serde_json::from_slice(&document(response).await?).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        Ok(Credential::Token(token.context("the registry's token server sent no token")?))
    }

    fn token_url(&self, headers: &HeaderMap) -> Option<Url> {
        let bearer = (headers.get_all(WWW_AUTHENTICATE).iter())
            .filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok())
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let mut url: Url = parameter("realm")?.parse().ok()?;
        (url.query_pairs_mut())
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.repository));
        Some(url)
    }
}

/// The whole body of a reply that should be small.
pub(super) async fn document(mut response: Response) -> Result<Vec<u8>, PullError> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_DOCUMENT_BYTES {
            let limit = MAX_DOCUMENT_BYTES >> 20;
            return Err(anyhow!("the registry sent a document of over {limit} MiB").into());
        }
    }
    Ok(body)
}

pub(super) async fn next_chunk(response: &mut Response) -> Result<Option<bytes::Bytes>, PullError> {
    response.chunk().await.map_err(|cause| PullError::CutShort(Some(cause.without_url())))
}

async fn send(request: RequestBuilder, party: Party) -> Result<Response, PullError> {
    request.send().await.map_err(|cause| PullError::Unreachable(party, cause.without_url()))
}

async fn accepted(party: Party, response: Response) -> Result<Response, PullError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(failure::retry_after);
    let code = document(response).await.ok().and_then(|body| error_code(&body));
    Err(PullError::Refused(Refusal { party, status, retry_after, code }))
}

fn error_code(body: &[u8]) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    let code = body.pointer("/errors/0/code")?.as_str()?;
    let is_a_code = code.len() < 40 && code.chars().all(|it| it.is_ascii_uppercase() || it == '_');
    is_a_code.then(|| code.into())
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls() {
        assert!(["localhost", "localhost:5000", "127.0.0.2:1"].into_iter().all(is_loopback));
        let others = ["localhost.example", "127.0.0.1.example:5000", "192.0.2.1:5000"];
        assert!(!others.into_iter().any(is_loopback));
    }
}
