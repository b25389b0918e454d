//! Who is let in: the bearer token, and the web pages that may call the server.

use anyhow::{Context, Result, ensure};
use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use rmcp::{ErrorData, model::JsonRpcError};
use sha2::{Digest, Sha256};
use tower_http::cors::{AllowHeaders, CorsLayer};
use url::Url;

use super::{replies, sessions::SESSION_HEADER};
use crate::mcp::message::Envelope;

const MIN_TOKEN_CHARS: usize = 16;
/// How much of a request without the token is read, to answer it under its id.
const MAX_REFUSED_BYTES: usize = 64 << 10;

/// Who may call a server over HTTP.
#[derive(Debug, Clone)]
#[must_use]
pub struct HttpOptions {
    token: TokenDigest,
    origins: Vec<Url>,
}

/// The token's SHA-256. Comparing digests takes a time that tells nothing of the token.
#[derive(Clone, PartialEq, Eq)]
struct TokenDigest([u8; 32]);

impl HttpOptions {
    /// Lets in the requests that bear this token and come from no web page.
    pub fn new(token: &str) -> Result<Self> {
        let token = token.trim();
        ensure!(
            token.len() >= MIN_TOKEN_CHARS && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the bearer token needs {MIN_TOKEN_CHARS} or more ASCII characters and no spaces; \
             `openssl rand -hex 32` makes one"
        );
        Ok(Self { token: TokenDigest::of(token), origins: Vec::new() })
    }

    /// Also lets in web pages with this origin, such as `https://app.example.com`.
    pub fn allow_origin(mut self, origin: &str) -> Result<Self> {
        let url = Url::parse(origin).ok().filter(|url| url.has_host() && url.path().len() <= 1);
        let problem = || format!("{origin:?} is not an origin such as https://app.example.com");
        self.origins.push(url.with_context(problem)?);
        Ok(self)
    }

    /// The origins as rmcp takes them. To it, one without a port would stand for every port.
    pub(super) fn origins_with_ports(&self) -> impl Iterator<Item = String> {
        self.origins.iter().map(|url| origin(url, url.port_or_known_default()))
    }

    pub(super) fn cors(&self) -> CorsLayer {
        let origins = self.origins.iter().map(|url| origin(url, url.port()));
        CorsLayer::new()
            .allow_origin(Vec::from_iter(origins.filter_map(|it| HeaderValue::try_from(it).ok())))
            .allow_methods([Method::GET, Method::POST, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .allow_private_network(true)
            .expose_headers([HeaderName::from_static(SESSION_HEADER), header::WWW_AUTHENTICATE])
    }
}

fn origin(url: &Url, port: Option<u16>) -> String {
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
}

impl TokenDigest {
    fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

impl std::fmt::Debug for TokenDigest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

pub async fn require_token(
    State(options): State<HttpOptions>,
    request: Request,
    next: Next,
) -> Response {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let (scheme, offered) = header.and_then(|it| it.split_once(' ')).unwrap_or_default();
    let is_bearer = scheme.eq_ignore_ascii_case("bearer");
    if is_bearer && TokenDigest::of(offered.trim()) == options.token {
        return next.run(request).await;
    }
    let (problem, challenge) = if is_bearer {
        ("the bearer token is wrong", r#"Bearer error="invalid_token""#)
    } else {
        ("the request has no bearer token", "Bearer")
    };
    let text =
        format!("{problem}; send the server's in the header `Authorization: Bearer <token>`");
    let body = to_bytes(request.into_body(), MAX_REFUSED_BYTES).await.unwrap_or_default();
    let error = JsonRpcError::new(Envelope::of(&body).id(), ErrorData::invalid_request(text, None));
    let refusal = replies::error(StatusCode::UNAUTHORIZED, &error);
    ([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response()
}
