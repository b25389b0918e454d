//! The soak's client: it lives the lives, and reports what it saw as JSON.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, future::try_join_all, stream};
use modal_client::{Client, Error, Lifetime, Outcome, OwnedSandbox, Owner, RetryPolicy, Runtime};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{APP, Options, usage::Usage};
use crate::{rig::Job, target::BACKENDS};

pub(super) const OWNERS: usize = 8;
const USAGE_SAMPLES: u32 = 40;
/// How long a call that hangs holds its life up. A create gets 10 times that, and must still be over
/// before `close` gives up.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub operations: u64,
    pub cancelled: u64,
    pub failures: Vec<String>,
    pub intrusions: usize,
    pub wrong_outputs: usize,
    pub usage: Vec<Usage>,
}

struct Soak {
    runtimes: Vec<Runtime>,
    report: Mutex<Report>,
    /// Each owner's newest sandbox, for its neighbour to try.
    newest: Mutex<HashMap<usize, String>>,
    /// How long each kind of operation last took, so that a cancellation can fall anywhere in one.
    durations: Mutex<HashMap<&'static str, Duration>>,
}

/// Runs against the fake that the environment names.
pub async fn run(options: &Options) -> Result<bool> {
    let soak = Arc::new(Soak::new()?);
    let mut lives = stream::iter(0..options.lives as usize)
        .map(|life| tokio::spawn(soak.clone().live(life)))
        .buffer_unordered(options.at_once.into())
        .enumerate();
    while let Some((done, life)) = lives.next().await {
        life?;
        if done % (options.lives / USAGE_SAMPLES) as usize == 0 {
            soak.report.lock().usage.push(Usage::now()?);
        }
    }
    let close = async |runtime: &Runtime| crate::rig::without_unanswered(runtime.close().await);
    try_join_all(soak.runtimes.iter().map(close)).await?;
    println!("{}", serde_json::to_string(&*soak.report.lock())?);
    Ok(true)
}

impl Soak {
    fn new() -> Result<Self> {
        let retry = RetryPolicy { request_timeout: REQUEST_TIMEOUT, ..RetryPolicy::default() };
        let mut clients = Vec::new();
        for backend in BACKENDS {
            let builder = Client::builder().env().retry(retry).backend(backend);
            let client = builder.cleanup_window(Duration::from_secs(1)).build()?;
            let is_local = client.server_url().starts_with("http://127.0.0.1:");
            ensure!(is_local, "this runs only against the fake; use `cargo xtask soak`");
            clients.push(client);
        }
        let mut runtimes = Vec::new();
        for (number, client) in clients.into_iter().cycle().take(OWNERS).enumerate() {
            let owner = Owner::new(format!("owner-{number}"))?;
            runtimes.push(Runtime::builder(client, APP, owner, Lifetime::MAX).build()?);
        }
        let (report, newest, durations) = Default::default();
        Ok(Self { runtimes, report, newest, durations })
    }

    async fn live(self: Arc<Self>, life: usize) {
        let mut random = fastrand::Rng::with_seed(life as u64);
        let (owner, label) = (life % OWNERS, life.to_string());
        let runtime = &self.runtimes[owner];
        let sandbox = loop {
            let launch = runtime.launch().label("life", &label).into_future();
            match self.operation("launch", &mut random, launch).await {
                Some(sandbox) => break sandbox,
                // The soak has failed, and trying again might never end.
                None if !self.report.lock().failures.is_empty() => return,
                None => {}
            }
        };
        self.newest.lock().insert(owner, sandbox.id().into());

        let job = Job { kind: random.u8(..Job::KINDS), serial: life };
        let run = job.command(&sandbox).output();
        if let Some(output) = self.operation("run", &mut random, run).await {
            let is_right = job.explains(&output) && matches!(output.outcome, Outcome::Exited(_));
            self.report.lock().wrong_outputs += usize::from(!is_right);
        }
        let has_intruded = match random.u8(..4) {
            0 => self.search(runtime, &label, &mut random).await,
            1 => self.destroy_a_neighbours(owner, &mut random).await,
            _ => None,
        };
        self.report.lock().intrusions += usize::from(has_intruded == Some(true));

        match random.u8(..3) {
            0 => drop(self.operation("destroy", &mut random, sandbox.destroy()).await),
            1 => drop(self.operation("destroy", &mut random, runtime.destroy(sandbox.id())).await),
            _ => drop(sandbox.guard()),
        }
    }

    /// Returns whether it found anything that it did not ask for.
    async fn search(
        &self,
        runtime: &Runtime,
        life: &str,
        random: &mut fastrand::Rng,
    ) -> Option<bool> {
        let found =
            self.operation("find", random, runtime.find().label("life", life).all()).await?;
        let is_other = |sandbox: &OwnedSandbox| sandbox.labels().values().ne([life]);
        Some(found.iter().any(is_other))
    }

    /// Returns whether that was allowed.
    async fn destroy_a_neighbours(&self, owner: usize, random: &mut fastrand::Rng) -> Option<bool> {
        let id = self.newest.lock().get(&((owner + 1) % OWNERS))?.clone();
        let destroy = async {
            match self.runtimes[owner].destroy(&id).await {
                Err(Error::ForeignSandbox { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        };
        self.operation("intrude", random, destroy).await
    }

    /// Runs `work`, and drops one in ten half-way. `None` is a cancellation or a failure.
    async fn operation<T>(
        &self,
        kind: &'static str,
        random: &mut fastrand::Rng,
        work: impl Future<Output = modal_client::Result<T>>,
    ) -> Option<T> {
        let usual = self.durations.lock().get(kind).copied().unwrap_or_default();
        // Some finish before they are dropped, so the odds follow the count so far.
        let is_behind = {
            let report = self.report.lock();
            report.cancelled * 10 < report.operations
        };
        let limit = match random.u8(..100) < if is_behind { 25 } else { 8 } {
            true => usual.mul_f64(random.f64()),
            false => Duration::MAX,
        };
        let started = Instant::now();
        let result = timeout(limit, work).await;
        let mut report = self.report.lock();
        report.operations += 1;
        match result {
            Ok(Ok(value)) => {
                self.durations.lock().insert(kind, started.elapsed());
                return Some(value);
            }
            Ok(Err(error)) => report.failures.push(format!("{kind}: {error}")),
            Err(_) => report.cancelled += 1,
        }
        None
    }
}
