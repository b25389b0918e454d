//! What a sync does to the sandbox.

use std::{fs, time::Duration};

use modal_fake_server::Fault;

use crate::support::{World, finish, noise};

const STAMPS: &str = "find . -type f -exec stat -c '%n %y %i' {} + | sort";

#[tokio::test]
async fn an_edit_with_an_old_time_rebuilds_and_nothing_else_does() {
    let world = World::with_lease().await;
    let build = "[ out -nt in ] || cp in out; cat out";
    world.write("in", "v1");
    world.write("other", "same");
    assert_eq!(world.synced(build).await.ok(), "v1");
    world.sh("printf v2 > in; touch -t 200101010000 in").await.ok();
    let edited = world.synced(build).await;
    assert_eq!((&*edited.stdout, edited.files_sent()), ("v2", 1));

    // A new time here, or a new hard link there, is no change.
    world.sh("touch in other").await.ok();
    let before = world.remote(&format!("ln other twin; {STAMPS}")).await;
    let again = world.synced(STAMPS).await;
    assert_eq!((again.files_sent(), again.stdout), (0, before));
}

#[tokio::test]
async fn two_versions_of_one_size_never_share_a_second() {
    let world = World::with_lease().await;
    let mut seconds = Vec::new();
    for version in ["v1", "v2", "v3"] {
        world.write("module.py", version);
        seconds.push(world.synced("stat -c %Y module.py").await.ok());
    }
    assert!(seconds.is_sorted_by(|a, b| a < b), "{seconds:?}");
}

#[tokio::test]
async fn what_a_command_changed_is_put_back_and_what_it_built_stays() {
    let world = World::with_lease().await;
    world
        .sh("mkdir src gone lib; for f in src/a src/b src/c gone/d lib/e; do echo 1 > $f; done")
        .await
        .ok();
    let meddle =
        "cp -p src/a /tmp/a; echo 2 > src/a; touch -r /tmp/a src/a; chmod 700 src/b; rm src/c
        mkdir target; touch target/built gone/built; mv lib /tmp/lib; ln -s /tmp/lib lib";
    world.synced(meddle).await.ok();
    world.sh("rm -r gone; echo 3 > lib/e").await.ok();
    let after = world.synced("find . -type f -perm 644 | sort; cat src/a lib/e /tmp/lib/e").await;
    let files = "./gone/built\n./lib/e\n./src/a\n./src/b\n./src/c\n./target/built\n";
    assert_eq!((after.files_sent(), after.stdout), (4, format!("{files}1\n3\n1\n")));
}

#[tokio::test]
async fn lost_records_on_either_side_cost_no_transfer() {
    let world = World::with_lease().await;
    world.write("a", "1");
    world.write("odd\\\nname", "2");
    world.write("old", "3");
    world.synced("rm -r /tmp/.modalbox-sync").await.ok();
    fs::remove_file(world.repo.join("old")).unwrap();
    assert_eq!(world.synced("[ ! -e old ]").await.files_sent(), 0);

    let ledger = world.claim_files()[0].with_file_name("sync");
    fs::write(&ledger, "junk").unwrap();
    world.synced("true").await.fails(125, "delete it to sync afresh");
    fs::remove_file(ledger).unwrap();
    assert_eq!(world.synced("cd /; rm -r /workspace").await.files_sent(), 0);
    assert_eq!(world.synced("true").await.files_sent(), 2);
}

#[tokio::test]
async fn removal_can_be_turned_off() {
    let world = World::with_lease().await;
    world.write("a", "");
    world.synced("true").await.ok();
    let script = "rm a; MODALBOX_SYNC_DELETE=false modalbox run --id box -- ls";
    assert_eq!(world.sh(script).await.ok(), "a\n");
}

#[tokio::test]
async fn no_command_runs_after_a_failed_sync() {
    let world = World::with_lease().await;
    world.write("big", noise(3 << 20));
    world.remote("mv \"$(command -v tar)\" /tmp/tar; echo 'echo no room >&2; exit 2' > /bin/tar; chmod +x /bin/tar").await;
    world.synced("touch ran").await.fails(125, "no room");
    let unsynced = ["run", "--id=box", "--no-sync", "--", "touch", "ran"];
    world.run(&unsynced).await.fails(125, "holds part of the tree");
    world.sh("modalbox shell --id box --no-sync -- rm /bin/tar").await.ok();
    world.synced("touch ran").await.fails(125, "the image has no `tar`");
    world.sh("modalbox shell --id box --no-sync -- mv /tmp/tar /bin/tar").await.ok();

    world.fault(Fault::hang("TaskExecStdinWriteStream"));
    let script = "MODALBOX_SYNC_TIMEOUT=3s modalbox run --id box -- touch ran";
    world.sh(script).await.fails(124, "the sync did not finish within 3s");
    world.fake.clear_faults();
    assert_eq!(world.synced("ls; wc -c < big").await.ok(), "big\n3145728\n");
    assert_eq!(world.remote("grep -l 'modalbox-latc[h]' /proc/[0-9]*/cmdline || :").await, "");
    world.run(&unsynced).await.ok();
}

#[tokio::test]
async fn runs_on_one_lease_take_turns_to_sync() {
    let world = World::with_lease().await;
    (0..50).for_each(|number| world.write(format!("f{number}"), "x"));
    let start = |_| world.spawn(&["run", "--id=box", "--timing-json", "--shell", "ls | wc -l"]);
    let all = futures_util::future::join_all((0..4).map(start).map(finish)).await;
    assert!(all.iter().all(|ran| ran.ok() == "50\n"), "{all:#?}");
    assert_eq!(all.iter().map(|ran| ran.files_sent()).sum::<u64>(), 50);
}

#[tokio::test]
async fn a_large_archive_goes_as_a_stream_which_resumes_after_each_break() {
    let world = World::new().await;
    world.write("big", noise(6 << 20));
    world.fault(Fault::cut_stream("TaskExecStdinWriteStream", 1_000_000).times(3));
    let ran = world.run(&["run", "--", "cksum", "big"]).await;
    assert_eq!(ran.ok(), world.sh("cksum big").await.ok());
    assert_eq!(world.count("TaskExecStdinWriteStream"), 4);
    let writes = world.fake.journal().into_iter().filter(|it| it.method == "TaskExecStdinWrite");
    assert!(writes.map(|it| it.bytes_in).sum::<u64>() < 64 << 10);
}

#[tokio::test]
async fn a_long_transfer_shows_progress() {
    let world = World::new().await;
    world.write("big", noise(8 << 20));
    world.fault(Fault::delay("TaskExecStdinWriteStream", Duration::from_millis(1100)).times(1));
    world.run(&["run", "--sync-only"]).await.fails(0, " of 8.0 MiB (");
}

#[tokio::test]
async fn a_sync_that_ends_before_its_last_write_is_answered_succeeds() {
    let world = World::with_lease().await;
    world.write("a", "old");
    world.synced("true").await.ok();
    world.write("a", "1");
    world.fault(Fault::delay_reply("TaskExecStdinWrite", Duration::from_secs(600)));
    assert_eq!(world.synced("cat a").await.ok(), "1");
}
