//! The tools that change files.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use modal_client::Command;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OwnedMutexGuard;

use super::{
    TIMEOUT, file_path, refuse_utf16,
    replace::{MAX_FILE_BYTES, replace},
    script, succeed,
    text_style::TextStyle,
};
use crate::{
    devbox::{DevBox, Engine},
    mcp::Tool,
};

const STYLE_SAMPLE_BYTES: usize = 64 << 10;
const EDIT_ATTEMPTS: usize = 30;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// The id from create_sandbox.
    sandbox_id: String,
    /// The file. A relative path starts at the box's working directory.
    file_path: String,
    /// All of its new content.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Edit {
    /// The id from create_sandbox.
    sandbox_id: String,
    /// The file. A relative path starts at the box's working directory.
    file_path: String,
    /// The exact text to replace, without the line numbers that read shows.
    #[schemars(length(min = 1))]
    old_string: String,
    /// The text to put in its place.
    new_string: String,
    /// Replace every match. Otherwise there must be exactly one.
    #[serde(default)]
    replace_all: bool,
}

pub fn write_tool() -> Tool {
    let description = "Create or overwrite a file, with its parent directories. An existing file \
        keeps its mode and its links, and any CRLF line ends or byte-order mark that read hid.";
    Tool::new("write", description, write).idempotent().closed_world()
}

pub fn edit_tool() -> Tool {
    let description = "Replace exact text in a file. Write line breaks as \\n: they match CRLF \
        too, and the file keeps its own.";
    Tool::new("edit", description, edit).closed_world()
}

async fn write(engine: Engine, call: Write) -> Result<String> {
    let Write { sandbox_id, file_path: path, mut content } = call;
    ensure!(!path.ends_with('/'), "file_path names a directory; add the file's name");
    let devbox = engine.get(&sandbox_id).await?;
    let (path, lock) = (file_path(&devbox, &path)?, Arc::new(devbox.lock_writes().await));
    let mut added = TextStyle::default();
    // What `read` has hidden must not be lost. Other files are spared the look, which is slow.
    if devbox.may_have_hidden_style(&path) {
        let start = fetch(&devbox, &path, STYLE_SAMPLE_BYTES).output().await?.stdout;
        added = TextStyle::of(&start).apply(&mut content);
    }
    let report = format!("Wrote {} bytes to {path}", content.len());
    let stored = store(&devbox, lock, &path, content.into(), None).await;
    stored.with_context(|| format!("cannot write {path}"))?;
    Ok(if added.is_plain() {
        report
    } else {
        format!("{report}, with {added} as before; use bash to change that")
    })
}

async fn edit(engine: Engine, call: Edit) -> Result<String> {
    ensure!(!call.old_string.is_empty(), "old_string is empty; to create a file, use write");
    ensure!(call.old_string != call.new_string, "old_string and new_string are the same");
    let devbox = engine.get(&call.sandbox_id).await?;
    let path = file_path(&devbox, &call.file_path)?;
    let count =
        apply(&devbox, &path, &call).await.with_context(|| format!("cannot edit {path}"))?;
    Ok(format!("Replaced {count} occurrence{} in {path}", if count == 1 { "" } else { "s" }))
}

async fn apply(devbox: &DevBox, path: &str, edit: &Edit) -> Result<usize> {
    let lock = Arc::new(devbox.lock_writes().await);
    for _ in 0..EDIT_ATTEMPTS {
        let before = succeed(fetch(devbox, path, MAX_FILE_BYTES + 1)).await?.stdout.into_bytes();
        refuse_utf16(&before)?;
        let (after, count) =
            replace(&before, &edit.old_string, &edit.new_string, edit.replace_all)?;
        if store(devbox, lock.clone(), path, after, Some(before)).await? {
            return Ok(count);
        }
    }
    bail!("something else keeps changing it; stop that, and try again")
}

fn fetch(devbox: &DevBox, path: &str, max_bytes: usize) -> Command {
    script(devbox, include_str!("fetch.sh")).args([path, &max_bytes.to_string()])
}

/// Returns false, with nothing written, if the file no longer holds what was `expected`.
async fn store(
    devbox: &DevBox,
    lock: Arc<OwnedMutexGuard<()>>,
    path: &str,
    content: Vec<u8>,
    expected: Option<Vec<u8>>,
) -> Result<bool> {
    let (files, path) = (devbox.sandbox().files().timeout(TIMEOUT), path.to_owned());
    // A task keeps the lock after a cancellation, or this write could land on top of a later one.
    let task = tokio::spawn(async move {
        let _lock = lock;
        match expected {
            Some(expected) => files.write_in_place_if(&path, content, &expected).await,
            None => files.write_in_place(&path, content).await.map(|()| true),
        }
    });
    Ok(task.await??)
}
