//! Each release runs its language's scenarios, unmodified, under `modal-fake-server run`.
//!
//! A release runs on each of Modal's two sandbox backends, V1 and V2, that it supports. The
//! scenarios in `python/` and `js/` cover sandboxes, commands, files, images, environments,
//! secrets, volumes, networks, HTTPS routes, logs, events, snapshots and sidecars.
//!
//! A scenario is skipped only where the release lacks the feature, and the skip says so. The two
//! oldest Python releases run only the main path, in `oldest/`. The program in `trust/` fetches
//! tunnels with six common HTTP clients.
//!
//! No scenario leaves the machine. So `apt-get` is replaced by a recorder, pip installs a local
//! wheel, and a private registry is only checked for its secret's keys.

use std::{ffi::OsStr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use modal_client::Backend;
use tokio::time::timeout;

use crate::{from_xtask, installed, isolated, scripts};

const HUNG: Duration = Duration::from_secs(600);

async fn python(version: &str, backend: Backend) -> Result<()> {
    let python = installed(&format!("python-{version}"))?.join("bin/python");
    let command = [python.as_os_str(), "-m".as_ref(), "unittest".as_ref(), "-v".as_ref()];
    let report = on_the_fake(&scripts("python"), &command, backend).await?;
    ensure!(report.contains("... ok"), "no scenario ran:\n{report}");
    Ok(())
}

/// These lack much of what the scenarios call, so they run the main path alone.
async fn oldest_python(version: &str, backend: Backend) -> Result<()> {
    let python = installed(&format!("python-{version}"))?.join("bin/python");
    let command = [python.as_os_str(), "main.py".as_ref()];
    let report = on_the_fake(&scripts("oldest"), &command, backend).await?;
    ensure!(report.contains("all passed"), "{report}");
    Ok(())
}

async fn trust(version: &str, backend: Backend) -> Result<()> {
    let python = installed(&format!("python-{version}"))?.join("bin/python");
    let clients = installed("http-clients")?;
    let command = [python.as_os_str(), "main.py".as_ref(), clients.as_os_str()];
    let report = on_the_fake(&scripts("trust"), &command, backend).await?;
    ensure!(report.contains("trusted by all"), "{report}");
    Ok(())
}

async fn js(version: &str, backend: Backend) -> Result<()> {
    let main = scripts("js/main.mjs");
    let command = ["node".as_ref(), "--test-reporter=tap".as_ref(), main.as_os_str()];
    let report = on_the_fake(&installed(&format!("js-{version}"))?, &command, backend).await?;
    ensure!(report.contains("\nok 1 "), "no scenario ran:\n{report}");
    Ok(())
}

/// Returns all that the command printed.
async fn on_the_fake(directory: &Path, command: &[&OsStr], backend: Backend) -> Result<String> {
    let mut server = isolated(from_xtask("XTASK_BIN_DIR")?.join("modal-fake-server"));
    server.args(["run", "--"]).args(command).current_dir(directory);
    server.env("MODAL_SANDBOX_V2", if backend == Backend::V2 { "1" } else { "0" });
    let output = timeout(HUNG, server.output()).await?.context("cannot start the fake")?;
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{report}");
    println!("{report}");
    Ok(report)
}

macro_rules! releases {
    ($($name:ident: $language:ident($version:literal, $backend:ident),)*) => {$(
        #[tokio::test]
        #[ignore = "needs Modal's SDK; run `cargo xtask test`"]
        async fn $name() -> Result<()> {
            $language($version, Backend::$backend).await
        }
    )*};
}

releases! {
    python_sdk_1_7_on_v1: python("1.7.1", V1),
    python_sdk_1_7_on_v2: python("1.7.1", V2),
    python_sdk_1_5_on_v1: python("1.5.5", V1),
    python_sdk_1_5_on_v2: python("1.5.5", V2),
    python_sdk_1_4_on_v1: python("1.4.3", V1),
    python_sdk_1_3_on_v1: oldest_python("1.3.5", V1),
    python_sdk_1_2_on_v1: oldest_python("1.2.6", V1),
    python_sdk_and_other_clients_trust_tunnels: trust("1.7.1", V2),
    js_sdk_0_11_on_v1: js("0.11.2", V1),
    js_sdk_0_11_on_v2: js("0.11.2", V2),
    js_sdk_0_9_on_v1: js("0.9.0", V1),
    js_sdk_0_9_on_v2: js("0.9.0", V2),
}
