//! `prebake`, which builds a project's images, once or on a schedule.

use std::{
    convert::Infallible,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::time::MissedTickBehavior;

use super::{
    boxes::Location,
    connect::ConnectFlags,
    console::{note, print},
    exit::{self, usage},
    signals::Signals,
};
use crate::{
    devbox::{Engine, Project},
    files::blocking,
    waiting::noting,
};

/// Build the project's images from the latest commits, and publish them
///
/// Each image is published as `PROJECT-BOX`, from the names in `devboxes.toml`. A new box
/// uses the image that was built for its declaration. Only `prebake` runs the build steps
/// again for new commits, or for changed files that a Dockerfile copies.
///
/// One attempt at a build may take 30 minutes. Without --every, the command exits with 125 if
/// a build fails.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Prebake {
    /// The boxes to build [default: all]
    #[arg(value_name = "BOX")]
    boxes: Vec<String>,

    /// Keep running, and build again at this interval
    #[arg(long, value_name = "30m", value_parser = interval)]
    every: Option<Duration>,

    #[command(flatten)]
    location: Location,

    #[command(flatten)]
    target: ConnectFlags,
}

impl Prebake {
    pub async fn run(self) -> Result<ExitCode> {
        let signals = Signals::catch()?;
        let (_, connection, engine) = self.location.connect(&self.target).await?;
        for name in &self.boxes {
            engine.image_name(name).map_err(usage)?;
        }
        let Some(interval) = self.every else {
            signals.interruptible(prebake(&engine, &self.boxes, print)).await?;
            return Ok(ExitCode::SUCCESS);
        };
        let round = async || {
            // Read again, so that a schedule follows the file.
            let registry = Project::open(&self.location.project)?.registry()?;
            prebake(&Engine::new(connection.client.clone(), registry)?, &self.boxes, print).await
        };
        tokio::select! {
            _ = signals.wait() => Ok(ExitCode::SUCCESS),
            never = repeat(interval, round) => match never {},
        }
    }
}

/// Builds these boxes, or all, at once. One that fails does not stop the others.
pub(super) async fn prebake(
    engine: &Engine,
    boxes: &[String],
    report: fn(String) -> Result<()>,
) -> Result<()> {
    let mut names: Vec<_> = engine.registry().repos().map(|repo| repo.name()).collect();
    names.retain(|name| boxes.is_empty() || boxes.iter().any(|wanted| wanted == name));
    if names.is_empty() {
        note("there is no box to build; add one with `modalbox add SOURCE`");
    }
    let build = async |name: &&str| {
        let started = Instant::now();
        let image = noting(&format!("the image of box `{name}`"), engine.build(name))
            .await
            .inspect_err(|error| _ = exit::report(error))?;
        let (id, seconds) = (image.id().unwrap_or_default(), started.elapsed().as_secs_f32());
        let line = format!("{name}\t{}\t{id}\t{seconds:.1}s", engine.image_name(name)?);
        // A full stdout must hold up neither the other builds nor a signal.
        blocking(move || report(line)).await
    };
    let failed = join_all(names.iter().map(build)).await.into_iter().filter(Result::is_err).count();
    ensure!(failed == 0, "{failed} of {} boxes failed", names.len());
    Ok(())
}

/// Runs `round` now and then at each interval. A failure is reported, and the next round comes.
pub(super) async fn repeat(interval: Duration, round: impl AsyncFn() -> Result<()>) -> Infallible {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if let Err(error) = round().await {
            exit::report(&error);
        }
    }
}

pub(super) fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let range = Duration::from_secs(1)..=Duration::from_hours(24 * 365);
    ensure!(range.contains(&interval), "it is not from a second to a year");
    Ok(interval)
}
