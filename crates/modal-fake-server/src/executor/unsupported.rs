//! Takes the place of the Linux module on other systems, where no process can be started.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

#[derive(Debug)]
pub(super) enum Channel {}

impl Channel {
    pub async fn call<T>(&self, _: &T, _: Option<BorrowedFd<'_>>) -> io::Result<Self> {
        match *self {}
    }

    pub async fn reply<T>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        match *self {}
    }

    pub fn hang_up(&self) {}
}

#[derive(Debug)]
pub(super) struct Helper {
    pub channel: Channel,
    pub privileges: super::protocol::Privileges,
}

impl Helper {
    pub async fn start(_: &Path) -> io::Result<Self> {
        Err(needs_linux())
    }

    pub fn is_alive(&self) -> bool {
        false
    }

    pub fn stop(&self) {}
}

#[derive(Debug)]
pub(super) struct StandIn {
    pub path: PathBuf,
    pub borrowed: Vec<String>,
}

impl StandIn {
    pub fn open(_: bool) -> io::Result<Self> {
        Err(needs_linux())
    }
}

fn needs_linux() -> io::Error {
    io::Error::other("running real commands needs Linux; here, give each command a scripted reply")
}
