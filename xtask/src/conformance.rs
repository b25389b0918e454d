//! The program behind `cargo xtask conformance`, `live` and `soak`.

use std::env;

use anyhow::Result;

use crate::process::{self, cargo, command};

pub fn run(args: &[&str]) -> Result<()> {
    // Built by way of its tests, so that it shares their build of the dependencies.
    process::run(cargo().args(["build", "--workspace", "--test", "programs"]))?;
    process::run(command(env::current_exe()?.with_file_name("conformance")).args(args))
}
