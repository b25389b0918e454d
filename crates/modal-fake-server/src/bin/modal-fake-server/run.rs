//! The `run` command.

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use crate::{Options, real_account, report, signals::EndSignals};

pub async fn run(options: Options, fail_on_leak: bool, command: &[OsString]) -> Result<ExitCode> {
    let (program, args) = command.split_first().context("no command")?;
    let signals = EndSignals::catch()?;
    let (fake, variables) = options.start().await?;
    let mut command = Command::new(program);
    for name in real_account() {
        command.env_remove(name);
    }
    let status =
        supervise(command.args(args).envs(variables).envs(fake.trust_vars()?), signals).await;
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;

    options.report_chaos(&fake)?;
    let leaks = fake.running();
    if !leaks.is_empty() {
        report::say(&report::leaks(&leaks));
    }
    let calls = fake.running_function_calls();
    if !calls.is_empty() {
        report::say(&report::running_calls(&calls));
    }
    Ok(status.max(u8::from(fail_on_leak && !(leaks.is_empty() && calls.is_empty()))).into())
}

/// Runs the command to its end and passes signals on, since it may need the server to clean up.
async fn supervise(command: &mut Command, mut signals: EndSignals) -> Result<ExitStatus> {
    let mut child = command.spawn()?;
    loop {
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let signal = tokio::select! {
            status = child.wait() => return Ok(status?),
            signal = signals.next() => signal,
        };
        // A terminal sends its Ctrl-C to the command too, and a second one often means "at once".
        let came_to_both = [Signal::INT, Signal::QUIT].contains(&signal) && is_in_the_foreground();
        if let Some(pid) = pid.filter(|_| !came_to_both) {
            let _ = kill_process(pid, signal);
        }
    }
}

fn is_in_the_foreground() -> bool {
    let foreground =
        std::fs::File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    foreground == Some(rustix::process::getpgrp())
}
