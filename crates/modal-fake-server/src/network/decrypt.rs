//! HTTPS routes: the fake poses as the server, sets headers, and passes each request on.
//!
//! - A route refuses a `Host` of another domain (Docs).
//! - A route replaces headers, with `$KEY` from a secret (Docs).
//! - Whether a sandbox decrypts is fixed at its create (Docs).

use std::{io, sync::Arc};

use axum::{body::Body, response::IntoResponse};
use http::{Request, Response, StatusCode, header::HOST, uri::Authority};
use hyper::body::Incoming;
use rustls::pki_types::ServerName;
use tokio::{io::DuplexStream, net::TcpStream};

use super::{
    Network,
    addresses::is_modal_api,
    outbound::resolve,
    policy::{Destination, Verdict},
    relay,
};

/// One connection that an HTTPS route matches.
pub(super) struct Interception {
    pub network: Arc<Network>,
    pub host: String,
    pub port: u16,
}

impl Interception {
    pub async fn serve(self, client: DuplexStream) -> io::Result<()> {
        let running = self.network.running()?;
        let authority = running.decryption.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
        let client = authority.acceptor(&[&self.host], &["http/1.1"])?.accept(client).await?;
        relay::serve(client, |request| self.answer(request)).await
    }

    async fn answer(&self, mut request: Request<Incoming>) -> io::Result<Response<Body>> {
        // Looked up for each request, since the policy may have been replaced.
        let destination = Destination::named(&self.host, self.port);
        let Verdict::Decrypt(headers) = self.network.policy().verdict(&destination) else {
            return Err(io::ErrorKind::PermissionDenied.into());
        };
        if !self.is_addressed(&request) {
            let problem = "the Host header names another domain than the connection does\n";
            return Ok((StatusCode::MISDIRECTED_REQUEST, problem).into_response());
        }
        request.headers_mut().extend(headers);
        let unreachable =
            |error| (StatusCode::BAD_GATEWAY, format!("{}: {error}\n", self.host)).into_response();
        Ok(self.forward(request).await.unwrap_or_else(unreachable))
    }

    /// Whether the request names the connection's domain. Without this check, a server of several
    /// domains could be made to show one's secret to another.
    fn is_addressed(&self, request: &Request<Incoming>) -> bool {
        let is_ours = |to: &Authority| to.host().eq_ignore_ascii_case(&self.host);
        let hosts: Vec<_> = request.headers().get_all(HOST).iter().collect();
        matches!(hosts[..], [host] if Authority::try_from(host.as_bytes()).is_ok_and(|to| is_ours(&to)))
            && request.uri().authority().is_none_or(is_ours)
    }

    async fn forward(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let gateway = &self.network.gateway;
        if let Some(stand_in) = gateway.settings.stand_ins.get(&self.host) {
            return relay::forward(request, TcpStream::connect(stand_in).await?).await;
        }
        if is_modal_api(&self.host) {
            return relay::forward(request, self.network.dial_server().await?).await;
        }
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let (server, _) = self.network.dial(&resolve(&self.host).await?, self.port).await?;
        relay::forward(request, gateway.connector()?.connect(name, server).await?).await
    }
}
