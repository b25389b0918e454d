//! The server's end of a TUN device, which carries one IP packet with each read and write.

use std::{io, os::fd::OwnedFd};

use tokio::net::unix::pipe;

use super::MTU;

/// It waits for packets as the reading end of a pipe does for bytes.
#[derive(Debug)]
pub(in crate::network) struct Device(pipe::Receiver);

impl Device {
    pub fn new(device: OwnedFd) -> io::Result<Self> {
        pipe::Receiver::from_owned_fd_unchecked(device).map(Self)
    }

    pub(super) async fn receive<'a>(&self, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        loop {
            self.0.readable().await?;
            // `readable` never yields by itself while packets keep coming.
            tokio::task::coop::consume_budget().await;
            buffer.resize(MTU.into(), 0);
            match self.0.try_read(buffer) {
                Ok(length) => return Ok(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The kernel takes a packet at once, or drops it as any network may.
    pub(super) fn send(&self, packet: &[u8]) {
        let _ = rustix::io::write(&self.0, packet);
    }
}
