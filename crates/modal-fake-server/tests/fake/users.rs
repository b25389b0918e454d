//! Users inside a sandbox, whoever runs the server.

use std::{fs, path::Path};

use crate::wire::{eventually, real};

/// Whether this machine lets the server give a sandbox more users than root.
fn has_other_users() -> bool {
    let user = rustix::process::geteuid();
    let name = std::process::Command::new("id").arg("-un").output().unwrap().stdout;
    let owners = [String::from_utf8(name).unwrap().trim().into(), user.as_raw().to_string()];
    let ranges = fs::read_to_string("/etc/subuid").unwrap_or_default();
    let is_listed = ranges.lines().any(|it| owners.contains(&it.split(':').next().unwrap().into()));
    user.is_root() || (is_listed && Path::new("/usr/bin/newuidmap").exists())
}

#[tokio::test]
async fn su_useradd_and_chown_succeed_for_any_user() {
    let (_fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    assert_eq!(sandbox.sh("su root -c 'id -u'").await, "0\n");
    sandbox.sh("useradd -m a && touch /f && chown a /f && chgrp a /f").await;
    let unpack = "tar -c --owner=a -C / f | tar -x -C /tmp";
    let seen = sandbox.sh(&format!("{unpack} && stat -c %U /f /tmp/f && su a -c 'id -un'")).await;
    assert_eq!(seen, if has_other_users() { "a\n" } else { "root\n" }.repeat(3));
    let intrusion = sandbox.attempt("su a -c 'cd && touch own && touch /etc/theirs'").await;
    assert_eq!(intrusion.0 != 0, has_other_users(), "{intrusion:?}");
}

#[tokio::test]
async fn another_users_private_files_go_with_their_sandbox_for_any_user() {
    let (fake, wire) = real().await;
    let (sandbox, mark) = (wire.sandbox().await, uuid::Uuid::new_v4());
    // This path starts in the server's store, which is one of the temporary directories.
    let changes = sandbox.sh("grep ' / overlay' /proc/mounts | grep -o 'upperdir=[^,]*'").await;
    let marked = format!("{}/tmp/{mark}", changes.trim().trim_start_matches("upperdir="));
    let is_on_disk = || {
        let mut stores = fs::read_dir(std::env::temp_dir()).unwrap().flatten();
        stores.any(|store| store.path().join(&marked).exists())
    };
    sandbox.sh(&format!("useradd a && su a -c 'umask 77 && mkdir -p /tmp/{mark}/deep/er'")).await;
    assert!(is_on_disk());
    fake.reset().await.unwrap();
    eventually(async || !is_on_disk()).await;
}
