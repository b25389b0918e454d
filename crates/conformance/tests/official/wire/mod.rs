//! Runs each scenario through Python 1.7.1 and through our client, and compares what they send.
//!
//! Both clients run on one fake, on each backend. The requests come from its journal:
//!
//! | In the journal | Compared as |
//! |---|---|
//! | an id | its kind and the order of its first use, so the wrong object shows |
//! | a secret or a variable's value | a keyed hash |
//! | a payload | its length |
//! | a field that our `.proto` files lack | its number |
//! | the order of calls, repeats and headers | not compared |
//!
//! Four features are not compared. Python has no counterpart to `private_network`, `Files::fetch`
//! or the Docker helpers. It also refuses `with_batching` on the scripted Functions that the
//! scenarios call.

mod allowed;
mod collections;
mod compare;
mod functions;
mod images;
mod network;
mod sandboxes;
mod stage;

use std::{collections::BTreeSet, fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use compare::{Requests, differences};
use modal_fake_server::{Commands, FakeModal};
use serde_json::json;
use stage::{Scenario, Stage};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout},
    time::timeout,
};
use walkdir::WalkDir;

use crate::{installed, isolated, scripts};

/// Every scenario runs under each. Images are planned apart from the backend, so the newer image
/// builder needs no run of its own.
const V2: &[(&str, &str)] = &[("MODAL_SANDBOX_V2", "1")];
const V1: &[(&str, &str)] =
    &[("MODAL_SANDBOX_V2", "0"), ("MODAL_IMAGE_BUILDER_VERSION", "2026.10")];
const HUNG: Duration = Duration::from_secs(120);

#[tokio::test]
#[ignore = "needs Modal's SDK; run `cargo xtask test`"]
async fn same_requests_as_python() -> Result<()> {
    let (v2, v1) = tokio::try_join!(compare_all("V2", V2), compare_all("V1", V1))?;
    let mut problems = allowed::check(&(&v2.differences | &v1.differences))?;
    let uncovered = &sendable_methods()? - &(&v2.compared | &v1.compared);
    problems.extend(uncovered.iter().map(|name| format!("no scenario compares {name}")));
    ensure!(problems.is_empty(), "\n{}", problems.join("\n"));
    Ok(())
}

#[derive(Default)]
struct Findings {
    /// Each starts with its backend and its scenario.
    differences: BTreeSet<String>,
    /// The methods that both sent in one scenario.
    compared: BTreeSet<String>,
}

async fn compare_all(label: &str, settings: &[(&str, &str)]) -> Result<Findings> {
    let scenarios = || {
        [
            sandboxes::SCENARIOS,
            network::SCENARIOS,
            functions::SCENARIOS,
            collections::SCENARIOS,
            images::SCENARIOS,
            images::RECIPES,
        ]
        .into_iter()
        .flatten()
    };
    let mut python = Python::start()?;
    let names: BTreeSet<String> = serde_json::from_str(&python.reply().await?)?;
    assert_eq!(names, scenarios().map(|scenario| scenario.name.into()).collect());

    let local = stage::local_files()?;
    let mut findings = Findings::default();
    for scenario @ Scenario { name, .. } in scenarios() {
        let both = timeout(HUNG, run_both(scenario, &mut python, settings, local.path())).await;
        let (theirs, ours) = both?.with_context(|| format!("{label} {name} failed"))?;
        let lines = differences(&theirs, &ours).into_iter();
        findings.differences.extend(lines.map(|line| format!("{label} {name}: {line}")));
        let shared = &theirs.methods() & &ours.methods();
        findings.compared.extend(shared.iter().map(|method| method.to_lowercase()));
    }
    Ok(findings)
}

/// Both use one server, because it hashes hidden values under a key of its own.
async fn run_both(
    scenario: &Scenario,
    python: &mut Python,
    settings: &[(&str, &str)],
    local: &Path,
) -> Result<(Requests, Requests)> {
    let mut builder = FakeModal::builder().environment("other");
    if images::RECIPES.iter().any(|recipe| recipe.name == scenario.name) {
        builder = builder.commands(Commands::ScriptedOnly);
    }
    let fake = builder.start().await?;
    let mut vars = fake.vars();
    vars.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
    let sent = || {
        // A call has no request yet if it was dropped, or is still on its way.
        let arrived = fake.journal().into_iter().filter(|call| !call.request.is_null());
        Requests::new(arrived.map(|call| (call.method, call.request)))
    };

    functions::prepare(&fake, scenario.name)?;
    python.run(json!({"name": scenario.name, "vars": vars, "local": local})).await?;
    let theirs = sent();
    fake.reset().await?;
    functions::prepare(&fake, scenario.name)?;
    let stage = Stage::new(&vars, local).await?;
    (scenario.run)(&stage).await?;
    stage.client.close().await?;
    Ok((theirs, sent()))
}

/// In lower case, without underscores. The client names every method that it calls in `rpc!`.
fn sendable_methods() -> Result<BTreeSet<String>> {
    let mut methods = BTreeSet::new();
    for entry in WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../modal-client/src")) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("transport/rpc.rs") {
            let source = fs::read_to_string(path)?;
            let names = source.split("rpc!(").skip(1).filter_map(|rest| rest.split(')').next());
            methods.extend(names.map(|name| name.trim_start_matches("router.").replace('_', "")));
        }
    }
    ensure!(methods.contains("taskexecstart"), "the client no longer names its methods in rpc!");
    Ok(methods)
}

/// `scenarios.py`, which takes one order a line.
struct Python {
    orders: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
    _killed_on_drop: Child,
}

impl Python {
    fn start() -> Result<Self> {
        let mut command = isolated(installed("python-1.7.1")?.join("bin/python"));
        command.arg(scripts("wire/scenarios.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        Ok(Self {
            orders: child.stdin.take().context("no stdin")?,
            replies: BufReader::new(child.stdout.take().context("no stdout")?).lines(),
            _killed_on_drop: child,
        })
    }

    async fn run(&mut self, order: serde_json::Value) -> Result<()> {
        self.orders.write_all(format!("{order}\n").as_bytes()).await?;
        ensure!(self.reply().await? == "0", "Python failed; its traceback is above");
        Ok(())
    }

    async fn reply(&mut self) -> Result<String> {
        self.replies.next_line().await?.context("Python ended; its traceback is above")
    }
}
