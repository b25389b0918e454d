//! A set of uploaded files, for a build's context or a sandbox.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use modal_proto::api::MountFile;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::{Contents, blocking};
use crate::store::{DEFAULT_MODE, Directory, Store, make_directories, relative};

#[derive(Debug)]
pub(crate) struct Mount {
    /// A hash of its files, in hex.
    pub checksum: String,
    files: Arc<[MountedFile]>,
    laid_out: OnceCell<Arc<Directory>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct MountedFile {
    name: PathBuf,
    content: PathBuf,
    mode: u32,
}

impl Mount {
    /// A mount of these files and of those of `base`.
    pub fn new(contents: &Contents, files: &[MountFile], base: Option<&Self>) -> io::Result<Self> {
        let entry = |file: &MountFile| {
            let content = contents.require(&file.sha256_hex, &file.filename)?;
            Ok(MountedFile {
                name: relative(&file.filename)?,
                content,
                mode: file.mode.unwrap_or(DEFAULT_MODE),
            })
        };
        let mut files = files.iter().map(entry).collect::<io::Result<Vec<_>>>()?;
        files.extend(base.iter().flat_map(|base| base.files.iter().cloned()));
        files.sort();
        let described: Vec<_> =
            files.iter().map(|it| (&it.name, it.content.file_name(), it.mode)).collect();
        let checksum = hex::encode(Sha256::digest(format!("{described:?}")));
        Ok(Self { checksum, files: files.into(), laid_out: OnceCell::new() })
    }

    /// Its files under their names. They last as long as the mount.
    pub async fn directory(&self, store: &Store) -> io::Result<&Arc<Directory>> {
        let lay_out = async || {
            let (directory, files) = (store.directory()?, self.files.clone());
            blocking(move || {
                files.iter().try_for_each(|it| it.write(&directory.path)).map(|()| directory)
            })
            .await
        };
        self.laid_out.get_or_try_init(lay_out).await
    }
}

impl MountedFile {
    fn write(&self, root: &Path) -> io::Result<()> {
        let path = root.join(&self.name);
        path.parent().map_or(Ok(()), make_directories)?;
        fs::copy(&self.content, &path)?;
        fs::set_permissions(path, Permissions::from_mode(self.mode & 0o777))
    }
}
