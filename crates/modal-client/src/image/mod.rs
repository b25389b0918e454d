//! Images that sandboxes start from.

mod build;
pub(crate) mod dockerfile;
mod layer;
mod logs;
mod manifest;
mod mount;
mod named;
mod python;
mod registry;
mod resolve;
mod sources;
mod steps;
mod text;

use std::{
    hash::{Hash, Hasher},
    path::PathBuf,
};

pub use build::{BuildEvent, ImageBuild};
pub(crate) use named::{delete, publish};
pub use registry::Registries;
pub(crate) use resolve::Resolved;
pub use sources::DockerfileSources;

use self::{
    layer::{Layer, Recipe},
    manifest::LocalFiles,
    registry::{Auth, Login},
};
use crate::{Error, Result, Secret, check};

const DEFAULT_PYTHON: &str = "3.13";

/// A recipe for an image: a base and steps. It is built, or found in Modal's cache, when a sandbox
/// first needs it, and a mistake in it is reported then.
///
/// A client builds each recipe once for each App and environment. If the built image vanishes, the
/// client builds it again.
///
/// ```
/// use modal_client::{Image, Secret};
///
/// let image = Image::debian_slim()
///     .apt_install(["git"])
///     .pip_install(["pytest==8.*"])
///     .run("git clone \"https://$TOKEN@github.com/acme/app\" /app")
///     .with_secret(Secret::from_name("github"))
///     .workdir("/app")
///     .add_local_dir("tests", "/app/tests")
///     .ignore(["**/__pycache__"]);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Image {
    /// What the first layer goes on top of, unless that layer names its own base.
    start: Option<Base>,
    layers: Vec<Layer>,
    /// Added when a sandbox starts, so that a change to them rebuilds nothing.
    mounts: Vec<LocalFiles>,
    /// Whether the latest step was one of `mounts`.
    ends_with_mount: bool,
    problem: Option<Error>,
}

#[derive(Debug, Clone, Hash)]
enum Base {
    Id(String),
    Name(String),
    /// Modal has just given us these ids, so they need no lookup.
    Built {
        id: String,
        mount_ids: Vec<String>,
    },
}

impl Image {
    /// An image in a registry, such as `python:3.13-slim`. For a private one, add
    /// [`registry_secret`](Self::registry_secret).
    pub fn from_registry(reference: impl Into<String>) -> Self {
        let reference = reference.into();
        let is_word = !reference.is_empty() && reference.bytes().all(|b| b.is_ascii_graphic());
        let problem = || format!("{reference:?} is not a reference such as alpine:3");
        let checked = if is_word { Ok(()) } else { Err(Error::invalid("image", problem())) };
        Self::from_recipe(Recipe::Registry(reference)).checked(checked)
    }

    /// An image in AWS ECR. The secret has `AWS_REGION`, and either `AWS_ACCESS_KEY_ID` with
    /// `AWS_SECRET_ACCESS_KEY`, or `AWS_ROLE_ARN`.
    pub fn from_aws_ecr(reference: impl Into<String>, secret: Secret) -> Self {
        Self::from_registry(reference).login(Login { auth: Some(Auth::Aws), secret })
    }

    /// An image in GCP's Artifact Registry. The secret has `SERVICE_ACCOUNT_JSON`.
    pub fn from_gcp_artifact_registry(reference: impl Into<String>, secret: Secret) -> Self {
        Self::from_registry(reference).login(Login { auth: Some(Auth::Gcp), secret })
    }

    /// Modal's stock image: Debian with Python 3.13 and compilers.
    pub fn debian_slim() -> Self {
        Self::debian_slim_python(DEFAULT_PYTHON)
    }

    /// Like [`debian_slim`](Self::debian_slim), with this Python, such as `3.12` or `3.12.4`.
    pub fn debian_slim_python(version: impl Into<String>) -> Self {
        Self::from_recipe(Recipe::DebianSlim(version.into()))
    }

    /// An image with no files at all.
    pub fn from_scratch() -> Self {
        Self::from_recipe(Recipe::Scratch)
    }

    /// The image that a Dockerfile describes. Of the directory `context`, only what it copies is
    /// uploaded, less what `<Dockerfile>.dockerignore` or else `.dockerignore` leaves out.
    ///
    /// An `ADD` of a local archive needs `tar` in the image. The Dockerfile and an ignore file may
    /// each hold up to 1 MiB of UTF-8.
    pub fn from_dockerfile(path: impl Into<PathBuf>, context: impl Into<PathBuf>) -> Self {
        Self::from_recipe(Recipe::Dockerfile { path: path.into(), context: context.into() })
    }

    /// An image that was built before, or a snapshot.
    pub fn from_id(id: impl Into<String>) -> Self {
        let id = id.into();
        let checked = named::check_id(&id);
        Self::from_start(Some(Base::Id(id))).checked(checked)
    }

    /// The image last [published](crate::Client::publish_image) as `[environment/]name[:tag]`.
    /// Each use looks it up.
    pub fn from_name(name: impl Into<String>) -> Self {
        let name = name.into();
        let checked = named::full_tag(&name, "").map(drop);
        Self::from_start(Some(Base::Name(name))).checked(checked)
    }

    /// Pulls the base with this secret. Its keys tell the kind of registry: those of ECR or GCP, or
    /// `REGISTRY_USERNAME` with `REGISTRY_PASSWORD`.
    pub fn registry_secret(self, secret: Secret) -> Self {
        self.login(Login { auth: None, secret })
    }

    /// Builds for this platform, such as `linux/arm64`, and not for `linux/amd64`. The base must come
    /// from a registry, a Dockerfile, `debian_slim` or `from_scratch`.
    pub fn platform(mut self, platform: impl Into<String>) -> Self {
        let platform = platform.into();
        if platform.strip_prefix("linux/").is_none_or(str::is_empty) {
            return self.refuse(&format!("{platform:?} is not a platform such as linux/arm64"));
        }
        match self.layers.first_mut().filter(|_| self.start.is_none()) {
            Some(base) => base.settings.platform = platform,
            None => return self.refuse("an image that is built already has its platform"),
        }
        self
    }

    /// The id, if this is a built image, a snapshot or [`from_id`](Self::from_id), with no step
    /// added since.
    pub fn id(&self) -> Option<&str> {
        let is_unchanged = self.layers.is_empty() && self.mounts.is_empty();
        match &self.start {
            Some(Base::Id(id) | Base::Built { id, .. }) if is_unchanged => Some(id),
            _ => None,
        }
    }

    pub(crate) fn built(id: String, mount_ids: Vec<String>) -> Self {
        Self::from_start(Some(Base::Built { id, mount_ids }))
    }

    pub(crate) fn is_scratch(&self) -> bool {
        matches!(&*self.layers, [Layer { recipe: Recipe::Scratch, .. }]) && self.mounts.is_empty()
    }

    /// Checks all that can be checked without reading a file.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(problem) = &self.problem {
            return Err(problem.clone());
        }
        self.mounts.iter().try_for_each(|files| check::absolute("image", &files.remote))?;
        self.layers.iter().try_for_each(Layer::check)
    }

    fn has_mounts(&self) -> bool {
        !self.mounts.is_empty()
            || matches!(&self.start, Some(Base::Built { mount_ids, .. }) if !mount_ids.is_empty())
    }

    fn from_start(start: Option<Base>) -> Self {
        Self {
            start,
            layers: Vec::new(),
            mounts: Vec::new(),
            ends_with_mount: false,
            problem: None,
        }
    }

    fn from_recipe(recipe: Recipe) -> Self {
        Self { layers: vec![Layer::new(recipe)], ..Self::from_start(None) }
    }

    fn login(mut self, login: Login) -> Self {
        match self.layers.first_mut() {
            Some(base)
                if matches!(base.recipe, Recipe::Registry(_) | Recipe::Dockerfile { .. }) =>
            {
                base.settings.login = Some(login);
                self
            }
            _ => self.refuse("registry_secret needs from_registry or from_dockerfile"),
        }
    }

    /// Keeps the first problem, for when the image is used.
    fn checked(mut self, result: Result<()>) -> Self {
        self.problem = self.problem.or(result.err());
        self
    }

    fn refuse(self, problem: &str) -> Self {
        self.checked(Err(Error::invalid("image", problem)))
    }
}

/// Covers the recipe as it is written, and not what its local files hold.
impl Hash for Image {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.start, &self.layers, &self.mounts, self.problem.is_some()).hash(state);
    }
}

impl Default for Image {
    fn default() -> Self {
        Self::from_registry(format!("python:{DEFAULT_PYTHON}-slim"))
    }
}
