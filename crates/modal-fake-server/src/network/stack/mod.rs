//! The far side of a network's TUN device. TCP ends here, in `smoltcp`, and so do DNS queries.
//! Packets of the private network are handed to their peer's device as they are.

mod device;
mod tcp;

use std::{
    collections::HashMap,
    io,
    net::{Ipv6Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
};

pub(super) use device::Device;
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket, UDP_HEADER_LEN, UdpPacket, UdpRepr},
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Network,
    addresses::{CONTAINER, MODAL_API, NAME_SERVER},
    dns, outbound,
    policy::Destination,
};
use crate::executor::Tun;

/// Nearly the largest packet there is: the cost of the stack is for each packet.
const MTU: u16 = 65_520;
pub(super) const TUN: Tun = Tun { address: CONTAINER, mtu: MTU };
/// More than a connection's window holds in practice. Any beyond are dropped, and sent again.
const QUEUED_PACKETS: usize = 1024;
const HOP_LIMIT: u8 = 64;

/// The container's end of a connection or an exchange, and the other end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Flow {
    source: SocketAddrV4,
    target: SocketAddrV4,
}

struct Stack {
    network: Arc<Network>,
    device: Arc<Device>,
    connections: HashMap<Flow, mpsc::Sender<Vec<u8>>>,
    /// Each returns its flow. Dropping the set ends them.
    tasks: JoinSet<Flow>,
}

/// Returns only if the device fails.
pub(super) async fn serve(network: Arc<Network>, device: Arc<Device>) -> io::Result<()> {
    let (connections, tasks) = (HashMap::new(), JoinSet::new());
    let mut stack = Stack { network, device: device.clone(), connections, tasks };
    // Empty until the first packet comes, which in most sandboxes is never.
    let mut buffer = Vec::new();
    loop {
        tokio::select! {
            packet = device.receive(&mut buffer) => drop(stack.dispatch(packet?)),
            Some(Ok(flow)) = stack.tasks.join_next() => {
                if stack.connections.get(&flow).is_some_and(mpsc::Sender::is_closed) {
                    stack.connections.remove(&flow);
                }
            }
        }
    }
}

impl Stack {
    /// `None` for a packet that is malformed, or leads nowhere.
    fn dispatch(&mut self, packet: &[u8]) -> Option<()> {
        if packet.first()? >> 4 == 6 {
            return self.forward_privately(packet);
        }
        let ip = Ipv4Packet::new_checked(packet).ok().filter(|ip| ip.frag_offset() == 0)?;
        let flow = |source_port, target_port| Flow {
            source: SocketAddrV4::new(ip.src_addr(), source_port),
            target: SocketAddrV4::new(ip.dst_addr(), target_port),
        };
        if ip.dst_addr().is_multicast() || ip.dst_addr().is_broadcast() {
            return None;
        }
        match ip.next_header() {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                let is_opening = tcp.syn() && !tcp.ack();
                self.on_segment(flow(tcp.src_port(), tcp.dst_port()), is_opening, packet.into());
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(ip.payload()).ok()?;
                self.on_datagram(flow(udp.src_port(), udp.dst_port()), udp.payload().into());
            }
            _ => {}
        }
        Some(())
    }

    fn on_segment(&mut self, flow: Flow, is_opening: bool, packet: Vec<u8>) {
        if let Some(connection) = self.connections.get(&flow).filter(|it| !it.is_closed()) {
            let _ = connection.try_send(packet);
            return;
        }
        let device = self.device.clone();
        let Some(destination) = self.destination(flow.target).filter(|_| is_opening) else {
            return tcp::reset(device, packet);
        };
        let (sender, later_packets) = mpsc::channel(QUEUED_PACKETS);
        self.connections.insert(flow, sender);
        let network = self.network.clone();
        self.tasks.spawn(async move {
            match outbound::open(&network, destination).await {
                Ok(outbound) => {
                    let connection =
                        tcp::Connection::new(device, flow.target, packet, later_packets);
                    connection.serve(|client| outbound.carry(client)).await;
                }
                Err(_) => tcp::reset(device, packet),
            }
            flow
        });
    }

    fn destination(&self, target: SocketAddrV4) -> Option<Destination> {
        match *target.ip() {
            NAME_SERVER => None,
            MODAL_API => Some(Destination::modal_api(target.port())),
            address => Some(match self.network.placeholders.lock().name_of(address) {
                Some(name) => Destination::named(&name, target.port()),
                None => SocketAddr::V4(target).into(),
            }),
        }
    }

    fn on_datagram(&mut self, flow: Flow, payload: Vec<u8>) {
        if flow.target.port() != dns::PORT {
            let notice = "a sandbox's UDP packets, other than DNS queries, do not leave it here";
            return self.network.gateway.notices.once(notice);
        }
        let (network, device) = (self.network.clone(), self.device.clone());
        self.tasks.spawn(async move {
            if let Some(answer) = dns::answer(&network, &payload).await {
                device.send(&reply_datagram(flow, &answer));
            }
            flow
        });
    }

    fn forward_privately(&self, packet: &[u8]) -> Option<()> {
        let target = Ipv6Addr::from(<[u8; 16]>::try_from(packet.get(24..40)?).ok()?);
        let peer = self.network.gateway.private_peer(target).filter(|_| self.network.is_private)?;
        peer.running().ok()?.device.as_ref()?.send(packet);
        Some(())
    }
}

fn reply_datagram(Flow { source, target }: Flow, payload: &[u8]) -> Vec<u8> {
    let (from, to, checksums) = (*target.ip(), *source.ip(), ChecksumCapabilities::default());
    let header = Ipv4Repr {
        src_addr: from,
        dst_addr: to,
        next_header: IpProtocol::Udp,
        payload_len: UDP_HEADER_LEN + payload.len(),
        hop_limit: HOP_LIMIT,
    };
    let mut packet = Ipv4Packet::new_unchecked(vec![0; header.buffer_len() + header.payload_len]);
    header.emit(&mut packet, &checksums);
    UdpRepr { src_port: target.port(), dst_port: source.port() }.emit(
        &mut UdpPacket::new_unchecked(packet.payload_mut()),
        &from.into(),
        &to.into(),
        payload.len(),
        |space| space.copy_from_slice(payload),
        &checksums,
    );
    packet.into_inner()
}
