//! Our own messages on stderr. A reader that is slow, stuck or gone must not hold up a clean-up.

use std::{
    collections::VecDeque,
    fmt::Display,
    io::{self, Write},
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::stdio::BlockingOutput;

/// How long a caller waits for its message to go out, before it leaves that to the background.
const PATIENCE: Duration = Duration::from_secs(1);

/// What is still to be written. While there is any, a thread is at work on the first.
static UNWRITTEN: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
static ALL_WRITTEN: Condvar = Condvar::new();

/// Tells the user something, on a line of its own.
pub fn note(message: impl Display) {
    log(&format!("{message}\n"));
}

/// Passes text on as it is.
pub fn log(text: &str) {
    let mut unwritten = UNWRITTEN.lock();
    if !unwritten.is_empty() {
        unwritten.push_back(text.into());
    } else if thread::Builder::new().spawn(write_all).is_ok() {
        unwritten.push_back(text.into());
        ALL_WRITTEN.wait_while_for(&mut unwritten, |it| !it.is_empty(), PATIENCE);
    }
}

/// Returns once all is written, or soon after `give_up` does.
pub(super) async fn flush(give_up: impl Future) {
    if UNWRITTEN.lock().is_empty() {
        return;
    }
    let wait = || ALL_WRITTEN.wait_while(&mut UNWRITTEN.lock(), |it| !it.is_empty());
    tokio::select! {
        _ = tokio::task::spawn_blocking(wait) => {}
        () = async { give_up.await; tokio::time::sleep(PATIENCE).await } => {}
    }
}

fn write_all() {
    let mut unwritten = UNWRITTEN.lock();
    while let Some(text) = unwritten.front().cloned() {
        let write = || BlockingOutput(io::stderr()).write_all(text.as_bytes());
        // Nobody can be told that stderr is closed.
        let _ = parking_lot::MutexGuard::unlocked(&mut unwritten, write);
        unwritten.pop_front();
    }
    ALL_WRITTEN.notify_all();
}
