//! The entry points of the SDK: a client and its Apps, in front of the resources.

mod app;
#[cfg(feature = "functions")]
mod collections;
#[cfg(feature = "functions")]
mod functions;
mod images;
mod secrets;
mod volumes;

use std::{fmt, time::Duration};

pub use app::{App, tag_value};

use crate::{ClientBuilder, Environment, Result, Sandbox, session::Session, transport::rpc};

/// How long [`Client::close`] waits, besides the clean-up window.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to Modal. Clones are cheap, and share connections, tokens and caches.
///
/// Services should put a [`Runtime`](crate::Runtime) on top, which adds ownership and deadlines.
///
/// A reply of over 100 MiB is [`Error::Rejected`](crate::Error::Rejected).
#[derive(Clone)]
pub struct Client {
    pub(crate) session: Session,
}

impl ClientBuilder {
    /// Checks the settings and makes the client. No connection is opened yet.
    pub fn build(self) -> Result<Client> {
        Ok(Client { session: Session::new(self.resolve()?) })
    }
}

impl Client {
    /// Starts from no settings at all.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Finds Modal as its own SDKs do: from `MODAL_*` variables and `~/.modal.toml`.
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `MODAL_TOKEN_ID`, `MODAL_TOKEN_SECRET` | the credentials |
    /// | `MODAL_CONFIG_PATH`, `MODAL_PROFILE` | another config file or profile |
    /// | `MODAL_ENVIRONMENT` | see [`ClientBuilder::environment`] |
    /// | `MODAL_SERVER_URL` | see [`ClientBuilder::server_url`] |
    /// | `MODAL_SANDBOX_V2=0` | creates sandboxes on the V1 backend |
    /// | `MODAL_EXTRA_CA_CERT_FILE` | certificates to trust besides the system's and Mozilla's |
    /// | `HTTPS_PROXY`, `ALL_PROXY`, `NO_PROXY` | a proxy for all traffic |
    /// | `MODAL_DISABLE_API_PROXY=1` | turns that proxy off |
    ///
    /// A proxy's URL begins with `http://`, `socks5://` or `socks5h://`. The config file may hold
    /// up to 1 MiB of UTF-8.
    pub fn from_env() -> Result<Self> {
        Self::builder().env().build()
    }

    /// Like [`from_env`](Self::from_env), with these variables in place of the process's own.
    pub fn from_vars<K: AsRef<str>, V: AsRef<str>>(
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        Self::builder().vars(vars).build()
    }

    /// A client for another Modal environment, over the same connections.
    pub fn in_environment(&self, name: &str) -> Self {
        Self { session: Session { environment: name.into(), ..self.session.clone() } }
    }

    /// The chosen environment's name, or `None` for the workspace's default.
    pub fn environment(&self) -> Option<&str> {
        Some(&*self.session.environment).filter(|name| !name.is_empty())
    }

    /// The endpoint and its fallbacks, with commas between them.
    pub fn server_url(&self) -> &str {
        &self.session.shared.server_url
    }

    /// Asks the server about this client's environment, once.
    pub async fn resolve_environment(&self) -> Result<Environment> {
        self.session.resolve_environment().await
    }

    /// The name of the workspace that the token belongs to.
    pub async fn workspace_name(&self) -> Result<String> {
        Ok(self.session.call(rpc!(workspace_name_lookup), ()).send().await?.username)
    }

    /// Fetches the token that sandbox calls need. The first of them would do that by itself, so
    /// this only saves a round trip, when it runs alongside other lookups.
    pub async fn authenticate(&self) -> Result<()> {
        self.session.prefetch_auth_token(self.session.shared.backend).await
    }

    /// A handle on the App with this name. It is looked up when first used.
    pub fn app(&self, name: impl Into<String>) -> App {
        App::new(self.clone(), name.into())
    }

    /// A handle on the sandbox with this id. No request is made, so a wrong id fails later.
    pub fn sandbox(&self, id: &str) -> Result<Sandbox> {
        Sandbox::from_id(self.session.clone(), id)
    }

    /// Waits until every sandbox that an interrupted create left behind has ended, and every call to a
    /// Function that was dropped has been cancelled.
    ///
    /// Call it before the process exits. Afterwards this client and its clones start neither.
    /// [`Error::Leaked`](crate::Error::Leaked) lists what could not be confirmed. A [`Runtime`](crate::Runtime) has a
    /// `close` of its own.
    pub async fn close(&self) -> Result<()> {
        self.session.cleanup.close(CLOSE_TIMEOUT).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("server_url", &self.server_url())
            .field("environment", &self.environment())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_shows_no_token() {
        let builder = Client::builder().token("ak-canary", "as-canary").vars([("X", "canary")]);
        let client = builder.clone().build().unwrap();
        assert!(!format!("{builder:?} {client:?} {:?}", client.app("a")).contains("canary"));
    }
}
