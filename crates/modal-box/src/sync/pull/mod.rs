//! Brings home what commands have changed in a sandbox since the last sync, or shows it as a patch.
//!
//! The script of the sync reports what was touched, and what no sync put there. Those files are
//! fetched, and each is judged by its content.

mod candidates;
mod judge;
pub(super) mod patch;

use std::{
    fs::File,
    io::{self, BufWriter, Seek},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, ensure};
use modal_client::{ChildOutput, Container, Unpacker};
use parking_lot::Mutex;

use self::{candidates::Candidates, judge::Judge};
use super::{
    Copies, Rules, copies::some_of, download::history, fetch::Fetch, ledger::Ledger,
    listing::Admission, lock::LedgerLock, script::Script,
};
use crate::{cancel::until_cancelled, files::blocking};

/// A pull from one workdir into the tree that was synced to it.
pub(crate) struct Pull {
    pub container: Container,
    pub workdir: String,
    /// The ledger of the syncs.
    pub ledger: PathBuf,
    pub root: PathBuf,
    pub rules: Rules,
    /// The directories below the workdir that are kept between sandboxes, and hold no results.
    pub caches: Vec<PathBuf>,
    pub timeout: Duration,
}

/// What a pull did, or would do.
#[derive(Debug, Default)]
#[must_use = "it holds the conflicts and failures"]
pub(crate) struct Pulled {
    pub added: Vec<PathBuf>,
    pub changed: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// Each file that changed on both sides, and where the sandbox's version was saved, if it was.
    pub conflicts: Vec<(PathBuf, Option<PathBuf>)>,
    pub failures: Vec<(PathBuf, io::Error)>,
    /// What went wrong in the sandbox as it packed the files.
    complaint: Option<String>,
}

/// Where the sandbox's files go.
enum Destination {
    /// Into the tree. A file that is deleted there is kept first.
    Tree(Copies),
    /// Into this directory, while the tree stays as it is.
    Aside(PathBuf),
}

impl Pull {
    /// Changes the tree. Once `cancelled` returns, the work is stopped and that is the error.
    pub async fn apply(
        self,
        copies: Copies,
        cancelled: impl Future<Output = Error>,
    ) -> Result<Pulled> {
        let work = Box::pin(self.run(Destination::Tree(copies)));
        until_cancelled(&self.container, cancelled, work).await
    }

    /// Changes nothing, and returns a patch that does to the tree what `apply` would.
    pub async fn diff(self, cancelled: impl Future<Output = Error>) -> Result<(Pulled, File)> {
        let aside = tempfile::tempdir().context("cannot make a temporary directory")?;
        let work = async {
            let mut pulled = self.run(Destination::Aside(aside.path().into())).await?;
            let (ours, theirs) = (self.root.clone(), aside.path().to_owned());
            blocking(move || {
                let mut output = BufWriter::new(tempfile::tempfile()?);
                pulled.write_patch(&ours, &theirs, &mut output)?;
                let mut file = output.into_inner()?;
                file.rewind()?;
                Ok((pulled, file))
            })
            .await
        };
        until_cancelled(&self.container, cancelled, Box::pin(work)).await
    }

    async fn run(&self, destination: Destination) -> Result<Pulled> {
        // No sync may change the sandbox, or the records, meanwhile.
        let lock = LedgerLock::take(&self.ledger).await?;
        let ledger = Ledger::open(Some(lock.clone())).await?;
        ensure!(
            !ledger.is_new,
            "no sync has sent this tree to the sandbox, so nothing tells what has changed there; \
             copy files with `modalbox cp`"
        );
        ensure!(
            ledger.unfinished.is_none(),
            "the last sync did not finish, so its work cannot be told from a command's; sync \
             again with `run --sync-only`"
        );
        let script = Script::new(&self.container, &self.workdir, &ledger, self.timeout);
        let (root, rules, place) = (self.root.clone(), self.rules.clone(), self.ledger.clone());
        let caches = self.caches.clone();
        let prepared = blocking(move || {
            let mut admission = Admission::new(&root, &rules, ledger.records.keys())?;
            caches.iter().for_each(|it| admission.leave_out(it));
            Ok((admission, ledger.records, history::read(&place)?))
        });
        // The command that packs starts meanwhile, which saves a round trip.
        let (started, fetch) = tokio::sync::oneshot::channel();
        let start = async {
            _ = started.send(Fetch::start(&self.container, &self.workdir).await?);
            Ok(())
        };
        let exchange = async |_, input, output: &mut ChildOutput| {
            let (candidates, bases) = Candidates::find(input, output, prepared).await?;
            let judge = Judge::new(self.root.clone(), bases, &destination);
            self.merge(judge, candidates, fetch.await?, &destination, &lock).await
        };
        Ok(tokio::try_join!(start, script.talk("pull", exchange))?.1)
    }

    async fn merge(
        &self,
        mut judge: Judge,
        candidates: Candidates,
        fetch: Fetch,
        destination: &Destination,
        lock: &LedgerLock,
    ) -> Result<Pulled> {
        // Deletions come first, since a file may take the place of a directory, or the reverse.
        let (wanted, judge) = blocking(move || Ok((judge.begin(candidates), judge))).await?;
        let directory = match destination {
            Destination::Tree(_) => &self.root,
            Destination::Aside(directory) => directory,
        };
        let judge = Arc::new(Mutex::new(judge));
        let deciding = judge.clone();
        let unpacker = Unpacker::new(directory).keep_local_modes();
        let unpacker = unpacker.decide(move |incoming| deciding.lock().place(incoming));
        let (unpacked, complaint) = fetch.unpack(&wanted, unpacker).await?;
        let (pulled, agreed) = judge.lock().finish(unpacked);
        if matches!(destination, Destination::Tree(_)) && !agreed.is_empty() {
            let lock = lock.clone();
            blocking(move || history::add(&lock, agreed)).await?;
        }
        Ok(Pulled { complaint, ..pulled })
    }
}

impl Pulled {
    /// Fails if there was a conflict, or a file that could not be saved or deleted.
    pub fn check(&self) -> Result<()> {
        let mut problems = Vec::from_iter(self.complaint.clone());
        for (path, why) in &self.failures {
            problems.push(format!("{} is left out: {why}", some_of(&[path])));
        }
        for (path, beside) in &self.conflicts {
            let theirs = beside.as_ref().map(|it| format!(", and theirs is {}", some_of(&[it])));
            let (path, theirs) = (some_of(&[path]), theirs.unwrap_or_default());
            problems.push(format!("{path} changed here and in the sandbox; yours stays{theirs}"));
        }
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(())
    }

    fn write_patch(
        &mut self,
        ours: &Path,
        theirs: &Path,
        output: &mut impl io::Write,
    ) -> Result<()> {
        let mut paths = Vec::from_iter(self.deleted.iter().map(|it| (it, true, false)));
        paths.extend(self.changed.iter().map(|it| (it, true, true)));
        paths.extend(self.added.iter().map(|it| (it, false, true)));
        paths.sort();
        for (path, has_old, has_new) in paths {
            let read = |root: &Path, is_there: bool| {
                is_there.then(|| patch::Version::read(&root.join(path))).transpose()
            };
            match read(ours, has_old).and_then(|old| Ok((old, read(theirs, has_new)?))) {
                Ok((old, new)) => patch::write(output, path, old, new)?,
                Err(why) => self.failures.push((path.clone(), why)),
            }
        }
        Ok(())
    }
}
