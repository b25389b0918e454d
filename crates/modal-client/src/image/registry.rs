//! Credentials for private registries.

use std::collections::BTreeMap;

use modal_proto::api::ImageRegistryConfig;
pub(super) use modal_proto::api::RegistryAuthType as Auth;

use super::Image;
use crate::{Error, Result, Secret, app::AppRef};

const AWS_KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"];
const PASSWORD_KEYS: [&str; 2] = ["REGISTRY_USERNAME", "REGISTRY_PASSWORD"];
const DOCKER_HUB: &str = "docker.io";

#[derive(Debug, Clone, Hash)]
pub(super) struct Login {
    /// `None` where the secret's keys tell.
    pub auth: Option<Auth>,
    pub secret: Secret,
}

impl Login {
    pub async fn config(&self, app: &AppRef) -> Result<ImageRegistryConfig> {
        let secret = self.secret.store(app).await?;
        let auth = self.auth.map_or_else(|| infer(&secret.keys), Ok)?;
        Ok(ImageRegistryConfig { registry_auth_type: auth.into(), secret_id: secret.id })
    }
}

fn infer(keys: &[String]) -> Result<Auth> {
    let has = |wanted: &[&str]| wanted.iter().all(|key| keys.iter().any(|held| held == key));
    let aws = has(&AWS_KEYS) || has(&["AWS_ROLE_ARN", "AWS_REGION"]);
    match (aws, has(&["SERVICE_ACCOUNT_JSON"]), has(&PASSWORD_KEYS)) {
        (true, false, false) => Ok(Auth::Aws),
        (false, true, false) => Ok(Auth::Gcp),
        (false, false, true) => Ok(Auth::StaticCreds),
        _ => Err(Error::invalid(
            "registry_secret",
            format!(
                "it has the keys {keys:?}, and needs exactly one of these sets: {PASSWORD_KEYS:?}, \
                 {AWS_KEYS:?}, AWS_ROLE_ARN with AWS_REGION, or SERVICE_ACCOUNT_JSON"
            ),
        )),
    }
}

/// Credentials by host, for a service that is handed references. No credential goes to another
/// host than its own, and a host without one is pulled from as public.
///
/// ```
/// use modal_client::Registries;
///
/// let registries = Registries::new()
///     .aws_ecr("123456789012.dkr.ecr.us-east-1.amazonaws.com", "ecr-pull")
///     .password("ghcr.io", "robot", "hunter2");
/// let private = registries.image("ghcr.io/acme/agent:1");
/// let public = registries.image("alpine:3");
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Registries {
    logins: BTreeMap<String, Login>,
    digests: BTreeMap<String, String>,
}

impl Registries {
    /// No credentials.
    pub fn new() -> Self {
        Self::default()
    }

    /// Pulls from this ECR host with the access key in the named secret, which is looked up in
    /// the environment of the App that builds.
    pub fn aws_ecr(self, host: &str, secret_name: impl Into<String>) -> Self {
        self.login(host, Auth::Aws, Secret::from_name(secret_name).required_keys(AWS_KEYS))
    }

    /// Pulls from this host with a user name and password. Docker Hub is `docker.io`.
    pub fn password(
        self,
        host: &str,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        let vars = PASSWORD_KEYS.into_iter().zip([user.into(), password.into()]);
        self.login(host, Auth::StaticCreds, Secret::from_map(vars))
    }

    /// Pulls this digest, such as `sha256:...`, whenever `reference` is asked for.
    pub fn pin(mut self, reference: impl Into<String>, digest: impl Into<String>) -> Self {
        self.digests.insert(reference.into(), digest.into());
        self
    }

    /// The image at `reference`, with the credentials of its host.
    pub fn image(&self, reference: &str) -> Image {
        let image = match self.digests.get(reference) {
            Some(digest) => Image::from_registry(format!("{reference}@{digest}")),
            None => Image::from_registry(reference),
        };
        let host = reference.split_once('/').map(|(first, _)| first);
        let host = host.filter(|first| first.contains(['.', ':']) || *first == "localhost");
        match self.logins.get(&host.unwrap_or(DOCKER_HUB).to_lowercase()) {
            Some(login) => image.login(login.clone()),
            None => image,
        }
    }

    fn login(mut self, host: &str, auth: Auth, secret: Secret) -> Self {
        self.logins.insert(host.to_lowercase(), Login { auth: Some(auth), secret });
        self
    }
}
