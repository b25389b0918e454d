//! Images that exist already, by id or by published name.

use modal_proto::api;

use super::{Base, Image};
use crate::{
    Error, Result, check,
    error::{found, required},
    session::Session,
    transport::rpc,
};

pub(crate) async fn publish(session: &Session, image: &Image, name: &str) -> Result<()> {
    let tag = full_tag(name, &session.environment)?;
    let image_id = image.existing_id(session).await?;
    let request = api::ImagePublishRequest { image_id, tag, ..Default::default() };
    session.call(rpc!(image_publish), request).send().await?;
    Ok(())
}

/// Returns false if Modal says that it does not know the id.
pub(crate) async fn delete(session: &Session, id: &str) -> Result<bool> {
    check_id(id)?;
    let call = session.call(rpc!(image_delete), api::ImageDeleteRequest { image_id: id.into() });
    Ok(found(call.send().await)?.is_some())
}

impl Image {
    /// The id, for a use that cannot build and has no place for mounts.
    pub(crate) async fn existing_id(&self, session: &Session) -> Result<String> {
        self.check()?;
        if self.has_mounts() {
            let problem = "files from add_local_file or add_local_dir are not part of the image; \
                use copy_local_file or copy_local_dir";
            return Err(Error::invalid("image", problem));
        }
        match (self.id(), &self.start) {
            (Some(id), _) => Ok(id.into()),
            (None, Some(start)) if self.layers.is_empty() => look_up(session, start).await,
            _ => Err(Error::invalid("image", "it is not built; use what its build() returns")),
        }
    }
}

pub(super) async fn look_up(session: &Session, start: &Base) -> Result<String> {
    let id = match start {
        Base::Built { id, .. } => id.clone(),
        Base::Id(id) => {
            let request = api::ImageFromIdRequest { image_id: id.clone() };
            session.call(rpc!(image_from_id), request).send().await?.image_id
        }
        Base::Name(name) => {
            let tag = full_tag(name, &session.environment)?;
            let request = api::ImageGetByTagRequest { tag, ..Default::default() };
            session.call(rpc!(image_get_by_tag), request).send().await?.image_id
        }
    };
    required(id, "image id")
}

pub(super) fn check_id(id: &str) -> Result<()> {
    match id.strip_prefix("im-") {
        Some(rest) if !rest.is_empty() => Ok(()),
        _ => Err(Error::invalid("image id", format!("{id:?} does not begin with `im-`"))),
    }
}

/// `environment/name:tag`, or `name:tag` in the workspace's default environment.
pub(super) fn full_tag(written: &str, environment: &str) -> Result<String> {
    let (name, tag) = written.split_once(':').unwrap_or((written, "latest"));
    let (prefix, name) = name.rsplit_once('/').map_or((None, name), |(to, name)| (Some(to), name));
    if let Some(prefix) = prefix {
        check::not_blank("image's environment", prefix)?;
    }
    check::name("image name", name)?;
    check::name("image tag", tag)?;
    if name.starts_with("im-") {
        return Err(Error::invalid(
            "image name",
            "`im-` begins an id; use from_id or another name",
        ));
    }
    Ok(match prefix.unwrap_or(environment) {
        "" => format!("{name}:{tag}"),
        environment => format!("{environment}/{name}:{tag}"),
    })
}
