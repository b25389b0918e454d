//! The HTTP proxy that is a sandbox's only way out of a network of its own.

use std::{io, net::IpAddr, sync::Arc};

use axum::body::Body;
use http::{Method, Request, Response, Uri};
use hyper::{body::Incoming, upgrade};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::sync::CancellationToken;

use super::{
    Egress, Gateway, accept_all,
    decrypt::{self, Interception},
    relay,
};
use crate::{executor::Container, model::Variables};

/// Above the range from which Linux picks ports, and one that no common server wants.
const PORT: u16 = 61_128;

pub(crate) fn proxy_variables(egress: &Egress) -> Variables {
    let url = format!("http://127.0.0.1:{PORT}");
    let settings = [
        ("http_proxy", url.as_str()),
        ("https_proxy", &url),
        ("no_proxy", "localhost,127.0.0.1,::1"),
    ];
    let both_cases = |(name, value): (&str, &str)| {
        [name.into(), name.to_uppercase()].map(|name| (name, value.into()))
    };
    let trust = egress.signer.iter().flat_map(|_| decrypt::trust_variables());
    settings.into_iter().flat_map(both_cases).chain(trust).collect()
}

pub(crate) async fn start_proxy(
    gateway: Arc<Gateway>,
    container: &Container,
    egress: Arc<Egress>,
    stopping: CancellationToken,
) -> io::Result<()> {
    let (listener, until) = (container.listen(PORT).await?, stopping.clone());
    let serve = move |stream| {
        let (gateway, egress) = (gateway.clone(), egress.clone());
        until.clone().run_until_cancelled_owned(async move {
            relay::serve(stream, |it| answer(&gateway, &egress, it)).await
        })
    };
    tokio::spawn(stopping.run_until_cancelled_owned(accept_all(listener, serve)));
    Ok(())
}

/// A refusal closes the connection, since `curl` would take a 403 for a success.
async fn answer(
    gateway: &Arc<Gateway>,
    egress: &Arc<Egress>,
    mut request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let host = request.uri().host().ok_or(io::ErrorKind::InvalidInput)?;
    let host = host.trim_matches(['[', ']']).to_lowercase();
    let port = request.uri().port_u16().unwrap_or(80);
    if request.method() == Method::CONNECT && egress.policy().headers_for(&host, port).is_some() {
        let (gateway, egress) = (gateway.clone(), egress.clone());
        tokio::spawn(Interception { gateway, egress, host, port }.serve(upgrade::on(request)));
        return Ok(Response::default());
    }
    let server = dial(egress, &host, port).await?;
    if request.method() == Method::CONNECT {
        tokio::spawn(relay::splice(upgrade::on(request), server));
        return Ok(Response::default());
    }
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    relay::forward(request, server).await
}

async fn dial(egress: &Egress, host: &str, port: u16) -> io::Result<TcpStream> {
    let policy = egress.policy();
    // A name that can lead nowhere is not even looked up.
    if host.parse::<IpAddr>().is_err() && !policy.may_allow(host, port) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let addresses =
        lookup_host((host, port)).await?.filter(|address| policy.allows(host, *address));
    TcpStream::connect(&*addresses.collect::<Vec<_>>()).await
}
