//! What Modal's SDKs cannot show of Functions, Queues and Dicts.

use std::time::Duration;

use bytes::Bytes;
use modal_fake_server::Fault;
use modal_proto::api::{self, AppState, ObjectCreationType as Creation, function::DefinitionType};
use tonic::Code;

use crate::wire::{Reply, Wire, eventually, message, real, refusal, scripted};

const HOUR: Duration = Duration::from_hours(1);

async fn queue(wire: &Wire, name: &str, creation: Creation) -> Reply<String> {
    let request = message!(api::QueueGetOrCreateRequest {
        deployment_name: name,
        object_creation_type: creation
    });
    Ok(wire.call::<api::QueueGetOrCreateResponse>("QueueGetOrCreate", request).await?.queue_id)
}

async fn put(wire: &Wire, id: &str, partition: &'static str, ttl_secs: i32) -> Reply<()> {
    let request = message!(api::QueuePutRequest {
        queue_id: id,
        values: [Bytes::from("item")],
        partition_key: partition,
        partition_ttl_seconds: ttl_secs
    });
    wire.call("QueuePut", request).await
}

async fn total(wire: &Wire, id: &str) -> Reply<i32> {
    let request = message!(api::QueueLenRequest { queue_id: id, total: true });
    Ok(wire.call::<api::QueueLenResponse>("QueueLen", request).await?.len)
}

#[tokio::test]
async fn a_partition_expires_after_its_last_put() {
    let (fake, wire) = scripted().await;
    let id = queue(&wire, "jobs", Creation::CreateIfMissing).await.unwrap();
    put(&wire, &id, "short", 7200).await.unwrap();
    put(&wire, &id, "", 0).await.unwrap();
    fake.advance_clock(HOUR).await;
    put(&wire, &id, "short", 7200).await.unwrap();
    for (hours, left) in [(1, 3), (1, 1), (21, 0)] {
        fake.advance_clock(hours * HOUR).await;
        assert_eq!(total(&wire, &id).await.unwrap(), left);
    }
    let bad_name = queue(&wire, "a b", Creation::CreateIfMissing).await;
    assert_eq!(refusal(bad_name).0, Code::InvalidArgument);
}

#[tokio::test]
async fn a_get_whose_reply_was_lost_gets_the_same_items() {
    let (fake, wire) = scripted().await;
    let id = queue(&wire, "jobs", Creation::CreateIfMissing).await.unwrap();
    put(&wire, &id, "", 0).await.unwrap();
    fake.add_fault(Fault::lose_reply("QueueGet").times(1)).unwrap();
    let (keyed, request) = (
        wire.with("x-idempotency-key", "once"),
        message!(api::QueueGetRequest { queue_id: &id, n_values: 1 }),
    );
    let get = async || keyed.call::<api::QueueGetResponse>("QueueGet", request.clone()).await;
    assert_eq!(refusal(get().await).0, Code::Unavailable);
    assert_eq!(get().await.unwrap().values, ["item"]);
}

#[tokio::test]
async fn an_ephemeral_queue_lasts_as_long_as_its_client() {
    let (fake, wire) = scripted().await;
    let client = Wire::connect(&fake.vars()).await;
    let id = queue(&client, "", Creation::Ephemeral).await.unwrap();
    let heartbeat = message!(api::QueueHeartbeatRequest { queue_id: &id });
    client.call::<()>("QueueHeartbeat", heartbeat).await.unwrap();
    fake.advance_clock(HOUR).await;
    assert_eq!(total(&wire, &id).await.unwrap(), 0);
    drop(client);
    eventually(async || total(&wire, &id).await.is_err()).await;
}

#[tokio::test]
async fn an_entry_of_a_dict_expires_after_a_week_without_use() {
    let (fake, wire) = scripted().await;
    let entry = |key: &'static str| message!(api::DictEntry { key: key, value: "value" });
    let request = message!(api::DictGetOrCreateRequest {
        object_creation_type: Creation::Ephemeral,
        data: [entry("read"), entry("idle")]
    });
    let dict: api::DictGetOrCreateResponse = wire.call("DictGetOrCreate", request).await.unwrap();
    let has = async |key: &'static str| {
        let request = message!(api::DictGetRequest { dict_id: &dict.dict_id, key: key });
        wire.call::<api::DictGetResponse>("DictGet", request).await.unwrap().found
    };
    fake.advance_clock(6 * 24 * HOUR).await;
    assert!(has("read").await);
    fake.advance_clock(24 * HOUR).await;
    assert_eq!((has("read").await, has("idle").await), (true, false));
}

#[tokio::test]
async fn a_detached_app_ends_with_its_last_sandbox() {
    let (_fake, mut wire) = scripted().await;
    let request = message!(api::AppCreateRequest { app_state: AppState::Detached });
    wire.app_id = wire.call::<api::AppCreateResponse>("AppCreate", request).await.unwrap().app_id;
    let state = async || {
        let request = message!(api::AppGetLifecycleRequest { app_id: &wire.app_id });
        let reply = wire.call::<api::AppGetLifecycleResponse>("AppGetLifecycle", request).await;
        reply.unwrap().lifecycle.unwrap().app_state()
    };
    let sandboxes = [wire.sandbox().await, wire.sandbox().await];
    let request = message!(api::AppClientDisconnectRequest { app_id: &wire.app_id });
    wire.call::<()>("AppClientDisconnect", request).await.unwrap();
    for sandbox in sandboxes {
        assert_eq!(state().await, AppState::DetachedDisconnected);
        sandbox.terminate().await;
    }
    eventually(async || state().await == AppState::Stopped).await;
}

#[tokio::test]
async fn a_token_does_not_make_a_client_a_container() {
    let (_fake, wire) = scripted().await;
    let (code, complaint) = refusal(wire.call::<()>("FunctionGetInputs", ()).await);
    assert!(code == Code::FailedPrecondition && complaint.contains("inside"), "{complaint}");
}

#[tokio::test]
#[ignore = "needs Python in /usr"]
async fn whole_apps_refuse_a_pickle_from_another_python() {
    let (_fake, wire) = real().await;
    let function = message!(api::Function {
        function_name: "closure",
        image_id: &wire.image_id,
        definition_type: DefinitionType::Serialized
    });
    let request = message!(api::FunctionCreateRequest { app_id: &wire.app_id, function: function });
    let old = wire.with("x-modal-python-version", "3.2.6");
    let (code, complaint) = refusal(old.call::<()>("FunctionCreate", request).await);
    assert_eq!(code, Code::InvalidArgument);
    assert!(complaint.contains("by Python 3.2,") && complaint.contains("serialized=True"));
}
