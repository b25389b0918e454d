//! The application at the admin URL, and the JSON that it shows.
//!
//! The code that runs in the browser is in `web`, and needs no build step. The routes under
//! `/dashboard` serve only that code, and may change with any release.

mod apps;
mod assets;
mod builds;
mod functions;
mod listing;
mod sandboxes;
mod timeline;
mod volumes;

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use serde::Serialize;

use crate::{cloud::Cloud, error::BadRequest};

/// About how much of the end of a log is shown.
const LOG_BYTES: u64 = 32 << 10;

type Shared = State<Arc<Cloud>>;
type Reply<T> = Result<Json<T>, BadRequest>;

/// What every page shows of the server.
#[derive(Serialize)]
struct Summary {
    url: String,
    now_secs: f64,
    has_manual_clock: bool,
    /// How many calls have arrived, and how many of those the journal has.
    calls: u64,
    kept_calls: usize,
    sandboxes: usize,
    running_sandboxes: usize,
    function_calls: u64,
    kept_function_calls: usize,
}

pub(crate) fn routes() -> Router<Arc<Cloud>> {
    let data = Router::new()
        .route("/summary", get(summary))
        .route("/apps", get(apps::list))
        .route("/apps/{id}", get(apps::one))
        .route("/apps/{id}/log", get(apps::log))
        .route("/sandboxes", get(sandboxes::list))
        .route("/sandboxes/{id}", get(sandboxes::one))
        .route("/sandboxes/{id}/commands", get(sandboxes::commands))
        .route("/functions", get(functions::list))
        .route("/functions/{id}", get(functions::one))
        .route("/calls", get(functions::calls))
        .route("/calls/{id}", get(functions::call))
        .route("/builds", get(builds::list))
        .route("/builds/{id}", get(builds::one))
        .route("/volumes", get(volumes::list))
        .route("/volumes/{id}", get(volumes::one))
        .route("/volumes/{id}/files", get(volumes::files))
        .route("/timeline", get(timeline::list));
    Router::new()
        .route("/", get(assets::page))
        .route("/assets/{*name}", get(assets::file))
        .nest("/dashboard", data)
}

async fn summary(cloud: Shared) -> Json<Summary> {
    let (calls, kept_calls) = cloud.journal.counts();
    let model = cloud.model();
    Json(Summary {
        url: cloud.url.clone(),
        now_secs: cloud.clock.now().as_secs_f64(),
        has_manual_clock: cloud.settings.has_manual_clock,
        calls,
        kept_calls,
        sandboxes: model.sandboxes.all().len(),
        running_sandboxes: model.sandboxes.running().count(),
        function_calls: model.functions.call_records().back().map_or(0, |call| call.serial),
        kept_function_calls: model.functions.call_records().len(),
    })
}
