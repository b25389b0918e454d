//! The server's listeners inside a network, for addresses that never leave its loopback interface.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio::net::TcpStream;

use super::{
    Network, accept_all,
    addresses::{HTTPS_PORT, LOOPBACK, MODAL_API_ON_LOOPBACK},
    outbound,
    policy::Destination,
    proxy,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Listener {
    /// The server's port on every loopback address, which covers most tunnels too.
    Server,
    /// A port that leads to the same one on the host.
    HostPort(u16),
    /// Modal's API, where there is no TUN device.
    ModalApi,
    Proxy,
}

impl Network {
    /// Opens and closes listeners, so that a port which leads nowhere refuses connections.
    pub(super) async fn update_listeners(self: &Arc<Self>) {
        let Ok(running) = self.running() else { return };
        let mut open = running.listeners.lock().await;
        let mut missing = self.wanted_listeners();
        let unwanted: Vec<_> = open.extract_if(|listener, _| !missing.remove(listener)).collect();
        for (_, task) in unwanted {
            task.abort();
            let _ = task.await;
        }
        for listener in missing {
            let address = self.address_of(listener);
            match running.container.listen(address).await {
                Ok(socket) => {
                    let (network, ended) = (self.clone(), running.ended.clone());
                    let accept = accept_all(socket, move |client| {
                        let serve = network.clone().serve(listener, client);
                        ended.clone().run_until_cancelled_owned(serve)
                    });
                    let accept = running.ended.clone().run_until_cancelled_owned(accept);
                    open.insert(listener, tokio::spawn(accept));
                }
                // The container is ending.
                Err(error) if is_hang_up(&error) => {}
                Err(error) => self.gateway.notices.once(&format!(
                    "a sandbox cannot reach port {} of this machine: {error}",
                    address.port()
                )),
            }
        }
    }

    fn wanted_listeners(&self) -> HashSet<Listener> {
        let mut ports = self.gateway.open_ports();
        ports.extend(&self.host_ports);
        let server_port = self.gateway.settings.server_port;
        ports.remove(&server_port);
        let (policy, localhost) = (self.policy(), IpAddr::from(Ipv4Addr::LOCALHOST));
        ports.retain(|&port| policy.may_allow_loopback(localhost.into(), port));
        let mut wanted: HashSet<_> = ports.into_iter().map(Listener::HostPort).collect();
        if self.always_reaches_server || policy.may_allow_loopback(LOOPBACK, server_port) {
            wanted.insert(Listener::Server);
        }
        if self.has_proxy() {
            wanted.extend([Listener::Proxy, Listener::ModalApi]);
        }
        wanted.retain(|&listener| !self.own_ports.contains(&self.address_of(listener).port()));
        wanted
    }

    fn address_of(&self, listener: Listener) -> SocketAddr {
        SocketAddr::from(match listener {
            Listener::Server => (Ipv4Addr::UNSPECIFIED, self.gateway.settings.server_port),
            Listener::HostPort(port) => (Ipv4Addr::LOCALHOST, port),
            Listener::ModalApi => (MODAL_API_ON_LOOPBACK, HTTPS_PORT),
            Listener::Proxy => (Ipv4Addr::LOCALHOST, proxy::PORT),
        })
    }

    async fn serve(self: Arc<Self>, listener: Listener, mut client: TcpStream) -> io::Result<()> {
        let destination = match listener {
            Listener::Proxy => return proxy::serve(self, client).await,
            Listener::ModalApi => Destination::modal_api(HTTPS_PORT),
            Listener::Server | Listener::HostPort(_) => client.local_addr()?.into(),
        };
        let carry = async { outbound::open(&self, destination).await?.carry(&mut client).await };
        // A failure is a reset, which no client takes for the end of the data.
        carry.await.or_else(|_| client.set_zero_linger())
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
