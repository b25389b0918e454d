//! The command line. Each subcommand is a type with `async fn run(self) -> Result<ExitCode>`.

mod boxes;
mod checkout;
mod connect;
mod console;
mod copy;
mod exit;
mod gc;
mod inspect;
mod jobs;
mod leases;
mod lines;
mod mcp;
mod notes;
mod on_box;
mod prebake;
mod progress;
mod pull;
mod run;
mod session;
mod shard;
mod signals;
mod snapshot;
mod stdio;
mod stop;
mod streams;
mod summary;
mod terminal;
mod variables;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Declares each subcommand once, for both the parser and the dispatch.
macro_rules! subcommands {
    ($($name:ident($arguments:ty)),* $(,)?) => {
        /// Run commands on your working tree in a Modal Sandbox
        #[derive(Debug, Parser)]
        #[command(name = "modalbox", version)]
        #[command(after_help = "`modalbox help COMMAND` has a command's edge cases and limits.")]
        #[allow(clippy::large_enum_variant, reason = "there is one, for the whole process")]
        enum Cli {
            $($name($arguments)),*
        }

        impl Cli {
            async fn run(self) -> Result<ExitCode> {
                match self {
                    $(Self::$name(arguments) => Box::pin(arguments.run()).await),*
                }
            }
        }
    };
}

subcommands! {
    Run(run::Run),
    Shell(run::Shell),
    Warmup(leases::Warmup),
    List(leases::List),
    Status(leases::ShowStatus),
    Logs(jobs::Logs),
    Wait(jobs::Wait),
    Stop(stop::Stop),
    Snapshot(snapshot::Snapshot),
    Gc(gc::Gc),
    Pull(pull::PullCommand),
    Diff(pull::Diff),
    Cp(copy::Cp),
    SyncPlan(inspect::SyncPlan),
    Config(inspect::Configuration),
    Doctor(inspect::Doctor),
    Init(boxes::Init),
    Add(boxes::Add),
    Boxes(boxes::Boxes),
    Prebake(prebake::Prebake),
    Mcp(mcp::Mcp),
    Completions(Completions),
}

/// Parses the process's arguments, runs the subcommand and prints any error.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    crate::waiting::report_to(Some(|text| notes::note(text)));
    // The work is waiting, or else has threads of its own, so more workers only cost time.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => return exit::report(&error.into()).into(),
    };
    let status = runtime.block_on(async {
        let status = cli.run().await.unwrap_or_else(|error| exit::report(&error).into());
        notes::flush(signals::first()).await;
        status
    });
    // A read of stdin cannot be cancelled, so waiting for it would hang.
    runtime.shutdown_background();
    status
}

/// Print a script that completes these commands in your shell
#[derive(Debug, clap::Args)]
struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    async fn run(self) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "modalbox", &mut script);
        stdio::BlockingOutput(std::io::stdout()).write_all(&script).map_err(exit::stdout_error)?;
        Ok(ExitCode::SUCCESS)
    }
}
