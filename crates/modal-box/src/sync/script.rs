//! Talks to `sync.sh` in the sandbox.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    task::{Poll, ready},
    time::Duration,
};

use anyhow::{Context, Error, Result, ensure};
use futures_util::{StreamExt, stream};
use modal_client::{Child, ChildOutput, ChildStdin, Command, CommandId, Container, Outcome};
use sha2::{Digest as _, Sha256};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    sync::mpsc::Receiver,
};

use super::{
    Latch,
    archive::Piece,
    content::{Content, Digest, FILE, KIND, LINK, kind_and_mode},
    ledger::Ledger,
    tree::{RelativePath, is_below_root},
};

const SCRIPT: &str = include_str!("sync.sh");
/// The script is larger than most edits, so the sandbox keeps it.
const LOADER: &str = include_str!("load.sh");
/// The loader was given no text, and the sandbox has not kept the script.
const NOT_LOADED: Outcome = Outcome::Exited(3);
const STATE_DIRECTORY: &str = "/tmp/.modalbox-sync";
const RECORD_END: &[u8] = b"//\n";
/// A path has at most 4096 bytes.
const MAX_RECORD_BYTES: u64 = 8192;
const MAX_STAMPS: usize = 1_000_000;
const MAX_COMPLAINT_BYTES: usize = 2000;
const FAILED: &str = "the sandbox's side of the sync failed";

/// A time on the sandbox's clock, as `stat` prints it in UTC. Its order is that of its bytes.
pub(super) type SandboxTime = Vec<u8>;

/// What the sandbox says of the paths that earlier syncs put there.
pub(super) enum Survey {
    /// The workdir has just been made.
    Empty,
    /// The sandbox has no stamps for this ledger. By its own record, syncs put these paths there.
    Unknown { synced: Vec<RelativePath> },
    /// All is as the last sync left it, but for these.
    Known { changed: Vec<RelativePath>, missing: Vec<RelativePath> },
}

impl Survey {
    pub fn is_unchanged(&self) -> bool {
        matches!(self, Self::Known { changed, missing } if changed.is_empty() && missing.is_empty())
    }
}

/// What `stat` says of a path.
pub(super) struct Stamp {
    /// The bits of its mode that tell a file from a link or a directory.
    pub kind: u32,
    pub changed_at: SandboxTime,
}

impl Stamp {
    pub fn is_file_or_link(&self) -> bool {
        matches!(self.kind, FILE | LINK)
    }

    /// Reads `MODE SIZE INODE MTIME CTIME ./PATH`. The path may be written to, so it is checked.
    fn parse(record: &[u8]) -> Option<(RelativePath, Self)> {
        let (facts, path) = split_path(record).filter(|(_, path)| is_below_root(path))?;
        let mut words = str::from_utf8(facts).ok()?.splitn(5, ' ');
        let kind = u32::from_str_radix(words.next()?, 16).ok()? & KIND;
        Some((path.into(), Self { kind, changed_at: words.nth(3)?.into() }))
    }
}

/// What the sandbox says once it has applied an archive.
#[derive(Default)]
pub(super) struct Receipt {
    /// Of what it then held at the paths that it wrote. A sync with no ledger gets none.
    pub checksum: Vec<u8>,
    pub time: SandboxTime,
}

/// The script stopped talking, so its exit status and stderr have the cause.
#[derive(Debug, thiserror::Error)]
#[error("the sandbox's side of the sync ended early")]
struct HungUp;

/// The packer stopped before the archive's end, so its own error has the cause.
#[derive(Debug, thiserror::Error)]
#[error("the archive was not finished")]
pub(super) struct Unfinished;

/// The script, for one workdir and one ledger.
pub(super) struct Script {
    container: Container,
    workdir: String,
    /// Where the sandbox keeps it, beside its stamps.
    path: String,
    timeout: Duration,
    /// Whether the ledger is new, so that the sandbox is sure to lack the script.
    is_new: bool,
    /// The path of the latch that a sync opens, or empty.
    latch: String,
}

impl Script {
    pub fn new(container: &Container, workdir: &str, ledger: &Ledger, timeout: Duration) -> Self {
        let tidy: PathBuf = Path::new(workdir).components().collect();
        let place = hex::encode(Sha256::digest(tidy.as_os_str().as_bytes()));
        let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(SCRIPT) as u32;
        let path = format!("{STATE_DIRECTORY}/w{place:.16}/{:016x}/{version:x}.sh", ledger.id);
        let (container, workdir) = (container.clone(), workdir.into());
        Self { container, workdir, path, timeout, is_new: ledger.is_new, latch: String::new() }
    }

    /// Has a sync open `latch` once the tree is whole.
    pub fn opening(self, latch: Option<&Latch>) -> Self {
        Self { latch: latch.map(Latch::path).unwrap_or_default(), ..self }
    }

    /// Runs a step that prints a survey, and then takes input or none at all.
    pub async fn talk<T>(
        &self,
        step: &str,
        exchange: impl AsyncFnOnce(CommandId, ChildStdin, &mut ChildOutput) -> Result<T>,
    ) -> Result<T> {
        let (mut child, mut input, mut output) = self.start(step, self.is_new).await?;
        if !self.is_new && output.fill_buf().await?.is_empty() && child.wait().await? == NOT_LOADED
        {
            (child, input, output) = self.start(step, true).await?;
        }
        let id = child.id().clone();
        let talk = async {
            match exchange(id, input, &mut output).await {
                Err(error) if error.is::<HungUp>() => Ok(None),
                result => result.map(Some),
            }
        };
        let wait = async { anyhow::Ok(child.wait_with_output().await?) };
        let (result, ended) = tokio::try_join!(talk, wait)?;
        ended.check().context(FAILED)?;
        Ok(result.ok_or(HungUp)?)
    }

    /// What each of `paths` holds now. One that is missing is left out.
    pub async fn inspect(&self, paths: &[RelativePath]) -> Result<HashMap<RelativePath, Content>> {
        let command = self.step("inspect", false).input(path_list(paths)).max_output(usize::MAX);
        let output = command.output().await?.check().context(FAILED)?;
        let (mut rest, mut found) = (&output.stdout[..], HashMap::new());
        while !rest.is_empty() {
            let record = read_record(&mut rest).await?;
            note_fact(&record, &mut found).ok_or_else(|| garbled(&record))?;
        }
        Ok(found)
    }

    /// Has all that is in the workdir by now count as no command's work.
    pub async fn inherit(&self) -> Result<()> {
        self.step("inherit", true).input("").output().await?.check().context(FAILED).map(drop)
    }

    /// Ends the script of a sync whose process died, lest the two write at once.
    pub async fn kill(&self, id: &CommandId) -> Result<()> {
        match self.container.attach(id).await {
            Ok(child) => Ok(child.kill().await.map(drop)?),
            Err(modal_client::Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn start(&self, name: &str, loads: bool) -> Result<(Child, ChildStdin, ChildOutput)> {
        let step = self.step(name, loads);
        let mut child = step.max_output(MAX_COMPLAINT_BYTES).kill_on_drop().spawn().await?;
        let streams = child.stdin.take().zip(child.stdout.take());
        let (input, output) = streams.context("the command has no streams")?;
        Ok((child, input, output))
    }

    /// With `loads`, the script's text goes along.
    fn step(&self, name: &str, loads: bool) -> Command {
        let text = if loads { SCRIPT } else { "" };
        let arguments = [&self.path, text, name, &self.workdir, &self.latch];
        self.container.helper_script(LOADER).args(arguments).timeout(self.timeout)
    }
}

pub(super) async fn survey(
    output: &mut (impl AsyncBufRead + Unpin),
) -> Result<(Survey, SandboxTime)> {
    let (mut changed, mut missing, mut synced) = (Vec::new(), Vec::new(), Vec::new());
    let mut time = SandboxTime::new();
    loop {
        let record = read_record(output).await?;
        match split_word(&record) {
            (b"time", now) => time = now.into(),
            (b"changed", path) => changed.push(path.into()),
            (b"missing", path) => missing.push(path.into()),
            // These can be removed, so they must lie in the workdir.
            (b"synced", [b'.', b'/', path @ ..]) if is_below_root(path) => synced.push(path.into()),
            (b"end", b"empty") => return Ok((Survey::Empty, time)),
            (b"end", b"unknown") => return Ok((Survey::Unknown { synced }, time)),
            (b"end", b"known") => return Ok((Survey::Known { changed, missing }, time)),
            _ => return Err(garbled(&record)),
        }
    }
}

/// The stamps of those `paths` that exist, and of all below them.
pub(super) async fn walk(
    input: &mut ChildStdin,
    output: &mut ChildOutput,
    paths: &[RelativePath],
) -> Result<BTreeMap<RelativePath, Stamp>> {
    let list = path_list(paths);
    let request = [format!("walk {}\n", list.len()).into_bytes(), list].concat();
    input.write_all(&request).await.map_err(unsent)?;
    stamps(output).await
}

pub(super) async fn stamps(
    output: &mut (impl AsyncBufRead + Unpin),
) -> Result<BTreeMap<RelativePath, Stamp>> {
    let mut stamps = BTreeMap::new();
    loop {
        let record = read_record(output).await?;
        if record == b"end" {
            return Ok(stamps);
        }
        stamps.extend([Stamp::parse(&record).ok_or_else(|| garbled(&record))?]);
        ensure!(
            stamps.len() <= MAX_STAMPS,
            "the sandbox has over {MAX_STAMPS} new files; name what commands make in .gitignore"
        );
    }
}

/// Sends an archive. One of several pieces goes as a stream, so that the link is never idle.
pub(super) async fn send(
    mut input: ChildStdin,
    mut pieces: Receiver<Piece>,
    mut on_piece: impl FnMut(&Piece),
) -> Result<()> {
    let first = pieces.recv().await.ok_or(Unfinished)?;
    let mut is_whole = first.is_last;
    on_piece(&first);
    let sent = if is_whole {
        input.write_last(&first.bytes).await
    } else {
        let rest = stream::poll_fn(|cx| {
            if is_whole {
                return Poll::Ready(None);
            }
            let Some(piece) = ready!(pieces.poll_recv(cx)) else {
                return Poll::Ready(Some(Err(io::Error::other(Unfinished))));
            };
            on_piece(&piece);
            is_whole = piece.is_last;
            Poll::Ready(Some(Ok(piece.bytes)))
        });
        input.write_last_pieces(stream::iter([Ok(first.bytes)]).chain(rest)).await
    };
    if is_whole { after_last_write(sent) } else { sent.map_err(unsent) }
}

/// Says that there is no archive. An input that merely ends may be that of a sync that failed.
pub(super) async fn send_nothing(mut input: ChildStdin) -> Result<()> {
    after_last_write(input.write_last(b"unchanged\n").await)
}

/// The script's exit can overtake the reply to the last write. Its status tells the rest.
fn after_last_write(sent: io::Result<()>) -> Result<()> {
    match sent.map_err(unsent) {
        Err(error) if error.is::<HungUp>() => Ok(()),
        sent => sent,
    }
}

pub(super) async fn receipt(output: &mut (impl AsyncBufRead + Unpin)) -> Result<Receipt> {
    let mut receipt = Receipt::default();
    loop {
        let record = read_record(output).await?;
        match split_word(&record) {
            (b"checksum", checksum) => receipt.checksum = checksum.into(),
            (b"time", time) => receipt.time = time.into(),
            (b"end", b"") => return Ok(receipt),
            _ => return Err(garbled(&record)),
        }
    }
}

fn unsent(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => HungUp.into(),
        _ if error.get_ref().is_some_and(|cause| cause.is::<Unfinished>()) => Unfinished.into(),
        _ => error.into(),
    }
}

/// Paths as the scripts take them. The `./` keeps any from being read as an option.
pub(crate) fn path_list(paths: &[RelativePath]) -> Vec<u8> {
    paths.iter().flat_map(|path| [b"./", &path[..], b"\0"]).collect::<Vec<_>>().concat()
}

pub(super) async fn read_record(output: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>> {
    let (mut output, mut record) = (output.take(MAX_RECORD_BYTES), Vec::new());
    while !record.ends_with(RECORD_END) {
        if output.read_until(b'\n', &mut record).await? == 0 {
            return Err(if record.is_empty() { HungUp.into() } else { garbled(&record) });
        }
    }
    record.truncate(record.len() - RECORD_END.len());
    Ok(record)
}

/// The first word of a record, and what follows the space after it.
fn split_word(record: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b' ', record).map_or((record, b""), |at| (&record[..at], &record[at + 1..]))
}

/// Splits `FACTS ./PATH`.
pub(super) fn split_path(record: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memmem::find(record, b" ./").map(|at| (&record[..at], &record[at + 3..]))
}

/// Takes `MODE SIZE ... ./PATH`, or `DIGEST  ./PATH` after it.
fn note_fact(record: &[u8], found: &mut HashMap<RelativePath, Content>) -> Option<()> {
    let (facts, path) = split_path(record)?;
    let mut words = str::from_utf8(facts).ok()?.split(' ');
    match (words.next()?, words.next()?) {
        (sum, "") => {
            let digest = Digest::from_str_radix(sum.get(..32)?, 16).ok()?;
            found.entry(path.into()).and_modify(|content| content.digest = digest);
        }
        (mode, size) => {
            let mode = kind_and_mode(u32::from_str_radix(mode, 16).ok()?);
            found.insert(path.into(), Content { mode, size: size.parse().ok()?, digest: 0 });
        }
    }
    Some(())
}

pub(super) fn garbled(record: &[u8]) -> Error {
    let start = record[..record.len().min(200)].escape_ascii();
    anyhow::anyhow!("the sandbox sent `{start}`, which makes no sense")
}

#[test]
fn fuzz_replies() {
    use futures_util::FutureExt;

    use crate::fuzz::{bytes, check};
    let words = ["changed ", "missing ", "end ", " ./", "//\n", "f", "+", "../"];
    let surveys =
        ["time 1//\nchanged a//\nmissing b\nc//\nend known//\n", "synced ./a/b//\nend unknown//\n"];
    check(&surveys, &words, |text| {
        let found = survey(&mut &bytes(text)[..]).now_or_never().unwrap();
        if let Ok((Survey::Unknown { synced }, _)) = &found {
            assert!(synced.iter().all(|path| !path.starts_with(b"../") && path[0] != b'/'));
        }
        found.is_ok()
    });
    check(&["81a4 7 1 2 2000-01-01 ./a/b"], &words, |text| {
        Stamp::parse(&bytes(text)).inspect(|(path, _)| assert!(is_below_root(path))).is_some()
    });
    check(&["81a4 7 1 2 ./a", "9f86d081884c7d659a2feaa0c55ad015a3bf  ./a"], &words, |text| {
        note_fact(&bytes(text), &mut HashMap::new()).is_some()
    });
}
