//! Joins this process's standard streams to a remote command's.

use std::{
    convert::Infallible,
    future::pending,
    io::{self, Write},
    os::fd::AsFd,
    time::Duration,
};

use anyhow::{Context, Result};
use modal_client::{Child, ChildOutput, ChildStdin, Error, Operation, Outcome};
use tokio::{
    io::AsyncWriteExt,
    sync::{SetOnce, mpsc},
    time::sleep,
};

use super::{
    console::note,
    exit::stdout_error,
    lines::PrefixedLines,
    shard::Shard,
    stdio::{BlockingOutput, read_stdin},
};
use crate::files::blocking;

const CHUNKS_IN_FLIGHT: usize = 4;
const READ_BYTES: usize = 256 << 10;
/// Once the command has ended, this long a silence means that something else holds its output.
const SILENCE: Duration = Duration::from_secs(2);

/// Relays until the command and its output have ended. Output that is still open at the command's
/// timeout counts as a timeout, since the run has not finished. A shard gets no input.
///
/// The command is asked for its output at once, but nothing is relayed until `ready` returns.
pub(super) async fn relay(
    child: &mut Child,
    is_local: bool,
    shard: Option<Shard>,
    ready: impl Future<Output = ()>,
) -> Result<Outcome> {
    let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let input = input.filter(|_| shard.is_none());
    let (mut stdout, mut stderr) = (writer(io::stdout(), shard), writer(io::stderr(), shard));
    let watch = Watch::default();
    let feed = async {
        ready.await;
        let _ = watch.ready.set(());
        feed(input, is_local).await
    };
    let wait = async {
        let outcome = child.wait().await?;
        let _ = watch.ended.set(());
        Ok(outcome)
    };
    let to_stdout = watch.pump(output, move |chunk| stdout.write_all(chunk).map_err(stdout_error));
    // Nobody can be told that stderr is closed, and it is no reason to stop the command.
    let to_stderr = watch.pump(errors, move |chunk| stderr.write_all(chunk).or(Ok(())));
    let (outcome, stdout_cut, stderr_cut) = tokio::select! {
        all = async { tokio::try_join!(wait, to_stdout, to_stderr) } => all?,
        Err(error) = feed => return Err(error),
    };
    let held_open = child.was_held_open().then_some(Outcome::TimedOut);
    Ok(stdout_cut.or(stderr_cut).or(held_open).unwrap_or(outcome))
}

fn writer(stream: impl AsFd + Send + 'static, shard: Option<Shard>) -> Box<dyn Write + Send> {
    match shard {
        Some(shard) => Box::new(PrefixedLines::new(BlockingOutput(stream), shard.prefix())),
        None => Box::new(BlockingOutput(stream)),
    }
}

async fn feed(input: Option<ChildStdin>, is_local: bool) -> Result<()> {
    let Some(mut input) = input else { return Ok(()) };
    let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let reading = blocking(move || {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let count = read_stdin(&mut buffer).context("cannot read stdin")?;
            if count == 0 || sender.blocking_send(buffer[..count].to_vec()).is_err() {
                return Ok(());
            }
        }
    });
    while let Some(chunk) = chunks.recv().await {
        // The command has stopped reading, or else the wait for it reports what went wrong.
        if input.write_all(&chunk).await.is_err() {
            return Ok(());
        }
        // Large requests hide latency. The embedded fake has none, and would hold more copies.
        if is_local && input.flush().await.is_err() {
            return Ok(());
        }
    }
    reading.await
}

#[derive(Default)]
struct Watch {
    ready: SetOnce<()>,
    ended: SetOnce<()>,
    noted: SetOnce<()>,
}

impl Watch {
    /// Returns what cut the stream short, if anything did.
    async fn pump(
        &self,
        stream: Option<ChildOutput>,
        mut write: impl FnMut(&[u8]) -> Result<()> + Send + 'static,
    ) -> Result<Option<Outcome>> {
        let Some(mut stream) = stream else { return Ok(None) };
        let (sender, mut chunks) = mpsc::channel::<bytes::Bytes>(CHUNKS_IN_FLIGHT);
        let writing = blocking(move || {
            std::iter::from_fn(|| chunks.blocking_recv()).try_for_each(|it| write(&it))
        });
        let reading = async move {
            loop {
                let chunk = tokio::select! {
                    biased;
                    chunk = stream.chunk() => chunk,
                    never = self.note_if_held_open() => match never {},
                };
                self.ready.wait().await;
                match chunk {
                    // If the writer has failed, it says why.
                    Ok(Some(chunk)) => drop(sender.send(chunk).await),
                    Ok(None) => break Ok(None),
                    Err(Error::DeadlineExceeded { operation: Operation::Exec, .. }) => {
                        break Ok(Some(Outcome::TimedOut));
                    }
                    Err(Error::SandboxGone { end, .. }) => {
                        break Ok(Some(Outcome::SandboxLost(end)));
                    }
                    Err(error) => break Err(error),
                }
            }
        };
        // What did arrive is written even if the rest cannot be read.
        let (cut, ()) = tokio::try_join!(async { Ok(reading.await) }, writing)?;
        Ok(cut?)
    }

    async fn note_if_held_open(&self) -> Infallible {
        self.ended.wait().await;
        sleep(SILENCE).await;
        if self.noted.set(()).is_ok() {
            note(
                "note: the command has ended, but its output is still open; redirect that of a \
                 background process, as in `server > log 2>&1 &`",
            );
        }
        pending().await
    }
}
