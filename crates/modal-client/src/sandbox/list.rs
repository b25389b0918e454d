//! Listing an App's sandboxes.

use std::{collections::HashSet, future::ready, time::SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use modal_proto::api::{self, sandbox_entry::Kind};
use tokio_stream::Stream;

use super::{Sandbox, strays::without_create_tag};
use crate::{
    Backend, Error, Result, SandboxEnd, Tags,
    app::AppRef,
    error::found,
    handle::{tags_from_wire, tags_to_wire},
    server_time::server_time,
    transport::rpc,
};

/// How many rows have their tags fetched at once, where the listing leaves them out.
const CONCURRENT_TAG_FETCHES: usize = 64;
/// The most pages in a row that may bring nothing new, since a server could go round in circles.
pub(super) const MAX_FRUITLESS_PAGES: u32 = 100;
/// The most rows in one listing, since a server could make them up without end.
pub(super) const MAX_ROWS: usize = 1_000_000;

/// A listing of sandboxes. Made by [`App::sandboxes`](crate::App::sandboxes).
///
/// The listing fails after 1,000,000 rows, or 100 pages in a row with nothing new.
#[derive(Debug, Clone)]
#[must_use]
pub struct ListSandboxes {
    app: AppRef,
    tags: Tags,
}

/// One row of a listing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ListedSandbox {
    /// A handle on it.
    pub sandbox: Sandbox,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// When it was created, by the server's clock.
    pub created_at: SystemTime,
    /// Its tags, unless the server left them out. [`Sandbox::tags`] then has them.
    pub tags: Option<Tags>,
    /// How it ended, if the row says so.
    pub end: Option<SandboxEnd>,
    app_id: String,
}

struct Pager {
    listing: ListSandboxes,
    /// The token for the next page.
    cursor: Option<String>,
    seen: HashSet<String>,
    fruitless_pages: u32,
}

impl ListSandboxes {
    pub(crate) fn new(app: AppRef) -> Self {
        Self { app, tags: Tags::new() }
    }

    /// Asks only for sandboxes that have this tag, besides those given before.
    pub fn tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(name.into(), value.into());
        self
    }

    /// The rows, each once, with pages fetched as they are needed. An error ends the stream.
    pub fn stream(self) -> impl Stream<Item = Result<ListedSandbox>> + Send + Unpin + 'static {
        self.rows().map_ok(|row| ListedSandbox { tags: row.tags.map(without_create_tag), ..row })
    }

    /// Every row. A page that fails makes this an error, never a short list.
    pub async fn all(self) -> Result<Vec<ListedSandbox>> {
        self.stream().try_collect().await
    }

    pub(crate) fn with_tags(self, tags: Tags) -> Self {
        Self { tags, ..self }
    }

    /// The rows that really are in the App and have the tags, whatever the server's filter did.
    /// Each comes with its tags.
    pub(crate) fn verified(
        self,
    ) -> impl Stream<Item = Result<(ListedSandbox, Tags)>> + Send + Unpin {
        let (app, wanted) = (self.app.clone(), self.tags.clone());
        self.rows()
            .map_ok(move |row| row.with_its_tags(app.clone()))
            .try_buffered(CONCURRENT_TAG_FETCHES)
            .try_filter_map(move |row| {
                let row = row.filter(|(_, tags)| has_all(tags, &wanted));
                ready(Ok(row.map(|(row, tags)| (row, without_create_tag(tags)))))
            })
            .boxed()
    }

    fn rows(self) -> impl Stream<Item = Result<ListedSandbox>> + Send + Unpin + 'static {
        let cursor = Some(String::new());
        let pager = Pager { listing: self, cursor, seen: HashSet::new(), fruitless_pages: 0 };
        stream::try_unfold(pager, Pager::next_page).map_ok(stream::iter).try_flatten().boxed()
    }
}

impl Pager {
    async fn next_page(mut self) -> Result<Option<(Vec<Result<ListedSandbox>>, Self)>> {
        let Some(page_token) = self.cursor.take() else { return Ok(None) };
        let ListSandboxes { app, tags } = &self.listing;
        // This method lists both backends, so it serves a client that creates on V1 too.
        let (app_id, ()) =
            tokio::try_join!(app.id(), app.session.prefetch_auth_token(Backend::V2))?;
        let request = api::SandboxListPageRequest { app_id, tags: tags_to_wire(tags), page_token };
        let page =
            app.session.call(rpc!(sandbox_list_page), request).with_auth_token().send().await?;
        let next = Some(page.next_page_token).filter(|token| !token.is_empty());
        let rows = page.sandboxes.into_iter().filter_map(|entry| entry.kind);
        let mut rows: Vec<_> = rows.map(|Kind::Sandbox(row)| row).collect();
        rows.retain(|row| self.seen.insert(row.id.clone()));
        self.fruitless_pages = if rows.is_empty() { self.fruitless_pages + 1 } else { 0 };
        if self.fruitless_pages >= MAX_FRUITLESS_PAGES || self.seen.len() > MAX_ROWS {
            return Err(Error::Protocol("the list of sandboxes never ends".into()));
        }
        self.cursor = next;
        Ok(Some((rows.into_iter().map(|row| ListedSandbox::new(app, row)).collect(), self)))
    }
}

impl ListedSandbox {
    fn new(app: &AppRef, row: api::SandboxInfo) -> Result<Self> {
        let sandbox = Sandbox::from_row(&app.session, &row)?;
        let app_id = row.metadata.map(|metadata| metadata.app_id).filter(|id| !id.is_empty());
        Ok(Self {
            sandbox,
            name: Some(row.name).filter(|name| !name.is_empty()),
            created_at: server_time(row.created_at),
            tags: Some(tags_from_wire(row.tags)).filter(|tags| !tags.is_empty()),
            end: SandboxEnd::from_result(row.task_info.and_then(|task| task.result)),
            app_id: app_id.unwrap_or(row.app_id),
        })
    }

    /// `None` if it is in another App, or has vanished since it was listed.
    async fn with_its_tags(mut self, app: AppRef) -> Result<Option<(Self, Tags)>> {
        if !self.app_id.is_empty() && self.app_id != app.id().await? {
            return Ok(None);
        }
        let tags = match self.tags.take() {
            Some(tags) => Some(tags),
            None => found(self.sandbox.handle.tags().await)?,
        };
        Ok(tags.map(|tags| (self, tags)))
    }
}

fn has_all(tags: &Tags, wanted: &Tags) -> bool {
    wanted.iter().all(|(name, value)| tags.get(name) == Some(value))
}
