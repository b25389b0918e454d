//! What a run comes to: its exit status, and a report on stderr.

mod shards;

use std::{
    fmt,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;

use super::{console::note, exit, signals::Interrupted};
use crate::{lease::Claim, sync::Synced};

/// How many left-out directories the summary names. `sync-plan` names all.
const MAX_NAMED: usize = 5;
/// What a shell exits with if it cannot find a program.
const NOT_FOUND: u8 = 127;

#[derive(Debug, clap::Args)]
pub(super) struct SummaryFlags {
    /// Print no build log, no progress and no summary
    #[arg(long, short)]
    pub quiet: bool,

    /// End stderr with a line of JSON: the times, and why the run ended as it did
    ///
    /// Its `error_kind` tells a command's own 124 or 125 from ours. The value is
    /// `command-exit`, `timeout`, `canceled`, `usage`, `modalbox` or null. The first
    /// failure decides the exit status.
    #[arg(long)]
    #[arg(verbatim_doc_comment)]
    timing_json: bool,

    /// Text to repeat in that JSON
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum ErrorKind {
    CommandExit,
    Timeout,
    Canceled,
    Usage,
    Modalbox,
}

/// The figures of a run, as `--timing-json` prints them.
#[derive(Default, Serialize)]
struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<u16>,
    lease_id: Option<String>,
    slug: Option<String>,
    sandbox_id: Option<String>,
    label: Option<String>,
    kept: bool,
    /// Whether the command runs on as a job.
    detached: bool,
    /// Until the sandbox was ready, with the scan of the tree if it is a new one.
    lease_ms: Option<u128>,
    sync: Option<Synced>,
    command_ms: Option<u128>,
    total_ms: u128,
    estimated_usd: Option<f64>,
    exit_code: u8,
    /// The command's own status, if it got as far as having one.
    command_exit_code: Option<u8>,
    run_status: &'static str,
    error_kind: Option<ErrorKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shards: Vec<Record>,
}

/// Collects what a run reports at its end.
pub(super) struct Summary {
    record: Record,
    started: Instant,
    /// When a shard was done, which may be long before the last one is.
    ended: Option<Instant>,
    /// Since when the sandbox has been paid for, and the price of an hour.
    billed: Option<(Instant, f64)>,
}

impl Summary {
    pub fn start(flags: &SummaryFlags) -> Self {
        let record = Record { label: flags.label.clone(), ..Record::default() };
        Self { record, started: Instant::now(), ended: None, billed: None }
    }

    pub fn note_lease(&mut self, claim: &Claim) {
        self.record.lease_id = Some(claim.id.clone());
        self.record.slug = Some(claim.slug.clone());
        self.record.sandbox_id = claim.sandbox_id.clone();
        self.record.lease_ms = Some(self.started.elapsed().as_millis());
        self.billed = Some((Instant::now(), claim.hourly_usd));
    }

    pub fn note_sync(&mut self, synced: Synced) {
        self.record.sync = Some(synced);
    }

    pub fn note_command(&mut self, took: Duration) {
        self.record.command_ms = Some(took.as_millis());
    }

    pub fn note_exit(&mut self, status: u8) {
        self.record.command_exit_code = Some(status);
        if status != 0 {
            self.note_failure(status, ErrorKind::CommandExit);
        }
    }

    pub fn note_detached(&mut self) {
        self.record.detached = true;
    }

    pub fn note_kept(&mut self) {
        self.record.kept = true;
    }

    /// Prints an error at once, since a clean-up may follow.
    pub fn note_result(&mut self, result: Result<()>) {
        let Err(mut error) = result else { return };
        if let Some(index) = self.record.shard.filter(|_| !error.is::<Interrupted>()) {
            error = error.context(format!("shard {index}"));
        }
        let status = exit::report(&error);
        let kind = match status {
            _ if error.is::<Interrupted>() => ErrorKind::Canceled,
            exit::TIMED_OUT => ErrorKind::Timeout,
            exit::USAGE => ErrorKind::Usage,
            _ => ErrorKind::Modalbox,
        };
        self.note_failure(status, kind);
    }

    pub fn has_failed(&self) -> bool {
        self.record.error_kind.is_some()
    }

    fn into_record(self) -> Record {
        let ended = self.ended.unwrap_or_else(Instant::now);
        let cost =
            |(since, hourly): (Instant, f64)| hourly * (ended - since).as_secs_f64() / 3600.0;
        Record {
            total_ms: (ended - self.started).as_millis(),
            estimated_usd: self.billed.map(cost).or(self.record.estimated_usd),
            run_status: match self.record.error_kind {
                None => "succeeded",
                Some(ErrorKind::Timeout) => "timed-out",
                Some(ErrorKind::Canceled) => "canceled",
                Some(_) => "failed",
            },
            ..self.record
        }
    }

    pub fn finish(self, flags: &SummaryFlags) -> ExitCode {
        let record = self.into_record();
        if let Some(status) = record.command_exit_code.filter(|_| !flags.quiet) {
            hint_at_setup(status);
        }
        if !flags.quiet && (record.slug.is_some() || !record.shards.is_empty()) {
            note(&record);
        }
        if flags.timing_json {
            // The command's own stderr may have ended in the middle of a line.
            let start = if flags.quiet { "\n" } else { "" };
            if let Ok(json) = serde_json::to_string(&record) {
                note(format_args!("{start}{json}"));
            }
        }
        record.exit_code.into()
    }

    /// The first failure decides the exit status.
    fn note_failure(&mut self, status: u8, kind: ErrorKind) {
        if !self.has_failed() {
            (self.record.exit_code, self.record.error_kind) = (status, Some(kind));
        }
    }
}

/// Points to `[setup]` if a command's status says that a program is missing.
pub(super) fn hint_at_setup(status: u8) {
    if status == NOT_FOUND {
        note(
            "hint: if the image lacks a program, install it once under `[setup]` in modalbox.toml. \
             To run a whole command line, quote it after --shell",
        );
    }
}

fn seconds(ms: u128) -> String {
    format!("{:.2}s", ms as f64 / 1000.0)
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.slug.clone().unwrap_or_else(|| self.shard_table());
        match self.exit_code {
            0 if self.detached => write!(f, "{subject}: started")?,
            code => write!(f, "{subject}: exit {code}")?,
        }
        if let Some(sync) = &self.sync {
            let Synced { files, files_sent, files_removed, bytes_sent, .. } = *sync;
            let took = seconds(sync.compare_ms + sync.transfer_ms);
            write!(f, ", sync {took} ({files_sent} of {files} files in {}", ByteSize(bytes_sent))?;
            if files_removed > 0 {
                write!(f, ", {files_removed} removed")?;
            }
            if !sync.left_out.is_empty() {
                let (named, others) = sync.left_out.split_at(sync.left_out.len().min(MAX_NAMED));
                write!(f, "; left out as generated: {}", named.join(", "))?;
                if !others.is_empty() {
                    write!(f, " and {} more", others.len())?;
                }
            }
            write!(f, ")")?;
        }
        if let Some(ms) = self.command_ms {
            write!(f, ", command {}", seconds(ms))?;
        }
        if self.detached {
            return Ok(());
        }
        let cost = self.estimated_usd.unwrap_or_default();
        write!(f, ", total {}, estimated cost ${cost:.6}", seconds(self.total_ms))
    }
}
