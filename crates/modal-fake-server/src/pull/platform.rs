//! The system and processor that an image is built for.

use std::{env::consts::ARCH, fmt};

use serde::Deserialize;

/// As an index's entry, or an image's configuration, gives it. An empty part is unstated.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Platform {
    pub fn of_this_machine() -> Self {
        let architecture = match ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Self { os: "linux".into(), architecture: architecture.into(), variant: String::new() }
    }

    pub fn runs_here(&self) -> bool {
        let here = Self::of_this_machine();
        let fits = |stated: &str, ours: &str| stated.is_empty() || stated == ours;
        fits(&self.os, &here.os) && fits(&self.architecture, &here.architecture)
    }

    /// Whether it needs no more than the oldest processors of its architecture have.
    pub fn is_baseline(&self) -> bool {
        matches!((&*self.architecture, &*self.variant), (_, "") | ("amd64", "v1") | ("arm64", "v8"))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&*self.os, &self.architecture, &self.variant].into_iter();
        // The text is a registry's, so its length is bounded here.
        write!(f, "{:.40}", parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
    }
}
