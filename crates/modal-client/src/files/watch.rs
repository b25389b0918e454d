//! Changes to files, as they happen.

use std::{future::ready, time::Duration};

use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::{Files, entry::garbled, tool::Request};
use crate::{Error, Operation, Result, check};

/// Far more than two of the longest paths take.
const MAX_EVENT_BYTES: u64 = 1 << 20;
const OPEN: &str = include_str!("open.sh");
/// The waits after each opening of the path, which come to about three seconds.
const PAUSES_MS: [u64; 6] = [50, 100, 200, 400, 800, 1600];
/// The time for the rest of those openings' events to arrive, so that they can be left out.
const SETTLING: Duration = Duration::from_millis(100);

type Stream = BoxStream<'static, Result<FileEvent>>;

/// A watch to be started. Made by [`Files::watch`]; await it to get a stream of events.
///
/// Modal does not say when a watch is in place, so the await opens the path until the watch reports
/// that. No later change is missed. Where no report comes, as in an image without `sh`, it goes on
/// after three seconds. An opening that is reported late shows as [`FileEventKind::Access`].
/// Dropping the stream ends the watch.
///
/// An event of over 1 MiB is `Error::Protocol`.
///
/// ```
/// use modal_client::FileEventKind;
/// use tokio_stream::StreamExt;
///
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
/// let mut events = sandbox.files().watch("/tmp").only([FileEventKind::Create]).await?;
/// sandbox.command("touch").arg("/tmp/new").status().await?;
/// assert_eq!(events.try_next().await?.unwrap().paths, ["/tmp/new"]);
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use = "nothing is watched until this is awaited"]
pub struct Watch {
    files: Files,
    path: String,
    recursive: bool,
    kinds: Option<Vec<FileEventKind>>,
    timeout: Option<Duration>,
}

/// A change to files.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileEvent {
    /// What happened.
    pub kind: FileEventKind,
    /// To which path. A rename may have two: the old and the new.
    pub paths: Vec<String>,
}

/// What happened to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileEventKind {
    /// It was made.
    Create,
    /// Its contents, its attributes or its name changed.
    Modify,
    /// It was removed.
    Remove,
    /// It was opened or closed.
    Access,
    /// Anything else.
    Other,
}

impl FileEventKind {
    fn on_wire(self) -> &'static [&'static str] {
        match self {
            Self::Create => &["Create"],
            Self::Modify => &["Modify", "Rename", "RenameFrom", "RenameTo"],
            Self::Remove => &["Remove"],
            Self::Access => &["Access"],
            Self::Other => &["Unknown"],
        }
    }
}

impl Files {
    /// Watches a file, or a directory and what it directly holds.
    pub fn watch(&self, path: &str) -> Watch {
        let files = Self { timeout: None, stall_timeout: None, ..self.clone() };
        Watch { files, path: path.into(), recursive: false, kinds: None, timeout: None }
    }
}

impl Watch {
    /// Watches all that lies below the directory.
    pub fn recursive(self) -> Self {
        Self { recursive: true, ..self }
    }

    /// Reports only events of these kinds.
    pub fn only(self, kinds: impl IntoIterator<Item = FileEventKind>) -> Self {
        Self { kinds: Some(kinds.into_iter().collect()), ..self }
    }

    /// Ends the stream after this long, rounded up to seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    async fn start(self) -> Result<Stream> {
        let mut events = self.events().await?;
        let mut early = Vec::from_iter(self.first_event(&mut events).await?);
        if self.wants(FileEventKind::Access) {
            let gather = async {
                while let Some(event) = events.try_next().await? {
                    early.push(event);
                }
                Ok::<_, Error>(())
            };
            tokio::time::timeout(SETTLING, gather).await.unwrap_or(Ok(()))?;
        }
        // Later ones look the same, but may be what the caller waits for.
        early.retain(|event| !self.is_opening_of_path(event));
        let events = stream::iter(early).map(Ok).chain(events);
        Ok(events.try_filter(move |event| ready(self.wants(event.kind))).boxed())
    }

    fn wants(&self, kind: FileEventKind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }

    fn is_opening_of_path(&self, event: &FileEvent) -> bool {
        let is_the_path =
            |other: &String| other.trim_end_matches('/') == self.path.trim_end_matches('/');
        event.kind == FileEventKind::Access && event.paths.iter().all(is_the_path)
    }

    /// Any event proves that the watch is in place.
    async fn first_event(&self, events: &mut Stream) -> Result<Option<FileEvent>> {
        for pause in PAUSES_MS.map(Duration::from_millis) {
            // If this fails for a reason that matters, the watch fails too, and says why.
            let _ = self.files.shell(Operation::Watch, OPEN, &self.path)?.command.status().await;
            if let Ok(first) = tokio::time::timeout(pause, events.try_next()).await {
                return first;
            }
        }
        Ok(None)
    }

    /// Those of the wanted kinds, and every access.
    async fn events(&self) -> Result<Stream> {
        let names = |kinds: &Vec<FileEventKind>| {
            let others = kinds.iter().copied().filter(|kind| *kind != FileEventKind::Access);
            others
                .chain([FileEventKind::Access])
                .flat_map(FileEventKind::on_wire)
                .copied()
                .collect()
        };
        let tool = self.files.helper(Request::Watch {
            path: &self.path,
            recursive: self.recursive,
            filter: self.kinds.as_ref().map(names),
            timeout_secs: self.timeout.map(check::whole_secs),
        })?;
        let mut child = tool.command.spawn().await?;
        // The helper stops at the end of its input, which dropping this sends.
        let stdin = child.stdin.take();
        let reader = StreamReader::new(tool.file_operation.follow(child));
        let lines = stream::try_unfold((reader, stdin), |(mut reader, stdin)| async move {
            let mut line = Vec::new();
            let read = (&mut reader).take(MAX_EVENT_BYTES).read_until(b'\n', &mut line).await;
            match read.map_err(|cause| Error::io("watching files", cause))? as u64 {
                0 => Ok(None),
                MAX_EVENT_BYTES => Err(garbled("an event never ends")),
                _ => Ok(Some((parse(&line)?, (reader, stdin)))),
            }
        });
        Ok(lines.try_filter_map(|event| ready(Ok(event))).fuse().boxed())
    }
}

impl IntoFuture for Watch {
    type Output = Result<BoxStream<'static, Result<FileEvent>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.start().boxed()
    }
}

#[derive(Deserialize)]
struct Line {
    event_type: String,
    #[serde(default)]
    paths: Vec<String>,
}

/// `None` for a line that names no path.
pub(crate) fn parse(line: &[u8]) -> Result<Option<FileEvent>> {
    use FileEventKind::{Access, Create, Modify, Other, Remove};
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let Line { event_type, paths } = serde_json::from_slice(line).map_err(garbled)?;
    let is_it = |kind: &FileEventKind| kind.on_wire().contains(&event_type.as_str());
    let kind = [Create, Modify, Remove, Access].into_iter().find(is_it).unwrap_or(Other);
    Ok((!paths.is_empty()).then_some(FileEvent { kind, paths }))
}
