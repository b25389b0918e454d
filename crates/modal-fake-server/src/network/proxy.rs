//! The HTTP proxy that is the way out of a network without a TUN device.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::body::Body;
use http::{Method, Request, Response, Uri};
use hyper::{body::Incoming, upgrade};
use tokio::{
    io::{DuplexStream, duplex},
    net::TcpStream,
};

use super::{
    Network,
    addresses::{PRIVATE_HOST, is_private_address},
    outbound::{self, BUFFER_BYTES},
    policy::Destination,
    relay,
};
use crate::model::Variables;

/// Above the range from which Linux picks ports, and one that no common server wants.
pub(super) const PORT: u16 = 61_128;
const HTTP_PORT: u16 = 80;

pub(super) fn variables() -> Variables {
    let url = format!("http://127.0.0.1:{PORT}");
    let settings = [
        ("http_proxy", url.as_str()),
        ("https_proxy", &url),
        ("no_proxy", "localhost,127.0.0.1,::1"),
    ];
    let both_cases = |(name, value): (&str, &str)| {
        [name.into(), name.to_uppercase()].map(|name| (name, value.into()))
    };
    settings.into_iter().flat_map(both_cases).collect()
}

pub(super) async fn serve(network: Arc<Network>, client: TcpStream) -> io::Result<()> {
    relay::serve(client, |request| answer(&network, request)).await
}

/// A refusal closes the connection, since `curl` would take a 403 for a success.
async fn answer(
    network: &Arc<Network>,
    mut request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let host = request.uri().host().ok_or(io::ErrorKind::InvalidInput)?;
    let (host, port) =
        (host.trim_matches(['[', ']']), request.uri().port_u16().unwrap_or(HTTP_PORT));
    let destination = match host.parse::<IpAddr>() {
        Ok(address) => SocketAddr::new(address, port).into(),
        Err(_) => Destination::named(host, port),
    };
    let server = connect(network, destination).await?;
    if request.method() == Method::CONNECT {
        tokio::spawn(relay::splice(upgrade::on(request), server));
        return Ok(Response::default());
    }
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    relay::forward(request, server).await
}

async fn connect(network: &Arc<Network>, destination: Destination) -> io::Result<DuplexStream> {
    let (near, far) = duplex(BUFFER_BYTES);
    let ended = network.running()?.ended.clone();
    if let Some(server) = connect_inside(network, &destination).await? {
        tokio::spawn(ended.run_until_cancelled_owned(outbound::splice(far, server)));
    } else {
        let outbound = outbound::open(network, destination).await?;
        tokio::spawn(ended.run_until_cancelled_owned(outbound.carry(far)));
    }
    Ok(near)
}

/// Connects to a sidecar or to the private network, which `no_proxy` cannot list. Returns `None`
/// for a destination outside.
async fn connect_inside(network: &Network, to: &Destination) -> io::Result<Option<TcpStream>> {
    let own = &network.running()?.container;
    let address = match (to.name.as_deref(), to.address) {
        (Some(PRIVATE_HOST), _) => network.private_address,
        (Some(name), _) if network.is_local_name(name) => {
            return own.connect_to_loopback(to.port).await.map(Some);
        }
        (_, Some(address)) if address.is_loopback() => {
            return own.connect((address, to.port).into()).await.map(Some);
        }
        (_, Some(IpAddr::V6(address))) if is_private_address(address) => address,
        _ => return Ok(None),
    };
    let peer = network.gateway.private_peer(address).filter(|_| network.is_private);
    let peer = peer.ok_or(io::ErrorKind::HostUnreachable)?;
    peer.running()?.container.connect((address, to.port).into()).await.map(Some)
}
