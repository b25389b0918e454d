//! Snapshots, image mounts, renewal and sidecars.

use std::time::Duration;

use modal_client::{Error, Image, SandboxEnd, SandboxOptions, Secret, SidecarOptions, Volume};
use modal_fake_server::{Code, Fault};
use modal_proto::router::{
    TaskMountDirectoryRequest, TaskSnapshotDirectoryRequest, TaskSnapshotDirectoryResponse,
};

use crate::{
    stub::Stub,
    support::{Modal, eventually, sh, succeeds},
};

on_both_backends!(
    a_snapshot_outlives_its_sandbox,
    a_directory_can_be_mounted_elsewhere,
    a_renewed_sandbox_has_the_files_and_a_new_lifetime,
    a_sidecar_has_files_and_variables_of_its_own,
);

async fn a_snapshot_outlives_its_sandbox(modal: &Modal) {
    let sandbox = modal.boot(Image::default().run("touch /deleted")).await;
    sh(&sandbox, "echo 1 > /state; rm /deleted").await;
    modal.fault(Fault::lose_reply("TaskSnapshotFilesystem").times(1));
    let image = sandbox.snapshot().keep_forever().await.unwrap();
    let calls = modal.fake.calls("TaskSnapshotFilesystem");
    assert_eq!(calls[0].request, calls[1].request);
    sh(&sandbox, "echo 2 > /state").await;
    sandbox.destroy().await.unwrap();

    let copy = modal.boot(Image::from_id(image.id().unwrap())).await;
    assert_eq!(sh(&copy, "test ! -e /deleted; cat /state").await, "1\n");
    refused!(sandbox.snapshot().await, Error::SandboxGone { .. });
    refused!(copy.snapshot().ttl(Duration::ZERO).await, Error::InvalidInput { .. });
}

async fn a_directory_can_be_mounted_elsewhere(modal: &Modal) {
    let (first, second) = tokio::join!(modal.sandbox(), modal.sandbox());
    first.mount_image("/work", &Image::from_scratch()).await.unwrap();
    sh(&first, "echo 1 > /work/a").await;
    let image = first.snapshot().directory("/work").await.unwrap();

    for _ in 0..2 {
        second.mount_image("/mnt/w", &image).await.unwrap();
        assert_eq!(sh(&second, "cat /mnt/w/*; echo 2 > /mnt/w/b").await, "1\n");
        second.unmount_image("/mnt/w").await.unwrap();
        assert!(!succeeds(&second, "test -e /mnt/w/a").await);
    }
    refused!(second.mount_image("/", &image).await, Error::InvalidInput { .. });
    refused!(second.mount_image("/w", &Image::default()).await, Error::InvalidInput { .. });
}

#[tokio::test]
async fn a_key_goes_with_the_snapshot_and_with_the_mount() {
    let stub = Stub::start().await;
    let (sandbox, key) = (stub.sandbox().await, [7; 32]);
    stub.says("TaskSnapshotDirectory", TaskSnapshotDirectoryResponse { image_id: "im-1".into() });
    refused!(sandbox.snapshot().encrypted(&key).await, Error::InvalidInput { .. });
    let snapshot = sandbox.snapshot().directory("/work");
    refused!(snapshot.clone().encrypted(b"short").await, Error::InvalidInput { .. });

    let image = snapshot.encrypted(&key).await.unwrap();
    sandbox.mount_encrypted_image("/w", &image, &key).await.unwrap();
    let [taken] = &stub.requests::<TaskSnapshotDirectoryRequest>("TaskSnapshotDirectory")[..]
    else {
        panic!()
    };
    let [mounted] = &stub.requests::<TaskMountDirectoryRequest>("TaskMountDirectory")[..] else {
        panic!()
    };
    assert_eq!(
        [taken.customer_supplied_encryption_key(), mounted.customer_supplied_encryption_key()],
        [key; 2]
    );
}

async fn a_renewed_sandbox_has_the_files_and_a_new_lifetime(modal: &Modal) {
    let runtime = modal.runtime();
    let mut sandbox =
        runtime.launch().name("box").label("job", "42").env("MARK", "x").await.unwrap();
    for _ in 0..3 {
        sh(&sandbox, "printf $MARK >> /marks").await;
        modal.fake.advance_clock(Duration::from_secs(400)).await;
        let old = sandbox;
        sandbox = old.renew().await.unwrap();
        assert_eq!(old.wait().await.unwrap(), SandboxEnd::Terminated);
    }
    assert_eq!(sh(&sandbox, "cat /marks").await, "xxx");
    assert_eq!(
        runtime.find().label("job", "42").first().await.unwrap().unwrap().id(),
        sandbox.id()
    );
    runtime.close().await.unwrap();
    assert_eq!(modal.fake.running().len(), 1);
}

#[tokio::test]
async fn a_renewal_that_fails_or_is_dropped_leaves_only_the_old_sandbox() {
    let modal = Modal::start().await;
    let runtime = modal.runtime();
    let old = runtime.launch().await.unwrap();
    for method in ["TaskSnapshotFilesystem", "SandboxCreateV2"] {
        modal.fault(Fault::status(method, Code::InvalidArgument).times(1));
        refused!(old.renew().await, Error::Rejected(_));
    }
    modal.fault(Fault::delay_reply("SandboxCreateV2", Duration::from_secs(60)).times(1));
    tokio::select! {
        result = old.renew() => panic!("it returned {result:?}"),
        () = eventually(async || modal.fake.running().len() == 2) => {}
    }
    runtime.close().await.unwrap();
    assert_eq!(modal.fake.running().iter().map(|it| &it.id).collect::<Vec<_>>(), [old.id()]);
    assert_eq!(modal.count("ImageDelete"), 2, "each snapshot that was taken is deleted");
    sh(&old, "true").await;
}

#[tokio::test]
async fn a_renewal_keeps_the_labels_that_were_set_last() {
    let modal = Modal::start().await;
    let old = modal.runtime().launch().labels([("job", "1"), ("stale", "x")]).await.unwrap();
    old.clone().set_tags([("job", "2")]).await.unwrap();
    let too_many = old.set_tags((0..9).map(|number| (format!("key-{number}"), ""))).await;
    refused!(too_many, Error::InvalidInput { field: "labels", .. });
    let new = old.renew().await.unwrap();
    assert_eq!(new.labels(), &[("job".into(), "2".into())].into());
}

#[tokio::test]
async fn a_renewal_loses_no_write_and_its_snapshot_expires_with_its_use() {
    let modal = Modal::start().await;
    let old = modal.runtime().launch().await.unwrap();
    let mut late = old.script("cat > /late").spawn().await.unwrap();
    modal.fault(Fault::hang("SandboxCreateV2").times(1));
    let mut renewal = old.renew().into_future();
    tokio::select! {
        result = &mut renewal => panic!("it returned {result:?}"),
        () = eventually(async || modal.fake.unfired_faults().is_empty()) => {}
    }
    refused!(old.clone().files().write("/lost", "").await, Error::Renewing { .. });
    refused!(old.command("true").status().await, Error::Renewing { .. });
    refused!(old.renew().await, Error::Renewing { .. });
    drop(renewal);
    old.files().write("/kept", "").await.unwrap();

    modal.fault(Fault::delay("SandboxCreateV2", Duration::from_millis(500)).times(1));
    let finish_late = async {
        eventually(async || modal.fake.unfired_faults().is_empty()).await;
        late.wait().await.unwrap()
    };
    let (new, outcome) = tokio::join!(old.renew(), finish_late);
    assert_eq!(outcome, modal_client::Outcome::SandboxLost(SandboxEnd::Terminated));
    refused!(old.files().write("/lost", "").await, Error::SandboxGone { .. });
    sh(&new.unwrap(), "test -e /kept").await;
    let ttl = modal.request("TaskSnapshotFilesystem")["ttl_seconds"].to_string();
    assert_eq!(ttl.trim_matches('"'), "720", "the lifetime and the launch's deadline");
}

#[tokio::test]
async fn a_found_handle_renews_only_with_stated_options_and_sees_the_volumes_last_writes() {
    let modal = Modal::start().await;
    let runtime = modal.runtime();
    let mount = |it: SandboxOptions| it.volume("/v", Volume::from_name("v").create_if_missing());
    let old = runtime.launch().label("job", "42").configure(mount).await.unwrap();
    sh(&old, "echo 1 > /v/a; echo 2 > /b").await;

    let found = runtime.attach(old.id()).await.unwrap();
    assert!(refused!(found.renew().await, Error::InvalidInput { .. }).contains("renew_with"));
    let new = found.renew_with(mount).await.unwrap();
    assert_eq!((&*sh(&new, "cat /v/a /b").await, new.labels()), ("1\n2\n", old.labels()));

    let mut busy = new.script("cd /v; echo in; exec sleep 600").spawn().await.unwrap();
    busy.stdout.as_mut().unwrap().chunk().await.unwrap();
    refused!(new.renew().await, Error::Rejected(_));
    busy.kill().await.unwrap();
    assert_eq!(sh(&new.renew().await.unwrap(), "cat /v/a").await, "1\n");
}

#[tokio::test]
async fn a_sandbox_that_has_changed_hands_is_not_renewed() {
    let modal = Modal::start().await;
    let old = modal.runtime().launch().await.unwrap();
    modal.client.sandbox(old.id()).unwrap().set_tags([("runtime.owner", "other")]).await.unwrap();
    refused!(old.renew().await, Error::ForeignSandbox { .. });
    assert_eq!(modal.count("TaskSnapshot*"), 0);
}

async fn a_sidecar_has_files_and_variables_of_its_own(modal: &Modal) {
    let sandbox = modal.create(SandboxOptions::new()).await;
    let image = Image::default().run("echo side > /whose").build(&modal.app).await.unwrap();
    let named = modal.client.create_secret("key", [("KEY", "1"), ("B", "secret")]).await.unwrap();
    let options = (SidecarOptions::new(image.clone()).command(["sleep", "600"]).workdir("/tmp"))
        .secret(named)
        .secret(Secret::from_map([("A", "inline")]))
        .env("B", "env");
    let started = sandbox.start_sidecar("vault", options.clone()).await.unwrap();
    refused!(sandbox.start_sidecar("vault", options.clone()).await, Error::AlreadyExists(_));
    refused!(sandbox.start_sidecar("main", options.clone()).await, Error::InvalidInput { .. });

    let vault = sandbox.sidecar_named("vault").await.unwrap();
    assert_eq!((vault.id(), vault.poll().await.unwrap()), (started.id(), None));
    assert_eq!(sh(&vault, "echo $KEY $A $B $PWD").await, "1 inline env /tmp\n");
    assert_eq!(vault.files().read("/whose").await.unwrap(), b"side\n");
    sh(&sandbox, "test ! -e /whose; test -z \"$KEY\"").await;

    let brief = SidecarOptions::new(image).command(["sh", "-c", "exit 5"]);
    assert_eq!(
        sandbox.start_sidecar("brief", brief).await.unwrap().wait().await.unwrap(),
        SandboxEnd::Exited(5)
    );
    assert_eq!(
        sandbox.sidecars().await.unwrap().iter().map(|it| it.name()).collect::<Vec<_>>(),
        ["vault"]
    );
    assert_eq!(vault.destroy().await.unwrap(), SandboxEnd::Terminated);
    refused!(sandbox.sidecar_named("vault").await, Error::NotFound(_));
    let ended = sandbox.latest_sidecar_named("brief").await.unwrap();
    assert_eq!(ended.poll().await.unwrap(), Some(SandboxEnd::Exited(5)));
    assert_eq!(sandbox.all_sidecars().await.unwrap().len(), 2);

    let again = sandbox.start_sidecar("vault", options).await.unwrap();
    sandbox.destroy().await.unwrap();
    assert_eq!(again.wait().await.unwrap(), SandboxEnd::Terminated);
}
