//! The one door to every check of this workspace: `cargo xtask`.

mod bench;
mod codegen;
mod conformance;
mod features;
mod imports;
mod install;
mod layers;
mod macos;
mod process;
mod scripts;
mod suites;
mod summary;
mod tools;
mod wheel;

use std::{env, process::ExitCode};

use suites::Suite;
use summary::Summary;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  test [--lint]          every suite but the slowest; with --lint, the linters too
  test SUITE [FILTER]    one suite, or those of its tests whose name holds FILTER
  lint                   the formatters, linters and type checkers; also the layers, features,
                         licences and packages
  conformance [PART]     the contract cases, the model and the mutants; see --help
  soak                   10,000 sandbox lives under faults; see --help
  live --budget-usd N    probe the real Modal, which costs money; see --help
  wheel [ARG]...         build the fake's wheel with these arguments to maturin, and try it
  bench [FILTER]...      time everything beside Modal's SDKs, in release builds; see --help
  codegen                rewrite the generated code of modal-proto from its .proto files
  proto-check            compare our .proto files with Modal's own descriptors

These suites run only when named:

  endurance              10,000 real sandboxes, 1 GiB through `cat`, and a server that never answers
  sync-mutants           that the property test of modalbox's sync can fail
  conda                  images on a second Python series; needs micromamba
  macos                  that all three products compile for aarch64-apple-darwin without a warning;
                         needs micromamba
  install                both programs and the README's example outside the checkout, from the
                         packaged crates and from a Git URL; the wheel and its pytest plugin";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["test"] => run(suites::TESTS, ""),
        ["test", "--lint"] => run(suites::LINTS.iter().chain(suites::TESTS), ""),
        ["test", name] => run_named(name, ""),
        ["test", name, filter] => run_named(name, filter),
        ["lint"] => run(suites::LINTS, ""),
        ["proto-check"] => run_named("proto-check", ""),
        ["codegen"] => exit_code(codegen::run()),
        ["bench", ..] => exit_code(bench::run(&args[1..])),
        ["conformance", ..] => exit_code(conformance::run(&args[1..])),
        ["live" | "soak", ..] => exit_code(conformance::run(&args)),
        ["wheel", ..] => exit_code(wheel::build_and_try(&args[1..])),
        ["help" | "--help" | "-h"] => {
            println!("{}", usage());
            ExitCode::SUCCESS
        }
        _ => refuse("expected one of these commands"),
    }
}

fn run<'a>(suites: impl IntoIterator<Item = &'a Suite>, filter: &str) -> ExitCode {
    let mut summary = Summary::new(env::var("CI").is_ok_and(|value| value == "true"));
    for suite in suites {
        println!("\n== {}", suite.name);
        summary.add(suite.name, suite.run(filter));
    }
    println!("\n{summary}");
    if summary.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_named(name: &str, filter: &str) -> ExitCode {
    match suites::all().find(|suite| suite.name == name) {
        Some(suite) => run([suite], filter),
        None => refuse(&format!("no suite is named `{name}`")),
    }
}

fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let result = result.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn usage() -> String {
    let names: Vec<&str> = suites::all().map(|suite| suite.name).collect();
    format!("{USAGE}\n\nall suites: {}", names.join(", "))
}

fn refuse(reason: &str) -> ExitCode {
    eprintln!("error: {reason}\n\n{}", usage());
    ExitCode::from(2)
}
