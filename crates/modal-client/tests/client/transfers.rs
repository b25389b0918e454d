//! A transfer is whole, or leaves things as they were.

use std::{
    fs::{self, Permissions},
    io::ErrorKind,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use futures_util::future::try_join_all;
use modal_client::{Deadlines, Error, FileKind, Owner, Packer, Runtime};
use tokio::io::AsyncWriteExt;

use crate::support::{Modal, eventually, lifetime, sh, tree, with_enough_time};

#[tokio::test]
async fn a_runtimes_transfer_fails_when_it_stalls_and_not_because_it_is_long() {
    let modal = Modal::start().await;
    with_enough_time(async |exec| {
        let owner = Owner::new("tests").unwrap();
        let builder = Runtime::builder(modal.client.clone(), "app", owner, lifetime());
        let builder = builder.deadlines(Deadlines { exec, ..Deadlines::default() });
        let sandbox = builder.create_app_if_missing().build().unwrap().launch().await.unwrap();
        let (files, unlimited) = (sandbox.files(), modal.client.sandbox(sandbox.id()).unwrap());
        sh(&unlimited, "mkfifo /slow /silent").await;

        // Steps of a tenth of a second, which together take longer than the deadline.
        let steps = exec.as_secs() as usize * 15;
        let drip = format!("for i in $(seq {steps}); do printf x; sleep 0.1; done > /slow");
        let _drip = unlimited.script(drip).spawn().await.unwrap();
        let (mut writer, dripping) = tokio::io::duplex(1);
        let (_open, silent) = tokio::io::duplex(1);
        let drip = async move {
            for _ in 0..steps {
                let _ = writer.write_all(b"x").await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let (read, written, (), stalled_read, stalled_write) = tokio::join!(
            files.read("/slow"),
            files.write_from("/b", dripping),
            drip,
            files.read("/silent"),
            files.write_from("/c", silent),
        );
        refused!(stalled_read, Error::DeadlineExceeded { budget, .. } if budget == exec);
        refused!(stalled_write, Error::DeadlineExceeded { budget, .. } if budget == exec);
        assert_eq!(written.and(read).ok()?.len(), steps);
        Some(())
    })
    .await;
}

#[tokio::test]
async fn a_fetch_that_times_out_or_is_dropped_leaves_no_parts() {
    let modal = Modal::start().await;
    let sandbox = modal.sandbox().await;
    let curl =
        "printf '#!/bin/sh\\nwhile :; do mkdir -p $PWD; sleep 0.05; done' > /usr/local/bin/curl";
    sh(&sandbox, &format!("mkdir /w; {curl}; chmod +x /usr/local/bin/curl")).await;
    let (files, wanted) = (sandbox.files(), [("/w/big", "http://localhost/big")]);
    tokio::select! {
        result = files.fetch(wanted) => panic!("{result:?}"),
        () = eventually(async || !sh(&sandbox, "ls -A /w").await.is_empty()) => {}
    }
    sandbox.confirm_kills().await.unwrap();
    assert_eq!(sh(&sandbox, "ls -A /w").await, "");

    let result = files.timeout(Duration::from_millis(500)).fetch(wanted).await;
    refused!(result, Error::DeadlineExceeded { .. });
    sandbox.confirm_kills().await.unwrap();
    assert_eq!(sh(&sandbox, "ls -A /w").await, "");
}

#[tokio::test]
async fn an_uploaded_executable_still_runs() {
    let modal = Modal::start().await;
    let (sandbox, local) = (modal.sandbox().await, tree(&[("tool", "#!/bin/sh\necho ran")]));
    let tool = local.path().join("tool");
    sandbox.files().upload(&tool, "/plain").await.unwrap();
    fs::set_permissions(&tool, Permissions::from_mode(0o750)).unwrap();
    sandbox.files().upload(&tool, "/tool").await.unwrap();
    assert_eq!(sh(&sandbox, "/tool; stat -c %a /tool /plain").await, "ran\n750\n644\n");
}

#[tokio::test]
async fn a_dropped_download_leaves_no_file_and_no_directory() {
    let (modal, local) = (Modal::start().await, tree(&[]));
    let files = modal.sandbox().await.files();
    let count = || local.path().read_dir().unwrap().count();
    tokio::select! {
        result = files.download("/dev/zero", local.path().join("new/zero")) => panic!("{result:?}"),
        () = eventually(async || count() > 0) => {}
    }
    assert_eq!(count(), 0);
}

#[tokio::test]
async fn of_many_writes_that_expect_the_same_contents_one_wins() {
    let modal = Modal::start().await;
    let files = modal.sandbox().await.files();
    files.write("/a", "long and old").await.unwrap();
    let write = |index: usize| files.write_in_place_if("/a", index.to_string(), b"long and old");
    let written = try_join_all((0..8).map(write)).await.unwrap();
    let winners: Vec<_> = (0..8).filter(|&index| written[index]).map(|it| it.to_string()).collect();
    assert_eq!(winners, [files.read_to_string("/a").await.unwrap()]);
    assert!(!files.write_in_place_if("/absent", "new", b"").await.unwrap());
}

#[tokio::test]
async fn a_python_source_that_is_rewritten_at_once_gets_a_later_second() {
    let modal = Modal::start().await;
    let (files, mut last) = (modal.sandbox().await.files(), 0);
    for text in ["3 - 2", "3 + 2", "3 * 2"] {
        files.write_in_place("/a.py", text).await.unwrap();
        let modified = files.stat("/a.py").await.unwrap().modified;
        let second = modified.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
        assert!(second > std::mem::replace(&mut last, second));
    }
}

#[tokio::test]
async fn nothing_waits_on_a_fifo() {
    let modal = Modal::start().await;
    let (sandbox, local) = (modal.sandbox().await, tree(&[]));
    sh(&sandbox, "mkfifo /pipe").await;
    let text = refused!(sandbox.files().write_in_place("/pipe", "x").await, Error::File { .. });
    assert!(text.contains("not a regular file"), "{text}");

    let pipe = local.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o644.into()).unwrap();
    refused!(sandbox.files().upload(&pipe, "/a").await, Error::Io { .. });
    assert_eq!(Packer::new(local.path(), Vec::new()).unwrap().add("pipe").unwrap(), None);
}

#[tokio::test]
async fn the_packer_follows_no_link() {
    let (root, outside) = (tree(&[("dir/f", "ours")]), tree(&[("f", "secret")]));
    let target = outside.path().join(format!("{}f", ".//".repeat(40)));
    symlink(&target, root.path().join("file")).unwrap();
    symlink(outside.path(), root.path().join("parent")).unwrap();

    let (mut packer, mut seen) = (Packer::new(root.path(), Vec::new()).unwrap(), Vec::new());
    let packed = packer.add_observed("./dir/f", |bytes| seen.extend_from_slice(bytes));
    assert_eq!((packed.unwrap().unwrap().size, &*seen), (4, &b"ours"[..]));
    assert_eq!(packer.add("file").unwrap().unwrap().kind, FileKind::Symlink);
    for absent in ["parent/f", "dir/f/g", "gone"] {
        assert_eq!(packer.add(absent).unwrap(), None, "{absent}");
    }
    assert_eq!(packer.add("../f").unwrap_err().kind(), ErrorKind::InvalidInput);
    let archive = packer.finish().unwrap();

    let modal = Modal::start().await;
    let unpack = modal.sandbox().await.helper_script("tar -xf - && cat dir/f && readlink file");
    let text = unpack.input(archive).output().await.unwrap().stdout.to_string();
    assert_eq!(text, format!("ours{}\n", target.display()));
}
