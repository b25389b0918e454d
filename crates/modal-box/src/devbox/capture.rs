//! Brings a command's output to this machine, within the size of one saved entry.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, Write},
};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use modal_client::{Command, Output};
use sha2::{Digest, Sha256};

use crate::{files::blocking, saved::MAX_ENTRY_BYTES};

/// A temporary file that is not empty, to be read from its start.
#[derive(Debug)]
pub(crate) struct Captured {
    pub file: File,
    pub digest: String,
}

impl Captured {
    /// `None` if the file is empty.
    pub(super) async fn of(mut file: File) -> Result<Option<Self>> {
        blocking(move || {
            file.rewind()?;
            let (mut reader, mut hasher) = (BufReader::new(&file), Sha256::new());
            while let piece @ [_, ..] = reader.fill_buf()? {
                hasher.update(piece);
                let length = piece.len();
                reader.consume(length);
            }
            let size = file.stream_position()?;
            check_size(size)?;
            file.rewind()?;
            Ok((size > 0).then(|| Self { file, digest: hex::encode(hasher.finalize()) }))
        })
        .await
    }
}

/// Runs `command`, and returns its stdout as a temporary file. It does not check the outcome.
pub(super) async fn capture(command: Command) -> Result<(File, Output)> {
    let mut child = command.kill_on_drop().spawn().await?;
    let Some(mut output) = child.stdout.take() else { bail!("the command has no output") };
    let mut file = tempfile::tempfile()?;
    let copy = async {
        while let Some(piece) = output.chunk().await? {
            check_size(file.stream_position()? + piece.len() as u64)?;
            file.write_all(&piece)?;
        }
        anyhow::Ok(())
    };
    let ((), ended) = tokio::try_join!(copy, async { Ok(child.wait_with_output().await?) })?;
    Ok((file, ended))
}

fn check_size(bytes: u64) -> Result<()> {
    let limit = ByteSize(MAX_ENTRY_BYTES);
    ensure!(bytes <= MAX_ENTRY_BYTES, "the changes are over {limit}; name outputs in .gitignore");
    Ok(())
}
