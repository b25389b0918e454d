//! `Image.run_function`: one call, whose container's changes become a layer.

use std::{fs::File, io, sync::Arc};

use modal_proto::api::{self, generic_result::GenericStatus};
use parking_lot::Mutex;
use tonic::Status;

use super::{Scheduler, container::Supplies};
use crate::{
    build::Build,
    executor::Layer,
    image::Image,
    model::functions::{CallKind, Reading},
    output::Spool,
    runner::{Task, TaskEnd, copy_in},
};

/// A build that waits for the container of its Function.
pub(super) struct BuildSite {
    build: Arc<Build>,
    changes: Mutex<Option<Layer>>,
}

impl Scheduler {
    /// Returns the Function's image with one more layer, or why there is none.
    pub async fn run_function(
        self: Arc<Self>,
        function_id: String,
        input: api::FunctionInput,
        build: Arc<Build>,
    ) -> Result<Image, String> {
        build.turn_slow();
        let site = Arc::new(BuildSite { build, changes: Mutex::default() });
        self.builds.lock().insert(function_id.clone(), site.clone());
        let outcome = self.call_once(&function_id, input).await;
        self.update(|functions| functions.retire(&function_id, "The build has ended"));
        self.containers_where(|_, id| id == function_id).ended().await;
        self.builds.lock().remove(&function_id);

        let (parent, result) = outcome.map_err(|status| status.message().to_owned())?;
        if result.status() != GenericStatus::Success {
            return Err(if result.traceback.is_empty() {
                result.exception
            } else {
                result.traceback
            });
        }
        let changes = site.changes.lock().take().ok_or("the build's container left no files")?;
        Ok(Image { tree: parent.tree.clone().with(changes), config: parent.config.clone() })
    }

    /// Moves the local files and the mount points into a layer below the container's own, since
    /// they are no part of the new image.
    pub(super) async fn stage(&self, supplies: &mut Supplies) -> io::Result<()> {
        let executor = &self.parts.executor;
        let container = executor.start_offline(&supplies.image.tree).await?;
        for mount in std::mem::take(&mut supplies.mounts) {
            copy_in(&container, &File::open(&mount.directory(&self.parts.store).await?.path)?)
                .await?;
        }
        for bind in &supplies.binds {
            executor.bind(&container, bind).await?;
        }
        for volume in &supplies.volumes {
            container.make_directory(&volume.path).await?;
        }
        container.stop().await;
        let tree = supplies.image.tree.clone().with(container.view.changes.clone());
        supplies.image = Arc::new(Image { tree, config: supplies.image.config.clone() });
        Ok(())
    }

    /// Also returns the image that it ran on.
    async fn call_once(
        self: &Arc<Self>,
        function_id: &str,
        input: api::FunctionInput,
    ) -> Result<(Arc<Image>, api::GenericResult), Status> {
        let items = vec![api::FunctionPutInputsItem { idx: 0, input: Some(input) }];
        let (parent, call_id) = self.update_workspace(|workspace| {
            let spec = &workspace.model.functions.live(function_id)?.0.spec;
            if !spec.is_builder_function {
                return Err(Status::invalid_argument(format!("{function_id} is not for a build")));
            }
            let parent = workspace.image(&spec.image_id, self.parts.clock.now())?;
            // As an attempt, so that it fails with its container and is not run again.
            let functions = &mut workspace.model.functions;
            Ok((parent, functions.start_call(function_id, CallKind::Attempt, (None, ""), items)?.0))
        })?;
        let reading = Reading { range: 0..=0, most: 1, clears: true };
        let result =
            self.until(&call_id, |functions| match functions.outputs(&call_id, &reading) {
                Ok(outputs) => outputs?.items.pop().map(|item| Ok(item.result.unwrap_or_default())),
                Err(status) => Some(Err(status)),
            });
        Ok((parent, result.await?))
    }
}

impl BuildSite {
    pub fn keep_changes(&self, end: TaskEnd) {
        *self.changes.lock() = end.image.and_then(|mut image| image.tree.layers.pop());
    }

    /// Copies the task's output to the build's log, up to its end.
    pub async fn follow(&self, task: &Task) {
        let copy = async |spool: &Spool| {
            let mut offset = 0;
            while let Ok(Some((text, next))) = spool.read_text(offset).await {
                self.build.log(text);
                offset = next;
            }
        };
        tokio::join!(copy(&task.main.entrypoint.stdout), copy(&task.main.entrypoint.stderr));
    }
}
