//! Builds an image ahead of need, with its log.

use std::sync::Arc;

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use tokio::sync::mpsc;

use super::{Image, logs::LogSink};
use crate::{Result, app::AppRef};

/// An image to be built. Made by [`Image::build`]; await it to get the built image.
///
/// The built image has an [`id`](Image::id), and using it reads no local file again. A layer that
/// is cached has no log, and one that several callers ask for at once logs to the first.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |app: modal_client::App, _, _| {
/// let recipe = modal_client::Image::debian_slim().run("date > /built");
/// let image = recipe.build(&app).on_log(|text| eprint!("{text}")).await?;
/// app.client().publish_image(&image, "tools:v1").await?;
/// # Ok(()) });
/// ```
#[derive(Debug, Clone)]
#[must_use = "nothing is built until this is awaited"]
pub struct ImageBuild {
    image: Image,
    app: AppRef,
    log: LogSink,
}

/// An item of [`ImageBuild::stream`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum BuildEvent {
    /// A piece of the log, which need not be a whole line.
    Log(String),
    /// The result, which is the last item.
    Built(Image),
}

impl ImageBuild {
    pub(crate) fn new(image: Image, app: AppRef) -> Self {
        Self { image, app, log: LogSink::default() }
    }

    /// Calls `callback` with each piece of the log as it arrives.
    pub fn on_log(mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.log.0.push(Arc::new(callback));
        self
    }

    /// Yields the log, and then the built image or the error.
    pub fn stream(self) -> impl Stream<Item = Result<BuildEvent>> + Send + Unpin {
        // The build moves on only while the queue is empty, which keeps the queue short.
        let (log, queue) = mpsc::unbounded_channel();
        let done = log.clone();
        let build = self.on_log(move |text| drop(log.send(Ok(BuildEvent::Log(text.into())))));
        let build =
            build.into_future().map(move |built| drop(done.send(built.map(BuildEvent::Built))));
        let events = stream::unfold(Some((build.fuse(), queue)), |state| async {
            let (mut build, mut queue) = state?;
            let event = loop {
                tokio::select! {
                    biased;
                    event = queue.recv() => break event?,
                    () = &mut build => {}
                }
            };
            let is_last = !matches!(event, Ok(BuildEvent::Log(_)));
            Some((event, (!is_last).then_some((build, queue))))
        });
        events.boxed()
    }
}

impl IntoFuture for ImageBuild {
    type Output = Result<Image>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let resolved = self.image.resolve_logging(&self.app, self.log).await?;
            Ok(Image::built(resolved.image_id, resolved.mount_ids))
        }
        .boxed()
    }
}
