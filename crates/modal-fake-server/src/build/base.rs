//! The images that `FROM` names.

use std::collections::HashSet;

use modal_proto::api::RegistryAuthType as Auth;
use parking_lot::Mutex;

use super::{Build, Engine, Image, Recipe};
use crate::{
    Images,
    executor::Tree,
    pull::{Login, pull},
};

/// The references that the server has said it stands in for.
#[derive(Debug, Default)]
pub(crate) struct Bases(Mutex<HashSet<String>>);

pub(super) async fn fetch(
    engine: &Engine,
    recipe: &Recipe,
    build: &Build,
    reference: &str,
) -> Result<Image, String> {
    check_credentials(recipe)?;
    match engine.images {
        Images::Host => {
            let notice =
                format!("the host's system directories stand in for the image {reference}");
            if engine.bases.0.lock().insert(reference.into()) {
                tracing::info!("{notice}");
            }
            build.log(format!("{notice}\n"));
            Ok(Image { tree: Tree { on_host: true, layers: Vec::new() }, ..Image::default() })
        }
        Images::Pull => {
            build.turn_slow();
            build.log(format!("=> FROM {reference}\n"));
            let image =
                pull(&engine.puller, reference, login(recipe)?, &|line| build.log(line)).await;
            image.map_err(|error| format!("cannot pull {reference}: {error:#}"))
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
