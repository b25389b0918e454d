//! One layer: as it was asked for, and as it is sent.

use std::{fmt, fs, path::PathBuf};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use modal_proto::api::{self, DeploymentNamespace};

use super::{
    dockerfile::Dockerfile,
    manifest::{LocalFiles, Manifest},
    mount,
    python::Python,
    registry::Login,
};
use crate::{
    Error, Result, Secret, app::AppRef, check, gpu::gpu_config, secret, secret::Vars,
    volume::VolumeMounts,
};

/// The last builder that pins Python's patch release and takes a Dockerfile in one piece.
pub(super) const BOOKWORM_BUILDER: &str = "2025.06";
const BOOKWORM_PYTHONS: [&str; 5] = ["3.11.12", "3.12.10", "3.13.3", "3.14.2", "3.15.0"];
const REQUIREMENTS: &str = "/.requirements.txt";
pub(super) const FROM_BASE: &str = "FROM base";

#[derive(Debug, Clone, Hash)]
pub(super) struct Layer {
    pub recipe: Recipe,
    pub settings: StepOptions,
}

#[derive(Debug, Clone, Hash)]
pub(super) enum Recipe {
    Registry(String),
    Scratch,
    DebianSlim(String),
    Dockerfile { path: PathBuf, context: PathBuf },
    Lines(Vec<String>),
    Copy(LocalFiles),
    Requirements(PathBuf),
    Python(String),
}

#[derive(Clone, Default, Hash)]
pub(super) struct StepOptions {
    pub login: Option<Login>,
    pub secrets: Vec<Secret>,
    pub volumes: VolumeMounts,
    pub build_args: Vars,
    pub gpu: Option<String>,
    /// The platform to build for. It is empty for the default one, and for every layer but a base.
    pub platform: String,
    /// A random value for a forced build, which makes the layer unlike any that is cached.
    pub force: Option<uuid::Uuid>,
}

/// Leaves out the arguments' values, which may be secret.
impl fmt::Debug for StepOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("secrets", &self.secrets).finish_non_exhaustive()
    }
}

/// A layer with its local files read. Its hash covers all that the built layer depends on, but
/// for its parent.
#[derive(Default, Hash)]
pub(super) struct PlannedLayer {
    lines: Vec<String>,
    context: Option<Manifest>,
    /// The Python build to add, which takes the place of `context`.
    python: Option<Python>,
    requirements: Option<Bytes>,
    is_stock: bool,
    pub settings: StepOptions,
}

impl Layer {
    pub fn new(recipe: Recipe) -> Self {
        Self { recipe, settings: StepOptions::default() }
    }

    pub fn check(&self) -> Result<()> {
        let StepOptions { login, secrets, volumes, gpu, .. } = &self.settings;
        secrets.iter().chain(login.iter().map(|it| &it.secret)).try_for_each(Secret::check)?;
        volumes.check()?;
        gpu_config(gpu.as_deref())?;
        match &self.recipe {
            Recipe::Copy(files) => check::absolute("image", &files.remote),
            Recipe::DebianSlim(python) => debian_slim(python, BOOKWORM_BUILDER).map(drop),
            Recipe::Python(series) => Python::find(series, BOOKWORM_BUILDER).map(drop),
            _ => Ok(()),
        }
    }

    pub fn reads_files(&self) -> bool {
        matches!(self.recipe, Recipe::Dockerfile { .. } | Recipe::Copy(_) | Recipe::Requirements(_))
    }

    /// Plans the layers that this step becomes. It blocks while it reads local files.
    pub fn plan(self, builder: &str, platform: &str) -> Result<Vec<PlannedLayer>> {
        let mut plan = PlannedLayer { settings: self.settings, ..PlannedLayer::default() };
        plan.lines = match self.recipe {
            Recipe::Lines(lines) if lines.is_empty() => return Ok(Vec::new()),
            Recipe::Lines(lines) => on_base(lines),
            Recipe::Registry(reference) => vec![format!("FROM {reference}")],
            Recipe::Scratch => {
                plan.is_stock = true;
                vec!["FROM scratch".into()]
            }
            Recipe::DebianSlim(python) => {
                // Older builders' stock image also holds the packages of Modal's Python SDK.
                plan.is_stock = builder >= BOOKWORM_BUILDER;
                debian_slim(&python, builder)?
            }
            Recipe::Python(series) => {
                on_base(plan.python.insert(Python::find(&series, builder)?.on(platform)).lines())
            }
            Recipe::Copy(files) => {
                plan.context = Some(files.scan()?);
                on_base(["COPY . /".into()])
            }
            Recipe::Requirements(path) => {
                plan.requirements = Some(fs::read(&path).map_err(Error::reading(&path))?.into());
                on_base([
                    format!("COPY {REQUIREMENTS} {REQUIREMENTS}"),
                    format!("RUN python -m pip install -r {REQUIREMENTS}"),
                ])
            }
            Recipe::Dockerfile { path, context } => {
                return plan.for_dockerfile(Dockerfile::read(&path, &context)?, builder);
            }
        };
        Ok(vec![plan])
    }
}

impl PlannedLayer {
    fn for_dockerfile(mut self, file: Dockerfile, builder: &str) -> Result<Vec<Self>> {
        if self.settings.login.is_some() && file.stages > 1 {
            let problem = "Modal takes no registry_secret for a Dockerfile of several stages";
            return Err(Error::invalid("image", problem));
        }
        (self.lines, self.context) = (file.lines, file.context);
        if builder <= BOOKWORM_BUILDER {
            return Ok(vec![self, Self { lines: on_base([]), ..Self::default() }]);
        }
        let Some(from) = file.lone_from else { return Ok(vec![self]) };
        // Newer builders pull the base in a layer of its own, which other images then share.
        let rest = self.lines.split_off(from + 1);
        let (login, force) = (self.settings.login.take(), self.settings.force);
        let platform = std::mem::take(&mut self.settings.platform);
        let settings = StepOptions { login, force, platform, ..StepOptions::default() };
        let pull = Self { lines: self.lines.split_off(from), settings, ..Self::default() };
        let is_empty = |line: &String| line.trim().is_empty() || line.trim().starts_with('#');
        Ok(if rest.iter().all(is_empty) {
            vec![pull]
        } else {
            vec![pull, Self { lines: on_base(rest), ..self }]
        })
    }

    /// Uploads and looks up what the layer needs, while its parent builds.
    pub async fn request(
        &self,
        app: &AppRef,
        parent: impl Future<Output = Result<Option<String>>>,
    ) -> Result<api::ImageGetOrCreateRequest> {
        let settings = &self.settings;
        let mount = async {
            match (&self.context, &self.python) {
                (Some(files), _) => mount::create(app, files).await,
                (_, Some(python)) => python.mount_id(&app.session).await,
                _ => Ok(String::new()),
            }
        };
        let login = OptionFuture::from(settings.login.as_ref().map(|login| login.config(app)));
        let (parent, context_mount_id, login, secret_ids, volume_mounts) = tokio::try_join!(
            parent,
            mount,
            async { login.await.transpose() },
            secret::ids(app, &settings.secrets),
            settings.volumes.resolve(&app.session),
        )?;
        let base = parent.map(|image_id| api::BaseImage { image_id, docker_tag: "base".into() });
        let file = |data| api::ImageContextFile { filename: REQUIREMENTS.into(), data };
        let image = api::Image {
            base_images: base.into_iter().collect(),
            dockerfile_commands: self.lines.clone(),
            context_files: self.requirements.clone().map(file).into_iter().collect(),
            secret_ids,
            context_mount_id,
            gpu_config: Some(gpu_config(settings.gpu.as_deref())?),
            image_registry_config: Some(login.unwrap_or_default()),
            build_args: settings.build_args.clone(),
            volume_mounts,
            platform: settings.platform.clone(),
            ..Default::default()
        };
        let namespace = if self.is_stock {
            DeploymentNamespace::Global
        } else {
            DeploymentNamespace::Workspace
        };
        Ok(api::ImageGetOrCreateRequest {
            image: Some(image),
            app_id: app.id().await?,
            force_build: settings.force.is_some(),
            namespace: namespace.into(),
            builder_version: app.session.image_builder_version().await?,
            ..Default::default()
        })
    }
}

fn on_base(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    std::iter::once(FROM_BASE.into()).chain(lines).collect()
}

/// The lines of the stock image. Modal has it built already if they match to the letter.
fn debian_slim(python: &str, builder: &str) -> Result<Vec<String>> {
    let series = |version: &str| version.split('.').take(2).collect::<Vec<_>>().join(".");
    let is_number = |part: &str| part.parse::<u8>().is_ok();
    let pinned = BOOKWORM_PYTHONS.into_iter().find(|known| series(known) == series(python));
    let Some(pinned) = pinned.filter(|_| python.splitn(3, '.').all(is_number)) else {
        let problem = format!("{python:?} is not a Python from 3.11 to 3.15; use from_registry");
        return Err(Error::invalid("image", problem));
    };
    let tag = if builder > BOOKWORM_BUILDER {
        format!("{python}-slim-trixie")
    } else if python == series(python) {
        format!("{pinned}-slim-bookworm")
    } else {
        format!("{python}-slim-bookworm")
    };
    let steps = [
        "RUN apt-get update",
        "RUN apt-get install -y gcc gfortran build-essential",
        "RUN pip install --upgrade pip wheel uv",
        "RUN echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections",
        r#"CMD ["sleep", "172800"]"#,
    ];
    Ok(std::iter::once(format!("FROM python:{tag}")).chain(steps.map(Into::into)).collect())
}
