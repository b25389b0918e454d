//! The reference to an App that images, secrets and sandboxes are made in.

use modal_proto::api::{self, ObjectCreationType};

use crate::{
    Result, check,
    error::required,
    session::{Cached, Session},
    transport::rpc,
};

/// An App's name, and its id once that has been looked up.
#[derive(Debug, Clone)]
pub(crate) struct AppRef {
    pub session: Session,
    pub name: String,
    creation: ObjectCreationType,
    id: Cached<String>,
}

impl AppRef {
    pub fn new(session: Session, name: String) -> Self {
        Self { session, name, creation: ObjectCreationType::Unspecified, id: Cached::default() }
    }

    pub fn create_if_missing(self) -> Self {
        Self { creation: ObjectCreationType::CreateIfMissing, id: Cached::default(), ..self }
    }

    pub async fn id(&self) -> Result<String> {
        self.id.get(|| self.clone().look_up()).await
    }

    async fn look_up(self) -> Result<String> {
        check::name("app", &self.name)?;
        let request = api::AppGetOrCreateRequest {
            app_name: self.name,
            environment_name: self.session.environment.to_string(),
            object_creation_type: self.creation.into(),
        };
        required(self.session.call(rpc!(app_get_or_create), request).send().await?.app_id, "App id")
    }
}
