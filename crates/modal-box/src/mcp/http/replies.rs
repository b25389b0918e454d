//! Responses that a client can make sense of: errors in JSON-RPC, and streams that are never silent.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, Bytes, to_bytes},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt, stream};
use rmcp::{
    ErrorData,
    model::{JsonRpcError, RequestId},
};
use tokio::time::timeout;

/// Below the shortest read timeout that HTTP clients have by default, which is httpx's 5 seconds.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(3);
/// A refusal that needs a status of its own comes well within this time.
const STATUS_WAIT: Duration = Duration::from_millis(500);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");
const EVENT_STREAM: &str = "text/event-stream";

pub fn error(status: StatusCode, error: &JsonRpcError) -> Response {
    (status, Json(error)).into_response()
}

/// Turns a refusal in plain text into a JSON-RPC error, since clients show no other kind.
pub async fn as_json_rpc_error(refusal: Response, id: Option<RequestId>) -> Response {
    if has_type(&refusal, "application/json") {
        return refusal;
    }
    let (mut parts, body) = refusal.into_parts();
    let text = String::from_utf8_lossy(&whole(body).await).into_owned();
    let data = if parts.status.is_server_error() {
        ErrorData::internal_error(text, None)
    } else {
        ErrorData::invalid_request(text, None)
    };
    parts.headers.remove(header::CONTENT_TYPE);
    (parts.status, parts.headers, Json(JsonRpcError::new(id, data))).into_response()
}

/// The response, or else a stream of events that opens now and carries the response later.
///
/// Outside a session, rmcp sends not even the headers until a call has something to say.
pub async fn kept_alive(response: impl Future<Output = Response> + Send + 'static) -> Response {
    let mut response = response.boxed();
    if let Ok(response) = timeout(STATUS_WAIT, &mut response).await {
        return response;
    }
    let later = stream::unfold(Some(response), async |waiting| {
        let mut response = waiting?;
        Some(match timeout(KEEP_ALIVE_INTERVAL, &mut response).await {
            Ok(response) => (as_events(response).await, None),
            Err(_) => (COMMENT.into(), Some(response)),
        })
    });
    let events = stream::iter([COMMENT.into()]).chain(later).flat_map(Body::into_data_stream);
    let headers = [
        ("content-type", EVENT_STREAM),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(events)).into_response()
}

async fn as_events(response: Response) -> Body {
    if has_type(&response, EVENT_STREAM) {
        return response.into_body();
    }
    [b"data: ", &whole(response.into_body()).await[..], b"\n\n"].concat().into()
}

fn has_type(response: &Response, kind: &str) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == kind)
}

/// A body that rmcp has in memory, which cannot fail.
async fn whole(body: Body) -> Bytes {
    to_bytes(body, usize::MAX).await.unwrap_or_default()
}
