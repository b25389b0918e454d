//! One TCP connection from a container, turned into a stream.
//!
//! Each has a `smoltcp` interface of its own, so connections share no lock and no table of sockets.

use std::{
    future::poll_fn,
    io,
    net::SocketAddrV4,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use smoltcp::{
    iface::{Config, Interface, SocketHandle, SocketSet},
    phy::{self, Checksum, DeviceCapabilities, Medium},
    socket::tcp::{RecvError, Socket, SocketBuffer, State},
    time::Instant,
    wire::HardwareAddress,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, duplex},
    sync::mpsc,
    time::{self, Sleep},
};

use super::{Device, MTU};

/// For each direction. Memory is taken only as it is used.
const WINDOW_BYTES: usize = 512 << 10;

pub(super) struct Connection {
    endpoint: Endpoint,
    socket: SocketHandle,
    packets: mpsc::Receiver<Vec<u8>>,
}

/// An interface that answers for every address, with its sockets.
struct Endpoint {
    link: Link,
    interface: Interface,
    sockets: SocketSet<'static>,
    started: time::Instant,
}

/// Answers a segment that belongs to no connection, which is how a connection is refused.
pub(super) fn reset(device: Arc<Device>, packet: Vec<u8>) {
    Endpoint::new(device).run(Some(packet));
}

impl Connection {
    /// Answers the `opening` segment.
    pub fn new(
        device: Arc<Device>,
        target: SocketAddrV4,
        opening: Vec<u8>,
        packets: mpsc::Receiver<Vec<u8>>,
    ) -> Self {
        let buffer = || SocketBuffer::new(vec![0; WINDOW_BYTES]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        // This fails only for port 0, and a socket that does not listen refuses the connection.
        let _ = socket.listen(target);
        let mut endpoint = Endpoint::new(device);
        let socket = endpoint.sockets.add(socket);
        endpoint.run(Some(opening));
        Self { endpoint, socket, packets }
    }

    /// Gives `handle` the connection's stream. If that fails, the connection is reset.
    pub async fn serve<F>(mut self, handle: impl FnOnce(DuplexStream) -> F)
    where
        F: Future<Output = io::Result<()>>,
    {
        let (mut ours, theirs) = duplex(WINDOW_BYTES);
        let connection = &mut self;
        let drive = async move {
            let mut timer = pin!(time::sleep(Duration::ZERO));
            poll_fn(|context| connection.poll(context, &mut ours, timer.as_mut())).await
        };
        // The handler goes first, so that its failure is seen before the end of its stream.
        if tokio::try_join!(biased; handle(theirs), drive).is_err() {
            self.socket().abort();
            self.endpoint.run(None);
        }
    }

    /// Ready once the connection has closed and all that came has been passed on.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut DuplexStream,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<io::Result<()>> {
        loop {
            while let Poll::Ready(Some(packet)) = self.packets.poll_recv(context) {
                self.endpoint.take_in(packet);
            }
            let has_received = self.pass_on(context, Pin::new(stream))?;
            let has_sent = self.take_from(context, Pin::new(stream))?;
            self.endpoint.run(None);
            if has_received || has_sent {
                continue;
            }
            let socket = self.socket();
            if !socket.is_open() && !socket.can_recv() {
                return Poll::Ready(Ok(()));
            }
            let Some(delay) = self.endpoint.delay() else { return Poll::Pending };
            timer.as_mut().reset(time::Instant::now() + delay);
            std::task::ready!(timer.as_mut().poll(context));
        }
    }

    /// Moves bytes from the container to the stream, and returns whether there were any.
    fn pass_on(
        &mut self,
        context: &mut Context<'_>,
        mut stream: Pin<&mut DuplexStream>,
    ) -> io::Result<bool> {
        let socket = self.socket();
        if socket.state() == State::SynReceived {
            return Ok(false);
        }
        let write = |bytes: &mut [u8]| {
            if bytes.is_empty() {
                return (0, Ok(false));
            }
            match stream.as_mut().poll_write(context, bytes) {
                Poll::Ready(Ok(count)) => (count, Ok(true)),
                Poll::Ready(Err(error)) => (0, Err(error)),
                Poll::Pending => (0, Ok(false)),
            }
        };
        match socket.recv(write) {
            Ok(result) => result,
            Err(RecvError::Finished) => {
                let _ = stream.poll_shutdown(context);
                Ok(false)
            }
            Err(RecvError::InvalidState) => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }

    /// Moves bytes from the stream to the container, and returns whether there were any.
    fn take_from(
        &mut self,
        context: &mut Context<'_>,
        stream: Pin<&mut DuplexStream>,
    ) -> io::Result<bool> {
        let socket = self.socket();
        if !socket.can_send() {
            return Ok(false);
        }
        let read = |space: &mut [u8]| {
            let mut space = ReadBuf::new(space);
            let result = stream.poll_read(context, &mut space);
            (space.filled().len(), result.map_ok(|()| space.filled().len()))
        };
        match socket.send(read).map_err(|_| io::ErrorKind::BrokenPipe)?? {
            Poll::Ready(0) => socket.close(),
            Poll::Ready(_) => return Ok(true),
            Poll::Pending => {}
        }
        Ok(false)
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.endpoint.sockets.get_mut(self.socket)
    }
}

impl Endpoint {
    fn new(device: Arc<Device>) -> Self {
        let mut link = Link { device, received: None, outgoing: Vec::new() };
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = fastrand::u64(..);
        let mut interface = Interface::new(config, &mut link, Instant::ZERO);
        interface.set_any_ip(true);
        Self { link, interface, sockets: SocketSet::new(Vec::new()), started: time::Instant::now() }
    }

    fn take_in(&mut self, packet: Vec<u8>) {
        self.link.received = Some(packet);
        self.interface.poll_ingress_single(self.now(), &mut self.link, &mut self.sockets);
    }

    /// Takes in a packet, and sends all that is due.
    fn run(&mut self, packet: Option<Vec<u8>>) {
        self.link.received = packet;
        self.interface.poll(self.now(), &mut self.link, &mut self.sockets);
    }

    /// The time until something is due, such as sending a segment again.
    fn delay(&mut self) -> Option<Duration> {
        self.interface.poll_delay(self.now(), &self.sockets).map(Into::into)
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.started.elapsed().into()
    }
}

/// The device as `smoltcp` sees it.
struct Link {
    device: Arc<Device>,
    received: Option<Vec<u8>>,
    outgoing: Vec<u8>,
}

struct Received(Vec<u8>);

impl phy::Device for Link {
    type RxToken<'a> = Received;
    type TxToken<'a> = &'a mut Self;

    fn receive(&mut self, _: Instant) -> Option<(Received, &mut Self)> {
        Some((Received(self.received.take()?), self))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        Some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU.into();
        // Nothing can damage a packet on its way here, but the kernel checks those that it gets.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for &mut Link {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.outgoing.resize(length, 0);
        let result = fill(&mut self.outgoing);
        self.device.send(&self.outgoing);
        result
    }
}
