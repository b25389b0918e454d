//! Commands and their streams.

use modal_fake_server::Script;
use modal_proto::{
    api::{self, generic_result::GenericStatus},
    router::{self, task_exec_stdin_write_stream_request::Payload},
};
use tonic::Code;

use crate::wire::{Reply, Sandbox, message, real, refusal, scripted, words};

pub async fn stream_in(
    sandbox: &Sandbox,
    id: &str,
    offset: u64,
    data: &'static str,
    ends: bool,
) -> Reply<()> {
    let start = message!(router::TaskExecStdinWriteStreamStart {
        task_id: &sandbox.task_id,
        exec_id: id,
        offset: offset
    });
    let parts = [Payload::Start(start), Payload::Data(data.into())]
        .into_iter()
        .chain(ends.then_some(Payload::End(Default::default())));
    let requests =
        parts.map(|part| router::TaskExecStdinWriteStreamRequest { payload: Some(part) }).collect();
    sandbox.router.stream::<()>("TaskExecStdinWriteStream", requests).await.map(drop)
}

#[tokio::test]
async fn output_replays_from_any_offset() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    let id = sandbox.exec(&["seq", "200000"]).await;
    assert_eq!(
        sandbox.exit("TaskExecWait", &id).await.unwrap(),
        Some(0),
        "it does not wait for a reader"
    );
    let all: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    for offset in [0, 70_001, all.len()] {
        assert!(sandbox.read(&id, offset as u64).await.0.concat() == all.as_bytes()[offset..]);
    }
}

#[tokio::test]
async fn a_repeated_start_or_write_takes_effect_once() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    let request = sandbox.exec_request(&["sh", "-c", "echo ran >> /count; cat; cat /count"]);
    let id = sandbox.start(request.clone()).await.unwrap();
    sandbox.start(request).await.unwrap();
    sandbox.write(&id, 0, "ab", false).await.unwrap();
    sandbox.write(&id, 0, "abc", false).await.unwrap();
    assert_eq!(refusal(sandbox.write(&id, 9, "x", false).await).0, Code::FailedPrecondition);
    assert_eq!(refusal(stream_in(&sandbox, &id, 2, "x", true).await).0, Code::FailedPrecondition);
    stream_in(&sandbox, &id, 3, "de", false).await.unwrap();
    stream_in(&sandbox, &id, 5, "f", true).await.unwrap();
    assert_eq!(sandbox.output(&id).await, "abcdefran\n");
}

#[tokio::test]
async fn signals_and_what_is_missing_have_modals_statuses() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    assert_eq!(sandbox.attempt("kill -TERM $$").await.0, 143);
    let id = sandbox.exec(&["no-such-program"]).await;
    let complaint = sandbox.output(&id).await;
    assert!(complaint.contains(r#"error finding executable "no-such-program" in PATH"#));
    assert_eq!(sandbox.exit("TaskExecWait", &id).await.unwrap(), Some(128));

    let (request, workdir) = (sandbox.exec_request(&["true"]), Some("/absent".into()));
    let id = sandbox.start(router::TaskExecStartRequest { workdir, ..request }).await.unwrap();
    assert!(sandbox.output(&id).await.contains("failed to find initial working directory"));
    assert_eq!(sandbox.exit("TaskExecWait", &id).await.unwrap(), Some(128));
}

#[tokio::test]
async fn a_terminal_has_its_size_and_takes_the_end_of_stdin() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    let pty_info = Some(message!(api::PtyInfo {
        enabled: true,
        winsz_rows: 24_u32,
        winsz_cols: 80_u32,
        env_term: "xterm"
    }));
    let request =
        sandbox.exec_request(&["sh", "-c", "cat >/dev/null; echo; stty size; echo $TERM >&2"]);
    let id = sandbox.start(router::TaskExecStartRequest { pty_info, ..request }).await.unwrap();
    sandbox.write(&id, 0, "no newline", true).await.unwrap();
    assert_eq!(sandbox.output(&id).await, "no newline\r\n24 80\r\nxterm\r\n");
}

#[tokio::test]
async fn a_command_outlives_the_closing_of_its_terminal() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    let pty_info = Some(message!(api::PtyInfo { enabled: true }));
    let script = "read line; cat; exec <&- >&- 2>&-; until [ -e /go ]; do sleep 0.01; done; exit 7";
    let request = sandbox.exec_request(&["sh", "-c", script]);
    let id = sandbox.start(router::TaskExecStartRequest { pty_info, ..request }).await.unwrap();
    sandbox.write(&id, 0, "line\n", true).await.unwrap();
    sandbox.output(&id).await;
    sandbox.sh("touch /go").await;
    assert_eq!(sandbox.exit("TaskExecWait", &id).await.unwrap(), Some(7));
}

#[tokio::test]
async fn a_sandbox_ends_with_its_main_process() {
    let (_fake, wire) = real().await;
    let sandbox = wire
        .sandbox_with(|it| it.entrypoint_args = words(&["sh", "-c", "echo said; exit 42"]))
        .await;
    let result = sandbox.wait(600.0).await.unwrap();
    assert_eq!((result.status(), result.exitcode), (GenericStatus::Failure, 42));
    let request =
        message!(api::AppFetchLogsRequest { app_id: &wire.app_id, sandbox_id: &sandbox.id });
    let logs: api::AppFetchLogsResponse = wire.call("AppFetchLogs", request).await.unwrap();
    assert_eq!(logs.batches[0].items[0].data, "said\n");
}

#[tokio::test]
async fn a_script_keeps_its_chunks_and_the_latest_match_wins() {
    let (fake, wire) = scripted().await;
    fake.script(Script::matching("*").exit(1)).unwrap();
    let script = Script::matching("sh -c *pytest*")
        .stdout([0xff, 0xe2])
        .echo_stdin()
        .repeat_stdout("x", 2)
        .exit(3);
    fake.script(script).unwrap();
    let sandbox = wire.sandbox().await;
    let id = sandbox.exec(&["sh", "-c", "cd /app\npytest tests/"]).await;
    sandbox.write(&id, 0, "in", true).await.unwrap();
    assert_eq!(sandbox.read(&id, 0).await.0, [&b"\xff\xe2"[..], b"in", b"x", b"x"]);
    assert_eq!(sandbox.exit("TaskExecWait", &id).await.unwrap(), Some(3));
    assert_eq!(sandbox.attempt("other").await.0, 1);
}

#[tokio::test]
async fn an_unmatched_command_shows_its_argv() {
    let (_fake, wire) = scripted().await;
    let sandbox = wire.sandbox().await;
    let (_, complaint) = refusal(sandbox.start(sandbox.exec_request(&["make", "a b"])).await);
    assert!(complaint.starts_with(r#"No script matches ["make", "a b"]"#), "{complaint}");
}

#[tokio::test]
async fn any_user_can_find_and_kill_a_file_write_which_then_leaves_nothing() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    let tool = "/__modal/.bin/modal-sandbox-fs-tools";
    let mut request = sandbox.exec_request(&[tool, r#"{"WriteFile": {"path": "/d/file"}}"#]);
    request.env.insert("MARK".into(), "the-write".into());
    let write = sandbox.start(request).await.unwrap();
    sandbox.write(&write, 0, "a part", false).await.unwrap();
    sandbox.sh("until test -s /d/.modal*; do sleep 0.01; done").await;

    sandbox.sh("kill -9 $(grep -ls MARK=the-write /proc/[0-9]*/environ | cut -d/ -f3)").await;
    assert_eq!(sandbox.exit("TaskExecWait", &write).await.unwrap(), Some(137));
    assert_eq!(sandbox.sh("ls -A /d").await, "");
}

#[tokio::test]
async fn a_writer_that_is_refused_because_its_command_is_exiting_finds_the_exit() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    let id = sandbox.exec(&["sh", "-c", "read _; exec <&-; sleep 0.05; exit 3"]).await;
    let input = "\n".repeat(2_000_000).leak();
    assert_eq!(refusal(sandbox.write(&id, 0, input, true).await).0, Code::FailedPrecondition);
    assert_eq!(sandbox.exit("TaskExecPoll", &id).await.unwrap(), Some(3));
}
