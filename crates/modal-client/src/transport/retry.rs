//! The one retry loop, for the control plane, the router and blobs.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Code, Notice, Notices, Repeat, RpcError};

/// The longest pause while a server comes up, which bounds how late a caller notices that it has.
const LONGEST_START_PAUSE: Duration = Duration::from_secs(1);

/// When a failed call is made again.
///
/// Network failures and `UNAVAILABLE`, `DEADLINE_EXCEEDED`, `CANCELLED`, `INTERNAL` and `UNKNOWN`
/// are retried, under one idempotency key. A throttle hint from the server is obeyed and costs no
/// retry. A stream resumes at its offset, and progress gives it all of its retries back.
///
/// A new sandbox can take minutes to answer. Until it has answered once, calls to it are retried up
/// to the deadline, for as long as Modal says that it runs.
///
/// An upload of an image's files needs a link of about 0.5 Mbit/s. On a slower one, raise
/// `request_timeout` and `deadline`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryPolicy {
    /// How many retries follow the first attempt. Default: 10.
    pub max_retries: u32,
    /// The first pause, which then doubles. Jitter takes up to half off each. Default: 25 ms.
    pub initial_delay: Duration,
    /// The longest pause. Default: 4 s.
    pub max_delay: Duration,
    /// The time for one request, besides any that we ask the server to hold it. Default: 30 s.
    ///
    /// A request that creates a sandbox or an image gets 10 times as long, and an upload of an
    /// image's files 20 times.
    pub request_timeout: Duration,
    /// The time for one call with all of its retries. An upload gets twice that. Default: 310 s,
    /// which is how long Modal's Python SDK waits for a sandbox to start.
    pub deadline: Duration,
    /// The most that one call waits on throttle hints. Default: only the deadline limits it.
    pub max_throttle_wait: Option<Duration>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_retries: 10,
            initial_delay: Duration::from_millis(25),
            max_delay: Duration::from_secs(4),
            request_timeout: Duration::from_secs(30),
            deadline: Duration::from_secs(310),
            max_throttle_wait: None,
        }
    }
}

impl RetryPolicy {
    /// The policy for a create, whose single attempt Modal's SDKs do not limit.
    pub(crate) fn for_creates(self) -> Self {
        Self { request_timeout: self.request_timeout.saturating_mul(10), ..self }
    }

    /// The policy for an upload, which shares the link with dozens of others. By default it has the
    /// 10 minutes that Modal's Python SDK gives a file.
    pub(crate) fn for_uploads(self) -> Self {
        let request_timeout = self.request_timeout.saturating_mul(20);
        Self { request_timeout, deadline: self.deadline.saturating_mul(2), ..self }
    }
}

/// A call that [`Retry::run`] can make more than once.
pub(crate) trait Attempt: Send {
    type Reply;
    type Error: From<RpcError> + Send;

    /// Makes the call once.
    fn attempt(
        &mut self,
        retry: &mut Retry,
    ) -> impl Future<Output = Result<Self::Reply, Setback<Self::Error>>> + Send;
}

/// Why an attempt brought no reply.
pub(crate) enum Setback<E> {
    /// It failed, and the policy decides whether another follows.
    Failed(RpcError),
    /// The server has yet to come up. That costs no retry, so only the deadline ends the wait.
    NotReady(RpcError),
    /// Its cause is gone, as after a new token, so the next follows at once.
    Resolved,
    /// No attempt can succeed.
    Fatal(E),
}

impl<E> From<E> for Setback<E> {
    fn from(error: E) -> Self {
        Self::Fatal(error)
    }
}

/// What one call has used of its policy.
pub(crate) struct Retry {
    policy: RetryPolicy,
    notices: Arc<Notices>,
    started: Instant,
    throttle_wait: Duration,
    has_renewed_token: bool,
    /// Whether a failed attempt may have done the work.
    is_in_doubt: bool,
    wake: Option<CancellationToken>,
    pub failures: u32,
    pub throttles: u32,
    /// How many attempts found the server not ready.
    pub waits: u32,
}

impl Retry {
    pub fn new(policy: RetryPolicy, notices: Arc<Notices>) -> Self {
        Self {
            policy,
            notices,
            started: Instant::now(),
            throttle_wait: Duration::ZERO,
            has_renewed_token: false,
            is_in_doubt: false,
            wake: None,
            failures: 0,
            throttles: 0,
            waits: 0,
        }
    }

    /// Makes attempts until one succeeds or the policy gives up. Every retry goes through here.
    pub async fn run<A: Attempt>(&mut self, call: &mut A) -> Result<A::Reply, A::Error> {
        loop {
            let setback = match call.attempt(self).await {
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            match setback {
                Setback::Failed(error) => self.pause(error, false).await?,
                Setback::NotReady(error) => self.pause(error, true).await?,
                Setback::Resolved => {}
                Setback::Fatal(error) => return Err(error),
            }
        }
    }

    /// Gives everything back, after progress.
    pub fn refill(&mut self) {
        *self = Self::new(self.policy, self.notices.clone());
    }

    /// Cuts every pause short once `token` is cancelled.
    pub fn wake_on(&mut self, token: CancellationToken) {
        self.wake = Some(token);
    }

    /// Whether `error` calls for a new token. Each call gets one.
    pub fn should_renew_token(&mut self, error: &RpcError) -> bool {
        error.code() == Code::Unauthenticated && !mem::replace(&mut self.has_renewed_token, true)
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The time for the next attempt, where the server is asked to hold it for `hold`.
    pub fn attempt_limit(&self, hold: Duration) -> Duration {
        self.policy.request_timeout.min(self.time_left()).saturating_add(hold)
    }

    /// Waits until the next attempt is due, or returns the error to give up with.
    async fn pause(&mut self, error: RpcError, is_starting: bool) -> Result<(), RpcError> {
        let attempts = self.failures + self.throttles + self.waits + 1;
        let throttle = self.throttle_delay(&error);
        let delay =
            throttle.or_else(|| self.failure_delay(&error, error.method().repeat(), is_starting));
        let Some(delay) = delay.filter(|delay| *delay < self.time_left()) else {
            return Err(error.after(attempts, self.elapsed(), self.is_in_doubt));
        };
        self.is_in_doubt |= !error.had_no_effect();
        tracing::debug!(%error, ?delay, "retrying");
        if throttle.is_some() {
            let (method, message) = (error.method(), error.message().into());
            self.notices.report(&Notice::Throttled { method, wait: delay, message });
        }
        self.wake.clone().unwrap_or_default().run_until_cancelled(sleep(delay)).await;
        Ok(())
    }

    /// A throttled request was turned away, so any method may be repeated.
    fn throttle_delay(&mut self, error: &RpcError) -> Option<Duration> {
        let hint = error.retry_after()?;
        self.throttle_wait = self.throttle_wait.saturating_add(hint);
        if self.policy.max_throttle_wait.is_some_and(|most| self.throttle_wait > most) {
            return None;
        }
        self.throttles += 1;
        // Jitter is added, not taken off, since the hint is the least that we may wait.
        Some(hint.saturating_add(jitter(hint / 4)))
    }

    fn failure_delay(
        &mut self,
        error: &RpcError,
        repeat: Repeat,
        is_starting: bool,
    ) -> Option<Duration> {
        let is_safe = repeat != Repeat::Unsafe || !error.may_have_applied();
        if !is_safe || !error.is_transient() {
            return None;
        }
        let (count, longest) = if is_starting {
            (&mut self.waits, self.policy.max_delay.min(LONGEST_START_PAUSE))
        } else if self.failures < self.policy.max_retries {
            (&mut self.failures, self.policy.max_delay)
        } else {
            return None;
        };
        let doubled = self.policy.initial_delay.saturating_mul(2u32.saturating_pow(*count));
        let delay = doubled.min(longest);
        *count += 1;
        Some(delay - jitter(delay / 2))
    }

    fn time_left(&self) -> Duration {
        self.policy.deadline.saturating_sub(self.elapsed())
    }
}

fn jitter(most: Duration) -> Duration {
    most / 1000 * fastrand::u32(..=1000)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::{Delivery, Method};

    async fn pauses(policy: RetryPolicy, code: Code) -> (Vec<Duration>, RpcError) {
        let (mut retry, mut pauses) = (Retry::new(policy, Arc::default()), Vec::new());
        loop {
            let before = Instant::now();
            match retry
                .pause(RpcError::new(Method::SandboxWait, code, "no", Delivery::Sent), false)
                .await
            {
                Ok(()) => pauses.push(before.elapsed()),
                Err(error) => return (pauses, error),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_the_cap_with_jitter() {
        let (first, error) = pauses(RetryPolicy::default(), Code::Unavailable).await;
        assert_eq!((first.len(), error.attempts()), (10, 11));
        for (n, pause) in first.iter().enumerate() {
            let full = Duration::from_millis((25 << n).min(4000));
            assert!((full / 2..=full + Duration::from_millis(1)).contains(pause), "{first:?}");
        }
        assert_ne!(first, pauses(RetryPolicy::default(), Code::Unavailable).await.0);
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_ends_retries_early() {
        let deadline = Duration::from_secs(1);
        let policy = RetryPolicy { deadline, max_retries: 1000, ..RetryPolicy::default() };
        let (pauses, error) = pauses(policy, Code::Internal).await;
        assert!(pauses.len() > 3 && pauses.iter().sum::<Duration>() <= deadline);
        assert!(error.is_transient());
    }

    #[tokio::test(start_paused = true)]
    async fn a_start_gets_as_long_as_in_modals_sdk() {
        let mut retry = Retry::new(RetryPolicy::default(), Arc::default());
        let down = || RpcError::new(Method::SandboxWait, Code::Unavailable, "no", Delivery::Sent);
        while retry.pause(down(), true).await.is_ok() {}
        assert!((309..=310).contains(&retry.elapsed().as_secs()), "{:?}", retry.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_final() {
        let (pauses, error) = pauses(RetryPolicy::default(), Code::InvalidArgument).await;
        assert!(pauses.is_empty() && error.attempts() == 1);
    }

    #[test]
    fn an_unsafe_method_is_repeated_only_if_its_request_never_left() {
        let is_repeated = |repeat, delivery| {
            let error = RpcError::new(Method::SandboxWait, Code::Unavailable, "no", delivery);
            let mut retry = Retry::new(RetryPolicy::default(), Arc::default());
            retry.failure_delay(&error, repeat, false).is_some()
        };
        assert!(is_repeated(Repeat::Unsafe, Delivery::NotSent));
        for delivery in [Delivery::Sent, Delivery::Unanswered] {
            assert!(!is_repeated(Repeat::Unsafe, delivery));
            assert!(is_repeated(Repeat::Deduplicated, delivery));
        }
    }
}
