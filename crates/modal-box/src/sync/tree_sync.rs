//! The steps of a sync.

use std::{
    future::{pending, ready},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Error, Result};
use modal_client::{ChildOutput, ChildStdin, Container};
use serde::Serialize;

use super::{
    Baseline, Copies, Latch, Tree,
    archive::{self, Piece, Sent},
    changes::Changes,
    download::history,
    ledger::{Ledger, PathRecord},
    lock::LedgerLock,
    script::{self, SandboxTime, Script, Survey, Unfinished},
    tree::RelativePath,
    undo::{self, Suspects},
};
use crate::{
    cancel::until_cancelled,
    files::{self, blocking},
};

/// How often a sync starts again because files went away under it. After that they count as deleted.
const MAX_REPEATS: usize = 2;

/// What a sync did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Synced {
    /// The files and links in the tree.
    pub files: u64,
    /// Those that were sent.
    pub files_sent: usize,
    /// Those that were removed from the sandbox.
    pub files_removed: usize,
    /// The size of the compressed archive.
    pub bytes_sent: u64,
    /// The time to learn what differs.
    pub compare_ms: u128,
    /// The time to send and unpack it.
    pub transfer_ms: u128,
    /// The directories that were [left out](Tree::left_out) because a tool fills them.
    pub left_out: Vec<String>,
}

/// How far a transfer is, in bytes before compression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Sent so far.
    pub done: u64,
    /// To be sent in all.
    pub total: u64,
}

/// The error of a sync that used up its [timeout](TreeSync::timeout).
#[derive(Debug, thiserror::Error)]
#[error("the sync did not finish within {}", humantime::format_duration(*.0))]
pub struct TimedOut(Duration);

/// A sync that is ready to run. The image needs a POSIX `sh` and tools that BusyBox has.
#[must_use]
pub struct TreeSync {
    container: Container,
    workdir: String,
    ledger: Option<PathBuf>,
    copies: Option<Copies>,
    latch: Option<Latch>,
    delete: bool,
    freshness: Freshness,
    timeout: Duration,
    on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

/// What a first sync can take for granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// Nothing.
    Used,
    /// It has just started. Unless a sync filled its image's workdir, the whole tree is sent, which
    /// is quicker than a look at what the image has there.
    New,
    /// It has just started, from an image that no sync filled. So the tree is sent with no wait for
    /// the survey.
    Blank,
}

/// The state after one run of the script.
struct Pass {
    ledger: Ledger,
    tree: Arc<Tree>,
    sandbox_time: SandboxTime,
    /// Whether every file of the scan was still there to be sent.
    is_complete: bool,
}

impl TreeSync {
    /// A sync to `workdir`, an absolute path, which is made if need be.
    pub fn new(container: &Container, workdir: impl Into<String>) -> Self {
        Self {
            container: container.clone(),
            workdir: workdir.into(),
            ledger: None,
            copies: None,
            latch: None,
            delete: true,
            freshness: Freshness::Used,
            timeout: Duration::from_mins(15),
            on_progress: Box::new(|_| {}),
        }
    }

    /// Remembers the sync in this file, which serves one workdir of one sandbox. Syncs that share
    /// it take turns, and one whose tree is older than the last sync scans it again.
    ///
    /// Without one, every file already there is hashed, and no later sync removes what this one sends.
    pub fn ledger(self, path: impl Into<PathBuf>) -> Self {
        Self { ledger: Some(path.into()), ..self }
    }

    /// Tells of any change in the sandbox that the sync undoes, and keeps the sandbox's version in
    /// `copies` first. That needs a [ledger](Self::ledger), which knows what the last sync left.
    pub fn copies(self, copies: Copies) -> Self {
        Self { copies: Some(copies), ..self }
    }

    /// Sets whether a synced file that has left the tree is removed. Default: yes.
    pub fn delete(self, delete: bool) -> Self {
        Self { delete, ..self }
    }

    /// Says what is known of the sandbox. Default: that it has been used.
    pub(crate) fn freshness(self, freshness: Freshness) -> Self {
        Self { freshness, ..self }
    }

    /// Opens `latch` once the tree is whole, which is before the sync returns.
    pub(crate) fn opening(self, latch: Option<Latch>) -> Self {
        Self { latch, ..self }
    }

    /// Limits the whole sync. Default: 15 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Calls `callback` as the archive goes out.
    pub fn on_progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Box::new(callback), ..self }
    }

    /// Runs the sync. After an error or a drop, the next one repairs whatever was half done.
    pub async fn run(self, tree: Tree) -> Result<Synced> {
        Ok(self.run_until(ready(Ok(tree)), pending()).await?.0)
    }

    /// Like [`run`](Self::run), for a tree that is still being scanned while the sandbox looks at
    /// its own. Once `cancelled` returns, the work in the sandbox is stopped and that is the error.
    ///
    /// It also returns what a [`Download`](super::Download) needs in order to spare local edits.
    pub async fn run_until(
        self,
        tree: impl Future<Output = Result<Tree>>,
        cancelled: impl Future<Output = Error>,
    ) -> Result<(Synced, Baseline)> {
        let (started, limit) = (Instant::now(), self.timeout);
        let stopped = async {
            tokio::time::timeout(limit, cancelled).await.unwrap_or_else(|_| TimedOut(limit).into())
        };
        // The lock outlasts the work, so that the next sync waits until this one's script is dead.
        let (mut lock, mut synced) = (None, Synced::default());
        let work = async {
            lock = self.lock().await?;
            self.sync(lock.as_ref(), tree, &mut synced).await
        };
        let baseline = until_cancelled(&self.container, stopped, Box::pin(work)).await?;
        synced.transfer_ms = started.elapsed().as_millis().saturating_sub(synced.compare_ms);
        Ok((synced, baseline))
    }

    /// Sends nothing, and returns the state that the last sync with this ledger left. That is `None`
    /// if it began to write and did not finish, so that the workdir holds part of a tree.
    pub async fn skip(self) -> Result<Option<Baseline>> {
        let ledger = Ledger::open(self.lock().await?).await?;
        let is_whole = ledger.unfinished.is_none();
        Ok(is_whole.then(|| self.baseline(ledger, SystemTime::now(), None)))
    }

    /// Takes over the ledger that was `stored` for a sandbox, of whose snapshot this one was made.
    pub(crate) async fn inherit(self, stored: &[u8]) -> Result<()> {
        let Some(lock) = self.lock().await? else { return Ok(()) };
        files::store(&lock.ledger, stored)?;
        let ledger = Ledger::open(Some(lock)).await?;
        Script::new(&self.container, &self.workdir, &ledger, self.timeout).inherit().await
    }

    async fn lock(&self) -> Result<Option<LedgerLock>> {
        let Some(path) = &self.ledger else { return Ok(None) };
        LedgerLock::take(path).await.map(Some)
    }

    fn baseline(&self, ledger: Ledger, here: SystemTime, there: Option<SandboxTime>) -> Baseline {
        Baseline {
            container: self.container.clone(),
            workdir: self.workdir.clone(),
            ledger: self.ledger.clone(),
            synced: Arc::new(ledger.records),
            has_synced: there.is_some(),
            directories: Arc::default(),
            local_time: here,
            sandbox_time: there,
        }
    }

    async fn sync(
        &self,
        lock: Option<&LedgerLock>,
        tree: impl Future<Output = Result<Tree>>,
        synced: &mut Synced,
    ) -> Result<Baseline> {
        let ledger = Ledger::open(lock.cloned()).await?;
        let script = Script::new(&self.container, &self.workdir, &ledger, self.timeout);
        let script = script.opening(self.latch.as_ref());
        if let Some(id) = &ledger.unfinished {
            script.kill(id).await.context("cannot stop an earlier sync")?;
        }
        let tree = async {
            let tree = tree.await?;
            let is_stale = lock.is_some_and(|lock| lock.has_synced_since(tree.scanned_at));
            if is_stale { blocking(move || tree.rescan()).await } else { Ok(tree) }
        };
        let mut pass = self.pass(&script, lock, ledger, tree, MAX_REPEATS, synced).await?;
        let local_time = pass.tree.scanned_at;
        for repeats_left in (0..MAX_REPEATS).rev() {
            if pass.is_complete {
                break;
            }
            let Pass { ledger, tree, .. } = pass;
            let tree = blocking(move || tree.rescan());
            pass = self.pass(&script, lock, ledger, tree, repeats_left, synced).await?;
        }
        synced.files = pass.tree.total().files;
        synced.left_out = pass.tree.left_out().map(|it| it.display().to_string()).collect();
        let baseline = self.baseline(pass.ledger, local_time, Some(pass.sandbox_time));
        Ok(Baseline { directories: pass.tree.directories.clone(), ..baseline })
    }

    /// Runs the script once: a survey, an inspection if need be, and then the changes if any.
    async fn pass(
        &self,
        script: &Script,
        lock: Option<&LedgerLock>,
        mut ledger: Ledger,
        tree: impl Future<Output = Result<Tree>>,
        repeats_left: usize,
        synced: &mut Synced,
    ) -> Result<Pass> {
        let (started, is_first) = (Instant::now(), std::mem::take(&mut ledger.is_new));
        // This goes on while the script starts and surveys, so that it costs no round trip.
        let (sender, prepared) = tokio::sync::oneshot::channel();
        let prepare = async move {
            let (tree, mut occupied) = (tree.await?, Vec::new());
            if self.copies.is_some() && lock.is_some() && !is_first {
                occupied = undo::occupied(&self.container, &self.workdir, &tree, &ledger).await?;
            }
            _ = sender.send((tree, occupied, ledger));
            anyhow::Ok(())
        };
        let exchange = async |id, input, output: &mut ChildOutput| {
            let is_blank = is_first && self.freshness == Freshness::Blank;
            let (survey, sandbox_time) = if is_blank {
                (Survey::Empty, SandboxTime::new())
            } else {
                script::survey(output).await?
            };
            let (tree, occupied, mut ledger): (Tree, Vec<RelativePath>, Ledger) = prepared.await?;
            let is_new_sandbox = self.freshness != Freshness::Used;
            let survey = match survey {
                Survey::Unknown { synced } if is_new_sandbox && synced.is_empty() => Survey::Empty,
                survey => survey,
            };
            lock.map(LedgerLock::note_sync).transpose()?;
            let is_unchanged = survey.is_unchanged() && ledger.unfinished.is_none();
            let suspects = Suspects::new(&survey, &occupied, &ledger);
            ledger.records.extend(occupied.into_iter().map(|path| (path, PathRecord::default())));
            let unknown = ledger.note_survey(survey, &tree);
            if !unknown.is_empty() {
                ledger.note_inspection(&script.inspect(&unknown).await?);
            }
            let (tree, delete) = (Arc::new(tree), self.delete);
            let (changes, mut ledger) = {
                let tree = tree.clone();
                blocking(move || Ok((Changes::new(&tree, &mut ledger, delete)?, ledger))).await?
            };
            synced.compare_ms += started.elapsed().as_millis();
            if is_unchanged && unknown.is_empty() && changes.is_empty() {
                self.note_last_write();
                script::send_nothing(input).await?;
                return Ok(Pass { ledger, tree, sandbox_time, is_complete: true });
            }
            if let Some(lock) = lock {
                self.before_changing(lock, &tree, &changes, &ledger, &suspects).await?;
            }
            ledger.note_intent(&changes, id);
            let mut ledger = ledger.save().await?;
            let latch = self.latch.clone().filter(|_| repeats_left > 0);
            let transfer = self.transfer(tree.clone(), changes, latch, input, synced);
            let skipped_survey =
                async { if is_blank { script::survey(output).await.map(drop) } else { Ok(()) } };
            let ((sent, changes), ()) = tokio::try_join!(biased; transfer, skipped_survey)?;
            let receipt = script::receipt(output).await?;
            let is_intact = receipt.checksum == sent.checksum.as_bytes();
            ledger.note_success(changes, sent.records, is_intact);
            Ok(Pass { ledger, tree, sandbox_time: receipt.time, is_complete: sent.is_complete })
        };
        let step = if lock.is_some() { "sync" } else { "sync-and-forget" };
        let ((), pass) = tokio::try_join!(biased; prepare, script.talk(step, exchange))?;
        Ok(Pass { ledger: pass.ledger.save().await?, ..pass })
    }

    fn note_last_write(&self) {
        self.latch.iter().for_each(Latch::note_last_write);
    }

    /// Keeps what `changes` undo, and brings the record of downloads and pulls up to date.
    async fn before_changing(
        &self,
        lock: &LedgerLock,
        tree: &Tree,
        changes: &Changes,
        ledger: &Ledger,
        suspects: &Suspects,
    ) -> Result<()> {
        let brought_home = history::read(&lock.ledger)?;
        if let Some(copies) = &self.copies {
            let undone = suspects.undone_by(changes, ledger, &brought_home);
            undone.keep(copies, &self.container, &self.workdir).await?;
        }
        let left = changes.forgotten.iter().filter(|path| !suspects.contains(path));
        let left = left.filter_map(|path| Some((path.clone(), *ledger.records.get(path)?)));
        let left = left.filter(|(_, record)| record.content.is_some() && !record.is_directory());
        let is_synced = |path: &RelativePath| {
            tree.entries.contains_key(path) || changes.old_files.binary_search(path).is_ok()
        };
        history::settle(lock, brought_home, is_synced, left.collect())
    }

    async fn transfer(
        &self,
        tree: Arc<Tree>,
        changes: Changes,
        latch: Option<Latch>,
        input: ChildStdin,
        synced: &mut Synced,
    ) -> Result<(Sent, Changes)> {
        let total = changes.files.iter().map(|path| tree.entries[path].size).sum();
        let (sender, pieces) = tokio::sync::mpsc::channel(archive::PIECES_IN_FLIGHT);
        let packing = blocking(move || {
            Ok((archive::pack(&tree, &changes, latch.as_ref(), sender)?, changes))
        });
        let on_piece = |piece: &Piece| {
            if piece.is_last {
                self.note_last_write();
            }
            synced.bytes_sent += piece.bytes.len() as u64;
            (self.on_progress)(Progress { done: piece.packed.min(total), total });
        };
        match script::send(input, pieces, on_piece).await {
            Err(error) if error.is::<Unfinished>() => {
                return Err(packing.await.err().unwrap_or(error));
            }
            result => result?,
        }
        let (sent, changes) = packing.await?;
        synced.files_sent += sent.records.len();
        synced.files_removed += changes.old_files.len();
        Ok((sent, changes))
    }
}

impl std::fmt::Debug for TreeSync {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TreeSync").field("workdir", &self.workdir).finish_non_exhaustive()
    }
}
