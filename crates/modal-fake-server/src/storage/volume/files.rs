//! Access to a volume's committed files from outside any sandbox.

use std::{fs::File, io};

use modal_proto::api::{FileEntry, file_entry::FileType};
use rustix::fs::FileType as Kind;

use super::Volume;
use crate::{
    executor::volume_files::{Action, Entry, NewFile, Outcome},
    storage::blocking,
};

impl Volume {
    /// Lists a directory. A file lists as itself.
    pub async fn list(&self, path: String, recursive: bool) -> io::Result<Vec<FileEntry>> {
        let (entries, _) = self.run(Action::List { path, recursive }).await?;
        Ok(entries.into_iter().map(describe).collect())
    }

    pub async fn open(&self, path: String) -> io::Result<File> {
        let (_, mut files) = self.run(Action::Open { path }).await?;
        Ok(files.pop().ok_or(io::ErrorKind::InvalidData)?.into())
    }

    pub async fn put(&self, files: Vec<NewFile>, may_overwrite: bool) -> io::Result<()> {
        self.run(Action::Put { files, may_overwrite }).await.map(drop)
    }

    pub async fn remove(&self, path: String, recursive: bool) -> io::Result<()> {
        self.run(Action::Remove { path, recursive }).await.map(drop)
    }

    /// Copies files within the volume, as `cp` does.
    pub async fn copy(
        &self,
        sources: Vec<String>,
        destination: String,
        recursive: bool,
    ) -> io::Result<()> {
        self.run(Action::Copy { sources, destination, recursive }).await.map(drop)
    }

    /// Holds the lock until the work is done, even if the caller has left.
    async fn run(&self, action: Action) -> io::Result<Outcome> {
        let root = self.root.clone().lock_owned().await;
        let Some(executor) = self.executor.get().cloned() else {
            return blocking(move || action.run(&root.path)).await;
        };
        tokio::spawn(async move { executor.in_volume(root.path.clone(), action).await }).await?
    }
}

fn describe(Entry { path, mode, mtime, size }: Entry) -> FileEntry {
    let kind = match Kind::from_raw_mode(mode as _) {
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::Fifo,
        Kind::Socket => FileType::Socket,
        _ => FileType::File,
    };
    FileEntry { path, r#type: kind.into(), mtime: mtime.try_into().unwrap_or_default(), size }
}
