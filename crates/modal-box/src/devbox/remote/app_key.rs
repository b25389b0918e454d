//! A GitHub App's identity, which signs its requests.

use std::{fmt, sync::Arc, time::UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use secrecy::SecretString;
use serde_json::json;

/// GitHub refuses a token from the future, or one that lasts past ten minutes, by its own clock.
const CLOCK_DRIFT_SECS: u64 = 60;
const VALID_SECS: u64 = 540;

/// A GitHub App's id and private key. The key never leaves this process.
#[derive(Clone)]
pub struct AppKey {
    id: String,
    key: Arc<EncodingKey>,
}

impl AppKey {
    /// Takes the App's id or client id, and the PEM text that GitHub gave out.
    pub fn new(id: &str, pem: &str) -> Result<Self> {
        let id = id.trim();
        ensure!(!id.is_empty(), "the GitHub App's id is empty");
        // Keys in variables are often written on one line. The parser's errors can quote the key.
        let pem = pem.trim_start_matches('\u{feff}').replace("\\n", "\n");
        let key = EncodingKey::from_rsa_pem(pem.trim().as_bytes()).ok();
        let app = key.map(|key| Self { id: id.into(), key: key.into() });
        // Only signing shows whether the key is whole.
        app.filter(|app| app.jwt().is_ok()).context(
            "the GitHub App's private key is not an RSA key in PEM form; \
             use the whole .pem file from the App's settings",
        )
    }

    /// A JSON Web Token, signed with RS256.
    pub(super) fn jwt(&self) -> Result<SecretString> {
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        let issued = now.saturating_sub(CLOCK_DRIFT_SECS);
        let claims = json!({ "iat": issued, "exp": now + VALID_SECS, "iss": self.id });
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key)?.into())
    }
}

impl fmt::Debug for AppKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppKey").field("id", &self.id).finish_non_exhaustive()
    }
}
