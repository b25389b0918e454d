//! What harnesses and test suites use: the pool, a shell session, calls, collections, schedules,
//! pytest and the dashboard.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::{
    sample::Sample,
    target::Target::Within,
    work::{APP, GREETING, timed},
};
use futures_util::{TryStreamExt, future::try_join_all};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Case, Trial, at_two_sizes, launch};
use crate::{
    harness::{peer, run},
    server::Server,
};

/// The period in `ticks.py`.
const TICK_SECS: u64 = 30;

cases! {
    "pool", "A pool of 50 with 4 tasks each, per place", 50, pool;
    "session-commands", "50 commands in a shell session, per command", 50, session_commands;
    "session-lines", "50,000 lines of one command in a session, per 1,000", 50, session_lines;
    "calls", "100 calls to a Function at once, per call", 100, calls;
    "queue", "Put 500 items in a Queue and go through them, per item", 500, queue;
    "dict", "Put 1,000 entries in a Dict and go through them, per entry", 1000, dict;
    "schedule", "Move the clock past 24 scheduled runs, per run", 24, schedule;
    "dashboard", "The dashboard's lists with 1,000 sandboxes, per 1,000", 1, dashboard;
    "pytest", "20 tests that start clean, per test", 20, pytest;
}

fn pool(trial: &Trial<'_>) -> Result<Sample> {
    let (runtime, tasks) = (trial.server.runtime()?, 4 * trial.size);
    trial.harness.timed(async {
        let (pool, mut count) = (runtime.pool(trial.size).build()?, 0);
        let mut results =
            pool.run(0..tasks, async |sandbox, _| sandbox.command("greet").output().await);
        while let Some(done) = results.next().await {
            ensure!(done.result?.stdout == GREETING);
            count += 1;
        }
        ensure!(count == tasks);
        Ok(runtime.close().await?)
    })
}

/// Each command leaves a variable behind, so the session's state grows.
fn session_commands(trial: &Trial<'_>) -> Result<Sample> {
    trial.in_sandbox(async |sandbox| {
        let mut shell = sandbox.shell().await?;
        let all = async {
            for number in 0..trial.size {
                let script = format!("export V{number}={number}; echo $V{number}");
                let output = shell.script(script).output().await?;
                ensure!(output.stdout.text().trim().parse() == Ok(number));
            }
            Ok(())
        };
        timed(all).await
    })
}

fn session_lines(trial: &Trial<'_>) -> Result<Sample> {
    let count = trial.size * 1000;
    trial.in_sandbox(async |sandbox| {
        let mut shell = sandbox.shell().await?;
        let read = async {
            let output = shell.script(format!("seq {count}")).output().await?;
            ensure!(output.stdout.text().lines().count() == count);
            Ok(())
        };
        timed(read).await
    })
}

fn calls(trial: &Trial<'_>) -> Result<Sample> {
    let server = Server::start(trial.harness)?;
    server.deploy(&json!({"app": APP, "name": "echo", "echo": true}))?;
    let echo = server.client()?.function(APP, "echo");
    let call = async |number: usize| {
        ensure!(echo.call::<([usize; 1], IgnoredAny)>((number,)).await?.0 == [number]);
        Ok(())
    };
    trial.harness.timed(async { try_join_all((0..trial.size).map(&call)).await.map(drop) })
}

fn queue(trial: &Trial<'_>) -> Result<Sample> {
    let queue = trial.server.client()?.queue(APP).create_if_missing();
    trial.harness.block_on(async { Ok(queue.clear().await?) })?;
    trial.harness.timed(async {
        queue.put_many(0..trial.size).await?;
        let items: Vec<usize> = queue.iterate::<usize>(Duration::ZERO).try_collect().await?;
        ensure!(items.into_iter().eq(0..trial.size));
        Ok(())
    })
}

fn dict(trial: &Trial<'_>) -> Result<Sample> {
    let dict = trial.server.client()?.dict(APP).create_if_missing();
    trial.harness.block_on(async { Ok(dict.clear().await?) })?;
    trial.harness.timed(async {
        dict.update((0..trial.size).map(|number| (format!("key {number}"), number))).await?;
        let items: Vec<_> = dict.items::<String, usize>().try_collect().await?;
        ensure!(items.len() == trial.size);
        Ok(())
    })
}

/// The first run starts the container, and is not timed.
fn schedule(trial: &Trial<'_>) -> Result<Sample> {
    let server = Server::start(trial.harness)?;
    run(server.aim(trial.harness.python()).args(["-m", "modal", "deploy"]).arg(peer("ticks.py")))?;
    server.advance_clock(Duration::from_secs(TICK_SECS))?;
    let started = Instant::now();
    server.advance_clock(Duration::from_secs(TICK_SECS * trial.size as u64))?;
    let sample = Sample::wall(started.elapsed());
    let ticks = server.client()?.queue("ticks");
    let count = trial.harness.block_on(async { Ok(ticks.len().await?) })?;
    ensure!(count > trial.size, "only {count} runs");
    Ok(sample)
}

/// The requests of the pages that list the most, with and without a search.
fn dashboard(trial: &Trial<'_>) -> Result<Sample> {
    let (server, count) = (Server::start(trial.harness)?, trial.size * 1000);
    let sandboxes = trial.harness.block_on(launch(&server.runtime()?, count))?;
    let search = format!("sandboxes?q={}", sandboxes.first().context("no sandbox")?.id());
    let total = |page: &str| -> Result<Value> {
        Ok(server.get::<Value>(&format!("dashboard/{page}"))?["total"].take())
    };
    let started = Instant::now();
    ensure!(total("sandboxes")? == count && total(&search)? == 1);
    ensure!(total("apps")? == 1 && total("timeline?q=SandboxCreate")? != 0);
    Ok(Sample::wall(started.elapsed()))
}

/// The time is pytest's own figure, which leaves out Python's start.
fn pytest(trial: &Trial<'_>) -> Result<Sample> {
    let mut pytest = trial.server.aim(trial.harness.pytest());
    pytest.args(["-q", "-p", "modal_fake_server.plugin", "-p", "no:cacheprovider"]);
    let (_, report) = run(pytest.arg(peer("suite.py")).env("TESTS", trial.size.to_string()))?;
    let passed = format!("{} passed in ", trial.size);
    let seconds = report.split_once(&passed).and_then(|(_, rest)| rest.split('s').next());
    Ok(Sample::wall(Duration::from_secs_f64(seconds.context(report.clone())?.parse()?)))
}
