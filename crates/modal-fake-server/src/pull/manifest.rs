//! What the fake needs to know of an image. The cache stores it as JSON.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

use crate::image::Config;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Lowest first.
    pub layers: Vec<Blob>,
    pub settings: ImageSettings,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Blob {
    pub digest: Digest,
    pub size: u64,
}

/// Checked, since it comes from a registry and becomes a file's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

/// The `config` of an image's configuration, in which any field may be null.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ImageSettings {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    shell: Option<Vec<String>>,
}

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(Sha256::digest(content))))
    }

    pub fn matches(&self, content: impl Read) -> io::Result<bool> {
        let (kind, expected) = self.0.split_once(':').unwrap_or_default();
        let found =
            if kind == "sha512" { hash::<Sha512>(content) } else { hash::<Sha256>(content) };
        Ok(found?.eq_ignore_ascii_case(expected))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// With no colon, which would split a mount's list of layers.
    pub fn file_name(&self) -> String {
        self.0.replace(':', "-")
    }
}

fn hash<H: sha2::Digest>(content: impl Read) -> io::Result<String> {
    let (mut content, mut hasher) = (BufReader::with_capacity(1 << 20, content), H::new());
    while let part @ [_, ..] = content.fill_buf()? {
        hasher.update(part);
        let length = part.len();
        content.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once(':').map(|(kind, value)| (kind, hex::decode(value)));
        match parts.map(|(kind, bytes)| (kind, bytes.map(|bytes| bytes.len()))) {
            Some(("sha256", Ok(32)) | ("sha512", Ok(64))) => Ok(Self(text)),
            _ => Err(format!("{text:?} is not a SHA-256 or SHA-512 digest")),
        }
    }
}

/// The start of the hash, as Docker shows it.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.19}", self.0)
    }
}

impl From<ImageSettings> for Config {
    fn from(settings: ImageSettings) -> Self {
        let pair = |line: &String| line.split_once('=').map(|(name, it)| (name.into(), it.into()));
        Self {
            env: settings.env.iter().flatten().filter_map(pair).collect(),
            workdir: settings.working_dir.unwrap_or_default(),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            cmd: settings.cmd.unwrap_or_default(),
            shell: settings.shell.unwrap_or_default(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_digest_can_name_a_file() {
        let hash = "0f".repeat(32);
        assert!(Digest::try_from(format!("sha256:{hash}")).is_ok());
        for bad in [format!("../x:{hash}"), format!("sha256:{hash}/.."), "sha256:".into(), hash] {
            assert!(Digest::try_from(bad).is_err());
        }
    }
}
