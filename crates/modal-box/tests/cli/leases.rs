//! Keeping, finding and stopping sandboxes, and who may.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::PermissionsExt,
    time::{Duration, SystemTime},
};

use modal_client::{Lifetime, SandboxOptions};
use modal_fake_server::{Code, Commands, FakeModal, Fault};
use serde_json::{Value, json};

use crate::support::{World, finish, first_line, ran};

#[tokio::test]
async fn a_lease_answers_to_each_of_its_names_until_it_is_stopped() {
    let world = World::new().await;
    let lease = world.run(&["warmup", "--json", "--slug", "My Box"]).await.json();
    assert_eq!((&lease["slug"], &lease["state"]), (&json!("my-box"), &json!("running")));
    for key in ["id", "slug", "sandbox_id"] {
        let name = lease[key].as_str().unwrap();
        world.run(&["run", "--id", name, "--shell", "echo x >> count"]).await.ok();
        assert_eq!(world.run(&["status", name, "--wait", "--json"]).await.json(), lease);
    }
    assert_eq!(world.run(&["run", "--id=my-box", "--", "cat", "count"]).await.ok(), "x\nx\nx\n");
    assert_eq!(world.run(&["list", "--json"]).await.json(), json!([lease]));
    assert!(world.run(&["list"]).await.ok().contains("\nmy-box  mbx_"));
    assert_eq!(world.claim_files()[0].metadata().unwrap().permissions().mode() & 0o777, 0o600);

    world.run(&["stop", "my-bax"]).await.fails(125, "there are claims to `my-box`");
    world.run(&["stop", "my-box"]).await.ok();
    world.assert_clean();
    assert_eq!(world.run(&["list", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn a_new_sandbox_is_kept_only_as_asked() {
    let world = World::new().await;
    world.run(&["run", "--keep-on-failure", "--", "true"]).await.ok();
    world.assert_clean();
    world
        .run(&["run", "--keep-on-failure", "--slug=a", "--", "false"])
        .await
        .fails(1, "kept lease a");
    world.run(&["run", "--keep", "--sync-only", "--slug=a"]).await.fails(0, "kept lease a-");
    world.run(&["gc"]).await.ok();
    assert_eq!(world.fake.running().len(), 2);
}

#[tokio::test]
async fn stop_does_not_wait_behind_a_command() {
    let world = World::with_lease().await;
    let mut child = world.spawn(&["run", "--id=box", "--shell", "echo up; sleep 600"]);
    first_line(&mut child).await;
    world.run(&["stop", "box"]).await.ok();
    finish(child).await.fails(125, "it was terminated");
    world.assert_clean();
}

#[tokio::test]
async fn an_ended_lease_says_why_and_gives_up_its_claim() {
    let world = World::with_lease().await;
    world.fake.advance_clock(Duration::from_mins(31)).await;
    let status = world.run(&["status", "box", "--wait"]).await;
    assert!(status.status == Some(125) && status.stdout.contains("idle timeout"), "{status:#?}");
    assert_eq!(world.run(&["list", "--json"]).await.json()[0]["state"], "ended");
    world.synced("true").await.fails(125, "its idle timeout passed");
    world.assert_clean();
}

#[tokio::test]
async fn tags_alone_allow_only_looking() {
    let world = World::with_lease().await;
    fs::remove_dir_all(world.state()).unwrap();
    let listed = world.run(&["list", "--json"]).await.json()[0].clone();
    assert_eq!((&listed["slug"], &listed["claimed"]), (&json!("box"), &json!(false)));
    for key in ["id", "slug", "sandbox_id"] {
        let name = listed[key].as_str().unwrap();
        assert_eq!(world.run(&["status", name, "--json"]).await.json(), listed);
        world.run(&["stop", name]).await.fails(125, "no claim");
        world.run(&["run", "--id", name, "--reclaim", "--", "true"]).await.fails(125, "no claim");
    }
    assert_eq!((world.count("SandboxTerminate*"), world.count("TaskExec*")), (0, 0));
}

#[tokio::test]
async fn a_changed_scope_or_changed_tags_are_refused_and_the_claim_stays() {
    let world = World::with(FakeModal::builder().environment("other")).await;
    world.run(&["warmup", "--slug=box"]).await.ok();
    let other = FakeModal::start().await.unwrap();
    for command in [&["stop", "box"][..], &["run", "--id=box", "--", "true"]] {
        let mut modalbox = world.modalbox(command);
        ran(modalbox.envs(other.vars())).await.fails(125, "with the endpoint");
        let mut modalbox = world.modalbox(command);
        ran(modalbox.env("MODAL_ENVIRONMENT", "other")).await.fails(125, "with the environment");
        let mut modalbox = world.modalbox(command);
        ran(modalbox.env("MODALBOX_APP", "other")).await.fails(125, "with the App");
    }
    assert_eq!(world.sh("MODAL_ENVIRONMENT=other modalbox gc").await.ok(), "box  elsewhere\n");
    assert_eq!(other.journal(), []);

    let mut tags = world.sandbox().tags().await.unwrap();
    tags.insert("lease".into(), "mbx_somebodyelse".into());
    world.sandbox().set_tags(tags).await.unwrap();
    world.run(&["stop", "box"]).await.fails(125, "no longer has the tags");
    world.fault(Fault::status("SandboxTagsGet*", Code::Unavailable));
    world.run(&["stop", "box"]).await.fails(125, "SandboxTagsGet");
    assert_eq!((world.count("SandboxTerminate*"), world.count("TaskExec*")), (0, 0));
    assert_eq!(world.claim_files().len(), 1);
}

#[tokio::test]
async fn a_lease_serves_one_tree_until_it_is_reclaimed() {
    let world = World::with_lease().await;
    world.write("old", "");
    world.synced("true").await.ok();
    let elsewhere = "mkdir -p ../other; cd ../other; touch new; modalbox run --id box";
    world.sh(&format!("{elsewhere} -- ls")).await.fails(125, "--reclaim");
    assert_eq!(world.sh(&format!("{elsewhere} --reclaim -- ls")).await.ok(), "new\n");
    world.synced("true").await.fails(125, "--reclaim");
}

#[tokio::test]
async fn a_damaged_claim_is_named_and_harms_no_other() {
    let world = World::with_lease().await;
    fs::write(&world.claim_files()[0], "{").unwrap();
    world.sh("modalbox warmup --slug b; modalbox stop b").await.ok();
    world.run(&["stop", "box"]).await.fails(125, "claim.json");
    world.run(&["list"]).await.fails(0, "warning: cannot read the claim");
}

#[tokio::test]
async fn gc_ends_the_sandbox_of_a_claim_that_is_cut_short_or_fails() {
    let world = World::with_lease().await;
    let claim = world.claim_files().remove(0);
    let whole = fs::read_to_string(&claim).unwrap();
    world.run(&["warmup", "--slug=other"]).await.ok();

    fs::write(&claim, whole.replace(r#""version": 1"#, r#""version": 2"#)).unwrap();
    world.run(&["gc"]).await.fails(125, "use a newer modalbox");
    fs::write(&claim, &whole[..100]).unwrap();
    world.run(&["gc", "--app=elsewhere"]).await.fails(125, "pass --app");
    assert_eq!((world.fake.running().len(), world.claim_files().len()), (2, 2));
    assert!(world.run(&["gc"]).await.ok().ends_with("  stopped\n"));
    world.run(&["stop", "other"]).await.ok();
    world.assert_clean();

    // With no sandbox to be found, only time shows that none can be running.
    world.write(&claim, "");
    world.run(&["gc"]).await.fails(125, "stays for a day");
    let long_ago = SystemTime::now() - Duration::from_hours(26);
    fs::File::open(&claim).unwrap().set_modified(long_ago).unwrap();
    assert!(world.run(&["gc"]).await.ok().ends_with("  released\n"));
    world.assert_clean();
}

#[tokio::test]
async fn a_lease_has_at_most_modals_ten_tags_and_outlives_a_kill_of_its_sleep() {
    let world = World::new().await;
    world.run(&["warmup", "--slug=box", "--port=80", "--cpu=1", "--idle-timeout=5m"]).await.ok();
    let tags = &world.fake.running()[0].tags;
    assert!(tags.contains_key("lease") && tags.len() <= 10, "{tags:?}");
    let kill =
        "until p=$(grep -lsx sleep /proc/[0-9]*/comm); do :; done; kill $(echo $p | cut -d/ -f3)";
    world.remote(kill).await;
    assert_eq!(world.remote("echo alive").await, "alive\n");
}

#[tokio::test]
async fn a_listing_has_every_page_or_fails() {
    let world = World::with(FakeModal::builder().commands(Commands::ScriptedOnly)).await;
    world.fault_kind(r#"{"kind": "page_size", "rows": 10}"#);
    world.fault_kind(r#"{"kind": "clock_skew", "ms": 3600000}"#);
    let app = world.client().app("modalbox").create_if_missing();
    for number in 0..26 {
        let owner = if number < 25 { "modalbox" } else { "somebody" };
        let options = SandboxOptions::new().tag("runtime.owner", owner);
        app.create_sandbox(Lifetime::MAX, options).await.unwrap();
    }
    world.fake.clear_journal();
    let Value::Array(rows) = world.run(&["list", "--json"]).await.json() else { panic!() };
    assert_eq!(HashSet::<_>::from_iter(rows.iter().map(|it| it["sandbox_id"].as_str())).len(), 25);
    assert_eq!((world.count("SandboxList*"), world.count("SandboxTagsGet*")), (3, 0));

    world.fault(Fault::status("SandboxList*", Code::Unavailable).skip(1));
    let cut = world.run(&["list"]).await;
    assert_eq!((cut.status, &*cut.stdout), (Some(125), ""));
}

#[tokio::test]
async fn a_lease_works_on_the_older_backend() {
    let world = World::new().await;
    world.write("a", "text");
    let script = "export MODAL_SANDBOX_V2=0; id=$(modalbox warmup); modalbox run --id $id -- cat a
        modalbox stop $id";
    assert_eq!(world.sh(script).await.ok(), "text");
    assert_eq!(world.fake.sandboxes()[0].backend, 1);
    world.assert_clean();
}
