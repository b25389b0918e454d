//! A copy of the workspace that shares its built dependencies. Each mutant then rebuilds only the
//! client and this crate.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Cargo names an artifact after its settings and its dependencies. The first of these sets the
/// copy's crates apart, so that a mutant can never be taken for the real client.
const SETTINGS: [&str; 3] = [
    "profile.dev.package.modal-proto.debug-assertions=false",
    "profile.dev.package.modal-client.incremental=true",
    "profile.dev.package.conformance.incremental=true",
];

pub struct Scratch {
    original: PathBuf,
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn of(original: &Path) -> Result<Self> {
        let original = original.canonicalize()?;
        let (target, path) = (original.join("target"), original.join("target/mutants"));
        fs::create_dir_all(&target)?;
        let lock = File::create(path.with_extension("lock"))?;
        lock.lock()?;
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        fs::create_dir(&path)?;
        for entry in fs::read_dir(&original)? {
            let name = entry?.file_name();
            if name != "target" && !name.as_encoded_bytes().starts_with(b".") {
                output(Command::new("cp").arg("-R").arg(original.join(name)).arg(&path))?;
            }
        }
        symlink(&target, path.join("target"))?;
        // An example gets the features that tests get, and does not replace the real program.
        let package = path.join("crates/conformance");
        fs::create_dir_all(package.join("examples"))?;
        fs::rename(package.join("src/main.rs"), package.join("examples/mutant.rs"))?;
        // Only the tests that mutants name, since they are built once for each.
        let tests = "#[macro_use]\nmod support;\nmod command_limits;\n";
        fs::write(path.join("crates/modal-client/tests/client/main.rs"), tests)?;
        Ok(Self { original, path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Builds this program from the copy.
    pub fn build_model(&self) -> Result<Command> {
        self.build(["--example", "mutant"])
    }

    /// Builds the client's tests of commands' limits from the copy.
    pub fn build_tests(&self) -> Result<Command> {
        self.build(["--test", "client"])
    }

    fn build(&self, target: [&str; 2]) -> Result<Command> {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo
            .current_dir(&self.original)
            .args(["build", "--quiet", "--offline", "--workspace"])
            .args(target)
            .args(["--message-format", "json-render-diagnostics", "--manifest-path"])
            .arg(self.path.join("Cargo.toml"))
            .args(SETTINGS.iter().flat_map(|setting| ["--config", setting]));
        let messages = output(&mut cargo).context("it does not compile")?;
        let program = (messages.lines())
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| message["target"]["name"] == target[1])
            .find_map(|message| message["executable"].as_str().map(Command::new));
        program.context("cargo built no program")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next run removes whatever is left.
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
