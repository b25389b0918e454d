//! A lease's image. One with a set-up is built once, and then found by a digest of its recipe.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Error, Result, ensure};
use globset::GlobSet;
use modal_client::{App, Image};
use sha2::{Digest, Sha256};

use super::{CREATE_TIMEOUT, Claim, Lease};
use crate::{
    config::{Settings, Setup},
    files::blocking,
    setup::{Dockerfile, SentFiles, Step, published},
    sync::{Tree, glob},
    waiting::noting,
};

/// Goes up whenever the same settings are to give another image.
const RECIPE_VERSION: u32 = 1;
const STAGED_INPUTS: &str = "inputs";

/// What a new lease starts from.
#[derive(Debug, Clone)]
pub struct LeaseImage {
    source: Source,
    /// A digest of what is added to the base, if anything is.
    pub(super) setup: Option<String>,
}

#[derive(Debug, Clone)]
enum Source {
    Plain(Image),
    Recipe { recipe: Arc<Recipe>, name: String },
}

#[derive(Debug)]
struct Recipe {
    image: String,
    dockerfile: Option<Dockerfile>,
    setup: Setup,
    inputs: SentFiles,
    workdir: String,
    caches: Vec<String>,
}

impl LeaseImage {
    /// Whether [`new`](Self::new) needs the tree for these settings.
    pub fn needs_tree(settings: &Settings) -> bool {
        let Settings { setup, mounts, workdir, .. } = settings;
        setup.dockerfile.is_some()
            || !setup.inputs.is_empty()
            || mounts.caches.iter().any(|cache| Path::new(&cache.text).starts_with(workdir))
    }

    /// Checks the settings against the tree, and reads the files that they name. This blocks.
    pub fn new(settings: &Settings, tree: Option<&Tree>) -> Result<Self> {
        if settings.setup == Setup::default() && settings.mounts.caches.is_empty() {
            let image = without_entrypoint(base(&settings.image));
            return Ok(Self { source: Source::Plain(image), setup: None });
        }
        let recipe = Recipe::new(settings, tree)?;
        let (name, setup) = recipe.digests(None)?;
        Ok(Self { source: Source::Recipe { recipe: recipe.into(), name }, setup: Some(setup) })
    }

    /// Starts from `snapshot`, which was taken of `lease`.
    pub fn copy_of(lease: &Lease, snapshot: Image) -> Self {
        Self { source: Source::Plain(snapshot), setup: lease.claim.setup.clone() }
    }

    /// Finds the image at Modal, or builds it.
    pub(super) async fn build(&self, app: &App, on_log: fn(&str)) -> Result<Image> {
        let (recipe, name) = match &self.source {
            Source::Plain(image) => return Ok(image.build(app).on_log(on_log).await?),
            Source::Recipe { recipe, name } => (recipe.clone(), name),
        };
        if let Some(image) = published(app, name).await? {
            // A name may outlive its image.
            match Image::from_id(image.id().unwrap_or_default()).build(app).await {
                Err(modal_client::Error::NotFound(_)) => {}
                found => return Ok(found?),
            }
        }
        let has_commands = !recipe.setup.steps.run.is_empty();
        let staged = blocking(move || {
            let staging = tempfile::tempdir()?;
            // The name is that of the copies, since a file may have changed meanwhile.
            let (name, _) = recipe.digests(Some(staging.path()))?;
            Ok((recipe.image(staging.path())?, name, staging))
        });
        let (image, name, _staging) = staged.await?;
        let image = image.build(app).on_log(on_log).await.map_err(|error| match error {
            modal_client::Error::ImageBuild { .. } if has_commands => Error::new(error).context(
                "the set-up failed (if a step needs a file of yours, list it under `[setup]`, \
                     as in `inputs = [\"requirements.txt\"]`)",
            ),
            error => error.into(),
        })?;
        if let Err(error) = app.client().publish_image(&image, &name).await {
            on_log(&format!("warning: later runs will be slower to find this image: {error}\n"));
        }
        Ok(image)
    }
}

impl Claim {
    /// Whether `settings` and `tree` now ask for another set-up than it was made with. This blocks.
    pub fn lacks_setup(&self, settings: &Settings, tree: &Tree) -> bool {
        let mut settings = Settings { workdir: self.workdir.clone(), ..settings.clone() };
        // Neither is part of the digest, and either may take long to read.
        (settings.setup.dockerfile, settings.mounts) = Default::default();
        LeaseImage::new(&settings, Some(tree)).ok().is_none_or(|now| now.setup != self.setup)
    }
}

impl Lease {
    /// Saves its files as an image. The set-up that it was made with does not run on that again.
    pub async fn snapshot(&self) -> Result<Image> {
        let snapshot = self.sandbox.snapshot().timeout(CREATE_TIMEOUT).into_future();
        let image = noting("the snapshot", snapshot).await?;
        if let Some((id, setup)) = image.id().zip(self.claim.setup.as_deref()) {
            let name = published_name(id, setup, &self.claim.caches);
            self.runtime.app().client().publish_image(&image, &name).await.with_context(|| {
                format!("the snapshot is {id}, but the set-up would run on it again")
            })?;
        }
        Ok(image)
    }
}

impl Recipe {
    fn new(settings: &Settings, tree: Option<&Tree>) -> Result<Self> {
        let Settings { setup, mounts, workdir, .. } = settings;
        let tree = || tree.context("the tree was not scanned");
        let mut inputs = SentFiles::default();
        for input in &setup.inputs {
            let text = &input.text;
            let globs = GlobSet::new([glob(text)?, glob(&format!("{text}/**"))?])?;
            ensure!(
                inputs.add(tree()?, |name| name.starts_with(text) || globs.is_match(name))?,
                "{}: it matches no file that a sync sends; `modalbox sync-plan --files` lists those",
                input.complaint
            );
        }
        for cache in &mounts.caches {
            if let Ok(inside) = Path::new(&cache.text).strip_prefix(workdir) {
                ensure!(
                    !tree()?.files().any(|(name, _)| name.starts_with(inside)),
                    "{}: a sync sends files there; add it to `sync.exclude`",
                    cache.complaint
                );
            }
        }
        let dockerfile = setup.dockerfile.as_ref().map(|file| {
            Dockerfile::read(tree()?, file.text.as_ref()).context(file.complaint.clone())
        });
        Ok(Self {
            image: settings.image.clone(),
            dockerfile: dockerfile.transpose()?,
            setup: setup.clone(),
            inputs,
            workdir: workdir.clone(),
            caches: mounts.cache_paths(),
        })
    }

    /// The image's name, and the digest of the set-up alone. With `stage_in`, the files are also
    /// copied into that directory.
    fn digests(&self, stage_in: Option<&Path>) -> Result<(String, String)> {
        let inputs = self.inputs.digest(stage_in.map(|it| it.join(STAGED_INPUTS)).as_deref())?;
        let Setup { env, steps, .. } = &self.setup;
        let setup = digest(serde_json::json!([RECIPE_VERSION, self.workdir, env, steps, inputs]));
        let base = match &self.dockerfile {
            // No reference has a space.
            Some(dockerfile) => format!("dockerfile {}", dockerfile.digest(stage_in)?),
            None => self.image.clone(),
        };
        Ok((published_name(&base, &setup, &self.caches), setup))
    }

    fn image(&self, staged: &Path) -> Result<Image> {
        let mut image = match self.dockerfile {
            Some(_) => Dockerfile::staged(staged),
            None => base(&self.image),
        };
        let Setup { env, steps, .. } = &self.setup;
        image = without_entrypoint(image).envs_expanded(env.clone());
        let (inputs, workdir) = (staged.join(STAGED_INPUTS), self.workdir.clone());
        let copy: Step = Arc::new(move |image| image.copy_local_dir(&inputs, &workdir));
        let steps = steps.in_order((!self.inputs.is_empty()).then_some(copy));
        if !steps.is_empty() {
            image = steps.iter().fold(image.workdir(&self.workdir), |image, step| step(image));
        }
        if self.caches.is_empty() {
            return Ok(image);
        }
        // Modal mounts no volume on a directory that holds files.
        let caches = shlex::try_join(self.caches.iter().map(String::as_str))?;
        Ok(image.run(format!("rm -rf {caches}")))
    }
}

/// Whether the setting `image` names an image at Modal, such as a snapshot, and not one in a
/// registry.
pub(crate) fn is_image_id(name: &str) -> bool {
    name.starts_with("im-") && !name.contains(['/', ':'])
}

fn base(name: &str) -> Image {
    if is_image_id(name) { Image::from_id(name) } else { Image::from_registry(name) }
}

/// An entrypoint would take the keep-alive for its arguments.
fn without_entrypoint(image: Image) -> Image {
    image.entrypoint([""; 0])
}

fn published_name(base: &str, setup: &str, caches: &[String]) -> String {
    format!("modalbox-setup:{}", digest(serde_json::json!([base, setup, caches])))
}

/// 160 bits, so that no tree can be made to get another's.
pub(super) fn digest(value: serde_json::Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..20])
}
