//! What a sandbox may reach. The only server that it tries is one that the test starts.

use modal_client::{
    Backend, Container, Error, HttpsRoute, Image, OutboundPolicy as Policy, Sandbox,
    SandboxOptions, Secret, SidecarOptions,
};
use modal_fake_server::FakeModal;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use crate::support::Modal;

on_both_backends!(
    a_blocked_network_is_blocked,
    an_allowlist_can_be_changed,
    a_renewal_keeps_the_limits,
    a_sidecar_gets_its_sandboxs_limits_unless_told_otherwise
);

async fn server(modal: &Modal) -> MockServer {
    let server = MockServer::builder().start().await;
    Mock::given(any()).respond_with(ResponseTemplate::new(204)).mount(&server).await;
    modal.fake.add_host_port(server.address().port()).await.unwrap();
    server
}

async fn reaches(sandbox: &Container, server: &MockServer) -> bool {
    let script = r#"exec 3<> "/dev/tcp/${1%:*}/${1##*:}"
        printf 'GET / HTTP/1.1\r\nHost: %s\r\n\r\n' "$1" >&3
        head -n 1 <&3"#;
    let command =
        sandbox.command("bash").args(["-ec", script, "bash", &server.address().to_string()]);
    command.output().await.unwrap().stdout.text().contains(" 204")
}

async fn a_blocked_network_is_blocked(modal: &Modal) {
    let server = server(modal).await;
    assert!(reaches(&*modal.sandbox().await, &server).await);
    let blocked = modal.create(SandboxOptions::new().block_network()).await;
    assert!(!reaches(&blocked, &server).await);
    refused!(blocked.set_outbound_policy(Policy::open()).await, Error::Rejected(_));
}

async fn an_allowlist_can_be_changed(modal: &Modal) {
    let server = server(modal).await;
    let sandbox = modal.create(SandboxOptions::new().allow_cidrs(["127.0.0.1/32"])).await;
    assert!(reaches(&sandbox, &server).await);
    let elsewhere = Policy::closed().allow_cidrs(["127.0.0.2/32"]).allow_domains(["allowed.test"]);
    sandbox.set_outbound_policy(elsewhere).await.unwrap();
    assert!(!reaches(&sandbox, &server).await);
    sandbox.set_outbound_policy(Policy::open()).await.unwrap();
    assert!(reaches(&sandbox, &server).await);
    let no_range = Policy::closed().allow_cidrs(["127.0.0.1"]);
    refused!(sandbox.set_outbound_policy(no_range).await, Error::InvalidInput { .. });
}

async fn a_renewal_keeps_the_limits(modal: &Modal) {
    let (server, runtime) = (server(modal).await, modal.runtime());
    let old = runtime.launch().configure(|it| it.allow_cidrs(["127.0.0.1/32"])).await.unwrap();
    assert!(reaches(&old, &server).await);
    old.set_outbound_policy(Policy::closed()).await.unwrap();
    assert!(!reaches(&old.renew().await.unwrap(), &server).await);

    let blocked = runtime.launch().configure(SandboxOptions::block_network).await.unwrap();
    assert!(!reaches(&blocked.renew().await.unwrap(), &server).await);
}

/// The fake gives a sidecar no limits of its own, so this looks at what is sent.
async fn a_sidecar_gets_its_sandboxs_limits_unless_told_otherwise(modal: &Modal) {
    let image = Image::default().build(&modal.app).await.unwrap();
    let plain = SidecarOptions::new(image).command(["sleep", "600"]);
    let sent = async |sandbox: &Sandbox, options: &SidecarOptions| {
        sandbox.start_sidecar("side", options.clone()).await.unwrap().destroy().await.unwrap();
        let request = modal.request("*ContainerCreate*");
        request.get("definition").unwrap_or(&request)["network_access"].to_string()
    };
    assert!(sent(&modal.sandbox().await, &plain).await.contains("OPEN"));

    let sandbox = modal.create(SandboxOptions::new().allow_cidrs(["192.0.2.0/24"])).await;
    assert!(sent(&sandbox, &plain).await.contains("192.0.2.0/24"));
    assert!(sent(&sandbox, &plain.clone().open_network()).await.contains("OPEN"));
    sandbox.set_outbound_policy(Policy::closed().allow_domains(["allowed.test"])).await.unwrap();
    let narrowed = sent(&sandbox, &plain).await;
    assert!(narrowed.contains("allowed.test") && !narrowed.contains("192.0.2"), "{narrowed}");

    let routed = SandboxOptions::new().allow_cidrs(["192.0.2.0/24"]).https_route(route());
    assert!(sent(&modal.create(routed).await, &plain).await.contains("192.0.2.0/24"));

    let found = modal.client.sandbox(sandbox.id()).unwrap();
    refused!(found.start_sidecar("side", plain.clone()).await, Error::InvalidInput { .. });
    assert!(sent(&found, &plain.clone().allow_cidrs([""; 0])).await.contains("ALLOWLIST"));
}

#[tokio::test]
async fn only_a_sandbox_on_the_private_network_has_a_private_address() {
    let modal = Modal::start().await;
    refused!(modal.sandbox().await.private_address().await, Error::InvalidInput { .. });
    let member = async || {
        let sandbox = modal.create(SandboxOptions::new().private_network().region("eu")).await;
        sandbox.private_address().await.unwrap()
    };
    let (one, other) = (member().await, member().await);
    assert!(one.is_unique_local() && one != other, "{one} {other}");
}

fn route() -> HttpsRoute {
    HttpsRoute::new(["*.api.test"])
}

#[tokio::test]
#[ignore = "needs curl"]
async fn needs_curl_a_route_sets_headers_that_the_sandbox_never_holds() {
    for backend in [Backend::V1, Backend::V2] {
        let server = MockServer::builder().start().await;
        let echo = |request: &wiremock::Request| {
            let values = ["authorization", "x-price"].map(|name| request.headers.get_all(name));
            let values: Vec<_> = values.iter().flatten().map(|it| it.to_str().unwrap()).collect();
            ResponseTemplate::new(200).set_body_string(values.join("|"))
        };
        Mock::given(any()).respond_with(echo).mount(&server).await;
        let fake = FakeModal::builder()
            .stand_in("a.api.test", *server.address())
            .host_port(server.address().port());
        let modal = Modal::with(fake.start().await.unwrap(), backend);
        let secret = match backend {
            Backend::V1 => modal.client.create_secret("key", [("KEY", "canary")]).await.unwrap(),
            Backend::V2 => Secret::from_map([("KEY", "canary")]),
        };
        let keyed =
            route().secret_header("Authorization", "Bearer $KEY", secret).header("X-Price", "$KEY");
        let options = |it: SandboxOptions| it.allow_cidrs([""; 0]).https_route(keyed);
        let get = async |sandbox: &Container, header| {
            let curl = sandbox.command("curl").args(["-sS", "-H", header, "https://a.api.test/"]);
            let output = curl.output().await.unwrap();
            output.success().then(|| output.stdout.to_string())
        };

        let old = modal.runtime().launch().configure(options).await.unwrap();
        let sandbox = old.renew().await.unwrap();
        assert_eq!(get(&sandbox, "AUTHORIZATION: own").await.unwrap(), "Bearer canary|$KEY");
        assert!(get(&sandbox, "Host: b.api.test").await.unwrap().contains("another domain"));
        assert!(!reaches(&sandbox, &server).await);
        let env = sandbox.command("env").output().await.unwrap();
        assert!(!format!("{env:?} {:?}", modal.fake.journal()).contains("canary"));

        let changed = Policy::closed().https_route(route().header("X-Price", "1"));
        sandbox.set_outbound_policy(changed).await.unwrap();
        assert_eq!(get(&sandbox, "Authorization: own").await.unwrap(), "own|1");
        // This handle does not know that the sandbox decrypts.
        let found = modal.client.sandbox(sandbox.id()).unwrap();
        found.set_outbound_policy(Policy::closed()).await.unwrap();
        assert_eq!(get(&sandbox, "A: b").await, None);
        assert_eq!(server.received_requests().await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_bad_route_is_refused_without_its_values() {
    let modal = Modal::start().await;
    let with = |route| SandboxOptions::new().https_route(route);
    for options in [
        with(HttpsRoute::new([""; 0])),
        with(HttpsRoute::new(["https://api.test"])),
        with(route().header("Authorization: canary", "")),
        with(route().header("A", "canary\r\nB: c")),
        with(route().header("A", "canary").header("a", "canary")),
        with(route()).block_network(),
    ] {
        let text = refused!(modal.try_create(options.clone()).await, Error::InvalidInput { .. });
        assert!(!format!("{text} {options:?}").contains("canary"), "{text}");
    }
    assert!(modal.fake.journal().is_empty());

    let keyed = |key| with(route().secret_header("A", key, Secret::from_map([("KEY", "1")])));
    refused!(modal.try_create(keyed("$KEY").gpu("T4")).await, Error::InvalidInput { .. });
    refused!(modal.try_create(keyed("$OTHER")).await, Error::Rejected(_));
    let plain = modal.create(SandboxOptions::new().allow_cidrs([""; 0])).await;
    refused!(
        plain.set_outbound_policy(Policy::open().https_route(route())).await,
        Error::Rejected(_)
    );
}
