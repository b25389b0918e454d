//! Puts a pulled layer on top of the layers below it.

use std::io;

use super::{
    Executor, Layer, NOTHING, Tree,
    protocol::{Job, LayerNotes},
};

impl Executor {
    /// Where an overlay alone would not merge them as OCI says, the layer is copied into a new one.
    pub async fn stack(&self, lower: Tree, layer: Layer) -> io::Result<Tree> {
        let notes = LayerNotes::of(&layer.files())?;
        if notes.hides_lower_layers || lower.layers.is_empty() {
            return Ok(layer.into());
        }
        if notes.implied_directories.is_empty() {
            return Ok(lower.with(layer));
        }
        let (mounts, view) = self.plan(&lower, NOTHING, false).await?;
        let job = Job::Rebase { layer: layer.files(), lower: mounts };
        let (is_copied, _) = self.helper().await?.channel.call(&job, None).await?.reply().await?;
        Ok(lower.with(if is_copied { view.changes } else { layer }))
    }
}
