//! Packs the files of a source that its patch cannot hold.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Seek},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use modal_client::Container;

use super::{
    capture::{Captured, capture},
    changes::{MAX_LEFT_OUT_BYTES, TIMEOUT},
};
use crate::{
    files::blocking,
    saved::MAX_ENTRY_BYTES,
    sync::{GENERATED_NAMES, as_path, path_list, some_of},
};

/// The rest of an entry's limit is for the padding that ends each `tar`'s output.
const ROOM_BYTES: u64 = MAX_ENTRY_BYTES - (1 << 20);

#[derive(Default)]
pub(super) struct Archive {
    /// In the format of `tar`. `None` if it would be empty.
    pub content: Option<Captured>,
    /// Names the paths that did not fit.
    pub complaint: Option<String>,
}

/// Packs these paths below `directory`, smallest first. An empty path stands for all of it.
pub(super) async fn archive(
    container: &Container,
    directory: &str,
    paths: &[Vec<u8>],
) -> Result<Archive> {
    if paths.is_empty() {
        return Ok(Archive::default());
    }
    let arguments = [directory, &ROOM_BYTES.to_string(), &GENERATED_NAMES.join(" ")];
    let script = container.helper_script(include_str!("archive.sh")).args(arguments);
    let command = script.input(path_list(paths)).timeout(TIMEOUT).max_output(MAX_LEFT_OUT_BYTES);
    let (file, ended) = capture(command).await?;
    let notes = ended.check().context("cannot pack what the patch lacks")?.stderr;
    ensure!(!notes.is_cut(), "too many files do not fit in the archive");
    let position = |line: &str| line.strip_prefix("no room: ")?.parse::<usize>().ok();
    let unfit = Vec::from_iter(
        notes
            .text()
            .lines()
            .filter_map(|it| paths.get(position(it)?))
            .map(|path| if path.is_empty() { Path::new(directory) } else { as_path(path) }),
    );
    let complaint = (!unfit.is_empty()).then(|| {
        format!(
            "an archive of {} has no room for {}; fetch large files with `modalbox cp`, and then \
             remove them or name them in .gitignore",
            ByteSize(MAX_ENTRY_BYTES),
            some_of(&unfit)
        )
    });
    let content = Captured::of(blocking(|| join(file)).await?).await?;
    Ok(Archive { content, complaint })
}

/// Makes one archive of several in a row, since `tar -x` would stop after the first. This blocks.
fn join(mut archives: File) -> Result<File> {
    if archives.stream_position()? == 0 {
        return Ok(archives);
    }
    archives.rewind()?;
    let mut archives = tar::Archive::new(BufReader::new(archives));
    archives.set_ignore_zeros(true);
    let mut joined = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
    for entry in archives.entries()?.raw(true) {
        let entry = entry?;
        joined.append(&entry.header().clone(), entry)?;
    }
    Ok(joined.into_inner()?.into_inner()?)
}
