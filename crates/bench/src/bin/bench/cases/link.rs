//! What users feel, across a link of 30 ms and 100 Mbit/s, beside Modal's SDKs.
//!
//! Every side speaks plain HTTP/2, to the control plane and to the router. The link does not delay
//! the opening of a connection, which favours a client that opens one for each sandbox.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use bench::{
    sample::{
        Metric::{MovedKib, WallMs},
        Sample, Side,
    },
    target::Target::{self, Gain, Within},
};
use modal_fake_server::{Call, Script};

use super::{
    Case, MIB,
    cli::Lease,
    library::{Run, all_arrived, compare_in_turns},
};
use crate::{
    harness::{Harness, program, run},
    server::Server,
    tree,
};

const LIBRARIES: &[&str] = &["client", "bare", "python", "js"];
const WITH_RUNTIME: &[&str] = &["client", "bare", "runtime", "python", "js"];
const PROGRAMS: &[&str] = &["modalbox", "python", "js"];
const PROGRAMS_AND_BARE: &[&str] = &["modalbox", "bare", "python", "js"];
const TWICE_AS_FAST: &[Target] = &[Gain(WallMs, 2.0)];
/// For work whose time the link alone decides.
const NEAR_BARE: &[Target] = &[Within(1.1, "bare")];

const SANDBOXES: usize = 500;
const UPLOAD_BYTES: usize = 20 * MIB;
const FILES: usize = 5000;
const PACK: &str = r#"git ls-files -z | tar --null -T - -c | gzip -2 > "$0""#;
const EDITED: &str = "package0/module0/file1.txt";

pub const CASES: &[Case] = &[
    Case {
        name: "link/cold",
        title: "Cold process: create, run a command, terminate",
        targets: NEAR_BARE,
        run: cold,
    },
    Case {
        name: "link/fan-out",
        title: "500 sandboxes at once: create, run, terminate",
        targets: TWICE_AS_FAST,
        run: fan_out,
    },
    Case {
        name: "link/small-files",
        title: "Write 1,000 small files",
        targets: TWICE_AS_FAST,
        run: small_files,
    },
    Case { name: "link/upload", title: "Upload a 20 MiB file", targets: NEAR_BARE, run: upload },
    Case {
        name: "link/first-sync",
        title: "modalbox run in a new sandbox, on 5,000 files",
        targets: NEAR_BARE,
        run: first_sync,
    },
    Case {
        name: "link/rerun",
        title: "modalbox run again, after one edit",
        targets: TWICE_AS_FAST,
        run: rerun,
    },
    Case {
        name: "link/download",
        title: "modalbox cp of 5,000 files from a sandbox",
        targets: NEAR_BARE,
        run: download,
    },
];

fn linked(harness: &Harness) -> Result<Server<'_>> {
    let server = Server::start(harness)?;
    server.add_link().map(|()| server)
}

fn with_bytes(sample: Sample, calls: &[Call]) -> Sample {
    let bytes: u64 = calls.iter().map(|call| call.bytes_in + call.bytes_out).sum();
    sample.with(MovedKib, bytes as f64 / 1024.0)
}

/// The whole process is timed, since a script pays for its SDK's start.
fn cold(harness: &Harness) -> Result<Vec<Side>> {
    compare_in_turns(harness, &linked(harness)?, WITH_RUNTIME, ("cold", 1), |run| {
        ensure!(run.count("SandboxCreateV2") == 1 && run.count("TaskExecStart") == 1);
        Ok(with_bytes(run.part.and(run.whole), &run.calls))
    })
}

/// The peers start all at once on their async APIs, after one that warms them up.
fn fan_out(harness: &Harness) -> Result<Vec<Side>> {
    compare_in_turns(harness, &linked(harness)?, WITH_RUNTIME, ("fan-out", SANDBOXES), |run| {
        for method in ["SandboxCreateV2", "TaskExecStart"] {
            ensure!(run.count(method) == SANDBOXES + 1);
        }
        Ok(with_bytes(run.part, &run.calls))
    })
}

/// The peers use their SDK's call for one file, 32 at a time, since it has none for many. In
/// [`first_sync`] they do what a user would once that is too slow, and make an archive themselves.
fn small_files(harness: &Harness) -> Result<Vec<Side>> {
    let work = ("small-files", 1000);
    compare_in_turns(harness, &linked(harness)?, LIBRARIES, work, |Run { part, calls, .. }| {
        Ok(with_bytes(part, &calls))
    })
}

/// The peers use their SDK's copy from a local file, which streams as ours does.
fn upload(harness: &Harness) -> Result<Vec<Side>> {
    let server = linked(harness)?;
    server.script(Script::matching("/__modal/*WriteFile*").read_stdin())?;
    let (file, mut content) = (server.scratch().join("large"), vec![0; UPLOAD_BYTES]);
    fastrand::Rng::with_seed(0).fill(&mut content);
    fs::write(&file, content)?;
    compare_in_turns(harness, &server, LIBRARIES, ("upload", file.display()), |run| {
        all_arrived(&run, UPLOAD_BYTES).map(|()| with_bytes(run.part, &run.calls))
    })
}

/// A side's program for a working tree, to be run in `root`.
fn script(harness: &Harness, server: &Server<'_>, side: &str, root: &Path) -> Result<Command> {
    let mut command = server.aim(match side {
        "bare" => harness.side(side)?,
        peer => harness.peer(peer, "tree")?,
    });
    command.args((side == "bare").then_some("tree"));
    command.current_dir(root);
    Ok(command)
}

/// Times a whole program, which must print `expected`. Leases stay running meanwhile.
fn timed(server: &Server<'_>, command: &mut Command, expected: &str) -> Result<Sample> {
    server.clear_journal()?;
    let (sample, stdout) = run(command)?;
    ensure!(stdout == expected, "it printed {stdout:?}, and not {expected:?}");
    Ok(with_bytes(sample, &server.get::<Vec<Call>>("journal")?))
}

/// While their sandbox starts, the peers pack what Git lists with `tar` and `gzip -2`. They upload
/// that as one file, and unpack it in the same command that does the work. `bare` gets its archive
/// ready-made, and streams it into that command.
fn first_sync(harness: &Harness) -> Result<Vec<Side>> {
    let server = linked(harness)?;
    let root = server.scratch().join("tree");
    tree::write_repository(&root, FILES)?;
    let (expected, archive) = (tree::checksum(&root)?, server.scratch().join("tree.tgz"));
    run(program("sh").args(["-c", PACK]).arg(&archive).current_dir(&root))?;
    harness.in_turns(PROGRAMS_AND_BARE, |&side| {
        let mut command = match side {
            "modalbox" => server.modalbox(&root, &["run", "--", "sh", "-c"])?,
            peer => {
                let mut command = script(harness, &server, peer, &root)?;
                command.arg("first-run").args((peer == "bare").then_some(&archive));
                command
            }
        };
        Ok(server.watch(|| timed(&server, command.arg(tree::CHECKSUM), &expected))?.0)
    })
}

/// The peers attach to a running sandbox by its id, upload the files that Git finds changed, and
/// run the command. Unlike `modalbox`, they look for no deletion and no change in the sandbox.
fn rerun(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let root = server.scratch().join("tree");
    tree::write_repository(&root, FILES)?;
    let (ours, theirs) = (Lease::new(&server, &root)?, Lease::new(&server, &root)?);
    ours.sync().and(theirs.sync())?;
    server.add_link()?;
    let show = format!("cat {EDITED}");
    harness.in_turns(PROGRAMS, |&side| {
        let edited = fs::read_to_string(root.join(EDITED))? + "more\n";
        fs::write(root.join(EDITED), &edited)?;
        if side == "modalbox" {
            return timed(&server, &mut ours.command(&["--", "sh", "-c", &show])?, &edited);
        }
        let mut command = script(harness, &server, side, &root)?;
        timed(&server, command.args(["rerun", &theirs.sandbox_id, &show]), &edited)
    })
}

/// The others attach to the sandbox by its id, and pipe its `tar` and `gzip -2` into a `tar` here.
fn download(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let root = server.scratch().join("tree");
    tree::write_repository(&root, FILES)?;
    let lease = Lease::new(&server, &root)?;
    lease.sync()?;
    server.add_link()?;
    harness.in_turns(PROGRAMS_AND_BARE, |&side| {
        let copy = tempfile::tempdir_in(server.scratch())?.keep().join("copy");
        let mut command = match side {
            "modalbox" => server.modalbox(&root, &["cp", &format!("{}:.", lease.id)])?,
            peer => {
                let mut command = script(harness, &server, peer, &root)?;
                command.args(["download", &lease.sandbox_id]);
                command
            }
        };
        let sample = timed(&server, command.arg(&copy), "")?;
        tree::ensure_copy(&root, &copy).map(|()| sample)
    })
}
