//! Finding an image, and being let in.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use modal_client::{Image, Secret};
use serde_json::json;
use tracing_subscriber::filter::LevelFilter;
use wiremock::MockServer;

use super::{
    Layer, Scene,
    registry::{PASSWORD, REPOSITORY, USER},
};
use crate::{assert_holds, shell};

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn an_index_gives_this_machines_image_and_a_digest_pins_one() {
    let scene = Scene::start().await;
    let (ours, other) = (scene.push_marked("ours").await, scene.push_marked("other").await);
    let (linux, windows) = (format!("linux/{ARCHITECTURE}"), format!("windows/{ARCHITECTURE}"));
    let images = [("linux/s390x", &other), (&*windows, &other), (&*linux, &ours)];
    scene.registry.push_index("all", &images).await;
    scene.registry.push_index("foreign", &images[..2]).await;

    assert_eq!(shell(&*scene.boot(scene.image("all")).await, "cat mark").await, "ours");
    let pinned = scene.image(&format!("all@{}", other["digest"].as_str().unwrap()));
    assert_eq!(shell(&*scene.boot(pinned).await, "cat mark").await, "other");
    assert_holds(&scene.failure(scene.image("foreign")).await, &format!("no build for {linux}"));
    assert_holds(&scene.failure(scene.image("absent")).await, "manifest unknown");
    let misspelt = Image::from_registry(format!("{}/Team", scene.registry.host));
    assert_holds(&scene.failure(misspelt).await, "not an image's name");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_private_image_needs_its_login_even_once_it_is_cached() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE);
    logger.with_writer(log.reopen().unwrap()).init();
    let (mut scene, issuer) = (Scene::start().await, MockServer::start().await);
    scene.push_marked("private").await;
    let by_token = scene.registry.behind_tokens(&issuer).await;
    for host in [by_token, scene.registry.behind_a_password().await] {
        let image = Image::from_registry(format!("{host}/{REPOSITORY}:private"));
        let with = |password: &str| {
            let login = [("REGISTRY_USERNAME", USER), ("REGISTRY_PASSWORD", password)];
            image.clone().registry_secret(Secret::from_map(login))
        };
        assert_eq!(shell(&*scene.boot(with(PASSWORD)).await, "cat mark").await, "private");
        for refused in [image.clone(), with("canary-wrong")] {
            let failure = scene.failure(refused).await;
            assert_holds(&failure, "denied access");
            assert!(!failure.contains("canary"), "{failure}");
        }
    }
    let log = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
    assert!(log.contains("hyper_util"), "the log is not being captured");
    let records = format!("{:?} {log}", scene.fake.journal());
    assert!(!records.contains("canary"));
    assert!(!records.contains(&BASE64_STANDARD.encode(format!("{USER}:canary-wrong"))));
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn content_that_does_not_match_its_digest_is_refused_and_not_kept() {
    let scene = Scene::start().await;
    let [real, swapped] = ["real", "fake"].map(|text| Layer::new().file("mark", text).tar());
    scene.registry.push("swapped", &[&super::BASE, &real], json!({})).await;
    let stored = scene.registry.file_of(&real);
    for (content, cause) in [(swapped, "digest"), (real.repeat(2), "longer than")] {
        fs::write(&stored, content).unwrap();
        assert_holds(&scene.failure(scene.image("swapped")).await.to_lowercase(), cause);
    }
    fs::write(&stored, real).unwrap();
    assert_eq!(shell(&*scene.boot(scene.image("swapped")).await, "cat mark").await, "real");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_baseline_build_is_found_and_another_machines_is_refused_by_name() {
    let scene = Scene::start().await;
    let (registry, linux) = (&scene.registry, format!("linux/{ARCHITECTURE}"));
    let (ours, other) = (scene.push_marked("ours").await, scene.push_marked("other").await);
    let mut foreign = Vec::new();
    for (os, architecture) in [("windows", ARCHITECTURE), ("linux", "riscv64")] {
        let config = json!({ "os": os, "architecture": architecture });
        foreign.push(registry.push_configured(os, &[&super::BASE], config).await);
        let refusal = format!("no build for {linux}, only for [{os}/{architecture}]");
        assert_holds(&scene.failure(scene.image(os)).await, &refusal);
    }
    let newer = format!("{linux}/v9");
    let inner =
        registry.push_index("variants", &[(&newer, &other), ("", &other), (&linux, &ours)]).await;
    registry.push_index("unmarked", &[("", &foreign[0]), ("", &foreign[1]), ("", &ours)]).await;
    registry.push_index("nested", &[("unknown/unknown", &other), ("", &inner)]).await;
    for tag in ["variants", "unmarked", "nested"] {
        assert_eq!(shell(&*scene.boot(scene.image(tag)).await, "cat mark").await, "ours", "{tag}");
    }
}
