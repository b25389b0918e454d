//! Connects a real process to its command's streams.
//!
//! - A command's timeout kills it with signal 9 (SDK, Tests). It spares the children (Users).
//! - An output stream ends once every process that holds it has closed it (Users).
//! - A missing program or workdir is exit status 128 (Users). Stderr then says
//!   `error finding executable "x" in PATH` or `failed to find initial working directory`. For a
//!   program given by its path, it says `failed to load`, as a run under gVisor did.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
};

use super::{
    exec::{Controls, Outputs},
    stdin::Feed,
};
use crate::{
    FaultKind,
    clock::ring,
    executor::{Process, ProcessHandle},
    output::Spool,
};

/// The size of one read, which is all that a pipe holds.
const READ_BYTES: usize = 64 << 10;
/// How long a process that has closed its stdin is given to exit before a writer is refused. A
/// refused SDK asks for the exit at once, and takes a process that still runs for a server's failure.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// Ctrl-D. The first of two hands over an unfinished line, and the second is the end.
const END_OF_TRANSMISSION: u8 = 4;

/// Connects a process, and returns once it has exited and every writer has closed its output.
pub(super) async fn attend(
    outputs: Outputs,
    controls: Controls,
    process: Process,
    is_terminal: bool,
) {
    // Stdout stays open until the exit. Closing a terminal would send SIGHUP to a process that has
    // closed its own side first, as the coreutils do.
    let Process { stdin, mut stdout, mut stderr, handle } = process;
    if stderr.is_none() {
        outputs.exec.stderr.close();
    }
    tokio::join!(
        drain(&outputs, Some(&mut stdout), &outputs.stdout),
        drain(&outputs, stderr.as_mut(), &outputs.stderr),
        await_exit(&outputs, controls, handle, stdin, is_terminal),
    );
}

async fn await_exit(
    outputs: &Outputs,
    mut controls: Controls,
    handle: ProcessHandle,
    stdin: pipe::Sender,
    is_terminal: bool,
) {
    let feeding = async {
        feed(&mut controls.feed, stdin, is_terminal).await;
        pending().await
    };
    let signalling = async {
        while let Some(signal) = controls.signals.recv().await {
            handle.signal(signal).await;
        }
        pending().await
    };
    let (exit, _guard) = tokio::select! {
        exit = handle.wait() => (exit, None),
        exit = feeding => (exit, None),
        exit = signalling => (exit, None),
        guard = ring(controls.deadline) => {
            outputs.time_out();
            let fires = |kind| outputs.host.faults.fires(kind);
            let spares = fires(FaultKind::TimeoutSparesChildren {});
            handle.kill(!spares && fires(FaultKind::TimeoutKillsChildren {})).await;
            (handle.wait().await, Some(guard))
        }
    };
    outputs.finish(exit, controls.busy);
}

async fn feed(feed: &mut Feed, mut stdin: pipe::Sender, is_terminal: bool) {
    let mut is_mid_line = false;
    while let Some(chunk) = feed.recv().await {
        if stdin.write_all(&chunk).await.is_err() {
            tokio::time::sleep(EXIT_GRACE).await;
            return feed.close();
        }
        is_mid_line = !matches!(chunk.last(), Some(b'\n' | b'\r'));
    }
    if is_terminal {
        let _ = stdin.write_all(&[END_OF_TRANSMISSION; 2][..1 + usize::from(is_mid_line)]).await;
    }
}

/// Copies a pipe to its spool. Any error counts as the end, since a terminal reports it so.
async fn drain(outputs: &Outputs, pipe: Option<&mut pipe::Receiver>, spool: &Option<Arc<Spool>>) {
    let Some(pipe) = pipe else { return };
    let mut buffer = BytesMut::with_capacity(READ_BYTES);
    while pipe.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
        if let Some(spool) = spool {
            spool.write(&buffer);
            outputs.stopping.run_until_cancelled(spool.room()).await;
        }
        buffer.clear();
    }
    if let Some(spool) = spool {
        spool.close();
    }
}
