//! Packs the files of a source that its patch cannot hold.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use modal_client::{Container, Outcome};

use super::{
    capture::{Captured, capture},
    changes::{MAX_COMPLAINT_BYTES, TIMEOUT},
};
use crate::{
    saved::MAX_ENTRY_BYTES,
    sync::{GENERATED_NAMES, path_list},
};

const TOO_LARGE: Outcome = Outcome::Exited(4);

/// A `tar` archive of these paths below `directory`, unless they have all gone. An empty path stands
/// for the whole directory.
pub(super) async fn archive(
    container: &Container,
    directory: &str,
    paths: &[Vec<u8>],
) -> Result<Option<Captured>> {
    let arguments = [directory, &MAX_ENTRY_BYTES.to_string(), &GENERATED_NAMES.join(" ")];
    let script = container.helper_script(include_str!("archive.sh")).args(arguments);
    let command = script.input(path_list(paths)).timeout(TIMEOUT).max_output(MAX_COMPLAINT_BYTES);
    let (file, ended) = capture(command).await?;
    ensure!(
        ended.outcome != TOO_LARGE,
        "those files are over {} in all, and were not saved; fetch them with `modalbox cp`, then \
         remove them or name them in .gitignore",
        ByteSize(MAX_ENTRY_BYTES)
    );
    ended.check().context("cannot pack those files")?;
    Captured::of(file).await
}
