//! Runs `kill.sh`, once for all the commands that are to be killed at the same time.
//!
//! Modal has no call that kills a command, and reveals no pid. So every command gets a variable
//! that holds its id, which its children inherit, and a second command kills whatever carries it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{CommandId, Outcome, Output, exec::Exec};
use crate::{Container, Error, Operation, Result};

pub(super) const MARK_VARIABLE: &str = "MODAL_CLIENT_COMMAND_ID";
const RUN_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps the arguments well within Modal's limit.
const MAX_BATCH: usize = 500;

/// Which of a command's processes are killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Victims {
    All,
    /// Those that keep its stdout or stderr open.
    StreamHolders,
}

/// The kills that wait for their turn in the containers of one sandbox.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<(String, Victims), Arc<Queue>>>);

#[derive(Default)]
struct Queue {
    turn: tokio::sync::Mutex<()>,
    waiting: Mutex<Vec<Request>>,
}

struct Request {
    id: CommandId,
    reply: oneshot::Sender<Result<bool>>,
}

/// How the command's id appears in the environment of its processes.
pub(super) fn mark(id: &CommandId) -> String {
    format!("{MARK_VARIABLE}={id}")
}

/// Signals the command's processes, and says whether there were any.
///
/// A run reads every process, so one run for each command would take quadratic time.
pub(super) async fn signal(exec: &Exec, victims: Victims) -> Result<bool> {
    let container = &exec.container;
    let key = (container.container_id.clone(), victims);
    let queue = container.kills.queues.0.lock().entry(key).or_default().clone();
    loop {
        let (reply, mut replied) = oneshot::channel();
        queue.waiting.lock().push(Request { id: exec.id.clone(), reply });
        let _turn = queue.turn.lock().await;
        loop {
            match replied.try_recv() {
                Ok(result) => return result,
                Err(TryRecvError::Empty) => serve(container, victims, queue.next_batch()).await,
                // Whoever took the request was cancelled.
                Err(TryRecvError::Closed) => break,
            }
        }
    }
}

impl Queue {
    fn next_batch(&self) -> Vec<Request> {
        let mut waiting = self.waiting.lock();
        waiting.retain(|request| !request.reply.is_closed());
        let size = waiting.len().min(MAX_BATCH);
        waiting.drain(..size).collect()
    }
}

async fn serve(container: &Container, victims: Victims, batch: Vec<Request>) {
    let marks = batch.iter().map(|request| mark(&request.id)).collect();
    let output = run(container, victims, marks).await;
    for Request { id, reply } in batch {
        let result = match &output {
            Ok(output) => was_found(container, output, &id),
            Err(error) => Err(error.clone()),
        };
        let _ = reply.send(result);
    }
}

// Boxed because the killer is itself a command, which would make the future's type recursive.
fn run(
    container: &Container,
    victims: Victims,
    marks: Vec<String>,
) -> BoxFuture<'_, Result<Output>> {
    let victims = match victims {
        Victims::All => "all",
        Victims::StreamHolders => "holders",
    };
    let mut killer = container.helper_script(include_str!("kill.sh")).arg(victims).args(marks);
    (killer.is_killer, killer.is_repeatable) = (true, true);
    let run = async { killer.max_output(1 << 20).spawn().await?.wait_with_output().await };
    container.handle.session.within(Operation::Kill, RUN_TIMEOUT, run).boxed()
}

fn was_found(container: &Container, output: &Output, id: &CommandId) -> Result<bool> {
    match &output.outcome {
        Outcome::Exited(0) => Ok(output.stdout.text().contains(&mark(id))),
        Outcome::SandboxLost(end) => Err(container.handle.gone(end.clone())),
        outcome => Err(Error::KillFailed {
            command_id: id.to_string(),
            problem: format!("`sh` {outcome}: {}", output.stderr.text().trim()),
        }),
    }
}
