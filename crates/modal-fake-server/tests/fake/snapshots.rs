//! Snapshots, and the disk that they and volumes take.

use std::{os::unix::fs::MetadataExt, path::Path, time::Duration};

use modal_fake_server::FakeModal;
use modal_proto::{
    api::{self, mount_put_file_request::DataOneof, sandbox_get_exit_snapshot_response::Outcome},
    router,
};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::{
    volumes::{download, mounting, volume},
    wire::{Sandbox, Wire, eventually, message, real},
};

const MEGABYTE: u64 = 1_000_000;

async fn snapshot(sandbox: &Sandbox) -> String {
    let request = message!(router::TaskSnapshotFilesystemRequest { task_id: &sandbox.task_id });
    let reply = sandbox.router.call("TaskSnapshotFilesystem", request).await;
    reply.map(|it: router::TaskSnapshotFilesystemResponse| it.image_id).unwrap()
}

async fn restored(wire: &Wire, image_id: String) -> Sandbox {
    wire.sandbox_with(|it| it.image_id = image_id).await
}

async fn upload(wire: &Wire, filename: &str, content: Vec<u8>) -> api::MountFile {
    let hash = hex::encode(Sha256::digest(&content));
    let data = DataOneof::Data(content.into());
    let request = message!(api::MountPutFileRequest { sha256_hex: &hash, data_oneof: data });
    wire.call::<()>("MountPutFile", request).await.unwrap();
    message!(api::MountFile { filename: filename, sha256_hex: hash })
}

/// The space that the server's files take. A file with several names counts for each.
fn disk_use(fake: &FakeModal) -> u64 {
    let config_file = &fake.vars()["MODAL_CONFIG_PATH"];
    let entries = WalkDir::new(Path::new(config_file).parent().unwrap()).into_iter().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|it| it.is_file());
    files.map(|file| file.blocks() * 512).sum()
}

#[tokio::test]
async fn any_user_finds_local_files_in_a_snapshot_taken_before_any_command() {
    let (_fake, wire) = real().await;
    let files = vec![upload(&wire, "/app/local", "mine\n".into()).await];
    let request = message!(api::MountGetOrCreateRequest { object_creation_type: 5, files: files });
    let mount: api::MountGetOrCreateResponse =
        wire.call("MountGetOrCreate", request).await.unwrap();
    let with_files = |has_exit_snapshot| {
        let (mount_ids, option) = (vec![mount.mount_id.clone()], "enable_exit_snapshot".into());
        wire.sandbox_with(move |it| {
            (it.mount_ids, it.experimental_options) =
                (mount_ids, [(option, has_exit_snapshot)].into());
        })
    };
    let taken = snapshot(&with_files(false).await).await;

    let ended = with_files(true).await;
    ended.terminate().await;
    let request = message!(api::SandboxGetExitSnapshotRequest { sandbox_id: &ended.id });
    let reply: api::SandboxGetExitSnapshotResponse =
        wire.call("SandboxGetExitSnapshotV2", request).await.unwrap();
    let Some(Outcome::Success(at_exit)) = reply.outcome else { panic!("{reply:?}") };
    for image_id in [taken, at_exit.image_id] {
        assert_eq!(restored(&wire, image_id).await.sh("cat /app/local").await, "mine\n");
    }
}

#[tokio::test]
async fn any_user_can_chain_three_hundred_snapshots() {
    let (_fake, wire) = real().await;
    let mut image_id = wire.image_id.clone();
    for number in 1..=300 {
        let sandbox = restored(&wire, image_id).await;
        let step = match number {
            1 => {
                "mkdir -p /t/emptied /t/replaced /t/kept; cd /t; touch gone emptied/a replaced/a kept/a"
            }
            70 => {
                "cd /t; rm -r gone emptied replaced /usr/bin/yes; mkdir brief; touch replaced brief/a"
            }
            80 => {
                "cd /t; rm replaced brief/a; mkdir emptied replaced; touch kept/b; chmod 700 kept"
            }
            _ => "true",
        };
        sandbox.sh(&format!("{step}; echo {number} > /number")).await;
        image_id = snapshot(&sandbox).await;
        sandbox.terminate().await;
    }
    let look = "cat /number; test ! -e /usr/bin/yes && cd /t && stat -c %a kept && find * | sort";
    let seen = restored(&wire, image_id).await.sh(look).await.replace('\n', " ");
    assert_eq!(seen, "300 700 brief emptied kept kept/a kept/b replaced ");
}

#[tokio::test]
async fn any_user_pays_no_disk_for_the_holes_of_a_sparse_file() {
    let (fake, wire) = real().await;
    let id = volume(&wire).await;
    let sandbox = mounting(&wire, &id, "", false).await;
    let make = "for f in /sparse /v/sparse; do truncate -s 300M $f; echo mid >> $f; truncate -s 600M $f; done";
    sandbox.sh(make).await;
    let image_id = snapshot(&sandbox).await;
    fake.advance_clock(Duration::from_secs(5)).await;
    let copy = message!(api::VolumeCopyFilesRequest {
        volume_id: &id,
        src_paths: vec!["sparse".to_owned()],
        dst_path: "copy"
    });
    wire.call::<()>("VolumeCopyFiles", copy).await.unwrap();
    assert!(disk_use(&fake) < 10 * MEGABYTE, "{}", disk_use(&fake));

    let read = |path| format!("stat -c %s {path}; dd if={path} bs=4 skip=75M count=1 status=none");
    assert_eq!(restored(&wire, image_id).await.sh(&read("/sparse")).await, "629145600\nmid\n");
    assert_eq!(mounting(&wire, &id, "", true).await.sh(&read("/v/copy")).await, "629145600\nmid\n");
}

#[tokio::test]
async fn any_user_gets_back_the_disk_of_a_deleted_volume_and_an_expired_snapshot() {
    let (fake, wire) = real().await;
    let (id, other) = (volume(&wire).await, volume(&wire).await);
    let put = async |id: &str, file| {
        let request = message!(api::VolumePutFilesRequest { volume_id: id, files: vec![file] });
        wire.call::<()>("VolumePutFiles", request).await.unwrap();
    };
    put(&id, upload(&wire, "large", vec![b'a'; 3 * MEGABYTE as usize]).await).await;
    put(&id, upload(&wire, "shared", "both".into()).await).await;
    let on_its_way = upload(&wire, "shared", "both".into()).await;
    let sandbox = mounting(&wire, &id, "", false).await;
    sandbox.sh("cp /v/large /v/copy; cp /v/large /in-the-snapshot").await;
    snapshot(&sandbox).await;
    sandbox.terminate().await;
    assert!(disk_use(&fake) > 9 * MEGABYTE);

    let request = message!(api::VolumeDeleteRequest { volume_id: id });
    wire.call::<()>("VolumeDelete", request).await.unwrap();
    fake.advance_clock(Duration::from_secs(31 * 86_400)).await;
    eventually(async || disk_use(&fake) < 2 * MEGABYTE).await;
    put(&other, on_its_way).await;
    assert_eq!(download(&wire, &other, "shared").await.unwrap(), "both");
}

#[tokio::test]
async fn any_user_keeps_extended_attributes_in_a_snapshot() {
    let (fake, wire) = real().await;
    let sandbox = wire.sandbox().await;
    sandbox.sh("touch /marked").await;
    let config_file = &fake.vars()["MODAL_CONFIG_PATH"];
    // No tool for attributes need be installed, so the test reaches the files from outside.
    let copies = || {
        let entries = WalkDir::new(Path::new(config_file).parent().unwrap()).into_iter().flatten();
        Vec::from_iter(entries.filter(|it| it.file_name() == "marked").map(|it| it.into_path()))
    };
    setxattr(&copies()[0], "user.mark", b"kept", XattrFlags::empty()).unwrap();
    snapshot(&sandbox).await;
    assert_eq!(copies().len(), 2);
    for copy in copies() {
        let mut value = [0; 4];
        getxattr(copy, "user.mark", &mut value).unwrap();
        assert_eq!(&value, b"kept");
    }
}
