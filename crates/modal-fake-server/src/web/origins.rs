//! The address of each endpoint, which belongs to its label and outlasts its Functions.
//!
//! Each endpoint has a whole origin, so absolute paths, redirects and cookies work as on Modal.
//!
//! The default label comes from the names of the App and the Function.

use std::{collections::BTreeMap, convert::Infallible, io, net::SocketAddr, sync::Arc};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use modal_proto::api::AppState;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Web;
use crate::{
    error::failed,
    model::{
        App, Model, Record,
        functions::{Definition, Endpoint, Functions},
    },
    network::{Entrance, accept_all},
};

/// What Modal makes an endpoint's host name from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Label {
    environment: String,
    /// The user's own label, or else the names of the App and the Function.
    name: String,
    /// Set for an ephemeral App, which leaves the deployed one its URLs.
    dev_suffix: Option<String>,
}

#[derive(Debug)]
pub(super) struct Origin {
    pub url: String,
    pub closing: CancellationToken,
    /// The Functions that were defined with this URL, the latest last.
    function_ids: Mutex<Vec<String>>,
}

/// The Function that answers at an origin.
#[derive(Debug)]
pub(super) struct Target {
    pub function_id: String,
    pub app_id: String,
    pub definition: Arc<Definition>,
    pub method: String,
    pub requires_proxy_auth: bool,
}

impl Web {
    /// Gives the definition's endpoints their URLs. They answer once it has been published.
    pub async fn assign_urls(
        self: &Arc<Self>,
        function_id: &str,
        definition: Definition,
    ) -> Result<Definition, Status> {
        let labels: Vec<_> = {
            let model = &self.scheduler.parts.workspace.lock().model;
            let app = model.live_app(model.functions.app_id(function_id)?)?;
            definition.endpoints().map(|it| (it.method.to_owned(), Label::of(app, &it))).collect()
        };
        let mut urls = BTreeMap::new();
        for (method, label) in labels {
            let origin = self.origin(label).await.map_err(failed)?;
            origin.claim(&self.scheduler.parts.workspace.lock().model, function_id);
            urls.insert(method, origin.url.clone());
        }
        definition.with_urls(urls)
    }

    async fn origin(self: &Arc<Self>, label: Label) -> io::Result<Arc<Origin>> {
        if let Some(known) = self.origins.lock().get(&label) {
            return Ok(known.clone());
        }
        let (gateway, closing) = (&self.scheduler.parts.gateway, CancellationToken::new());
        let Entrance { listener, host, port } = if cfg!(target_os = "linux") {
            gateway.open_entrance_on_own_address().await?
        } else {
            gateway.open_entrance(closing.clone()).await?
        };
        let open = || {
            let (url, function_ids) = (format!("http://{host}:{port}"), Mutex::default());
            let origin = Arc::new(Origin { url, closing: closing.clone(), function_ids });
            let (web, served) = (self.clone(), origin.clone());
            let accept = accept_all(listener, move |it| web.clone().serve(served.clone(), it));
            tokio::spawn(closing.run_until_cancelled_owned(accept));
            origin
        };
        Ok(self.origins.lock().entry(label).or_insert_with(open).clone())
    }

    async fn serve(self: Arc<Self>, origin: Arc<Origin>, stream: TcpStream) -> Option<()> {
        let (client, closing): (SocketAddr, _) = (stream.peer_addr().ok()?, origin.closing.clone());
        let answer = service_fn(move |request| {
            let (web, origin) = (self.clone(), origin.clone());
            async move { Ok::<_, Infallible>(web.answer(&origin, client, request).await) }
        });
        let builder = auto::Builder::new(TokioExecutor::new());
        let connection = builder.serve_connection_with_upgrades(TokioIo::new(stream), answer);
        closing.run_until_cancelled(connection).await?.ok()
    }
}

impl Label {
    fn of(app: &Record<App>, endpoint: &Endpoint<'_>) -> Self {
        let webhook = endpoint.webhook.cloned().unwrap_or_default();
        let own = Some(webhook.requested_suffix).filter(|label| !label.is_empty());
        let is_deployment = matches!(app.value.state, AppState::Deployed | AppState::Initializing);
        Self {
            environment: app.environment.clone(),
            name: own.unwrap_or_else(|| format!("{}/{}", app.value.description, endpoint.name)),
            dev_suffix: (!is_deployment).then_some(webhook.ephemeral_suffix),
        }
    }
}

impl Origin {
    /// Of the running Functions with this URL, the one that was defined last.
    pub fn target(&self, functions: &Functions) -> Option<Target> {
        self.function_ids.lock().iter().rev().find_map(|id| {
            let (definition, app_id) = functions.live(id).ok()?;
            let endpoint = definition.endpoints().find(|endpoint| endpoint.url == self.url)?;
            Some(Target {
                function_id: id.clone(),
                app_id: app_id.into(),
                definition: definition.clone(),
                method: endpoint.method.into(),
                requires_proxy_auth: endpoint.requires_proxy_auth,
            })
        })
    }

    fn claim(&self, model: &Model, function_id: &str) {
        let may_run =
            |id: &str| model.functions.app_id(id).and_then(|it| model.live_app(it)).is_ok();
        let mut ids = self.function_ids.lock();
        ids.retain(|id| id != function_id && may_run(id));
        ids.push(function_id.into());
    }
}
