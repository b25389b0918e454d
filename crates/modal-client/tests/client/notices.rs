//! Warnings and throttling reach a listener.

use std::{sync::Arc, time::Duration};

use modal_client::{Client, ClientBuilder, Method, Notice, SandboxOptions};
use modal_fake_server::{Fault, FaultKind};
use parking_lot::Mutex;

use crate::{
    stub::{Reply, Stub, create},
    support::{Modal, lifetime},
};

fn listening(builder: ClientBuilder) -> (Client, Arc<Mutex<Vec<Notice>>>) {
    let notices = Arc::<Mutex<Vec<Notice>>>::default();
    let heard = notices.clone();
    (builder.on_notice(move |notice| heard.lock().push(notice.clone())).build().unwrap(), notices)
}

#[tokio::test]
async fn each_warning_comes_once_from_headers_and_trailers_of_any_reply() {
    let stub = Stub::start().await;
    let (client, notices) = listening(stub.builder());
    stub.warns("old%20client", "caf%C3%A9");
    let sandbox = create(&client, SandboxOptions::new()).await.unwrap();

    stub.warns("router's header", "router's trailer");
    sandbox.command("true").output().await.unwrap();

    stub.warns("old%20client", "with a refusal");
    stub.on("SandboxTagsGetV2", |()| Reply::Refusal(tonic::Code::NotFound, "no".into()));
    sandbox.tags().await.unwrap_err();

    let expected = ["old client", "café", "router's header", "router's trailer", "with a refusal"];
    assert_eq!(*notices.lock(), expected.map(|text| Notice::Warning(text.into())));
}

#[tokio::test]
async fn a_throttled_create_says_so_before_each_wait() {
    let modal = Modal::start().await;
    let (client, notices) = listening(Client::builder().vars(modal.fake.vars()));
    let method = "SandboxCreate*".into();
    modal.fault(Fault::from(FaultKind::Throttle { method, retry_after_ms: Some(100) }).times(2));
    modal.fault(Fault::lose_reply("AppGetOrCreate").times(1));

    let app = client.app("app").create_if_missing();
    app.create_sandbox(lifetime(), SandboxOptions::new()).await.unwrap();
    let notices = notices.lock();
    assert_eq!(notices.len(), 2, "{notices:?}");
    for notice in notices.iter() {
        let Notice::Throttled { method, wait, .. } = notice else { panic!("{notice:?}") };
        assert_eq!(*method, Method::SandboxCreateV2);
        assert!(*wait >= Duration::from_millis(100));
    }
}
