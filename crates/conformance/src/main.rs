//! What `cargo xtask conformance`, `live` and `soak` run.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use conformance::{contract, live, model, mutants, soak};

/// With no command: the contract cases, the model and the mutants.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the contract cases against the fake
    ///
    /// Scripted Functions stand in for the App in `contract/app.py`. The suite `functions` runs the
    /// cases about Functions against the App itself, deployed on the fake.
    Contract {
        /// Only those whose name holds this
        filter: Option<String>,
    },
    /// Run random sequences against the reference model
    ///
    /// Three runtimes perform random operations. Meanwhile an outsider changes sandboxes, the clock
    /// jumps, calls fail and futures are dropped. Each sequence must keep every property below.
    ///
    /// A failing sequence is shrunk and printed. A seed does not fix how threads interleave, so a
    /// race may need several runs to show again.
    Model(model::Options),
    /// Put faults into a copy of the client, and see the model catch them
    ///
    /// Each mutant names the property or the test that must catch it. The list is in
    /// `crates/conformance/src/mutants/list.rs`. If you change a line that a mutant replaces, a
    /// unit test names the mutant to update.
    Mutants {
        /// Only those whose name holds this
        filter: Option<String>,
    },
    /// Probe the endpoint that the environment names, which costs money
    ///
    /// Set `MODAL_LIVE_BENCH=1` to go ahead. The budget does not count image builds.
    /// Only a run against Modal's own endpoints is marked `live_evidence` in the report.
    /// A ledger from another endpoint or workspace is refused.
    ///
    /// The probe tests many of the fake's guesses, but it cannot settle these:
    ///
    /// - How Modal refuses an eleventh tag, or memory outside its range.
    ///   Our client refuses those first.
    /// - A VM's default memory.
    ///   The fake has no answer to compare. The report gives Modal's.
    /// - What a domain rule goes by, and which names resolve.
    ///   That takes a host outside Modal.
    /// - That a lifetime counts from the create, and not from the start.
    ///   That takes a slow start.
    /// - Idempotency keys, the expiry of tokens, and the limits on pages, messages and kept output.
    ///   Those take lost replies, hours or gigabytes.
    /// - What `SandboxList` and `SandboxGetFromNameV2` leave out.
    ///   Our client does not send them.
    /// - Functions, schedules, web endpoints, Queues and Dicts.
    ///   A sandbox cannot answer for them. `--functions` checks calls and maps.
    #[command(verbatim_doc_comment)]
    Live(live::Options),
    /// Live many sandbox lives under faults and cancellations
    ///
    /// Eight owners launch, use and end the sandboxes. One call in ten meets a fault, and one
    /// operation in ten is dropped half-way.
    ///
    /// The soak fails on a leaked sandbox, a foreign one reached, a command run twice, wrong
    /// output, a failed operation or a fault that never fired. It also fails if the client's peak
    /// use grows by more than 6 MiB or 16 descriptors from the first half to the second.
    Soak(soak::Options),
    #[command(hide = true)]
    SoakWorker(soak::Options),
}

fn main() -> ExitCode {
    let passed = Arguments::parse().command.map_or_else(run_all, run);
    match passed.inspect_err(|error| eprintln!("error: {error:#}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

/// A mutant's failure proves nothing unless the real client passes, so those come last.
fn run_all() -> Result<bool> {
    println!("-- contract cases");
    let contract_holds = run(Command::Contract { filter: None })?;
    println!("\n-- model");
    if !run(Command::Model(model::Options::default()))? {
        return Ok(false);
    }
    println!("\n-- mutants");
    Ok(run(Command::Mutants { filter: None })? && contract_holds)
}

fn run(command: Command) -> Result<bool> {
    let tokio = tokio::runtime::Runtime::new;
    match command {
        Command::Contract { filter } => {
            let verdicts = tokio()?.block_on(contract::run_on_fake(&filter.unwrap_or_default()))?;
            Ok(contract::print(&verdicts))
        }
        Command::Model(options) => {
            let report = model::run(&options);
            println!("{report}");
            Ok(report.failure.is_none())
        }
        Command::Mutants { filter } => mutants::run(&filter.unwrap_or_default()),
        Command::Live(options) => tokio()?.block_on(live::run(&options)),
        Command::Soak(options) => tokio()?.block_on(soak::run(&options)),
        Command::SoakWorker(options) => tokio()?.block_on(soak::worker::run(&options)),
    }
}
