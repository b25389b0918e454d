//! Images made from a running sandbox, and images mounted into one.

use std::{fmt, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use modal_proto::router::{
    TaskMountDirectoryRequest, TaskSnapshotDirectoryRequest, TaskSnapshotFilesystemRequest,
    TaskUnmountDirectoryRequest,
};

use crate::{Container, Error, Image, Operation, Result, check, error::required, transport::rpc};

/// The defaults of Modal's SDKs.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(55);
const DEFAULT_TTL: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const NO_EXPIRY: i64 = -1;

/// A snapshot to be taken. Made by [`Container::snapshot`]; await it to get an [`Image`].
///
/// The sandbox runs on, and the image outlives it. Processes and volumes are not part of it.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |app: modal_client::App, sandbox: modal_client::Sandbox, _| {
/// use modal_client::{Lifetime, SandboxOptions};
///
/// sandbox.files().write("/work/state", "1").await?;
/// let whole = sandbox.snapshot().await?;
/// let part = sandbox.snapshot().directory("/work").await?;
///
/// let copy = app.create_sandbox(Lifetime::from_mins(5)?, SandboxOptions::new().image(whole)).await?;
/// copy.mount_image("/again", &part).await?;
/// assert_eq!(copy.script("cat /work/state /again/state").output().await?.stdout, "11");
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use = "no snapshot is taken until this is awaited"]
pub struct Snapshot {
    container: Container,
    directory: Option<String>,
    ttl: Option<Duration>,
    timeout: Duration,
    key: Option<Key>,
}

/// A key that Modal encrypts with and does not keep.
#[derive(Clone)]
struct Key(Bytes);

impl Key {
    fn on_wire(key: Option<Self>) -> Result<Option<Bytes>> {
        match key {
            Some(Self(key)) if !(16..=512).contains(&key.len()) => {
                Err(Error::invalid("key", "it is not from 16 to 512 bytes long"))
            }
            key => Ok(key.map(|Self(key)| key)),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Container {
    /// Describes a snapshot of its files. Awaiting the result takes it.
    pub fn snapshot(&self) -> Snapshot {
        let (ttl, timeout) = (Some(DEFAULT_TTL), DEFAULT_TIMEOUT);
        Snapshot { container: self.clone(), directory: None, ttl, timeout, key: None }
    }

    /// Shows an image's files at `path`. Changes to them last until it is unmounted.
    ///
    /// The image is a snapshot, a built one, or [`Image::from_scratch`] for an empty directory.
    pub async fn mount_image(&self, path: &str, image: &Image) -> Result<()> {
        self.mount(path, image, None).await
    }

    /// Like [`mount_image`](Self::mount_image), for a snapshot that is [encrypted](Snapshot::encrypted).
    pub async fn mount_encrypted_image(&self, path: &str, image: &Image, key: &[u8]) -> Result<()> {
        self.mount(path, image, Some(Key(Bytes::copy_from_slice(key)))).await
    }

    async fn mount(&self, path: &str, image: &Image, key: Option<Key>) -> Result<()> {
        let (path, key) = (check::below_root("path", path)?, Key::on_wire(key)?);
        let image_id = if image.is_scratch() {
            String::new()
        } else {
            image.existing_id(&self.handle.session).await?
        };
        let request = |task_id| TaskMountDirectoryRequest {
            task_id,
            path: path.clone().into(),
            image_id: image_id.clone(),
            container_id: self.container_id.clone(),
            customer_supplied_encryption_key: key.clone(),
        };
        let rpc = rpc!(router.task_mount_directory);
        self.handle.slow_call(Operation::MountImage, DEFAULT_TIMEOUT, rpc, request).await
    }

    /// Undoes [`mount_image`](Self::mount_image), and drops what was changed in the mount.
    pub async fn unmount_image(&self, path: &str) -> Result<()> {
        let path = check::below_root("path", path)?;
        let request = |task_id| TaskUnmountDirectoryRequest {
            task_id,
            path: path.clone().into(),
            container_id: self.container_id.clone(),
        };
        let rpc = rpc!(router.task_unmount_directory);
        self.handle.slow_call(Operation::UnmountImage, DEFAULT_TIMEOUT, rpc, request).await
    }
}

impl Snapshot {
    /// Takes only this directory, which becomes the image's root.
    pub fn directory(self, path: impl Into<String>) -> Self {
        Self { directory: Some(path.into()), ..self }
    }

    /// Encrypts a [directory](Self::directory)'s snapshot with a key of 16 to 512 bytes.
    pub fn encrypted(self, key: &[u8]) -> Self {
        Self { key: Some(Key(Bytes::copy_from_slice(key))), ..self }
    }

    /// Sets how long Modal keeps the image, up to a year. Default: 30 days.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Has Modal keep the image until it is [deleted](crate::Client::delete_image).
    pub fn keep_forever(self) -> Self {
        Self { ttl: None, ..self }
    }

    /// Limits the wait for it. Default: 55 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn take(self) -> Result<Image> {
        let Self {
            container: Container { handle, container_id, .. },
            directory,
            ttl,
            timeout,
            key,
        } = self;
        let key = Key::on_wire(key)?;
        if let Some(ttl) = ttl {
            check::positive("ttl", ttl)?;
        }
        let ttl_seconds = Some(ttl.map_or(NO_EXPIRY, |ttl| check::whole_secs(ttl).into()));
        // The same over all retries, so that they make one image.
        let snapshot_id = uuid::Uuid::new_v4().to_string();
        let image_id = match directory {
            Some(path) => {
                check::absolute("directory", &path)?;
                let request = |task_id| TaskSnapshotDirectoryRequest {
                    task_id,
                    path: path.clone().into(),
                    snapshot_id: snapshot_id.clone(),
                    ttl_seconds,
                    container_id: container_id.clone(),
                    customer_supplied_encryption_key: key.clone(),
                };
                let rpc = rpc!(router.task_snapshot_directory);
                handle.slow_call(Operation::Snapshot, timeout, rpc, request).await?.image_id
            }
            None if key.is_some() => {
                return Err(Error::invalid(
                    "key",
                    "Modal encrypts only the snapshot of a directory",
                ));
            }
            None => {
                let request = |task_id| TaskSnapshotFilesystemRequest {
                    task_id,
                    snapshot_id: snapshot_id.clone(),
                    ttl_seconds,
                    container_id: container_id.clone(),
                };
                let rpc = rpc!(router.task_snapshot_filesystem);
                handle.slow_call(Operation::Snapshot, timeout, rpc, request).await?.image_id
            }
        };
        Ok(Image::built(required(image_id, "image id")?, Vec::new()))
    }
}

impl IntoFuture for Snapshot {
    type Output = Result<Image>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.take().boxed()
    }
}
