//! Puts a container's file system together.

use std::{
    env,
    ffi::CString,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{PermissionsExt, symlink},
    },
    path::Path,
};

use rustix::{
    fs::CWD,
    mount::{
        MountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive,
        open_tree, unmount,
    },
    process::pivot_root,
    thread::UnshareFlags,
};

use super::{restricted, sys, while_doing};
use crate::executor::protocol::Mounts;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// The parts of `/proc` through which root could change the host.
const HOST_CONTROLS: [&str; 6] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi"];
/// The kernel reads one page of options, and drops the rest without a word.
const MAX_OPTION_BYTES: usize = 4095;

/// Makes `tree` this process's root, with nothing else of the host in reach.
pub fn enter(tree: &Mounts) -> io::Result<()> {
    env::set_current_dir(overlays(tree)?)?;
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "proc", "proc", inert, None).map_err(|errno| restricted(errno.into()))?;
    for control in HOST_CONTROLS.map(|name| format!("proc/{name}")) {
        if Path::new(&control).exists() {
            mount_bind(&control, &control)?;
            sys::make_read_only(&control)?;
        }
    }
    mount_bind_recursive("/sys", "sys").map_err(while_doing("mounting /sys"))?;
    sys::make_read_only("sys")?;
    devices().map_err(while_doing("making /dev"))?;
    pivot_root(".", ".").map_err(while_doing("changing the root"))?;
    unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")
}

/// A mount of `tree` that a container can attach.
pub fn detached(tree: &Mounts) -> io::Result<OwnedFd> {
    clone_mount(&overlays(tree)?, tree.read_only)
}

/// A mount of one of the host's paths that a container can attach.
pub fn bind(source: &Path, read_only: bool) -> io::Result<OwnedFd> {
    let source = source.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
    sys::unshare(UnshareFlags::NEWNS).map_err(restricted)?;
    mount_bind_recursive(source, source).map_err(while_doing(format_args!("mounting {source}")))?;
    clone_mount(source, read_only)
}

fn clone_mount(root: &str, read_only: bool) -> io::Result<OwnedFd> {
    if read_only {
        sys::make_read_only(root)?;
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(CWD, root, flags | OpenTreeFlags::AT_RECURSIVE)?)
}

/// Mounts `tree` in a new namespace, and returns where.
pub fn overlays(tree: &Mounts) -> io::Result<String> {
    sys::unshare(UnshareFlags::NEWNS).map_err(restricted)?;
    let scratch = &tree.scratch;
    let root = format!("{scratch}/root");
    fs::create_dir(&root)?;
    for (index, overlay) in tree.overlays.iter().enumerate() {
        let (upper, work) = (format!("{scratch}/changes/{index}"), format!("{scratch}/{index}"));
        fs::create_dir_all(&upper)?;
        fs::create_dir(&work)?;
        // Without `volatile`, each unmount would flush the host's whole file system.
        let lower = overlay.lower.join(":");
        let options =
            format!("userxattr,volatile,upperdir={upper},workdir={work},lowerdir={lower}");
        if options.len() > MAX_OPTION_BYTES {
            let count = overlay.lower.len();
            return Err(io::Error::other(format!("{count} layers are too many; join some steps")));
        }
        let (target, options) = (format!("{root}/{}", overlay.at), CString::new(options)?);
        mount("overlay", target, "overlay", MountFlags::empty(), &*options).map_err(while_doing(
            format_args!(
                "mounting an overlay on /{}, which needs Linux 5.12 and a TMPDIR that is not itself \
                 an overlay (in Docker, pass `--privileged --volume /tmp`)",
                overlay.at
            ),
        ))?;
    }
    Ok(root)
}

fn devices() -> io::Result<()> {
    mount("tmpfs", "dev", "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for device in DEVICES.map(|name| format!("dev/{name}")) {
        File::create(&device)?;
        mount_bind(format!("/{device}"), &device)?;
        // The device still takes writes, but its mode and owner on the host are safe.
        sys::make_read_only(&device)?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, format!("dev/{name}"))?;
    }
    fs::create_dir("dev/shm")?;
    fs::set_permissions("dev/shm", Permissions::from_mode(0o1777))?;
    fs::create_dir("dev/pts")?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(mount("devpts", "dev/pts", "devpts", flags, c"newinstance,ptmxmode=0666,mode=0620")?)
}
