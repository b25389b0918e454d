//! The short-lived auth token that V2 calls carry besides the token pair.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::{FutureExt, future::BoxFuture};
use http::HeaderValue;
use modal_proto::api;
use tokio::time::Instant;

use super::{Control, Method, RetryPolicy, RpcError, rpc};

/// What Modal's SDKs assume of a token with no readable expiry.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(20 * 60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// The least time between renewals, or a wrong clock or a failing server would cause one each call.
const MIN_RENEWAL_GAP: Duration = Duration::from_secs(10);
/// The time for a renewal's one attempt, which holds up calls that the old token could serve.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct AuthToken {
    header: HeaderValue,
    renew_at: Instant,
}

impl Control {
    /// The current token, fetched or renewed once for all callers.
    // Boxed because fetching it is itself a call, which would make the future's type recursive.
    pub fn auth_token(&self, policy: RetryPolicy) -> BoxFuture<'_, Result<HeaderValue, RpcError>> {
        let cache = &self.0.auth_token;
        let old = cache.peek();
        cache.forget_if(|token| token.renew_at <= Instant::now());
        let token = cache.get(move || self.clone().renew(policy, old));
        token.map(|token| Ok(token?.header)).boxed()
    }

    pub(super) fn forget_auth_token(&self, refused: &HeaderValue) {
        self.0.auth_token.forget_if(|token| token.header == refused);
    }

    async fn renew(
        self,
        policy: RetryPolicy,
        old: Option<AuthToken>,
    ) -> Result<AuthToken, RpcError> {
        let Some(old) = old else { return self.fetch(policy).await };
        let once = RetryPolicy { max_retries: 0, deadline: RENEWAL_TIMEOUT, ..policy };
        match self.fetch(once).await {
            Err(error) if error.is_transient() || error.retry_after().is_some() => {
                tracing::warn!(%error, "keeping the old auth token");
                Ok(AuthToken { renew_at: Instant::now() + MIN_RENEWAL_GAP, ..old })
            }
            result => result,
        }
    }

    async fn fetch(&self, policy: RetryPolicy) -> Result<AuthToken, RpcError> {
        let call = self.call(policy, rpc!(auth_token_get), api::AuthTokenGetRequest {});
        let jwt = call.send().await?.token;
        if jwt.is_empty() {
            return Err(RpcError::garbled(Method::AuthTokenGet, "it has no auth token"));
        }
        let header = sensitive_header(Method::AuthTokenGet, &jwt)?;
        let lifetime = time_to_expiry(&jwt).unwrap_or(ASSUMED_LIFETIME).min(LONGEST_LIFETIME);
        let renew_in = lifetime.mul_f64(0.5 + fastrand::f64() / 10.0).max(MIN_RENEWAL_GAP);
        Ok(AuthToken { header, renew_at: Instant::now() + renew_in })
    }
}

/// Makes a header that nothing logs, and that HTTP/2 keeps out of its compression table.
pub(super) fn sensitive_header(method: Method, token: &str) -> Result<HeaderValue, RpcError> {
    let mut header = HeaderValue::from_str(token)
        .map_err(|_| RpcError::garbled(method, "a token holds a control character"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn time_to_expiry(jwt: &str) -> Option<Duration> {
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let expiry = serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("exp")?.as_f64()?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
    Some(Duration::try_from_secs_f64(expiry).ok()?.saturating_sub(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_expiry_is_read_where_there_is_one() {
        let jwt = |claims: &str| format!("e30.{}.sig", BASE64_URL_SAFE_NO_PAD.encode(claims));
        let in_an_hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
        let left = time_to_expiry(&jwt(&format!(r#"{{"exp":{in_an_hour}}}"#))).unwrap();
        assert!((3000..=3600).contains(&left.as_secs()));
        assert_eq!(time_to_expiry(&jwt(r#"{"exp":1}"#)), Some(Duration::ZERO));
        for senseless in [jwt("{}"), jwt(r#"{"exp":-1}"#), jwt("["), "opaque".into()] {
            assert_eq!(time_to_expiry(&senseless), None);
        }
    }
}
