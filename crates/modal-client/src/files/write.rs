//! Writing one file.

use std::path::Path;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Files, tool::Request};
use crate::{Error, Operation, Result, local::Source};

const PIECE_BYTES: usize = 256 << 10;

/// The input is first gathered in a file with no name, so that a broken transfer changes nothing.
const IN_PLACE: &str = r#"set -e
mkdir -p "${1%/*}/"
if [ -w /tmp ]; then staged=/tmp; else staged=${1%/*}; fi
staged=$staged/.$MODAL_CLIENT_COMMAND_ID
(umask 077; : > "$staged")
exec 3> "$staged" 4< "$staged"
rm "$staged"
cat >&3
exec cat <&4 > "$1""#;

impl Files {
    /// Makes a new file with these contents, and its parents.
    ///
    /// Whatever had the name is replaced: a link becomes a plain file, other hard links keep the
    /// old contents, and the mode is 0644. [`write_in_place`](Self::write_in_place) keeps those.
    pub async fn write(&self, path: &str, contents: impl Into<Bytes>) -> Result<()> {
        self.helper(Request::WriteFile { path })?.feed(Source::Memory(contents.into())).await
    }

    /// Like [`write`](Self::write), from a file on this machine, in constant memory.
    pub async fn upload(&self, local: impl AsRef<Path>, path: &str) -> Result<()> {
        let tool = self.helper(Request::WriteFile { path })?;
        tool.feed(Source::open(local.as_ref()).await?).await
    }

    /// Like [`write`](Self::write), from a reader, in constant memory.
    pub async fn write_from(&self, path: &str, mut reader: impl AsyncRead + Unpin) -> Result<()> {
        let (mut child, task) = self.helper(Request::WriteFile { path })?.start().await?;
        let mut stdin = child.stdin.take();
        let copy = async {
            let Some(stdin) = &mut stdin else { return Ok(()) };
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            let failed = |cause| Error::io("cannot read the input", cause);
            while reader.read_buf(&mut piece).await.map_err(failed)? > 0 {
                // The child reports why a write to it failed.
                if stdin.write_all(&piece).await.is_err() {
                    return Ok(());
                }
                piece.clear();
            }
            let _ = stdin.shutdown().await;
            Ok(())
        };
        task.finish_while(child, copy).await
    }

    /// Writes as a shell's `>` does: through a link, and keeping the mode, the owner and other hard
    /// links. Parents are made. The image needs `sh`, `cat`, `mkdir` and `rm`.
    ///
    /// The file changes only once all of `contents` has arrived. A write that has begun is
    /// finished in the background if the future is dropped.
    pub async fn write_in_place(&self, path: &str, contents: impl Into<Bytes>) -> Result<()> {
        let tool = self.shell(Operation::Write, IN_PLACE, path)?;
        let child = tool.command.input(contents).spawn().await?;
        tool.task.judge(&child.wait_with_output().await?)
    }
}
