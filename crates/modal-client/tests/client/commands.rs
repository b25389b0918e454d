//! Commands and their streams.

use std::{io::ErrorKind, time::Duration};

use modal_client::{Error, Outcome, OutputStream, Pty, SandboxEnd, SandboxOptions};
use modal_fake_server::Fault;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use crate::{
    stub::{Connections, Stub, create},
    support::{Modal, eventually, noise, sh, succeeds},
};

on_both_backends!(
    arguments_arrive_word_for_word,
    streams_are_live,
    streams_survive_breaks,
    only_a_whole_input_goes_as_a_stream,
    outcomes_differ,
    another_handle_can_take_over,
    a_terminal_has_its_size,
);

async fn arguments_arrive_word_for_word(modal: &Modal) {
    let script = r#"printf '%s|' "$@" "$V" "$PWD""#;
    let command = modal.sandbox().await.script(script).args(["sh", "a b", "", "$(id)", "é\n"]);
    let output = command.env("V", "x='y'").workdir("/tmp").output().await.unwrap();
    assert_eq!(output.stdout, "a b||$(id)|é\n|x='y'|/tmp|");
}

async fn streams_are_live(modal: &Modal) {
    let mut child = modal.sandbox().await.command("cat").spawn().await.unwrap();
    let (mut stdin, mut lines) =
        (child.stdin.take().unwrap(), child.stdout.take().unwrap().lines());
    for word in ["one", "two"] {
        stdin.write_all(format!("{word}\n").as_bytes()).await.unwrap();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), word);
        assert_eq!(child.poll().await.unwrap(), None);
    }
    drop(stdin);
    assert_eq!(lines.next_line().await.unwrap(), None);
    assert!(child.wait().await.unwrap().success());
}

async fn streams_survive_breaks(modal: &Modal) {
    let (sandbox, input) = (modal.sandbox().await, noise(9 << 20));
    modal.fault(Fault::lose_reply("TaskExecStart").times(1));
    modal.fault(Fault::lose_reply("TaskExecStdinWrite").skip(1).times(1));
    modal.fault(Fault::cut_stream("TaskExecStdioRead", 500_000));
    let output =
        sandbox.script("echo ran >> /tmp/runs; cat").input(input.clone()).output().await.unwrap();
    assert!(output.success() && output.stdout == &input);
    assert_eq!(sh(&sandbox, "cat /tmp/runs").await, "ran\n");
    assert!(modal.fake.unfired_faults().is_empty());
}

async fn only_a_whole_input_goes_as_a_stream(modal: &Modal) {
    let sandbox = modal.sandbox().await;
    for (written, streams) in [("a", 0), ("", 1)] {
        let mut child = sandbox.command("cat").spawn().await.unwrap();
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(written.as_bytes()).await.unwrap();
        let pieces = futures_util::stream::iter([Ok(b"b".to_vec()), Ok(b"c".to_vec())]);
        stdin.write_last_pieces(pieces).await.unwrap();
        assert_eq!(child.wait_with_output().await.unwrap().stdout, &format!("{written}bc"));
        assert_eq!(modal.fake.calls("TaskExecStdinWriteStream").len(), streams);
    }
}

async fn outcomes_differ(modal: &Modal) {
    let sandbox = modal.sandbox().await;
    assert_eq!(sandbox.script("exit 137").status().await.unwrap(), Outcome::Exited(137));
    assert_eq!(sandbox.script("kill -TERM $$").status().await.unwrap(), Outcome::Signaled(15));
    let slow = sandbox.command("sleep").arg("600").timeout(Duration::from_secs(2));
    assert_eq!(slow.status().await.unwrap(), Outcome::TimedOut);

    let mut child = sandbox.command("sleep").arg("600").spawn().await.unwrap();
    sandbox.terminate().await.unwrap();
    assert_eq!(child.wait().await.unwrap(), Outcome::SandboxLost(SandboxEnd::Terminated));
}

async fn another_handle_can_take_over(modal: &Modal) {
    let sandbox = modal.sandbox().await;
    let mut first = sandbox.command("cat").spawn().await.unwrap();
    first.stdin.as_mut().unwrap().write_all(b"one ").await.unwrap();
    let id = first.detach().await.unwrap().to_string().parse().unwrap();

    let mut second = modal.client.sandbox(sandbox.id()).unwrap().attach(&id).await.unwrap();
    let mut stdin = second.reopen_stdin().await.unwrap();
    stdin.write_all(b"two").await.unwrap();
    stdin.shutdown().await.unwrap();
    let mut text = String::new();
    second.stdout.take().unwrap().starting_at(2).read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "e two");
    refused!(sandbox.attach(&"ex-absent".parse().unwrap()).await, Error::NotFound(_));
}

async fn a_terminal_has_its_size(modal: &Modal) {
    let command = modal.sandbox().await.script("stty size; echo $TERM >&2");
    let output = command.pty(Pty::new(40, 120).term("vt100")).output().await.unwrap();
    assert_eq!(output.stdout, "40 120\r\nvt100\r\n");
}

#[tokio::test]
async fn a_kill_or_a_drop_ends_the_children_too() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let bystander = sandbox.command("sleep").arg("600").spawn().await.unwrap();
    for is_dropped in [false, true] {
        let command = sandbox.script("sleep 600 & echo $!; wait").kill_on_drop();
        let mut child = command.spawn().await.unwrap();
        let pid = child.stdout.take().unwrap().lines().next_line().await.unwrap().unwrap();
        if !is_dropped {
            assert_eq!(child.kill().await.unwrap(), Outcome::Signaled(9));
        }
        drop(child);
        eventually(async || !succeeds(&sandbox, &format!("kill -0 {pid}")).await).await;
    }
    assert_eq!(bystander.poll().await.unwrap(), None);
}

#[tokio::test]
async fn output_can_be_capped_and_merged() {
    let modal = Modal::start().await;
    let command = modal.sandbox().await.script("echo a; echo b >&2; echo c").merge_stderr();
    let output = command.max_output(4).output().await.unwrap();
    assert_eq!((&*output.stdout, output.stdout.cut_bytes()), (&b"a\nb\n"[..], 2));
}

#[tokio::test]
async fn writing_to_a_command_that_has_ended_is_a_broken_pipe() {
    let modal = Modal::start().await;
    let mut child = modal.sandbox().await.command("true").spawn().await.unwrap();
    let mut stdin = child.stdin.take().unwrap();
    assert!(child.wait().await.unwrap().success());
    let error = stdin.write_all(&vec![0; 8 << 20]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn a_warm_command_calls_only_the_router() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    modal.fake.clear_journal();
    sh(&sandbox, "true").await;
    assert_eq!(modal.count("TaskExec*"), modal.count("*"));
    assert_eq!(modal.count("*") - modal.count("TaskExecStdinWrite"), 4);
}

#[tokio::test]
async fn a_router_connection_is_shared_and_released_when_idle() {
    let (control, router) = (Stub::start().await, Stub::start().await);
    control.routes_to(router.port);
    let run = async |client| {
        let sandbox = create(client, SandboxOptions::new()).await.unwrap();
        assert!(sandbox.command("true").status().await.unwrap().success());
        sandbox
    };
    let keeping = control.client();
    for _ in 0..3 {
        run(&keeping).await;
    }
    assert_eq!(router.connections(), Connections { opened: 1, closed: 0 });

    let releasing =
        control.builder().router_idle_timeout(Duration::from_millis(50)).build().unwrap();
    let sandbox = run(&releasing).await;
    eventually(async || router.connections().closed > 0).await;
    assert!(sandbox.command("true").status().await.unwrap().success());
}

#[tokio::test]
async fn a_command_that_does_not_read_holds_its_writer_back() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let mut child =
        sandbox.script("until [ -e /go ]; do sleep 0.05; done; wc -c").spawn().await.unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), vec![0; 64 << 20]);
    let mut left = &input[..];
    let _ = tokio::time::timeout(Duration::from_secs(1), stdin.write_all_buf(&mut left)).await;
    assert!(left.len() > 32 << 20, "only {} bytes were held back", left.len());

    sh(&sandbox, "touch /go").await;
    stdin.write_all(left).await.unwrap();
    drop(stdin);
    assert_eq!(child.wait_with_output().await.unwrap().stdout, "67108864\n");
}

#[tokio::test]
async fn a_connection_takes_as_many_calls_as_its_server_allows_and_no_more() {
    let stub = Stub::start().await;
    let client = stub.client();
    // The stub allows 200.
    for (at_once, opened) in [(1, 1), (1, 1), (200, 1), (201, 2)] {
        let calls = (0..at_once).map(|_| client.delete_image("im-1"));
        futures_util::future::try_join_all(calls).await.unwrap();
        assert_eq!(stub.connections().opened, opened, "with {at_once} at once");
    }
}

#[tokio::test]
async fn one_call_shows_collects_and_times_out() {
    let modal = Modal::start().await;
    let script = r"printf 'a\377b\r\nlast'; echo oops >&2; sleep 600";
    let command = modal.sandbox().await.command("sh").args(["-c", script]);
    let (output, mut lines) = crate::support::with_enough_time(async |limit| {
        let mut lines = Vec::new();
        let on_line = |stream, line: &str| lines.push((line.to_owned(), stream));
        let output = command.clone().timeout(limit).output_with_lines(on_line).await.ok()?;
        (!output.stderr.is_empty()).then_some((output, lines))
    })
    .await;
    assert_eq!(output.outcome, Outcome::TimedOut);
    assert_eq!(output.stdout, b"a\xffb\r\nlast");
    lines.sort_by(|a, b| a.0.cmp(&b.0));
    let [out, err] = [OutputStream::Stdout, OutputStream::Stderr];
    assert_eq!(lines, [("a\u{fffd}b".into(), out), ("last".into(), out), ("oops".into(), err)]);
}

#[tokio::test]
async fn lines_survive_a_byte_that_is_not_utf8() {
    let modal = Modal::start().await;
    let command = modal.sandbox().await.command("cat").input(&b"\xff\nok"[..]);
    let mut lines = command.spawn().await.unwrap().stdout.take().unwrap().text_lines();
    for expected in [Some("\u{fffd}"), Some("ok"), None] {
        assert_eq!(lines.next_line().await.unwrap().as_deref(), expected);
    }
}
