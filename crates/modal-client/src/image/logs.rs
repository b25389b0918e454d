//! Follows a layer's build to its result.

use std::{fmt, sync::Arc, time::Duration};

use modal_proto::api::{self, generic_result::GenericStatus};

use crate::{
    Error, Result,
    session::Session,
    transport::{FOLLOW_HOLD, Resumable, rpc},
};

/// How much of the end of its log a failed build quotes.
const QUOTED_BYTES: usize = 4096;
/// How long we wait for the log of a build that is known to have failed.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);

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
    let result = match known.filter(|result| result.status != 0) {
        None => follow(session, image_id, false, on_text).await?,
        Some(result) if result.status() == GenericStatus::Success => result,
        Some(failure) => {
            // The failure is the news, with or without its log.
            let _ =
                tokio::time::timeout(LOG_TIMEOUT, follow(session, image_id, true, on_text)).await;
            failure
        }
    };
    let message = match result.status() {
        GenericStatus::Success => return Ok(()),
        _ if !result.exception.is_empty() => result.exception,
        GenericStatus::Timeout => "it took too long".into(),
        GenericStatus::Terminated => "it was stopped from outside".into(),
        _ => "Modal gave no reason".into(),
    };
    Err(Error::ImageBuild { image_id: image_id.into(), message, log: tail })
}

async fn follow(
    session: &Session,
    image_id: &str,
    include_logs_for_finished: bool,
    mut on_text: impl FnMut(&str),
) -> Result<api::GenericResult> {
    let mut request = api::ImageJoinStreamingRequest {
        image_id: image_id.into(),
        timeout: FOLLOW_HOLD.as_secs_f32(),
        last_entry_id: String::new(),
        include_logs_for_finished,
    };
    let mut replies = Resumable::new(session.new_retry());
    loop {
        let call = session.call(rpc!(image_join_streaming), request.clone());
        let Some(reply) = replies.next(call.held_for(FOLLOW_HOLD)).await? else { continue };
        reply.task_logs.iter().filter(|it| !it.data.is_empty()).for_each(|it| on_text(&it.data));
        if let Some(result) = reply.result.filter(|result| result.status != 0) {
            return Ok(result);
        }
        if !reply.entry_id.is_empty() {
            request.last_entry_id = reply.entry_id;
        }
    }
}
