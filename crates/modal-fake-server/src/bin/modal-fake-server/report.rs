//! What the program says at its end: the chaos that struck, and what was left running.

use std::io::{self, Write};

use anyhow::Result;
use modal_fake_server::{FaultReport, FunctionCallView, SandboxView};

/// Modal's prices for sandboxes in US dollars, and what it reserves where nothing is asked for.
const PRICES_AS_OF: &str = "August 2026";
const PER_CORE_SECOND: f64 = 0.000_039_42;
const PER_GIB_SECOND: f64 = 0.000_006_67;
const DEFAULT_CORES: f64 = 0.125;

const MAX_LEAKS_LISTED: usize = 50;

/// Prints a message. A closed stderr does not change the exit status.
pub fn say(text: &str) {
    let _ = writeln!(io::stderr(), "modal-fake-server: {text}");
}

pub fn chaos(seed: u64, fired: &[FaultReport]) -> Result<String> {
    let total: u64 = fired.iter().map(|report| report.fired).sum();
    let mut text = format!("--chaos {seed} injected {}", count(total, "fault", "faults"));
    for FaultReport { fault, fired, .. } in fired {
        text += &format!("\n  {fired} x {}", serde_json::to_string(fault)?);
    }
    Ok(text)
}

pub fn leaks(sandboxes: &[SandboxView]) -> String {
    let left = count(sandboxes.len() as u64, "sandbox", "sandboxes");
    let text = list(&left, sandboxes, describe);
    let total: f64 = sandboxes.iter().map(cost).sum();
    format!(
        "{text}\nOn Modal, running out that time would cost at least ${total:.4} \
         (reserved CPU and memory only, at the prices of {PRICES_AS_OF})."
    )
}

pub fn running_calls(calls: &[FunctionCallView]) -> String {
    list(&count(calls.len() as u64, "Function call", "Function calls"), calls, |call| {
        let inputs = count(call.unfinished_inputs as u64, "input", "inputs");
        format!(
            "{}  {inputs} unfinished  app {:?}  function {:?}",
            call.id, call.app, call.function
        )
    })
}

fn list<T>(what: &str, leaks: &[T], describe: impl Fn(&T) -> String) -> String {
    let mut text = format!("the command left {what} running");
    for leak in leaks.iter().take(MAX_LEAKS_LISTED) {
        text += &format!("\n  {}", describe(leak));
    }
    if leaks.len() > MAX_LEAKS_LISTED {
        text += &format!("\n  and {} more", leaks.len() - MAX_LEAKS_LISTED);
    }
    text
}

fn describe(sandbox: &SandboxView) -> String {
    let (left, cost) = (seconds_left(sandbox).ceil() as u64, cost(sandbox));
    let left = format!("{}:{:02}:{:02}", left / 3600, left / 60 % 60, left % 60);
    let mut line = format!("{}  {left} left  ${cost:.4}  app {:?}", sandbox.id, sandbox.app);
    if let Some(name) = &sandbox.name {
        line += &format!("  name {name:?}");
    }
    if !sandbox.tags.is_empty() {
        line += &format!("  tags {:?}", sandbox.tags);
    }
    line
}

fn seconds_left(sandbox: &SandboxView) -> f64 {
    (f64::from(sandbox.timeout_secs) - sandbox.age_secs).max(0.0)
}

fn cost(sandbox: &SandboxView) -> f64 {
    let cores = if sandbox.cpu > 0.0 { sandbox.cpu } else { DEFAULT_CORES };
    let gib = f64::from(sandbox.memory_mib) / 1024.0;
    (cores * PER_CORE_SECOND + gib * PER_GIB_SECOND) * seconds_left(sandbox)
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
