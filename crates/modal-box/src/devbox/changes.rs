//! What has changed in a box's source since the box started.
//!
//! Git in the box works that out. In an image without Git, a local source has a [`Pristine`] copy.

use std::{fs::File, os::unix::ffi::OsStrExt, time::Duration};

use anyhow::{Context, Result, ensure};
use modal_client::{Command, Container, Outcome, Output};

use super::capture::{Captured, capture};
use crate::sync::{GENERATED_NAMES, LeftOut, Pristine, Tree};

const SCRIPT: &str = include_str!("changes.sh");
/// The limit on each step of the script.
pub(super) const TIMEOUT: Duration = Duration::from_mins(2);
const MAX_COMPLAINT_BYTES: usize = 4000;
pub(super) const MAX_LEFT_OUT_BYTES: usize = 1 << 20;
const NO_BASELINE: i32 = 3;
const LOST_BASELINE: i32 = 4;

/// The error for a source whose changes could never be told. A baseline that was lost is a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoBaseline(String);

/// Marks the error of a source whose files may still be there, though Git cannot tell their changes.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(super) enum GitFailed {
    /// No patch can ever be made again.
    #[error("the source has lost its repository")]
    Lost,
    /// It may yet be mended.
    #[error("Git cannot tell the changes")]
    Broken,
}

/// The changes to one source.
#[derive(Debug)]
pub(crate) struct Patch {
    /// In the format of `git diff --binary`. `None` if it would be empty.
    pub content: Option<Captured>,
    pub left_out: Vec<LeftOut>,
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
    let (file, left_out) = match patch_by_git(container, directory).await {
        Err(error) if error.is::<NoBaseline>() => {
            pristine(container, directory).patch().await?.ok_or(error)?
        }
        patch => patch?,
    };
    Ok(Patch { content: Captured::of(file).await?, left_out })
}

async fn patch_by_git(container: &Container, directory: &str) -> Result<(File, Vec<LeftOut>)> {
    let command = step(container, "patch", directory).max_output(MAX_LEFT_OUT_BYTES);
    let (file, ended) = capture(command.input("")).await?;
    let ended = match ended.outcome {
        Outcome::Exited(LOST_BASELINE) => check(ended).context(GitFailed::Lost)?,
        Outcome::Exited(status) if status != NO_BASELINE => {
            check(ended).context(GitFailed::Broken)?
        }
        _ => check(ended)?,
    };
    ensure!(!ended.stderr.is_cut(), GitFailed::Broken);
    Ok((file, ended.stderr.split(|&byte| byte == b'\n').filter_map(left_out).collect()))
}

fn left_out(line: &[u8]) -> Option<LeftOut> {
    let record = line.strip_prefix(b"left out: ")?;
    let (why, path) = record.split_at(memchr::memmem::find(record, b": ")?);
    let path = path.iter().skip(2).map(|&byte| if byte == 1 { b'\n' } else { byte });
    let why = String::from_utf8_lossy(why).replace(char::is_control, "?");
    Some(LeftOut { path: path.collect(), why })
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
    let has_baseline = output.outcome != Outcome::Exited(NO_BASELINE);
    ensure!(has_baseline, NoBaseline(output.stderr.text().trim().into()));
    Ok(output.check()?)
}
