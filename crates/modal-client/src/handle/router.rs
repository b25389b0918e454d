//! Calls to a sandbox's router, which survive expired tokens and tell when the sandbox is gone.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tonic::{Status, Streaming};
use tracing::Instrument;

use super::Handle;
use crate::{
    Error, Operation, Result, RpcError,
    transport::{
        Attempt, Delivery, Resumable, Retry, RouterAccess, RouterRpc, Setback, StreamingCall,
    },
};

/// How many attempts fail before we ask the control plane whether the sandbox has ended. A router
/// that has gone with its sandbox just stops answering.
const FAILURES_BEFORE_ASKING: u32 = 3;
/// How long one attempt waits where the server answers only once something has happened.
const BLOCKING_HOLD: Duration = Duration::from_secs(60);

/// The way to a sandbox's router, for one call or one stream.
pub(crate) struct Router {
    handle: Arc<Handle>,
    hold: Duration,
    blocks: bool,
    explains_refusals: bool,
    /// What the latest attempt went by.
    used: Option<Arc<RouterAccess>>,
}

impl Handle {
    pub fn router(self: &Arc<Self>) -> Router {
        Router {
            handle: self.clone(),
            hold: Duration::ZERO,
            blocks: false,
            explains_refusals: true,
            used: None,
        }
    }

    /// Looks up the way to the router ahead of need. After a failure, the first call tries again.
    pub async fn prefetch_access(self: Arc<Self>) {
        let _ = self.access.get(|| self.clone().fetch_access()).await;
    }

    fn router_access(self: &Arc<Self>) -> BoxFuture<'_, Result<Arc<RouterAccess>>> {
        Box::pin(self.access.get(|| self.clone().fetch_access()))
    }

    pub fn stream<Reply: Send>(self: &Arc<Self>) -> RouterStream<Reply> {
        let replies = Resumable::new(self.session.new_retry());
        RouterStream { router: self.router().blocking(), replies }
    }

    /// A call that the server may work on for all of `budget`, which covers its retries too.
    pub async fn slow_call<Req: Send, Reply: Send>(
        self: &Arc<Self>,
        operation: Operation,
        budget: Duration,
        rpc: RouterRpc<Req, Reply>,
        request: impl Fn(String) -> Req + Send + Sync,
    ) -> Result<Reply> {
        crate::check::positive("timeout", budget)?;
        let router = self.router().held_for(budget);
        self.session.within(operation, budget, router.call(rpc, request)).await
    }
}

impl Router {
    /// For a call that the server may leave unanswered for any length of time, such as a wait.
    pub fn blocking(self) -> Self {
        Self { blocks: true, hold: BLOCKING_HOLD, ..self }
    }

    /// Allows for the time that the request asks the server to hold it.
    pub fn held_for(self, hold: Duration) -> Self {
        Self { hold, ..self }
    }

    /// For a call that is often refused in a healthy sandbox, so that asking why would be a waste.
    pub fn expecting_refusals(self) -> Self {
        Self { explains_refusals: false, ..self }
    }

    /// Sends the request that `request` makes from the task's id, with retries.
    pub async fn call<Req: Send, Reply: Send>(
        mut self,
        rpc: RouterRpc<Req, Reply>,
        request: impl Fn(String) -> Req + Send + Sync,
    ) -> Result<Reply> {
        let mut retry = self.handle.session.new_retry();
        retry.run(&mut RouterCall { router: &mut self, rpc: &rpc, request }).await
    }

    /// Sends the request once.
    pub async fn attempt<Req, Reply>(
        &mut self,
        retry: &mut Retry,
        rpc: &RouterRpc<Req, Reply>,
        request: impl FnOnce(String) -> Req,
    ) -> Result<Reply, Setback<Error>> {
        let span = tracing::debug_span!("rpc", method = %rpc.method, sandbox = self.handle.id);
        let attempt = async {
            let access = self.used.insert(self.handle.router_access().await?);
            let (request, limit) =
                (request(access.task_id.clone()), retry.attempt_limit(self.hold));
            let started = Instant::now();
            let result = access.attempt(rpc, request, retry, limit).await;
            if !result.as_ref().is_err_and(RpcError::is_unreachable) {
                self.handle.router_has_answered.store(true, Relaxed);
            }
            let error = match result {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if self.blocks && error.delivery() == Delivery::Unanswered {
                retry.refill();
                return Err(Setback::Resolved);
            }
            // Boxed, so that the many calls which never fail have no room to keep for it.
            Err(Box::pin(self.judge(retry, error, started.elapsed())).await)
        };
        attempt.instrument(span).await
    }

    /// Decides what follows an attempt that failed after it had `lasted` so long.
    async fn judge(&self, retry: &mut Retry, error: RpcError, lasted: Duration) -> Setback<Error> {
        let policy = self.handle.session.retry;
        // A quiet call that is cut now and then is healthy, however often that happens in a day.
        if self.blocks && lasted >= policy.request_timeout {
            retry.refill();
        }
        if let Some(used) = &self.used
            && retry.should_renew_token(&error)
        {
            self.handle.access.forget_if(|access| Arc::ptr_eq(access, used));
            return Setback::Resolved;
        }
        let is_starting = self.handle.may_be_starting() && error.is_unreachable();
        let may_be_gone = if is_starting {
            retry.waits % (FAILURES_BEFORE_ASKING + 1) == FAILURES_BEFORE_ASKING
        } else if error.is_transient() {
            [FAILURES_BEFORE_ASKING, policy.max_retries].contains(&retry.failures)
        } else {
            self.explains_refusals && error.retry_after().is_none()
        };
        if (may_be_gone || error.is_shutting_down())
            && let Err(gone) = self.handle.fail_if_ended(&error).await
        {
            return Setback::Fatal(gone);
        }
        if is_starting { Setback::NotReady(error) } else { Setback::Failed(error) }
    }
}

struct RouterCall<'a, Req, Reply, F> {
    router: &'a mut Router,
    rpc: &'a RouterRpc<Req, Reply>,
    request: F,
}

impl<Req: Send, Reply: Send, F> Attempt for RouterCall<'_, Req, Reply, F>
where
    F: Fn(String) -> Req + Send + Sync,
{
    type Reply = Reply;
    type Error = Error;

    fn attempt(
        &mut self,
        retry: &mut Retry,
    ) -> impl Future<Output = Result<Reply, Setback<Error>>> + Send {
        self.router.attempt(retry, self.rpc, &self.request)
    }
}

impl<Req: Send, Reply, F> StreamingCall for RouterCall<'_, Req, Streaming<Reply>, F>
where
    F: Fn(String) -> Req + Send + Sync,
{
    /// A process may be silent for as long as it likes.
    fn longest_silence(&self) -> Option<Duration> {
        None
    }

    async fn judge_break(
        &mut self,
        retry: &mut Retry,
        status: Status,
        silence: Duration,
    ) -> Setback<Error> {
        let mut error = RpcError::from_status(self.rpc.method, &status);
        if let Some(used) = &self.router.used {
            error = used.redact(error);
        }
        Box::pin(self.router.judge(retry, error, silence)).await
    }
}

/// A stream from a sandbox's router.
pub(crate) struct RouterStream<Reply> {
    router: Router,
    replies: Resumable<Reply>,
}

impl<Reply: Send> RouterStream<Reply> {
    /// The next reply, or `None` at the end. `request` asks for all that has not arrived yet.
    pub async fn next<Req: Send>(
        &mut self,
        rpc: &RouterRpc<Req, Streaming<Reply>>,
        request: impl Fn(String) -> Req + Send + Sync,
    ) -> Result<Option<Reply>> {
        self.replies.next(RouterCall { router: &mut self.router, rpc, request }).await
    }
}
