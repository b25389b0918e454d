//! The cache that servers share.

use std::{fs, path::PathBuf};

use futures_util::future::join_all;
use modal_client::{Image, SandboxOptions};
use modal_fake_server::{Commands, FakeModal, ImageCache, Images};
use serde_json::json;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

use super::{BASE, Layer, Scene, puller, registry::REPOSITORY};
use crate::{
    app, assert_holds, create,
    program::{Run, SERVER, path, server},
    shell, until,
};

/// Redirects to the registry, and so sees each request.
pub async fn front_of(scene: &Scene, tag: &str) -> (MockServer, Image) {
    let (front, host) = (MockServer::start().await, scene.registry.host.clone());
    let redirect = move |request: &Request| {
        let location = format!("http://{host}{}", request.url.path());
        ResponseTemplate::new(307).insert_header("location", location)
    };
    Mock::given(matchers::any()).respond_with(redirect).mount(&front).await;
    let image = Image::from_registry(format!("{}/{REPOSITORY}:{tag}", front.address()));
    (front, image)
}

/// The number of manifests and blobs.
async fn downloads(front: &MockServer) -> usize {
    let requests = front.received_requests().await.unwrap();
    requests.iter().filter(|it| it.method == "GET" && it.url.path() != "/v2/").count()
}

pub async fn mark(fake: &FakeModal, image: &Image) -> String {
    let sandbox = create(&app(fake.vars()), SandboxOptions::new().image(image.clone())).await;
    shell(&sandbox, "cat mark").await
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn servers_download_a_layer_once_and_notice_a_moved_tag() {
    let scene = Scene::start().await;
    scene.push_marked("latest").await;
    let (front, image) = front_of(&scene, "latest").await;
    let fakes = join_all((0..4).map(|_| puller(&scene.cache))).await;
    assert_eq!(join_all(fakes.iter().map(|fake| mark(fake, &image))).await, ["latest"; 4]);
    let base = scene.registry.file_of(&BASE);
    let hash = base.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let requests = front.received_requests().await.unwrap();
    assert_eq!(requests.iter().filter(|it| it.url.path().ends_with(hash)).count(), 1);

    let before = downloads(&front).await;
    assert_eq!(mark(&puller(&scene.cache).await, &image).await, "latest");
    assert_eq!(downloads(&front).await, before);

    let moved = Layer::new().file("mark", "moved").gzip();
    scene.registry.push("latest", &[&BASE, &moved], json!({})).await;
    assert_eq!(mark(&puller(&scene.cache).await, &image).await, "moved");
    assert_eq!(downloads(&front).await, before + 3, "a manifest, its settings and one layer");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_passing_failure_of_the_registry_is_retried() {
    let scene = Scene::start().await;
    scene.push_marked("flaky").await;
    let (front, image) = front_of(&scene, "flaky").await;
    for (path, reply) in [
        ("/blobs/", ResponseTemplate::new(503)),
        ("/manifests/flaky", ResponseTemplate::new(429)),
        ("/manifests/sha256", too_many_requests()),
    ] {
        let refusal = Mock::given(matchers::method("GET")).and(matchers::path_regex(path));
        let refusal = refusal.respond_with(reply).with_priority(1).up_to_n_times(1);
        refusal.expect(1).mount(&front).await;
    }
    // Without a digest in this reply, the manifest is fetched by its tag.
    let head = Mock::given(matchers::method("HEAD")).respond_with(ResponseTemplate::new(405));
    head.with_priority(1).mount(&front).await;
    assert_eq!(mark(&scene.fake, &image).await, "flaky");
}

fn too_many_requests() -> ResponseTemplate {
    let error = json!({ "code": "TOOMANYREQUESTS", "message": "pull limit" });
    ResponseTemplate::new(429).set_body_json(json!({ "errors": [error] }))
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_lasting_failure_is_explained_briefly_and_without_a_signed_url() {
    let scene = Scene::start().await;
    scene.push_marked("down").await;
    let page = ResponseTemplate::new(502).set_body_string("canary ".repeat(100_000));
    let endless = ResponseTemplate::new(307).insert_header("location", "/store?signature=canary");
    for (reply, cause) in [
        (too_many_requests(), "limits how often"),
        (page, "HTTP status 502"),
        (endless.clone(), "cannot be reached"),
        (ResponseTemplate::new(200), "igest"),
    ] {
        let (front, image) = front_of(&scene, "down").await;
        for (path, reply) in [("/blobs/", endless.clone()), ("/store", reply)] {
            let mock = Mock::given(matchers::path_regex(path)).respond_with(reply);
            mock.with_priority(1).mount(&front).await;
        }
        let failure = scene.failure(image).await;
        assert_holds(&failure, cause);
        assert!(!failure.contains("canary"), "{failure}");
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_prune_spares_what_a_server_uses() {
    let scene = Scene::start().await;
    for tag in ["used", "unused"] {
        scene.push_marked(tag).await;
    }
    let sandbox = scene.boot(scene.image("used")).await;
    assert_eq!(mark(&puller(&scene.cache).await, &scene.image("unused")).await, "unused");

    // A dropped server lets go of its layers in the background.
    let cache = ImageCache::at(scene.cache.path());
    until("the unused layer to go", async || cache.prune().unwrap().layers == 1).await;
    assert_eq!(cache.prune().unwrap().in_use, 2);
    assert_eq!(shell(&sandbox, "cat mark").await, "used");
    assert_eq!(mark(&scene.fake, &scene.image("unused")).await, "unused");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_server_that_is_killed_as_it_unpacks_spoils_nothing() {
    let scene = Scene::start().await;
    let many = (0..10_000).fold(Layer::busybox(), |layer, n| layer.file(&format!("many/{n}"), ""));
    scene.registry.push("many", &[&many.tar()], json!({})).await;
    let mut command = server();
    command.env("MODAL_FAKE_CACHE_DIR", scene.cache.path());
    let mut run = Run::start(&mut command, &["--images=pull"]).await;
    let build = tokio::spawn(scene.image("many").build(&app(run.vars.clone())).into_future());
    // After a stall the layer may be whole already.
    let has_begun = async || {
        let mut slots = fs::read_dir(scene.cache.path().join("v1/layers")).into_iter().flatten();
        let holds_files =
            |slot: PathBuf| ["draft/0/bin", "changes"].iter().any(|it| slot.join(it).exists());
        slots.any(|slot| holds_files(slot.unwrap().path()))
    };
    until("the unpacking to begin", has_begun).await;
    run.process.kill().await.unwrap();
    build.abort();

    let sandbox = scene.boot(scene.image("many")).await;
    assert_eq!(shell(&sandbox, "ls many | wc -l").await, "10000\n");
}

/// Past the limit on a file's size, a write fails as it does on a full disk.
#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_full_disk_spoils_nothing() {
    let scene = Scene::start().await;
    scene.push_marked("kept").await;
    let (front, kept) = front_of(&scene, "kept").await;
    assert_eq!(mark(&scene.fake, &kept).await, "kept");
    let large = Layer::new().file("mark", &"x".repeat(20 << 20));
    scene.registry.push("large", &[&BASE, &large.tar()], json!({})).await;

    let mut limited = tokio::process::Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 10000; exec "$0" "$@""#]).arg(path(SERVER));
    limited.env("MODAL_FAKE_CACHE_DIR", scene.cache.path());
    let run = Run::start(&mut limited, &["--images=pull"]).await;
    let error = scene.image("large").build(&app(run.vars.clone())).await.unwrap_err();
    assert_holds(&error.to_string(), "too large");
    run.end_with(0).await;

    let before = downloads(&front).await;
    assert_eq!(mark(&puller(&scene.cache).await, &kept).await, "kept");
    assert_eq!(downloads(&front).await, before);
    assert_eq!(shell(&*scene.boot(scene.image("large")).await, "wc -c <mark").await, "20971520\n");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn scripted_commands_take_the_settings_and_no_layer() {
    let scene = Scene::start().await;
    scene.registry.push("cmd", &[&BASE], json!({ "Cmd": ["serve", "forever"] })).await;
    let (front, image) = front_of(&scene, "cmd").await;
    let builder = FakeModal::builder().images(Images::Pull).commands(Commands::ScriptedOnly);
    let script = modal_fake_server::Script::matching("serve *").read_stdin();
    let builder = builder.image_cache(ImageCache::at(scene.cache.path())).script(script);
    let fake = builder.start().await.unwrap();
    create(&app(fake.vars()), SandboxOptions::new().image(image)).await;
    assert_eq!(fake.sandboxes()[0].command, ["serve", "forever"]);
    assert_eq!(downloads(&front).await, 2);
}
