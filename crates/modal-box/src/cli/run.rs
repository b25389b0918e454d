//! `run` and `shell`: what to run. `session` has the steps around it.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ArgGroup;

use super::{
    exit::UsageError,
    on_box::ProjectFlag,
    pull,
    session::{Session, Work},
    shard::MAX_SHARDS,
};
use crate::sync::Download;

/// The longest command. Modal takes 65,536 bytes, of which we need some.
const MAX_COMMAND_BYTES: usize = 60_000;

/// Sync the working tree to a sandbox and run a command there
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "modalbox run [OPTIONS] (-- <COMMAND>... | --shell <SCRIPT> | --sync-only)"
)]
#[command(group = ArgGroup::new("work").required(true).args(["command", "shell", "sync_only"]))]
#[command(after_long_help = include_str!("help/run.txt"))]
pub(super) struct Run {
    /// The program and its arguments, which no shell reads
    ///
    /// The command starts in the sandbox's copy of the current directory. With its
    /// arguments, it is limited to 60,000 bytes. Its input and output have no limit.
    #[arg(last = true)]
    #[arg(verbatim_doc_comment)]
    command: Vec<String>,

    /// Run a script with `sh -lc`
    ///
    /// The image's `PATH` comes before that of `/etc/profile`.
    #[arg(long, value_name = "SCRIPT", allow_hyphen_values = true)]
    #[arg(verbatim_doc_comment)]
    shell: Option<String>,

    /// Sync, and run nothing
    #[arg(long, conflicts_with = "no_sync")]
    sync_only: bool,

    /// Afterwards, copy the files that match to the same paths here; repeat for more
    ///
    /// The files are copied whatever the command's status, and after --timeout too. A
    /// glob that matches a directory takes everything below it except `.git`. A glob
    /// that matches nothing fails the run.
    ///
    /// `modalbox help pull` says when a download replaces a file of yours.
    #[arg(long, value_name = "GLOB")]
    #[arg(verbatim_doc_comment)]
    download: Vec<String>,

    /// Run it in this many sandboxes, each with MODALBOX_SHARD_INDEX and MODALBOX_SHARD_COUNT
    ///
    /// The index counts from 1, and N is at most 100. The commands get no input. Each
    /// line of output begins with its shard, as in `[2/3]`. A line of more than 1 MiB
    /// may be split.
    ///
    /// A shard that fails stops no other. The exit status is that of the lowest shard
    /// that failed. Each sandbox ends as soon as its own work is done, and
    /// --keep-on-failure keeps only those that failed.
    ///
    /// Downloads go below `modalbox-shards/INDEX` at the root of the tree. Git and the
    /// sync ignore that directory.
    #[arg(long, value_name = "N", conflicts_with_all = ["id", "sync_only"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_SHARDS))]
    #[arg(verbatim_doc_comment)]
    shards: Option<u16>,

    /// Print a job's id and return; `logs` and `wait` then work from any machine
    ///
    /// `status` and `list` work there too. That machine needs the same account,
    /// environment and App. This flag cannot go with --id, --keep or --local. The image
    /// needs `setsid`, which Debian, Ubuntu and Alpine have.
    ///
    /// The command gets no input, and its background processes end with it. A job has
    /// no idle timeout, but --ttl applies. The command is killed up to a minute before
    /// that, which leaves time to store its files.
    ///
    /// To look into a running job, use `modalbox shell --id ID --no-sync` on the
    /// machine that started it.
    #[arg(long, short, conflicts_with_all = ["sync_only", "shards"])]
    #[arg(verbatim_doc_comment)]
    detach: bool,

    #[command(flatten)]
    session: Session,
}

impl Run {
    pub async fn run(self) -> Result<ExitCode> {
        if self.shell.as_ref().is_some_and(|script| script.trim().is_empty()) {
            bail!(UsageError("--shell is blank".into()));
        }
        let bytes: usize = self.shell.iter().chain(&self.command).map(String::len).sum();
        if bytes > MAX_COMMAND_BYTES {
            bail!(UsageError(format!(
                "the command has {bytes} bytes, and the limit is {MAX_COMMAND_BYTES}; put it in a \
                 file, or pass it on stdin"
            )));
        }
        let argv = self.shell.map_or(self.command, |script| log_in("sh", &script));
        let none = pull::copies()
            .map_or_else(|_| Download::default(), |it| Download::default().copies(it));
        let download = self.download.iter().try_fold(none, |download, glob| {
            download.matching(glob).map_err(|why| UsageError(format!("--download {glob}: {why}")))
        })?;
        self.session
            .run(Work {
                argv,
                on_terminal: false,
                download,
                shards: self.shards,
                is_detached: self.detach,
            })
            .await
    }
}

/// Sync the working tree to a sandbox and open a shell there, on a terminal
///
/// The shell is `bash`, or else `sh`. --id may also be the id of a dev-box, to which nothing
/// is synced.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Shell {
    /// A program to run in place of the shell
    #[arg(last = true)]
    command: Vec<String>,

    #[command(flatten)]
    project: ProjectFlag,

    #[command(flatten)]
    session: Session,
}

impl Shell {
    pub async fn run(self) -> Result<ExitCode> {
        let argv =
            if self.command.is_empty() { log_in("bash", r#"exec "$0""#) } else { self.command };
        self.session
            .run_or_enter_box(
                &self.project,
                Work {
                    argv,
                    on_terminal: true,
                    download: Download::default(),
                    shards: None,
                    is_detached: false,
                },
            )
            .await
    }
}

/// The command that runs `script` in the login shell `shell`, or in `sh` if there is no such shell.
///
/// Debian's `/etc/profile` resets `PATH`, so the image's is then put back in front. Unlike the SDK's
/// `script`, this leaves a profile that only adds to `PATH` in charge, as a user's own shell does.
fn log_in(shell: &str, script: &str) -> Vec<String> {
    ["sh", "-c", include_str!("login.sh"), "sh", shell, script].map(Into::into).into()
}
