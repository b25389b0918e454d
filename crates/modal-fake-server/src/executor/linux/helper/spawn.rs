//! Starts one command in a container.

use std::{
    collections::BTreeMap,
    env,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::{self, DumpableBehavior, Pid},
    pty::{self, OpenptFlags},
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin},
    termios::{Winsize, tcsetwinsize},
    thread::{self, CapabilitySet, CapabilitySets},
};

use super::{accounts, file_tool, import, sys, while_doing};
use crate::executor::protocol::{Program, Spawn, Stdio};

/// What Modal reports for a command that cannot start. Its messages are gVisor's.
const NOT_STARTED: i32 = 128;

/// Returns the server's ends: stdin, stdout, and stderr if it is apart.
pub fn start(command: &Spawn, source: Option<OwnedFd>) -> io::Result<(Pid, Vec<OwnedFd>)> {
    let (ours, theirs) = connect(command.stdio)?;
    ours.iter().try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
    let Some(pid) = sys::fork()? else {
        drop(ours);
        sys::finish(|| {
            become_command(command.clone(), theirs, source).unwrap_or_else(|error| {
                let _ = writeln!(io::stderr(), "{error}");
                NOT_STARTED
            })
        })
    };
    Ok((pid, ours))
}

fn connect(stdio: Stdio) -> io::Result<(Vec<OwnedFd>, [OwnedFd; 3])> {
    if let Stdio::Terminal { rows, columns } = stdio {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        tcsetwinsize(
            &master,
            Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
        )?;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        return Ok((
            vec![master.try_clone()?, master],
            [slave.try_clone()?, slave.try_clone()?, slave],
        ));
    }
    let pipe = || {
        let ends = pipe_with(PipeFlags::CLOEXEC)?;
        // Lets a process that has changed its user open /dev/stdout.
        rustix::fs::fchmod(&ends.0, 0o666.into()).map(|()| ends)
    };
    let ((input, feed), (drain, output)) = (pipe()?, pipe()?);
    if stdio == Stdio::Merged {
        return Ok((vec![feed, drain], [input, output.try_clone()?, output]));
    }
    let (error_drain, errors) = pipe()?;
    Ok((vec![feed, drain, error_drain], [input, output, errors]))
}

fn become_command(command: Spawn, stdio: [OwnedFd; 3], source: Option<OwnedFd>) -> io::Result<i32> {
    dup2_stdin(&stdio[0])?;
    dup2_stdout(&stdio[1])?;
    dup2_stderr(&stdio[2])?;
    drop(stdio);
    sys::reset_signals();
    process::setsid()?;
    if matches!(command.stdio, Stdio::Terminal { .. }) {
        process::ioctl_tiocsctty(stdin())?;
    }
    let workdir = &command.workdir;
    env::set_current_dir(workdir).map_err(while_doing(format_args!(
        "failed to find initial working directory {workdir:?}"
    )))?;
    match command.program {
        Program::Argv(argv) => {
            let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let mut process = Command::new(program);
            process.args(args).env_clear();
            if !command.env.contains_key("HOME") {
                process.env("HOME", accounts::home(&command.user));
            }
            process.envs(&command.env);
            if !command.user.is_empty() {
                let (user, group) = accounts::resolve(&command.user)?;
                process.uid(user).gid(group);
            }
            let what = if program.contains('/') {
                format!("failed to load {program}")
            } else {
                let path = command.env.get("PATH").map_or("", String::as_str).replace(':', " ");
                format!("error finding executable {program:?} in PATH [{path}]")
            };
            Err(process.exec()).map_err(while_doing(what))
        }
        Program::FileTool(request) => {
            // With no exec to close them, it would keep other commands' channels open.
            sys::close_from(3);
            // Only a client that wants to kill it needs this, and that one is told if it cannot.
            let _ = pass_for_a_command(&command.env);
            Ok(file_tool::run(&request))
        }
        Program::Copy(what) => {
            let source = source.ok_or(io::ErrorKind::InvalidData)?;
            sys::close_from(source.as_raw_fd() + 1);
            import::run(&source, &what, &command.user).map(|()| 0)
        }
    }
}

/// Does what an exec would have done to let other commands read this process's variables.
fn pass_for_a_command(env: &BTreeMap<String, String>) -> io::Result<()> {
    let block: String = env.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
    sys::show_environment(block.leak())?;
    let is_allowed = |it: &CapabilitySet| thread::capability_is_in_bounding_set(*it) == Ok(true);
    let allowed = CapabilitySet::all().iter().filter(is_allowed).collect();
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: allowed, permitted: allowed, inheritable },
    )?;
    Ok(process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}
