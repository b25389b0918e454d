//! What a caller can learn from an error.

use std::{error::Error as _, io};

use modal_client::{Client, Code, Error, Image, Method, RetryPolicy, Secret};
use modal_fake_server::FaultKind;
use modal_proto::api::{self, generic_result::GenericStatus};
use prost::Message;

use crate::{
    stub::{Reply, Stub, url},
    support::Modal,
};

/// The kind of the system's error, which a report of the whole chain must show exactly once.
fn cause_kind(error: &Error) -> io::ErrorKind {
    let cause = error.io_error().unwrap();
    assert_eq!(error.to_string().matches(&cause.to_string()).count(), 1, "{error}");
    assert!(error.source().is_none(), "{error}");
    cause.kind()
}

#[tokio::test]
async fn the_systems_refusal_is_at_hand_and_is_said_once() {
    let absent = Secret::from_dotenv(tempfile::tempdir().unwrap().path().join(".env"));
    assert_eq!(cause_kind(&absent.unwrap_err()), io::ErrorKind::NotFound);

    // Bound but not listening, so the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client = (Client::builder().token("ak-1", "as-1"))
        .server_url(url(socket.local_addr().unwrap().port()))
        .retry(RetryPolicy { max_retries: 0, ..RetryPolicy::default() });
    let error = client.build().unwrap().workspace_name().await.unwrap_err();
    assert_eq!(cause_kind(&error), io::ErrorKind::ConnectionRefused);
    let rpc = error.rpc().unwrap();
    assert_eq!((rpc.method(), rpc.code()), (Method::WorkspaceNameLookup, Code::Unavailable));
}

#[tokio::test]
async fn a_hint_tells_a_throttle_from_a_spent_limit() {
    let modal = Modal::start().await;
    let throttle = |method: &str, retry_after_ms| {
        modal.fault(FaultKind::Throttle { method: method.into(), retry_after_ms });
    };
    throttle("WorkspaceNameLookup", None);
    refused!(modal.client.workspace_name().await, Error::LimitReached(_));
    // Longer than the deadline.
    throttle("AppGetOrCreate", Some(3_600_000));
    refused!(modal.app.id().await, Error::Throttled(_));
}

#[tokio::test]
async fn a_failed_build_has_the_log_that_follows_its_result() {
    let stub = Stub::start().await;
    let building = api::ImageGetOrCreateResponse { image_id: "im-1".into(), ..Default::default() };
    stub.says("ImageGetOrCreate", building);
    stub.on("ImageJoinStreaming", |()| {
        let log = |data: &str| api::ImageJoinStreamingResponse {
            task_logs: vec![api::TaskLogs { data: data.into(), ..Default::default() }],
            ..Default::default()
        };
        let status = GenericStatus::Failure.into();
        let result = Some(api::GenericResult { status, ..Default::default() });
        let failure = api::ImageJoinStreamingResponse { result, ..log("two\n") };
        let replies = [log("one\n"), failure.clone(), log("three\n"), failure, log("the cause\n")];
        Reply::Messages(replies.iter().map(Message::encode_to_vec).collect())
    });
    let build = Image::default().build(&stub.client().app("app")).await;
    refused!(build, Error::ImageBuild { ref log, .. } if log == "one\ntwo\nthree\ntwo\nthe cause\n");
}
