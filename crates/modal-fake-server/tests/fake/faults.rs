//! Each fault does what it says.

use std::time::Duration;

use modal_fake_server::{FakeModal, Fault, Script};
use modal_proto::api::{self, generic_result::GenericStatus};
use prost::Message;
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    clock::advance,
    commands::stream_in,
    rules::{list, tagged},
    wire::{eventually, refusal, scripted},
};

fn only(fake: &FakeModal, fault: Value) {
    assert_eq!(fake.unfired_faults(), []);
    fake.clear_faults();
    fake.add_fault(Fault::from_json(&fault.to_string()).unwrap()).unwrap();
}

#[tokio::test]
async fn times_skip_and_every_choose_the_calls() {
    let (fake, wire) = scripted().await;
    only(
        &fake,
        json!({"kind": "status", "method": "App*", "code": "UNAVAILABLE", "skip": 1, "every": 2, "times": 2}),
    );
    let mut failed = Vec::new();
    for _ in 0..8 {
        failed.push(u8::from(wire.app("test", "").await.is_err()));
    }
    assert_eq!((failed, fake.faults()[0].fired), (vec![0, 0, 1, 0, 1, 0, 0, 0], 2));
}

#[tokio::test]
async fn only_the_reply_faults_do_the_work() {
    let (fake, wire) = scripted().await;
    let create = async || wire.create(wire.create_request(|_| {})).await;
    only(&fake, json!({"kind": "lose_reply", "method": "SandboxCreate*"}));
    assert_eq!((refusal(create().await).0, fake.running().len()), (Code::Unavailable, 1));

    only(&fake, json!({"kind": "delay_reply", "method": "SandboxCreate*", "ms": 3_600_000}));
    tokio::select! {
        _ = create() => panic!("the reply came"),
        () = eventually(async || fake.running().len() == 2) => {}
    }
    only(&fake, json!({"kind": "hang", "method": "SandboxCreate*"}));
    tokio::select! {
        _ = create() => panic!("the reply came"),
        () = eventually(async || fake.faults()[0].fired == 1) => {}
    }
    only(&fake, json!({"kind": "drop_connection", "method": "SandboxCreate*"}));
    assert!(create().await.is_err());
    assert_eq!(fake.running().len(), 2);
}

#[tokio::test]
async fn delayed_work_happens_though_its_client_has_left() {
    let (fake, wire) = scripted().await;
    fake.add_fault(Fault::delay("SandboxCreateV2", Duration::from_millis(300))).unwrap();
    tokio::select! {
        _ = wire.sandbox() => {}
        () = eventually(async || fake.faults()[0].fired == 1) => {}
    }
    eventually(async || fake.running().len() == 1).await;
}

#[tokio::test]
async fn a_throttle_carries_its_hint() {
    let (fake, wire) = scripted().await;
    only(&fake, json!({"kind": "throttle", "method": "App*", "retry_after_ms": 250}));
    let status = wire.app("test", "").await.unwrap_err();
    let hint: api::RpcRetryPolicy =
        api::RpcStatus::decode(status.details()).unwrap().details[0].to_msg().unwrap();
    assert_eq!((status.code(), hint.retry_after_secs), (Code::ResourceExhausted, 0.25));
}

#[tokio::test]
async fn streams_are_cut_at_the_byte_in_both_directions() {
    let (fake, wire) = scripted().await;
    fake.script(Script::matching("cat").echo_stdin()).unwrap();
    let sandbox = wire.sandbox().await;
    let id = sandbox.exec(&["cat"]).await;
    only(&fake, json!({"kind": "cut_stream", "method": "TaskExecStd*", "after_bytes": 4}));
    assert_eq!(refusal(stream_in(&sandbox, &id, 0, "abcdef", true).await).0, Code::Unavailable);
    stream_in(&sandbox, &id, 4, "ef", true).await.unwrap();
    assert_eq!(
        sandbox.read(&id, 1).await,
        (vec!["bcd".into(), "e".into()], Some(Code::Unavailable))
    );
    assert_eq!(sandbox.read(&id, 5).await, (vec!["f".into()], None));
    assert_eq!(fake.faults()[0].fired, 2);
}

#[tokio::test]
async fn lists_can_be_made_to_lie() {
    let (fake, wire) = scripted().await;
    for pairs in [&[("a", "1"), ("b", "2")][..], &[("a", "1")], &[]] {
        tagged(&wire, pairs).await;
    }
    let rows = async || list(&wire, &[("a", "1"), ("b", "2")], 0.0).await;
    for (kind, count) in [("ignore_tag_filter", 3), ("partial_tag_filter", 2)] {
        only(&fake, json!({"kind": kind}));
        assert_eq!(rows().await.len(), count);
    }
    only(&fake, json!({"kind": "rows_without_tags"}));
    assert_eq!(rows().await[0].tags, []);
    only(&fake, json!({"kind": "list_lag", "ms": 5000}));
    assert_eq!(rows().await.len(), 0);
    advance(&fake, 5).await;
    assert_eq!(rows().await.len(), 1);
    only(&fake, json!({"kind": "page_size", "rows": 2}));
    assert_eq!(list(&wire, &[], 0.0).await.len(), 2);
}

#[tokio::test]
async fn a_terminate_can_be_ignored_or_slow() {
    let (fake, wire) = scripted().await;
    let sandbox = wire.sandbox().await;
    only(&fake, json!({"kind": "ignore_terminate"}));
    sandbox.terminate().await;
    only(&fake, json!({"kind": "slow_terminate", "ms": 10_000}));
    sandbox.terminate().await;
    advance(&fake, 9).await;
    assert_eq!(sandbox.status().await, GenericStatus::Unspecified);
    advance(&fake, 1).await;
    assert_eq!(sandbox.status().await, GenericStatus::Terminated);
    only(&fake, json!({"kind": "forget_ended"}));
    assert_eq!(refusal(sandbox.wait(0.0).await).0, Code::NotFound);
}

#[tokio::test]
async fn a_sandbox_can_fail_to_start_or_die_at_work() {
    let (fake, wire) = scripted().await;
    only(&fake, json!({"kind": "fail_start", "message": "bad workdir /data"}));
    let unborn = wire.sandbox().await;
    let result = unborn.wait(0.0).await.unwrap();
    assert_eq!(
        (result.status(), &*result.exception, &*unborn.task_id),
        (GenericStatus::InitFailure, "bad workdir /data", "")
    );

    only(&fake, json!({"kind": "die_mid_command", "after_ms": 1000}));
    fake.script(Script::matching("*").read_stdin()).unwrap();
    let doomed = wire.sandbox().await;
    doomed.exec(&["work"]).await;
    advance(&fake, 1).await;
    assert_eq!(doomed.status().await, GenericStatus::InternalFailure);
}

#[tokio::test]
async fn a_slow_start_keeps_a_new_sandboxs_router_out_of_reach() {
    let (fake, wire) = scripted().await;
    let older = wire.sandbox().await;
    only(&fake, json!({"kind": "slow_start", "ms": 10_000}));
    let sandbox = wire.sandbox().await;
    let ask = async |sandbox: &crate::wire::Sandbox| {
        refusal(sandbox.exit("TaskExecPoll", "none").await).0
    };
    advance(&fake, 9).await;
    assert_eq!([ask(&older).await, ask(&sandbox).await], [Code::NotFound, Code::Unavailable]);
    advance(&fake, 1).await;
    assert_eq!(ask(&sandbox).await, Code::NotFound);
}

#[tokio::test]
async fn a_link_carries_a_connection_that_was_already_open() {
    let (fake, wire) = scripted().await;
    only(&fake, json!({"kind": "link", "rtt_ms": 2, "mbit_per_s": 100}));
    wire.sandbox().await.terminate().await;
    assert_eq!(fake.unfired_faults(), []);
    for refused in [r#"{"kind": "link", "mbit_per_s": 0}"#, r#"{"kind": "link", "times": 1}"#] {
        fake.add_fault(Fault::from_json(refused).unwrap()).unwrap_err();
    }
}
