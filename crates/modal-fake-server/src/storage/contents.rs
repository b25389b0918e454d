//! Uploaded files, by the SHA-256 of their content.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use md5::Md5;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::store::{Directory, OnDemand, Store};

#[derive(Debug)]
pub(crate) struct Contents {
    store: Arc<Store>,
    directory: OnDemand<Directory>,
}

/// A file on its way in.
pub(super) struct Upload {
    file: NamedTempFile,
    sha256: Sha256,
    md5: Md5,
    pub length: u64,
}

impl Contents {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, directory: OnDemand::default() }
    }

    pub fn clear(&self) {
        self.directory.clear();
    }

    /// `None` unless it is stored.
    pub fn path(&self, sha256_hex: &str) -> Option<PathBuf> {
        let path = self.directory().ok()?.path.join(hex::encode(hex::decode(sha256_hex).ok()?));
        path.is_file().then_some(path)
    }

    pub fn require(&self, sha256_hex: &str, name: &str) -> io::Result<PathBuf> {
        let missing = || io::Error::other(format!("the content of {name} has not been uploaded"));
        self.path(sha256_hex).ok_or_else(missing)
    }

    /// Returns the content's hash, in hex.
    pub fn put(&self, content: &[u8]) -> io::Result<String> {
        let mut upload = self.begin()?;
        upload.write(content)?;
        self.keep(upload)
    }

    pub(super) fn begin(&self) -> io::Result<Upload> {
        let file = NamedTempFile::new_in(&self.directory()?.path)?;
        Ok(Upload { file, sha256: Sha256::new(), md5: Md5::new(), length: 0 })
    }

    pub(super) fn keep(&self, upload: Upload) -> io::Result<String> {
        let hash = hex::encode(upload.sha256.finalize());
        upload.file.persist(self.directory()?.path.join(&hash))?;
        Ok(hash)
    }

    fn directory(&self) -> io::Result<Arc<Directory>> {
        self.directory.get_or_make(|| self.store.directory())
    }
}

impl Upload {
    pub fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.sha256.update(data);
        self.md5.update(data);
        self.length += data.len() as u64;
        self.file.write_all(data)
    }

    pub fn md5_hex(&self) -> String {
        hex::encode(self.md5.clone().finalize())
    }
}
