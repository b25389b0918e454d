//! Shows that the properties can fail. Each mutant is a fault put into a scratch copy of the
//! client's source, which must compile and must then fail the check that it names.

mod list;
mod scratch;

use std::{fmt, fs, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
pub use list::MUTANTS;

use self::scratch::Scratch;
use crate::model::{self, Property};

const CLIENT_SOURCE: &str = "crates/modal-client/src";

/// One change to the client.
#[derive(Debug)]
pub struct Mutant {
    /// What the client then does wrong.
    pub name: &'static str,
    /// What must notice.
    pub caught_by: Check,
    file: &'static str,
    /// Text that occurs once in the file.
    from: &'static str,
    to: &'static str,
}

/// What holds the client to a promise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// A property of the model, whose commands are scripted.
    Model(Property),
    /// The client's test of commands' limits whose name holds this. It runs real processes.
    Test(&'static str),
}

impl Check {
    fn arguments(self) -> Vec<String> {
        match self {
            Self::Model(property) => {
                ["model", "--no-shrink", "--property", &property.to_string()].map(Into::into).into()
            }
            Self::Test(name) => vec![name.into()],
        }
    }

    fn sign_of_failure(self) -> String {
        match self {
            Self::Model(property) => model::broken(property),
            Self::Test(_) => "FAILED. 0 passed; 1 failed".into(),
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Model(property) => property.fmt(f),
            Self::Test(_) => f.pad("command_limits"),
        }
    }
}

/// Tries the mutants whose name holds `filter`, and prints a row for each. Returns whether there
/// were any and all were caught.
pub fn run(filter: &str) -> Result<bool> {
    let scratch = Scratch::of(workspace_root())?;
    let (mut tried, mut caught) = (0, 0);
    for mutant in MUTANTS.iter().filter(|mutant| mutant.name.contains(filter)) {
        let started = Instant::now();
        let result = mutant.catch(&scratch);
        let (Mutant { name, caught_by, .. }, secs) = (mutant, started.elapsed().as_secs());
        match &result {
            Ok(when) => println!("{name:<44}{caught_by:<20}{secs:>3} s  caught {when}"),
            Err(error) => println!("{name:<44}{caught_by:<20}{secs:>3} s  NOT CAUGHT: {error:#}"),
        }
        tried += 1;
        caught += usize::from(result.is_ok());
    }
    println!("{caught} of {tried} mutants caught");
    Ok(tried > 0 && caught == tried)
}

impl Mutant {
    fn catch(&self, scratch: &Scratch) -> Result<String> {
        let path = scratch.path().join(CLIENT_SOURCE).join(self.file);
        let original = fs::read_to_string(&path).with_context(|| self.file)?;
        fs::write(&path, self.apply(&original)?)?;
        let built = match self.caught_by {
            Check::Model(_) => scratch.build_model(),
            Check::Test(_) => scratch.build_tests(),
        };
        fs::write(&path, original)?;

        // A crash, or an error in the harness, is no catch.
        let (mut program, sign) = (built?, self.caught_by.sign_of_failure());
        let run = program.args(self.caught_by.arguments()).output()?;
        let report = String::from_utf8_lossy(&run.stdout);
        ensure!(report.contains(&sign), "{} ({})", report.trim(), run.status);
        Ok(match self.caught_by {
            Check::Model(_) => report.lines().next().unwrap_or_default().replace("FAILED ", ""),
            Check::Test(name) => format!("by {name}"),
        })
    }

    fn apply(&self, source: &str) -> Result<String> {
        let (Self { file, from, to, .. }, count) = (self, source.matches(self.from).count());
        ensure!(count == 1, "it no longer applies: {file} holds `{from}` {count} times");
        Ok(source.replace(from, to))
    }
}

fn workspace_root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_mutant_applies_to_the_source() {
        for mutant in MUTANTS {
            let path = workspace_root().join(CLIENT_SOURCE).join(mutant.file);
            let result = mutant.apply(&fs::read_to_string(path).unwrap());
            result.with_context(|| format!("update `{}` in mutants/list.rs", mutant.name)).unwrap();
        }
    }

    #[test]
    fn text_that_is_missing_or_ambiguous_does_not_apply() {
        let mutant = &MUTANTS[0];
        assert!(mutant.apply("").is_err() && mutant.apply(&mutant.from.repeat(2)).is_err());
    }

    #[test]
    fn every_property_has_a_mutant() {
        for property in Property::value_variants() {
            assert!(
                MUTANTS.iter().any(|mutant| mutant.caught_by == Check::Model(*property)),
                "{property}"
            );
        }
    }
}
