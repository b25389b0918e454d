//! What Modal would refuse is refused before any request.

use std::time::Duration;

use modal_client::{CREATE_TAG, Error, Image, RateCard, SandboxOptions, SidecarOptions};

use crate::support::Modal;

on_both_backends!(a_sandbox_has_at_most_ten_tags_with_ours, a_vms_sidecar_needs_a_reserve);

fn numbered(count: usize) -> Vec<(String, &'static str)> {
    (0..count).map(|number| (format!("key-{number}"), "value")).collect()
}

async fn a_sandbox_has_at_most_ten_tags_with_ours(modal: &Modal) {
    let runtime = modal.runtime();
    let plain = modal.try_create(SandboxOptions::new().tags(numbered(10))).await;
    let plain = refused!(plain, Error::InvalidInput { field: "tags", .. });
    assert!(plain.contains(CREATE_TAG) && plain.contains("at most 9"), "{plain}");
    let owned = runtime.launch().labels(numbered(9)).await;
    let owned = refused!(owned, Error::InvalidInput { field: "labels", .. });
    for part in [CREATE_TAG, "runtime.owner", "at most 8"] {
        assert!(owned.contains(part), "{owned}");
    }
    assert_eq!(modal.count("*"), 0);

    let sandbox = modal.create(SandboxOptions::new().tags(numbered(9))).await;
    runtime.launch().labels(numbered(8)).await.unwrap();
    assert!(modal.fake.running().iter().all(|sandbox| sandbox.tags.len() == 10));
    sandbox.set_tags(numbered(10)).await.unwrap();
    refused!(sandbox.set_tags(numbered(11)).await, Error::InvalidInput { field: "tags", .. });
    assert_eq!(modal.count("SandboxTagsSet*"), 1);
}

async fn a_vms_sidecar_needs_a_reserve(modal: &Modal) {
    let image = Image::default().build(&modal.app).await.unwrap();
    let sidecar = SidecarOptions::new(image).command(["sleep", "600"]);
    let bare = modal.create(SandboxOptions::new().vm()).await;
    let refusal = bare.start_sidecar("db", sidecar.clone()).await;
    assert!(refused!(refusal, Error::InvalidInput { .. }).contains("sidecar_reserve_mib"));
    assert_eq!(modal.count("*ContainerCreate*"), 0);

    let options = SandboxOptions::new().vm().memory_mib(4096).sidecar_reserve_mib(1024);
    let vm = modal.create(options).await;
    let definition = &modal.request("SandboxCreate*")["definition"];
    assert_eq!(definition["resources"]["memory_mb"], 4096);
    vm.start_sidecar("db", sidecar.memory_mib(768)).await.unwrap();
    let request = modal.request("*ContainerCreate*");
    let share = request.pointer("/definition/resources/memory_mb");
    assert_eq!(share.unwrap_or(&request["memory_reserve_consume_mib"]), 768);
}

#[test]
fn a_vm_is_priced_at_its_default_gib() {
    let hourly = |options| RateCard::default().estimate(&options, Duration::from_secs(3600));
    let one_gib = hourly(SandboxOptions::new().memory_mib(1024));
    assert_eq!(hourly(SandboxOptions::new().vm()), one_gib);
    assert_eq!(hourly(SandboxOptions::new().experimental_option("vm_runtime", "True")), one_gib);
    assert!(hourly(SandboxOptions::new()) < one_gib);
}
