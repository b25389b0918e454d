//! The program on a machine that runs out of something, or kills a part of it.

use std::{path::Path, process::Stdio};

use modal_proto::{api, router};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    binary::{PROGRAM, Server, descendants, is_alive},
    volumes::{download, mounting, volume},
    wire::{Wire, eventually, http, message, refusal},
};

fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

async fn with_few_descriptors() -> (Server, Wire) {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh", PROGRAM]);
    let server = Server::serve(command, tempfile::tempdir().unwrap()).await;
    let wire = Wire::connect(&server.vars).await;
    (server, wire)
}

/// A server with a stopped clock, whose store is a file system of its own with these limits.
async fn with_small_disk(limits: &str) -> (Server, Wire) {
    let script = format!(
        r#"export TMPDIR="$TMPDIR/small"; mkdir "$TMPDIR" &&
        mount -t tmpfs -o {limits} none "$TMPDIR" && exec "$@" --manual-clock"#
    );
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--mount", "sh", "-c", &script, "sh", PROGRAM]);
    let server = Server::serve(command, tempfile::tempdir().unwrap()).await;
    let wire = Wire::connect(&server.vars).await;
    (server, wire)
}

#[tokio::test]
async fn finished_commands_and_downloads_hold_no_descriptors() {
    let (_server, wire) = with_few_descriptors().await;
    let id = volume(&wire).await;
    let sandbox = mounting(&wire, &id, "", false).await;
    for _ in 0..150 {
        assert_eq!(sandbox.sh("echo 1 > /v/f; head -c 100000 /dev/zero").await.len(), 100_000);
    }
    sandbox.terminate().await;
    for _ in 0..150 {
        assert_eq!(download(&wire, &id, "f").await.unwrap(), "1\n");
    }
}

#[tokio::test]
async fn past_the_limit_on_descriptors_a_command_is_refused_and_the_others_end_truly() {
    let (_server, wire) = with_few_descriptors().await;
    let (sandbox, mut started) = (wire.sandbox().await, Vec::new());
    let script = "read _; head -c 100000 /dev/zero";
    let (_, message) = loop {
        match sandbox.start(sandbox.exec_request(&["sh", "-c", script])).await {
            Ok(id) => started.push(id),
            refused => break refusal(refused),
        }
    };
    assert!(message.contains("128 open files") && message.contains("ulimit -n"), "{message}");
    assert!(started.len() > 5);
    for id in &started {
        sandbox.write(id, 0, "\n", true).await.unwrap();
        assert_eq!(sandbox.output(id).await.len(), 100_000);
        assert_eq!(sandbox.exit("TaskExecWait", id).await.unwrap(), Some(0));
    }
    sandbox.sh("true").await;
}

#[tokio::test]
async fn on_a_full_disk_a_volumes_file_is_the_old_one_or_the_new_one() {
    let (server, wire) = with_small_disk("size=64m").await;
    let id = volume(&wire).await;
    let earlier = mounting(&wire, &id, "", false).await;
    earlier.sh("echo old > /v/file").await;
    earlier.terminate().await;

    let sandbox = mounting(&wire, &id, "", false).await;
    let fill =
        "head -c 22000000 /dev/zero > /v/file; cat /dev/zero > /fill; truncate -s -17M /fill";
    sandbox.sh(fill).await;
    let clock = format!("{}/clock", server.vars["MODAL_FAKE_ADMIN_URL"]);
    assert_eq!(http("POST", &clock, r#"{"advance_secs": 5}"#).await.0, 200);
    assert_eq!(download(&wire, &id, "file").await.unwrap(), "old\n");

    sandbox.terminate().await;
    assert_eq!(sandbox.status().await, api::generic_result::GenericStatus::Terminated);
    assert_eq!(mounting(&wire, &id, "", true).await.sh("wc -c < /v/file").await, "22000000\n");
}

#[tokio::test]
async fn a_commit_that_fails_is_reported_and_keeps_the_old_files() {
    let (_server, wire) = with_small_disk("nr_inodes=60000").await;
    let id = volume(&wire).await;
    let earlier = mounting(&wire, &id, "", false).await;
    earlier.sh("echo old > /v/file").await;
    earlier.terminate().await;

    let sandbox = mounting(&wire, &id, "", false).await;
    sandbox.sh("mv /v/file /v/renamed; cd /v; mkdir $(seq 2000); cd /tmp; seq 60000 | xargs touch 2>/dev/null; true").await;
    let reload = message!(router::TaskReloadVolumesRequest { task_id: &sandbox.task_id });
    let (_, message) = refusal(sandbox.router.call::<()>("TaskReloadVolumes", reload).await);
    assert!(message.contains("No space left"), "{message}");
    assert_eq!(sandbox.sh("cat /v/renamed").await, "old\n");

    sandbox.terminate().await;
    let result = sandbox.wait(0.0).await.unwrap();
    assert!(result.exception.contains("cannot commit the volume at /v"), "{result:?}");
    assert_eq!(download(&wire, &id, "file").await.unwrap(), "old\n");
}

#[tokio::test]
async fn a_helper_that_is_killed_is_replaced_and_nothing_outlives_the_server() {
    for as_ordinary_user in [false, true] {
        let mut server = Server::start(as_ordinary_user).await;
        let (wire, pid) = (Wire::connect(&server.vars).await, server.process.id().unwrap());
        let older = wire.sandbox().await;
        older.sh("echo kept > /file").await;
        let mut processes = descendants(pid);
        send(processes[0], Signal::KILL);
        eventually(async || !is_alive(&processes[0])).await;

        assert_eq!(wire.sandbox().await.sh("echo new").await, "new\n");
        assert_eq!(older.sh("cat /file").await, "kept\n");
        processes.extend(descendants(pid));
        server.process.kill().await.unwrap();
        eventually(async || !processes.iter().any(is_alive) && !server.store().exists()).await;
    }
}

#[tokio::test]
async fn a_hang_up_ends_the_command_of_run_and_removes_the_store() {
    let script = r#"echo "$MODAL_CONFIG_PATH"; exec sleep 1000"#;
    // The tests may themselves run under `nohup`.
    let mut command = Command::new("env");
    command.args(["--default-signal=HUP", PROGRAM, "run", "--", "sh", "-c", script]);
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let config_file = lines.next_line().await.unwrap().unwrap();
    assert!(Path::new(&config_file).exists());

    send(server.id().unwrap(), Signal::HUP);
    assert_eq!(server.wait().await.unwrap().code(), Some(129));
    assert!(!Path::new(&config_file).parent().unwrap().exists());
}

#[tokio::test]
async fn under_nohup_a_hang_up_changes_nothing() {
    let script = "kill -HUP $PPID $$; echo survived";
    let mut command = Command::new("nohup");
    let output = command.args([PROGRAM, "run", "--", "sh", "-c", script]).output().await.unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(0), &b"survived\n"[..]));
}

#[tokio::test]
async fn a_sandbox_whose_container_is_killed_has_ended() {
    let server = Server::start(false).await;
    let sandbox = Wire::connect(&server.vars).await.sandbox().await;
    sandbox.sh("true").await;
    // The helper, a supervisor and pid 1. The helper's other jobs may take a moment to go.
    let processes = || descendants(server.process.id().unwrap());
    eventually(async || processes().len() == 3).await;
    send(processes()[2], Signal::KILL);
    assert_eq!(sandbox.wait(600.0).await.unwrap().exitcode, 137);
}
