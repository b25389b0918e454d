//! The signals that ask the program to end.

use std::{fs, future::poll_fn, io, task::Poll};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct EndSignals(Vec<(Signal, unix::Signal)>);

impl EndSignals {
    /// Catches them from now on. SIGHUP and SIGQUIT stay ignored where they are, as under `nohup`.
    pub fn catch() -> io::Result<Self> {
        let ignored = ignored_signals().unwrap_or(u64::MAX);
        let optional = [Signal::HUP, Signal::QUIT].into_iter();
        let optional = optional.filter(|signal| ignored & (1 << (signal.as_raw() - 1)) == 0);
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let all = [Signal::INT, Signal::TERM].into_iter().chain(optional);
        all.map(catch).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut all = self.0.iter_mut();
            all.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// One bit for each signal that this process ignores. Only Linux tells.
fn ignored_signals() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
