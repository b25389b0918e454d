//! A client's calls about images.

use super::{App, Client};
use crate::{Image, ImageBuild, Result, image};

impl Client {
    /// Makes `name`, of the form `[environment/]name[:tag]`, stand for a built image.
    pub async fn publish_image(&self, image: &Image, name: &str) -> Result<()> {
        image::publish(&self.session, image, name).await
    }

    /// Deletes an image or a snapshot, but not the layers below it.
    ///
    /// Returns `false` if Modal does not know the id. `true` does not prove that the image was still
    /// there, since Modal also accepts the deletion of one that was deleted before.
    pub async fn delete_image(&self, id: &str) -> Result<bool> {
        image::delete(&self.session, id).await
    }
}

impl Image {
    /// Builds the image in `app` ahead of need. Await the result, or stream its log.
    pub fn build(&self, app: &App) -> ImageBuild {
        ImageBuild::new(self.clone(), app.inner.clone())
    }
}
