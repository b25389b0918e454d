//! What holds with a TUN device and without one, and needs no server but on the loopback.

use std::net::Ipv4Addr;

use modal_fake_server::FakeModal;

use super::*;
use crate::wire::{eventually, http, real, start};

const REFUSED: &str = "Connection refused";

async fn greeter() -> (Greeter, u16) {
    let greeter = Greeter::start(Ipv4Addr::LOCALHOST, 0).await;
    let port = greeter.address.port();
    (greeter, port)
}

async fn add_sidecar(wire: &Wire, sandbox: &Sandbox, name: &str, args: &[&str]) -> String {
    let request = message!(router::TaskContainerCreateRequest {
        task_id: &sandbox.task_id,
        container_name: name,
        image_id: &wire.image_id,
        args: words(args),
        env: [("MODAL_SANDBOX_ID".to_owned(), name.to_owned())],
    });
    let created =
        sandbox.router.call::<router::TaskContainerCreateResponse>("TaskContainerCreate", request);
    created.await.unwrap().container_id
}

async fn in_sidecar(sandbox: &Sandbox, container_id: &str, script: &str) -> String {
    let mut request = sandbox.exec_request(&["bash", "-c", script]);
    request.container_id = container_id.into();
    sandbox.output(&sandbox.start(request).await.unwrap()).await.trim().into()
}

/// It only reads the hosts file. `outside` makes the connections.
#[tokio::test]
async fn modals_own_hosts_resolve_to_the_fake_in_every_container() {
    let (_fake, wire) = real().await;
    let look_up = "getent -s files hosts api.modal.com api.modal2.com | cut -d' ' -f1 | xargs";
    let address = if has_tun() { "10.213.0.3" } else { "127.0.213.3" };
    let expected = format!("{address} {address}");

    let image_id = wire.build(&["FROM any", &format!("RUN {look_up} > /found")]).await.unwrap();
    let open = wire.sandbox_with(|it| it.image_id = image_id).await;
    assert_eq!(bash(&open, "cat /found").await, expected);
    assert_eq!(bash(&open, look_up).await, expected);
    let sidecar = add_sidecar(&wire, &open, "side", &["sleep", "600"]).await;
    assert_eq!(in_sidecar(&open, &sidecar, look_up).await, expected);
    let blocked = wire.sandbox_with(|it| it.block_network = true).await;
    assert_eq!(bash(&blocked, look_up).await, expected);
}

#[tokio::test]
async fn a_sandbox_that_declares_no_port_has_its_own_all_the_same() {
    let (_fake, wire) = real().await;
    let servers =
        [server_with(&wire, SERVER, |_| {}).await, server_with(&wire, SERVER, |_| {}).await];
    for sandbox in &servers {
        assert_eq!(fetch(sandbox, "localhost", 80).await, sandbox.id);
    }
    let sleeper = wire.sandbox_with(|it| it.readiness_probe = probe(80)).await;
    assert_eq!(fetch(&sleeper, "localhost", 80).await, REFUSED);
    assert_eq!(refusal(wait_until_ready(&sleeper, 0.3).await).0, tonic::Code::DeadlineExceeded);
}

#[tokio::test]
async fn only_a_sandbox_without_a_tun_device_is_told_of_a_proxy() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    assert_eq!(bash(&sandbox, "echo $http_proxy").await.is_empty(), has_tun());
    assert_eq!(bash(&sandbox, "grep -c eth0 /proc/net/dev").await == "1", has_tun());
}

/// Enough tunnels that the later ones get addresses of their own.
#[tokio::test]
async fn every_tunnel_is_reached_from_the_host_and_from_older_and_newer_sandboxes() {
    let (_fake, wire) = real().await;
    let older = server(&wire, SERVER).await;
    let mut servers = Vec::new();
    for _ in 0..5 {
        servers.push(server(&wire, SERVER).await);
    }
    let newer = wire.sandbox().await;
    let address = |sandbox: &Sandbox| {
        (sandbox.tunnels[0].unencrypted_host().to_owned(), sandbox.tunnels[0].unencrypted_port())
    };
    assert_eq!(address(&servers[0]).0, "localhost");
    assert!(address(&servers[4]).0.starts_with("127.1."));
    for sandbox in &servers {
        let (host, port) = address(sandbox);
        let url = format!("http://{}:{port}/", host.replace("localhost", "127.0.0.1"));
        assert_eq!(http("GET", &url, "").await, (200, sandbox.id.clone()));
        for client in [&older, &newer, sandbox] {
            assert_eq!(fetch(client, &host, port).await, sandbox.id);
        }
    }
    servers[0].terminate().await;
    let (host, port) = address(&servers[0]);
    eventually(async || fetch(&newer, &host, port).await == REFUSED).await;
}

#[tokio::test]
async fn the_fake_itself_is_at_the_same_address_inside() {
    let (fake, wire) = real().await;
    let (_, rest) = fake.admin_url().rsplit_once(':').unwrap();
    let (port, path) = rest.split_once('/').unwrap();
    let script = fetch_script("127.0.0.1", port).replace("GET / ", &format!("GET /{path}/faults "));
    assert_eq!(bash(&wire.sandbox().await, &script).await, "[]");
    let blocked = wire.sandbox_with(|it| it.network_access = access(Access::Blocked, &[])).await;
    assert!(bash(&blocked, &script).await.ends_with(REFUSED));
}

#[tokio::test]
async fn the_hosts_loopback_is_out_of_reach_but_for_the_ports_that_are_named() {
    let ((_first, first), (hidden, second), (_third, third)) =
        (greeter().await, greeter().await, greeter().await);
    let (fake, wire) = start(FakeModal::builder().host_port(first)).await;
    let sandbox = wire.sandbox().await;
    assert_eq!(fetch(&sandbox, "localhost", first).await, GREETING);
    assert_eq!(fetch(&sandbox, "127.0.0.1", second).await, REFUSED);
    assert_eq!(hidden.connections(), 0);
    let step = |port| format!(r#"RUN ["bash", "-c", "exec 3<>/dev/tcp/localhost/{port}"]"#);
    wire.build(&["FROM any", &step(first)]).await.unwrap();
    assert!(wire.build(&["FROM any", &step(second)]).await.unwrap_err().contains(REFUSED));

    let admin = format!("{}/host-ports", fake.admin_url());
    assert_eq!(http("POST", &admin, &format!(r#"{{"port": {second}}}"#)).await.0, 200);
    fake.add_host_port(third).await.unwrap();
    for port in [second, third] {
        assert_eq!(fetch(&sandbox, "127.0.0.1", port).await, GREETING);
    }
    for body in [r#"{"port": 0}"#, r#"{"port": 65536}"#, r#"{"port": "80"}"#, "{}"] {
        assert_eq!(http("POST", &admin, body).await.0, 400, "{body}");
    }
    assert!(FakeModal::builder().host_port(0).start().await.is_err());

    fake.reset().await.unwrap();
    let sandbox = Wire::connect(&fake.vars()).await.sandbox().await;
    assert_eq!(fetch(&sandbox, "127.0.0.1", first).await, GREETING);
    assert_eq!(fetch(&sandbox, "127.0.0.1", second).await, REFUSED);
}

#[tokio::test]
async fn a_declared_port_is_the_sandboxs_own_even_if_it_is_a_host_port() {
    let (_greeter, port) = greeter().await;
    let (_fake, wire) = start(FakeModal::builder().host_port(port)).await;
    let sandbox = wire.sandbox_with(|it| declare_port(it, port)).await;
    sandbox.exec(&["perl", "-e", &SERVER.replace("80", &port.to_string())]).await;
    eventually(async || fetch(&sandbox, "localhost", port).await == sandbox.id).await;
}

#[tokio::test]
async fn host_ports_obey_the_outbound_policy() {
    let (_greeter, port) = greeter().await;
    let (_fake, wire) = start(FakeModal::builder().host_port(port)).await;
    let blocked = wire.sandbox_with(|it| it.network_access = access(Access::Blocked, &[])).await;
    assert_eq!(fetch(&blocked, "localhost", port).await, REFUSED);
    let (code, _) = refusal(set_routes(&blocked, vec![to_addresses("127.0.0.1/32")]).await);
    assert_eq!(code, tonic::Code::InvalidArgument);

    let limit = |cidr| access(Access::Allowlist, &[cidr]);
    let limited = wire.sandbox_with(|it| it.network_access = limit("127.0.0.1/32")).await;
    assert_eq!(fetch(&limited, "localhost", port).await, GREETING);
    let change = message!(router::TaskSetNetworkAccessRequest {
        task_id: &limited.task_id,
        network_access: limit("127.0.0.2/32")
    });
    limited.router.call::<()>("TaskSetNetworkAccess", change.clone()).await.unwrap();
    assert_eq!(fetch(&limited, "localhost", port).await, REFUSED);

    set_routes(&limited, vec![to_addresses("127.0.0.1/32")]).await.unwrap();
    assert_eq!(fetch(&limited, "localhost", port).await, GREETING);
    let (_, message) = refusal(limited.router.call::<()>("TaskSetNetworkAccess", change).await);
    assert!(message.contains("set_outbound_policy"), "{message}");
}

#[tokio::test]
async fn a_sandbox_that_began_open_can_be_limited_and_loses_its_connections() {
    let ((kept, first), (cut, second)) = (greeter().await, greeter().await);
    let (_fake, wire) = start(FakeModal::builder().host_port(first).host_port(second)).await;
    let sandbox = wire.sandbox().await;
    let hold = |port| format!("exec 3<>/dev/tcp/localhost/{port}; cat >&3; tail -1 <&3");
    let staying = sandbox.exec(&["bash", "-c", &hold(first)]).await;
    let going = sandbox.exec(&["bash", "-c", &format!("cat </dev/tcp/localhost/{second}")]).await;
    eventually(async || kept.connections() + cut.connections() == 2).await;

    let mut route = to_addresses("127.0.0.1/32");
    if let api::outbound_policy::route::Route::Ip(route) = &mut route {
        route.ports = vec![api::outbound_policy::PortRange { start: first.into(), end: 0 }];
    }
    set_routes(&sandbox, vec![route]).await.unwrap();
    assert!(sandbox.output(&going).await.contains("Connection reset"));
    assert_eq!(fetch(&sandbox, "localhost", second).await, REFUSED);
    sandbox.write(&staying, 0, "GET", true).await.unwrap();
    assert_eq!(sandbox.output(&staying).await, GREETING);
}

#[tokio::test]
async fn sidecars_and_their_sandbox_know_each_other_by_name() {
    let (_fake, wire) = real().await;
    let sandbox = server_with(&wire, SERVER, |_| {}).await;
    let older = add_sidecar(&wire, &sandbox, "older", &["sleep", "600"]).await;
    add_sidecar(&wire, &sandbox, "redis", &["perl", "-e", &SERVER.replace("80", "6379")]).await;
    let newer = add_sidecar(&wire, &sandbox, "newer", &["sleep", "600"]).await;
    eventually(async || fetch(&sandbox, "redis", 6379).await == "redis").await;
    for sidecar in [&older, &newer] {
        assert_eq!(in_sidecar(&sandbox, sidecar, &fetch_script("redis", 6379)).await, "redis");
        assert_eq!(in_sidecar(&sandbox, sidecar, &fetch_script("main", 80)).await, sandbox.id);
    }
    assert_eq!(bash(&wire.sandbox().await, "grep -c redis /etc/hosts").await, "0");
}

#[tokio::test]
async fn sandboxes_on_the_private_network_reach_each_other() {
    let (_fake, wire) = real().await;
    let program = SERVER.replace("::INET", "::IP").replace("Listen", "LocalHost => '::', Listen");
    let server = server_with(&wire, &program, |it| it.i6pn_enabled = true).await;
    let (member, outsider) =
        (wire.sandbox_with(|it| it.i6pn_enabled = true).await, wire.sandbox().await);
    let look_up = "getent -s files hosts i6pn.modal.local | cut -d' ' -f1";
    let address = bash(&server, look_up).await;
    assert!(address.starts_with("fdaa::") && address != bash(&member, look_up).await, "{address}");
    assert_eq!(bash(&outsider, look_up).await, "");
    assert_eq!(fetch(&server, "i6pn.modal.local", 80).await, server.id);

    let script = if has_tun() {
        fetch_script(&address, 80)
    } else {
        let through_proxy = fetch_script("127.0.0.1", "${http_proxy##*:}");
        through_proxy.replace("GET / ", &format!("GET http://[{address}]/ "))
    };
    assert_eq!(bash(&member, &script).await, server.id);
    assert_ne!(bash(&outsider, &script).await, server.id);
}

#[tokio::test]
async fn a_container_that_cannot_start_gives_the_same_cause_each_time() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox_with(|it| it.workdir = Some("/etc/hostname/below".into())).await;
    for _ in 0..2 {
        let (_, message) = refusal(sandbox.start(sandbox.exec_request(&["true"])).await);
        assert!(message.contains("bad workdir"), "{message}");
    }
}
