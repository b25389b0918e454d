//! Messages with file descriptors, between the server and its helper processes.
//!
//! A message is one packet of JSON. A large one travels in a memory file that comes with its packet.
//! A small one needs no free descriptor, so a server that has none still learns of each exit.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Seek, Write},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{io::Interest, net::UnixDatagram};

use crate::{error::out_of_descriptors, executor::protocol::Failure};

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(8));
const MAX_PACKET_BYTES: usize = 4096;
const IN_A_FILE: &[u8] = b".";

/// The server's end of a connection. Each call gets a new one, on which its replies come.
#[derive(Debug)]
pub(in crate::executor) struct Channel(UnixDatagram);

impl Channel {
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        Ok((Self(UnixDatagram::from_std(ours.into())?), theirs))
    }

    pub async fn call<T: Serialize>(
        &self,
        request: &T,
        fd: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let (ours, theirs) = Self::pair()?;
        let fds: Vec<_> = [theirs.as_fd()].into_iter().chain(fd).collect();
        let attempt = || send(self.0.as_fd(), request, &fds);
        // Trying first spares a new socket the wait for its first readiness event.
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.0.async_io(Interest::WRITABLE, attempt).await?;
            }
            result => result?,
        }
        Ok(ours)
    }

    pub async fn reply<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let message = self.0.async_io(Interest::READABLE, || receive(self.0.as_fd())).await?;
        let (reply, fds) = message.open::<Result<T, Failure>>()?;
        Ok((reply?, fds))
    }

    /// Tells the other end that nothing more will come. Replies can still be read.
    pub fn hang_up(&self) {
        let _ = net::shutdown(&self.0, Shutdown::Write);
    }
}

/// A message that has not been decoded yet.
pub(super) struct Sealed {
    json: Vec<u8>,
    fds: Vec<OwnedFd>,
}

impl Sealed {
    fn open<T: DeserializeOwned>(self) -> io::Result<(T, Vec<OwnedFd>)> {
        Ok((serde_json::from_slice(&self.json)?, self.fds))
    }

    /// The request, its caller, and the descriptor that came with it.
    pub fn open_call<T: DeserializeOwned>(self) -> io::Result<(T, Caller, Option<OwnedFd>)> {
        let (request, fds) = self.open()?;
        let mut fds = fds.into_iter();
        Ok((request, Caller(fds.next().ok_or(io::ErrorKind::InvalidData)?), fds.next()))
    }
}

/// A helper process's end of a connection. It blocks.
pub(super) struct Caller(pub OwnedFd);

impl Caller {
    /// A caller that has gone needs no reply, so this cannot fail.
    pub fn reply<T: Serialize>(&self, result: io::Result<(T, Vec<OwnedFd>)>) {
        let (reply, fds) = match result {
            Ok((value, fds)) => (Ok(value), fds),
            Err(error) => (Err(Failure::from(error)), Vec::new()),
        };
        let _ = send(self.0.as_fd(), &reply, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    }

    pub fn reply_with(&self, result: io::Result<Option<OwnedFd>>) {
        self.reply(result.map(|fd| ((), fd.into_iter().collect())));
    }
}

fn send<T: Serialize>(
    socket: BorrowedFd<'_>,
    message: &T,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    if json.len() <= MAX_PACKET_BYTES {
        return send_packet(socket, &json, fds);
    }
    let mut file = File::from(memfd_create("message", MemfdFlags::CLOEXEC)?);
    file.write_all(&json)?;
    send_packet(socket, IN_A_FILE, &[fds, &[file.as_fd()]].concat())
}

fn send_packet(socket: BorrowedFd<'_>, packet: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    net::sendmsg(socket, &[IoSlice::new(packet)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Waits for a message. It fails with `UnexpectedEof` once the other end has hung up.
pub(super) fn receive(socket: BorrowedFd<'_>) -> io::Result<Sealed> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut json = vec![0; MAX_PACKET_BYTES];
    let packet = &mut [IoSliceMut::new(&mut json)];
    let received = net::recvmsg(socket, packet, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut fds = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(out_of_descriptors());
    }
    json.truncate(received.bytes);
    if json.is_empty() {
        let cause = "a process of modal-fake-server was killed, or could not be started";
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
    }
    if json == IN_A_FILE {
        let mut file = File::from(fds.pop().ok_or(io::ErrorKind::InvalidData)?);
        json.clear();
        file.rewind()?;
        file.read_to_end(&mut json)?;
    }
    Ok(Sealed { json, fds })
}
