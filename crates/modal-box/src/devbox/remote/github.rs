//! Repositories on GitHub, and the tokens that a GitHub App gets for them.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use reqwest::{
    RequestBuilder, StatusCode,
    header::{self, HeaderMap},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::Mutex;
use url::Url;

use super::{AppKey, GitRemote, check_confidential, git::Login, is_loopback};
use crate::{
    devbox::{Transient, registry::is_name_char},
    waiting,
};

const API_VERSION: &str = "2022-11-28";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// A token lasts an hour. Handing out only fresh ones leaves each box most of that.
const TOKEN_REUSE: Duration = Duration::from_mins(10);

/// What GitHub asks for after a rate limit that names no time.
const DEFAULT_WAIT: Duration = Duration::from_mins(1);
/// Its limits are counted by the hour.
const MAX_WAIT: Duration = Duration::from_hours(1);

/// A rate limit that ends within this time is waited out. A longer one is an error.
const SHORT_WAIT: Duration = Duration::from_mins(1);

/// A GitHub server. The default is github.com.
#[derive(Debug, Clone)]
pub struct GitHub {
    web: String,
    api: String,
}

/// What a box may do to its private repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    /// Fetch.
    Read,
    /// Fetch and push.
    Write,
}

impl Default for GitHub {
    fn default() -> Self {
        Self { web: "https://github.com".into(), api: "https://api.github.com".into() }
    }
}

impl GitHub {
    /// A GitHub Enterprise server. Unless `api_url` says otherwise, its API is at `<url>/api/v3`, or
    /// for a server under `ghe.com` at `api.` before its name.
    pub fn enterprise(url: &str, api_url: Option<&str>) -> Result<Self> {
        let web = url.trim().trim_end_matches('/').to_owned();
        let api = match api_url {
            Some(api) => api.trim().trim_end_matches('/').into(),
            None if web == Self::default().web || web.to_lowercase().ends_with(".ghe.com") => {
                web.replacen("://", "://api.", 1)
            }
            None => format!("{web}/api/v3"),
        };
        for url in [&web, &api] {
            check_confidential(&Url::parse(url).context("GitHub's address is not a URL")?)?;
        }
        Ok(Self { web, api })
    }

    /// A public repository, given as `owner/name` or as its https or ssh URL.
    pub fn remote(&self, repository: &str) -> Result<GitRemote> {
        GitRemote::new(&format!("{}/{}.git", self.web, self.full_name(repository)?))
    }

    /// A private repository on which the App of `key` is installed.
    ///
    /// Builds and boxes get tokens for that repository's contents alone, which last an hour.
    pub fn private_remote(
        &self,
        repository: &str,
        key: AppKey,
        access: Access,
    ) -> Result<GitRemote> {
        let (api, repository) = (self.api.clone(), self.full_name(repository)?);
        let remote = self.remote(&repository)?;
        remote.with_login(Login::App(
            Tokens { api, repository, key, state: Mutex::default() },
            access,
        ))
    }

    /// The address of its API.
    pub(in crate::devbox) fn api_url(&self) -> &str {
        &self.api
    }

    /// `owner/name`, from any of the ways to write it.
    pub(in crate::devbox) fn full_name(&self, repository: &str) -> Result<String> {
        let web = Url::parse(&self.web)?;
        let host = web.host_str().unwrap_or_default();
        let prefixes = [
            format!("{}/", self.web),
            format!("https://www.{host}/"),
            format!("ssh://git@{host}/"),
            format!("git@{host}:"),
            format!("{host}/"),
        ];
        let written = repository.trim();
        let path = prefixes.iter().find_map(|it| written.strip_prefix(it)).unwrap_or(written);
        let path = path.trim_end_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let is_name =
            |name: &str| name.chars().all(is_name_char) && !["", ".", ".."].contains(&name);
        // Not quoted, since a URL may hold a token.
        ensure!(
            path.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name)),
            "a repository on GitHub is written owner/name, or {}/owner/name",
            self.web
        );
        Ok(path.into())
    }
}

/// The installation tokens of one repository.
#[derive(Debug)]
pub(super) struct Tokens {
    api: String,
    repository: String,
    key: AppKey,
    state: Mutex<TokenCache>,
}

/// Timed by the wall clock, which goes on while a laptop sleeps.
#[derive(Debug, Default)]
struct TokenCache {
    fresh: HashMap<Access, (SystemTime, SecretString)>,
    limit: Option<RateLimited>,
}

/// GitHub may ban an App that asks again before this time.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("its rate limit allows no request before {}", humantime::format_rfc3339_seconds(*.0))]
struct RateLimited(SystemTime);

impl RateLimited {
    fn of(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Self> {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        let reset =
            number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs();
        let asked = number("retry-after").or(reset.map(|time| time.saturating_sub(now)));
        let is_limit = status == StatusCode::TOO_MANY_REQUESTS
            || status == StatusCode::FORBIDDEN
                && (asked.is_some() || message.contains("rate limit"));
        let wait = asked.map_or(DEFAULT_WAIT, Duration::from_secs).min(MAX_WAIT);
        is_limit.then(|| Self(SystemTime::now() + wait))
    }
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct Grant {
    token: SecretString,
}

#[derive(Default, Deserialize)]
struct Refusal {
    message: String,
}

impl Tokens {
    pub async fn get(&self, access: Access) -> Result<SecretString> {
        let short_wait = |error: &anyhow::Error| {
            let RateLimited(until) = error.downcast_ref()?;
            let wait = until.duration_since(SystemTime::now()).unwrap_or_default();
            (wait <= SHORT_WAIT).then_some(wait)
        };
        (|| self.try_get(access))
            .retry(ConstantBuilder::new().with_max_times(3))
            .adjust(|error, may_retry| may_retry.and(short_wait(error)))
            .notify(|_, _| waiting::note("GitHub's rate limit to end"))
            .await
    }

    async fn try_get(&self, access: Access) -> Result<SecretString> {
        let TokenCache { fresh, limit } = &mut *self.state.lock().await;
        fresh.retain(|_, (since, _)| since.elapsed().is_ok_and(|age| age < TOKEN_REUSE));
        if let Some((_, token)) = fresh.get(&access) {
            return Ok(token.clone());
        }
        let context = || format!("cannot get a token for {} from GitHub", self.repository);
        if let Some(limit) = limit.filter(|RateLimited(until)| SystemTime::now() < *until) {
            return Err(limit).with_context(context);
        }
        let issued = self.request(access).await;
        *limit = issued.as_ref().err().and_then(|error| error.downcast_ref().copied());
        let token = issued.with_context(context)?;
        fresh.insert(access, (SystemTime::now(), token.clone()));
        Ok(token)
    }

    async fn request(&self, access: Access) -> Result<SecretString> {
        let Self { api, repository, key, .. } = self;
        let mut http = reqwest::Client::builder().timeout(REQUEST_TIMEOUT);
        if is_loopback(&Url::parse(api)?) {
            http = http.no_proxy();
        }
        let http = http.user_agent(concat!("modalbox/", env!("CARGO_PKG_VERSION"))).build()?;
        let jwt = key.jwt()?;

        let lookup = http.get(format!("{api}/repos/{repository}/installation"));
        let Installation { id } = send(lookup, &jwt).await?;
        let contents = if access == Access::Write { "write" } else { "read" };
        let name = repository.rsplit('/').next();
        let scope = json!({ "repositories": [name], "permissions": { "contents": contents } });
        let grant = http.post(format!("{api}/app/installations/{id}/access_tokens"));
        let Grant { token } = send(grant.json(&scope), &jwt).await?;
        Ok(token)
    }
}

async fn send<T: DeserializeOwned>(request: RequestBuilder, jwt: &SecretString) -> Result<T> {
    let unreachable = |error: reqwest::Error| Transient(format!("{:#}", anyhow!(error)));
    let request = request.bearer_auth(jwt.expose_secret());
    let request = request.header(header::ACCEPT, "application/vnd.github+json");
    let request = request.header("X-GitHub-Api-Version", API_VERSION);
    let mut reply = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "its reply is over {MAX_REPLY_BYTES} bytes");
    }
    let status = reply.status();
    if status.is_success() {
        // The parser's errors can quote the token.
        return serde_json::from_slice(&body)
            .ok()
            .context("its reply is not in the documented form");
    }
    let Refusal { message } = serde_json::from_slice(&body).unwrap_or_default();
    let refusal = format!("it answered {status}: {message:.500}");
    if let Some(limit) = RateLimited::of(status, reply.headers(), &message) {
        return Err(anyhow!(limit).context(refusal));
    }
    match status {
        _ if status.is_server_error() => bail!(Transient(refusal)),
        StatusCode::UNAUTHORIZED => bail!("{refusal}; check the App's id and key, and this clock"),
        StatusCode::NOT_FOUND => bail!("{refusal}; install the App on that repository"),
        StatusCode::UNPROCESSABLE_ENTITY => {
            bail!("{refusal}; check the repository's name and the App's Contents permission")
        }
        _ => bail!(refusal),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_repositories() {
        let samples = ["acme/app.git", "https://github.com/acme/app/", "git@github.com:acme/app"];
        crate::fuzz::check(&samples, &["..", ".git", "@", ":", "?", "%2f"], |text| {
            let _ = GitHub::enterprise(text, None).and_then(|it| it.remote("a/b"));
            let name = GitHub::default().full_name(text);
            name.inspect(|it| assert_eq!(it.matches('/').count(), 1)).is_ok()
        });
    }

    #[test]
    fn a_rate_limit_lasts_for_as_long_as_its_headers_ask() {
        let soon = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1800).to_string();
        let used_up = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &*soon)];
        for (status, headers, message, expected) in [
            (403, &[("retry-after", "600")][..], "", Some(10)),
            (403, &used_up, "", Some(30)),
            (403, &[], "You have exceeded a secondary rate limit", Some(1)),
            (429, &[("retry-after", "18446744073709551615")], "", Some(60)),
            (403, &used_up[1..], "This installation has been suspended", None),
            (404, &used_up, "Not Found", None),
        ] {
            let headers = headers.iter().map(|it| (it.0.parse().unwrap(), it.1.parse().unwrap()));
            let before = SystemTime::now();
            let limit = RateLimited::of(status.try_into().unwrap(), &headers.collect(), message);
            let minutes =
                limit.map(|it| (it.0.duration_since(before).unwrap().as_secs() + 30) / 60);
            assert_eq!(minutes, expected, "{status} {message}");
        }
    }

    #[test]
    fn each_kind_of_server_has_its_own_api_address() {
        for (web, api) in [
            ("https://github.com/", "https://api.github.com"),
            ("https://acme.ghe.com", "https://api.acme.ghe.com"),
            ("https://git.example.com", "https://git.example.com/api/v3"),
            ("https://notghe.com", "https://notghe.com/api/v3"),
        ] {
            assert_eq!(GitHub::enterprise(web, None).unwrap().api, api);
        }
    }

    #[test]
    fn every_way_to_write_a_repository_gives_one_name() {
        for written in [
            "acme/app.js",
            " acme/app.js.git ",
            "github.com/acme/app.js",
            "https://github.com/acme/app.js/",
            "https://www.github.com/acme/app.js.git",
            "git@github.com:acme/app.js.git",
            "ssh://git@github.com/acme/app.js",
        ] {
            assert_eq!(GitHub::default().full_name(written).unwrap(), "acme/app.js");
        }
        for bad in
            ["acme", "acme/app/tree/main", "../app", "a/b c", "https://canary@github.com/a/b"]
        {
            let error = GitHub::default().full_name(bad).unwrap_err();
            assert!(!error.to_string().contains("canary"));
        }
    }
}
