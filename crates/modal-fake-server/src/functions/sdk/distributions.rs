//! Picks Modal's SDK and what it needs in a container out of a `site-packages` directory.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};

use crate::store::{make_directories, relative};

/// The SDK's own list of what Modal mounts beside it, for the image builder that the fake names.
const DEPENDENCY_LIST: &str = "modal/builder/2025.06.txt";
/// On that list for Python 3.10 only.
const OPTIONAL: &str = "async_timeout";
/// The distributions that make up Modal's client mount.
const SDK: [&str; 2] = ["modal", "synchronicity"];
const SITE_CUSTOMIZE: &str = include_str!("sitecustomize.py");

/// The names of the two directories that [`Selection::copy_to`] fills.
pub(super) const PACKAGE: &str = "pkg";
pub(super) const DEPENDENCIES: &str = "deps";

#[derive(Debug)]
pub(super) struct Selection {
    site_packages: PathBuf,
    /// Each `.dist-info` directory, with the directory that its distribution goes to.
    distributions: Vec<(String, &'static str)>,
}

impl Selection {
    /// Fails unless the directory has that release of the SDK, and all that it needs.
    pub fn find(site_packages: &Path, version: &str) -> io::Result<Self> {
        let mut installed = BTreeMap::new();
        for entry in fs::read_dir(site_packages)? {
            let info = entry?.file_name().to_string_lossy().into_owned();
            if let Some((name, _)) =
                info.strip_suffix(".dist-info").and_then(|it| it.split_once('-'))
            {
                installed.insert(normal(name), info);
            }
        }
        if installed.get("modal") != Some(&format!("modal-{version}.dist-info")) {
            return Err(io::Error::other(format!("modal {version} is not installed")));
        }
        let list = fs::read_to_string(site_packages.join(DEPENDENCY_LIST)).map_err(|_| {
            io::Error::other(format!(
                "modal {version} is too old for the fake's Functions; upgrade it"
            ))
        })?;
        let dependencies = list.lines().filter_map(|line| Some(normal(line.split_once("==")?.0)));
        let mut wanted: BTreeMap<_, _> = dependencies.map(|name| (name, DEPENDENCIES)).collect();
        wanted.extend(SDK.map(|name| (name.into(), PACKAGE)));
        wanted.retain(|name, _| name != OPTIONAL || installed.contains_key(name));
        let distribution = |(name, place): (String, _)| {
            let missing = || io::Error::other(format!("{name} is not installed"));
            Ok((installed.get(&name).ok_or_else(missing)?.clone(), place))
        };
        let distributions = wanted.into_iter().map(distribution).collect::<io::Result<_>>()?;
        Ok(Self { site_packages: site_packages.into(), distributions })
    }

    /// Equal for the same releases of the same distributions.
    pub fn key(&self) -> String {
        self.distributions.iter().map(|(info, _)| info.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Copies the files that each distribution's `RECORD` lists. Fails if one has been edited, since
    /// the copy will stand for that release everywhere.
    pub fn copy_to(&self, root: &Path) -> io::Result<()> {
        for (info, place) in &self.distributions {
            for line in fs::read_to_string(self.site_packages.join(info).join("RECORD"))?.lines() {
                // Lines without a hash are bytecode, and paths with `..` are commands.
                let Some((path, rest)) = line.rsplit_once(",sha256=") else { continue };
                let Ok(path) = relative(path.trim_matches('"')) else { continue };
                let content = fs::read(self.site_packages.join(&path))?;
                if !rest.starts_with(&BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&content))) {
                    return Err(io::Error::other(format!("{} has been changed", path.display())));
                }
                write(&root.join(place).join(path), &content)?;
            }
        }
        // An editable install lists only a pointer to its source.
        fs::metadata(root.join(PACKAGE).join(DEPENDENCY_LIST))?;
        write(&root.join(PACKAGE).join("sitecustomize.py"), SITE_CUSTOMIZE.as_bytes())
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), make_directories)?;
    fs::write(path, content)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o644))
}

/// A distribution's name as a wheel spells it.
fn normal(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', '.'], "_")
}
