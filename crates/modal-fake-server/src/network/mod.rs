//! Ways into a sandbox's network, and out of it.

mod authority;
mod decrypt;
mod gateway;
mod headers;
mod policy;
mod proxy;
pub(crate) mod relay;

use std::{io, net::Ipv4Addr, time::Duration};

pub(crate) use authority::{Authority, acceptor};
pub(crate) use decrypt::install_trust;
pub(crate) use gateway::Gateway;
pub(crate) use headers::Secrets;
pub(crate) use policy::{Egress, Policy};
pub(crate) use proxy::{proxy_variables, start_proxy};
use tokio::net::{TcpListener, TcpStream};

/// The name on the tunnels' certificate.
pub(crate) const TUNNEL_HOST: &str = "localhost";
/// Tunnels listen on the loopback, so that is where all their traffic comes from.
pub(crate) const SOURCE_IP: &str = "127.0.0.1";
/// Out of descriptors, `accept` would fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Serves each connection in a task of its own, and never returns.
pub(crate) async fn accept_all<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                tokio::spawn(serve(stream));
            }
            Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
        }
    }
}

pub(crate) async fn free_port() -> io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}
