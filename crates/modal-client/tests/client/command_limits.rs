//! A command's result is true, and its limits hold.

use std::time::Duration;

use futures_util::future::try_join_all;
use modal_client::{Client, Command, Error, Image, Outcome, Pty, RetryPolicy, Sandbox};
use modal_fake_server::{Code, Fault, FaultKind, Script};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::support::{Modal, eventually, sh, succeeds, with_enough_time};

/// Far longer than a timeout is ever held back.
const PATIENCE: Duration = Duration::from_secs(20);
const RESET_PATH: &str = "rm -f /etc/profile; echo 'PATH=/profile:/usr/bin:/bin' > /etc/profile";

/// Whether a process has this word among its arguments.
async fn runs(sandbox: &Sandbox, word: &str) -> bool {
    let search = sandbox.helper_script(r#"grep -qsxzF -f - /proc/[0-9]*/cmdline"#);
    search.input(format!("{word}\n")).status().await.unwrap().success()
}

async fn stdout(command: Command) -> String {
    command.output().await.unwrap().check().unwrap().stdout.to_string()
}

#[tokio::test]
async fn a_path_that_was_set_comes_before_the_profiles() {
    let modal = Modal::start().await;
    let image = Image::debian_slim().envs_expanded([("PATH", "/opt/venv/bin:$PATH")]);
    let (venv, plain) = (modal.boot(image).await, modal.sandbox().await);
    sh(&venv, RESET_PATH).await;
    sh(&plain, RESET_PATH).await;
    let path = stdout(venv.script("echo $PATH")).await;
    assert!(path.starts_with("/opt/venv/bin:") && path.ends_with(":/profile:/usr/bin:/bin\n"));
    let own = plain.script_in("bash", "echo $PATH ${BASH:+bash}").env("PATH", "/bin");
    assert_eq!(stdout(own).await, "/bin:/profile:/usr/bin:/bin bash\n");
    assert_eq!(stdout(plain.script("echo $PATH")).await, "/profile:/usr/bin:/bin\n");

    let look = "#!/bin/sh\nenv | grep -c 'MODAL_CLIENT_[PS]'; echo $0 $#";
    assert_eq!(stdout(venv.script_in("no-such-shell", look)).await, "0\nsh 0\n");
    assert_eq!(stdout(plain.script("-x 2> /dev/null; echo $?")).await, "127\n");
}

#[tokio::test]
async fn a_scripted_reply_matches_the_script_without_its_wrapper() {
    let modal = Modal::start().await;
    modal.fake.script(Script::matching("sh -lc make test").stdout("scripted")).unwrap();
    modal.fake.script(Script::matching("*PATH*").stdout("the wrapper")).unwrap();
    assert_eq!(stdout(modal.sandbox().await.script("make test")).await, "scripted");
}

#[tokio::test]
async fn a_timeout_kills_only_what_holds_the_streams_of_a_finished_command() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let script = "sleep 601 > /tmp/log 2>&1 & sleep 602 2>&1 | cat > /dev/null 2>&1 & \
        sleep 603 & echo done";
    let output = with_enough_time(async |limit| {
        let output = sandbox.script(script).timeout(limit).output().await.ok()?;
        (output.outcome != Outcome::TimedOut || output.was_held_open()).then_some(output)
    });
    let output = output.await;
    let collected = (output.outcome.clone(), output.stdout.to_string(), output.was_held_open());
    assert_eq!(collected, (Outcome::Exited(0), "done\n".into(), true));
    sandbox.confirm_kills().await.unwrap();
    assert!(!runs(&sandbox, "603").await);
    assert!(runs(&sandbox, "601").await && runs(&sandbox, "602").await);

    let streamed = with_enough_time(async |limit| {
        let mut child = sandbox.script(script).timeout(limit).spawn().await.ok()?;
        let mut text = String::new();
        let mut stdout = child.stdout.take()?;
        let read = tokio::time::timeout(limit + PATIENCE, stdout.read_to_string(&mut text));
        read.await.expect("the read never ended").ok()?;
        let outcome = child.wait().await.unwrap();
        (outcome != Outcome::TimedOut).then_some((outcome, text, child.was_held_open()))
    });
    assert_eq!(streamed.await, collected);
}

#[tokio::test]
async fn a_holder_that_cannot_be_found_does_not_hold_up_the_read() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let output = with_enough_time(async |limit| {
        let command = sandbox.script("env -i sleep 600 & echo done").timeout(limit);
        let output = tokio::time::timeout(limit + PATIENCE, command.output()).await;
        output.expect("the read never ended").ok().filter(|it| it.outcome != Outcome::TimedOut)
    });
    let output = output.await;
    assert!(output.success() && output.was_held_open() && output.stdout == "done\n", "{output:?}");
}

#[tokio::test]
async fn a_command_that_may_have_started_times_out_and_is_no_retryable_error() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    sh(&sandbox, "true").await;
    modal.fault(Fault::from_json(r#"{"kind": "drop_connection", "method": "Task*"}"#).unwrap());
    let command = sandbox.command("sleep").arg("600").timeout(Duration::from_secs(1));
    assert_eq!(command.output().await.unwrap().outcome, Outcome::TimedOut);
    assert!(modal.fake.unfired_faults().is_empty());
}

#[tokio::test]
async fn an_outage_does_not_invite_a_second_run() {
    let modal = Modal::start().await;
    let retry = RetryPolicy { max_retries: 0, ..RetryPolicy::default() };
    let client = Client::builder().vars(modal.fake.vars()).retry(retry).build().unwrap();
    let sandbox = client.sandbox(modal.sandbox().await.id()).unwrap();
    sh(&sandbox, "true").await;
    for method in ["TaskExecStart", "TaskExecWait"] {
        modal.fault(Fault::lose_reply(method));
        let error = sandbox.command("true").output().await.unwrap_err();
        assert!(matches!(error, Error::OutcomeUnknown { .. }) && !error.is_retryable(), "{error}");
        assert!(sandbox.files().stat("/").await.unwrap_err().is_retryable());
        modal.fake.clear_faults();
    }
    let child = sandbox.command("true").spawn().await.unwrap();
    modal.fault(Fault::lose_reply("TaskExecWait"));
    refused!(child.wait_with_output().await, Error::OutcomeUnknown { .. });
}

#[tokio::test]
async fn a_refusal_does_not_undo_a_start_whose_reply_was_lost() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    // Longer than the deadline.
    let retry_after_ms = Some(3_600_000);
    let throttle =
        Fault::from(FaultKind::Throttle { method: "TaskExecStart".into(), retry_after_ms });
    let start_and_lose_reply = async |word: &str, refusal: Fault| {
        modal.fault(refusal.skip(1).times(1));
        modal.fault(Fault::lose_reply("TaskExecStart").times(1));
        let error = sandbox.command("sleep").arg(word).spawn().await.unwrap_err();
        sandbox.confirm_kills().await.unwrap();
        assert!(modal.fake.unfired_faults().is_empty() && !runs(&sandbox, word).await);
        error
    };
    let error = start_and_lose_reply("606", throttle.clone()).await;
    assert!(matches!(error, Error::OutcomeUnknown { .. }), "{error}");
    let error =
        start_and_lose_reply("607", Fault::status("TaskExecStart", Code::PermissionDenied)).await;
    assert!(matches!(error, Error::Auth(_)), "{error}");

    modal.fault(throttle);
    modal.fake.clear_journal();
    refused!(sandbox.command("true").status().await, Error::Throttled(_));
    sandbox.confirm_kills().await.unwrap();
    assert_eq!(modal.count("Task*"), 1, "nothing started, so nothing is looked for");
}

#[tokio::test]
async fn a_drop_spares_the_server_of_a_command_that_a_poll_saw_exit() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let child = sandbox.script("sleep 608 > /tmp/log 2>&1 &").kill_on_drop().spawn().await.unwrap();
    eventually(async || child.poll().await.unwrap().is_some() && runs(&sandbox, "608").await).await;
    drop(child);
    sandbox.confirm_kills().await.unwrap();
    assert!(runs(&sandbox, "608").await);
}

#[tokio::test]
async fn a_long_stream_keeps_its_end_and_shows_the_cut() {
    let modal = Modal::start().await;
    let command = modal.sandbox().await.script("seq 100000; echo 1 failed").max_output(15);
    let text = command.output().await.unwrap().stdout.text().into_owned();
    assert_eq!(text, "1\n2\n3\n4\n5\n6\n7\n8\n[588874 bytes were cut here]\n00000\n1 failed\n");
}

#[tokio::test]
async fn check_quotes_the_end_of_stderr() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let output = sandbox.script("seq 5000 >&2; echo why >&2; exit 3").output().await.unwrap();
    let text = refused!(output.check(), Error::CommandFailed { outcome: Outcome::Exited(3), .. });
    assert!(text.starts_with("the command exited with code 3: ") && text.ends_with("5000\nwhy"));
    assert!(text.len() < 5000);

    let child = sandbox.command("sleep").arg("600").spawn().await.unwrap();
    sandbox.terminate().await.unwrap();
    refused!(child.wait_with_output().await.unwrap().check(), Error::SandboxGone { .. });
}

#[tokio::test]
async fn close_waits_for_the_kill_of_a_dropped_command() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let task = tokio::spawn(sandbox.command("sleep").arg("604").output());
    eventually(async || runs(&sandbox, "604").await).await;
    modal.fault(Fault::delay("TaskExecStart", Duration::from_millis(500)).times(1));
    task.abort();
    modal.client.close().await.unwrap();
    assert!(modal.fake.unfired_faults().is_empty() && !runs(&sandbox, "604").await);
}

#[tokio::test]
async fn a_command_that_is_cancelled_while_it_starts_is_killed_once_it_exists() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    modal.fault(Fault::delay("TaskExecStart", Duration::from_millis(800)).times(1));
    tokio::select! {
        output = sandbox.command("sleep").arg("605").output() => panic!("{output:?}"),
        () = eventually(async || modal.fake.unfired_faults().is_empty()) => {}
    }
    sandbox.confirm_kills().await.unwrap();
    assert!(modal.count("TaskExecPoll") > 0, "the kill waited for it");
    assert!(modal.count("TaskExecStart") > 1, "it arrived, and a kill was run");
    assert!(!runs(&sandbox, "605").await);
}

#[tokio::test]
async fn a_kill_that_fails_in_the_background_is_reported() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    modal.fake.script(Script::matching("*MODAL_CLIENT_COMMAND_ID=*").exit(1)).unwrap();
    drop(sandbox.command("sleep").arg("600").kill_on_drop().spawn().await.unwrap());
    refused!(sandbox.confirm_kills().await, Error::KillFailed { .. });
    sandbox.confirm_kills().await.unwrap();
}

#[tokio::test]
async fn many_kills_at_once_share_their_search() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let start = || sandbox.command("sleep").arg("600").spawn();
    let (children, spared) = (try_join_all((0..60).map(|_| start())).await.unwrap(), start().await);
    modal.fake.clear_journal();
    let outcomes = try_join_all(children.iter().map(|child| child.kill())).await.unwrap();
    assert_eq!(outcomes, vec![Outcome::Signaled(9); 60]);
    assert!(modal.count("TaskExecStart") <= 6, "{}", modal.count("TaskExecStart"));
    assert_eq!(spared.unwrap().poll().await.unwrap(), None);
}

#[tokio::test]
async fn a_kill_needs_nothing_but_a_shell() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    sh(&sandbox, "rm $(command -v grep)").await;
    assert!(!succeeds(&sandbox, "command -v grep").await);
    let start = || sandbox.command("sleep").arg("600").spawn();
    let (doomed, spared) = (start().await.unwrap(), start().await.unwrap());
    assert_eq!(doomed.kill().await.unwrap(), Outcome::Signaled(9));
    assert_eq!(spared.poll().await.unwrap(), None);
}

#[tokio::test]
async fn a_terminal_can_be_resized() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let script = "trap 'stty size; exit' WINCH; echo ready; while :; do sleep 0.05; done";
    let mut child = sandbox.script(script).pty(Pty::default()).spawn().await.unwrap();
    let mut lines = child.stdout.take().unwrap().lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "ready");
    child.resize(50, 132).await.unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "50 132");

    let piped = sandbox.command("cat").spawn().await.unwrap();
    assert!(
        refused!(piped.resize(1, 1).await, Error::CommandFailed { .. }).contains("no terminal")
    );
}
