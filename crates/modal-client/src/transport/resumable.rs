//! The one resumable stream, for the control plane and the router.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Status, Streaming};

use super::{Attempt, Retry, Setback};

/// How long Modal's SDKs let the control plane hold a stream of logs.
pub(crate) const FOLLOW_HOLD: Duration = Duration::from_secs(55);
/// A server that ends each stream at once must not cause a busy loop.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

/// A call whose reply is a stream.
pub(crate) trait StreamingCall: Attempt {
    /// How long the stream may be silent before it counts as ended.
    fn longest_silence(&self) -> Option<Duration>;

    /// Judges what broke the stream, after it had been silent for `silence`.
    fn judge_break(
        &mut self,
        retry: &mut Retry,
        status: Status,
        silence: Duration,
    ) -> impl Future<Output = Setback<Self::Error>> + Send;
}

/// A stream of replies that is opened again whenever it breaks.
pub(crate) struct Resumable<Reply> {
    retry: Retry,
    open: Option<Streaming<Reply>>,
    opened_at: Option<Instant>,
}

impl<Reply: Send> Resumable<Reply> {
    pub fn new(retry: Retry) -> Self {
        Self { retry, open: None, opened_at: None }
    }

    /// The next reply, or `None` when the server ends the stream. Asking again then reopens it.
    ///
    /// `call` asks for all that has not arrived yet.
    pub async fn next<C>(&mut self, call: C) -> Result<Option<Reply>, C::Error>
    where
        C: StreamingCall<Reply = Streaming<Reply>>,
    {
        if self.open.is_none() {
            if let Some(opened_at) = self.opened_at {
                sleep_until(opened_at + SHORTEST_ROUND).await;
            }
            self.opened_at = Some(Instant::now());
        }
        // The time that the reader took since the last reply is not the server's.
        self.retry.refill();
        self.retry.run(&mut Read { open: &mut self.open, call }).await
    }
}

/// The read of one reply, which first opens the stream if it is closed.
struct Read<'a, Reply, C> {
    open: &'a mut Option<Streaming<Reply>>,
    call: C,
}

impl<Reply: Send, C: StreamingCall<Reply = Streaming<Reply>>> Attempt for Read<'_, Reply, C> {
    type Reply = Option<Reply>;
    type Error = C::Error;

    async fn attempt(&mut self, retry: &mut Retry) -> Result<Option<Reply>, Setback<C::Error>> {
        let replies = match &mut *self.open {
            Some(replies) => replies,
            closed => closed.insert(self.call.attempt(retry).await?),
        };
        let since = Instant::now();
        let message = match self.call.longest_silence() {
            Some(limit) => timeout(limit, replies.message()).await.unwrap_or(Ok(None)),
            None => replies.message().await,
        };
        let status = match message {
            Ok(Some(reply)) => return Ok(Some(reply)),
            Ok(None) => None,
            Err(status) => Some(status),
        };
        *self.open = None;
        match status {
            Some(status) => Err(self.call.judge_break(retry, status, since.elapsed()).await),
            None => Ok(None),
        }
    }
}
