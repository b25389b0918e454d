//! Setters for a caller whose own settings are optional values and lists.

use std::time::Duration;

use super::SandboxOptions;
use crate::{Secret, Volume};

macro_rules! optional_setters {
    ($($name:ident => $setter:ident($value:ty),)*) => {$(
        #[doc = concat!(
            "Like [`", stringify!($setter), "`](Self::", stringify!($setter), "). ",
            "`None` changes nothing."
        )]
        pub fn $name(self, value: Option<$value>) -> Self {
            self.each(value, Self::$setter)
        }
    )*};
}

impl SandboxOptions {
    optional_setters! {
        name_opt => name(impl Into<String>),
        workdir_opt => workdir(impl Into<String>),
        idle_timeout_opt => idle_timeout(Duration),
        cpu_opt => cpu(f64),
        cpu_limit_opt => cpu_limit(f64),
        memory_mib_opt => memory_mib(u32),
        memory_limit_mib_opt => memory_limit_mib(u32),
        cloud_opt => cloud(impl Into<String>),
        gpu_opt => gpu(impl Into<String>),
    }

    /// Adds several [tags](Self::tag).
    pub fn tags<K: Into<String>, V: Into<String>>(
        self,
        tags: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.each(tags, |options, (name, value)| options.tag(name, value))
    }

    /// Adds several [regions](Self::region).
    pub fn regions(self, regions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.each(regions, Self::region)
    }

    /// Adds several [secrets](Self::secret), in order.
    pub fn secrets(self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        self.each(secrets, Self::secret)
    }

    /// Mounts several [volumes](Self::volume), each at its path.
    pub fn volumes<P: Into<String>>(self, volumes: impl IntoIterator<Item = (P, Volume)>) -> Self {
        self.each(volumes, |options, (path, volume)| options.volume(path, volume))
    }

    /// Opens several [ports](Self::port).
    pub fn ports(self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.each(ports, Self::port)
    }

    fn each<T>(self, values: impl IntoIterator<Item = T>, set: fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }
}
