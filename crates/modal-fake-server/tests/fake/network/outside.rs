//! Connections to other hosts. The test runs in network and mount namespaces of its own, where the
//! only other host is itself, under names that its own `/etc/hosts` gives.

use std::{env, net::Ipv4Addr, process::Command};

use api::outbound_policy::{
    HeaderReplacement, HttpsRoute, PortRange, Route, TlsDecryption, TlsRoute, route,
};

use super::*;
use crate::{
    ordinary_user::{Machine, repeat},
    wire::{eventually, real},
};

const OUTSIDE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// Set once the test is in its namespaces. It says whether the test began as root.
const STAGE: &str = "MODAL_FAKE_TEST_BEGAN_AS_ROOT";
const ISOLATE: &str = r#"
    set -e
    ip link set lo up
    ip address add 192.0.2.1/32 dev lo
    echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
    mount --bind "$HOSTS" /etc/hosts
    exec "$0" "$@"
"#;
const HOSTS: &str = "127.0.0.1 localhost alias.test
192.0.2.1 outside.test other.test api.modal.com api.modal2.com us.api.modal.com
";

#[test]
#[ignore = "needs ip and curl"]
fn needs_iproute_other_hosts_are_reached_as_root_and_as_an_ordinary_user() {
    let name = std::thread::current().name().unwrap().to_owned();
    let arguments = ["--ignored", "--exact", &name];
    let is_root = rustix::process::geteuid().is_root();
    let Ok(began_as_root) = env::var(STAGE) else { return isolate(&arguments, is_root) };

    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        let (_fake, wire) = real().await;
        modals_own_hosts_lead_to_the_fake_and_are_never_dialled(&wire).await;
        an_open_sandbox_and_a_build_step_reach_other_hosts(&wire).await;
        an_allowlist_goes_by_address_and_by_the_name_in_the_handshake(&wire).await;
        large_transfers_arrive_whole(&wire).await;
        tunnels_are_trusted_inside(&wire).await;
        a_decrypted_request_goes_on_over_tls(&wire).await;
        if has_tun() {
            a_program_that_knows_of_no_proxy_gets_out(&wire).await;
        }
    });
    drop(runtime);
    if is_root && began_as_root == "true" {
        repeat(Machine::Bare, &arguments);
        repeat(Machine::Desktop, &arguments);
    }
}

fn isolate(arguments: &[&str], is_root: bool) {
    use std::os::unix::fs::PermissionsExt;
    let hosts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&hosts, HOSTS).unwrap();
    std::fs::set_permissions(&hosts, PermissionsExt::from_mode(0o644)).unwrap();
    // With another time, the host would seem to have changed, and its stand-in be made again.
    hosts
        .as_file()
        .set_modified(std::fs::metadata("/etc/hosts").unwrap().modified().unwrap())
        .unwrap();
    let mut command = Command::new("unshare");
    command.args((!is_root).then_some("--map-root-user"));
    command.args(["--net", "--mount", "sh", "-c", ISOLATE]).arg(env::current_exe().unwrap());
    command.args(arguments).env("HOSTS", hosts.path()).env(STAGE, is_root.to_string());
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

async fn curl(sandbox: &Sandbox, arguments: &str) -> Option<String> {
    let (status, output) = sandbox.attempt(&format!("curl -sS {arguments}")).await;
    println!("curl {arguments}: {output}");
    (status == 0).then_some(output)
}

async fn modals_own_hosts_lead_to_the_fake_and_are_never_dialled(wire: &Wire) {
    // The server's own resolver gives this for Modal's hosts.
    let decoys = [Greeter::start(OUTSIDE, 443).await, Greeter::start(OUTSIDE, 80).await];
    let https = message!(HttpsRoute { domains: words(&["*.modal.com"]) });
    let decrypting = decrypting(route::Route::Https(https));
    let (open, routed) = (wire.sandbox().await, wire.sandbox_with(decrypting).await);
    let expected = if has_tun() { "10.213.0.3" } else { "127.0.213.3" };
    let call = "-o /dev/null -w '%header{grpc-message}' -H 'content-type: application/grpc' -d ''";
    for (sandbox, host) in
        [(&open, "api.modal.com"), (&open, "api.modal2.com"), (&routed, "api.modal.com")]
    {
        let found = bash(sandbox, &format!("getent ahosts {host} | cut -d' ' -f1 | sort -u")).await;
        assert_eq!(found, expected);
        for proxy in ["", "--noproxy '*'"] {
            let answer = curl(sandbox, &format!("{proxy} {call} https://{host}/a/B")).await;
            assert!(answer.unwrap().starts_with("modal-fake-server"));
            assert_eq!(curl(sandbox, &format!("{proxy} http://{host}/")).await, None);
        }
    }
    // The name server and the proxy know these names too.
    open.sh(": > /etc/hosts").await;
    for host in ["API.modal.com.", "us.api.modal.com"] {
        if has_tun() {
            assert!(bash(&open, &format!("getent ahosts {host}")).await.starts_with(expected));
        }
        let answer = curl(&open, &format!("{call} https://{host}/a/B")).await;
        assert!(answer.unwrap().starts_with("modal-fake-server"));
    }
    assert_eq!(decoys.map(|decoy| decoy.connections()), [0, 0]);
}

async fn an_open_sandbox_and_a_build_step_reach_other_hosts(wire: &Wire) {
    let port = Greeter::start(OUTSIDE, 0).await.address.port();
    let step = format!("RUN curl -sS http://outside.test:{port}/ > /fetched");
    let image_id = wire.build(&["FROM any", &step]).await.unwrap();
    let sandbox = wire.sandbox_with(|it| it.image_id = image_id).await;
    assert_eq!(sandbox.sh("cat /fetched").await, GREETING);
    assert_eq!(curl(&sandbox, &format!("http://{OUTSIDE}:{port}/")).await.unwrap(), GREETING);
    assert_eq!(curl(&sandbox, &format!("http://unknown.test:{port}/")).await, None);

    // A name of the host's loopback interface is no way to it.
    let hidden = Greeter::start(Ipv4Addr::LOCALHOST, 0).await;
    assert_eq!(
        curl(&sandbox, &format!("http://alias.test:{}/", hidden.address.port())).await,
        None
    );
    assert_eq!(hidden.connections(), 0);
}

async fn an_allowlist_goes_by_address_and_by_the_name_in_the_handshake(wire: &Wire) {
    let greeter = Greeter::start(OUTSIDE, 0).await;
    let (port, sandbox) = (greeter.address.port(), wire.sandbox().await);
    let url = format!("http://outside.test:{port}/");
    set_routes(&sandbox, vec![to_addresses("192.0.2.2/32")]).await.unwrap();
    assert_eq!(curl(&sandbox, &url).await, None);
    set_routes(&sandbox, vec![to_addresses("192.0.2.0/24")]).await.unwrap();
    assert_eq!(curl(&sandbox, &url).await.unwrap(), GREETING);

    let ports = vec![PortRange { start: port.into(), end: 0 }];
    let tls = message!(TlsRoute { domains: words(&["outside.test"]), ports: ports });
    set_routes(&sandbox, vec![route::Route::Tls(tls)]).await.unwrap();
    // The greeter speaks no TLS, so only its count tells that it was reached.
    curl(&sandbox, &format!("https://other.test:{port}/")).await;
    curl(&sandbox, &format!("--resolve other.test:{port}:{OUTSIDE} https://other.test:{port}/"))
        .await;
    curl(&sandbox, &format!("http://{OUTSIDE}:{port}/")).await;
    assert_eq!(greeter.connections(), 1);
    curl(&sandbox, &format!("https://outside.test:{port}/")).await;
    assert_eq!(greeter.connections(), 2);
}

/// Both ways at once, on several connections, to a reader that starts late.
async fn large_transfers_arrive_whole(wire: &Wire) {
    let listener = TcpListener::bind((OUTSIDE, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut reader, mut writer) = stream.split();
                tokio::io::copy(&mut reader, &mut writer).await
            });
        }
    });
    let echo = format!(
        r#"use IO::Socket::INET;
        ($proxy) = $ENV{{http_proxy}} =~ m{{//(.*)}};
        $s = IO::Socket::INET->new($proxy || "outside.test:{port}") or die;
        if ($proxy) {{ print $s "CONNECT outside.test:{port} HTTP/1.1\r\n\r\n"; while (<$s>) {{ last if /^\r$/ }} }}
        if (fork) {{ select undef, undef, undef, 0.3; print while read $s, $_, 65536 }}
        else {{ print $s $_ while read STDIN, $_, 65536; shutdown $s, 1 }}"#
    );
    let script = "head -c 12M /dev/urandom > /sent
        for i in 1 2 3; do perl -e \"$1\" < /sent | cmp - /sent && echo same & done; wait";
    let sandbox = wire.sandbox().await;
    let id = sandbox.exec(&["sh", "-c", script, "sh", &echo]).await;
    assert_eq!(sandbox.output(&id).await, "same\n".repeat(3));
}

async fn tunnels_are_trusted_inside(wire: &Wire) {
    let own_roots = ["FROM any", "RUN touch /roots.pem", "ENV CURL_CA_BUNDLE=/roots.pem"];
    let image_id = wire.build(&own_roots).await.unwrap();
    let clients = [wire.sandbox().await, wire.sandbox_with(|it| it.image_id = image_id).await];
    let mut servers = Vec::new();
    // The last has an address of its own.
    for _ in 0..5 {
        servers.push(server(wire, SERVER).await);
    }
    for sandbox in &servers {
        let url = format!("https://{}:{}/", sandbox.tunnels[0].host, sandbox.tunnels[0].port);
        for client in &clients {
            assert_eq!(curl(client, &url).await.unwrap(), sandbox.id);
        }
        wire.build(&["FROM any", &format!("RUN curl -sS {url}")]).await.unwrap();
        sandbox.terminate().await;
    }
}

fn decrypting(route: route::Route) -> impl FnOnce(&mut api::Sandbox) {
    let routes = vec![Route { route: Some(route) }];
    let tls_decryption = Some(TlsDecryption { allowed: true });
    move |it| it.outbound_policy = Some(api::OutboundPolicy { routes, tls_decryption })
}

/// The route's real server is another sandbox, behind its TLS tunnel.
async fn a_decrypted_request_goes_on_over_tls(wire: &Wire) {
    let echo = SERVER.replace("last if", "$key = $1 if /^x-key: (.*)\\r/; last if");
    let port = server(wire, &echo.replace("$ENV{MODAL_SANDBOX_ID}", "$key")).await.tunnels[0].port;
    let headers = [("X-Key".into(), "set".into())].into();
    let https = message!(HttpsRoute {
        domains: words(&["localhost"]),
        ports: vec![PortRange { start: port, end: port }],
        header_replacements: vec![HeaderReplacement { headers, secret: None }],
    });
    let sandbox = wire.sandbox_with(decrypting(route::Route::Https(https))).await;
    assert_eq!(curl(&sandbox, &format!("https://localhost:{port}/")).await.unwrap(), "set");
}

async fn a_program_that_knows_of_no_proxy_gets_out(wire: &Wire) {
    let greeter = Greeter::start(OUTSIDE, 0).await;
    let (port, sandbox) = (greeter.address.port(), server(wire, SERVER).await);
    assert_eq!(fetch(&sandbox, "outside.test", port).await, GREETING);
    assert_eq!(fetch(&sandbox, "outside.test", 9).await, "Connection refused");
    let https = "IO::Socket::INET->new(LocalPort => 443, Listen => 1) or die";
    sandbox.sh(&format!("perl -MIO::Socket::INET -e '{https}'")).await;

    let held = sandbox.exec(&["bash", "-c", &format!("cat </dev/tcp/outside.test/{port}")]).await;
    eventually(async || greeter.connections() == 2).await;
    set_routes(&sandbox, Vec::new()).await.unwrap();
    assert!(sandbox.output(&held).await.contains("Connection reset"));
    assert_eq!(fetch(&sandbox, &OUTSIDE.to_string(), port).await, "Connection refused");
    assert_eq!(bash(&sandbox, "getent hosts outside.test").await, "");
}
