//! A copy in the sandbox of the files that were sent, from which a patch can be made without Git.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    fs::File,
    io::{self, BufWriter, Seek},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use modal_client::{Command, Container, Outcome, Unpacker};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{
    GENERATED_NAMES, Rules, Tree,
    copies::some_of,
    fetch::Fetch,
    listing::Admission,
    pull::patch::{self, Version},
    script::{garbled, path_list, read_record, split_path},
    tree::{RelativePath, as_path, is_below_root},
};
use crate::{files::blocking, saved::MAX_ENTRY_BYTES};

/// One large file must not cost all the rest.
const MAX_FILE_MIB: u64 = 32;
const MAX_LISTING_BYTES: usize = 128 << 20;
const NO_COPY: Outcome = Outcome::Exited(3);

/// A changed path that a patch lacks.
#[derive(Debug)]
pub(crate) struct LeftOut {
    pub path: RelativePath,
    /// What the path is, such as `over 32 MiB`.
    pub why: String,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, which is {}", some_of(&[as_path(&self.path)]), self.why)
    }
}

/// The pristine copy of one directory.
pub(crate) struct Pristine<'a> {
    pub container: &'a Container,
    pub directory: &'a str,
    /// The limit on each command.
    pub timeout: Duration,
}

/// A path at which the directory may differ from the copy.
#[derive(Clone, Copy)]
struct Difference {
    was_sent: bool,
    /// `None` if it is gone.
    size: Option<u64>,
}

type Differences = BTreeMap<RelativePath, Difference>;

/// Files of the sandbox, in a temporary directory.
struct Fetched {
    directory: TempDir,
    failures: HashMap<PathBuf, io::Error>,
}

impl Pristine<'_> {
    /// Makes the copy, of the files of `tree`, which have just been synced to the directory.
    pub async fn keep(&self, tree: &Tree) -> Result<()> {
        let names = Vec::from_iter(tree.files().map(|(it, _)| it.as_os_str().as_bytes().to_vec()));
        Ok(self.step("keep").input(path_list(&names)).output().await?.check().map(drop)?)
    }

    /// Leaves the other files that are there by now out of patches. Returns whether there is a copy.
    pub async fn mark(&self) -> Result<bool> {
        let output = self.step("mark").output().await?;
        Ok(output.outcome != NO_COPY && output.check()?.success())
    }

    /// All that differs from the copy, and what that patch lacks. `None` if there is no copy.
    pub async fn patch(&self) -> Result<Option<(File, Vec<LeftOut>)>> {
        let output = self.step("compare").max_output(MAX_LISTING_BYTES).output().await?;
        if output.outcome == NO_COPY {
            return Ok(None);
        }
        let output = output.check()?;
        ensure!(!output.stdout.is_cut(), "it has too many new files to list");
        let (differences, rule_files) = parse(&output.stdout).await?;
        let rules = self.fetch(self.directory, &rule_files).await?;
        let mut differences = blocking(move || not_ignored(differences, &rules)).await?;

        let is_large = |it: &Difference| it.size > Some(MAX_FILE_MIB << 20);
        let large = differences.extract_if(.., |_, it| is_large(it));
        let mut left_out = Vec::from_iter(
            large.map(|(path, _)| LeftOut { path, why: format!("over {MAX_FILE_MIB} MiB") }),
        );
        let paths = |is_wanted: fn(&Difference) -> bool| -> Vec<RelativePath> {
            differences.iter().filter(|(_, it)| is_wanted(it)).map(|(it, _)| it.clone()).collect()
        };
        let (sent, present) = (paths(|it| it.was_sent), paths(|it| it.size.is_some()));
        let copy = format!("{}/files", self.store());
        let (old, new) =
            tokio::try_join!(self.fetch(&copy, &sent), self.fetch(self.directory, &present))?;
        let write = move || {
            let mut output = BufWriter::new(tempfile::tempfile()?);
            for (name, difference) in differences {
                let path = as_path(&name);
                let before = difference.was_sent.then(|| old.read(path)).transpose();
                match (before, difference.size.map(|_| new.read(path)).transpose()) {
                    (Ok(Some(before)), Ok(Some(after))) if before.covers(&after) => {}
                    (Ok(before), Ok(after)) => patch::write(&mut output, path, before, after)?,
                    (Err(why), _) | (_, Err(why)) => {
                        left_out.push(LeftOut { path: name, why: format!("unreadable: {why}") })
                    }
                }
            }
            let mut file = output.into_inner()?;
            file.rewind()?;
            Ok(Some((file, left_out)))
        };
        blocking(write).await
    }

    /// A file that has gone away meanwhile shows when it is read.
    async fn fetch(&self, from: &str, paths: &[RelativePath]) -> Result<Fetched> {
        let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
        let mut failures = HashMap::new();
        if !paths.is_empty() {
            let unpacker =
                Unpacker::new(directory.path()).keep_local_modes().max_bytes(MAX_ENTRY_BYTES);
            let fetch = Fetch::start(self.container, from).await?;
            failures.extend(fetch.unpack(paths, unpacker).await?.0.failures);
        }
        Ok(Fetched { directory, failures })
    }

    fn store(&self) -> String {
        format!("/var/lib/modalbox/pristine-{:.16}", hex::encode(Sha256::digest(self.directory)))
    }

    fn step(&self, name: &str) -> Command {
        let arguments = [name, self.directory, &self.store(), &GENERATED_NAMES.join(" ")];
        let script = self.container.helper_script(include_str!("pristine.sh"));
        script.args(arguments).timeout(self.timeout).kill_on_drop()
    }
}

impl Fetched {
    fn read(&self, path: &Path) -> io::Result<Version> {
        match self.failures.get(path) {
            Some(why) => Err(io::Error::other(why.to_string())),
            None => Version::read(&self.directory.path().join(path)),
        }
    }
}

/// Also returns the files that say what to ignore. Those matter only if some file is new.
async fn parse(mut listing: &[u8]) -> Result<(Differences, Vec<RelativePath>)> {
    let (mut differences, mut rule_files) = (Differences::new(), Vec::new());
    while !listing.is_empty() {
        let record = read_record(&mut listing).await?;
        let parts = split_path(&record).filter(|(_, path)| is_below_root(path));
        let parts = parts.and_then(|(facts, path)| {
            let (word, size) = str::from_utf8(facts).ok()?.split_once(' ')?;
            Some((word, size.parse::<u64>().ok()?, path.to_vec()))
        });
        let (word, size, path) = parts.ok_or_else(|| garbled(&record))?;
        if word == "rules" {
            rule_files.push(path);
        } else {
            let size = (word != "gone").then_some(size);
            differences.insert(path, Difference { was_sent: word != "new", size });
        }
    }
    if differences.values().all(|it| it.was_sent) {
        rule_files.clear();
    }
    Ok((differences, rule_files))
}

/// Drops the new files that a sync would not send from a tree with these rules. This blocks.
fn not_ignored(differences: Differences, rules: &Fetched) -> Result<Differences> {
    let mut admission = Admission::new(rules.directory.path(), &Rules::default(), [].iter())?;
    let mut kept = Differences::new();
    for (path, difference) in differences {
        if difference.was_sent || admission.admits_file(&path)? {
            kept.insert(path, difference);
        }
    }
    Ok(kept)
}
