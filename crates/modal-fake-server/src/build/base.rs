//! The images that `FROM` names.

use modal_proto::api::RegistryAuthType as Auth;

use super::{Image, Recipe, stages::Builder};
use crate::{
    Images,
    pull::{Login, pull},
};

impl Builder<'_> {
    /// An earlier layer, or an image from a registry.
    pub async fn base_image(&self, reference: &str) -> Result<Image, String> {
        let Self { engine, recipe, build, .. } = self;
        if let Some((_, parent)) = recipe.parents.iter().find(|(tag, _)| tag == reference) {
            return Ok(Image::clone(parent));
        }
        match reference {
            "" => return Err("an image's name is empty; is its ARG before the first FROM?".into()),
            "scratch" => return Ok(Image::default()),
            _ => check_credentials(recipe)?,
        }
        match engine.images {
            Images::Host => self.stand_in(reference).await,
            Images::Pull => {
                build.turn_slow();
                build.log(format!("=> FROM {reference}\n"));
                let image =
                    pull(&engine.puller, reference, login(recipe)?, &|line| build.log(line)).await;
                image.map_err(|error| format!("cannot pull {reference}: {error:#}"))
            }
        }
    }
}

fn check_credentials(recipe: &Recipe) -> Result<(), String> {
    let (kind, credentials) = &recipe.registry;
    let needed: &[&str] = match kind {
        Auth::Unspecified | Auth::Public => &[],
        Auth::Aws if credentials.contains_key("AWS_ROLE_ARN") => &["AWS_REGION"],
        Auth::Aws => &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"],
        Auth::Gcp => &["SERVICE_ACCOUNT_JSON"],
        Auth::StaticCreds => &["REGISTRY_USERNAME", "REGISTRY_PASSWORD"],
    };
    match needed.iter().find(|&&key| !credentials.contains_key(key)) {
        Some(key) => Err(format!("the registry's Secret has no {key}")),
        None => Ok(()),
    }
}

fn login(recipe: &Recipe) -> Result<Option<Login>, String> {
    let (kind, credentials) = &recipe.registry;
    let value = |key: &str| credentials.get(key).cloned().unwrap_or_default();
    match kind {
        Auth::Unspecified | Auth::Public => Ok(None),
        Auth::StaticCreds => Ok(Some((value("REGISTRY_USERNAME"), value("REGISTRY_PASSWORD")))),
        Auth::Gcp => Ok(Some(("_json_key".into(), value("SERVICE_ACCOUNT_JSON")))),
        Auth::Aws => {
            Err("modal-fake-server does not log in to AWS; pull with REGISTRY_USERNAME=AWS \
            and the output of `aws ecr get-login-password` as REGISTRY_PASSWORD"
                .into())
        }
    }
}
