//! The answers that Modal's own front gives in place of the app's.
//!
//! An exception, a timeout and a crash give status 500, and a stopped App gives 404. Their texts,
//! and that of 401, are Modal's (Users).
//!
//! A Function that is at its limit of unfinished inputs gives 429.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use modal_proto::api::{GenericResult, generic_result::GenericStatus};
use tonic::{Code, Status};

#[derive(Debug, Clone)]
pub(super) struct Refusal {
    status: StatusCode,
    text: String,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    pub fn not_running() -> Self {
        Self::new(StatusCode::NOT_FOUND, "invalid function call")
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("internal error: {cause}"))
    }

    /// For a call that has ended before the start of its response.
    pub fn of_result(result: &GenericResult) -> Self {
        match result.status() {
            GenericStatus::Success => Self::internal("the app returned without a response"),
            GenericStatus::Timeout => Self::internal("function execution timed out"),
            GenericStatus::InternalFailure => Self::internal("function was terminated by signal"),
            status => Self::internal(format!("status {status:?}: {}", result.exception)),
        }
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::not_running(),
            Code::ResourceExhausted => Self::new(StatusCode::TOO_MANY_REQUESTS, status.message()),
            Code::Unimplemented => Self::new(StatusCode::NOT_IMPLEMENTED, status.message()),
            _ => Self::internal(status.message()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, format!("modal-http: {}\n", self.text)).into_response()
    }
}
