//! Turns a project's file, and the credentials in the environment, into a registry.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use modal_client::{Image, SandboxOptions, Secret};

use super::{
    Project,
    file::{BoxTable, LayerTable, ProjectFile, SidecarTable, Span},
};
use crate::{
    devbox::{
        Access, AppKey, GitHub, GitRemote, Hook, Layer, LocalRemote, Registry, Repo, Sidecar,
    },
    files::read_typed,
    sync::Rules,
};

const KEY_FILE: &str = "GITHUB_APP_PRIVATE_KEY_FILE";

/// Looks up a variable.
type Vars<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Project {
    /// The registry, with credentials from this process's environment.
    pub fn registry(&self) -> Result<Registry> {
        self.registry_with(&process_var)
    }

    /// Like [`registry`](Self::registry), with `vars` in place of the process's environment.
    pub fn registry_with(&self, vars: &dyn Fn(&str) -> Option<String>) -> Result<Registry> {
        let reader = Reader { directory: &self.directory, vars, logs_in: true };
        reader.registry(&self.file).with_context(|| self.path().display().to_string())
    }

    /// What the project declares, with no need of credentials. It is not for running.
    pub(crate) fn outline(&self) -> Result<Registry> {
        self.outline_of(&self.file).with_context(|| self.path().display().to_string())
    }

    pub(super) fn outline_of(&self, file: &ProjectFile) -> Result<Registry> {
        Reader { directory: &self.directory, vars: &process_var, logs_in: false }.registry(file)
    }
}

pub(super) fn process_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub(super) fn github(vars: Vars<'_>) -> Result<GitHub> {
    let api = vars("GITHUB_API_URL");
    let Some(url) = vars("GITHUB_SERVER_URL") else {
        let github = GitHub::default();
        // Otherwise one server's tokens would go to another.
        ensure!(
            api.is_none_or(|api| api.trim().trim_end_matches('/') == github.api_url()),
            "GITHUB_API_URL is set, so set GITHUB_SERVER_URL to the same server's web address"
        );
        return Ok(github);
    };
    GitHub::enterprise(&url, api.as_deref()).context("bad GITHUB_SERVER_URL or GITHUB_API_URL")
}

struct Reader<'a> {
    directory: &'a Path,
    vars: Vars<'a>,
    logs_in: bool,
}

impl Reader<'_> {
    fn registry(&self, file: &ProjectFile) -> Result<Registry> {
        ensure!(
            file.image.is_some() || file.image_secret.is_none(),
            "`image_secret` needs `image`"
        );
        let base = file.image.as_deref().map(|image| {
            let login = file.image_secret.iter().map(Secret::from_name);
            login.fold(Image::from_registry(image.trim()), Image::registry_secret)
        });
        let registry = base.into_iter().fold(Registry::new(&file.name), Registry::base);
        let mut registry =
            file.secrets.iter().map(Secret::from_name).fold(registry, Registry::secret);
        for (name, table) in &file.boxes {
            registry =
                registry.repo(self.repo(name, table).with_context(|| format!("box `{name}`"))?);
        }
        registry.check().map(|()| registry)
    }

    fn repo(&self, name: &str, table: &BoxTable) -> Result<Repo> {
        let span = |span: Option<Span>| span.into_iter().map(|Span(duration)| duration);
        let mut repo = table.description.iter().fold(Repo::new(name), Repo::describe);
        repo = span(table.timeout).fold(repo, Repo::timeout);
        repo = span(table.idle_timeout).fold(repo, Repo::idle_timeout);
        repo = span(table.hook_timeout).fold(repo, Repo::hook_timeout);
        repo = repo.configure(|mut options| {
            options = table.cpu.into_iter().fold(options, SandboxOptions::cpu);
            options = table.memory_mib.into_iter().fold(options, SandboxOptions::memory_mib);
            table.gpu.iter().fold(options, SandboxOptions::gpu)
        });
        let first_source = table.layers.iter().position(|layer| layer.source_count() > 0);
        for (index, layer) in table.layers.iter().enumerate() {
            let unnamed = match first_source == Some(index) {
                true => name.into(),
                false => format!("layer-{}", index + 1),
            };
            let name = layer.name.clone().unwrap_or(unnamed);
            repo = repo.layer(self.layer(&name, layer).with_context(|| format!("layer `{name}`"))?);
        }
        Ok(repo)
    }

    fn layer(&self, name: &str, table: &LayerTable) -> Result<Layer> {
        let mut layer = self.with_source(Layer::new(name), table)?;
        layer = table.directory.iter().fold(layer, Layer::directory);
        let (apt, pip) = (table.apt.clone(), table.pip.clone());
        if !apt.is_empty() {
            layer = layer.step(move |image| image.apt_install(&apt));
        }
        if !pip.is_empty() {
            layer = layer.step(move |image| image.pip_install(&pip));
        }
        layer = table.run.iter().fold(layer, Layer::run);
        layer = table.env.iter().fold(layer, |layer, (name, value)| layer.env(name, value));
        layer = (table.env_expanded.iter())
            .fold(layer, |layer, (name, value)| layer.env_expanded(name, value));
        layer = table.secrets.iter().map(Secret::from_name).fold(layer, Layer::secret);
        layer = table.ports.iter().copied().fold(layer, Layer::port);
        layer = table.sidecar.iter().map(sidecar).fold(layer, Layer::sidecar);
        layer = table.on_start.iter().map(Hook::shell).fold(layer, Layer::on_start);
        Ok(table.on_terminate.iter().map(Hook::shell).fold(layer, Layer::on_terminate))
    }

    fn with_source(&self, layer: Layer, table: &LayerTable) -> Result<Layer> {
        ensure!(
            table.source_count() <= 1,
            "it has several of `github`, `git` and `local`; keep one"
        );
        let is_git = table.github.is_some() || table.git.is_some();
        ensure!(is_git || table.reference.is_none(), "`ref` needs `github` or `git`");
        ensure!(is_git || table.token_env.is_none(), "`token_env` needs `github` or `git`");
        ensure!(
            !table.private || table.github.is_some() && table.token_env.is_none(),
            "`private` is for `github` with a GitHub App; for a token, use `token_env` alone"
        );
        ensure!(table.private || !table.push, "`push` needs `private`, which brings the token");
        let remote = match (&table.github, &table.git, &table.local) {
            (Some(repository), ..) if table.private && self.logs_in => {
                let access = if table.push { Access::Write } else { Access::Read };
                github(self.vars)?.private_remote(repository, self.app_key()?, access)?
            }
            (Some(repository), ..) => github(self.vars)?.remote(repository)?,
            (_, Some(url), _) => GitRemote::new(url)?,
            (.., Some(path)) => {
                // The key may well have been saved in the project.
                let private = (self.vars)(KEY_FILE).into_iter().map(Into::into).collect();
                let remote = LocalRemote::new(self.directory.join(path));
                return Ok(layer.source(remote.rules(Rules { private, ..Rules::default() })));
            }
            _ => return Ok(layer),
        };
        let remote =
            table.reference.iter().try_fold(remote, |it, name| it.reference(name.trim()))?;
        let Some(variable) = table.token_env.as_ref().filter(|_| self.logs_in) else {
            return Ok(layer.source(remote));
        };
        // Not quoted, in case the token itself was written there.
        let token =
            (self.vars)(variable).context("the variable that `token_env` names is not set")?;
        Ok(layer.source(remote.token(&token)?))
    }

    fn app_key(&self) -> Result<AppKey> {
        let missing = || {
            anyhow!(
                "a private repository needs a GitHub App: set GITHUB_APP_ID, and \
                 GITHUB_APP_PRIVATE_KEY or GITHUB_APP_PRIVATE_KEY_FILE"
            )
        };
        let id = (self.vars)("GITHUB_APP_ID").ok_or_else(missing)?;
        let pem = match (self.vars)("GITHUB_APP_PRIVATE_KEY") {
            Some(pem) => pem,
            None => (read_typed((self.vars)(KEY_FILE).ok_or_else(missing)?.as_ref())
                .ok()
                .flatten())
            // With no path, in case the key itself was written there.
            .context(
                "cannot read the file that GITHUB_APP_PRIVATE_KEY_FILE names, as UTF-8 text",
            )?,
        };
        AppKey::new(&id, &pem)
    }
}

fn sidecar(table: &SidecarTable) -> Sidecar {
    let sidecar = Sidecar::new(Image::from_registry(table.image.trim()), &table.command);
    let sidecar = table.secrets.iter().map(Secret::from_name).fold(sidecar, Sidecar::secret);
    table.env.iter().fold(sidecar, |sidecar, (name, value)| sidecar.env(name, value))
}
