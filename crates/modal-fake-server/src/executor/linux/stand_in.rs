//! The layer that makes the host's system directories look like a container image.
//!
//! It holds a copy of `/etc` without its secrets. For a server that is not root it also holds an
//! empty copy of each system directory, owned by the user, which makes those writable inside.
//! Making it can take seconds, so all of a user's servers share it.

use std::{
    fs::{self, Metadata, Permissions},
    hash::Hash,
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::{borrowing::Borrowing, host_settings};
use crate::shared_cache::SharedDirectory;

const SYSTEM_DIRECTORIES: &[&str] = &[
    "usr",
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "opt",
    "var/lib/dpkg",
    "var/lib/rpm",
    "var/lib/pacman",
];
const EMPTY_DIRECTORIES: &[&str] = &[
    "home",
    "root",
    "mnt",
    "srv",
    "run/lock",
    "var/tmp",
    "var/log/apt",
    "var/mail",
    "usr/local/bin",
    "var/cache/apt/archives/partial",
    "var/cache/debconf",
    "var/lib/apt/lists/partial",
];
/// Left out even where everybody may read them. They tell of the host, or may hold a credential.
const PRIVATE: &[&str] = &[
    "environment",
    "profile.d",
    "machine-id",
    "passwd-",
    "group-",
    "subuid-",
    "subgid-",
    "shadow",
    "shadow-",
    "gshadow",
    "gshadow-",
    "ssl/private",
    "pki/tls/private",
    "letsencrypt",
    "apt/auth.conf",
    "apt/auth.conf.d",
    "npmrc",
];
/// Raise it when the layer's content changes.
const LAYOUT_VERSION: u32 = 5;

#[derive(Debug)]
pub(in crate::executor) struct StandIn {
    pub path: PathBuf,
    /// The host's directories that lie beneath it, each in an overlay of its own.
    pub borrowed: Vec<String>,
    _shared: SharedDirectory,
}

impl StandIn {
    pub fn open(is_privileged: bool) -> io::Result<Self> {
        let borrowed = Borrowing::of(SYSTEM_DIRECTORIES, is_privileged)?;
        let key = (LAYOUT_VERSION, is_privileged, &borrowed, modification_times());
        let shared =
            SharedDirectory::open("stand-in", key, |root| build(root, &borrowed, is_privileged))?;
        Ok(Self { path: shared.path.clone(), borrowed: borrowed.whole, _shared: shared })
    }
}

/// Changes when the host's software or settings do.
fn modification_times() -> impl Hash {
    let names = SYSTEM_DIRECTORIES.iter().chain(&["etc", "usr/local"]);
    let entries = names.flat_map(|name| {
        WalkDir::new(Path::new("/").join(name)).follow_root_links(false).max_depth(1)
    });
    let time = |entry: &DirEntry| entry.metadata().ok()?.modified().ok();
    entries.flatten().map(|entry| (time(&entry), entry.into_path())).collect::<Vec<_>>()
}

fn build(root: &Path, borrowed: &Borrowing, is_privileged: bool) -> io::Result<()> {
    for name in EMPTY_DIRECTORIES.iter().copied().chain(borrowed.whole.iter().map(String::as_str)) {
        fs::create_dir_all(root.join(name))?;
    }
    for name in SYSTEM_DIRECTORIES {
        let Ok(target) = fs::read_link(Path::new("/").join(name)) else { continue };
        symlink(target, root.join(name))?;
    }
    symlink("../run", root.join("var/run"))?;
    for name in &borrowed.split {
        mirror(name, root, |entry| entry.depth() <= 1 && !is_private(entry))?;
    }
    for name in borrowed.whole.iter().filter(|_| !is_privileged) {
        mirror(name, root, |entry| entry.file_type().is_dir())?;
    }
    mirror("etc", root, |entry| !is_private(entry))?;
    host_settings::remove_logins(&root.join("etc"))?;
    host_settings::write_accounts(&root.join("etc"))?;
    if !is_privileged {
        super::keep_apt_as_root(root)?;
        own_package_database(root)?;
    }

    for (name, content) in [
        ("pip/pip.conf", "[global]\nbreak-system-packages = true\nroot-user-action = ignore\n"),
        ("uv/uv.toml", "[pip]\nbreak-system-packages = true\n"),
    ] {
        let path = root.join("root/.config").join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, content)?;
    }
    for tool in ["python", "pip"] {
        let is_installed = |path: &String| Path::new(path).exists();
        let find = |name: &str| {
            ["/usr/local/bin", "/usr/bin"]
                .map(|bin| format!("{bin}/{name}"))
                .into_iter()
                .find(is_installed)
        };
        if let (None, Some(versioned)) = (find(tool), find(&format!("{tool}3"))) {
            symlink(versioned, root.join("usr/local/bin").join(tool))?;
        }
    }
    // The server's umask must not show inside.
    for entry in WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_dir())
    {
        fs::set_permissions(entry.path(), Permissions::from_mode(0o755))?;
    }
    fs::set_permissions(root.join("var/tmp"), Permissions::from_mode(0o1777))
}

/// dpkg opens these for writing, which a file of the host's root does not allow.
fn own_package_database(root: &Path) -> io::Result<()> {
    let database = root.join("var/lib/dpkg");
    if !database.join("triggers").is_dir() {
        return Ok(());
    }
    mirror("var/lib/dpkg", root, |entry| entry.file_name() != "info" && !is_private(entry))?;
    // The host's file triggers go too, since some, such as man-db's, change to another user.
    let emptied = ["lock", "lock-frontend", "triggers/Lock", "triggers/File"];
    emptied.into_iter().try_for_each(|name| fs::write(database.join(name), ""))
}

/// Copies those entries of the host's directory `name` that are `wanted`.
fn mirror(name: &str, root: &Path, wanted: impl Fn(&DirEntry) -> bool) -> io::Result<()> {
    for entry in WalkDir::new(Path::new("/").join(name)).into_iter().filter_entry(wanted).flatten()
    {
        let copy = root.join(entry.path().strip_prefix("/").map_err(io::Error::other)?);
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir_all(copy)?,
            kind if kind.is_symlink() => symlink(fs::read_link(entry.path())?, copy)?,
            kind if kind.is_file() => drop(fs::copy(entry.path(), copy)?),
            _ => {}
        }
    }
    Ok(())
}

fn is_private(entry: &DirEntry) -> bool {
    let is_public = |found: Metadata| found.mode() & 0o004 != 0;
    let name = entry.file_name().to_string_lossy();
    !entry.metadata().is_ok_and(is_public)
        || name.starts_with("ssh_host_")
        || name.ends_with(".key")
        || PRIVATE.iter().any(|path| entry.path().strip_prefix("/etc") == Ok(Path::new(path)))
}
