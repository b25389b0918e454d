//! Finds where the Python process at the other end of a connection has its packages.
//!
//! The command that `run` was given cannot tell, since it may be a script or `uv run`, and `serve`
//! has no command at all. `/proc` can, and nothing of that process is executed.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use crate::model::functions::Installation;

/// A compiled module that Modal's SDK always has loaded. The rest of its name is the ABI.
const LANDMARK: &str = "/multidict/_multidict.";

/// `None` unless the peer is a Python process of this user.
pub(crate) fn find_installation(peer: SocketAddr) -> Option<Installation> {
    let process = owner_of(&socket_inode(peer)?)?;
    let maps = fs::read(process.join("maps")).ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (site_packages, rest) = line[line.find('/')?..].rsplit_once(LANDMARK)?;
        Some(Installation {
            site_packages: site_packages.into(),
            abi: rest.strip_suffix(".so")?.into(),
        })
    })
}

/// Another user's files are not this server's to copy, even where it could read them.
fn socket_inode(peer: SocketAddr) -> Option<String> {
    let SocketAddr::V4(peer) = peer else { return None };
    let address = format!("{:08X}:{:04X}", u32::from_ne_bytes(peer.ip().octets()), peer.port());
    let user = rustix::process::geteuid().as_raw().to_string();
    fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, ESTABLISHED, _, _, _, owner, _, inode, ..] => {
                (local == address && owner == user).then(|| inode.into())
            }
            _ => None,
        }
    })
}

const ESTABLISHED: &str = "01";

/// The directory in `/proc` of a process that has the socket open.
fn owner_of(inode: &str) -> Option<PathBuf> {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let has_it = |process: &Path| {
        let mut open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        open.any(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == socket))
    };
    let processes: Vec<_> = fs::read_dir("/proc").ok()?.flatten().map(|it| it.path()).collect();
    // The caller is usually among the newest.
    processes.into_iter().rev().find(|process| has_it(process))
}
