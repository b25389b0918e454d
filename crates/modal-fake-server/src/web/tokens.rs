//! Proxy tokens, which open the endpoints that have `requires_proxy_auth`.
//!
//! The headers are Modal's, and so is status 401 without a token (Docs). A token works in every
//! environment.

use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use modal_proto::api;
use parking_lot::Mutex;

use super::refusal::Refusal;
use crate::{clock::Time, ids};

const KEY: &str = "modal-key";
const SECRET: &str = "modal-secret";

/// Each token with its secret, oldest first.
#[derive(Default)]
pub(crate) struct ProxyTokens(Mutex<Vec<(api::WebhookToken, String)>>);

impl ProxyTokens {
    pub fn create(&self, name: String, now: Time) -> api::TokenCreateResponse {
        let (token_id, token_secret) = (ids::new("wk"), format!("ws-{}", ids::secret()));
        let token =
            api::WebhookToken { token_id: token_id.clone(), created_at: now.as_secs_f64(), name };
        self.0.lock().push((token, token_secret.clone()));
        api::TokenCreateResponse { token_id, token_secret }
    }

    pub fn list(&self) -> Vec<api::WebhookToken> {
        self.0.lock().iter().map(|(token, _)| token.clone()).collect()
    }

    /// Returns whether there was one.
    pub fn delete(&self, id: &str) -> bool {
        self.0.lock().extract_if(.., |(token, _)| token.token_id == id).count() > 0
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Checks a request's token, and takes it out so that the app never sees it.
    pub(super) fn admit(&self, headers: &mut HeaderMap) -> Result<(), Refusal> {
        let refusal = |what: &str| {
            let text = format!("{what} credentials for proxy authorization");
            Refusal::new(StatusCode::UNAUTHORIZED, text)
        };
        let (id, secret) = take_pair(headers).ok_or_else(|| refusal("missing"))?;
        let is_known = self.0.lock().iter().any(|it| it.0.token_id == id && it.1 == secret);
        is_known.then_some(()).ok_or_else(|| refusal("invalid"))
    }
}

fn take_pair(headers: &mut HeaderMap) -> Option<(String, String)> {
    let mut take = |name: &str| Some(headers.remove(name)?.to_str().ok()?.to_owned());
    take(KEY).zip(take(SECRET)).or_else(|| {
        let bearer = take(AUTHORIZATION.as_str())?;
        let (id, secret) = bearer.strip_prefix("Bearer ")?.split_once('.')?;
        Some((id.into(), secret.into()))
    })
}
