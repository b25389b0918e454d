//! Runs Modal's file helper in a guest, for the operations that name a path and no open file.
//!
//! - The requests, replies and error kinds are those of Modal's helper, which reads at most 5 GiB
//!   (SDK, Tests).
//! - A native write replaces a link with a plain file of mode 0644 (Users).

use std::io::{self, ErrorKind};

use futures_util::{Stream, stream};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
};

use super::{FILE_TOOL, Guest};
use crate::{
    executor::Process,
    runner::{Launch, Output},
};

impl Guest {
    /// The names in a directory.
    pub async fn list_directory(&self, path: &str) -> io::Result<Vec<Value>> {
        let listing = self.run_file_tool(json!({"ListFiles": {"path": path}})).await?;
        let entries: Vec<Value> = serde_json::from_slice(&listing)?;
        Ok(entries.iter().map(|entry| entry["name"].clone()).collect())
    }

    pub async fn make_directory(&self, path: &str, parents: bool) -> io::Result<()> {
        let request = json!({"MakeDirectory": {"path": path, "parents": parents}});
        self.run_file_tool(request).await.map(drop)
    }

    pub async fn remove(&self, path: &str, recursive: bool) -> io::Result<()> {
        self.run_file_tool(json!({"Remove": {"path": path, "recursive": recursive}}))
            .await
            .map(drop)
    }

    /// The helper's events for a path. Dropping them closes its stdin, which ends it.
    pub async fn watch(
        &self,
        path: &str,
        recursive: bool,
        timeout_secs: Option<u64>,
    ) -> io::Result<impl Stream<Item = io::Result<Value>> + use<>> {
        let request =
            json!({"Watch": {"path": path, "recursive": recursive, "timeout_secs": timeout_secs}});
        let Process { stdin, stdout, stderr, .. } = self.start_file_tool(request).await?;
        let start = (BufReader::new(stdout).lines(), stdin, stderr);
        Ok(stream::try_unfold(start, async |(mut lines, stdin, stderr)| {
            let Some(line) = lines.next_line().await? else {
                return check_stderr(stderr).await.map(|()| None);
            };
            Ok(Some((serde_json::from_str(&line)?, (lines, stdin, stderr))))
        }))
    }

    async fn run_file_tool(&self, request: Value) -> io::Result<Vec<u8>> {
        let (mut process, mut output) = (self.start_file_tool(request).await?, Vec::new());
        process.stdout.read_to_end(&mut output).await?;
        check_stderr(process.stderr).await.map(|()| output)
    }

    async fn start_file_tool(&self, request: Value) -> io::Result<Process> {
        let launch = Launch { stdout: Output::Stdout, stderr: Output::Stderr, ..Launch::default() };
        let command = self.spawn(vec![FILE_TOOL.into(), request.to_string()], launch);
        self.container().await.map_err(io::Error::other)?.spawn(command, None).await
    }
}

/// Turns the helper's report into an error. It writes to stderr only when it fails.
async fn check_stderr(stderr: Option<pipe::Receiver>) -> io::Result<()> {
    let mut text = String::new();
    if let Some(mut stderr) = stderr {
        stderr.read_to_string(&mut text).await?;
    }
    if text.is_empty() {
        return Ok(());
    }
    let report: Value = serde_json::from_str(&text).unwrap_or_default();
    let kind = match report["error_kind"].as_str().unwrap_or_default() {
        "NotFound" => ErrorKind::NotFound,
        "PermissionDenied" => ErrorKind::PermissionDenied,
        "PathAlreadyExists" => ErrorKind::AlreadyExists,
        "NotDirectory" | "IsFile" => ErrorKind::NotADirectory,
        "IsDirectory" => ErrorKind::IsADirectory,
        _ => ErrorKind::Other,
    };
    Err(io::Error::new(kind, report["message"].as_str().unwrap_or(&text)))
}
