//! What the control plane accepts and refuses.

use modal_fake_server::FakeModal;
use modal_proto::api::{self, generic_result::GenericStatus};
use tonic::Code;

use crate::wire::{Wire, message, refusal, scripted, start, words};

pub fn tags(pairs: &[(&str, &str)]) -> Vec<api::SandboxTag> {
    pairs
        .iter()
        .map(|&(name, value)| message!(api::SandboxTag { tag_name: name, tag_value: value }))
        .collect()
}

pub async fn tagged(wire: &Wire, pairs: &[(&str, &str)]) -> String {
    wire.create(api::SandboxCreateV2Request { tags: tags(pairs), ..wire.create_request(|_| {}) })
        .await
        .unwrap()
        .id
}

pub async fn list(wire: &Wire, pairs: &[(&str, &str)], before: f64) -> Vec<api::SandboxInfo> {
    let request = message!(api::SandboxListRequest {
        app_id: &wire.app_id,
        tags: tags(pairs),
        before_timestamp: before
    });
    wire.call::<api::SandboxListResponse>("SandboxListV2", request).await.unwrap().sandboxes
}

#[tokio::test]
async fn each_credential_is_checked() {
    let (fake, wire) = scripted().await;
    for header in ["x-modal-token-id", "x-modal-token-secret", "x-modal-auth-token"] {
        assert_eq!(
            refusal(wire.with(header, "wrong").create(wire.create_request(|_| {})).await).0,
            Code::Unauthenticated
        );
    }
    let (ours, theirs) = (wire.sandbox().await, wire.sandbox().await);
    assert_eq!(refusal(ours.start(theirs.exec_request(&["true"])).await).0, Code::PermissionDenied);
    fake.expire_tokens();
    assert_eq!(refusal(ours.start(ours.exec_request(&["true"])).await).0, Code::Unauthenticated);
    assert_eq!(refusal(ours.wait(0.0).await).0, Code::Unauthenticated);
}

#[tokio::test]
async fn a_bad_definition_makes_no_sandbox() {
    let (fake, wire) = scripted().await;
    let cases: [(fn(&mut api::Sandbox), _); 9] = [
        (|it| it.image_id = "im-none".into(), Code::NotFound),
        (|it| it.secret_ids = words(&["st-none"]), Code::NotFound),
        (|it| it.timeout_secs = 0, Code::InvalidArgument),
        (|it| it.timeout_secs = 86_401, Code::InvalidArgument),
        (|it| it.workdir = Some("relative".into()), Code::InvalidArgument),
        (|it| it.name = Some("a b".into()), Code::InvalidArgument),
        (|it| it.cloud_provider_str = "none".into(), Code::InvalidArgument),
        (|it| it.entrypoint_args = vec!["x".repeat(65_537)], Code::InvalidArgument),
        (|it| it.inbound_cidr_allowlist = words(&["10.0.0.0/99"]), Code::InvalidArgument),
    ];
    for (change, code) in cases {
        assert_eq!(refusal(wire.create(wire.create_request(change)).await).0, code);
    }
    let no_app =
        api::SandboxCreateV2Request { app_id: "ap-none".into(), ..wire.create_request(|_| {}) };
    assert_eq!(refusal(wire.create(no_app).await).0, Code::NotFound);
    assert_eq!(fake.sandboxes(), []);
}

#[tokio::test]
async fn a_name_is_unique_among_an_apps_running_sandboxes() {
    let (_fake, wire) = scripted().await;
    let request = wire.create_request(|it| it.name = Some("web".into()));
    let first = wire.create(request.clone()).await.unwrap();
    assert_eq!(refusal(wire.create(request.clone()).await).0, Code::AlreadyExists);
    let app_id = wire.app("other", "").await.unwrap();
    wire.create(api::SandboxCreateV2Request { app_id, ..request.clone() }).await.unwrap();
    first.terminate().await;
    let second = wire.create(request).await.unwrap();

    let by_name =
        message!(api::SandboxGetFromNameRequest { sandbox_name: "web", app_name: "test" });
    let found: api::SandboxGetFromNameResponse =
        wire.call("SandboxGetFromNameV2", by_name.clone()).await.unwrap();
    assert_eq!(found.sandbox_id, second.id);
    assert_eq!(refusal(wire.call::<()>("SandboxGetFromName", by_name).await).0, Code::NotFound);
}

#[tokio::test]
async fn names_belong_to_an_environment() {
    let (_fake, wire) = start(FakeModal::builder().environment("dev")).await;
    assert_eq!(wire.app("test", "main").await.unwrap(), wire.app_id);
    assert_ne!(wire.app("test", "dev").await.unwrap(), wire.app_id);
    assert_eq!(
        refusal(wire.app("test", "none").await),
        (Code::NotFound, "Environment 'none' not found".into())
    );
}

#[tokio::test]
async fn a_retried_create_makes_one_sandbox() {
    let (fake, wire) = scripted().await;
    let keyed = wire.with("x-idempotency-key", "one");
    let (first, second) = tokio::join!(keyed.sandbox(), keyed.sandbox());
    assert_eq!((first.id, fake.sandboxes().len()), (second.id, 1));
}

#[tokio::test]
async fn lists_filter_by_every_tag_and_page_newest_first() {
    let (_fake, wire) = scripted().await;
    let mut wanted = Vec::new();
    for _ in 0..150 {
        wanted.insert(0, tagged(&wire, &[("a", "1"), ("b", "2")]).await);
        tagged(&wire, &[("a", "1"), ("b", "other")]).await;
    }
    let filter = [("a", "1"), ("b", "2")];
    let first = list(&wire, &filter, 0.0).await;
    let second = list(&wire, &filter, first[99].created_at).await;
    assert_eq!(list(&wire, &filter, second[49].created_at).await, []);
    assert_eq!(first.into_iter().chain(second).map(|row| row.id).collect::<Vec<_>>(), wanted);

    let mut request =
        message!(api::SandboxListPageRequest { app_id: &wire.app_id, tags: tags(&filter) });
    let first: api::SandboxListPageResponse =
        wire.call("SandboxListPage", request.clone()).await.unwrap();
    request.page_token = first.next_page_token;
    let second: api::SandboxListPageResponse = wire.call("SandboxListPage", request).await.unwrap();
    assert_eq!(
        (first.sandboxes.len(), second.sandboxes.len(), &*second.next_page_token),
        (100, 50, "")
    );
}

#[tokio::test]
async fn an_ended_sandbox_is_readable_and_unchangeable() {
    let (_fake, wire) = scripted().await;
    let sandbox = wire.sandbox().await;
    let set =
        message!(api::SandboxTagsSetRequest { sandbox_id: &sandbox.id, tags: tags(&[("a", "1")]) });
    wire.call::<()>("SandboxTagsSetV2", set.clone()).await.unwrap();
    assert_eq!(
        refusal(wire.call::<()>("SandboxTagsSet", set.clone()).await).0,
        Code::NotFound,
        "V1 does not know it"
    );
    sandbox.terminate().await;
    sandbox.terminate().await;

    assert_eq!(sandbox.status().await, GenericStatus::Terminated);
    assert_eq!(list(&wire, &[], 0.0).await, []);
    assert_eq!(
        refusal(wire.call::<()>("SandboxTagsSetV2", set.clone()).await).0,
        Code::FailedPrecondition
    );
    let get = message!(api::SandboxTagsGetRequest { sandbox_id: &sandbox.id });
    assert_eq!(
        wire.call::<api::SandboxTagsGetResponse>("SandboxTagsGetV2", get).await.unwrap().tags,
        set.tags
    );
    let (code, complaint) = refusal(sandbox.start(sandbox.exec_request(&["true"])).await);
    assert!(code == Code::NotFound && complaint.contains("has already shut down"));
}

#[tokio::test]
async fn a_method_that_is_not_served_is_named() {
    let (_fake, wire) = scripted().await;
    let (code, complaint) = refusal(wire.call::<()>("ContainerCheckpoint", ()).await);
    assert!(code == Code::Unimplemented && complaint.contains("ContainerCheckpoint"));
}
