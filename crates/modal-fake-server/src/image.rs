//! A built image: its files and its settings.

use crate::{executor::Tree, model::Variables};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, Clone, Default)]
pub(crate) struct Image {
    pub tree: Tree,
    pub config: Config,
}

/// An image's settings. Each is empty where the image does not set it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Config {
    pub env: Variables,
    pub workdir: String,
    pub user: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub shell: Vec<String>,
}

impl Config {
    pub fn variables(&self) -> Variables {
        // Another user's home is looked up in the container, as each command starts.
        let home = self.user.is_empty().then_some(("HOME", "/root"));
        let defaults = [("PATH", DEFAULT_PATH)].into_iter().chain(home);
        defaults.map(|(key, value)| (key.into(), value.into())).chain(self.env.clone()).collect()
    }

    pub fn workdir(&self) -> &str {
        if self.workdir.is_empty() { "/" } else { &self.workdir }
    }
}
