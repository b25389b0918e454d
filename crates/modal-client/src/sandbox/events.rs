//! What has happened in a sandbox: commands, connections and HTTP requests.

use std::{
    net::IpAddr,
    ops::RangeBounds,
    time::{SystemTime, UNIX_EPOCH},
};

use modal_proto::api::{
    self, SandboxEventState, SandboxEventType,
    sandbox_event::EventOneof,
    sandbox_get_events_request::{QueryOneof, Range, Tail},
};

use super::{
    Sandbox,
    list::{MAX_FRUITLESS_PAGES, MAX_ROWS},
    period,
};
use crate::{Container, Error, Operation, Result, check, transport::rpc};

const MAX_TAIL: u32 = 1000;

/// A search of a sandbox's events, which outlast it. Made by [`Sandbox::events`]. They come
/// oldest first, and the latest may not be there yet.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
/// use modal_client::{Activity, EventKind};
///
/// sandbox.command("false").status().await?;
/// let events = sandbox.events().only(EventKind::Command).tail(10).await?;
/// assert!(matches!(events[0].activity, Activity::Command { exit_code: Some(1), .. }));
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Events {
    container: Container,
    kind: SandboxEventType,
    state: SandboxEventState,
}

/// Something that happened in a sandbox. Times are by the server's clock.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When Modal received it.
    pub received_at: SystemTime,
    /// `None` while it goes on.
    pub finished_at: Option<SystemTime>,
    /// What it was.
    pub activity: Activity,
    /// The bytes that went into the sandbox, once Modal has counted them.
    pub bytes_in: Option<u64>,
    /// The bytes that came out. For a command, that is both of its streams.
    pub bytes_out: Option<u64>,
}

/// What an [`Event`] was.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// A command. File operations and kills are commands too.
    #[non_exhaustive]
    Command {
        /// The program, without its arguments.
        program: String,
        /// Its exit code, once it has one.
        exit_code: Option<i32>,
    },
    /// A TCP connection to the sandbox.
    #[non_exhaustive]
    Connection {
        /// Where from, if Modal recorded that.
        source: Option<IpAddr>,
        /// The port in the sandbox.
        port: u16,
        /// Why it failed, if it did.
        error: Option<String>,
    },
    /// An HTTP request to the sandbox.
    #[non_exhaustive]
    Request {
        /// Where from, if Modal recorded that.
        source: Option<IpAddr>,
        /// The port in the sandbox.
        port: u16,
        /// Such as `GET`.
        method: String,
        /// The path, without the query.
        path: String,
        /// The answer's status, once there is one.
        status: Option<u16>,
    },
}

/// The kinds of [`Activity`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// Commands.
    Command,
    /// TCP connections.
    Connection,
    /// HTTP requests.
    Request,
}

impl Sandbox {
    /// The sandbox's commands, and the connections and requests that it received.
    pub fn events(&self) -> Events {
        let (kind, state) = Default::default();
        Events { container: self.main.clone(), kind, state }
    }
}

impl Events {
    /// Keeps only the events of this kind.
    pub fn only(self, kind: EventKind) -> Self {
        let kind = match kind {
            EventKind::Command => SandboxEventType::Exec,
            EventKind::Connection => SandboxEventType::Tcp,
            EventKind::Request => SandboxEventType::Http,
        };
        Self { kind, ..self }
    }

    /// Keeps only the events that still go on.
    pub fn in_progress(self) -> Self {
        Self { state: SandboxEventState::InProgress, ..self }
    }

    /// Keeps only the events that are over.
    pub fn finished(self) -> Self {
        Self { state: SandboxEventState::Completed, ..self }
    }

    /// The last events, up to 1,000.
    pub async fn tail(self, count: u32) -> Result<Vec<Event>> {
        check::in_range("count", Some(count), 1, MAX_TAIL)?;
        self.container
            .within_exec_timeout(Operation::Events, self.all(QueryOneof::Tail(Tail { count })))
            .await
    }

    /// The events received in a period, such as `start..` or `..`.
    ///
    /// The search fails after 1,000,000 events, or 100 pages in a row with nothing new.
    pub async fn during(self, period: impl RangeBounds<SystemTime>) -> Result<Vec<Event>> {
        let (since, until) = period::ends(&period)?;
        let query =
            QueryOneof::Range(Range { since: since.map(Into::into), until: until.map(Into::into) });
        let mut events =
            self.container.within_exec_timeout(Operation::Events, self.all(query)).await?;
        events.retain(|event| period.contains(&event.received_at));
        Ok(events)
    }

    async fn all(&self, query: QueryOneof) -> Result<Vec<Event>> {
        let handle = &self.container.handle;
        let mut request = api::SandboxGetEventsRequest {
            sandbox_id: handle.id.clone(),
            query_oneof: Some(query),
            event_type: self.kind.into(),
            state: self.state.into(),
            page_token: String::new(),
        };
        let (mut events, mut fruitless_pages) = (Vec::new(), 0);
        while fruitless_pages < MAX_FRUITLESS_PAGES && events.len() <= MAX_ROWS {
            let page =
                handle.session.call(rpc!(sandbox_get_events), request.clone()).send().await?;
            let before = events.len();
            // Kinds that are newer than this crate are left out.
            events.extend(
                page.events.into_iter().filter_map(|it| it.event_oneof).map(Event::from_wire),
            );
            fruitless_pages = if events.len() == before { fruitless_pages + 1 } else { 0 };
            match page.next_page_token {
                token if token.is_empty() => return Ok(events),
                token if token == request.page_token => break,
                token => request.page_token = token,
            }
        }
        Err(Error::Protocol("the list of events never ends".into()))
    }
}

impl Event {
    fn from_wire(event: EventOneof) -> Self {
        let small = |number: u32| u16::try_from(number).unwrap_or_default();
        let (received_at, finished_at, bytes_in, bytes_out, activity) = match event {
            EventOneof::Exec(it) => {
                let out =
                    it.bytes_stdout.into_iter().chain(it.bytes_stderr).reduce(u64::saturating_add);
                let activity = Activity::Command { program: it.command, exit_code: it.exit_code };
                (it.received_at, it.finished_at, it.bytes_in, out, activity)
            }
            EventOneof::Tcp(it) => {
                let (source, port) = (it.source_ip.parse().ok(), small(it.port));
                let activity = Activity::Connection { source, port, error: it.error_reason };
                (it.received_at, it.closed_at, it.bytes_in, it.bytes_out, activity)
            }
            EventOneof::Http(it) => {
                let activity = Activity::Request {
                    source: it.source_ip.parse().ok(),
                    port: small(it.port),
                    method: it.method,
                    path: it.path,
                    status: it.status_code.map(small),
                };
                (it.received_at, it.finished_at, it.bytes_in, it.bytes_out, activity)
            }
        };
        let [received_at, finished_at] = [received_at, finished_at]
            .map(|time| time.map(|time| SystemTime::try_from(time).unwrap_or(UNIX_EPOCH)));
        Self {
            received_at: received_at.unwrap_or(UNIX_EPOCH),
            finished_at,
            activity,
            bytes_in,
            bytes_out,
        }
    }
}
