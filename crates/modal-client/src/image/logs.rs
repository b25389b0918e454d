//! Follows a layer's build to its result.

use std::{fmt, sync::Arc, time::Duration};

use modal_proto::api::{self, generic_result::GenericStatus};
use tokio::time::timeout;

use crate::{
    Error, Result,
    session::Session,
    transport::{FOLLOW_HOLD, Resumable, rpc},
};

/// How much of the end of its log a failed build quotes.
const QUOTED_BYTES: usize = 4096;
/// How long we wait for more of the log, once the result is known.
const LONGEST_GAP: Duration = Duration::from_secs(5);

type Callback = dyn Fn(&str) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct LogSink(pub Vec<Arc<Callback>>);

impl fmt::Debug for LogSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// `known` is the result that the request for the layer returned.
pub(super) async fn await_success(
    session: &Session,
    image_id: &str,
    known: Option<api::GenericResult>,
    sink: &LogSink,
) -> Result<()> {
    let mut tail = String::new();
    let on_text = |text: &str| {
        tracing::debug!(image_id, "{}", text.trim_end());
        sink.0.iter().for_each(|callback| callback(text));
        tail += text;
        tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(QUOTED_BYTES)));
    };
    let mut log = BuildLog::new(session, image_id, on_text);
    let result = match known.filter(|result| result.status != 0) {
        Some(result) if result.status() == GenericStatus::Success => return Ok(()),
        Some(failure) => failure,
        None => log.read_to_result().await?,
    };
    if result.status() != GenericStatus::Success || !sink.0.is_empty() {
        log.read_rest().await;
    }
    let message = match result.status() {
        GenericStatus::Success => return Ok(()),
        _ if !result.exception.is_empty() => result.exception,
        GenericStatus::Timeout => "it took too long".into(),
        GenericStatus::Terminated => "it was stopped from outside".into(),
        _ => "Modal gave no reason".into(),
    };
    Err(Error::ImageBuild { image_id: image_id.into(), message, log: tail })
}

/// The stream of a build's log and result.
struct BuildLog<'a, F> {
    session: &'a Session,
    request: api::ImageJoinStreamingRequest,
    replies: Resumable<api::ImageJoinStreamingResponse>,
    on_text: F,
}

impl<'a, F: FnMut(&str)> BuildLog<'a, F> {
    fn new(session: &'a Session, image_id: &str, on_text: F) -> Self {
        let request = api::ImageJoinStreamingRequest {
            image_id: image_id.into(),
            timeout: FOLLOW_HOLD.as_secs_f32(),
            ..Default::default()
        };
        Self { session, request, replies: Resumable::new(session.new_retry()), on_text }
    }

    async fn read_to_result(&mut self) -> Result<api::GenericResult> {
        loop {
            let result = self.next().await?.and_then(|reply| reply.result);
            if let Some(result) = result.filter(|result| result.status != 0) {
                return Ok(result);
            }
        }
    }

    /// Reads the log that follows the result. The result is the news, so a failure here is none.
    async fn read_rest(&mut self) {
        self.request.include_logs_for_finished = true;
        let read = async { while let Ok(Ok(Some(_))) = timeout(LONGEST_GAP, self.next()).await {} };
        let _ = timeout(FOLLOW_HOLD, read).await;
    }

    /// `None` when the server ends the stream.
    async fn next(&mut self) -> Result<Option<api::ImageJoinStreamingResponse>> {
        let call = self.session.call(rpc!(image_join_streaming), self.request.clone());
        let Some(reply) = self.replies.next(call.held_for(FOLLOW_HOLD)).await? else {
            return Ok(None);
        };
        for entry in reply.task_logs.iter().filter(|entry| !entry.data.is_empty()) {
            (self.on_text)(&entry.data);
        }
        if !reply.entry_id.is_empty() {
            self.request.last_entry_id.clone_from(&reply.entry_id);
        }
        Ok(Some(reply))
    }
}
