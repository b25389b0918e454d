//! Whole Apps run on the fake: the scenarios in `functions/`, whose JS half calls what they deploy.
//!
//! They cover Apps, calls, classes, containers, faults, Queues and Dicts. Python 1.7.1 and 1.5.5
//! run all of them, and repeat some under `--chaos`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::{process::Command, time::timeout};

use crate::{from_xtask, installed, isolated, scripts};

const HUNG: Duration = Duration::from_secs(900);
/// An ordinary user may not be able to enter the home that the Python on `PATH` is in.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const NOBODY: u32 = 65534;
const JS_SDK: &str = "js-0.11.2";
/// No argument makes unittest find them all.
const ALL: &[&str] = &[];
const UNDER_CHAOS: &[&str] =
    &["test_calls", "test_javascript", "test_queues_and_dicts", "test_seeded_faults"];

/// The fake's program, about to run a Python module. It has an empty image cache.
struct Run {
    server: Command,
    python: PathBuf,
    home: TempDir,
}

impl Run {
    fn as_this_user(version: &str) -> Result<Self> {
        let mut server = isolated(from_xtask("XTASK_BIN_DIR")?.join("modal-fake-server"));
        server.current_dir(scripts("functions")).env("JS_SDK_DIRECTORY", installed(JS_SDK)?);
        Ok(Self { server, python: python(version)?, home: tempfile::tempdir()? })
    }

    /// Under root that is `nobody`, who gets a copy of all that the checkout may keep out of reach.
    async fn as_ordinary_user(version: &str) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let (root, packages) = (home.path(), home.path().join("packages"));
        let program = from_xtask("XTASK_BIN_DIR")?.join("modal-fake-server");
        let sources = [program, scripts("."), installed(JS_SDK)?.join("node_modules")];
        succeed(Command::new("cp").arg("-rL").args(sources).arg(root)).await?;
        let mut pip = Command::new(python(version)?);
        pip.args(["-m", "pip", "--python", SYSTEM_PYTHON, "install", "--quiet", "--target"]);
        succeed(pip.arg(&packages).arg(format!("modal=={version}"))).await?;
        succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(root)).await?;
        fs::set_permissions(root, Permissions::from_mode(0o777))?;

        let mut server = isolated(root.join("modal-fake-server"));
        server.current_dir(root.join("functions")).env("JS_SDK_DIRECTORY", root);
        server
            .env("HOME", root)
            .env("PYTHONPATH", packages)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        if fs::metadata(root)?.uid() == 0 {
            server.uid(NOBODY).gid(NOBODY);
        }
        Ok(Self { server, python: SYSTEM_PYTHON.into(), home })
    }

    /// Returns all that was printed.
    async fn pass(mut self, chaos: Option<u64>, tests: &[&str]) -> Result<String> {
        let report = self.run_module(chaos, &[&["unittest", "-v"], tests].concat()).await?;
        ensure!(!report.contains("Ran 0 tests"), "no scenario ran:\n{report}");
        println!("{report}");
        Ok(report)
    }

    async fn run_module(&mut self, chaos: Option<u64>, words: &[&str]) -> Result<String> {
        let server = self.server.args(["run", "--fail-on-leak"]);
        if let Some(seed) = chaos {
            server.args(["--chaos", &seed.to_string()]).env("FAULT_SEED", seed.to_string());
        }
        server.arg("--").arg(&self.python).arg("-m").args(words);
        server
            .env("MODAL_FAKE_CACHE_DIR", self.home.path().join("cache"))
            .env("MODAL_SANDBOX_V2", "1");
        succeed(server).await
    }
}

fn python(version: &str) -> Result<PathBuf> {
    Ok(installed(&format!("python-{version}"))?.join("bin/python"))
}

async fn succeed(command: &mut Command) -> Result<String> {
    let program = Path::new(command.as_std().get_program()).display().to_string();
    let output = timeout(HUNG, command.output()).await?.context(program)?;
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{report}");
    Ok(report)
}

/// What the server says when it downloads the SDK for a container.
const DOWNLOAD_NOTICE: &str = "installing modal";

#[tokio::test]
#[ignore = "needs Modal's SDKs; run `cargo xtask test`"]
async fn whole_apps_of_1_7() -> Result<()> {
    let report = Run::as_this_user("1.7.1")?.pass(None, ALL).await?;
    ensure!(!report.contains(DOWNLOAD_NOTICE), "the caller's own SDK was not used");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Modal's SDKs; run `cargo xtask test`"]
async fn whole_apps_of_1_5_as_an_ordinary_user() -> Result<()> {
    Run::as_ordinary_user("1.5.5").await?.pass(None, ALL).await.map(drop)
}

#[tokio::test]
#[ignore = "needs Modal's SDKs; run `cargo xtask test`"]
async fn whole_apps_of_1_7_under_chaos_as_an_ordinary_user() -> Result<()> {
    Run::as_ordinary_user("1.7.1").await?.pass(Some(7), UNDER_CHAOS).await.map(drop)
}

#[tokio::test]
#[ignore = "needs Modal's SDKs; run `cargo xtask test`"]
async fn whole_apps_of_1_5_under_chaos() -> Result<()> {
    Run::as_this_user("1.5.5")?.pass(Some(5), UNDER_CHAOS).await.map(drop)
}

#[tokio::test]
#[ignore = "needs Modal's SDKs; run `cargo xtask test`"]
async fn whole_apps_get_an_sdk_from_pip_where_the_callers_cannot_be_copied() -> Result<()> {
    let mut run = Run::as_this_user("1.7.1")?;
    // The fake takes the directory that this package is loaded from for the caller's installation.
    let copy = "import multidict, shutil; shutil.copytree(multidict.__path__[0], 'multidict')";
    succeed(Command::new(&run.python).args(["-c", copy]).current_dir(&run.home)).await?;
    run.server.env("PYTHONPATH", run.home.path());
    let test =
        "test_containers.Containers.test_it_has_the_callers_sdk_and_none_of_its_other_packages";
    let report = run.pass(None, &[test]).await?;
    ensure!(report.contains(DOWNLOAD_NOTICE), "nothing was installed:\n{report}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Modal's SDKs; run `cargo xtask test`"]
async fn whole_apps_leak_no_call_by_a_web_request_or_a_schedule() -> Result<()> {
    Run::as_this_user("1.7.1")?.run_module(None, &["last_request"]).await.map(drop)
}
