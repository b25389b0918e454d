//! Ways in and out. Commands connect with bash's `/dev/tcp` or with curl, and serve with Perl.

mod any_user;
mod outside;
mod program;

use std::{
    fs::File,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use modal_proto::{
    api::{self, network_access::NetworkAccessType as Access, sandbox::OpenPortsOneof},
    router,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::wire::{Reply, Sandbox, Wire, message, refusal, scripted, words};

/// Answers each request on port 80 with its sandbox's id.
const SERVER: &str = r#"use IO::Socket::INET;
    $s = IO::Socket::INET->new(LocalPort => 80, Listen => 9) or die;
    while ($c = $s->accept) { while (<$c>) { last if /^\r$/ } print $c "HTTP/1.0 200 OK\r\n\r\n$ENV{MODAL_SANDBOX_ID}"; close $c }"#;
const GREETING: &str = "from the host";

/// Whether this user's sandboxes get a whole network, and not only the proxy.
fn has_tun() -> bool {
    File::options().read(true).write(true).open("/dev/net/tun").is_ok()
}

/// A web server of the test's own, which counts its connections.
struct Greeter {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

impl Greeter {
    async fn start(address: impl Into<IpAddr>, port: u16) -> Self {
        let listener = TcpListener::bind((address.into(), port)).await.unwrap();
        let greeter = Self { address: listener.local_addr().unwrap(), connections: Arc::default() };
        let connections = greeter.connections.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(async move {
                    stream.read_u8().await?;
                    stream
                        .write_all(format!("HTTP/1.0 200 OK\r\n\r\n{GREETING}").as_bytes())
                        .await?;
                    stream.shutdown().await?;
                    stream.read_to_end(&mut Vec::new()).await
                });
            }
        });
        greeter
    }

    fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

/// A script that knows of no proxy, and prints the last line of the answer.
fn fetch_script(host: &str, port: impl std::fmt::Display) -> String {
    format!(r"exec 3<>/dev/tcp/{host}/{port} && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && tail -1 <&3")
}

/// The body that a server gives the sandbox, or else why it gives none.
async fn fetch(sandbox: &Sandbox, host: &str, port: impl std::fmt::Display) -> String {
    let output = bash(sandbox, &fetch_script(host, port)).await;
    output.rsplit(": ").next().unwrap().into()
}

async fn bash(sandbox: &Sandbox, script: &str) -> String {
    sandbox.output(&sandbox.exec(&["bash", "-c", script]).await).await.trim().into()
}

fn access(kind: Access, cidrs: &[&str]) -> Option<api::NetworkAccess> {
    Some(message!(api::NetworkAccess { network_access_type: kind, allowed_cidrs: words(cidrs) }))
}

async fn set_routes(
    sandbox: &Sandbox,
    routes: Vec<api::outbound_policy::route::Route>,
) -> Reply<()> {
    let routes = routes.into_iter().map(|route| api::outbound_policy::Route { route: Some(route) });
    let policy = api::OutboundPolicy { routes: routes.collect(), tls_decryption: None };
    let request = message!(api::SandboxSetOutboundPolicyRequest {
        sandbox_id: &sandbox.id,
        outbound_policy: policy
    });
    sandbox.control.call("SandboxSetOutboundPolicyV2", request).await
}

fn to_addresses(cidr: &str) -> api::outbound_policy::route::Route {
    use api::outbound_policy::{IpRoute, route::Route};
    Route::Ip(message!(IpRoute { cidrs: words(&[cidr]) }))
}

fn declare_port(definition: &mut api::Sandbox, port: u16) {
    let ports = vec![message!(api::PortSpec { port: port, unencrypted: true })];
    definition.open_ports_oneof = Some(OpenPortsOneof::OpenPorts(api::PortSpecs { ports }));
}

fn probe(port: u32) -> Option<api::Probe> {
    Some(message!(api::Probe { probe_oneof: api::probe::ProbeOneof::TcpPort(port) }))
}

async fn wait_until_ready(sandbox: &Sandbox, secs: f32) -> Reply<()> {
    let request = message!(router::SandboxWaitUntilReadyTcrRequest {
        task_id: &sandbox.task_id,
        timeout: secs
    });
    sandbox.router.call("SandboxWaitUntilReady", request).await
}

/// A sandbox whose Perl program is ready on port 80.
async fn server_with(
    wire: &Wire,
    program: &str,
    change: impl FnOnce(&mut api::Sandbox),
) -> Sandbox {
    let serving = |it: &mut api::Sandbox| {
        (it.entrypoint_args, it.readiness_probe) = (words(&["perl", "-e", program]), probe(80));
        change(it);
    };
    let sandbox = wire.sandbox_with(serving).await;
    wait_until_ready(&sandbox, 600.0).await.unwrap();
    sandbox
}

/// Like [`server_with`], with both kinds of tunnel to that port.
async fn server(wire: &Wire, program: &str) -> Sandbox {
    server_with(wire, program, |it| declare_port(it, 80)).await
}

#[tokio::test]
async fn each_python_sdk_gets_a_router_that_it_accepts_or_the_oldest_version() {
    let (_fake, wire) = scripted().await;
    let router = async |kind, version| {
        let wire = wire.with("x-modal-client-type", kind).with("x-modal-client-version", version);
        let created: api::SandboxCreateV2Response =
            wire.call("SandboxCreateV2", wire.create_request(|_| {})).await?;
        Reply::Ok(created.command_router_access.unwrap().url)
    };
    for (kind, version, scheme) in [
        ("1", "1.2.6", "https:"),
        ("1", "1.3.0.post1", "https:"),
        ("3", "1.4.3", "https:"),
        ("1", "1.5.0", "http:"),
        ("1", "1.10.0.dev3", "http:"),
        ("7", "1.0.0", "http:"),
        ("8", "1.0.0", "https:"),
    ] {
        assert!(router(kind, version).await.unwrap().starts_with(scheme), "{kind} {version}");
    }
    for version in ["1.2.5", "0.77.0"] {
        let (code, message) = refusal(router("1", version).await);
        assert_eq!(code, tonic::Code::FailedPrecondition);
        assert!(message.contains("1.2.6 or later") && message.contains(version), "{message}");
    }
}
