//! Volumes.

use std::time::Duration;

use modal_fake_server::FakeModal;
use modal_proto::{api, router};

use crate::wire::{Reply, Sandbox, Wire, http, message, real, refusal, start, words};

pub async fn volume(wire: &Wire) -> String {
    let request = message!(api::VolumeGetOrCreateRequest { object_creation_type: 5 });
    wire.call::<api::VolumeGetOrCreateResponse>("VolumeGetOrCreate", request)
        .await
        .unwrap()
        .volume_id
}

pub async fn mounting(wire: &Wire, id: &str, sub_path: &str, read_only: bool) -> Sandbox {
    let mount = message!(api::VolumeMount {
        volume_id: id,
        mount_path: "/v",
        sub_path: sub_path.to_owned(),
        read_only: read_only,
        allow_background_commits: true
    });
    wire.sandbox_with(|it| it.volume_mounts = vec![mount]).await
}

async fn reload(sandbox: &Sandbox) {
    let request = message!(router::TaskReloadVolumesRequest { task_id: &sandbox.task_id });
    sandbox.router.call::<()>("TaskReloadVolumes", request).await.unwrap();
}

pub async fn download(wire: &Wire, id: &str, path: &str) -> Reply<String> {
    let request = message!(api::VolumeGetFile2Request { volume_id: id, path: path });
    Ok(http(
        "GET",
        &wire.call::<api::VolumeGetFile2Response>("VolumeGetFile2", request).await?.get_urls[0],
        "",
    )
    .await
    .1)
}

async fn with_stopped_clock() -> (FakeModal, Wire) {
    start(FakeModal::builder().manual_clock()).await
}

async fn commit_in_background(fake: &FakeModal) {
    fake.advance_clock(Duration::from_secs(5)).await;
}

/// Every path that has been committed, and then the content of every file.
async fn committed(wire: &Wire, id: &str) -> String {
    let list =
        "cd /v; find . -mindepth 1 -printf '%P\\n' | sort; find . -type f | sort | xargs -r cat";
    mounting(wire, id, "", true).await.sh(list).await.trim_end().replace('\n', " ")
}

#[tokio::test]
async fn a_change_shows_once_the_writer_and_then_the_reader_reload() {
    let (_fake, wire) = with_stopped_clock().await;
    let id = volume(&wire).await;
    let (writer, reader) =
        (mounting(&wire, &id, "", false).await, mounting(&wire, &id, "", true).await);
    writer.sh("mkdir /v/d; echo 1 > /v/d/kept; touch /v/gone").await;
    reload(&writer).await;
    assert_eq!(reader.sh("ls /v").await, "");
    reload(&reader).await;
    writer.sh("echo 2 >> /v/d/kept; rm /v/gone").await;
    writer.terminate().await;

    assert_eq!(reader.sh("ls /v; cat /v/d/kept").await, "d\ngone\n1\n");
    assert!(reader.attempt("touch /v/new").await.1.contains("Read-only file system"));
    assert_eq!(mounting(&wire, &id, "d", true).await.sh("cat /v/kept").await, "1\n2\n");
    assert!(download(&wire, &id, "gone").await.is_err());
}

#[tokio::test]
async fn no_link_in_a_volume_leads_to_the_host() {
    let (_fake, wire) = real().await;
    let (id, outside) = (volume(&wire).await, tempfile::tempdir().unwrap());
    std::fs::write(outside.path().join("secret"), "host").unwrap();
    let writer = mounting(&wire, &id, "", false).await;
    writer
        .sh(&format!(
            "cd /v; echo own > own; ln -s {0} out; ln -s {0}/secret file",
            outside.path().display()
        ))
        .await;
    writer.terminate().await;

    assert_eq!(download(&wire, &id, "/own").await.unwrap(), "own\n");
    for path in ["out/secret", "file", "../ca.pem"] {
        assert!(download(&wire, &id, path).await.is_err(), "{path}");
    }
    let through_link = mounting(&wire, &id, "out", false).await.wait(0.0).await.unwrap();
    assert!(through_link.exception.contains("not a directory"), "{through_link:?}");
}

#[tokio::test]
async fn a_reload_is_refused_while_a_file_is_open_and_loses_nothing() {
    let (_fake, wire) = real().await;
    let id = volume(&wire).await;
    let sandbox = mounting(&wire, &id, "", false).await;
    let writer = sandbox.exec(&["sh", "-c", "exec 3>/v/log; touch /opened; cat >&3"]).await;
    sandbox.sh("until test -e /opened; do sleep 0.01; done").await;
    let request = message!(router::TaskReloadVolumesRequest { task_id: &sandbox.task_id });
    assert!(sandbox.router.call::<()>("TaskReloadVolumes", request).await.is_err());

    sandbox.write(&writer, 0, "late", true).await.unwrap();
    sandbox.exit("TaskExecWait", &writer).await.unwrap();
    reload(&sandbox).await;
    assert_eq!(download(&wire, &id, "log").await.unwrap(), "late");
}

#[tokio::test]
async fn any_user_sees_writes_committed_while_their_sandbox_runs_on() {
    let (fake, wire) = with_stopped_clock().await;
    let id = volume(&wire).await;
    let writer = mounting(&wire, &id, "", false).await;
    writer.sh("cd /v; mkdir d; echo 1 > d/log; touch brief").await;
    commit_in_background(&fake).await;
    assert_eq!(committed(&wire, &id).await, "brief d d/log 1");

    writer.sh("cd /v; echo 2 > d/log; rm brief").await;
    assert_eq!(download(&wire, &id, "d/log").await.unwrap(), "1\n");
    commit_in_background(&fake).await;
    assert_eq!(committed(&wire, &id).await, "d d/log 2");

    writer.sh("rm -r /v/d").await;
    fake.advance_clock(Duration::from_secs(3000)).await;
    assert_eq!(committed(&wire, &id).await, "");
}

#[tokio::test]
async fn any_user_keeps_the_files_of_two_sandboxes_that_make_one_directory() {
    let (_fake, wire) = with_stopped_clock().await;
    for way in [
        "mkdir new; touch new/$1; rm -r results; mv new results",
        "rm -r results; mkdir results; touch results/$1",
    ] {
        let id = volume(&wire).await;
        let earlier = mounting(&wire, &id, "", false).await;
        earlier.sh("mkdir /v/results; touch /v/results/old").await;
        earlier.terminate().await;
        let mut writers = Vec::new();
        for _ in 0..3 {
            writers.push(mounting(&wire, &id, "", false).await);
        }
        for (writer, script) in writers.iter().zip([way, way, "rm -r results"]) {
            writer.sh(&format!("cd /v; set -- {}; {script}", writer.id)).await;
            writer.terminate().await;
        }
        let listing = committed(&wire, &id).await;
        let has_both = listing.contains(&writers[0].id) && listing.contains(&writers[1].id);
        assert!(has_both && !listing.contains("results/old"), "{way}: {listing}");
    }
}

#[tokio::test]
async fn a_later_commit_does_not_undo_what_others_have_done_since_an_earlier_one() {
    let (fake, wire) = with_stopped_clock().await;
    let id = volume(&wire).await;
    let first = mounting(&wire, &id, "", false).await;
    first.sh("touch /v/back").await;
    reload(&first).await;
    first.sh("cd /v; rm back; echo first > changed; touch removed").await;
    commit_in_background(&fake).await;

    let second = mounting(&wire, &id, "", false).await;
    second.sh("cd /v; touch back; echo second > changed; rm removed").await;
    second.terminate().await;
    commit_in_background(&fake).await;
    first.terminate().await;
    assert_eq!(committed(&wire, &id).await, "back changed second");
}

#[tokio::test]
async fn a_commit_follows_no_link_that_another_sandbox_has_put_in_a_directorys_place() {
    let (fake, wire) = with_stopped_clock().await;
    let (id, outside) = (volume(&wire).await, tempfile::tempdir().unwrap());
    std::fs::write(outside.path().join("old"), "host").unwrap();
    let first = mounting(&wire, &id, "", false).await;
    first.sh("cd /v; mkdir a b; touch b/old").await;
    commit_in_background(&fake).await;
    let second = mounting(&wire, &id, "", false).await;
    second
        .sh(&format!("cd /v; rm -r a b; ln -s {0} a; ln -s {0} b", outside.path().display()))
        .await;
    second.terminate().await;

    first.sh("cd /v; touch a/new; rm b/old").await;
    first.terminate().await;
    assert_eq!(committed(&wire, &id).await, "a a/new b");
    assert!(outside.path().join("old").exists() && !outside.path().join("new").exists());
}

#[tokio::test]
async fn any_user_reaches_a_volumes_files_whatever_their_owner_and_mode() {
    let (_fake, wire) = with_stopped_clock().await;
    let id = volume(&wire).await;
    let writer = mounting(&wire, &id, "", false).await;
    writer.sh("cd /v; mkdir db; echo 1 > db/f; touch db/gone; chown -R 7 .; chmod -R 0 .").await;
    writer.terminate().await;

    assert_eq!(download(&wire, &id, "db/f").await.unwrap(), "1\n");
    assert_eq!(refusal(download(&wire, &id, "db/none").await).0, tonic::Code::NotFound);
    let copy = message!(api::VolumeCopyFilesRequest {
        volume_id: &id,
        src_paths: words(&["db/f"]),
        dst_path: "db/copy"
    });
    wire.call::<()>("VolumeCopyFiles", copy).await.unwrap();
    let remove = message!(api::VolumeRemoveFileRequest { volume_id: &id, path: "db/gone" });
    wire.call::<()>("VolumeRemoveFile", remove).await.unwrap();
    let put = message!(api::VolumePutFiles2Request {
        volume_id: &id,
        files: vec![message!(api::volume_put_files2_request::File { path: "db/new" })],
        disallow_overwrite_existing_files: true
    });
    wire.call::<()>("VolumePutFiles2", put.clone()).await.unwrap();
    let again = wire.call::<()>("VolumePutFiles2", put).await;
    assert_eq!(refusal(again).0, tonic::Code::AlreadyExists);
    mounting(&wire, &id, "db/sub", false).await.sh("true").await;

    let list = message!(api::VolumeListFilesRequest { volume_id: &id, path: "/", recursive: true });
    let list: api::VolumeListFilesResponse = wire.call("VolumeListFiles", list).await.unwrap();
    let paths: Vec<_> = list.entries.iter().map(|entry| &entry.path).collect();
    assert_eq!(paths, ["db", "db/copy", "db/f", "db/new", "db/sub"]);
}
