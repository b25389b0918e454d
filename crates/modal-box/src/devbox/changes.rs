//! What has changed in a box's source since the box started.
//!
//! Git in the box works that out. In an image without Git, a local source has a [`Pristine`] copy.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, Write},
    os::unix::ffi::OsStrExt,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use modal_client::{Command, Container, Outcome, Output};
use sha2::{Digest, Sha256};

use crate::{
    files::blocking,
    saved::MAX_ENTRY_BYTES,
    sync::{GENERATED_NAMES, Pristine, Tree},
};

const SCRIPT: &str = include_str!("changes.sh");
/// The limit on each step of the script.
pub(super) const TIMEOUT: Duration = Duration::from_mins(2);
const MAX_COMPLAINT_BYTES: usize = 4000;

/// The error for a source whose changes could never be told. A baseline that was lost is a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoBaseline(String);

/// The changes to one source, in the format of `git diff --binary`.
#[derive(Debug)]
pub(crate) struct Patch {
    /// A temporary file, to be read from its start.
    pub file: File,
    /// `None` if nothing has changed.
    pub digest: Option<String>,
    /// Each changed path that the patch lacks, and why.
    pub left_out: Vec<String>,
}

/// Commits the files of `tree`, which have just been synced to `directory`. Without Git, it copies them.
pub(super) async fn commit(container: &Container, directory: &str, tree: &Tree) -> Result<()> {
    let names = tree.files().flat_map(|(path, _)| [path.as_os_str().as_bytes(), b"\0"]);
    let commit = step(container, "commit", directory).input(names.collect::<Vec<_>>().concat());
    match check(commit.output().await?) {
        Err(error) if error.is::<NoBaseline>() => pristine(container, directory).keep(tree).await,
        committed => committed.map(drop),
    }
}

/// Makes the present commit the one that patches start from.
pub(super) async fn mark(container: &Container, directory: &str) -> Result<()> {
    match check(step(container, "mark", directory).output().await?) {
        Err(error) if error.is::<NoBaseline>() => {
            pristine(container, directory).mark().await?.then_some(()).ok_or(error)
        }
        marked => marked.map(drop),
    }
}

/// All that differs from the mark, whether or not it was committed.
pub(crate) async fn patch(container: &Container, directory: &str) -> Result<Patch> {
    let (mut file, left_out) = match patch_by_git(container, directory).await {
        Err(error) if error.is::<NoBaseline>() => {
            pristine(container, directory).patch().await?.ok_or(error)?
        }
        patch => patch?,
    };
    blocking(move || {
        let (mut reader, mut hasher) = (BufReader::new(&file), Sha256::new());
        while let piece @ [_, ..] = reader.fill_buf()? {
            hasher.update(piece);
            let length = piece.len();
            reader.consume(length);
        }
        let size = file.stream_position()?;
        check_size(size)?;
        file.rewind()?;
        Ok(Patch { file, digest: (size > 0).then(|| hex::encode(hasher.finalize())), left_out })
    })
    .await
}

async fn patch_by_git(container: &Container, directory: &str) -> Result<(File, Vec<String>)> {
    let command = step(container, "patch", directory).input("").kill_on_drop();
    let mut child = command.spawn().await?;
    let Some(mut output) = child.stdout.take() else { bail!("the command has no output") };
    let mut file = tempfile::tempfile()?;
    let copy = async {
        while let Some(piece) = output.chunk().await? {
            check_size(file.stream_position()? + piece.len() as u64)?;
            file.write_all(&piece)?;
        }
        anyhow::Ok(())
    };
    let wait = async { check(child.wait_with_output().await?) };
    let ((), ended) = tokio::try_join!(copy, wait)?;
    file.rewind()?;
    let complaints = ended.stderr.text();
    let left_out = complaints.lines().filter_map(|line| line.strip_prefix("left out: "));
    Ok((file, left_out.map(|it| it.replace(char::is_control, "?")).collect()))
}

fn check_size(bytes: u64) -> Result<()> {
    let limit = ByteSize(MAX_ENTRY_BYTES);
    ensure!(bytes <= MAX_ENTRY_BYTES, "the patch is over {limit}; name outputs in .gitignore");
    Ok(())
}

fn pristine<'a>(container: &'a Container, directory: &'a str) -> Pristine<'a> {
    Pristine { container, directory, timeout: TIMEOUT }
}

fn step(container: &Container, name: &str, directory: &str) -> Command {
    let command =
        container.helper_script(SCRIPT).args([name, &GENERATED_NAMES.join(" "), directory]);
    command.timeout(TIMEOUT).max_output(MAX_COMPLAINT_BYTES)
}

fn check(output: Output) -> Result<Output> {
    ensure!(output.outcome != Outcome::Exited(3), NoBaseline(output.stderr.text().trim().into()));
    Ok(output.check()?)
}
