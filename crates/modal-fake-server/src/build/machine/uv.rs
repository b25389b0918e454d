//! A real uv for images: this machine's, or one from its package index.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::programs;
use crate::{shared_cache::SharedDirectory, store::make_directories};

#[derive(Debug)]
pub(in crate::build) struct Uv {
    pub version: String,
    files: SharedDirectory,
}

impl Uv {
    /// This machine's own. `release` is such as `0.8` or `0.8.3`, and `None` takes any.
    pub fn installed(release: Option<&str>) -> io::Result<Option<Self>> {
        let fits = |version: &str| {
            release.is_none_or(|release| format!("{version}.").starts_with(&format!("{release}.")))
        };
        let versioned = |path: PathBuf| Some((version_of(&path).ok()?, path.canonicalize().ok()?));
        let mut found = programs::find_binary("uv").filter_map(versioned);
        let Some((version, path)) = found.find(|(version, _)| fits(version)) else {
            return Ok(None);
        };
        let key = (&path, &version);
        let files =
            SharedDirectory::open("uv", key, |root| lay_out(&path.with_file_name(""), root))?;
        Ok(Some(Self { version, files }))
    }

    /// Fetches it with this machine's pip, and so with all of the user's settings for that.
    pub fn download(release: Option<&str>) -> io::Result<Self> {
        let requirement = release.map_or("uv".into(), |release| format!("uv=={release}.*"));
        let kind = format!("uv-{}", release.unwrap_or("latest"));
        let files = SharedDirectory::open(&kind, (), |root| {
            let target = tempfile::tempdir_in(root)?;
            programs::output(pip()?.args(["--target".as_ref(), target.path()]).arg(requirement))?;
            lay_out(&target.path().join("bin"), root)
        })?;
        Ok(Self { version: version_of(&files.path.join("alone/uv"))?, files })
    }

    /// A root with `/uv` and `/uvx`, as uv's plain image has them.
    pub fn alone(&self) -> PathBuf {
        self.files.path.join("alone")
    }

    /// A root with the two in `/usr/local/bin`.
    pub fn on_path(&self) -> PathBuf {
        self.files.path.join("on-path")
    }
}

fn pip() -> io::Result<Command> {
    let pip = |python: &Path| {
        let mut command = Command::new(python);
        command.args(["-I", "-B", "-m", "pip"]);
        command
    };
    let has_pip = |python: &PathBuf| programs::output(pip(python).arg("--version")).is_ok();
    let python = programs::find("python3").find(has_pip);
    let mut command = pip(&python.ok_or_else(|| io::Error::other("this machine has no pip"))?);
    command.args([
        "install",
        "--quiet",
        "--no-input",
        "--no-cache-dir",
        "--no-compile",
        "--no-user",
    ]);
    command.args(["--disable-pip-version-check", "--only-binary=:all:", "--retries=2"]);
    command.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_REQUIRE_HASHES", "0");
    Ok(command)
}

fn lay_out(bin: &Path, root: &Path) -> io::Result<()> {
    let (alone, on_path) = (root.join("alone"), root.join("on-path/usr/local/bin"));
    make_directories(&alone).and(make_directories(&on_path))?;
    for name in ["uv", "uvx"] {
        if bin.join(name).exists() {
            fs::copy(bin.join(name), alone.join(name))?;
        } else {
            fs::write(alone.join(name), "#!/bin/sh\nexec \"${0%x}\" tool run \"$@\"\n")?;
        }
        fs::set_permissions(alone.join(name), Permissions::from_mode(0o755))?;
        fs::hard_link(alone.join(name), on_path.join(name))?;
    }
    Ok(())
}

fn version_of(uv: &Path) -> io::Result<String> {
    let line = programs::output(Command::new(uv).arg("--version"))?;
    Ok(line.split_whitespace().nth(1).unwrap_or_default().into())
}
