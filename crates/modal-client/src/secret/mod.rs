//! Secrets: sets of variables that reach a process without being part of its image.

pub(crate) mod dotenv;

use std::{collections::BTreeMap, env, fmt, path::Path, sync::Arc};

use futures_util::future::try_join_all;
use modal_proto::api::{self, ObjectCreationType, secret_source::Source};

use crate::{
    Error, Result,
    app::AppRef,
    check,
    error::{found, required},
    local,
    session::Session,
    transport::rpc,
};

pub(crate) type Vars = BTreeMap<String, String>;

/// Variables for a sandbox, a command or a build step. Neither `Debug` nor an error shows a value.
///
/// ```
/// use modal_client::{SandboxOptions, Secret};
///
/// let options = SandboxOptions::new()
///     .secret(Secret::from_name("github").required_keys(["GITHUB_TOKEN"]))
///     .secret(Secret::from_map([("DB_PASSWORD", "hunter2")]));
/// ```
#[derive(Clone, Hash)]
#[must_use]
pub struct Secret {
    origin: Origin,
    required_keys: Vec<String>,
}

#[derive(Clone, Hash)]
enum Origin {
    Name(String),
    Inline(Arc<Vars>),
}

/// A secret that Modal holds.
pub(crate) struct StoredSecret {
    pub id: String,
    pub keys: Vec<String>,
}

impl Secret {
    /// The secret stored under `name`. Each use looks it up, in the client's environment.
    pub fn from_name(name: impl Into<String>) -> Self {
        Self { origin: Origin::Name(name.into()), required_keys: Vec::new() }
    }

    /// These variables, stored under no name.
    pub fn from_map<K: Into<String>, V: Into<String>>(
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        Self { origin: Origin::Inline(Arc::new(collect(vars))), required_keys: Vec::new() }
    }

    /// The variables of a `.env` file, which is read now.
    ///
    /// Values are read as in Modal's Python SDK, so `${NAME}` stands for an earlier line's value or
    /// else this process's variable. A line that it would skip, or a name that is not set, is an error.
    ///
    /// The file may hold up to 1 MiB of UTF-8, and its values may expand to 4 MiB.
    pub fn from_dotenv(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = local::read_text(path).map_err(Error::reading(path))?;
        let vars = dotenv::parse(&text, &|name| env::var(name).ok()).map_err(|problem| {
            Error::invalid("secret", format!("{}: {problem}", path.display()))
        })?;
        Ok(Self::from_map(vars))
    }

    /// Makes every use fail unless the secret has these keys.
    pub fn required_keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.required_keys.extend(keys.into_iter().map(Into::into));
        self
    }

    /// Its [`keys`](Self::keys) with no request, or `None` for a secret that Modal holds.
    pub fn inline_keys(&self) -> Option<impl Iterator<Item = &str>> {
        match &self.origin {
            Origin::Name(_) => None,
            Origin::Inline(vars) => Some(vars.keys().map(String::as_str)),
        }
    }

    pub(crate) async fn look_up_keys(&self, session: &Session) -> Result<Vec<String>> {
        self.check()?;
        match &self.origin {
            Origin::Name(name) => Ok(self.look_up(session, name).await?.keys),
            Origin::Inline(vars) => Ok(vars.keys().cloned().collect()),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let vars = match &self.origin {
            Origin::Name(name) => return check::name("secret", name),
            Origin::Inline(vars) => vars,
        };
        match self.required_keys.iter().find(|key| !vars.contains_key(*key)) {
            Some(key) => Err(Error::invalid("secret", format!("it lacks the required key {key}"))),
            None => check::env(vars),
        }
    }

    /// For a request that takes only ids. Inline variables become a secret that `app` owns.
    pub(crate) async fn store(&self, app: &AppRef) -> Result<StoredSecret> {
        let vars = match &self.origin {
            Origin::Name(name) => return self.look_up(&app.session, name).await,
            Origin::Inline(vars) => vars,
        };
        let request = api::SecretGetOrCreateRequest {
            object_creation_type: ObjectCreationType::AnonymousOwnedByApp.into(),
            env_dict: Vars::clone(vars),
            app_id: app.id().await?,
            ..Default::default()
        };
        let id = get_or_create(&app.session, request).await?.id;
        Ok(StoredSecret { id, keys: vars.keys().cloned().collect() })
    }

    /// Like [`Self::store`], where there is no App of ours. Inline variables become an ephemeral secret.
    #[cfg(feature = "functions")]
    pub(crate) async fn id_without_app(&self, session: &Session) -> Result<String> {
        let vars = match &self.origin {
            Origin::Name(name) => return Ok(self.look_up(session, name).await?.id),
            Origin::Inline(vars) => vars,
        };
        let request = api::SecretGetOrCreateRequest {
            object_creation_type: ObjectCreationType::Ephemeral.into(),
            env_dict: Vars::clone(vars),
            ..Default::default()
        };
        Ok(get_or_create(session, request).await?.id)
    }

    pub(crate) async fn source(&self, session: &Session) -> Result<Option<Source>> {
        Ok(match &self.origin {
            Origin::Name(name) => Some(Source::SecretId(self.look_up(session, name).await?.id)),
            Origin::Inline(vars) => inline(vars),
        })
    }

    async fn look_up(&self, session: &Session, name: &str) -> Result<StoredSecret> {
        check::name("secret", name)?;
        let request = api::SecretGetOrCreateRequest {
            deployment_name: name.into(),
            required_keys: self.required_keys.clone(),
            ..Default::default()
        };
        get_or_create(session, request).await
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Name(name) => f.debug_tuple("Secret").field(name).finish(),
            Origin::Inline(vars) => f.debug_tuple("Secret").field(&vars.keys()).finish(),
        }
    }
}

pub(crate) async fn create(session: &Session, name: &str, vars: Vars) -> Result<()> {
    check::name("secret", name)?;
    check::env(&vars)?;
    let request = api::SecretGetOrCreateRequest {
        deployment_name: name.into(),
        object_creation_type: ObjectCreationType::CreateFailIfExists.into(),
        env_dict: vars,
        ..Default::default()
    };
    get_or_create(session, request).await.map(drop)
}

pub(crate) async fn update(session: &Session, name: &str, vars: Vars) -> Result<()> {
    check::env(&vars)?;
    let update = |(key, value)| api::secret_update_request::Update { key, value: Some(value) };
    let request = api::SecretUpdateRequest {
        secret_id: Secret::from_name(name).look_up(session, name).await?.id,
        updates: vars.into_iter().map(update).collect(),
    };
    Ok(session.call(rpc!(secret_update), request).send().await?)
}

/// Returns whether there was such a secret.
pub(crate) async fn delete(session: &Session, name: &str) -> Result<bool> {
    let Some(stored) = found(Secret::from_name(name).look_up(session, name).await)? else {
        return Ok(false);
    };
    let request = api::SecretDeleteRequest { secret_id: stored.id };
    // After a lost reply, the retry finds it gone.
    found(session.call(rpc!(secret_delete), request).send().await).map(|_| true)
}

/// The secrets in order and then `env`, since later sources win.
pub(crate) async fn sources(
    session: &Session,
    secrets: &[Secret],
    env: &Vars,
) -> Result<Vec<api::SecretSource>> {
    let sources = try_join_all(secrets.iter().map(|secret| secret.source(session))).await?;
    let sources = sources.into_iter().chain([inline(env)]).filter(Option::is_some);
    Ok(sources.map(|source| api::SecretSource { source }).collect())
}

/// The ids among `sources`, which Modal's SDKs send a second time.
pub(crate) fn named_ids(sources: &[api::SecretSource]) -> Vec<String> {
    let id = |source: &api::SecretSource| match &source.source {
        Some(Source::SecretId(id)) => Some(id.clone()),
        _ => None,
    };
    sources.iter().filter_map(id).collect()
}

pub(crate) async fn ids(app: &AppRef, secrets: &[Secret]) -> Result<Vec<String>> {
    let stored = try_join_all(secrets.iter().map(|secret| secret.store(app))).await?;
    Ok(stored.into_iter().map(|secret| secret.id).collect())
}

fn inline(vars: &Vars) -> Option<Source> {
    (!vars.is_empty()).then(|| Source::Env(api::StringMap { contents: vars.clone() }))
}

pub(crate) fn collect<K: Into<String>, V: Into<String>>(
    vars: impl IntoIterator<Item = (K, V)>,
) -> Vars {
    vars.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

async fn get_or_create(
    session: &Session,
    mut request: api::SecretGetOrCreateRequest,
) -> Result<StoredSecret> {
    request.environment_name = session.environment.to_string();
    let reply = session.call(rpc!(secret_get_or_create), request).send().await?;
    let keys = reply.metadata.unwrap_or_default().keys;
    Ok(StoredSecret { id: required(reply.secret_id, "secret id")?, keys })
}
