//! What the first release made still opens.

use std::fs;

use modal_client::{Image, Lifetime, SandboxOptions, Tags};
use serde_json::{Value, json};

use crate::support::World;

const CLAIM: &str = include_str!("../samples/claim-1.json");

#[tokio::test]
async fn a_lease_of_the_first_release_is_listed_used_and_stopped() {
    let (world, mut claim) = (World::new().await, serde_json::from_str::<Value>(CLAIM).unwrap());
    let (client, id) = (world.client(), claim["id"].as_str().unwrap().to_owned());
    let app = client.app("modalbox").create_if_missing();

    // The sandbox as that release asked for it.
    let mut options = SandboxOptions::new()
        .image(Image::from_registry("python:3.13-slim"))
        .command(["sleep", "172800"])
        .name(format!("modalbox-{id}"))
        .port(8080)
        .tag("runtime.owner", "modalbox");
    for (key, value) in serde_json::from_value::<Tags>(claim["tags"].clone()).unwrap() {
        options = options.tag(key, value);
    }
    let sandbox = app.create_sandbox(Lifetime::from_mins(90).unwrap(), options).await.unwrap();

    // Only what depends on this server and this directory is filled in.
    for (place, value) in [
        ("/sandbox_id", json!(sandbox.id())),
        ("/repo", json!(world.repo)),
        ("/scope/endpoint", json!(client.server_url())),
        ("/scope/workspace", json!(client.workspace_name().await.unwrap())),
        ("/scope/environment_id", json!(client.resolve_environment().await.unwrap().id)),
        ("/scope/app_id", json!(app.id().await.unwrap())),
    ] {
        *claim.pointer_mut(place).unwrap() = value;
    }
    world.write(world.state().join(id).join("claim.json"), claim.to_string());

    let listed = world.run(&["list", "--json"]).await.json();
    assert_eq!((&listed[0]["state"], &listed[0]["claimed"]), (&json!("running"), &json!(true)));
    assert_eq!(world.run(&["gc"]).await.ok(), "calm-otter  kept\n");
    world.write("a", "synced");
    assert_eq!(world.run(&["run", "--id=calm-otter", "--", "cat", "a"]).await.ok(), "synced");
    let stored: Value =
        serde_json::from_slice(&fs::read(&world.claim_files()[0]).unwrap()).unwrap();
    assert_eq!((&stored["version"], &stored["tags"]), (&json!(1), &claim["tags"]));
    world.run(&["stop", "calm-otter"]).await.ok();
    world.assert_clean();
}

#[tokio::test]
async fn timing_json_names_a_wrong_use_and_our_own_failure_as_the_first_release_did() {
    let world = World::new().await;
    for (flag, kind) in [("--ttl=soon", "usage"), ("--id=absent", "modalbox")] {
        let ran = world.run(&["run", "--timing-json", flag, "--", "true"]).await;
        assert_eq!(ran.timing()["error_kind"], kind);
    }
}
