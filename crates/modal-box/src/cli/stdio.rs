//! The standard streams, unbuffered, in whatever state the parent process left them.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    thread::sleep,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, read, retry_on_intr, write},
    process::getpgrp,
    termios::tcgetpgrp,
};

const FOREGROUND_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Stdout or stderr. A write waits for room, even if the stream was made non-blocking.
pub(super) struct BlockingOutput<T>(pub T);

impl<T: AsFd> Write for BlockingOutput<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match write(&self.0, bytes) {
                Err(Errno::AGAIN) => wait_for(&self.0, PollFlags::OUT)?,
                result => return Ok(result?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits for input, and returns 0 at its end.
pub(super) fn read_stdin(buffer: &mut [u8]) -> io::Result<usize> {
    let stdin = io::stdin();
    loop {
        wait_for(&stdin, PollFlags::IN)?;
        // A read by a background job would suspend this process, with its sandbox running.
        if tcgetpgrp(&stdin).is_ok_and(|foreground| foreground != getpgrp()) {
            sleep(FOREGROUND_CHECK_INTERVAL);
            continue;
        }
        match read(&stdin, &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // `nohup` puts a file that cannot be read in place of a terminal.
            Err(Errno::BADF) => return Ok(0),
            result => return Ok(result?),
        }
    }
}

fn wait_for(stream: &impl AsFd, readiness: PollFlags) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(stream, readiness)], None))?;
    Ok(())
}
