//! The workspace's objects, and Modal's rules for them. Nothing here does I/O or reads a clock.

pub(crate) mod check;
mod dict;
pub(crate) mod functions;
mod images;
pub(crate) mod memory;
mod queue;
mod registry;
mod sandboxes;
pub(crate) mod unenforced;

use std::collections::BTreeMap;

pub(crate) use dict::Dict;
use functions::Functions;
pub(crate) use images::Images;
use modal_proto::api::{self, AppState, VolumeFsVersion, secret_source::Source};
pub(crate) use queue::Queue;
pub(crate) use registry::{Record, Registry};
pub(crate) use sandboxes::{Ending, Sandbox, Sandboxes, Tags, tags_from, tags_to};
use tonic::Status;

use crate::{clock::Time, ids};

pub(crate) const DEFAULT_ENVIRONMENT: &str = "main";

/// Environment variables.
pub(crate) type Variables = BTreeMap<String, String>;

pub(crate) struct Model {
    pub environments: BTreeMap<String, Environment>,
    pub apps: Registry<App>,
    pub secrets: Registry<Variables>,
    pub volumes: Registry<VolumeFsVersion>,
    pub images: Images,
    pub sandboxes: Sandboxes,
    pub functions: Functions,
    pub queues: Registry<Queue>,
    pub dicts: Registry<Dict>,
}

#[derive(Debug, Clone)]
pub(crate) struct Environment {
    pub id: String,
    pub created_at: Time,
}

#[derive(Debug)]
pub(crate) struct App {
    pub description: String,
    pub state: AppState,
    pub stopped_at: Option<Time>,
}

/// What a task runs for, with its id.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Sandbox(String),
    Function(String),
    /// The Function of `run_function`, whose output belongs to a build and not to its App.
    Build(String),
}

impl Owner {
    pub fn sandbox_id(&self) -> Option<&str> {
        match self {
            Self::Sandbox(id) => Some(id),
            Self::Function(_) | Self::Build(_) => None,
        }
    }

    pub fn function_id(&self) -> Option<&str> {
        match self {
            Self::Sandbox(_) => None,
            Self::Function(id) | Self::Build(id) => Some(id),
        }
    }
}

impl Model {
    pub fn new(now: Time) -> Self {
        let main = Environment { id: ids::new("en"), created_at: now };
        Self {
            environments: [(DEFAULT_ENVIRONMENT.into(), main)].into(),
            apps: Registry::new("App", "ap"),
            secrets: Registry::new("Secret", "st"),
            volumes: Registry::new("Volume", "vo"),
            images: Images::default(),
            sandboxes: Sandboxes::default(),
            functions: Functions::default(),
            queues: Registry::new("Queue", "qu"),
            dicts: Registry::new("Dict", "di"),
        }
    }

    /// The name of an environment that exists. An empty one stands for the default.
    pub fn environment(&self, name: &str) -> Result<String, Status> {
        let name = if name.is_empty() { DEFAULT_ENVIRONMENT } else { name };
        if !self.environments.contains_key(name) {
            return Err(Status::not_found(format!("Environment '{name}' not found")));
        }
        Ok(name.into())
    }

    pub fn create_environment(&mut self, name: &str, now: Time) -> Result<(), Status> {
        check::name("Environment", name)?;
        if self.environments.contains_key(name) {
            return Err(Status::already_exists(format!("Environment '{name}' already exists")));
        }
        self.environments.insert(name.into(), Environment { id: ids::new("en"), created_at: now });
        Ok(())
    }

    /// Deletes an environment with its objects, and returns its name.
    pub fn delete_environment(&mut self, name: &str) -> Result<String, Status> {
        let name = self.environment(name)?;
        if name == DEFAULT_ENVIRONMENT {
            return Err(Status::failed_precondition("The default environment cannot be deleted"));
        }
        self.environments.remove(&name);
        for app in self.apps.all_in(&name) {
            self.functions.stop_app(&app.id);
        }
        self.apps.remove_environment(&name);
        self.queues.remove_environment(&name);
        self.dicts.remove_environment(&name);
        self.secrets.remove_environment(&name);
        self.volumes.remove_environment(&name);
        self.images.published.retain(|key, _| key.0 != name);
        Ok(name)
    }

    /// An App that can take new objects.
    pub fn live_app(&self, id: &str) -> Result<&Record<App>, Status> {
        let app = self.apps.get(id)?;
        match app.value.stopped_at {
            None => Ok(app),
            Some(_) => Err(Status::failed_precondition(format!("App {id} is stopped"))),
        }
    }

    /// The environment of a new object: that of the App that owns it, if one does.
    pub fn home(&self, app_id: &str, environment: &str) -> Result<String, Status> {
        match app_id {
            "" => self.environment(environment),
            id => Ok(self.live_app(id)?.environment.clone()),
        }
    }

    /// Marks an App as stopped, frees its name and retires its Functions.
    pub fn stop_app(&mut self, id: &str, now: Time) -> Result<(), Status> {
        let app = &mut self.apps.get_mut(id)?.value;
        app.state = AppState::Stopped;
        app.stopped_at.get_or_insert(now);
        self.apps.release_name(id);
        self.functions.stop_app(id);
        Ok(())
    }

    /// Merges the three ways in which SDKs send variables. Later ones win.
    pub fn variables(
        &self,
        secret_ids: &[String],
        plain: &Variables,
        sources: &[api::SecretSource],
    ) -> Result<Variables, Status> {
        let mut all = Variables::new();
        for id in secret_ids {
            all.extend(self.secrets.get(id)?.value.clone());
        }
        all.extend(plain.clone());
        for source in sources.iter().filter_map(|source| source.source.as_ref()) {
            all.extend(match source {
                Source::SecretId(id) => self.secrets.get(id)?.value.clone(),
                Source::Env(env) => env.contents.clone(),
            });
        }
        check::variables(&all).map(|()| all)
    }
}
