//! Connections from a container, which the server makes under the container's policy.
//!
//! The TUN device, the listeners on the loopback interface and the HTTP proxy all end here.

use std::{
    io::{self, Cursor},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, copy_bidirectional_with_sizes, duplex},
    net::{TcpStream, lookup_host},
};
use tokio_util::io::InspectReader;

use super::{
    HTTP_PROTOCOLS, Network,
    addresses::{HTTPS_PORT, MODAL_API_HOSTS, is_modal_api},
    decrypt::Interception,
    policy::{Destination, Verdict},
    server_name,
};

pub(super) const BUFFER_BYTES: usize = 128 << 10;

/// A connection that the policy has not refused so far.
pub(super) struct Outbound {
    network: Arc<Network>,
    destination: Destination,
    /// `None` until the client has named its server, where the policy goes by that name.
    peer: Option<Peer>,
}

enum Peer {
    Server(TcpStream),
    /// The fake, which answers for Modal's API.
    ModalApi,
    /// An HTTPS route for this host.
    Route(String),
}

/// Connects before the client has been accepted, so that a failure can be a refusal.
pub(super) async fn open(
    network: &Arc<Network>,
    mut destination: Destination,
) -> io::Result<Outbound> {
    let peer = if network.policy().needs_name(&destination) && !network.is_exempt(&destination) {
        None
    } else {
        Some(network.find_peer(&mut destination).await?)
    };
    Ok(Outbound { network: network.clone(), destination, peer })
}

impl Outbound {
    /// Carries the client's bytes until both sides have closed, or a new policy forbids it.
    pub async fn carry(self, client: impl AsyncRead + AsyncWrite + Unpin + Send) -> io::Result<()> {
        let Self { network, mut destination, peer } = self;
        let (mut reader, writer) = tokio::io::split(client);
        let mut hello = Vec::new();
        let peer = match peer {
            Some(peer) => peer,
            None => {
                destination.name = server_name::read(&mut reader, &mut hello).await?;
                network.find_peer(&mut destination).await?
            }
        };
        // A later policy may go by the name, even if this one does not.
        let (destination, mut is_first) = (Mutex::new(destination), true);
        let reader = InspectReader::new(Cursor::new(hello).chain(reader), |bytes| {
            if std::mem::take(&mut is_first) {
                let name = &mut destination.lock().name;
                *name = name.take().or_else(|| server_name::parse(bytes));
            }
        });
        let mut policies = network.policy.subscribe();
        let is_decrypted = matches!(peer, Peer::Route(_));
        let revoked = policies.wait_for(|policy| {
            let destination = destination.lock();
            match policy.verdict(&destination) {
                _ if network.is_exempt(&destination) => false,
                Verdict::Block => true,
                Verdict::Decrypt(_) => !is_decrypted,
                Verdict::Allow | Verdict::AllowName => is_decrypted,
            }
        });
        let port = destination.lock().port;
        tokio::select! {
            result = network.serve_peer(peer, port, tokio::io::join(reader, writer)) => result,
            _ = revoked => Err(forbidden()),
        }
    }
}

impl Network {
    /// Also records in `destination` the address that was reached.
    async fn find_peer(&self, destination: &mut Destination) -> io::Result<Peer> {
        let policy = self.policy();
        let verdict =
            if self.is_exempt(destination) { Verdict::Allow } else { policy.verdict(destination) };
        match (verdict, destination.name.clone()) {
            (Verdict::Decrypt(_), Some(name)) => return Ok(Peer::Route(name)),
            (Verdict::Block, Some(name)) if is_modal_api(&name) => return Err(forbidden()),
            (_, Some(name)) if is_modal_api(&name) => {
                if destination.port != HTTPS_PORT {
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                return Ok(Peer::ModalApi);
            }
            // What the client calls the server must not open any other.
            (Verdict::AllowName, _) => destination.address = None,
            _ => {}
        }
        let addresses = match (destination.address, &destination.name) {
            (Some(address), _) => vec![address],
            (None, Some(name)) if policy.may_resolve(name) => resolve(name).await?,
            (None, _) => Vec::new(),
        };
        let is_allowed = |address: &IpAddr| {
            let candidate = Destination { address: Some(*address), ..destination.clone() };
            let verdict = policy.verdict(&candidate);
            self.is_exempt(&candidate) || matches!(verdict, Verdict::Allow | Verdict::AllowName)
        };
        let addresses: Vec<_> = addresses.into_iter().filter(is_allowed).collect();
        let (server, address) = self.dial(&addresses, destination.port).await?;
        destination.address = Some(address);
        Ok(Peer::Server(server))
    }

    /// Connects to the first of the addresses that answers, among those that a container can reach.
    pub(super) async fn dial(
        &self,
        addresses: &[IpAddr],
        port: u16,
    ) -> io::Result<(TcpStream, IpAddr)> {
        let mut failure = forbidden();
        for &address in addresses.iter().filter(|address| self.can_reach(**address, port)) {
            let mut candidates = vec![SocketAddr::from((address, port))];
            if address == Ipv4Addr::LOCALHOST && port != self.gateway.settings.server_port {
                // A server on the host that was told `localhost` may listen on this alone.
                candidates.push((Ipv6Addr::LOCALHOST, port).into());
            }
            match TcpStream::connect(&*candidates).await {
                Ok(server) => return server.set_nodelay(true).map(|()| (server, address)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub(super) async fn dial_server(&self) -> io::Result<TcpStream> {
        let port = self.gateway.settings.server_port;
        Ok(self.dial(&[Ipv4Addr::LOCALHOST.into()], port).await?.0)
    }

    fn can_reach(&self, address: IpAddr, port: u16) -> bool {
        match scope(address) {
            Scope::Outside => true,
            Scope::Nowhere => false,
            Scope::Host if port == self.gateway.settings.server_port => address.is_ipv4(),
            Scope::Host => {
                address == Ipv4Addr::LOCALHOST
                    && (self.host_ports.contains(&port)
                        || self.gateway.open_ports().contains(&port))
            }
        }
    }

    fn is_exempt(&self, destination: &Destination) -> bool {
        self.always_reaches_server
            && destination.address == Some(Ipv4Addr::LOCALHOST.into())
            && destination.port == self.gateway.settings.server_port
    }

    async fn serve_peer(
        self: &Arc<Self>,
        peer: Peer,
        port: u16,
        client: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        match peer {
            Peer::Server(server) => splice(client, server).await,
            Peer::ModalApi if self.gateway.settings.is_tls_only => {
                splice(client, self.dial_server().await?).await
            }
            Peer::ModalApi => {
                let below = MODAL_API_HOSTS.map(|host| format!("*.{host}"));
                let hosts: Vec<_> =
                    below.iter().map(String::as_str).chain(MODAL_API_HOSTS).collect();
                let tls =
                    self.gateway.authorities()?.modal_api.acceptor(&hosts, &HTTP_PROTOCOLS)?;
                splice(tls.accept(client).await?, self.dial_server().await?).await
            }
            Peer::Route(host) => {
                // An upgraded request outlives the call, and so needs a stream of its own.
                let (near, far) = duplex(BUFFER_BYTES);
                let interception = Interception { network: self.clone(), host, port };
                tokio::try_join!(splice(client, near), interception.serve(far)).map(drop)
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Scope {
    /// The host's loopback interface.
    Host,
    /// Link-local addresses hold a cloud machine's credentials, and the unspecified one is a way
    /// to the loopback interface.
    Nowhere,
    Outside,
}

fn scope(address: IpAddr) -> Scope {
    match address.to_canonical() {
        address if address.is_loopback() => Scope::Host,
        address if address.is_unspecified() => Scope::Nowhere,
        IpAddr::V4(address) if address.is_link_local() => Scope::Nowhere,
        IpAddr::V6(address) if address.is_unicast_link_local() => Scope::Nowhere,
        _ => Scope::Outside,
    }
}

/// Asks the host's resolver.
pub(super) async fn resolve(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok(lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
}

pub(super) async fn splice(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}

fn forbidden() -> io::Error {
    io::ErrorKind::PermissionDenied.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_an_address_of_the_host_counts_as_outside() {
        for (address, expected) in [
            ("127.9.9.9", Scope::Host),
            ("::1", Scope::Host),
            ("::ffff:127.0.0.1", Scope::Host),
            ("0.0.0.0", Scope::Nowhere),
            ("::", Scope::Nowhere),
            ("169.254.0.1", Scope::Nowhere),
            ("fe80::1", Scope::Nowhere),
            ("192.0.2.1", Scope::Outside),
        ] {
            assert_eq!(scope(address.parse().unwrap()), expected, "{address}");
        }
    }
}
