//! Checks that `modal-box` builds with each of its smaller sets of features, and is light then.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::{self, run};

/// Each set of features, with the crates that a program which chooses it must not link.
const SETS: [(&str, &[&str]); 3] = [
    ("", &["modal-fake-server", "clap", "rmcp", "axum", "reqwest"]),
    ("devbox", &["modal-fake-server", "clap", "rmcp", "axum"]),
    ("mcp", &["modal-fake-server", "clap"]),
];

pub fn check() -> Result<()> {
    for (features, heavy) in SETS {
        let chosen = ["--package=modal-box", "--no-default-features", "--features", features];
        let tree =
            cargo().arg("tree").args(chosen).args(["--edges=normal", "--prefix=none"]).output()?;
        ensure!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
        let tree = String::from_utf8(tree.stdout)?;
        for name in tree.lines().filter_map(|line| line.split(' ').next()) {
            ensure!(
                !heavy.contains(&name),
                "modal-box links {name} with the features [{features}]; make it optional there"
            );
        }
        run(cargo().args(["check", "--lib"]).args(chosen))?;
    }
    Ok(())
}

/// Unifying features across the workspace, where someone has set that, would turn them all on.
fn cargo() -> Command {
    let mut cargo = process::cargo();
    cargo.env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION");
    cargo
}
