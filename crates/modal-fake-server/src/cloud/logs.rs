//! Searching and following the log of an App, or its part for one task.

use std::{ops::RangeInclusive, sync::Arc};

use futures_util::{Stream, stream};
use modal_proto::api::FileDescriptor;
use tonic::Status;

use super::Cloud;
use crate::{
    clock::Time,
    error::failed,
    output::{Entry, Lines, Log, Origin},
};

/// Which entries are wanted. A field that is empty allows all.
pub(crate) struct LogQuery {
    pub app_id: String,
    pub task_id: String,
    pub sandbox_id: String,
    pub function_id: String,
    pub stream: FileDescriptor,
    pub search_text: String,
}

/// What a follower gets at once.
pub(crate) struct LogBatch {
    pub entries: Vec<Entry>,
    /// The bytes before these entries that are no longer kept.
    pub dropped: u64,
    /// The position to go on from.
    pub next: u64,
    /// Whether nothing more will come.
    pub is_last: bool,
}

struct Follower {
    cloud: Arc<Cloud>,
    query: LogQuery,
    log: Arc<Log>,
    lines: Lines,
    /// Where the next read starts. `None` after the last batch.
    position: Option<u64>,
}

impl Cloud {
    /// The lines of a period, oldest first, and how many bytes of the period are no longer kept.
    pub fn log_lines(
        &self,
        mut query: LogQuery,
        period: RangeInclusive<Time>,
    ) -> Result<(Vec<Entry>, u64), Status> {
        let log = self.log_for(&mut query)?;
        let is_wanted = |line: &Entry| period.contains(&line.time) && query.finds(line);
        let (mut lines, mut found, mut dropped) = (Lines::default(), Vec::new(), 0);
        let (mut position, end) = (0, log.end());
        while position < end {
            let page = log.read(position, |origin| query.covers(origin)).map_err(failed)?;
            if page.entries.first().is_none_or(|first| *period.start() < first.time) {
                dropped += page.dropped;
            }
            found.extend(page.entries.iter().flat_map(|it| lines.push(it)).filter(is_wanted));
            position = page.next;
        }
        found.extend(lines.finish().into_iter().filter(is_wanted));
        found.sort_by_key(|line| line.time);
        Ok((found, dropped))
    }

    /// Gives what is printed from `position` on, as it is printed. A search waits for whole lines.
    pub fn follow_log(
        self: &Arc<Self>,
        mut query: LogQuery,
        position: u64,
    ) -> Result<impl Stream<Item = Result<LogBatch, Status>> + use<>, Status> {
        let (log, lines) = (self.log_for(&mut query)?, Lines::default());
        let follower =
            Follower { cloud: self.clone(), query, log, lines, position: Some(position) };
        Ok(stream::try_unfold(follower, async |mut follower| {
            Ok(follower.next().await?.map(|batch| (batch, follower)))
        }))
    }

    /// Finds the log, and fills in the ids that the query's other ids imply.
    fn log_for(&self, query: &mut LogQuery) -> Result<Arc<Log>, Status> {
        let model = self.model();
        if query.task_id.is_empty() && !query.sandbox_id.is_empty() {
            query.task_id = model.sandboxes.get(&query.sandbox_id)?.task_id.clone();
        }
        if query.app_id.is_empty() {
            query.app_id = self.runner.task(&query.task_id)?.app_id.clone();
        }
        Ok(self.runner.logs.of_app(&model.apps.get(&query.app_id)?.id))
    }
}

impl LogQuery {
    fn covers(&self, origin: &Origin) -> bool {
        (self.task_id.is_empty() || self.task_id == origin.task_id)
            && (self.sandbox_id.is_empty() || origin.owner.sandbox_id() == Some(&self.sandbox_id))
            && (self.function_id.is_empty()
                || origin.owner.function_id() == Some(&self.function_id))
            && [FileDescriptor::Unspecified, origin.stream].contains(&self.stream)
    }

    fn finds(&self, line: &Entry) -> bool {
        line.text.contains(&self.search_text)
    }
}

impl Follower {
    async fn next(&mut self) -> Result<Option<LogBatch>, Status> {
        let mut endings = self.cloud.runner.endings();
        while let Some(position) = self.position {
            // Asked before the read, since a task's last output comes before its end.
            let is_over = self.is_over();
            let page = self.log.read(position, |it| self.query.covers(it)).map_err(failed)?;
            let is_last = is_over && page.next >= self.log.end();
            self.position = (!is_last).then_some(page.next);
            let entries = self.select(&page.entries, is_last);
            if is_last || !entries.is_empty() || page.dropped > 0 {
                return Ok(Some(LogBatch {
                    entries,
                    dropped: page.dropped,
                    next: page.next,
                    is_last,
                }));
            }
            tokio::select! {
                () = self.log.wait(page.next) => {}
                _ = endings.changed() => {}
            }
        }
        Ok(None)
    }

    fn select(&mut self, entries: &[Entry], is_last: bool) -> Vec<Entry> {
        if self.query.search_text.is_empty() {
            return entries.iter().flat_map(Entry::split_lines).collect();
        }
        let mut lines: Vec<_> = entries.iter().flat_map(|entry| self.lines.push(entry)).collect();
        if is_last {
            lines.extend(self.lines.finish());
        }
        lines.retain(|line| self.query.finds(line));
        lines
    }

    /// Whether the task has ended, or else the App has stopped and all of its tasks have ended.
    fn is_over(&self) -> bool {
        let (LogQuery { app_id, task_id, .. }, runner) = (&self.query, &self.cloud.runner);
        if !task_id.is_empty() {
            return !runner.any_running(|task| task.id == *task_id);
        }
        let is_live = self.cloud.model().live_app(app_id).is_ok();
        !is_live && !runner.any_running(|task| task.app_id == *app_id)
    }
}
