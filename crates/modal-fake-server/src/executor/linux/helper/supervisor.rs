//! Starts a container's first process, and stays outside to end it.

use std::{
    fs,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, Pid, PidfdFlags, Signal, WaitOptions},
    thread::{self, CapabilitySet, LinkNameSpaceType, UnshareFlags},
};

use super::{Caller, first_process, interfaces, mounts, restricted, sys};
use crate::executor::protocol::{Interfaces, Mounts};

/// Docker's defaults. Without `SYS_ADMIN`, no command can undo a read-only mount.
const COMMAND_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::SETFCAP);

/// Returns once every process of the container has ended.
pub fn run(
    root: &Mounts,
    interfaces: Interfaces,
    joined: Option<OwnedFd>,
    caller: &Caller,
    server: &Caller,
) {
    let forked = (|| {
        let tun = enter_network(interfaces, joined)?;
        sys::unshare(UnshareFlags::NEWPID).map_err(restricted)?;
        Ok((UnixStream::pair()?, tun, sys::fork()?))
    })();
    match forked {
        Err(error) => caller.reply_with(Err(error)),
        Ok(((ours, theirs), tun, None)) => sys::finish(|| {
            drop(ours);
            let isolated = isolate(root, theirs);
            let is_ready = isolated.is_ok();
            caller.reply_with(isolated.map(|()| tun));
            i32::from(!is_ready || first_process::serve(caller).is_err())
        }),
        Ok(((ours, theirs), tun, Some(first))) => {
            drop((theirs, tun));
            // The first process reports a failure of its own, and learns of ours by the silence.
            if map_users(first, ours).is_ok() {
                let _ = await_end(first, caller, server);
                let _ = process::kill_process(first, Signal::KILL);
            }
            // The kernel reports its end only after that of everything in its namespace.
            let _ = process::waitpid(Some(first), WaitOptions::empty());
        }
    }
}

/// Returns the TUN device, if one was made.
fn enter_network(wanted: Interfaces, joined: Option<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    let Some(namespace) = joined else { return interfaces::create(wanted) };
    thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
    Ok(None)
}

fn isolate(root: &Mounts, mut supervisor: UnixStream) -> io::Result<()> {
    mounts::enter(root)?;
    let own =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC;
    sys::unshare(own).map_err(restricted)?;
    supervisor.write_all(b".")?;
    supervisor.read_exact(&mut [0]).map_err(restricted)?;
    rustix::system::sethostname(b"modal")?;
    for capability in (!COMMAND_CAPABILITIES).iter() {
        // An older kernel does not know the newest ones, and so does not grant them either.
        let _ = thread::remove_capability_from_bounding_set(capability);
    }
    Ok(())
}

/// Gives the container every user and group that the helper has, under the same numbers.
fn map_users(first: Pid, mut first_process: UnixStream) -> io::Result<()> {
    first_process.read_exact(&mut [0])?;
    for map in ["uid_map", "gid_map"] {
        let ours = fs::read_to_string(format!("/proc/self/{map}"))?;
        let numbers: Vec<_> = ours.split_whitespace().collect();
        let ranges =
            numbers.as_chunks().0.iter().map(|[id, _, count]| format!("{id} {id} {count}\n"));
        fs::write(format!("/proc/{}/{map}", first.as_raw_pid()), ranges.collect::<String>())?;
    }
    first_process.write_all(b".")
}

/// Waits until the first process ends, or the server hangs up on it or on the helper.
fn await_end(first: Pid, caller: &Caller, server: &Caller) -> io::Result<()> {
    let first = process::pidfd_open(first, PidfdFlags::empty())?;
    let mut watched = [
        PollFd::new(&first, PollFlags::IN),
        PollFd::new(&caller.0, PollFlags::RDHUP),
        PollFd::new(&server.0, PollFlags::RDHUP),
    ];
    rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
    Ok(())
}
