//! The logs of Apps.

use std::time::{Duration, SystemTime};

use modal_fake_server::Script;
use modal_proto::{api, router};
use prost_types::Timestamp;
use tonic::Streaming;

use crate::wire::{Sandbox, Wire, eventually, message, real, scripted, words};

async fn running(wire: &Wire, script: &str) -> Sandbox {
    wire.sandbox_with(|it| it.entrypoint_args = words(&["sh", "-c", script])).await
}

async fn press_enter(sandbox: &Sandbox) {
    let request =
        message!(router::SandboxStdinWriteV2Request { task_id: &sandbox.task_id, data: "\n" });
    sandbox.router.call::<()>("SandboxStdinWriteV2", request).await.unwrap();
}

async fn follow(wire: &Wire, after: &str, search: &str) -> Streaming<api::TaskLogsBatch> {
    let request = message!(api::AppGetLogsRequest {
        app_id: &wire.app_id,
        timeout: 600_f32,
        last_entry_id: after,
        search_text: search
    });
    wire.stream("AppGetLogs", vec![request]).await.unwrap()
}

async fn next(log: &mut Streaming<api::TaskLogsBatch>) -> (String, api::TaskLogsBatch) {
    let batch = log.message().await.unwrap().unwrap();
    (batch.items.iter().map(|item| &*item.data).collect(), batch)
}

async fn since(wire: &Wire, start: SystemTime) -> Vec<String> {
    let request = message!(api::AppFetchLogsRequest {
        app_id: &wire.app_id,
        since: Timestamp::from(start),
        until: Timestamp::from(SystemTime::now())
    });
    let reply: api::AppFetchLogsResponse = wire.call("AppFetchLogs", request).await.unwrap();
    reply.batches.into_iter().flat_map(|batch| batch.items).map(|item| item.data).collect()
}

#[tokio::test]
async fn a_follower_gets_each_part_of_a_line_as_it_is_printed() {
    let (_fake, wire) = real().await;
    let (mut all, mut searched) = (follow(&wire, "", "").await, follow(&wire, "", "ab").await);
    let sandbox = running(&wire, "printf a; read _; echo b").await;
    let (text, first) = next(&mut all).await;
    assert_eq!((&*text, &first.task_id), ("a", &sandbox.task_id));
    press_enter(&sandbox).await;
    assert_eq!(next(&mut all).await.0, "b\n");
    assert_eq!(next(&mut searched).await.0, "ab\n");
    assert_eq!(next(&mut follow(&wire, &first.entry_id, "").await).await.0, "b\n");
    assert_eq!(since(&wire, SystemTime::UNIX_EPOCH).await, ["ab\n"]);

    sandbox.wait(600.0).await.unwrap();
    wire.call::<()>("AppStop", message!(api::AppStopRequest { app_id: &wire.app_id }))
        .await
        .unwrap();
    assert!(next(&mut all).await.1.app_done);
}

#[tokio::test]
async fn lines_keep_their_own_times_after_much_output() {
    let (fake, wire) = real().await;
    let sandbox = running(&wire, "seq 30000; read _; echo late").await;
    eventually(async || since(&wire, SystemTime::UNIX_EPOCH).await.len() == 30_000).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let middle = SystemTime::now();
    press_enter(&sandbox).await;
    sandbox.wait(600.0).await.unwrap();
    assert_eq!(since(&wire, middle).await, ["late\n"]);

    fake.advance_clock(Duration::from_secs(3600)).await;
    assert_eq!(since(&wire, SystemTime::UNIX_EPOCH).await.len(), 30_001);
}

#[tokio::test]
async fn a_client_finds_new_lines_by_its_own_clock_after_ours_was_put_ahead() {
    let (fake, wire) = scripted().await;
    fake.script(Script::matching("sh -c greet").stdout("hello\n")).unwrap();
    fake.advance_clock(Duration::from_secs(86_400)).await;
    let start = SystemTime::now();
    running(&wire, "greet").await.wait(600.0).await.unwrap();
    assert_eq!(since(&wire, start).await, ["hello\n"]);
}
