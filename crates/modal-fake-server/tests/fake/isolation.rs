//! What a sandbox can and cannot see or change.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::wire::{Wire, real};

pub async fn files_stay_in_their_sandbox(wire: &Wire) {
    let name = uuid::Uuid::new_v4();
    let paths = ["/", "/tmp/", "/etc/", "/usr/bin/", "/usr/share/"]
        .map(|directory| format!("{directory}{name}"));
    let (first, second) = (wire.sandbox().await, wire.sandbox().await);
    for path in &paths {
        first.sh(&format!("echo kept > {path}")).await;
        assert_eq!(first.sh(&format!("cat {path}")).await, "kept\n");
        second.sh(&format!("test ! -e {path}")).await;
        assert!(!Path::new(path).exists());
    }
    first.sh("rm /usr/bin/env").await;
    assert_eq!(second.sh("env echo $(id -u) $(uname -n)").await, "0 modal\n");
}

#[tokio::test]
async fn a_file_lasts_in_its_sandbox_and_reaches_nowhere_else_for_any_user() {
    let (_fake, wire) = real().await;
    files_stay_in_their_sandbox(&wire).await;
}

#[tokio::test]
async fn the_hosts_secrets_and_processes_are_out_of_sight() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    // Cargo gives every test this variable, and so the server has it.
    let environments = sandbox.sh("cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n'").await;
    assert!(
        environments.contains("MODAL_SANDBOX_ID=") && !environments.contains("CARGO_"),
        "{environments}"
    );
    assert_eq!(sandbox.sh("set -- /proc/[0-9]*; echo $#").await, "2\n");
    assert_eq!(sandbox.sh("cut -d: -f2 /etc/shadow | sort -u").await, "*\n");
    assert_eq!(
        sandbox
            .sh("find /home /tmp /etc/ssl/private /etc/ssh/ssh_host_* -type f 2>/dev/null; true")
            .await,
        ""
    );
}

#[tokio::test]
async fn the_kernels_controls_are_read_only() {
    let (_fake, wire) = real().await;
    let mounts = wire.sandbox().await.sh("cat /proc/mounts").await;
    let controls = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let controls: Vec<_> = controls
        .filter(|fields| fields[1].starts_with("/sys") || fields[1] == "/proc/sys")
        .collect();
    assert!(
        controls.len() >= 2 && controls.iter().all(|fields| fields[3].starts_with("ro")),
        "{mounts}"
    );
}

#[tokio::test]
async fn the_file_tool_follows_links_inside_the_sandbox() {
    let (_fake, wire) = real().await;
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("secret"), "host").unwrap();
    symlink("secret", outside.path().join("link")).unwrap();
    let sandbox = wire.sandbox().await;
    sandbox.sh(&format!("ln -s {} /way-out", outside.path().display())).await;
    let read = sandbox
        .exec(&["/__modal/.bin/modal-sandbox-fs-tools", r#"{"ReadFile":{"path":"/way-out/link"}}"#])
        .await;
    assert!(sandbox.output(&read).await.contains(r#""error_kind":"NotFound""#));
}
