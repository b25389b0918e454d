//! The checks of shell scripts: a lint, and a run of each under gVisor, which is Modal's kernel.
//!
//! gVisor's `/proc` and change times differ from those of the host's kernel, which the fake uses.
//! Each script runs with GNU's tools and with those of `BusyBox`. The latter supplies `stat` and
//! `ls` in both runs where `runsc` refuses GNU's, as Debian 12's does.
//!
//! The script `crates/NAME/src/PATH.sh` must have a case in `crates/NAME/tests/gvisor/PATH.sh`.
//! `gvisor.sh` has the functions that a case can use.

use std::{
    collections::BTreeSet,
    fs,
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{
    process::{command, run, workspace_root},
    summary::Counts,
};

const HARNESS: &str = include_str!("gvisor.sh");
/// What the harness prints once a case has run its script and got to its end.
const PASSED: &str = "gvisor case passed";
/// The two sets of programs that images commonly have.
const USERLANDS: [&str; 2] = ["gnu", "busybox"];
const CASE_TIMEOUT_SECS: &str = "300";

pub fn lint() -> Result<()> {
    // That note is about `$` in single quotes, which is how a script is given to `sh -c`.
    run(command("shellcheck")
        .args(["--shell=sh", "--exclude=SC2016"])
        .args(shell_files(workspace_root())?))?;
    run(command("shellcheck").arg(".ci/run"))
}

pub fn run_under_gvisor(filter: &str, counts: &mut Counts) -> Result<()> {
    let files = shell_files(workspace_root())?;
    let (pairs, unpaired) = pair(&files);
    for (script, case) in pairs.iter().filter(|(it, _)| it.to_string_lossy().contains(filter)) {
        let results = thread::scope(|scope| {
            let files = &files;
            let runs = USERLANDS.map(|it| scope.spawn(move || run_case(script, case, it, files)));
            runs.map(|run| run.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        for (userland, result) in USERLANDS.into_iter().zip(results) {
            match &result {
                Ok(()) => println!("{} with {userland} ... ok", script.display()),
                Err(error) => {
                    println!("{} with {userland} ... FAILED\n{error:#}", script.display())
                }
            }
            counts.passed += u64::from(result.is_ok());
            counts.failed += u64::from(result.is_err());
        }
    }
    ensure!(unpaired.is_empty(), "{}", unpaired.join("; "));
    ensure!(counts.failed == 0, "see the output above");
    ensure!(counts.passed > 0, "no case ran");
    Ok(())
}

fn run_case(script: &Path, case: &Path, userland: &str, files: &BTreeSet<PathBuf>) -> Result<()> {
    let read = |path: &Path| fs::read_to_string(workspace_root().join(path));
    let (sources, mut others) = (script.iter().take(3).collect::<PathBuf>(), Vec::new());
    for (file, name) in files.iter().filter_map(|it| Some((it, it.strip_prefix(&sources).ok()?))) {
        others.extend([name.display().to_string(), read(file)?]);
    }
    let output = command("runsc")
        .args(["--rootless", "--network=none", "--ignore-cgroups", "do", "--cwd=/"])
        .args(["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp"])
        .args(["timeout", CASE_TIMEOUT_SECS, "sh", "-c", HARNESS, "sh", userland])
        .args([read(script)?, read(case)?])
        .args(others)
        .output()
        .context("cannot start runsc")?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(stdout.trim_end().ends_with(PASSED), "{stdout}{stderr}runsc: {}", output.status);
    Ok(())
}

/// Each script with its case, and a complaint about each file that lacks its partner.
fn pair(files: &BTreeSet<PathBuf>) -> (Vec<(PathBuf, PathBuf)>, Vec<String>) {
    let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
    for file in files.iter().filter(|file| file.starts_with("crates")) {
        let package: PathBuf = file.iter().take(2).collect();
        let (sources, cases) = (package.join("src"), package.join("tests/gvisor"));
        if let Ok(name) = file.strip_prefix(&cases) {
            if !files.contains(&sources.join(name)) {
                unpaired.push(format!("{} tests no script", file.display()));
            }
        } else if let Ok(name) = file.strip_prefix(&sources) {
            match files.get(&cases.join(name)) {
                Some(case) => pairs.push((file.clone(), case.clone())),
                None => unpaired.push(format!("{} is missing", cases.join(name).display())),
            }
        }
    }
    (pairs, unpaired)
}

/// Every `.sh` file below `root`, but for build products and hidden directories.
fn shell_files(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let (mut found, mut directories) = (BTreeSet::new(), vec![PathBuf::new()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            let is_skipped = path == Path::new("target")
                || path.ends_with("node_modules")
                || entry.file_name().as_encoded_bytes().starts_with(b".");
            if entry.file_type()?.is_dir() && !is_skipped {
                directories.push(path);
            } else if path.extension().is_some_and(|extension| extension == "sh") {
                found.insert(path);
            }
        }
    }
    Ok(found)
}

#[test]
fn a_script_without_a_case_and_a_case_without_a_script_are_reported() {
    let files = ["src/x/a.sh", "tests/gvisor/x/a.sh", "src/new.sh", "tests/gvisor/old.sh"];
    let (pairs, unpaired) = pair(&files.map(|name| Path::new("crates/c").join(name)).into());
    assert_eq!(pairs, [("crates/c/src/x/a.sh".into(), "crates/c/tests/gvisor/x/a.sh".into())]);
    assert_eq!(
        unpaired,
        ["crates/c/tests/gvisor/new.sh is missing", "crates/c/tests/gvisor/old.sh tests no script"]
    );
}
