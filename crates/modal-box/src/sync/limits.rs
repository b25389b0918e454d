//! How large a tree is, and the guardrails on that.

use std::{cmp::Reverse, collections::HashMap, fmt, path::Path};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde::Serialize;

use super::Tree;

/// A number of files and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    /// How many files and links.
    pub files: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl Amount {
    fn and_file(self, bytes: u64) -> Self {
        Self { files: self.files + 1, bytes: self.bytes + bytes }
    }

    fn reaches(self, limit: Self) -> bool {
        self.files >= limit.files || self.bytes >= limit.bytes
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.files == 1 { "" } else { "s" };
        write!(f, "{} file{plural}, {}", self.files, ByteSize(self.bytes))
    }
}

/// What one file or directory adds to a tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PathSize {
    /// Its path below the root.
    pub path: String,
    /// All that it holds.
    #[serde(flatten)]
    pub amount: Amount,
}

/// The sizes from which a tree is probably a mistake. Either figure is enough to reach one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// From here on there is a warning.
    pub warn: Amount,
    /// From here on the tree is refused.
    pub fail: Option<Amount>,
}

impl Limits {
    /// Refuses a tree that is too large, and returns a warning for one that is nearly so.
    pub fn check(&self, tree: &Tree) -> Result<Option<String>> {
        let total = tree.total();
        let describe = |limit: Amount| {
            let by_count = total.files >= limit.files;
            let weight = |amount: Amount| if by_count { amount.files } else { amount.bytes };
            let largest = largest(tree.directories(), 5, weight).into_iter();
            let lines = largest.map(|it| format!("\n  {}: {}", it.path, it.amount));
            format!("the tree has {total}{}", lines.collect::<String>())
        };
        if let Some(limit) = self.fail.filter(|&limit| total.reaches(limit)) {
            bail!(
                "{}\n\nhint: a sync stops at {} files or {}; exclude some in {}, or pass \
                 --force-sync-large",
                describe(limit),
                limit.files,
                ByteSize(limit.bytes),
                super::IGNORE_FILE
            );
        }
        Ok(total.reaches(self.warn).then(|| describe(self.warn)))
    }
}

impl Tree {
    /// The size of the whole tree.
    pub(crate) fn total(&self) -> Amount {
        self.files().fold(Amount::default(), |total, (_, bytes)| total.and_file(bytes))
    }

    /// The `count` largest files.
    pub(crate) fn largest_files(&self, count: usize) -> Vec<PathSize> {
        let files = self.files().map(|(path, bytes)| (path, Amount { files: 1, bytes }));
        largest(files, count, |amount| amount.bytes)
    }

    /// The `count` largest directories, each with all that is below it.
    pub(crate) fn largest_directories(&self, count: usize) -> Vec<PathSize> {
        largest(self.directories(), count, |amount| amount.bytes)
    }

    fn directories(&self) -> HashMap<&Path, Amount> {
        let mut amounts = HashMap::<_, Amount>::new();
        for (path, bytes) in self.files() {
            for directory in path.ancestors().skip(1).filter(|it| *it != Path::new("")) {
                let amount = amounts.entry(directory).or_default();
                *amount = amount.and_file(bytes);
            }
        }
        amounts
    }
}

fn largest<'a>(
    amounts: impl IntoIterator<Item = (&'a Path, Amount)>,
    count: usize,
    weight: impl Fn(Amount) -> u64,
) -> Vec<PathSize> {
    let mut amounts = Vec::from_iter(amounts);
    amounts.sort_unstable_by_key(|&(path, amount)| (Reverse(weight(amount)), path.as_os_str()));
    let sized = |(path, amount): (&Path, _)| PathSize { path: path.display().to_string(), amount };
    amounts.into_iter().take(count).map(sized).collect()
}
