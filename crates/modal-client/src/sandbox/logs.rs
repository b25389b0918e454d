//! What Modal has stored of a sandbox's main process.

use std::{
    ops::RangeBounds,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use modal_proto::api::{self, FileDescriptor};

use super::{Sandbox, list::MAX_ROWS, period};
use crate::{
    Container, Error, Operation, Result, check, error::required, server_time::server_time,
    transport::rpc,
};

/// The limits of Modal's Python SDK.
const PAGE_ENTRIES: u32 = 20_000;
const LONGEST_PERIOD: Duration = Duration::from_secs(35 * DAY.as_secs());
/// How far past our present an open period goes, since Modal's clock may be ahead.
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A search of the main process's stored log, which outlasts the sandbox. Made by
/// [`Sandbox::main_logs`]. Entries come oldest first.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, _, runtime: modal_client::Runtime| {
/// use std::time::{Duration, SystemTime};
///
/// let sandbox = runtime.launch().configure(|options| options.command(["seq", "3"])).await?;
/// sandbox.wait().await?;
/// assert_eq!(sandbox.main_logs().tail(1).await?[0].text, "3\n");
///
/// let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
/// assert_eq!(sandbox.main_logs().containing("2").during(an_hour_ago..).await?.len(), 1);
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Logs {
    container: Container,
    source: FileDescriptor,
    search_text: String,
}

/// A piece of what a sandbox's main process wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// The text, which need not be a whole line.
    pub text: String,
    /// Where it came from.
    pub source: LogSource,
    /// When, by the server's clock.
    pub time: SystemTime,
}

/// Where a [`LogEntry`] came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LogSource {
    /// The process's output.
    Stdout,
    /// Its error output.
    Stderr,
    /// Modal itself.
    System,
}

impl Sandbox {
    /// The stored log of the sandbox's main process.
    pub fn main_logs(&self) -> Logs {
        let (source, search_text) = Default::default();
        Logs { container: self.main.clone(), source, search_text }
    }
}

impl Logs {
    /// Keeps only the entries from this source.
    pub fn only(self, source: LogSource) -> Self {
        let source = match source {
            LogSource::Stdout => FileDescriptor::Stdout,
            LogSource::Stderr => FileDescriptor::Stderr,
            LogSource::System => FileDescriptor::Info,
        };
        Self { source, ..self }
    }

    /// Keeps only the entries in which Modal finds this text.
    pub fn containing(self, text: impl Into<String>) -> Self {
        Self { search_text: text.into(), ..self }
    }

    /// The last entries, up to 20,000.
    pub async fn tail(self, count: u32) -> Result<Vec<LogEntry>> {
        check::in_range("count", Some(count), 1, PAGE_ENTRIES)?;
        let (since, until) = closed(&(..))?;
        let fetch = async { self.page(self.request(since, count).await?, until).await };
        self.container.within_exec_timeout(Operation::MainLogs, fetch).await
    }

    /// The entries of a period of up to 35 days, such as `start..` or `..`.
    ///
    /// A period with over 1,000,000 entries, or over 20,000 of one instant, is refused.
    pub async fn during(self, period: impl RangeBounds<SystemTime>) -> Result<Vec<LogEntry>> {
        let (since, until) = closed(&period)?;
        let mut entries =
            self.container.within_exec_timeout(Operation::MainLogs, self.all(since, until)).await?;
        entries.retain(|entry| period.contains(&entry.time));
        Ok(entries)
    }

    /// A full page holds the newest entries, so this goes back in time.
    async fn all(&self, since: SystemTime, mut until: SystemTime) -> Result<Vec<LogEntry>> {
        let request = self.request(since, PAGE_ENTRIES).await?;
        let mut newest_first = Vec::new();
        loop {
            let padded = until.checked_add(period::MARGIN).unwrap_or(until);
            let mut page = self.page(request.clone(), padded).await?;
            let is_full = page.len() >= PAGE_ENTRIES as usize;
            // Entries of this instant may be missing, so all of them are left to the next page.
            let cut = page.iter().map(|entry| entry.time).min().filter(|_| is_full);
            page.retain(|entry| cut < Some(entry.time) && entry.time <= until);
            let is_stuck = page.is_empty();
            newest_first.extend(page.into_iter().rev());
            match cut {
                None => return Ok(newest_first.into_iter().rev().collect()),
                Some(cut) if !is_stuck && newest_first.len() <= MAX_ROWS => until = cut,
                Some(_) => {
                    let problem = format!(
                        "it holds over {MAX_ROWS} entries, or {PAGE_ENTRIES} of one instant; \
                         shorten it or add a filter"
                    );
                    return Err(Error::invalid("period", problem));
                }
            }
        }
    }

    async fn request(&self, since: SystemTime, limit: u32) -> Result<api::AppFetchLogsRequest> {
        let handle = &self.container.handle;
        let (status, task_id) = tokio::try_join!(handle.status(Duration::ZERO), handle.task_id())?;
        Ok(api::AppFetchLogsRequest {
            app_id: required(status.app_id, "App id")?,
            since: Some(since.into()),
            limit,
            source: self.source.into(),
            task_id,
            search_text: self.search_text.clone(),
            ..Default::default()
        })
    }

    async fn page(
        &self,
        mut request: api::AppFetchLogsRequest,
        until: SystemTime,
    ) -> Result<Vec<LogEntry>> {
        request.until = Some(until.into());
        let reply =
            self.container.handle.session.call(rpc!(app_fetch_logs), request).send().await?;
        Ok(reply
            .batches
            .into_iter()
            .flat_map(|batch| batch.items)
            .map(LogEntry::from_wire)
            .collect())
    }
}

/// Modal wants both ends.
fn closed(period: &impl RangeBounds<SystemTime>) -> Result<(SystemTime, SystemTime)> {
    let (since, until) = period::ends(period)?;
    let until = until.unwrap_or_else(|| SystemTime::now() + DAY).max(since.unwrap_or(UNIX_EPOCH));
    let since = since.or(until.checked_sub(LONGEST_PERIOD - DAY)).unwrap_or(UNIX_EPOCH);
    if until.duration_since(since).is_ok_and(|length| length > LONGEST_PERIOD) {
        let problem = "Modal searches at most 35 days, and an open end is tomorrow; shorten it";
        return Err(Error::invalid("period", problem));
    }
    Ok((since, until))
}

impl LogEntry {
    fn from_wire(item: api::TaskLogs) -> Self {
        let source = match item.file_descriptor() {
            FileDescriptor::Stdout => LogSource::Stdout,
            FileDescriptor::Stderr => LogSource::Stderr,
            FileDescriptor::Info | FileDescriptor::Unspecified => LogSource::System,
        };
        let time = match item.timestamp_ns {
            0 => server_time(item.timestamp),
            nanos => UNIX_EPOCH + Duration::from_nanos(nanos),
        };
        Self { text: item.data, source, time }
    }
}
