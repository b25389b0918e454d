//! Every byte of input and output arrives once, or there is an error.

use std::time::Duration;

use modal_client::{Child, Error, Outcome, OwnedSandbox};
use modal_fake_server::Script;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{Scene, assert_fails, on_each_backend};

const READ: &str = "TaskExecStdioRead";
const ACCESS: &str = "*GetCommandRouterAccess";

/// Starts a command that writes these pieces, with a pause after each.
async fn writing(scene: &Scene, pieces: &[&[u8]]) -> (OwnedSandbox, Child) {
    let write = |script: Script, piece: &&[u8]| {
        script.stdout(piece.to_vec()).sleep(Duration::from_millis(2))
    };
    scene.fake.script(pieces.iter().fold(Script::matching("write"), write).exit(0)).unwrap();
    let sandbox = scene.launch().await;
    let mut child = sandbox.command("write").spawn().await.unwrap();
    child.stderr = None;
    (sandbox, child)
}

#[tokio::test]
async fn progress_gives_a_stream_its_retries_back() {
    on_each_backend(async |scene| {
        let numbers: String = (1..=30).map(|number| format!("{number}\n")).collect();
        scene.fault(json!({"kind": "cut_stream", "method": READ, "after_bytes": 2}));
        let (_, child) = writing(&scene, &[numbers.as_bytes()]).await;
        let output = child.wait_with_output().await.unwrap();
        assert_eq!((output.outcome, output.stdout.text()), (Outcome::Exited(0), numbers.into()));
        assert!(scene.count(READ) > 40 && scene.count("TaskExecStart") == 1);
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_cannot_be_resumed_never_ends_cleanly() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "cut_stream", "method": READ, "after_bytes": 2}));
        scene.fault(json!({"kind": "status", "method": READ, "code": "UNAVAILABLE", "skip": 1}));
        let mut stdout = writing(&scene, &[b"1\n2\n"]).await.1.stdout.unwrap();
        assert_eq!(stdout.chunk().await.unwrap().unwrap(), "1\n");
        for _ in 0..2 {
            assert_fails!(stdout.chunk().await, Error::Unavailable(_));
        }
    })
    .await;
}

#[tokio::test]
async fn a_token_that_expires_in_the_middle_of_a_stream_is_renewed() {
    on_each_backend(async |scene| {
        let cut = |times| {
            json!({"kind": "cut_stream", "method": READ, "after_bytes": 4,
                "code": "UNAUTHENTICATED", "times": times})
        };
        let (_, mut child) = writing(&scene, &[b"one\ntwo\nthree\n"]).await;
        child.wait().await.unwrap();
        scene.fake.clear_journal();
        scene.fault(cut(2));
        assert_eq!(child.wait_with_output().await.unwrap().stdout, "one\ntwo\nthree\n");
        let offset = |call: modal_fake_server::Call| call.request["offset"].as_u64().unwrap_or(0);
        assert!(scene.fake.calls(READ).into_iter().map(offset).eq([0, 4, 8]));
        let renewals = || {
            let calls = scene.fake.calls(ACCESS).into_iter();
            calls.filter(|call| call.code == Some(modal_fake_server::Code::Ok)).count()
        };
        assert_eq!((renewals(), scene.count("TaskExecStart")), (2, 0));

        let (_, mut child) = writing(&scene, &[b"one\ntwo\nthree\n"]).await;
        child.wait().await.unwrap();
        scene.fake.clear_journal();
        scene.fault(cut(1));
        scene
            .fault(json!({"kind": "status", "method": READ, "code": "UNAUTHENTICATED", "skip": 1}));
        assert_fails!(child.wait_with_output().await, Error::Auth(_));
        assert_eq!(renewals(), 1);
    })
    .await;
}

#[tokio::test]
async fn text_is_decoded_whole_and_bytes_are_left_alone() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "cut_stream", "method": READ, "after_bytes": 3, "times": 1}));
        let (_, child) = writing(&scene, &[b"a\xFF\xE2", b"\x82\xAC\n"]).await;
        let modal_client::Output { outcome, stdout, .. } = child.wait_with_output().await.unwrap();
        assert_eq!(outcome, Outcome::Exited(0));
        assert_eq!((&*stdout, &*stdout.text()), (&b"a\xFF\xE2\x82\xAC\n"[..], "a\u{FFFD}€\n"));
    })
    .await;
}

#[tokio::test]
async fn closing_stdin_needs_no_flush_and_no_input_is_an_end() {
    let (_scene, sandbox) = Scene::with_processes().await;
    let limit = Duration::from_secs(30);
    let mut child = sandbox.command("wc").arg("-c").timeout(limit).spawn().await.unwrap();
    child.stdin.take().unwrap().write_all(b"hello").await.unwrap();
    let counted = child.wait_with_output().await.unwrap();
    let copied = sandbox.command("cat").timeout(limit).output().await.unwrap();
    assert!(counted.success() && copied.success());
    assert_eq!([counted.stdout.text(), copied.stdout.text()], ["5\n", ""]);
}

#[tokio::test]
async fn large_input_survives_a_message_cap_and_a_lost_reply() {
    let (scene, sandbox) = Scene::with_processes().await;
    let mut block = vec![0; (1 << 20) + 1];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let mut input = block.repeat(64);
    input.truncate(64 << 20);
    scene.fault(json!({"kind": "message_cap", "bytes": 4 << 20}));
    let run = async |script| {
        scene.fault(
            json!({"kind": "lose_reply", "method": "TaskExecStdinWrite", "skip": 2, "times": 1}),
        );
        let output = sandbox.script(script).input(input.clone()).output().await.unwrap();
        assert_eq!(output.outcome, Outcome::Exited(0));
        output.stdout
    };
    assert_eq!(run("wc -c").await, "67108864\n");
    assert!(run("cat").await == &input);

    // No message met the cap.
    assert_eq!(scene.fake.unfired_faults().len(), 1);
    scene.fake.clear_faults();
}
