//! The token pair, and the JWTs that it buys.
//!
//! Every control-plane call needs the token pair, and a V2 call also needs an auth token (SDK). A
//! router token opens one sandbox (SDK).

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering},
    time::UNIX_EPOCH,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tonic::{Status, metadata::MetadataMap};

use crate::ids;

const WORKSPACE: &str = "workspace";
/// The lifetime by which clients refresh. Only [`Auth::expire`] makes a token stop working.
const ADVERTISED_LIFETIME_SECS: u64 = 3600;

pub(crate) struct Auth {
    pub token_id: String,
    pub token_secret: String,
    signing_key: String,
    generation: AtomicU64,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    generation: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    exp: Option<u64>,
}

impl Auth {
    pub fn new(token: Option<(String, String)>) -> Self {
        let (token_id, token_secret) =
            token.unwrap_or_else(|| (ids::new("ak"), format!("as-{}", ids::secret())));
        Self { token_id, token_secret, signing_key: ids::secret(), generation: AtomicU64::new(0) }
    }

    /// Makes every JWT that has been issued stop working.
    pub fn expire(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub fn auth_token(&self) -> String {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.issue(WORKSPACE, Some(now + ADVERTISED_LIFETIME_SECS))
    }

    /// A token for one task's router. It names no expiry, since with one Modal's SDKs would not
    /// refresh it when it is refused.
    pub fn router_token(&self, task_id: &str) -> String {
        self.issue(task_id, None)
    }

    /// A token in the shape of an OIDC one, which opens nothing.
    pub fn identity_token(&self, sandbox_id: &str) -> String {
        self.issue(&format!("identity:{sandbox_id}"), None)
    }

    pub fn check_token_pair(&self, headers: &MetadataMap) -> Result<(), Status> {
        if header(headers, "x-modal-token-id") != self.token_id {
            return Err(Status::unauthenticated("Token not found"));
        }
        if header(headers, "x-modal-token-secret") != self.token_secret {
            return Err(Status::unauthenticated("Token secret is invalid"));
        }
        Ok(())
    }

    pub fn check_auth_token(&self, headers: &MetadataMap) -> Result<(), Status> {
        match self.subject(header(headers, "x-modal-auth-token"))?.as_str() {
            WORKSPACE => Ok(()),
            _ => Err(Status::unauthenticated("This is not a token from AuthTokenGet")),
        }
    }

    /// Returns the task that the bearer may use.
    pub fn check_router_token(&self, headers: &MetadataMap) -> Result<String, Status> {
        self.subject(header(headers, "authorization").strip_prefix("Bearer ").unwrap_or_default())
    }

    fn issue(&self, subject: &str, exp: Option<u64>) -> String {
        let generation = self.generation.load(Ordering::Relaxed);
        let claims = serde_json::json!(Claims { sub: subject.into(), generation, exp });
        let head = BASE64.encode(r#"{"alg":"HS256","typ":"JWT"}"#);
        let claims = BASE64.encode(claims.to_string());
        format!("{head}.{claims}.{}", self.signature(&claims))
    }

    fn subject(&self, token: &str) -> Result<String, Status> {
        let read = || {
            let (claims, signature) = token.split_once('.')?.1.split_once('.')?;
            let json =
                BASE64.decode(claims).ok().filter(|_| signature == self.signature(claims))?;
            serde_json::from_slice::<Claims>(&json).ok()
        };
        let claims = read().ok_or_else(|| Status::unauthenticated("Missing or invalid JWT"))?;
        if claims.generation != self.generation.load(Ordering::Relaxed) {
            return Err(expired());
        }
        Ok(claims.sub)
    }

    fn signature(&self, claims: &str) -> String {
        BASE64.encode(Sha256::new_with_prefix(claims).chain_update(&self.signing_key).finalize())
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth").finish_non_exhaustive()
    }
}

pub(crate) fn expired() -> Status {
    Status::unauthenticated("Token has expired")
}

/// A header's value, which is empty where the header is missing.
pub(crate) fn header<'a>(headers: &'a MetadataMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
