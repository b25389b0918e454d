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
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub shell: Vec<String>,
    /// The series, such as `3.12`, of the interpreter that this machine lent to `/usr/local`.
    pub python: Option<String>,
    /// Modal's stock base has uv, and this machine had none to put in.
    pub lacks_stock_uv: bool,
}

impl Config {
    /// Those that a command starts with.
    pub fn variables(&self) -> Variables {
        [("HOME".into(), "/root".into())].into_iter().chain(self.declared_variables()).collect()
    }

    /// Those that a Dockerfile's instructions can refer to.
    pub fn declared_variables(&self) -> Variables {
        [("PATH".into(), DEFAULT_PATH.into())].into_iter().chain(self.env.clone()).collect()
    }

    pub fn workdir(&self) -> &str {
        if self.workdir.is_empty() { "/" } else { &self.workdir }
    }
}
