//! A launch makes one sandbox for its caller, or leaves none.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use modal_client::{Error, Launch, Lifetime, Probe, RetryPolicy, SandboxOptions, Stray};
use modal_fake_server::round_trips;
use serde_json::{Value, json};

use crate::{APP, LIFETIME_SECS, SHORT, Scene, assert_fails, on_each_backend};

fn held_reply() -> Value {
    json!({"kind": "delay_reply", "method": "SandboxCreate*", "ms": 600_000})
}

fn lost_reply(times: u32) -> Value {
    json!({"kind": "lose_reply", "method": "SandboxCreate*", "times": times})
}

fn one_runs(scene: &Scene) -> bool {
    scene.running().len() == 1
}

/// Lets `launch` run out of time, again and with more of it, until that leaves a sandbox to end.
/// Returns the first error.
async fn time_out_after_create(scene: &Scene, launch: Launch) -> Error {
    let (before, mut errors) = (scene.fake.sandboxes().len(), Vec::new());
    while scene.fake.sandboxes().len() == before {
        assert!(errors.len() < 7, "no launch got as far as its create: {errors:?}");
        errors.push(launch.clone().timeout(SHORT * (1 << errors.len())).await.unwrap_err());
    }
    errors.remove(0)
}

#[tokio::test]
async fn a_dropped_launch_is_ended_without_waiting_for_its_reply() {
    on_each_backend(async |scene| {
        scene.fault(held_reply());
        scene.cancel_once(one_runs, scene.runtime.launch()).await;
        scene.runtime.close().await.unwrap();
        assert_eq!(scene.count("SandboxCreate*"), 1);
        assert!(scene.running().is_empty());
    })
    .await;
}

#[tokio::test]
async fn the_base_client_ends_a_dropped_create_too_even_before_close() {
    on_each_backend(async |scene| {
        scene.fault(held_reply());
        let app = scene.client().build().unwrap().app(APP).create_if_missing();
        let create = app.create_sandbox(Lifetime::MAX, SandboxOptions::new());
        scene.cancel_once(one_runs, create).await;
        scene.until("the end of the sandbox", |scene| scene.running().is_empty()).await;
    })
    .await;
}

#[tokio::test]
async fn the_holder_of_a_taken_name_is_never_ended() {
    on_each_backend(async |scene| {
        let named = || scene.runtime.launch().name("box-a");
        let first = named().await.unwrap();
        assert_fails!(named().await, Error::AlreadyExists(_));
        scene.fault(lost_reply(1));
        assert_fails!(named().await, Error::AlreadyExists(_));
        scene.runtime.close().await.unwrap();

        // The refusal never arrives, so all that this runtime can do is to say so.
        let retry = RetryPolicy { request_timeout: SHORT * 5, ..RetryPolicy::default() };
        let client = scene.client().retry(retry).build().unwrap();
        let runtime = crate::builder(client, APP, "us").build().unwrap();
        scene.fault(held_reply());
        let launch = runtime.launch().name("box-a");
        scene.cancel_once(|scene| scene.fake.unfired_faults().is_empty(), launch).await;
        assert_fails!(runtime.close().await, Error::Leaked(left) if matches!(left[0].sandbox, Stray::Tagged(_)));
        assert_eq!(scene.count("SandboxTerminate*"), 0);
        assert_eq!(scene.running(), [first.id()]);
    })
    .await;
}

#[tokio::test]
async fn a_late_create_keeps_its_lifetime_and_is_ended() {
    on_each_backend(async |scene| {
        scene.launch().await.destroy().await.unwrap();
        scene.fault(held_reply());
        let error = time_out_after_create(&scene, scene.runtime.launch()).await;
        assert_eq!(
            error.to_string(),
            "launch did not finish within its budget of 300ms (each request is capped at 30s)"
        );
        scene.runtime.close().await.unwrap();
        for sandbox in scene.fake.sandboxes() {
            assert_eq!((sandbox.timeout_secs, sandbox.running), (LIFETIME_SECS, false));
        }
    })
    .await;
}

#[tokio::test]
async fn a_lost_reply_yields_one_sandbox_whatever_the_server_remembers() {
    let forgetful = json!({"kind": "ignore_idempotency_key"});
    let lagging = json!({"kind": "list_lag", "ms": 600_000});
    for quirks in [vec![], vec![forgetful.clone()], vec![forgetful, lagging]] {
        on_each_backend(async |scene| {
            quirks.iter().for_each(|quirk| scene.fault(quirk.clone()));
            scene.fault(lost_reply(2));
            let sandbox = scene.launch().await;
            scene.runtime.close().await.unwrap();
            assert_eq!(scene.running(), [sandbox.id()]);
            assert_eq!(scene.fake.sandboxes().len(), 1);
        })
        .await;
    }
}

#[tokio::test]
async fn the_twins_of_a_nameless_create_are_ended() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "ignore_idempotency_key"}));
        scene.fault(lost_reply(2));
        let client = scene.client().build().unwrap();
        let app = client.app(APP).create_if_missing();
        let sandbox = app.create_sandbox(Lifetime::MAX, SandboxOptions::new()).await.unwrap();
        client.close().await.unwrap();
        assert_eq!(scene.running(), [sandbox.id()]);
        assert_eq!(scene.fake.sandboxes().len(), 3);
    })
    .await;
}

#[tokio::test]
async fn close_names_a_create_that_it_could_not_find() {
    on_each_backend(async |scene| {
        scene.fault(lost_reply(11));
        scene.fault(json!({"kind": "status", "method": "SandboxList*", "code": "UNAVAILABLE"}));
        assert_fails!(scene.runtime.launch().await, Error::Unavailable(_));
        let mark = scene.fake.running()[0].tags[modal_client::CREATE_TAG].clone();
        let stray = Stray::Tagged(mark);
        assert_fails!(scene.runtime.close().await, Error::Leaked(left) if left[0].sandbox == stray);
    })
    .await;
}

#[tokio::test]
async fn a_throttle_is_waited_out_and_a_spend_limit_is_final() {
    on_each_backend(async |scene| {
        let method = "SandboxCreate*";
        scene.fault(json!({"kind": "throttle", "method": method, "retry_after_ms": 200, "times": 2}));
        scene.launch().await;
        let starts: Vec<_> = scene.fake.calls(method).iter().map(|call| call.start_ms).collect();
        assert!(starts.len() == 3 && starts.windows(2).all(|it| it[1] - it[0] >= 200.0), "{starts:?}");

        let message = "spend limit reached";
        scene.fault(
            json!({"kind": "status", "method": method, "code": "RESOURCE_EXHAUSTED", "message": message}),
        );
        let error = scene.runtime.launch().await.unwrap_err();
        assert!(matches!(error, Error::LimitReached(_)) && !error.is_retryable());
        assert!(error.to_string().contains(message));
        assert_eq!((scene.count(method), scene.fake.sandboxes().len()), (4, 1));
    })
    .await;
}

#[tokio::test]
async fn a_failed_start_is_reported_with_its_reason() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "fail_start", "message": "bad workdir /data"}));
        let run = async { scene.runtime.launch().await?.command("true").output().await };
        assert_fails!(run.await, Error::StartFailed { message, .. } if message == "bad workdir /data");
        assert_eq!(scene.count("TaskExecStart"), 0);
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_that_never_gets_ready_is_ended() {
    let (scene, first) = Scene::with_processes().await;
    let launch =
        scene.runtime.launch().configure(|it| it.readiness_probe(Probe::command(["false"])));
    let error = time_out_after_create(&scene, launch).await;
    assert!(matches!(error, Error::DeadlineExceeded { .. }), "{error}");
    scene.runtime.close().await.unwrap();
    assert_eq!(scene.running(), [first.id()]);
}

#[tokio::test]
async fn lookups_happen_once_but_a_failed_one_is_not_kept() {
    on_each_backend(async |scene| {
        scene.fault(
            json!({"kind": "status", "method": "AppGetOrCreate", "code": "PERMISSION_DENIED", "times": 1}),
        );
        assert_fails!(scene.runtime.launch().await, Error::Auth(_));
        scene.launch().await;
        scene.fake.clear_journal();
        scene.launch().await;
        let others = scene.count("*") - scene.count("SandboxGetTaskId");
        assert_eq!((scene.count("SandboxCreate*"), others), (1, 1));
    })
    .await;
}

#[tokio::test]
async fn many_launches_keep_to_their_bound_and_a_dropped_stream_ends_the_rest() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "delay", "method": "SandboxCreate*", "ms": 20}));
        let launches = |count| vec![scene.runtime.launch(); count];
        let all: Vec<_> = scene.runtime.launch_many(launches(6), 2).try_collect().await.unwrap();
        assert_eq!(all.len(), 6);
        assert!(round_trips(&scene.fake.calls("SandboxCreate*")) >= 3);
        assert_eq!(scene.runtime.sweep().await.unwrap(), 6);

        let kept = scene.runtime.launch_many(launches(6), 4).next().await.unwrap().unwrap();
        scene.runtime.close().await.unwrap();
        assert_eq!(scene.running(), [kept.id()]);
        assert!(scene.fake.sandboxes().len() > 7);
    })
    .await;
}

#[tokio::test]
async fn a_closed_runtime_launches_nothing_and_leaves_its_client_open() {
    on_each_backend(async |scene| {
        let client = scene.client().build().unwrap();
        let new = || crate::builder(client.clone(), APP, "us").create_app_if_missing().build();
        let (closed, open) = (new().unwrap(), new().unwrap());
        closed.close().await.unwrap();
        assert_fails!(closed.launch().await, Error::Closed);
        assert_eq!(scene.count("*"), 0);
        open.launch().timeout(Duration::from_secs(60)).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_renewal_that_fails_keeps_the_old_sandbox() {
    let (scene, old) = Scene::with_processes().await;
    scene.fault(json!({"kind": "throttle", "method": "SandboxCreate*"}));
    assert_fails!(old.renew().await, Error::LimitReached(_));
    scene.runtime.close().await.unwrap();
    assert_eq!(scene.running(), [old.id()]);
}
