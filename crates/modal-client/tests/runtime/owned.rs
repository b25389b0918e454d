//! An owned handle has the sandbox's own calls, and none of them breaks ownership.

use conformance::rig::OWNER_TAG;
use modal_client::{Error, SandboxEnd, Tags};

use crate::{assert_fails, on_each_backend};

#[tokio::test]
async fn new_labels_keep_the_owner_tag() {
    on_each_backend(async |scene| {
        let sandbox = scene.runtime.launch().labels([("job", "1"), ("old", "x")]).await.unwrap();
        sandbox.set_tags([("job", "2")]).await.unwrap();
        let expected = [("job", "2"), (OWNER_TAG, "us")].map(|(key, it)| (key.into(), it.into()));
        assert_eq!(sandbox.tags().await.unwrap(), Tags::from(expected));
        assert_eq!(scene.runtime.find().labels([("job", "2")]).count().await.unwrap(), 1);
        assert_fails!(sandbox.set_tags([(OWNER_TAG, "them")]).await, Error::LabelCollision { .. });

        sandbox.terminate().await.unwrap();
        assert_eq!(sandbox.wait().await.unwrap(), SandboxEnd::Terminated);
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_that_has_changed_hands_is_neither_relabelled_nor_terminated() {
    on_each_backend(async |scene| {
        let sandbox = scene.launch().await;
        let unowned = scene.runtime.app().client().sandbox(sandbox.id()).unwrap();
        unowned.set_tags([(OWNER_TAG, "them")]).await.unwrap();
        scene.fake.clear_journal();

        assert_fails!(sandbox.set_tags([("job", "1")]).await, Error::ForeignSandbox { .. });
        assert_fails!(sandbox.terminate().await, Error::ForeignSandbox { .. });
        assert_eq!(scene.count("{SandboxTagsSet*,SandboxTerminate*}"), 0);
    })
    .await;
}
