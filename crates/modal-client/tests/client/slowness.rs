//! Slow starts, slow creates and slow links, with the client's limits scaled down to match.

use std::time::Duration;

use modal_client::{
    Client, Error, Image, OutboundPolicy, RetryPolicy, Sandbox, SandboxEnd, SandboxOptions,
};
use modal_fake_server::{Code, Fault, FaultKind};

use crate::support::{Modal, eventually, lifetime, noise, put, sh};

on_both_backends!(
    a_first_command_outlasts_a_slow_start,
    a_sandbox_that_ends_while_it_starts_is_gone,
    a_new_policy_waits_for_the_start,
    a_slow_create_is_not_cut_off,
);

const RETRIES: u32 = 2;
const START: Duration = Duration::from_secs(200);

fn with_policy(modal: &Modal, policy: RetryPolicy) -> Client {
    Client::builder().vars(modal.fake.vars()).backend(modal.backend).retry(policy).build().unwrap()
}

async fn create(client: &Client, options: SandboxOptions) -> modal_client::Result<Sandbox> {
    client.app("app").create_if_missing().create_sandbox(lifetime(), options).await
}

fn few_retries() -> RetryPolicy {
    let (initial_delay, max_delay) = (Duration::from_millis(1), Duration::from_millis(10));
    RetryPolicy { max_retries: RETRIES, initial_delay, max_delay, ..RetryPolicy::default() }
}

/// A sandbox whose router is down until the fake's clock has moved by [`START`].
async fn starting(modal: &Modal, policy: RetryPolicy) -> Sandbox {
    modal.fault(FaultKind::SlowStart { ms: START.as_millis() as u64 });
    create(&with_policy(modal, policy), SandboxOptions::new().allow_cidrs(["192.0.2.0/24"]))
        .await
        .unwrap()
}

async fn past_the_ordinary_retries(modal: &Modal, methods: &str) {
    eventually(async || modal.count(methods) > 4 * RETRIES as usize).await;
}

async fn a_first_command_outlasts_a_slow_start(modal: &Modal) {
    let sandbox = starting(modal, few_retries()).await;
    let finish_the_start = async {
        past_the_ordinary_retries(modal, "TaskExecStart").await;
        modal.fake.advance_clock(START).await;
    };
    let (output, ()) = tokio::join!(sh(&sandbox, "echo up"), finish_the_start);
    assert_eq!(output, "up\n");

    // Once the router has answered, an outage gets only the ordinary retries.
    modal.fault(Fault::status("TaskContainerList", Code::Unavailable));
    refused!(sandbox.sidecars().await, Error::Unavailable(ref rpc) if rpc.attempts() == RETRIES + 1);
}

async fn a_sandbox_that_ends_while_it_starts_is_gone(modal: &Modal) {
    let sandbox = starting(modal, few_retries()).await;
    modal.fault(Fault::status("TaskContainerList", Code::Unavailable));
    let end_it = async {
        past_the_ordinary_retries(modal, "TaskContainerList").await;
        modal.client.sandbox(sandbox.id()).unwrap().terminate().await.unwrap();
    };
    let (result, ()) = tokio::join!(sandbox.sidecars(), end_it);
    refused!(result, Error::SandboxGone { end: SandboxEnd::Terminated, .. });
}

#[tokio::test]
async fn the_deadline_ends_the_wait_for_a_start() {
    let modal = Modal::start().await;
    let policy = RetryPolicy { deadline: Duration::from_secs(2), ..few_retries() };
    let id = starting(&modal, few_retries()).await.id().to_owned();
    let sandbox = with_policy(&modal, policy).sandbox(&id).unwrap();
    refused!(sandbox.sidecars().await, Error::Unavailable(_));
}

async fn a_new_policy_waits_for_the_start(modal: &Modal) {
    let sandbox = starting(modal, few_retries()).await;
    let finish_the_start = async {
        past_the_ordinary_retries(modal, "SandboxSetOutboundPolicy*").await;
        modal.fake.advance_clock(START).await;
    };
    let (set, ()) =
        tokio::join!(sandbox.set_outbound_policy(OutboundPolicy::closed()), finish_the_start);
    set.unwrap();
}

async fn a_slow_create_is_not_cut_off(modal: &Modal) {
    let request_timeout = Duration::from_secs(1);
    let client = with_policy(modal, RetryPolicy { request_timeout, ..RetryPolicy::default() });
    let methods = "{SandboxCreate*,ImageGetOrCreate}";
    modal.fault(Fault::delay(methods, request_timeout * 3 / 2));
    create(&client, SandboxOptions::new()).await.unwrap();
    assert_eq!(modal.count(methods), 2);
}

/// Each upload shares the link with the rest, and so takes several times a request's limit.
#[tokio::test]
async fn uploads_succeed_on_a_slow_link() {
    let (modal, directory) = (Modal::start().await, tempfile::tempdir().unwrap());
    let bytes = noise(5 << 20);
    for number in 0..8 {
        put(&directory.path().join(format!("{number}")), &bytes[number..][..1 << 19]);
    }
    put(&directory.path().join("blob"), &bytes);
    let request_timeout = Duration::from_secs(1);
    let client = with_policy(&modal, RetryPolicy { request_timeout, ..RetryPolicy::default() });
    modal.fault(Fault::link(Duration::from_millis(10), Some(20.0)));

    let image = Image::default().add_local_dir(directory.path(), "/data");
    let sandbox = create(&client, SandboxOptions::new().image(image)).await.unwrap();
    assert_eq!(modal.count("MountPutFile"), 9, "no upload was cut off and repeated");
    sandbox.files().write("/copy", bytes).await.unwrap();
    assert_eq!(sh(&sandbox, "cmp /copy /data/blob; cat /data/? | wc -c").await, "4194304\n");
}
