//! The helper process, and the processes that it forks.
//!
//! ```text
//! server -> helper -> supervisor -> first process (pid 1) -> commands
//! ```
//!
//! Each watches a socket to the server, so none outlives it, however it dies.
//!
//! The helper is the server's own program, started again with an empty environment. It forks each
//! container into user, mount, pid, hostname and IPC namespaces, on overlays of its image's layers.
//! If the helper is killed, its containers run on, and the server starts another helper.

mod accounts;
mod commit;
mod copy;
mod file_tool;
mod first_process;
mod flatten;
mod import;
mod interfaces;
mod mounts;
mod rebase;
mod spawn;
mod supervisor;
mod sys;
mod unpack;
mod users;
mod watch;

use std::{
    env, fmt, fs, io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::PathBuf,
};

use rustix::{
    fs::Mode,
    mount::{MountPropagationFlags, mount_change},
    process::{self, WaitOptions},
};

pub(in crate::executor) use self::sys::limit_kept_memory;
use super::channel::{Caller, Sealed, receive};
use crate::{
    executor::protocol::{Job, Privileges},
    store::HELPER_NAME,
};

const NAMESPACE_REMEDY: &str = "On Ubuntu, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
    In Docker, pass `--privileged`. Scripted replies need no namespaces";

fn is_this_process() -> bool {
    fs::read("/proc/self/cmdline")
        .is_ok_and(|line| line.strip_suffix(b"\0") == Some(HELPER_NAME.as_bytes()))
}

/// Serves the socket on stdin until the server hangs up. The working directory is the store.
fn main() -> i32 {
    sys::close_from(3);
    let Ok((jobs, server)) = sockets() else { return 1 };
    let privileges = prepare().map_err(restricted);
    let is_ready = privileges.is_ok();
    jobs.reply(privileges.map(|privileges| (privileges, Vec::new())));
    if !is_ready {
        return 1;
    }
    while let Ok(job) = receive(jobs.0.as_fd()) {
        // If the fork fails, the caller sees its channel close.
        if let Ok(None) = sys::fork() {
            // Or else jobs would queue up unread once the helper had been killed.
            drop(jobs);
            sys::finish(|| i32::from(run(job, &server).is_err()));
        }
    }
    // With children reaped automatically, this returns once the last has ended.
    let _ = process::wait(WaitOptions::empty());
    // The server cannot do this itself if it was killed.
    i32::from(env::current_dir().and_then(fs::remove_dir_all).is_err())
}

/// The socket on which jobs come, and one that only tells when the server has gone.
fn sockets() -> io::Result<(Caller, Caller)> {
    let jobs = io::stdin().as_fd().try_clone_to_owned()?;
    let server = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(io::stderr())?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok((Caller(jobs), Caller(server)))
}

fn prepare() -> io::Result<Privileges> {
    // A Ctrl-C must reach the server alone, or nobody would be left to clean up.
    process::setsid()?;
    process::umask(Mode::from_raw_mode(0o022));
    sys::reset_signals();
    let privileges = users::become_root()?;
    sys::reap_children_automatically(true);
    // No mount made from here on shows on the host.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    Ok(privileges)
}

fn run(job: Sealed, server: &Caller) -> io::Result<()> {
    sys::reap_children_automatically(false);
    let (job, caller, fd) = job.open_call()?;
    match job {
        Job::Container { root, interfaces } => {
            supervisor::run(&root, interfaces, fd, &caller, server);
        }
        Job::TryInterfaces(wanted) => caller.reply_with(interfaces::create(wanted).map(|_| None)),
        Job::Mount(tree) => caller.reply_with(mounts::detached(&tree).map(Some)),
        Job::Bind { source, read_only } => {
            caller.reply_with(mounts::bind(&source, read_only).map(Some));
        }
        Job::Commit(commit) => caller.reply_with(commit::run(&commit).map(|()| None)),
        Job::Volume { root, action } => caller.reply(action.run(&root)),
        Job::Flatten { layers, below } => {
            caller.reply_with(flatten::run(&layers, &below).map(|()| None));
        }
        Job::Copy { from, to, mode } => {
            let from = from.or(fd.as_ref().map(path_of)).ok_or(io::ErrorKind::InvalidData)?;
            caller.reply_with(copy::tree(&from, &to, mode).map(|()| None));
        }
        Job::Rebase { layer, lower } => {
            caller.reply(rebase::run(&layer, &lower).map(|is_copied| (is_copied, Vec::new())));
        }
        Job::Unpack { to, keeps_owners } => {
            let archive = fd.ok_or(io::ErrorKind::InvalidData)?.into();
            caller.reply_with(
                unpack::run(archive, &to, keeps_owners, [&caller, server]).map(|()| None),
            );
        }
    }
    Ok(())
}

/// A path to a directory that may lie outside this process's root.
fn path_of(directory: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}/.", directory.as_raw_fd()).into()
}

fn restricted(error: io::Error) -> io::Error {
    io::Error::other(format!("this system restricts user namespaces ({error}). {NAMESPACE_REMEDY}"))
}

/// Says what was being done, since an errno alone tells little.
fn while_doing<E: Into<io::Error>>(what: impl fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{what}: {error}"))
    }
}
