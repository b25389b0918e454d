//! Operations on single files.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use modal_client::{Error, FileEventKind, FileKind, Operation};
use modal_fake_server::Fault;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use crate::support::{Modal, eventually, noise, put, sh, succeeds};

on_both_backends!(files_are_written_described_and_removed, large_files_survive_breaks);

async fn files_are_written_described_and_removed(modal: &Modal) {
    let sandbox = modal.sandbox().await;
    let (files, odd) = (sandbox.files(), "/work/a \"b\" $(c)\né");
    files.write(odd, "hello").await.unwrap();
    files.write("/work/empty", "").await.unwrap();
    files.create_dir_all("/work/sub/deep").await.unwrap();
    sh(&sandbox, "ln -s empty /work/link").await;
    assert_eq!(files.read_to_string(odd).await.unwrap(), "hello");
    assert!(files.read("/work/link").await.unwrap().is_empty());

    let listed = files.list("/work").await.unwrap();
    let kinds: Vec<_> = listed.iter().map(|it| it.kind).collect();
    assert_eq!(kinds, [FileKind::File, FileKind::File, FileKind::Symlink, FileKind::Directory]);
    assert_eq!(
        (&*listed[0].path, listed[0].size, listed[0].mode, &*listed[0].owner),
        (odd, 5, 0o644, "root")
    );
    assert!(listed[0].modified > std::time::UNIX_EPOCH);
    assert_eq!(files.stat("/work/link").await.unwrap().link_target.as_deref(), Some("empty"));

    files.remove("/work/link").await.unwrap();
    files.remove_all("/work/sub").await.unwrap();
    assert_eq!(files.list("/work").await.unwrap(), listed[..2]);
}

async fn large_files_survive_breaks(modal: &Modal) {
    let (files, local) = (modal.sandbox().await.files(), tempfile::tempdir().unwrap());
    let (bytes, up, down) =
        (noise(7 << 20), local.path().join("up"), local.path().join("new/down"));
    put(&up, &bytes);
    // More breaks than there are retries: progress gives them back.
    modal.fault(Fault::cut_stream("TaskExecStdinWriteStream", 600_000));
    modal.fault(Fault::cut_stream("TaskExecStdioRead", 600_000));
    files.upload(&up, "/big").await.unwrap();
    assert_eq!(files.download("/big", &down).await.unwrap(), 7 << 20);
    assert!(std::fs::read(&down).unwrap() == bytes);
    assert!(modal.count("TaskExecStdinWriteStream") > 11);

    files.write_from("/copy", files.open("/big").await.unwrap()).await.unwrap();
    assert!(files.read("/copy").await.unwrap() == bytes);
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_made_once() {
    let modal = Modal::start().await;
    let files = modal.sandbox().await.files();
    modal.fault(Fault::lose_reply("TaskExecStdinWriteStream").times(1));
    files.write("/a", "once").await.unwrap();
    assert_eq!(files.read("/a").await.unwrap(), b"once");
}

#[tokio::test]
async fn each_refusal_has_its_kind() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let (files, large) = (sandbox.files(), vec![0; 6 << 20]);
    files.write("/d/f", &b"\xff"[..]).await.unwrap();
    sh(&sandbox, "truncate -s 6G /sparse").await;
    for (index, (result, kind)) in [
        (files.read("/absent").await.map(drop), ErrorKind::NotFound),
        (files.open("/absent").await.map(drop), ErrorKind::NotFound),
        (files.read("/d").await.map(drop), ErrorKind::IsADirectory),
        (files.read("/sparse").await.map(drop), ErrorKind::FileTooLarge),
        (files.read_to_string("/d/f").await.map(drop), ErrorKind::InvalidData),
        (files.list("/d/f").await.map(drop), ErrorKind::NotADirectory),
        (files.stat("/absent").await.map(drop), ErrorKind::NotFound),
        (files.write("/d", large.clone()).await, ErrorKind::IsADirectory),
        (files.write_from("/d", &large[..]).await, ErrorKind::IsADirectory),
        (files.write("/d/f/g", "").await, ErrorKind::NotADirectory),
        (files.write_in_place("/d", "").await, ErrorKind::IsADirectory),
        (files.write_in_place("/d/f/g", large.clone()).await, ErrorKind::NotADirectory),
        (files.create_dir("/d").await, ErrorKind::AlreadyExists),
        (files.create_dir("/absent/d").await, ErrorKind::NotFound),
        (files.remove("/d").await, ErrorKind::DirectoryNotEmpty),
        (files.watch("/absent").await.map(drop), ErrorKind::NotFound),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            result.as_ref().err().and_then(Error::file_kind),
            Some(kind),
            "{index}: {result:?}"
        );
    }
    refused!(files.read("relative").await, Error::InvalidInput { .. });
    refused!(files.remove_all("//.").await, Error::InvalidInput { .. });
    refused!(files.upload(std::env::temp_dir(), "/d/f").await, Error::Io { .. });
    assert_eq!(files.read("/d/f").await.unwrap(), b"\xff");
}

#[tokio::test]
async fn only_a_write_in_place_keeps_links_and_modes() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let set_up =
        "mkdir /w; cd /w; echo old > run.sh; chmod 750 run.sh; ln -s run.sh link; ln run.sh twin";
    sh(&sandbox, set_up).await;
    let look = "cd /w; stat -c '%F %a' link run.sh; cat link run.sh twin; ls -A /tmp";

    sandbox.files().write_in_place("/w/link", "new\n").await.unwrap();
    assert_eq!(sh(&sandbox, look).await, "symbolic link 777\nregular file 750\nnew\nnew\nnew\n");
    sandbox.files().write("/w/link", "own\n").await.unwrap();
    assert_eq!(sh(&sandbox, look).await, "regular file 644\nregular file 750\nown\nnew\nnew\n");
    sandbox.files().write_in_place("/x/y", "made").await.unwrap();
    assert_eq!(sh(&sandbox, "stat -c %a /x/y; cat /x/y").await, "644\nmade");
}

#[tokio::test]
async fn a_write_that_fails_or_is_dropped_leaves_the_old_file() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let files = sandbox.files();
    files.write("/w/a", "old").await.unwrap();
    let failing = stream::iter([Ok(&b"half"[..]), Err(io::Error::other("unplugged"))]);
    let text =
        refused!(files.write_from("/w/a", StreamReader::new(failing)).await, Error::Io { .. });
    assert!(text.contains("unplugged"), "{text}");

    let (mut writer, reader) = tokio::io::duplex(64);
    writer.write_all(b"dropped").await.unwrap();
    tokio::select! {
        result = files.write_from("/w/a", reader) => panic!("it returned {result:?}"),
        () = eventually(async || succeeds(&sandbox, "grep -rq dropped /w").await) => {}
    }
    // Both helpers are to be killed. An end of their input would put half a file in place.
    sandbox.confirm_kills().await.unwrap();
    assert_eq!(sh(&sandbox, "ls -A /w").await, "a\n");
    assert_eq!(files.read("/w/a").await.unwrap(), b"old");
}

#[tokio::test]
async fn a_timeout_ends_a_read_that_never_would() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    sh(&sandbox, "mkfifo /pipe").await;
    let files = sandbox.files().timeout(Duration::from_secs(2));
    refused!(files.read("/pipe").await, Error::DeadlineExceeded { operation: Operation::Read, .. });

    let mut endless = sandbox.files().open("/dev/zero").await.unwrap();
    assert_eq!(endless.read_u64().await.unwrap(), 0);
}

#[tokio::test]
async fn a_watch_reports_what_it_is_asked_for() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    sh(&sandbox, "mkdir -p /w/sub").await;
    let churn = "cd /w/sub; while sleep 0.05; do : > a; mv a b; rm b; done";
    let _churn = sandbox.script(churn).spawn().await.unwrap();
    let watch = sandbox.files().watch("/w");

    let mut removals = watch.clone().recursive().only([FileEventKind::Remove]).await.unwrap();
    let event = removals.try_next().await.unwrap().unwrap();
    assert_eq!((event.kind, event.paths), (FileEventKind::Remove, vec!["/w/sub/b".into()]));
    let changes = watch.clone().recursive().only([FileEventKind::Modify]).await.unwrap();
    assert!(changes.try_any(async |event| event.paths.contains(&"/w/sub/b".into())).await.unwrap());
    drop(removals);

    let shallow = watch.only([FileEventKind::Remove]).timeout(Duration::from_secs(1));
    assert_eq!(shallow.await.unwrap().count().await, 0);
    // Every helper stops, which leaves the churn.
    let running = async || sandbox.events().in_progress().tail(9).await.unwrap().len();
    eventually(async || running().await == 1).await;
}

/// A watch that took three seconds may have given up on its proof, so another is started.
async fn proven(
    watch: modal_client::Watch,
) -> stream::BoxStream<'static, modal_client::Result<modal_client::FileEvent>> {
    for _ in 0..20 {
        let started = std::time::Instant::now();
        let events = watch.clone().await.unwrap();
        if started.elapsed().as_secs() < 3 {
            return events;
        }
    }
    panic!("no watch saw its own opening");
}

#[tokio::test]
async fn a_watch_is_in_place_once_it_is_returned() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    // So many directories take the helper a while to watch.
    sh(&sandbox, "mkdir /w; cd /w; mkdir $(seq 500)").await;
    let mut created =
        proven(sandbox.files().watch("/w").recursive().only([FileEventKind::Create])).await;
    sh(&sandbox, ": > /w/500/new").await;
    assert_eq!(created.try_next().await.unwrap().unwrap().paths, ["/w/500/new"]);
}

#[tokio::test]
async fn a_watch_on_a_file_reports_that_it_is_read() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    sh(&sandbox, "echo a > /file").await;
    let mut events = proven(sandbox.files().watch("/file")).await;
    sh(&sandbox, "cat /file; echo b >> /file").await;
    let first = events.try_next().await.unwrap().unwrap();
    assert_eq!((first.kind, first.paths), (FileEventKind::Access, vec!["/file".into()]));
}

#[tokio::test]
async fn a_download_goes_through_a_link_and_replaces_only_a_plain_file() {
    let modal = Modal::start().await;
    let (files, local) = (modal.sandbox().await.files(), crate::support::tree(&[("file", "old")]));
    let [file, link, socket] = ["file", "link", "socket"].map(|name| local.path().join(name));
    std::os::unix::fs::symlink("file", &link).unwrap();
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    files.write("/a", "new").await.unwrap();

    files.download("/a", &link).await.unwrap();
    assert_eq!(std::fs::read(file).unwrap(), b"new");
    refused!(files.download("/a", &socket).await, Error::Io { .. });
}
