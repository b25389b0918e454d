//! What the fake itself costs a test.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Result, ensure};
use bench::{
    sample::{Metric::WallMs, Sample, Side},
    target::Target::{AtMost, Within},
    work::{self, APP},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use modal_client::{Client, Container, OwnedSandbox, Runtime, SandboxOptions};
use modal_fake_server::FakeModal;

use super::Case;
use crate::{
    harness::{Harness, built, program, run},
    server::Server,
};

const REPEATS: u16 = 50;

pub const CASES: &[Case] = &[
    Case {
        name: "fake/start",
        title: "Start within a fresh process, and answer a call",
        targets: &[AtMost(WallMs, 5.0)],
        run: |harness| {
            harness.in_turns(&["fake"], |_| {
                Ok(serde_json::from_str(&run(built("bench")?.arg("--start-fake"))?.1)?)
            })
        },
    },
    Case {
        name: "fake/sandbox",
        title: "Create a real sandbox, run true, destroy it",
        targets: &[Within(2.0, "bwrap")],
        run: sandbox,
    },
    Case {
        name: "fake/exec",
        title: "Run true in a real sandbox",
        targets: &[Within(4.0, "spawn")],
        run: exec,
    },
    Case {
        name: "fake/live",
        title: "Keep many real sandboxes alive: the cost of each",
        targets: &[Within(1.5, "100")],
        run: |harness| live(harness, &[]),
    },
    Case {
        name: "fake/live-tunnels",
        title: "Keep many real sandboxes alive, each with a tunnel: the cost of each",
        targets: &[Within(1.5, "100")],
        run: |harness| live(harness, &[8080]),
    },
    Case {
        name: "fake/list",
        title: "List many sandboxes: the cost of each",
        targets: &[Within(1.5, "100")],
        run: list,
    },
];

#[tokio::main(flavor = "current_thread")]
pub async fn start_once() -> Result<()> {
    let started = Instant::now();
    let fake = FakeModal::start().await?;
    Client::from_vars(fake.vars())?.app(APP).create_if_missing().id().await?;
    work::print(Sample::wall(started.elapsed()))
}

fn mean_of_repeats(mut work: impl FnMut() -> Result<()>) -> Result<Sample> {
    let started = Instant::now();
    (0..REPEATS).try_for_each(|_| work())?;
    Ok(Sample::wall(started.elapsed()).per(REPEATS.into()))
}

async fn run_true(sandbox: &Container) -> Result<()> {
    ensure!(sandbox.command("true").output().await?.success());
    Ok(())
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn sandbox(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let (runtime, mut bwrap) = (server.runtime()?, bwrap());
    let life = async || {
        let sandbox = runtime.launch().await?;
        run_true(&sandbox).await?;
        Ok(sandbox.destroy().await.map(drop)?)
    };
    harness.in_turns(&["fake", "bwrap"], |&side| match side {
        "fake" => mean_of_repeats(|| harness.block_on(life())),
        _ => mean_of_repeats(|| succeed(&mut bwrap)),
    })
}

/// The fake's namespaces and overlays, but with the changes in memory and not on disk.
fn bwrap() -> Command {
    let mut command = program("bwrap");
    command.args(["--unshare-user", "--unshare-pid", "--unshare-uts", "--unshare-ipc"]);
    command.arg("--unshare-net");
    for path in ["/usr", "/etc", "/opt", "/var/lib/dpkg", "/bin", "/sbin", "/lib", "/lib64"] {
        if let Ok(target) = fs::read_link(path) {
            command.arg("--symlink").arg(target).arg(path);
        } else if Path::new(path).exists() {
            command.args(["--overlay-src", path, "--tmp-overlay", path]);
        }
    }
    command.args(["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys", "/bin/true"]);
    command
}

fn exec(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let sandbox = harness.block_on(async { Ok(server.runtime()?.launch().await?) })?;
    harness.in_turns(&["fake", "spawn"], |&side| match side {
        "fake" => mean_of_repeats(|| harness.block_on(run_true(&sandbox))),
        _ => mean_of_repeats(|| succeed(&mut program("/bin/true"))),
    })
}

pub async fn launch(runtime: &Runtime, count: usize) -> Result<Vec<OwnedSandbox>> {
    Ok(runtime.launch_many((0..count).map(|_| runtime.launch()), 64).try_collect().await?)
}

fn live(harness: &Harness, ports: &[u16]) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let runtime = server.runtime()?;
    harness.in_turns(&[1000, 100], |&count| {
        let started = Instant::now();
        harness.block_on(async {
            let open = |options| ports.iter().copied().fold(options, SandboxOptions::port);
            let launches = (0..count).map(|_| runtime.launch().configure(open));
            let sandboxes: Vec<_> = runtime.launch_many(launches, 64).try_collect().await?;
            // A sandbox gets its namespaces with its first command.
            let all = stream::iter(&sandboxes).map(Ok);
            all.try_for_each_concurrent(8, |sandbox| run_true(sandbox)).await?;
            ensure!(runtime.sweep().await? == count);
            Ok(())
        })?;
        Ok(Sample::wall(started.elapsed()).per(count as f64))
    })
}

fn list(harness: &Harness) -> Result<Vec<Side>> {
    let fill = |count| {
        let server = Server::start(harness)?;
        let runtime = server.runtime()?;
        harness.block_on(launch(&runtime, count))?;
        anyhow::Ok((server, runtime))
    };
    let (many, few) = (fill(10_000)?, fill(100)?);
    harness.in_turns(&[10_000, 100], |&count| {
        let (_, runtime) = if count == 100 { &few } else { &many };
        let sample = harness.timed(async {
            ensure!(runtime.app().sandboxes().all().await?.len() == count);
            Ok(())
        });
        Ok(sample?.per(count as f64))
    })
}
