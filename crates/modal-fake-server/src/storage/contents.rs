//! Uploaded files, by the SHA-256 of their content.
//!
//! A file is removed once the last volume that it went into is deleted, unless a mount has it or a
//! client has been told that it is here and has yet to use it.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use md5::Md5;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::store::{Directory, OnDemand, Store};

#[derive(Debug)]
pub(crate) struct Contents {
    store: Arc<Store>,
    files: OnDemand<StoredFiles>,
}

#[derive(Debug)]
struct StoredFiles {
    directory: Arc<Directory>,
    uses: Mutex<HashMap<PathBuf, Uses>>,
}

#[derive(Debug, Default, PartialEq)]
struct Uses {
    /// How often a client has been told that the file is here, and has not used it since.
    promises: u64,
    holders: u64,
}

/// A stored file, which stays for at least as long as this is held.
#[derive(Debug)]
pub(crate) struct Content {
    files: Arc<StoredFiles>,
    pub path: PathBuf,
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
        Self { store, files: OnDemand::default() }
    }

    pub fn clear(&self) {
        self.files.clear();
    }

    pub fn has(&self, sha256_hex: &str) -> bool {
        self.with_uses(sha256_hex, |_| ()).is_some()
    }

    /// Whether it is stored. If so, it stays until it has been used.
    pub fn promise(&self, sha256_hex: &str) -> bool {
        self.with_uses(sha256_hex, |uses| uses.promises += 1).is_some()
    }

    /// Uses a stored file, for the file called `name`.
    pub fn hold(&self, sha256_hex: &str, name: &str) -> io::Result<Content> {
        let (files, path) = self.add_holder(sha256_hex, name)?;
        Ok(Content { files, path })
    }

    /// Like [`Self::hold`], for as long as the server runs.
    pub fn require(&self, sha256_hex: &str, name: &str) -> io::Result<PathBuf> {
        Ok(self.add_holder(sha256_hex, name)?.1)
    }

    /// Stores a file, and returns its hash in hex.
    pub fn put(&self, content: &[u8]) -> io::Result<String> {
        let mut upload = self.begin()?;
        upload.write(content)?;
        self.keep(upload)
    }

    pub(super) fn begin(&self) -> io::Result<Upload> {
        let file = NamedTempFile::new_in(&self.files()?.directory.path)?;
        Ok(Upload { file, sha256: Sha256::new(), md5: Md5::new(), length: 0 })
    }

    pub(super) fn keep(&self, upload: Upload) -> io::Result<String> {
        let (hash, files) = (hex::encode(upload.sha256.finalize()), self.files()?);
        let (path, mut uses) = (files.directory.path.join(&hash), files.uses.lock());
        upload.file.persist(&path)?;
        uses.entry(path).or_default().promises += 1;
        Ok(hash)
    }

    fn add_holder(&self, sha256_hex: &str, name: &str) -> io::Result<(Arc<StoredFiles>, PathBuf)> {
        let add = |uses: &mut Uses| {
            uses.promises = uses.promises.saturating_sub(1);
            uses.holders += 1;
        };
        let missing = || io::Error::other(format!("the content of {name} has not been uploaded"));
        self.with_uses(sha256_hex, add).ok_or_else(missing)
    }

    /// Changes a file's uses and returns where it is, if it is stored.
    fn with_uses(
        &self,
        sha256_hex: &str,
        change: impl FnOnce(&mut Uses),
    ) -> Option<(Arc<StoredFiles>, PathBuf)> {
        let files = self.files().ok()?;
        let path = files.directory.path.join(sha256_hex.to_ascii_lowercase());
        change(files.uses.lock().get_mut(&path)?);
        Some((files, path))
    }

    fn files(&self) -> io::Result<Arc<StoredFiles>> {
        let make = || {
            Ok(StoredFiles { directory: self.store.directory()?, uses: Mutex::default() }.into())
        };
        self.files.get_or_make(make)
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        let mut all = self.files.uses.lock();
        let Some(uses) = all.get_mut(&self.path) else { return };
        uses.holders -= 1;
        if *uses == Uses::default() {
            all.remove(&self.path);
            let _ = fs::remove_file(&self.path);
        }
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
