//! Registries that fail, throttle, drop connections or go away.

use std::sync::Arc;

use modal_client::Image;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use super::{
    BASE, Scene,
    cache::{front_of, mark},
    puller,
    registry::REPOSITORY,
};
use crate::{
    app, assert_holds,
    program::{Run, server},
};

async fn answer(server: &MockServer, path: &str, reply: ResponseTemplate, times: u64) {
    let mock = Mock::given(matchers::path_regex(path)).respond_with(reply);
    mock.with_priority(1).up_to_n_times(times).mount(server).await;
}

/// Has `front` ask for a token at `path` alone. The issuer gives one to anybody.
async fn challenge_at(front: &MockServer, path: &str) -> MockServer {
    let issuer = MockServer::start().await;
    let grant = ResponseTemplate::new(200).set_body_json(json!({ "access_token": "granted" }));
    Mock::given(matchers::query_param("service", "a, b")).respond_with(grant).mount(&issuer).await;
    let challenge = format!(r#"Bearer realm="{}/token",service="a, b""#, issuer.uri());
    let lacks_token = |request: &wiremock::Request| {
        request.headers.get("authorization").is_none_or(|value| value != "Bearer granted")
    };
    let refusal = ResponseTemplate::new(401).insert_header("www-authenticate", challenge);
    let mock = Mock::given(matchers::path_regex(path)).and(lacks_token).respond_with(refusal);
    mock.with_priority(1).expect(1..).mount(front).await;
    issuer
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_challenge_is_answered_wherever_it_comes_and_its_token_server_is_retried() {
    for (path, status) in [("/manifests/", 503), ("/blobs/", 429)] {
        let scene = Scene::start().await;
        scene.push_marked("token").await;
        let (front, image) = front_of(&scene, "token").await;
        let issuer = challenge_at(&front, path).await;
        answer(&issuer, "/token", ResponseTemplate::new(status), 2).await;
        assert_eq!(mark(&scene.fake, &image).await, "token");
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_failing_token_server_or_storage_is_named_and_the_login_is_not_blamed() {
    let scene = Scene::start().await;
    scene.push_marked("blame").await;
    let (front, image) = front_of(&scene, "blame").await;
    let issuer = challenge_at(&front, "/manifests/").await;
    answer(&issuer, "/token", ResponseTemplate::new(503), 99).await;
    let token_failure = scene.failure(image).await;
    assert_holds(&token_failure, "token server answered with HTTP status 503");

    let ((front, image), storage) = (front_of(&scene, "blame").await, MockServer::start().await);
    answer(&storage, "/", ResponseTemplate::new(403), 99).await;
    let redirect = ResponseTemplate::new(307).insert_header("location", storage.uri());
    answer(&front, "/blobs/", redirect, 3).await;
    let storage_failure = scene.failure(image.clone()).await;
    assert_holds(&storage_failure, "storage answered with HTTP status 403");
    assert_eq!(storage.received_requests().await.unwrap().len(), 3);
    assert!(!format!("{token_failure} {storage_failure}").contains("REGISTRY_USERNAME"));
}

/// A way to the registry that ends each connection after 150 kB of replies.
struct LossyLink {
    image: Image,
    carried: Arc<Mutex<u64>>,
    task: JoinHandle<()>,
}

impl LossyLink {
    async fn to(scene: &Scene, tag: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let image = format!("{}/{REPOSITORY}:{tag}", listener.local_addr().unwrap());
        let (host, carried) = (scene.registry.host.clone(), Arc::new(Mutex::new(0)));
        let total = carried.clone();
        let task = tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut registry, total) =
                    (TcpStream::connect(&host).await.unwrap(), total.clone());
                tokio::spawn(async move {
                    let ((mut requests, mut back), (replies, mut on)) =
                        (client.split(), registry.split());
                    let mut replies = replies.take(150_000);
                    tokio::select! {
                        _ = tokio::io::copy(&mut requests, &mut on) => {}
                        _ = tokio::io::copy(&mut replies, &mut back) => {}
                    }
                    *total.lock() += 150_000 - replies.limit();
                    let _ = back.shutdown().await;
                });
            }
        });
        Self { image: Image::from_registry(image), carried, task }
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_download_resumes_on_a_link_that_keeps_dropping() {
    let scene = Scene::start().await;
    scene.push_marked("lossy").await;
    let link = LossyLink::to(&scene, "lossy").await;
    assert_eq!(mark(&scene.fake, &link.image).await, "lossy");
    assert!(BASE.len() > 4 * 150_000, "the layer needs more tries than a failure gets");
    assert!(*link.carried.lock() < BASE.len() as u64 + 100_000);
    link.task.abort();
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_cached_image_is_used_while_its_registry_is_down() {
    let mut scene = Scene::start().await;
    let digest = scene.push_marked("cached").await["digest"].as_str().unwrap().to_owned();
    scene.push_marked("never-pulled").await;
    assert_eq!(mark(&scene.fake, &scene.image("cached")).await, "cached");
    scene.registry.stop().await;

    let pinned = scene.image(&format!("any@{digest}"));
    assert_eq!(mark(&puller(&scene.cache).await, &pinned).await, "cached");
    assert_holds(&scene.failure(scene.image("never-pulled")).await, "cannot be reached");

    let mut command = server();
    command.env("MODAL_FAKE_CACHE_DIR", scene.cache.path());
    let run = Run::start(&mut command, &["--images=pull"]).await;
    for image in [pinned, scene.image("cached")] {
        drop(image.build(&app(run.vars.clone())).await.unwrap());
    }
    let (_, notices) = run.end_with(0).await;
    assert_eq!(notices.matches("may be out of date").count(), 1, "{notices}");
    assert_holds(&notices, "image:cached");
}
