//! A failed call, in our own terms.

use std::{error::Error as _, fmt, io, sync::Arc, time::Duration};

use modal_proto::{api, router};
use prost::{Message, Name};
use tonic::Status;

use super::{Code, Method, dial::DialError};

/// The shortest pause that Modal's SDKs make on a throttle hint.
const MIN_THROTTLE: Duration = Duration::from_millis(100);

/// A call that failed for good: which, how, and after how much trying.
#[derive(Debug, Clone)]
pub struct RpcError(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    method: Method,
    code: Code,
    message: String,
    delivery: Delivery,
    retry_after: Option<Duration>,
    shutting_down: bool,
    /// The connection broke, so the server said nothing.
    was_cut_off: bool,
    cause: Option<Arc<io::Error>>,
    attempts: u32,
    /// An earlier attempt of the call may have done the work.
    was_in_doubt: bool,
    elapsed: Duration,
}

/// How far a failed request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// No connection could be made.
    NotSent,
    /// No connection could be made, and only a change of settings will help.
    Misconfigured,
    /// The request may have arrived, but no answer came in time.
    Unanswered,
    /// The request may have arrived.
    Sent,
    /// A reply came, and it makes no sense.
    Garbled,
}

impl RpcError {
    /// The method that was called.
    pub fn method(&self) -> Method {
        self.0.method
    }

    /// The gRPC status. A failure of the network is [`Code::Unavailable`].
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What the server or the network said.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How often the call was tried.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// How long the server asked us to wait, if it did.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The operating system's error, if the network failed with one.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.cause.as_deref()
    }

    pub(crate) fn new(
        method: Method,
        code: Code,
        message: impl fmt::Display,
        delivery: Delivery,
    ) -> Self {
        Self(Box::new(Details {
            method,
            code,
            message: message.to_string(),
            delivery,
            retry_after: None,
            shutting_down: false,
            was_cut_off: false,
            cause: None,
            attempts: 1,
            was_in_doubt: false,
            elapsed: Duration::ZERO,
        }))
    }

    /// For a reply to `method` that cannot be used.
    pub(crate) fn garbled(method: Method, problem: impl fmt::Display) -> Self {
        Self::new(method, Code::Internal, problem, Delivery::Garbled)
    }

    /// For a failure on this side of the connection.
    pub(super) fn from_network(method: Method, cause: &(dyn std::error::Error + 'static)) -> Self {
        let dial = cause.downcast_ref::<DialError>();
        let delivery = dial.map_or(Delivery::Sent, |dial| dial.delivery);
        let mut error = Self::new(method, Code::Unavailable, with_causes(cause), delivery);
        error.0.was_cut_off = dial.is_none();
        error.0.cause = dial.map_or_else(|| system_cause(cause), |dial| dial.cause.clone());
        error
    }

    pub(crate) fn from_status(method: Method, status: &Status) -> Self {
        // Only a status made on our side, from a transport error, has a source.
        if let Some(source) = status.source() {
            return Self::from_network(method, source);
        }
        let mut error = Self::new(method, Code::of(status), status.message(), Delivery::Sent);
        let details = api::RpcStatus::decode(status.details()).unwrap_or_default();
        error.0.retry_after = detail::<api::RpcRetryPolicy>(&details).map(|policy| {
            let hint = Duration::try_from_secs_f32(policy.retry_after_secs);
            hint.unwrap_or_default().max(MIN_THROTTLE)
        });
        error.0.shutting_down = detail::<router::TaskShuttingDown>(&details).is_some()
            || ["is shutting down", "has already shut down", "has already finished"]
                .iter()
                .any(|phrase| status.message().contains(phrase));
        error
    }

    /// Hides a credential that the server quoted back.
    pub(crate) fn redact(mut self, secret: &str) -> Self {
        // Replacing a stand-in such as "x" would only garble the message.
        if secret.len() >= 8 {
            self.0.message = self.0.message.replace(secret, "[redacted]");
        }
        self
    }

    pub(crate) fn after(mut self, attempts: u32, elapsed: Duration, was_in_doubt: bool) -> Self {
        (self.0.attempts, self.0.elapsed, self.0.was_in_doubt) = (attempts, elapsed, was_in_doubt);
        self
    }

    pub(crate) fn delivery(&self) -> Delivery {
        self.0.delivery
    }

    /// Whether the server said that the sandbox is ending or has ended.
    pub(crate) fn is_shutting_down(&self) -> bool {
        self.0.shutting_down
    }

    pub(crate) fn is_transient(&self) -> bool {
        use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
        !matches!(self.0.delivery, Delivery::Misconfigured | Delivery::Garbled)
            && matches!(
                self.0.code,
                Unavailable | DeadlineExceeded | Cancelled | Internal | Unknown
            )
    }

    /// Whether it failed as a call to a server that has yet to come up does.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.is_transient() && matches!(self.0.code, Code::Unavailable | Code::DeadlineExceeded)
    }

    /// Whether the server may still be at the work, since it never reported an end to it.
    pub(crate) fn may_be_pending(&self) -> bool {
        self.0.was_cut_off || self.0.code == Code::DeadlineExceeded
    }

    /// Whether the server may have done the work although the call failed.
    pub(crate) fn may_have_applied(&self) -> bool {
        matches!(self.0.delivery, Delivery::Sent | Delivery::Unanswered)
            && (self.is_transient() || matches!(self.0.code, Code::Aborted | Code::DataLoss))
    }

    /// Whether every attempt was turned away or never left.
    pub(crate) fn had_no_effect(&self) -> bool {
        !self.0.was_in_doubt && (self.0.retry_after.is_some() || !self.may_have_applied())
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { method, message, attempts, elapsed, .. } = &*self.0;
        write!(f, "{method} failed with {}", self.code())?;
        if *attempts > 1 {
            write!(f, " after {attempts} attempts in {elapsed:.1?}")?;
        }
        write!(f, ": {message}")
    }
}

impl std::error::Error for RpcError {}

/// A copy of the operating system's error among an error's causes.
pub(super) fn system_cause(error: &(dyn std::error::Error + 'static)) -> Option<Arc<io::Error>> {
    let code = causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())?;
    Some(Arc::new(io::Error::from_raw_os_error(code)))
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line. hyper's own messages say too little alone.
pub(super) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn detail<M: Message + Name + Default>(status: &api::RpcStatus) -> Option<M> {
    status.details.iter().find_map(|any| any.to_msg().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_senseless_hint_becomes_the_shortest_pause() {
        for retry_after_secs in [f32::NAN, -1.0, 0.0, f32::INFINITY] {
            let mut details = api::RpcStatus::default();
            details.details.push(Default::default());
            details.details[0].type_url = api::RpcRetryPolicy::type_url();
            details.details[0].value = api::RpcRetryPolicy { retry_after_secs }.encode_to_vec();
            let details = details.encode_to_vec().into();
            let status = Status::with_details(tonic::Code::ResourceExhausted, "no", details);
            let error = RpcError::from_status(Method::SandboxCreate, &status);
            assert_eq!(error.retry_after(), Some(MIN_THROTTLE));
        }
    }

    #[test]
    fn a_quoted_secret_is_hidden() {
        let status = Status::unauthenticated("bad secret as-0123456789");
        let error = RpcError::from_status(Method::AppGetOrCreate, &status).redact("as-0123456789");
        assert_eq!(error.message(), "bad secret [redacted]");
    }
}
