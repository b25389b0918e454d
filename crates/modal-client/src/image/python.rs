//! Modal's own builds of Python, for an image that has none.

use modal_proto::api::{self, DeploymentNamespace};

use super::layer::BOOKWORM_BUILDER;
use crate::{Error, Result, error::required, session::Session, transport::rpc};

/// The Python builds on offer: the release and the version of each, for
/// builders up to 2025.06 and for later ones.
const OLDER: &[(&str, &str)] = &[
    ("20230826", "3.10.13"),
    ("20230826", "3.11.5"),
    ("20240107", "3.12.1"),
    ("20241008", "3.13.0"),
    ("20251205", "3.14.2"),
    ("20261009", "3.15.0"),
];
const NEWER: &[(&str, &str)] = &[
    ("20261021", "3.11.17"),
    ("20261021", "3.12.15"),
    ("20261021", "3.13.17"),
    ("20261021", "3.14.9"),
    ("20261021", "3.15.1"),
];
/// The first release that has `python` as well as `python3`.
const FIRST_WITH_LINK: &str = "20241008";

#[derive(Hash)]
pub(super) struct Python {
    release: &'static str,
    version: &'static str,
    /// How the name of the build ends.
    suffix: &'static str,
}

impl Python {
    pub fn find(series: &str, builder: &str) -> Result<Self> {
        let builds = if builder > BOOKWORM_BUILDER { NEWER } else { OLDER };
        let series_of = |version: &'static str| version.rsplit_once('.').unwrap_or_default().0;
        match builds.iter().find(|(_, version)| series_of(version) == series) {
            Some(&(release, version)) => Ok(Self { release, version, suffix: "" }),
            None => {
                let known: Vec<_> = builds.iter().map(|(_, version)| series_of(version)).collect();
                Err(Error::invalid("add_python", format!("{series:?} is not one of {known:?}")))
            }
        }
    }

    pub fn on(self, platform: &str) -> Self {
        Self { suffix: if platform == "linux/arm64" { "-aarch64" } else { "" }, ..self }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> + use<> {
        let link = "RUN ln -s /usr/local/bin/python3 /usr/local/bin/python";
        let terminfo = "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:/usr/lib/terminfo";
        std::iter::once("COPY /python/. /usr/local".into())
            .chain((self.release < FIRST_WITH_LINK).then(|| link.into()))
            .chain([format!("ENV TERMINFO_DIRS={terminfo}")])
    }

    pub async fn mount_id(&self, session: &Session) -> Result<String> {
        let request = api::MountGetOrCreateRequest {
            deployment_name: format!(
                "python-build-standalone.{}.{}-gnu{}",
                self.release, self.version, self.suffix
            ),
            namespace: DeploymentNamespace::Global.into(),
            environment_name: session.environment.to_string(),
            ..Default::default()
        };
        required(
            session.call(rpc!(mount_get_or_create), request).send().await?.mount_id,
            "mount id",
        )
    }
}
