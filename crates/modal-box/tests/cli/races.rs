//! Changes that come in the middle of a sync, and records that are lost.

use std::fs;

use modal_box::sync::{Rules, Tree, TreeSync};
use rustix::process::Signal;

use crate::support::{World, finish, signal, until};

impl World {
    /// Puts a script in the place of one of the lease's tools. `$real` is the tool itself.
    pub async fn replace_tool(&self, tool: &str, script: &str) {
        let shim = format!("#!/bin/sh\nreal=/usr/bin/{tool}\n{script}\n");
        let install = format!("cat > /usr/local/bin/{tool}; chmod +x /usr/local/bin/{tool}");
        let sandbox = self.sandbox();
        sandbox
            .command("sh")
            .args(["-c", &install])
            .input(shim)
            .output()
            .await
            .unwrap()
            .check()
            .unwrap();
    }

    fn ledger(&self) -> std::path::PathBuf {
        self.claim_files()[0].with_file_name("sync")
    }

    fn scan(&self) -> Tree {
        Tree::scan(&self.repo, &Rules::default()).unwrap()
    }

    fn tree_sync(&self) -> TreeSync {
        TreeSync::new(&self.sandbox(), "/workspace/modalbox").ledger(self.ledger())
    }
}

#[tokio::test]
async fn what_a_watcher_rewrites_as_soon_as_it_arrives_is_restored() {
    let world = World::with_lease().await;
    let rewrites = [
        "cp -p a.txt /tmp/a; printf theirs > a.txt; touch -r /tmp/a a.txt",
        "chmod 600 a.txt",
        "ln -sfn there link",
        "rm a.txt; mkfifo a.txt",
        "rm a.txt",
    ];
    for rewrite in rewrites {
        world.sh("rm -f link; printf 'ours..' > a.txt; ln -s here. link").await.ok();
        world.remote("rm -f a.txt link").await;
        world.replace_tool("tar", &format!("rm $0; $real \"$@\"; {rewrite}")).await;
        world.synced("true").await.ok();
        let state = "cat a.txt; stat -c %a a.txt; readlink link";
        let repaired = world.synced(state).await;
        assert_eq!(
            (&*repaired.ok(), repaired.files_sent()),
            ("ours..644\nhere.\n", 1),
            "{rewrite}"
        );
    }
}

#[tokio::test]
async fn a_sync_that_nothing_disturbs_leaves_the_next_nothing_to_inspect() {
    let world = World::with_lease().await;
    world
        .sh("mkdir d; echo 1 > d/a; echo 2 > 'b\\\nc'; chmod 4755 d/a; ln -s d l; ln -s x m")
        .await
        .ok();
    world.synced("true").await.ok();
    world.fake.clear_journal();
    assert_eq!(
        world.run(&["run", "--id=box", "--sync-only", "--timing-json"]).await.files_sent(),
        0
    );
    assert_eq!(world.count("TaskExecStart"), 1);
}

#[tokio::test]
async fn a_file_that_is_written_without_pause_does_not_hold_up_the_sync() {
    let world = World::with_lease().await;
    world.write("busy", [b'a'; 4096]);
    let writer = "while sleep 0.01; do printf %4096s 1<> busy; done > /dev/null 2>&1 &";
    world.synced(writer).await.ok();
    world.sh("MODALBOX_SYNC_TIMEOUT=1m modalbox run --id box -- true").await.ok();
}

#[tokio::test]
async fn an_older_scan_does_not_undo_a_later_sync() {
    let world = World::with_lease().await;
    world.write("a", "1");
    let older = world.scan();
    world.write("added", "2");
    world.synced("true").await.ok();
    world.tree_sync().run(older).await.unwrap();
    assert_eq!(world.remote("cat a added").await, "12");
}

#[tokio::test]
async fn a_path_that_changes_kind_after_the_scan_is_sent_as_it_is_then() {
    let world = World::with_lease().await;
    let make = "mkdir d ../out; for f in link fifo now-dir d/key; do echo public > $f; done
        echo secret > ../out/key";
    world.sh(make).await.ok();
    let scanned = world.scan();
    let swap = "rm -r link fifo now-dir d; ln -s ../out/key link; mkfifo fifo; ln -s ../out d
        mkdir now-dir; echo inner > now-dir/a";
    world.sh(swap).await.ok();
    world.tree_sync().run(scanned).await.unwrap();
    let found = world.remote("find . -mindepth 1 -printf '%p %y\\n' | sort; grep -rh '' .").await;
    assert_eq!(found, "./d l\n./link l\n./now-dir d\n./now-dir/a f\ninner\n");
}

#[tokio::test]
async fn the_command_waits_for_the_pass_that_sends_a_file_renamed_after_the_scan() {
    let world = World::with_lease().await;
    world.synced("true").await.ok();
    // The first survey waits for the rename. The second lets a command that has started finish.
    let hold = r#"if [ -e /tmp/renamed ]; then rm $0; sleep 1; exec $real "$@"; fi
        touch /tmp/held; until [ -e /tmp/renamed ]; do sleep 0.01; done; $real "$@""#;
    world.replace_tool("cmp", hold).await;
    world.write("old", "1");
    world.fake.clear_journal();
    let child = world.spawn(&["run", "--id=box", "--", "ls", "-A"]);
    // The third command looks for the new path, so the scan is over.
    until(|| world.count("TaskExecStart") == 3).await;
    let files = world.sandbox().files();
    while files.stat("/tmp/held").await.is_err() {}
    fs::rename(world.repo.join("old"), world.repo.join("new")).unwrap();
    files.write("/tmp/renamed", "").await.unwrap();
    assert_eq!(finish(child).await.ok(), "new\n");
}

#[tokio::test]
async fn an_archive_that_is_cut_between_two_files_runs_no_command() {
    let world = World::with_lease().await;
    world.write("a", "1");
    world.write("b", "2");
    // What is left is the lists, and the header and block of `a`.
    let cut = r#"rm $0; $real "$@" > /tmp/all; head -c -2048 /tmp/all; exit 1"#;
    world.replace_tool("gzip", cut).await;
    let ran = world.synced("touch /tmp/ran").await;
    ran.fails(125, "the archive was cut short");
    assert!(!ran.stderr.contains("may have started"), "{ran:#?}");
    let left = world.sh("modalbox shell --id box --no-sync -- sh -c 'echo * /tmp/ra*'").await;
    assert_eq!(left.ok().trim_end(), "a /tmp/ra*");
    assert_eq!(world.synced("cat a b").await.ok(), "12");
}

#[tokio::test]
async fn a_sync_that_fails_after_its_last_write_says_that_the_command_may_have_started() {
    let world = World::with_lease().await;
    world.write("a", "1");
    world.replace_tool("tar", "touch /tmp/held; sleep 600").await;
    let child = world.spawn(&["run", "--id=box", "--", "true"]);
    while world.sandbox().files().stat("/tmp/held").await.is_err() {}
    signal(&child, Signal::INT);
    finish(child).await.fails(130, "the command may have started");
}

#[tokio::test]
async fn a_search_path_into_the_tree_is_not_used_before_the_tree_is_whole() {
    let world = World::with_lease().await;
    world.write(".env", "LD_PRELOAD=missing.so\n");
    // The sync goes on only if no command waits for it.
    let look = r#"! grep -q 'modalbox-latc[h]' /proc/[0-9]*/cmdline && exec $real "$@""#;
    world.replace_tool("tar", look).await;
    for flag in ["--env-file=.env", "--env=PATH=bin:/usr/bin:/bin"] {
        world.write("a", flag);
        assert_eq!(world.run(&["run", "--id=box", flag, "--", "cat", "a"]).await.ok(), flag);
    }
}

#[tokio::test]
async fn a_sandbox_that_has_lost_the_script_gets_it_again() {
    let world = World::with_lease().await;
    let lose = "rm /tmp/.modalbox-sync/*/*/*.sh";
    world.synced(&format!("echo made > new; {lose}")).await.ok();
    world.run(&["pull", "box"]).await.ok();
    world.remote(lose).await;
    world.write("edit", "1");
    assert_eq!(world.synced("cat new edit").await.ok(), "made\n1");
}

#[tokio::test]
async fn a_directory_that_becomes_a_link_in_the_sandbox_is_not_written_through() {
    let world = World::with_lease().await;
    world.write("lib/a", "1");
    world.synced("mkdir /mine; echo mine > /mine/a").await.ok();
    world.write("lib/a", "22");
    world.replace_tool("gzip", "rm -r $0 lib; ln -s /mine lib; exec $real \"$@\"").await;
    world.synced("true").await.fails(125, "./lib became a link during the sync");
    assert_eq!(world.synced("cat lib/a /mine/a").await.ok(), "22mine\n");
}

#[tokio::test]
async fn a_list_that_is_cut_short_removes_nothing() {
    let world = World::with_lease().await;
    world.write("abc", "1");
    world.synced("echo mine > ab").await.ok();
    fs::remove_file(world.repo.join("abc")).unwrap();
    world.replace_tool("gzip", "rm $0; $real \"$@\" | head -c 4").await;
    assert_eq!(world.synced("true").await.status, Some(125));
    assert_eq!(world.synced("ls").await.ok(), "ab\n");
}

#[tokio::test]
async fn a_file_that_a_failed_sync_removed_comes_back_with_its_old_content() {
    let world = World::with_lease().await;
    world.write("a", "1");
    world.synced("true").await.ok();
    fs::remove_file(world.repo.join("a")).unwrap();
    let fail_at_the_end = r#"$real "$@"; [ "$1" != now ] || { rm $0; exit 1; }"#;
    world.replace_tool("mv", fail_at_the_end).await;
    assert_eq!(world.synced("true").await.status, Some(125));
    world.write("a", "1");
    assert_eq!(world.synced("cat a").await.ok(), "1");
}

#[tokio::test]
async fn without_the_ledger_the_sandboxs_record_says_what_to_remove() {
    let world = World::with_lease().await;
    world.sh("mkdir old; touch kept old/old_test.py once").await.ok();
    world.synced("touch built").await.ok();
    world.sh("rm once").await.ok();
    world.synced("touch once").await.ok();
    world.sh("rm -r old").await.ok();
    fs::remove_file(world.ledger()).unwrap();
    assert_eq!(world.synced("ls").await.ok(), "built\nkept\nonce\n");
}

#[tokio::test]
async fn a_snapshot_of_a_lease_loses_what_has_left_the_tree() {
    let world = World::with_lease().await;
    world.sh("touch kept old_test.py").await.ok();
    world.synced("touch built").await.ok();
    let image = world.sandbox().snapshot().await.unwrap();
    world.sh("rm old_test.py").await.ok();
    for keep in ["--quiet", "--keep"] {
        let ran = world.run(&["run", keep, "--image", image.id().unwrap(), "--", "ls"]).await;
        assert_eq!(ran.ok(), "built\nkept\n");
    }
}

/// The samples are the ledger and the sandbox's records that release 0.1.0 left after syncing the
/// files `kept`, `src/edited`, `src/old` and `link`.
#[tokio::test]
async fn a_lease_that_the_first_release_synced_goes_on() {
    const LEDGER: &[u8] = include_bytes!("../samples/lease-1/ledger");
    let world = World::with_lease().await;
    let id = str::from_utf8(LEDGER.split(|&byte| byte == b' ').nth(2).unwrap()).unwrap();
    let files = world.sandbox().files();
    for (name, bytes) in [
        ("before", &include_bytes!("../samples/lease-1/before")[..]),
        ("watched", include_bytes!("../samples/lease-1/watched")),
    ] {
        files.write(&format!("/tmp/.modalbox-sync/{id:0>16}/{name}"), bytes).await.unwrap();
    }
    let make = "mkdir src; echo 1 > kept; echo 2 > src/edited; echo 3 > src/old; ln -s kept link";
    world.remote(&format!("{make}; touch built")).await;
    fs::write(world.ledger(), LEDGER).unwrap();

    world.sh(&format!("{make}; echo 4 > src/edited; rm src/old")).await.ok();
    let ran = world.synced("ls . src; cat link src/edited").await;
    let expected = ".:\nbuilt\nkept\nlink\nsrc\n\nsrc:\nedited\n1\n4\n";
    assert_eq!((&*ran.ok(), ran.files_sent()), (expected, 1));
}
