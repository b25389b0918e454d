//! `run --download`.

use std::process::Stdio;

use modal_client::Image;
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::{
    mirror::busybox,
    patience::with_enough_time,
    support::{Ran, World, finish, first_line, signal, until},
};

#[tokio::test]
async fn downloads_come_back_even_after_a_failure() {
    let world = World::new().await;
    let make =
        "mkdir -p out/deep dist; echo 1 > 'out/a b.xml'; touch out/c.txt out/deep/d.xml dist/tool
        chmod +x dist/tool; exit 3";
    let ran =
        world.run(&["run", "--download=out/*.xml", "--download=./dist/", "--shell", make]).await;
    assert_eq!((ran.status, world.read("out/a b.xml")), (Some(3), "1\n".into()), "{ran:#?}");
    let listing = world.sh("test -x dist/tool; find . -type f | sort").await.ok();
    assert_eq!(listing, "./dist/tool\n./out/a b.xml\n");
    world.run(&["run", "--download=*.none", "--", "true"]).await.fails(125, "matches no file");
    world.assert_clean();
}

#[tokio::test]
async fn a_download_is_written_neither_through_a_link_nor_into_git() {
    let world = World::new().await;
    world.sh("mkdir ../outside; ln -s ../outside out").await.ok();
    let make = "mkdir -p out .git/hooks; touch out/a .git/hooks/pre-commit";
    let ran = world.run(&["run", "--no-sync", "--download=**", "--shell", make]).await;
    ran.fails(125, "through a link");
    assert_eq!(world.sh("ls -A . ../outside").await.ok(), ".:\nout\n\n../outside:\n");
}

async fn any_number_of_files_and_links_takes_two_commands(image: Image) {
    let world = World::new().await;
    let image = image.build(&world.client().app("images").create_if_missing()).await.unwrap();
    let make = r#"mkdir -p out/sub; cd out; long=$(seq 60 | tr -d '\n')
        for n in $(seq 1500); do echo $n > "$long$n"; done
        for name in -rf 'a\nb' "$(printf 'a\nb\377')"; do echo odd > "./$name"; done
        echo 1 > tool; chmod 755 tool; ln tool twin; ln -s ../tool sub/link; ln -s sub latest
        seq 500000 > big"#;
    world.sh(&format!("mkdir ../expected; cd ../expected; {make}")).await.ok();
    let image = image.id().unwrap();
    let run = ["run", "--no-sync", "--image", image, "--download=out", "--", "sh", "-c", make];
    world.run(&run).await.ok();
    let check = "diff -r --no-dereference out ../expected/out; test -x out/tool; test -x out/twin
        test ! -x out/big";
    world.sh(check).await.ok();
    assert_eq!(world.count("TaskExecStart"), 3);
}

#[tokio::test]
async fn a_download_takes_two_commands() {
    any_number_of_files_and_links_takes_two_commands(Image::default()).await;
}

#[tokio::test]
#[ignore = "needs busybox-static"]
async fn needs_busybox_alone_for_that() {
    any_number_of_files_and_links_takes_two_commands(busybox()).await;
}

#[tokio::test]
async fn one_download_that_fails_costs_no_other() {
    let world = World::new().await;
    world.sh("mkdir -p out/1; echo mine > ../file; ln -s ../../file out/2").await.ok();
    world.sh("touch out/3; chmod 600 out/3").await.ok();
    let make = "mkdir out; for n in 1 2 3; do echo $n > out/$n; done; ln -s ../../file out/up";
    let ran = world.run(&["run", "--no-sync", "--download=out", "--shell", make]).await;
    ran.fails(125, "2 of 4 files were not downloaded");
    let state = world.sh("ls -A out; cat ../file out/2 out/3; stat -c %a out/3").await.ok();
    assert_eq!(state, "1\n2\n3\nmine\n2\n3\n600\n");
    let ran = world.run(&["run", "--no-sync", "--download=out/up", "--shell", make]).await;
    ran.fails(125, "it is a link to ../../file, which is not below this directory");
}

#[tokio::test]
async fn a_glob_looks_into_a_linked_directory_that_it_names() {
    let world = World::new().await;
    let make = "mkdir /built; echo 1 > /built/a.txt; ln -s /built bin";
    world.run(&["run", "--download=bin/*.txt", "--shell", make]).await.ok();
    assert_eq!(world.read("bin/a.txt"), "1\n");
}

#[tokio::test]
async fn a_download_that_breaks_off_leaves_the_old_file() {
    let world = World::new().await;
    world.write("big", "old");
    let make = r#"seq 100000 > big; real=$(command -v tar)
        printf '#!/bin/sh\n%s "$@" | head -c 9000; echo no memory >&2' "$real" > /usr/local/bin/tar
        chmod +x /usr/local/bin/tar"#;
    let ran = world.run(&["run", "--download=big", "--shell", make]).await;
    ran.fails(125, "no memory");
    assert_eq!(world.sh("ls -A; cat big").await.ok(), "big\nold");
    let endless = "echo 'cat /dev/urandom' > /usr/local/bin/tar; chmod +x /usr/local/bin/tar";
    world.run(&["run", "--download=big", "--shell", endless]).await.fails(125, "broke off");
    world.assert_clean();
}

#[tokio::test]
async fn what_a_command_wrote_before_its_timeout_is_downloaded() {
    let world = World::new().await;
    with_enough_time(async |seconds| {
        let (timeout, script) = (format!("--timeout={seconds}s"), "echo begun > log; sleep 300");
        let ran = world.run(&["run", &timeout, "--download=log", "--shell", script]).await;
        let has_log = std::fs::read(world.repo.join("log")).is_ok_and(|it| it == b"begun\n");
        (ran.status == Some(124) && has_log).then_some(()).ok_or(ran)
    })
    .await;
    world.assert_clean();
}

/// Runs `script` in the lease with a download, and `meanwhile` here while the script waits.
async fn download_while(world: &World, glob: &str, script: &str, meanwhile: &str) -> Ran {
    let script = format!("{script}; echo; read -r go");
    let mut run = world.modalbox(&["run", "--id=box", "--download", glob, "--shell", &script]);
    let mut child = run.stdin(Stdio::piped()).spawn().unwrap();
    first_line(&mut child).await;
    world.sh(meanwhile).await.ok();
    child.stdin.take().unwrap().write_all(b"\n").await.unwrap();
    finish(child).await
}

#[tokio::test]
async fn an_edit_here_during_the_run_stays() {
    let world = World::with_lease().await;
    world.sh("mkdir src; for f in a b c; do echo 0 > src/$f; done").await.ok();
    download_while(&world, "src", "echo theirs > src/a", "echo ours > src/b; rm src/c").await.ok();
    assert_eq!(world.sh("grep -r '' src | sort").await.ok(), "src/a:theirs\nsrc/b:ours\n");
}

#[tokio::test]
async fn where_both_sides_changed_a_file_theirs_is_saved_beside_ours() {
    let world = World::with_lease().await;
    world.sh("mkdir src; echo 0 > src/a; echo 0 > src/same; echo other > src/a.sandbox").await.ok();
    let write = |side| format!("echo {side} | tee src/a > src/new; echo 1 > src/same");
    let ran = download_while(&world, "src", &write("theirs"), &write("ours")).await;
    ran.fails(
        125,
        "src/a changed here and in the sandbox; yours stays, and theirs is src/a.sandbox-2",
    );
    let expected = "a.sandbox-2:theirs a.sandbox:other a:ours new.sandbox:theirs new:ours same:1\n";
    assert_eq!(world.sh("cd src; grep '' * | LC_ALL=C sort | xargs").await.ok(), expected);
}

#[tokio::test]
async fn a_file_whose_directory_was_moved_here_during_the_run_is_no_old_output() {
    let world = World::with_lease().await;
    world.write("notes/a", "ours");
    let ran = download_while(&world, "out", "mkdir out; echo theirs > out/a", "mv notes out").await;
    ran.fails(125, "out/a changed here and in the sandbox");
    assert_eq!(world.read("out/a"), "ours");
}

#[tokio::test]
async fn an_edit_that_was_never_synced_stays_and_an_earlier_download_is_no_edit() {
    let world = World::with_lease().await;
    world.sh("mkdir src; echo 0 | tee src/a > src/b").await.ok();
    world.synced("true").await.ok();
    world.write("src/b", "ours\n");
    let run = async |script| {
        world.run(&["run", "--id=box", "--no-sync", "--download=src", "--shell", script]).await
    };
    run("echo 1 > src/a; echo 1 > src/log").await.ok();
    world.remote("echo 2 > src/log").await;
    run("echo 2 > src/a").await.ok();
    assert_eq!(world.sh("cat src/*").await.ok(), "2\nours\n2\n");

    world.write("src/log", "ours\n");
    run("true").await.ok();
    run("echo 3 > src/b").await.fails(125, "src/b changed here and in the sandbox");
    assert_eq!(world.sh("cat src/b src/log").await.ok(), "ours\nours\n");
}

#[tokio::test]
async fn without_a_sync_an_edit_to_a_file_that_the_sandbox_made_stays() {
    let world = World::with_lease().await;
    let run = async |script| {
        world.run(&["run", "--id=box", "--no-sync", "--download=new.py", "--shell", script]).await
    };
    run("echo generated > new.py").await.ok();
    run("echo again > new.py").await.ok();
    assert_eq!(world.read("new.py"), "again\n");
    world.write("new.py", "ours\n");
    run("echo formatted >> new.py").await.fails(125, "new.py changed here and in the sandbox");
    assert_eq!(world.sh("cat new.py new.py.sandbox").await.ok(), "ours\nagain\nformatted\n");
}

#[tokio::test]
async fn a_glob_that_matches_only_old_files_gets_a_warning() {
    const WARNING: &str = "warning: the command wrote none of the files that match report.xml";
    let world = World::with_lease().await;
    world.write("report.xml", "old");
    for place in [&[][..], &["--id=box"], &["--id=box"], &["--id=box", "--no-sync"]] {
        let run = async |script| {
            world.run(&[&["run", "--download=report.xml", "--shell", script], place].concat()).await
        };
        run("true").await.fails(0, WARNING);
        let rewritten = run("printf old > report.xml").await;
        assert!(
            rewritten.status == Some(0) && !rewritten.stderr.contains(WARNING),
            "{rewritten:?}"
        );
    }
}

#[tokio::test]
async fn ctrl_c_in_a_download_or_a_copy_leaves_no_file_here_and_no_process_there() {
    let world = World::with_lease().await;
    world.remote("mkdir out; head -c 3000000 /dev/urandom > out/big").await;
    world.replace_tool("tar", "$real \"$@\" | head -c 2000000; exec sleep 600").await;
    let download = ["run", "--id=box", "--no-sync", "--download=out", "--", "true"];
    for arguments in [&download[..], &["cp", "box:out", "."]] {
        let child = world.spawn(arguments);
        let files = || {
            walkdir::WalkDir::new(&world.repo)
                .into_iter()
                .flatten()
                .filter(|it| it.file_type().is_file())
        };
        until(|| files().count() > 0).await;
        signal(&child, Signal::INT);
        assert_eq!((finish(child).await.status, files().count()), (Some(130), 0));
        assert_eq!(world.remote("grep -lzx '60[0]' /proc/[0-9]*/cmdline; true").await, "");
    }
}
