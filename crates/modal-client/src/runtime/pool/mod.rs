//! Sandboxes that are started ahead, lent to one holder at a time, and replaced.

mod builder;
mod checkout;
mod manager;
mod pace;
mod requests;
mod run;
mod start;
mod task;

use std::{
    fmt,
    sync::{Arc, OnceLock, atomic::AtomicU64},
};

pub use builder::PoolBuilder;
pub use checkout::Checkout;
pub use run::TaskResults;
pub use task::{TaskError, TaskResult};

use self::{builder::PoolSettings, requests::Requests};
use super::Runtime;

/// Runs tasks in sandboxes, a limited number at once. Made by [`Runtime::pool`]. Clones are cheap,
/// and share the limit.
///
/// By default each task gets a fresh sandbox, which was started while earlier tasks ran. A sandbox
/// that is lost, fails to start or is too near the end of its lifetime is replaced.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, _, runtime: modal_client::Runtime| {
/// let pool = runtime.pool(4).retries(2).build()?;
/// let mut results = pool.run(1..=10, async |sandbox, number: u32| {
///     sandbox.script(format!("echo $(({number} * 2))")).output().await?.check()
/// });
/// while let Some(done) = results.next().await {
///     assert_eq!(done.result?.stdout, &format!("{}\n", done.task * 2));
/// }
/// runtime.close().await?;
/// # Ok(()) });
/// ```
///
/// Its sandboxes are destroyed in the background once the pool, its runs and its checkouts are all
/// dropped. [`Runtime::close`] ends them too, and waits for that.
///
/// # When sandboxes do not start
///
/// | Cause | What the pool does |
/// |---|---|
/// | A start fails, or a spare is lost | Pauses, and starts another. No task uses up a retry. |
/// | Five rounds of starts fail in a row | Stops. Tasks and checkouts then get the last error. |
/// | The image does not build, or the set-up step fails | Stops at once. |
/// | Modal throttles creates | Pauses, and starts fewer at a time. |
/// | A quota is reached | Does the same while it has sandboxes. Otherwise that is a failed start. |
/// | The budget is fully reserved | Starts no spares. Tasks wait for other sandboxes' refunds. |
/// | No refund could pay for another lifetime | Gives each remaining task `BudgetExceeded`. |
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    settings: Arc<PoolSettings>,
    /// The way to the manager, which starts on first use.
    requests: OnceLock<Requests>,
    next_ticket: AtomicU64,
}

impl Runtime {
    /// Describes a pool in which at most `at_once` sandboxes are in use at a time.
    pub fn pool(&self, at_once: usize) -> PoolBuilder {
        PoolBuilder::new(self.clone(), at_once)
    }
}

impl Pool {
    fn new(settings: PoolSettings) -> Self {
        let (requests, next_ticket) = Default::default();
        Self(Arc::new(Shared { settings: Arc::new(settings), requests, next_ticket }))
    }

    fn requests(&self) -> &Requests {
        self.0.requests.get_or_init(|| manager::spawn(self.0.settings.clone()))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.0.settings).finish()
    }
}
