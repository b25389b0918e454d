//! Modal's own SDKs as the judge: of the fake, by running on it, and of our client, by sending
//! the same requests. `cargo xtask test` installs them and runs these tests.
//!
//! The pinned SDKs are installed under `target/tools`. A word after the suite picks one run, as in
//! `cargo xtask test python-sdks 1_5_on_v1`.

mod collections;
mod from_rust;
mod functions;
mod releases;
mod wire;

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use tokio::process::Command;

fn from_xtask(variable: &str) -> Result<PathBuf> {
    Ok(env::var_os(variable).context("run this test with `cargo xtask test`")?.into())
}

/// The directory that a release is installed in, such as `python-1.7.1`.
fn installed(release: &str) -> Result<PathBuf> {
    Ok(from_xtask("XTASK_TOOLS_DIR")?.join(release))
}

fn scripts(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/official", path].iter().collect()
}

/// A command that inherits none of the user's Modal settings.
fn isolated(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("MODAL_"))
    {
        command.env_remove(name);
    }
    command.env("PYTHONDONTWRITEBYTECODE", "1").kill_on_drop(true);
    command
}
