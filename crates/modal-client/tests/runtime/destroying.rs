//! A destroy succeeds only on a confirmed end, and is seen through when it fails.

use modal_client::{Deadlines, Error, Operation, SandboxEnd, Stray};
use serde_json::json;

use crate::{SHORT, assert_fails, deadlines, on_each_backend};

#[tokio::test]
async fn a_terminate_that_is_slow_or_ignored_is_waited_for_and_repeated() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fault(json!({"kind": "ignore_terminate", "times": 2}));
        scene.fault(json!({"kind": "slow_terminate", "ms": 100}));
        assert_eq!(sandbox.destroy().await.unwrap(), SandboxEnd::Terminated);
        assert_eq!(sandbox.known_end(), Some(SandboxEnd::Terminated));
        assert!(scene.running().is_empty() && scene.count("SandboxTerminate*") >= 3);
    })
    .await;
}

#[tokio::test]
async fn a_terminate_is_repeated_while_the_wait_goes_unanswered() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fault(json!({"kind": "ignore_terminate", "times": 1}));
        scene.fault(json!({"kind": "hang", "method": "SandboxWait*"}));
        scene.cancel_once(|scene| scene.running().is_empty(), sandbox.destroy()).await;
        assert_eq!(scene.count("SandboxWait*"), 1);
    })
    .await;
}

#[tokio::test]
async fn a_repeated_terminate_that_hangs_does_not_hide_the_end() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fault(json!({"kind": "delay", "method": "SandboxWait*", "ms": 3000}));
        scene.fault(json!({"kind": "hang", "method": "SandboxTerminate*", "skip": 1}));
        assert_eq!(sandbox.destroy().await.unwrap(), SandboxEnd::Terminated);
        // After a stall, the answer can come before the repeat.
        scene.fake.clear_faults();
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_that_will_not_end_is_reported_by_destroy_sweep_and_close() {
    on_each_backend(async |scene| {
        let hasty = Deadlines { destroy: SHORT, ..deadlines() };
        let runtime = scene.runtime_of("us").deadlines(hasty).build().unwrap();
        let sandbox = runtime.launch().await.unwrap();
        scene.fault(json!({"kind": "ignore_terminate"}));
        assert_fails!(sandbox.destroy().await, Error::DeadlineExceeded { operation: Operation::Destroy, .. });
        let stray = Stray::Id(sandbox.id().into());
        for result in [runtime.sweep().await.map(drop), runtime.close().await] {
            assert_fails!(result, Error::Leaked(left) if left.len() == 1 && left[0].sandbox == stray);
        }
    })
    .await;
}

#[tokio::test]
async fn an_unanswered_check_is_no_success_and_the_destroy_goes_on() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fault(json!({"kind": "status", "method": "SandboxTagsGet*", "code": "UNAVAILABLE"}));
        assert_fails!(scene.runtime.destroy(sandbox.id()).await, Error::Unavailable(_));
        assert_eq!(scene.count("SandboxTerminate*"), 0);
        scene.fake.clear_faults();
        scene.until("the end of the sandbox", |scene| scene.running().is_empty()).await;
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_destroy_goes_on() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fault(json!({"kind": "hang", "method": "SandboxTerminate*", "times": 1}));
        scene.cancel_once(|scene| scene.fake.unfired_faults().is_empty(), sandbox.destroy()).await;
        scene.runtime.close().await.unwrap();
        assert!(scene.running().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_refused_destroy_is_not_hidden_by_the_scopes_own_error() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "throttle", "method": "SandboxTerminate*", "times": 2}));
        let failed = scene.runtime.launch().scoped(async |_| Err::<(), _>(Error::Closed)).await;
        assert_fails!(failed, Error::Closed);
        scene.until("the end of the sandbox", |scene| scene.running().is_empty()).await;

        scene.fault(json!({"kind": "throttle", "method": "SandboxTerminate*"}));
        assert_fails!(
            scene.runtime.launch().scoped(async |_| Ok(())).await,
            Error::LimitReached(_)
        );
        assert_fails!(scene.runtime.close().await, Error::Leaked(_));
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_that_modal_has_forgotten_counts_as_ended() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fake.terminate(sandbox.id()).await.unwrap();
        scene.fault(json!({"kind": "forget_ended"}));
        assert_eq!(sandbox.destroy().await.unwrap(), SandboxEnd::Unknown);
        assert!(scene.runtime.get(sandbox.id()).await.unwrap().is_none());
    })
    .await;
}

#[tokio::test]
async fn a_sweep_ends_what_is_not_listed_yet_and_counts_only_what_ran() {
    on_each_backend(async |scene| {
        let theirs = scene.runtime_of("them").build().unwrap().launch().await.unwrap();
        scene.fault(json!({"kind": "list_lag", "ms": 600_000}));
        scene.fake.terminate(scene.launch().await.id()).await.unwrap();
        scene.launch().await.destroy().await.unwrap();
        scene.launch().await;
        assert_eq!(scene.runtime.sweep().await.unwrap(), 1);
        assert_eq!(scene.running(), [theirs.id()]);
    })
    .await;
}

#[tokio::test]
async fn a_sweep_has_one_deadline_and_its_destroys_go_on() {
    on_each_backend(async |scene| {
        let hasty = Deadlines { sweep: SHORT, ..deadlines() };
        let runtime = scene.runtime_of("us").deadlines(hasty).build().unwrap();
        runtime.launch().await.unwrap();
        scene.fault(json!({"kind": "ignore_terminate"}));
        // On a slow machine, the deadline can pass before the destroy has begun.
        while scene.count("SandboxTerminate*") == 0 {
            assert_fails!(
                runtime.sweep().await,
                Error::DeadlineExceeded { operation: Operation::Sweep, .. }
            );
        }
        scene.fake.clear_faults();
        runtime.close().await.unwrap();
        assert!(scene.running().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_guard_destroys_unless_it_is_kept_and_a_plain_handle_never_does() {
    on_each_backend(async |scene| {
        let kept = scene.launch().await.guard().keep().id().to_owned();
        let guard = scene.launch().await.guard();
        std::thread::spawn(|| drop(guard)).join().unwrap();
        scene.runtime.close().await.unwrap();
        assert_eq!(scene.running(), [kept]);
    })
    .await;
}
