//! A search is whole, and shows only the owner's sandboxes.

use std::collections::BTreeSet;

use modal_client::{Error, Operation, OwnedSandbox, SandboxState};
use serde_json::json;

use crate::{SHORT, Scene, assert_fails, builder, on_each_backend};

async fn launch(scene: &Scene, count: usize) -> BTreeSet<String> {
    let mut sandboxes = Vec::new();
    for _ in 0..count {
        sandboxes.push(scene.launch().await);
    }
    scene.fake.clear_journal();
    ids(&sandboxes)
}

fn ids(sandboxes: &[OwnedSandbox]) -> BTreeSet<String> {
    sandboxes.iter().map(|sandbox| sandbox.id().into()).collect()
}

#[tokio::test]
async fn every_page_is_read_whatever_the_servers_clock_does() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "page_size", "rows": 10}));
        scene.fault(json!({"kind": "clock_skew", "ms": 3_600_000}));
        // The first page then ends amid five rows of one instant.
        scene.fault(json!({"kind": "tied_timestamps", "skip": 12, "times": 4}));
        let launched = launch(&scene, 25).await;
        let found = scene.runtime.find().all().await.unwrap();
        assert_eq!((found.len(), ids(&found)), (25, launched));
    })
    .await;
}

#[tokio::test]
async fn a_page_that_fails_or_hangs_is_an_error_and_never_a_short_list() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "page_size", "rows": 2}));
        launch(&scene, 3).await;
        scene.fault(
            json!({"kind": "status", "method": "SandboxList*", "code": "INTERNAL", "skip": 1}),
        );
        assert_fails!(scene.runtime.find().all().await, Error::Unavailable(_));

        scene.fake.clear_faults();
        scene.fault(json!({"kind": "page_size", "rows": 2}));
        scene.fault(json!({"kind": "hang", "method": "SandboxList*", "skip": 1}));
        // On a slow machine, the deadline can pass before the second page is asked for.
        while !scene.fake.unfired_faults().is_empty() {
            let count = scene.runtime.find().timeout(SHORT * 3).count().await;
            assert_fails!(count, Error::DeadlineExceeded { operation: Operation::Lookup, .. });
        }
    })
    .await;
}

#[tokio::test]
async fn a_limit_saves_requests_and_does_not_touch_counts() {
    on_each_backend(async |scene| {
        scene.fault(json!({"kind": "page_size", "rows": 2}));
        launch(&scene, 5).await;
        let find = || scene.runtime.find();
        assert!(find().limit(0).all().await.unwrap().is_empty());
        assert!(find().limit(0).first().await.unwrap().is_none());
        assert_eq!((find().count_up_to(0).await.unwrap(), scene.count("*")), (0, 0));
        assert_eq!(find().limit(3).all().await.unwrap().len(), 3);
        assert_eq!(find().limit(1).count().await.unwrap(), 5);
    })
    .await;
}

#[tokio::test]
async fn tags_are_fetched_only_where_rows_lack_them_and_are_checked_either_way() {
    on_each_backend(async |scene| {
        let theirs = scene.runtime_of("them").build().unwrap();
        theirs.launch().await.unwrap();
        let ours = launch(&scene, 3).await;
        scene.fault(json!({"kind": "ignore_tag_filter"}));
        assert_eq!(ids(&scene.runtime.find().all().await.unwrap()), ours);
        assert_eq!(scene.count("SandboxTagsGet*"), 0);

        scene.fault(json!({"kind": "rows_without_tags"}));
        assert_eq!(ids(&scene.runtime.find().all().await.unwrap()), ours);
        assert_eq!(scene.count("SandboxTagsGet*"), 4);
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_that_vanishes_in_the_middle_of_a_search_is_skipped() {
    on_each_backend(async |scene| {
        launch(&scene, 3).await;
        scene.fault(json!({"kind": "rows_without_tags"}));
        for method in ["SandboxTagsGet*", "SandboxWait*"] {
            scene.fault(
                json!({"kind": "status", "method": method, "code": "NOT_FOUND", "times": 1}),
            );
        }
        assert_eq!(scene.runtime.find().state(SandboxState::Running).count().await.unwrap(), 1);
        assert_eq!(scene.runtime.find().state(SandboxState::Ended).count().await.unwrap(), 0);
    })
    .await;
}

#[tokio::test]
async fn the_same_owner_in_another_app_is_foreign_even_if_replies_omit_the_app() {
    on_each_backend(async |scene| {
        let elsewhere = builder(scene.client().build().unwrap(), "elsewhere", "us");
        let theirs = elsewhere.create_app_if_missing().build().unwrap().launch().await.unwrap();
        let ours = scene.runtime_of("us").build().unwrap().launch().await.unwrap();
        for omits_the_app in [false, true] {
            if omits_the_app {
                scene.fault(json!({"kind": "rows_without_app_id"}));
            }
            assert!(scene.runtime.get(theirs.id()).await.unwrap().is_none());
            assert_fails!(scene.runtime.destroy(theirs.id()).await, Error::ForeignSandbox { .. });
            assert!(scene.runtime.get(ours.id()).await.unwrap().is_some());
        }
        assert_eq!(scene.count("SandboxTerminate*"), 0);
        ours.destroy().await.unwrap();
        assert!(scene.runtime.get(ours.id()).await.unwrap().is_some());

        scene.fault(json!({"kind": "list_lag", "ms": 600_000}));
        let unlisted = scene.launch().await;
        assert_eq!(scene.runtime.find().count().await.unwrap(), 0);
        scene.runtime.destroy(unlisted.id()).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_missing_app_or_a_failed_check_is_not_taken_for_a_missing_sandbox() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        let lost = builder(scene.client().build().unwrap(), "missing", "us").build().unwrap();
        assert_fails!(lost.get(sandbox.id()).await, Error::NotFound(_));
        assert_fails!(lost.destroy(sandbox.id()).await, Error::NotFound(_));
        assert_fails!(lost.launch().await, Error::NotFound(_));

        scene.fault(json!({"kind": "status", "method": "SandboxTagsGet*", "code": "UNAVAILABLE"}));
        assert_fails!(scene.runtime.get(sandbox.id()).await, Error::Unavailable(_));
    })
    .await;
}

#[tokio::test]
async fn a_search_and_a_sweep_cover_the_backend_that_the_client_does_not_create_on() {
    on_each_backend(async |scene| {
        for backend in conformance::target::BACKENDS {
            let client = scene.client().backend(backend).build().unwrap();
            let runtime =
                builder(client, crate::APP, "us").create_app_if_missing().build().unwrap();
            runtime.launch().name(format!("{backend:?}")).await.unwrap();
            scene.runtime.app().sandbox_named(&format!("us-{backend:?}")).await.unwrap();
        }
        assert_eq!(scene.runtime.find().count().await.unwrap(), 2);
        assert_eq!((scene.runtime.sweep().await.unwrap(), scene.running()), (2, vec![]));
    })
    .await;
}
