//! Shell sessions. `needs_busybox` runs the same checks on BusyBox.

use std::time::Duration;

use modal_client::{
    Client, Container, Error, Outcome, OutputStream, RetryPolicy, SandboxEnd, SandboxOptions, Shell,
};
use modal_fake_server::{Code, Fault};

use crate::support::{Modal, eventually, noise, sh, succeeds};

async fn run(shell: &mut Shell, script: &str) -> (i32, String, String) {
    let output = shell.script(script).output().await.unwrap();
    (output.outcome.code().unwrap(), output.stdout.to_string(), output.stderr.to_string())
}

async fn stdout(shell: &mut Shell, script: &str) -> String {
    let (code, stdout, stderr) = run(shell, script).await;
    assert_eq!((code, stderr.as_str()), (0, ""), "{script}");
    stdout
}

/// Drops the command once it has printed something.
async fn cancel(shell: &mut Shell, script: &str) {
    let printed = tokio::sync::Notify::new();
    tokio::select! {
        result = shell.script(script).output_with(|_, _| printed.notify_one()) => panic!("{result:?}"),
        () = printed.notified() => {}
    }
}

pub async fn assert_sessions_work(sandbox: &Container, program: &str) {
    let open = sandbox.shell().program(program).workdir("/").env("GIVEN", "x y");
    let shell = &mut open.await.unwrap();
    stdout(shell, "mkdir /w; cd /w; v=1; export E=$GIVEN; f() { echo \"f $1\"; }").await;
    output_is_exact(sandbox, shell).await;
    every_ending_is_true(shell).await;
    a_rollback_keeps_the_traps(shell).await;
    a_job_keeps_to_itself(shell).await;
    only_the_command_is_killed(sandbox, shell).await;
    assert_eq!(stdout(shell, "pwd; f $v; sh -c 'echo $E'").await, "/w\nf 1\nx y\n");
    assert_eq!(stdout(shell, "ls -A /tmp | grep '^.ex-' || :").await, "");
}

async fn output_is_exact(sandbox: &Container, shell: &mut Shell) {
    let bytes = noise(1 << 20);
    sandbox.files().write("/w/noise", bytes.clone()).await.unwrap();
    let output = shell.script("cat noise; cat noise >&2; (exit 3)").output().await.unwrap();
    assert!(output.stdout == &bytes && output.stderr == &bytes);
    assert_eq!(output.outcome, Outcome::Exited(3));
    assert_eq!(stdout(shell, "echo $?").await, "3\n");
    let reopened =
        run(shell, "printf a; printf b > /dev/stdout; printf '\\036' > /dev/stderr").await;
    assert_eq!(reopened, (0, "ab".into(), "\x1e".into()));

    let text: String =
        ('\x01'..'\u{200}').chain("\\\n'\"$(id)  \r\n".chars()).cycle().take(70_000).collect();
    assert!(stdout(shell, &format!("cat <<'END'\n{text}\nEND")).await == text + "\n");
    let cut = shell.script("echo 0123456789").max_output(2).output().await.unwrap();
    assert_eq!((&*cut.stdout, cut.stdout.tail()), (&b"01"[..], &b"9\n"[..]));
}

async fn every_ending_is_true(shell: &mut Shell) {
    for (script, code, printed) in [
        ("if", 2, ""),
        ("echo 'open", 2, ""),
        ("-x", 127, ""),
        ("cd /; v=2; echo bye; exit 7", 7, "bye\n"),
        ("trap 'echo last' EXIT; exit 7", 7, "last\n"),
        ("exec sh -c 'echo other; exit 5'", 5, "other\n"),
        ("set -e; false; echo no", 1, ""),
        ("cat; read line", 1, ""),
        ("exec > /dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; echo no", 0, ""),
        ("sh -c 'kill -s INT $$; echo no'", 130, ""),
        ("command() { :; }; read() { :; }; printf() { :; }; echo odd", 0, "odd\n"),
        ("unset -f read printf", 0, ""),
        ("set -eu", 0, ""),
        ("false; echo no", 1, ""),
        ("set +eu; false; echo yes", 0, "yes\n"),
    ] {
        let (actual, stdout, stderr) = run(shell, script).await;
        assert_eq!((actual, stdout.as_str()), (code, printed), "{script}: {stderr}");
        assert!(stderr.is_empty() || matches!(code, 2 | 127), "{script}: {stderr}");
    }
    assert!(!shell.was_rolled_back());
    run(shell, "exit").await;
    assert!(shell.was_rolled_back());
}

async fn a_rollback_keeps_the_traps(shell: &mut Shell) {
    let traps = stdout(shell, "trap 'echo \"it'\\''s over\"' EXIT; trap : USR1; trap").await;
    for _ in 0..2 {
        assert_eq!(stdout(shell, "trap - USR1; exit 0").await, "it's over\n");
        assert_eq!(stdout(shell, "trap").await, traps);
    }
    stdout(shell, "trap - EXIT USR1").await;
}

async fn a_job_keeps_to_itself(shell: &mut Shell) {
    let job = "mkfifo go; (read _ < go; cat noise; cat noise >&2; exit 9) & job=$!";
    assert_eq!(stdout(shell, job).await, "");
    assert_eq!(run(shell, "echo > go; wait $job").await, (9, String::new(), String::new()));
    stdout(shell, "cat go > got & exec 3> go").await;
    assert_eq!(stdout(shell, "echo fed >&3; exec 3>&-; wait; cat got").await, "fed\n");
}

async fn only_the_command_is_killed(sandbox: &Container, shell: &mut Shell) {
    stdout(shell, "sleep 600 & echo $! > earlier").await;
    let family = "(sleep 600 & echo $! > orphan); (while :; do sleep 1; done) & echo $! > fork";
    cancel(shell, &format!("{family}; g() {{ echo up; sleep 600; }}; g; : > rest")).await;
    sandbox.confirm_kills().await.unwrap();
    let is_alive = async |name| {
        succeeds(sandbox, &format!("grep -qs '^State:.[^Z]' /proc/$(cat /w/{name})/status")).await
    };
    eventually(async || !is_alive("orphan").await && !is_alive("fork").await).await;

    let endless = shell.script("v=2; while :; do :; done").timeout(Duration::from_millis(300));
    assert_eq!(endless.output().await.unwrap().outcome, Outcome::TimedOut);
    assert!(shell.was_rolled_back() && is_alive("earlier").await);
    stdout(shell, "test ! -e rest").await;
}

#[tokio::test]
async fn a_session_works_in_bash() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    assert_sessions_work(&sandbox, "bash").await;
    let shell = &mut sandbox.shell().await.unwrap();
    stdout(shell, "declare -A ages=([ann]=3)").await;
    assert_eq!(stdout(shell, "echo ${ages[ann]}").await, "3\n");
    stdout(shell, "set -E; trap 'exit 9' ERR").await;
    for _ in 0..2 {
        assert_eq!(stdout(shell, "echo fine").await, "fine\n");
        assert_eq!(run(shell, "false").await, (9, String::new(), String::new()));
    }
}

#[tokio::test]
async fn a_command_that_leaves_no_job_costs_the_session_three_forks() {
    let modal = Modal::start().await;
    let shell = &mut modal.sandbox().await.shell().await.unwrap();
    let mut pids = Vec::new();
    for _ in 0..10 {
        pids.push(stdout(shell, "sh -c 'echo $$'").await.trim().parse::<i64>().unwrap());
    }
    // The fourth is the command's own.
    assert!(pids.windows(2).any(|two| two[1] - two[0] <= 4), "{pids:?}");
}

#[tokio::test]
async fn a_timeout_adds_nothing_to_the_output() {
    let modal = Modal::start().await;
    let shell = &mut modal.sandbox().await.shell().await.unwrap();
    let slow = shell.script("sleep 600").timeout(Duration::from_millis(300));
    let output = slow.output().await.unwrap();
    assert_eq!((output.outcome, output.stderr.to_string()), (Outcome::TimedOut, String::new()));
}

#[tokio::test]
async fn a_session_works_in_dash() {
    assert_sessions_work(&*Modal::start().await.sandbox().await, "dash").await;
}

#[tokio::test]
async fn a_command_is_one_call_and_its_lines_are_live() {
    let modal = Modal::start().await;
    let mut shell = modal.sandbox().await.shell().await.unwrap();
    let (before, mut lines) = (modal.count("*"), Vec::new());
    for number in 0..10 {
        let on_line = |stream, line: &str| lines.push((stream, line.to_owned()));
        shell.script(format!("echo {number} >&2")).output_with_lines(on_line).await.unwrap();
    }
    assert_eq!(modal.count("*") - before, 10);
    assert_eq!((lines.len(), &lines[9]), (10, &(OutputStream::Stderr, "9".into())));
}

#[tokio::test]
async fn a_stop_that_races_with_the_end_leaves_the_session_whole() {
    let modal = Modal::start().await;
    let shell = &mut modal.sandbox().await.shell().await.unwrap();
    for micros in (1..30).map(|step| step * 200) {
        let command = shell.script("/bin/true").timeout(Duration::from_micros(micros));
        let outcome = command.output().await.unwrap().outcome;
        assert!(matches!(outcome, Outcome::TimedOut | Outcome::Exited(0)), "{outcome}");
        stdout(shell, "count=$((count + 1))").await;
    }
    assert_eq!(stdout(shell, "echo $count").await, "29\n");
}

#[tokio::test]
async fn a_stop_while_a_script_is_being_read_runs_no_part_of_it() {
    let modal = Modal::start().await;
    let shell = &mut modal.sandbox().await.shell().await.unwrap();
    let script = format!("# {}\nsleep 1000", "; echo >> /tmp/part ".repeat(3000));
    for micros in (1..20).map(|step| step * 500) {
        let command = shell.script(&script).timeout(Duration::from_micros(micros));
        assert_eq!(command.output().await.unwrap().outcome, Outcome::TimedOut);
        let next = shell.script("echo /tmp/par*").timeout(Duration::from_mins(1));
        assert_eq!(next.output().await.unwrap().stdout, "/tmp/par*\n");
    }
}

#[tokio::test]
async fn a_broken_connection_runs_nothing_twice() {
    let modal = Modal::start().await;
    modal.fault(Fault::lose_reply("TaskExecStdinWrite").every(2));
    modal.fault(Fault::cut_stream("TaskExecStdioRead", 50));
    let shell = &mut modal.sandbox().await.shell().await.unwrap();
    for count in 1..6 {
        assert_eq!(stdout(shell, "n=$((n + 1)); echo $n").await, format!("{count}\n"));
    }
    assert!(modal.fake.unfired_faults().is_empty());
}

#[tokio::test]
async fn an_outage_is_an_unknown_outcome_and_ends_the_session() {
    let modal = Modal::start().await;
    let retry = RetryPolicy { max_retries: 1, ..RetryPolicy::default() };
    let client = Client::builder().vars(modal.fake.vars()).retry(retry).build().unwrap();
    let sandbox = client.sandbox(modal.sandbox().await.id()).unwrap();
    let mut shell = sandbox.shell().await.unwrap();
    modal.fault(Fault::status("TaskExecStdinWrite", Code::Unavailable).times(2));
    refused!(shell.script("true").output().await, Error::OutcomeUnknown { .. });
    refused!(shell.script("true").output().await, Error::ShellEnded { .. });
}

#[tokio::test]
async fn a_lost_sandbox_is_an_outcome_and_then_an_error() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let mut shell = sandbox.shell().await.unwrap();
    let end = async {
        eventually(async || succeeds(&sandbox, "test -e /up").await).await;
        sandbox.terminate().await.unwrap();
    };
    let (output, ()) = tokio::join!(shell.script(": > /up; sleep 600").output(), end);
    assert_eq!(output.unwrap().outcome, Outcome::SandboxLost(SandboxEnd::Terminated));
    refused!(shell.script("true").output().await, Error::SandboxGone { .. });
}

#[tokio::test]
async fn what_cannot_run_is_refused_with_its_cause() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let mut shell = sandbox.shell().await.unwrap();
    for script in [" ", "a\0b", &"#".repeat((1 << 20) + 1)] {
        refused!(shell.script(script).output().await, Error::InvalidInput { .. });
    }
    stdout(&mut shell, "echo 'echo broken profile >&2; exit 3' >> /etc/profile").await;
    let message = refused!(sandbox.shell().await, Error::ShellEnded { .. });
    assert!(message.contains("broken profile; the shell exited with code 3"), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_live_client_keeps_the_sandbox_from_idling_out() {
    let modal = Modal::start().await;
    let options = || SandboxOptions::new().idle_timeout(Duration::from_secs(20));
    let (kept, abandoned) = (modal.create(options()).await, modal.create(options()).await);
    let limit = Duration::from_secs(4);
    let mut live = kept.shell().silence_limit(limit).await.unwrap();
    stdout(&mut live, "v=1; sleep 600 & echo $! > /job").await;

    // A runtime that is never driven again is a client that has died.
    let (vars, id) = (modal.fake.vars(), abandoned.id().to_owned());
    let die = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let sandbox = Client::from_vars(vars).unwrap().sandbox(&id).unwrap();
        let mut shell =
            runtime.block_on(sandbox.shell().silence_limit(limit).into_future()).unwrap();
        runtime.block_on(stdout(&mut shell, "sleep 600 &"));
        std::mem::forget((shell, runtime));
    };
    tokio::task::spawn_blocking(die).await.unwrap();
    eventually(async || {
        !succeeds(&abandoned, "grep -qs 'MODAL_CLIENT_[S]UPERVISOR' /proc/*/cmdline").await
    })
    .await;
    let idles_out = async |sandbox: &modal_client::Sandbox| {
        modal.fake.advance_clock(Duration::from_secs(21)).await;
        sandbox.poll().await.unwrap() == Some(SandboxEnd::IdleTimeout)
    };
    eventually(async || idles_out(&abandoned).await).await;
    assert_eq!(stdout(&mut live, "echo $v").await, "1\n");

    live.close().await;
    sh(&kept, "kill -0 $(cat /job)").await;
    assert!(idles_out(&kept).await);
}
