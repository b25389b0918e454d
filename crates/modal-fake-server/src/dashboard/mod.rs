//! The page at the admin URL, and what it shows.

use std::io;

use axum::response::{Html, IntoResponse};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use serde::Serialize;

use crate::{
    Call, Error, FaultReport, SandboxView, cloud::Cloud, ids, output::Spool, round_trips,
    runner::Exec, view::view,
};

const MAX_RUNNING: usize = 100;
const MAX_ENDED: usize = 10;
const MAX_CALLS: usize = 100;
const MAX_COMMANDS: usize = 20;
const MAX_OUTPUT_BYTES: u64 = 4096;

#[derive(Serialize)]
pub(crate) struct Overview {
    now_secs: f64,
    running: usize,
    created: usize,
    /// The running sandboxes and then the ended ones, each newest first.
    sandboxes: Vec<SandboxView>,
    faults: Vec<FaultReport>,
    chaos: Vec<FaultReport>,
    round_trips: usize,
    calls: Vec<Call>,
}

#[derive(Serialize)]
pub(crate) struct CommandView {
    /// The container whose main process it is, if it is one.
    main_of: Option<String>,
    argv: Vec<String>,
    /// The exit status as a shell reports it. `None` while it runs.
    exit: Option<i32>,
    stdout: Tail,
    stderr: Tail,
}

#[derive(Serialize)]
struct Tail {
    text: String,
    /// The bytes before the text.
    skipped: u64,
}

/// The page, as one file. Only its own script and style can run.
pub(crate) async fn page() -> impl IntoResponse {
    let nonce = ids::secret();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let headers = [
        (CONTENT_SECURITY_POLICY, policy),
        (REFERRER_POLICY, "no-referrer".into()),
        (CACHE_CONTROL, "no-store".into()),
    ];
    let html = format!(
        include_str!("page.html"),
        nonce = nonce,
        style = include_str!("page.css"),
        script = include_str!("page.js"),
    );
    (headers, Html(html))
}

pub(crate) fn overview(cloud: &Cloud) -> Overview {
    let calls = cloud.journal.calls(|_| true, MAX_CALLS);
    let (faults, chaos) = (cloud.faults.reports(), cloud.faults.chaos_that_fired());
    let (model, now) = (cloud.model(), cloud.clock.now());
    let newest = |with_ended| model.sandboxes.before(usize::MAX, with_ended).map(|(_, it)| it);
    let ended = newest(true).filter(|sandbox| sandbox.end.is_some()).take(MAX_ENDED);
    Overview {
        now_secs: now.as_secs_f64(),
        running: model.sandboxes.running().count(),
        created: model.sandboxes.all().len(),
        sandboxes: newest(false)
            .take(MAX_RUNNING)
            .chain(ended)
            .filter_map(|it| view(cloud, it))
            .collect(),
        faults,
        chaos,
        round_trips: round_trips(&calls),
        calls,
    }
}

/// The newest commands first, and then the main processes.
pub(crate) fn commands(cloud: &Cloud, sandbox_id: &str) -> Result<Vec<CommandView>, Error> {
    let task = cloud.sandbox_task(sandbox_id)?;
    let execs = task.execs().into_iter().rev().take(MAX_COMMANDS).map(|exec| (None, exec));
    let mains = task.guests().into_iter().map(|it| (Some(it.name.clone()), it.entrypoint.clone()));
    let views = execs.chain(mains).map(|(main_of, exec)| command(main_of, &exec));
    views
        .collect::<io::Result<_>>()
        .map_err(|it| Error::Invalid(format!("cannot read output: {it}")))
}

fn command(main_of: Option<String>, exec: &Exec) -> io::Result<CommandView> {
    Ok(CommandView {
        main_of,
        argv: exec.argv.clone(),
        exit: exec.end.get().map(|end| end.exit.code()),
        stdout: tail(&exec.stdout)?,
        stderr: tail(&exec.stderr)?,
    })
}

fn tail(spool: &Spool) -> io::Result<Tail> {
    let end = spool.len();
    let bytes = spool.copy(end.saturating_sub(MAX_OUTPUT_BYTES)..end)?;
    Ok(Tail { skipped: end - bytes.len() as u64, text: String::from_utf8_lossy(&bytes).into() })
}
