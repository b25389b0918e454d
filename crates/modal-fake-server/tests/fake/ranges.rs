//! Modal's limits on a sandbox's tags, lifetime and memory, and its way with finished images.

use modal_proto::api;
use tonic::Code;

use crate::{
    rules::tags,
    wire::{Reply, Sandbox, Wire, message, real, refusal, scripted, words},
};

const RESERVE: &str = "vm_sidecar_memory_reserve_mib";

fn memory(memory_mb: u32) -> Option<api::Resources> {
    Some(api::Resources { memory_mb, ..Default::default() })
}

#[tokio::test]
async fn an_eleventh_tag_is_refused() {
    let (_fake, wire) = scripted().await;
    let eleven = tags(&["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"].map(|it| (it, "x")));
    let create = |tags| api::SandboxCreateV2Request { tags, ..wire.create_request(|_| {}) };
    assert_eq!(refusal(wire.create(create(eleven.clone())).await).0, Code::InvalidArgument);
    let sandbox = wire.create(create(eleven[..10].to_vec())).await.unwrap();
    let set = message!(api::SandboxTagsSetRequest { sandbox_id: &sandbox.id, tags: eleven });
    assert_eq!(refusal(wire.call::<()>("SandboxTagsSetV2", set).await).0, Code::InvalidArgument);
}

#[tokio::test]
async fn a_lifetime_and_memory_have_modals_ranges() {
    let (fake, wire) = scripted().await;
    let too_short = refusal(wire.create(wire.create_request(|it| it.timeout_secs = 9)).await);
    let wording = "Timeout must be between 10s and 86400s (inclusive).";
    assert_eq!(too_short, (Code::InvalidArgument, wording.into()));
    for (mib, is_taken) in [(127, false), (128, true), (344_064, true), (344_065, false)] {
        let created = wire.create(wire.create_request(|it| it.resources = memory(mib))).await;
        assert_eq!(created.is_ok(), is_taken, "{mib}");
    }
    let vm = wire.sandbox_with(|it| it.runtime = Some("vm".into())).await;
    assert_eq!(fake.sandboxes().iter().find(|it| it.id == vm.id).unwrap().memory_mib, 1024);
}

async fn sidecar(wire: &Wire, sandbox: &Sandbox, name: &str, mib: Option<u32>) -> Reply<String> {
    let definition = wire.create_request(|it| {
        (it.entrypoint_args, it.resources) = (words(&["sleep", "600"]), mib.and_then(memory));
    });
    let request = message!(api::SandboxContainerCreateV2Request {
        sandbox_id: &sandbox.id,
        container_name: name,
        definition: definition.definition
    });
    let reply: api::SandboxContainerCreateV2Response =
        wire.call("SandboxContainerCreateV2", request).await?;
    Ok(reply.container_id)
}

#[tokio::test]
async fn a_vms_sidecars_share_its_reserve() {
    let (_fake, wire) = real().await;
    let vm = |reserve: Option<&str>| {
        wire.create(wire.create_request(|it| {
            (it.runtime, it.resources) = (Some("vm".into()), memory(4096));
            it.experimental_options_v2.extend(reserve.map(|mib| (RESERVE.into(), mib.into())));
        }))
    };
    assert_eq!(refusal(vm(Some("4096")).await).0, Code::InvalidArgument);
    let without = vm(None).await.unwrap();
    assert!(refusal(sidecar(&wire, &without, "a", None).await).1.contains(RESERVE));

    let sandbox = vm(Some("1024")).await.unwrap();
    let first = sidecar(&wire, &sandbox, "a", Some(768)).await.unwrap();
    assert!(refusal(sidecar(&wire, &sandbox, "b", Some(257)).await).1.contains("Only 256 MiB"));
    sidecar(&wire, &sandbox, "b", None).await.unwrap();
    assert!(refusal(sidecar(&wire, &sandbox, "c", None).await).1.contains("Only 0 MiB"));

    let end = message!(modal_proto::router::TaskContainerTerminateRequest {
        task_id: &sandbox.task_id,
        container_id: first
    });
    sandbox.router.call::<()>("TaskContainerTerminate", end).await.unwrap();
    sidecar(&wire, &sandbox, "c", Some(768)).await.unwrap();
}

#[tokio::test]
async fn deleting_a_deleted_image_succeeds() {
    let (_fake, wire) = scripted().await;
    let delete = |id: &str| {
        wire.call::<()>("ImageDelete", message!(api::ImageDeleteRequest { image_id: id }))
    };
    let id = wire.build(&["FROM alpine", "ENV A=1"]).await.unwrap();
    delete(&id).await.unwrap();
    delete(&id).await.unwrap();
    assert_eq!(refusal(delete("im-none").await).0, Code::NotFound);
}
