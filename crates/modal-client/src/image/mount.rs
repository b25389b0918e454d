//! Uploads the files that Modal does not have yet, and groups them into a mount.

use std::{collections::HashSet, future::ready, io};

use futures_util::{StreamExt, TryStreamExt, stream};
use md5::Md5;
use modal_proto::api::{self, mount_put_file_request::DataOneof};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::{
    blob::{self, Content},
    manifest::{Manifest, ManifestEntry},
};
use crate::{
    Code, Error, Method, Result, RpcError,
    app::AppRef,
    error::required,
    local::UploadBody,
    session::Session,
    transport::{Attempt, ControlCall, Delivery, Retry, Setback, rpc},
};

/// From this size on, a file goes to an object store.
const BLOB_BYTES: u64 = 4 << 20;
/// How many hashes Modal's Python SDK asks about in one call.
const HASHES_PER_CHECK: usize = 64;
const CALLS_AT_ONCE: usize = 64;
/// What all uploads of one mount may hold in memory.
const BYTES_AT_ONCE: usize = 32 << 20;

pub(super) async fn create(app: &AppRef, manifest: &Manifest) -> Result<String> {
    let session = &app.session;
    let mut seen = HashSet::new();
    let distinct: Vec<_> = manifest.0.iter().filter(|entry| seen.insert(entry.sha256)).collect();
    let checks: Vec<_> = distinct.chunks(HASHES_PER_CHECK).map(|it| check(session, it)).collect();
    let replies: Vec<_> =
        stream::iter(checks).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
    let checked_at = replies.iter().filter_map(|reply| reply.checked_at);
    let earliest_checked_at = checked_at.min_by_key(|time| (time.seconds, time.nanos));

    let missing: HashSet<_> = replies.iter().flat_map(|it| &it.missing_sha256_hex_hashes).collect();
    let wanted = distinct.iter().filter(|entry| missing.contains(&hex::encode(entry.sha256)));
    let wanted: Vec<ManifestEntry> = wanted.map(|&entry| entry.clone()).collect();
    let memory = &Semaphore::new(BYTES_AT_ONCE);
    let uploads = stream::iter(wanted).map(|entry| async move {
        let _share = memory.acquire_many(entry.size.min(BLOB_BYTES) as u32).await;
        upload(session, &entry).await
    });
    uploads.buffer_unordered(CALLS_AT_ONCE).try_collect::<()>().await?;

    let file = |entry: &ManifestEntry| api::MountFile {
        filename: entry.remote.clone(),
        sha256_hex: hex::encode(entry.sha256),
        mode: Some(entry.mode),
        size: None,
    };
    let request = api::MountGetOrCreateRequest {
        object_creation_type: api::ObjectCreationType::AnonymousOwnedByApp.into(),
        files: manifest.0.iter().map(file).collect(),
        app_id: app.id().await?,
        earliest_checked_at,
        ..Default::default()
    };
    let call = session.call(rpc!(mount_get_or_create), request);
    required(call.under(session.retry.for_uploads()).send().await?.mount_id, "mount id")
}

async fn check(
    session: &Session,
    entries: &[&ManifestEntry],
) -> Result<api::MountBatchedCheckExistenceResponse> {
    let sha256_hex_hashes = entries.iter().map(|entry| hex::encode(entry.sha256)).collect();
    let request = api::MountBatchedCheckExistenceRequest { sha256_hex_hashes };
    Ok(session.call(rpc!(mount_batched_check_existence), request).send().await?)
}

async fn upload(session: &Session, entry: &ManifestEntry) -> Result<()> {
    let source = UploadBody::open(&entry.local).await?;
    let is_blob = entry.size >= BLOB_BYTES;
    let (mut sha256, mut md5, mut data) = (Sha256::new(), Md5::new(), Vec::new());
    let read = source.clone().chunks(0, entry.size).try_for_each(|chunk| {
        sha256.update(&chunk);
        if is_blob {
            md5.update(&chunk)
        } else {
            data.extend_from_slice(&chunk)
        }
        ready(Ok(()))
    });
    read.await?;
    // Otherwise other bytes would be stored under the hash.
    if sha256.finalize()[..] != entry.sha256 {
        let cause = io::Error::other("it changed during the upload; try again");
        return Err(Error::reading(&entry.local)(cause));
    }
    let content = Content { source, offset: 0, length: entry.size, md5: md5.finalize().into() };
    let data = if is_blob {
        DataOneof::DataBlobId(blob::upload(session, &content, &entry.sha256).await?)
    } else {
        DataOneof::Data(data.into())
    };
    let request =
        api::MountPutFileRequest { sha256_hex: hex::encode(entry.sha256), data_oneof: Some(data) };
    let mut put = PutFile { call: session.call(rpc!(mount_put_file), request), entry };
    let notices = session.transport().notices.clone();
    Ok(Retry::new(session.retry.for_uploads(), notices).run(&mut put).await?)
}

/// A put, which is repeated until Modal says that it has stored the file.
struct PutFile<'a> {
    call: ControlCall<'a, api::MountPutFileRequest, api::MountPutFileResponse>,
    entry: &'a ManifestEntry,
}

impl Attempt for PutFile<'_> {
    type Reply = ();
    type Error = RpcError;

    async fn attempt(&mut self, retry: &mut Retry) -> Result<(), Setback<RpcError>> {
        if self.call.attempt(retry).await?.exists {
            return Ok(());
        }
        // Under the same key, Modal could give the same answer for ever.
        self.call.renew_idempotency_key();
        let message = format!("{} is not stored yet", self.entry.local.display());
        let error = RpcError::new(Method::MountPutFile, Code::Unavailable, message, Delivery::Sent);
        Err(Setback::Failed(error))
    }
}
