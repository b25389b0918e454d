//! The network options and variables of the program.

use std::{fs, net::Ipv4Addr, process::Stdio};

use tokio::process::Command;

use super::*;
use crate::binary::{PROGRAM, Server};

/// The device is hidden in a mount namespace of the server's own.
#[tokio::test]
async fn without_a_tun_device_the_server_says_so_once_and_host_ports_work() {
    let port = Greeter::start(Ipv4Addr::LOCALHOST, 0).await.address.port();
    let (home, log) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let hide =
        r#"test ! -e /dev/net || mount -t tmpfs none /dev/net && exec "$@" --host-port "$0""#;
    let mut command = Command::new("unshare");
    command
        .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
        .arg("--mount");
    command.args(["sh", "-c", hide, &port.to_string(), PROGRAM]).stderr(log.reopen().unwrap());
    let server = Server::serve(command, home).await;
    let wire = Wire::connect(&server.vars).await;
    for _ in 0..2 {
        assert_eq!(fetch(&wire.sandbox().await, "localhost", port).await, GREETING);
    }
    let log = fs::read_to_string(log).unwrap();
    assert_eq!(log.matches("sandboxes get no network device").count(), 1, "{log}");
}

#[tokio::test]
async fn run_adds_its_authority_to_the_roots_that_were_trusted_and_stores_no_key() {
    let own = tempfile::NamedTempFile::new().unwrap();
    fs::write(&own, "own roots, with no last line end").unwrap();
    let script = r#"set -e
        ours=$(sed -n 2p "$MODAL_FAKE_CA_FILE")
        for file in "$SSL_CERT_FILE" "$CURL_CA_BUNDLE" "$REQUESTS_CA_BUNDLE" "$NODE_EXTRA_CA_CERTS"; do
            grep -qxF -e "$ours" "$file"
            echo "$(grep -cx 'own roots.*end' "$file") $(grep -c 'BEGIN CERT' "$file")"
        done
        ! grep -rq 'PRIVATE KEY' "$(dirname "$MODAL_FAKE_CA_FILE")""#;
    let mut command = Command::new(PROGRAM);
    command.args(["run", "--", "sh", "-c", script]).env("REQUESTS_CA_BUNDLE", own.path());
    for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
        command.env_remove(name);
    }
    let output = command.stdin(Stdio::null()).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    let [ssl, curl, requests, node] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    let public_roots: usize = ssl.strip_prefix("0 ").unwrap().parse().unwrap();
    assert!(public_roots > 50 && curl == ssl, "{printed}");
    assert_eq!([requests, node], ["1 1", "0 1"]);
}
