//! `close` succeeds only once nothing is left that a later drop would have to end.

use std::future::pending;

use futures_util::StreamExt;
use modal_client::{Deadlines, Error, Stray};
use serde_json::json;
use tokio::sync::oneshot;

use crate::{SHORT, Scene, assert_fails, deadlines, on_each_backend};

/// The task is dropped only when it is next scheduled, which is after `close` has begun.
async fn abort_and_close<T>(scene: &Scene, task: tokio::task::JoinHandle<T>) {
    task.abort();
    scene.runtime.close().await.unwrap();
    assert_eq!(scene.running(), [""; 0]);
}

#[tokio::test]
async fn the_scope_of_an_aborted_task_is_waited_for() {
    on_each_backend(async |scene| {
        let (begin, begun) = oneshot::channel();
        let task = tokio::spawn(scene.runtime.launch().scoped(move |_| async move {
            begin.send(()).unwrap();
            pending::<Result<(), Error>>().await
        }));
        begun.await.unwrap();
        abort_and_close(&scene, task).await;
    })
    .await;
}

#[tokio::test]
async fn the_guard_of_an_aborted_task_is_waited_for() {
    on_each_backend(async |scene| {
        let guard = scene.launch().await.guard();
        let task = tokio::spawn(async move {
            let _guard = guard;
            pending::<()>().await;
        });
        abort_and_close(&scene, task).await;
    })
    .await;
}

#[tokio::test]
async fn the_destroy_of_an_aborted_task_is_waited_for() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        scene.fault(json!({"kind": "hang", "method": "SandboxTerminate*", "times": 1}));
        let task = tokio::spawn(async move { sandbox.destroy().await });
        scene.until("the terminate", |scene| scene.fake.unfired_faults().is_empty()).await;
        abort_and_close(&scene, task).await;
    })
    .await;
}

#[tokio::test]
async fn what_an_aborted_task_launched_and_did_not_take_is_waited_for() {
    on_each_backend(async |scene| {
        let mut sandboxes = scene.runtime.launch_many(vec![scene.runtime.launch(); 2], 2);
        let taken = sandboxes.next().await.unwrap().unwrap();
        scene.until("both sandboxes", |scene| scene.running().len() == 2).await;
        taken.destroy().await.unwrap();
        let task = tokio::spawn(async move {
            let _sandboxes = sandboxes;
            pending::<()>().await;
        });
        abort_and_close(&scene, task).await;
    })
    .await;
}

#[tokio::test]
async fn a_guard_that_outlives_close_is_reported_unless_its_sandbox_has_ended() {
    on_each_backend(async |scene| {
        let ended = scene.launch().await.guard();
        let hasty = Deadlines { destroy: SHORT, ..deadlines() };
        let runtime = scene.runtime_of("them").deadlines(hasty).build().unwrap();
        let held = runtime.launch().await.unwrap().guard();
        held.clone().guard().keep();

        scene.runtime.destroy(ended.id()).await.unwrap();
        scene.runtime.close().await.unwrap();
        let stray = Stray::Id(held.id().into());
        assert_fails!(runtime.close().await, Error::Leaked(left) if left.len() == 1 && left[0].sandbox == stray);
        assert_eq!(scene.running(), [held.id()]);
    })
    .await;
}
