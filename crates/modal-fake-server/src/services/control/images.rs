//! Images.
//!
//! - The end of a failed build's log comes after its result (SDK).
//! - Deleting an image that was deleted before succeeds (Users).
//! - Deleting an image spares its parent (Tests).

use futures_util::{StreamExt, stream};
use modal_proto::api::{self, DeploymentNamespace, generic_result::GenericStatus};
use tonic::Status;

use super::workspace::BUILDER_VERSION;
use crate::{
    build::{Build, Outcome},
    grpc::{Call, Method, Payload, Replies},
    ids,
    image::Config,
    model::{Model, check},
    services::{Reply, hold_time},
};

impl Payload for api::ImageJoinStreamingResponse {}

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("ImageDelete", delete).once(),
        Method::reads("ImageFromId", from_id),
        Method::reads("ImageGetByTag", by_tag),
        Method::writes("ImageGetOrCreate", get_or_create).once(),
        Method::streams("ImageJoinStreaming", join),
        Method::writes("ImagePublish", publish),
    ]
}

async fn get_or_create(
    call: Call,
    request: api::ImageGetOrCreateRequest,
) -> Reply<api::ImageGetOrCreateResponse> {
    let (known, (image_id, build)) = {
        let (mut workspace, now) = (call.cloud.workspace(), call.cloud.clock.now());
        let is_stock = request.namespace() == DeploymentNamespace::Global;
        let recipe = workspace.recipe(request.image.unwrap_or_default(), is_stock, now)?;
        let digest = recipe.digest(&workspace.model.live_app(&request.app_id)?.environment);
        let cached = workspace
            .cached_build(&digest)
            .filter(|_| !request.force_build && !request.ignore_cache);
        let known = cached.as_ref().and_then(|(_, build)| build.outcome());
        let start = || {
            let (scheduler, function_id) =
                (call.cloud.scheduler.clone(), request.build_function_id);
            let build = match recipe.image.build_function.clone() {
                Some(api::BuildFunction { input, .. }) => Build::spawn(|build| {
                    scheduler.run_function(function_id, input.unwrap_or_default(), build)
                }),
                None => Build::start(call.cloud.engine.clone(), recipe),
            };
            (workspace.add_build(digest, build.clone()), build)
        };
        (known, cached.unwrap_or_else(start))
    };
    let outcome = if known.is_some() { known } else { build.quick_outcome().await };
    Ok(api::ImageGetOrCreateResponse {
        image_id,
        result: result(&outcome),
        metadata: metadata(&outcome),
    })
}

async fn join(
    call: Call,
    request: api::ImageJoinStreamingRequest,
) -> Reply<Replies<api::ImageJoinStreamingResponse>> {
    let build = call.cloud.workspace().build(&request.image_id, call.cloud.clock.now())?;
    let seen = Some(request.last_entry_id.parse().unwrap_or(0));
    let batches = stream::unfold((build, seen), async |(build, seen)| {
        let (lines, seen, outcome) = build.news(seen?).await;
        let file_descriptor = api::FileDescriptor::Stdout.into();
        let batch = api::ImageJoinStreamingResponse {
            task_logs: lines
                .into_iter()
                .map(|data| api::TaskLogs { data, file_descriptor, ..Default::default() })
                .collect(),
            entry_id: seen.to_string(),
            ..Default::default()
        };
        let has_failed = matches!(outcome, Some(Err(_)));
        // Python reads no logs from a message that has a result.
        let last = outcome.is_some().then(|| api::ImageJoinStreamingResponse {
            result: result(&outcome),
            metadata: metadata(&outcome),
            eof: !has_failed,
            ..Default::default()
        });
        let seen = last.is_none().then_some(seen);
        let mut replies: Vec<_> = [batch].into_iter().chain(last).collect();
        // On Modal, the end of a failed build's log can follow its result.
        if has_failed {
            replies.reverse();
        }
        Some((stream::iter(replies).map(Ok), (build, seen)))
    });
    Ok(batches
        .take_until(tokio::time::sleep(hold_time(request.timeout.max(1.0))))
        .flatten()
        .boxed())
}

async fn from_id(call: Call, request: api::ImageFromIdRequest) -> Reply<api::ImageFromIdResponse> {
    let outcome =
        call.cloud.workspace().build(&request.image_id, call.cloud.clock.now())?.outcome();
    Ok(api::ImageFromIdResponse { image_id: request.image_id, metadata: metadata(&outcome) })
}

async fn delete(call: Call, request: api::ImageDeleteRequest) -> Reply<()> {
    call.cloud.workspace().delete_image(&request.image_id)
}

async fn publish(
    call: Call,
    request: api::ImagePublishRequest,
) -> Reply<api::ImagePublishResponse> {
    call.cloud.workspace().image(&request.image_id, call.cloud.clock.now())?;
    let mut model = call.cloud.model();
    let key = published_name(&model, &request.environment_name, &request.tag)?;
    model.images.published.insert(key, request.image_id.clone());
    Ok(api::ImagePublishResponse { image_id: request.image_id, revision_id: ids::new("ir") })
}

async fn by_tag(
    call: Call,
    request: api::ImageGetByTagRequest,
) -> Reply<api::ImageGetByTagResponse> {
    let model = call.cloud.model();
    let found = model.images.published.get(&published_name(
        &model,
        &request.environment_name,
        &request.tag,
    )?);
    let found = found.filter(|id| model.images.exists(id, call.cloud.clock.now()));
    let image_id =
        found.ok_or_else(|| Status::not_found(format!("Image '{}' not found", request.tag)))?;
    Ok(api::ImageGetByTagResponse { image_id: image_id.clone() })
}

/// The environment and the `name:tag` that `[environment/]name[:tag]` stands for.
fn published_name(model: &Model, environment: &str, tag: &str) -> Reply<(String, String)> {
    let (environment, rest) = tag.split_once('/').unwrap_or((environment, tag));
    let (name, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    check::name("Image", name).and(check::name("Image tag", tag))?;
    Ok((model.environment(environment)?, format!("{name}:{tag}")))
}

fn result(outcome: &Option<Outcome>) -> Option<api::GenericResult> {
    let (status, exception) = match outcome.as_ref()? {
        Ok(_) => (GenericStatus::Success, String::new()),
        Err(cause) => (GenericStatus::Failure, cause.clone()),
    };
    Some(api::GenericResult { status: status.into(), exception, ..Default::default() })
}

fn metadata(outcome: &Option<Outcome>) -> Option<api::ImageMetadata> {
    Some(describe(&outcome.as_ref()?.as_ref().ok()?.config))
}

pub(super) fn describe(config: &Config) -> api::ImageMetadata {
    api::ImageMetadata {
        workdir: Some(config.workdir().into()),
        image_builder_version: Some(BUILDER_VERSION.into()),
        entrypoint: config.entrypoint.clone(),
        cmd: config.cmd.clone(),
        ..Default::default()
    }
}
