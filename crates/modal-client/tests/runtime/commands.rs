//! A command's outcome says what really happened.

use std::time::Duration;

use conformance::{
    rig::Job,
    target::{if_started, with_enough_time},
};
use modal_client::{Deadlines, Error, Outcome, SandboxEnd};
use modal_fake_server::Script;
use serde_json::json;

use crate::{LIFETIME_SECS, SHORT, Scene, assert_fails, deadlines, on_each_backend};

const JOB: Job = Job { kind: 0, serial: 0 };
const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_sandbox_that_has_ended_says_why() {
    on_each_backend(async |scene| {
        let idle = Duration::from_secs(60);
        for (end, later) in [
            (SandboxEnd::IdleTimeout, idle * 2),
            (SandboxEnd::Timeout, Duration::from_secs(LIFETIME_SECS.into())),
            (SandboxEnd::Terminated, Duration::ZERO),
        ] {
            let mut launch = scene.runtime.launch();
            if end == SandboxEnd::IdleTimeout {
                launch = launch.configure(|options| options.idle_timeout(idle));
            }
            let sandbox = launch.await.unwrap();
            JOB.command(&sandbox).output().await.unwrap();
            scene.fake.advance_clock(later).await;
            scene.fake.terminate(sandbox.id()).await.unwrap();

            let result = JOB.command(&sandbox).output().await;
            assert!(!result.as_ref().unwrap_err().is_retryable());
            assert_fails!(result, Error::SandboxGone { end: found, .. } if found == end);
        }
    })
    .await;
}

#[tokio::test]
async fn a_forgotten_sandbox_is_gone_and_a_wrong_id_is_not_found() {
    on_each_backend(async |scene| {
        let launched = scene.launch().await;
        let found = scene.runtime.find().first().await.unwrap().unwrap();
        let attached = scene.runtime.attach(launched.id()).await.unwrap();
        let unchecked = scene.runtime.app().client().sandbox(launched.id()).unwrap();
        scene.fake.terminate(launched.id()).await.unwrap();
        scene.fault(json!({"kind": "forget_ended"}));
        for sandbox in [launched, found, attached] {
            assert_fails!(JOB.command(&sandbox).output().await, Error::SandboxGone { .. });
        }
        assert_fails!(JOB.command(&unchecked).output().await, Error::NotFound(_));
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_that_dies_under_a_command_is_no_exit_code() {
    on_each_backend(async |scene| {
        scene.fake.script(Script::matching("slow").stdout("begun\n").sleep(HOUR)).unwrap();
        scene.fault(json!({"kind": "die_mid_command", "after_ms": 50}));
        let output = scene.launch().await.command("slow").output().await.unwrap();
        assert!(matches!(output.outcome, Outcome::SandboxLost(_)), "{output:?}");
    })
    .await;
}

#[tokio::test]
async fn a_timeout_is_the_same_whoever_notices_it_first() {
    let (scene, sandbox) = Scene::with_processes().await;
    for code in [137, 124] {
        let exit = sandbox.script(format!("exit {code}")).timeout(Duration::from_secs(30));
        assert_eq!(exit.status().await.unwrap(), Outcome::Exited(code));
    }
    // The server counts whole seconds, so the client is first unless the server's clock runs fast.
    for (extra_ms, server_ahead_ms) in [(100, 0), (0, 40)] {
        let slow = &sandbox.script("sleep 600 & echo $! > /tmp/pid; echo begun; wait");
        let fake = &scene.fake;
        let output = with_enough_time(Duration::from_secs(1), |limit| async move {
            let slow = slow.clone().timeout(limit + Duration::from_millis(extra_ms));
            let Some(child) = if_started(slow.spawn().await)? else { return Ok(None) };
            fake.advance_clock(Duration::from_millis(server_ahead_ms)).await;
            Ok(Some(child.wait_with_output().await?).filter(|output| !output.stdout.is_empty()))
        });
        let output = output.await.unwrap();
        assert_eq!((output.outcome, output.stdout.text()), (Outcome::TimedOut, "begun\n".into()));
        conformance::contract::dies(&sandbox, "$(cat /tmp/pid)").await.unwrap();
    }
}

#[tokio::test]
async fn a_silent_server_cannot_outlast_a_timeout() {
    on_each_backend(async |scene| {
        for method in ["TaskExecWait", "TaskExecStdioRead"] {
            scene.fault(json!({"kind": "hang", "method": method}));
        }
        let scene = &scene;
        let outcomes = with_enough_time(Duration::from_secs(1), |limit| async move {
            let hasty = Deadlines { exec: limit, ..deadlines() };
            let sandbox = scene.runtime_of("us").deadlines(hasty).build()?.launch().await?;
            let started = std::time::Instant::now();
            let waited = async { JOB.command(&sandbox).timeout(limit).spawn().await?.wait().await };
            let both = if_started(tokio::try_join!(waited, JOB.command(&sandbox).output()))?;
            assert!(started.elapsed() >= limit);
            let outcomes = both.map(|(waited, collected)| [waited, collected.outcome]);
            Ok(outcomes.filter(|_| scene.fake.unfired_faults().is_empty()))
        });
        assert_eq!(outcomes.await.unwrap(), [Outcome::TimedOut, Outcome::TimedOut]);
    })
    .await;
}

#[tokio::test]
async fn a_dropped_command_is_killed_with_its_children_and_alone() {
    let (scene, sandbox) = Scene::with_processes().await;
    let mut other = sandbox.script("cat; echo b").spawn().await.unwrap();
    let doomed = sandbox.script("(sleep 600; touch /tmp/late) & echo $! > /tmp/pid; wait").output();
    let read_pid = sandbox.script("until [ -s /tmp/pid ]; do sleep 0.01; done; cat /tmp/pid");
    let pid = tokio::select! {
        output = doomed => panic!("it ended by itself: {output:?}"),
        output = read_pid.output() => output.unwrap().stdout.text().trim().to_owned(),
    };
    conformance::contract::dies(&sandbox, &pid).await.unwrap();
    assert!(!sandbox.script("test -e /tmp/late").status().await.unwrap().success());
    other.stdin = None;
    assert_eq!(other.wait_with_output().await.unwrap().stdout, "b\n");
    assert_eq!(scene.count("SandboxTerminate*"), 0);
}

#[tokio::test]
async fn a_child_in_the_background_does_not_hold_up_the_wait_and_lives_on() {
    let (_scene, sandbox) = Scene::with_processes().await;
    let script = sandbox.script("sleep 600 & echo $! > /tmp/pid; echo started");
    let mut child = script.spawn().await.unwrap();
    assert_eq!(child.wait().await.unwrap(), Outcome::Exited(0));
    assert_eq!(child.stdout.take().unwrap().chunk().await.unwrap().unwrap(), "started\n");
    assert!(sandbox.script("kill -0 $(cat /tmp/pid)").status().await.unwrap().success());
}

#[tokio::test]
async fn a_killed_command_takes_its_children_and_spares_its_neighbour() {
    let (scene, sandbox) = Scene::with_processes().await;
    let other = sandbox.script("cat; echo b").spawn().await.unwrap();
    let doomed = sandbox.script("(sleep 600; touch /tmp/late) & echo $!; wait");
    let mut doomed = doomed.spawn().await.unwrap();
    let pid = doomed.stdout.take().unwrap().chunk().await.unwrap().unwrap();
    assert_eq!(doomed.kill().await.unwrap(), Outcome::Signaled(9));
    conformance::contract::dies(&sandbox, str::from_utf8(&pid).unwrap().trim()).await.unwrap();
    assert!(!sandbox.script("test -e /tmp/late").status().await.unwrap().success());
    let other = other.wait_with_output().await.unwrap();
    assert_eq!((other.outcome, other.stdout.text()), (Outcome::Exited(0), "b\n".into()));
    assert_eq!(scene.count("SandboxTerminate*"), 0);
}

#[tokio::test]
async fn bad_commands_are_refused_without_a_request() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fake.clear_journal();
        let long = sandbox.command("echo").arg("€".repeat(30_000)).output().await;
        assert_fails!(long, Error::ArgsTooLong { bytes: 90_004, limit: 65_536 });
        assert_fails!(sandbox.script(" \n").output().await, Error::InvalidInput { .. });
        assert_eq!(scene.count("*"), 0);
    })
    .await;
}

#[tokio::test]
async fn commands_on_a_handle_ask_the_control_plane_nothing_more() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        JOB.command(&sandbox).output().await.unwrap();
        scene.fake.clear_journal();
        assert!(JOB.explains(&JOB.command(&sandbox).output().await.unwrap()));
        assert_eq!(scene.count("TaskExec*"), scene.count("*"));
    })
    .await;
}

#[tokio::test]
async fn a_bundle_has_one_deadline_and_is_checked_before_any_write() {
    let (scene, _) = Scene::with_processes().await;
    let hasty = Deadlines { upload: SHORT, ..deadlines() };
    let sandbox = scene.runtime_of("us").deadlines(hasty).build().unwrap().launch().await.unwrap();
    let bad = sandbox.upload_bundle([("/a", "1"), ("b", "2")]).await;
    assert_fails!(bad, Error::InvalidInput { .. });
    sandbox.upload_bundle([("", ""); 0]).await.unwrap();
    assert_eq!(scene.count("TaskExec*"), 0);

    scene.fault(json!({"kind": "hang", "method": "TaskExecStart"}));
    // On a slow machine, the deadline can pass before the start is sent.
    while !scene.fake.unfired_faults().is_empty() {
        let late = sandbox.upload_bundle([("/a", "1")]).await;
        assert_fails!(late, Error::DeadlineExceeded { budget: SHORT, .. });
    }
}
