//! Functions on the fake, called from Modal's Python SDK.

use std::time::Duration;

use anyhow::{Context, Result};
use bench::{
    sample::{
        Metric::{CpuMs, FakeCpuMs, FakeCpuPercent, FakeGrowthMib, FakeMib},
        Sample, Side,
    },
    target::Target::{AtMost, Within},
};

use super::Case;
use crate::{
    harness::{Harness, peer, run},
    server::Server,
};

const CALLS: usize = 100_000;
/// How long the results of spawned calls are kept.
const RETENTION: Duration = Duration::from_hours(7 * 24);

pub const CASES: &[Case] = &[
    Case {
        name: "function/first-remote",
        title: "The first remote on a built image, beside Python importing the entrypoint",
        targets: &[Within(1.5, "import")],
        run: first_remote,
    },
    Case {
        name: "function/map",
        title: "A map of small inputs: the cost of each",
        targets: &[AtMost(FakeCpuPercent, 10.0), Within(1.5, "1000")],
        run: map,
    },
    Case {
        name: "function/finished",
        title: "100,000 finished calls, and as many again once those have expired",
        targets: &[AtMost(FakeMib, 200.0), AtMost(FakeGrowthMib, 20.0)],
        run: finished,
    },
];

fn work(harness: &Harness, server: &Server<'_>, name: &str, size: usize) -> Result<Sample> {
    let mut python = server.aim(harness.python());
    let (_, figures) = run(python.arg(peer("functions.py")).args([name, &size.to_string()]))?;
    Ok(serde_json::from_str(&figures)?)
}

fn first_remote(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    harness.in_turns(&["fake", "import"], |&side| match side {
        "fake" => work(harness, &server, "remote", 1),
        _ => {
            let mut python = server.aim(harness.python());
            Ok(run(python.args(["-c", "import modal._container_entrypoint"]))?.0)
        }
    })
}

fn map(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    harness.in_turns(&[10_000, 1000], |&count| {
        let (sample, _) = server.watch(|| work(harness, &server, "map", count))?;
        let (fake, others) = sample.get(FakeCpuMs).zip(sample.get(CpuMs)).context("no CPU time")?;
        Ok(sample.with(FakeCpuPercent, 100.0 * fake / (fake + others)).per(count as f64))
    })
}

/// An allocator keeps freed memory for later, so what shows that it was freed is its reuse.
fn finished(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let fill = |name| {
        let before = server.resident_mib()?;
        let sample = work(harness, &server, "spawn", CALLS)?.per(CALLS as f64);
        let after = server.resident_mib()?;
        anyhow::Ok(Side::new(
            name,
            vec![sample.with(FakeMib, after).with(FakeGrowthMib, after - before)],
        ))
    };
    let first = fill("first")?;
    server.advance_clock(RETENTION)?;
    Ok(vec![fill("again")?, first])
}
