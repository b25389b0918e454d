//! What happens as time passes.

use std::time::Duration;

use modal_fake_server::{FakeModal, Script};
use modal_proto::{
    api::{self, generic_result::GenericStatus},
    router,
};
use tonic::Code;

use crate::wire::{message, real, refusal, scripted, start};

pub async fn advance(fake: &FakeModal, secs: u64) {
    fake.advance_clock(Duration::from_secs(secs)).await;
}

#[tokio::test]
async fn a_sandbox_ends_at_its_lifetime_and_not_before() {
    let (fake, wire) = start(FakeModal::builder().manual_clock()).await;
    let sandbox = wire.sandbox().await;
    sandbox.exec(&["sleep", "9999"]).await;
    advance(&fake, 3599).await;
    assert_eq!(sandbox.status().await, GenericStatus::Unspecified);
    advance(&fake, 1).await;
    assert_eq!((sandbox.status().await, fake.running()), (GenericStatus::Timeout, vec![]));
}

#[tokio::test]
async fn the_clock_also_runs_by_itself() {
    let (fake, wire) = real().await;
    let sandbox = wire.sandbox_with(|it| it.timeout_secs = 10).await;
    advance(&fake, 9).await;
    assert_eq!(sandbox.wait(600.0).await.unwrap().status(), GenericStatus::Timeout);
}

#[tokio::test]
async fn idleness_counts_from_the_end_of_the_last_command() {
    let (fake, wire) = scripted().await;
    fake.script(Script::matching("work").sleep(Duration::from_secs(25))).unwrap();
    let sandbox = wire.sandbox_with(|it| it.idle_timeout_secs = Some(10)).await;
    advance(&fake, 9).await;
    sandbox.exec(&["work"]).await;
    advance(&fake, 34).await;
    assert_eq!(sandbox.status().await, GenericStatus::Unspecified);
    advance(&fake, 1).await;
    assert_eq!(sandbox.status().await, GenericStatus::IdleTimeout);
}

#[tokio::test]
async fn a_timeout_spares_a_commands_children_unless_a_fault_says_otherwise() {
    let (fake, wire) = start(FakeModal::builder().manual_clock()).await;
    let sandbox = wire.sandbox().await;
    let script = "(until [ -e /go ]; do sleep 0.02; done; echo spared) & : > /ready; wait";
    for expected in ["spared\n", ""] {
        let request = sandbox.exec_request(&["sh", "-c", script]);
        let request = router::TaskExecStartRequest { timeout_secs: Some(5), ..request };
        let id = sandbox.start(request).await.unwrap();
        sandbox.attempt("until [ -e /ready ]; do sleep 0.02; done").await;
        advance(&fake, 5).await;
        assert_eq!(sandbox.exit("TaskExecPoll", &id).await.unwrap(), Some(137));
        sandbox.attempt(": > /go").await;
        assert_eq!(sandbox.output(&id).await, expected);
        sandbox.attempt("rm /go /ready").await;
        fake.add_fault(modal_fake_server::FaultKind::TimeoutKillsChildren {}.into()).unwrap();
    }
}

#[tokio::test]
async fn a_command_is_forgotten_ten_minutes_after_its_exit() {
    let (fake, wire) = scripted().await;
    fake.script(Script::matching("*").sleep(Duration::from_secs(100)).stdout("late")).unwrap();
    let sandbox = wire.sandbox().await;
    let id = sandbox.exec(&["anything"]).await;
    advance(&fake, 699).await;
    assert_eq!(sandbox.output(&id).await, "late");
    advance(&fake, 1).await;
    assert_eq!(refusal(sandbox.exit("TaskExecPoll", &id).await).0, Code::NotFound);
}

#[tokio::test]
async fn lists_up_to_a_clients_present_have_what_was_made_after_the_clock_was_put_ahead() {
    let (fake, wire) = scripted().await;
    let present = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let list = async |created_before| {
        let page = api::ListPagination { max_objects: 100, created_before };
        let request = message!(api::SecretListRequest { pagination: page });
        let secrets: api::SecretListResponse = wire.call("SecretList", request).await.unwrap();
        let request = message!(api::VolumeListRequest { pagination: page });
        let volumes: api::VolumeListResponse = wire.call("VolumeList", request).await.unwrap();
        assert_eq!(secrets.items.len(), volumes.items.len());
        secrets.items
    };
    let mut moments = Vec::new();
    for name in ["older", "newer"] {
        fake.advance_clock(Duration::from_secs(86_400)).await;
        let request = message!(api::SecretGetOrCreateRequest {
            deployment_name: name,
            object_creation_type: 1
        });
        wire.call::<()>("SecretGetOrCreate", request).await.unwrap();
        let request = message!(api::VolumeGetOrCreateRequest {
            deployment_name: name,
            object_creation_type: 1
        });
        wire.call::<()>("VolumeGetOrCreate", request).await.unwrap();
        moments.push(present());
    }
    let all = list(present()).await;
    assert_eq!(all.len(), 2);
    assert_eq!(list(all[0].created_at).await, all[1..]);
    assert_eq!(list(moments[0]).await, all[1..]);
}
