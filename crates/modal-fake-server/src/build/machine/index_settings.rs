//! Reads where this machine's pip and uv get their packages from.

use std::{collections::HashMap, env, fs, path::PathBuf};

use serde::Deserialize;
use url::Url;

use super::programs::{configured, home, path_in};

/// One installer's settings. It has no `Debug`, since a URL may hold a password.
#[derive(Clone, Default)]
pub(super) struct IndexSettings {
    pub index: Option<String>,
    pub extra_indexes: Vec<String>,
    pub find_links: Vec<String>,
    pub has_no_index: bool,
    pub insecure_hosts: Vec<String>,
    pub certificates: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UvFile {
    index: Vec<UvIndex>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    no_index: bool,
    allow_insecure_host: Vec<String>,
    pip: Option<Box<UvFile>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UvIndex {
    name: String,
    url: String,
    default: bool,
    explicit: bool,
}

impl IndexSettings {
    pub fn of_pip() -> Self {
        let mut files = vec!["/etc/xdg/pip/pip.conf".into(), "/etc/pip.conf".into()];
        files.extend([home().join(".pip/pip.conf"), user_settings("pip/pip.conf")]);
        files.extend(path_in("VIRTUAL_ENV").map(|prefix| prefix.join("pip.conf")));
        match path_in("PIP_CONFIG_FILE") {
            Some(file) if file.as_os_str() == "/dev/null" => files.clear(),
            file => files.extend(file),
        }
        let texts = files.iter().filter_map(|path| fs::read_to_string(path).ok());
        let stored: HashMap<_, _> = texts.flat_map(|text| ini(&text)).collect();
        let get = |key: &str| {
            let in_file = |section: &str| stored.get(&(section.into(), key.into())).cloned();
            let given = variable(&format!("PIP_{}", key.to_uppercase().replace('-', "_")));
            given.or_else(|| in_file("install")).or_else(|| in_file("global"))
        };
        Self {
            index: get("index-url"),
            extra_indexes: list(get("extra-index-url"), ' '),
            find_links: list(get("find-links"), ' '),
            has_no_index: get("no-index")
                .is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "true" | "yes" | "on")),
            insecure_hosts: list(get("trusted-host"), ' '),
            certificates: get("cert").map(Into::into),
            client_certificate: get("client-cert").map(Into::into),
        }
    }

    pub fn of_uv() -> Self {
        let usual = || vec![user_settings("uv/uv.toml"), "/etc/uv/uv.toml".into()];
        let files = path_in("UV_CONFIG_FILE").map_or_else(usual, |file| vec![file]);
        let read = |path| toml::from_str::<UvFile>(&fs::read_to_string(path).ok()?).ok();
        let named = |text: &String| match text.split_once('=') {
            Some((name, url)) if !name.contains(':') => with_uv_login(name, url),
            _ => text.clone(),
        };
        let extra = [list(variable("UV_INDEX"), ' '), list(variable("UV_EXTRA_INDEX_URL"), ' ')];
        let mut settings = Self {
            index: variable("UV_DEFAULT_INDEX").or(variable("UV_INDEX_URL")).as_ref().map(named),
            extra_indexes: extra.iter().flatten().map(named).collect(),
            find_links: list(variable("UV_FIND_LINKS"), ','),
            insecure_hosts: list(variable("UV_INSECURE_HOST"), ' '),
            client_certificate: path_in("SSL_CLIENT_CERT"),
            ..Self::default()
        };
        files.into_iter().filter_map(read).for_each(|file| settings.add_uv_file(file));
        settings
    }

    /// Whether they say where packages come from.
    pub fn names_a_source(&self) -> bool {
        self.index.is_some() || self.has_no_index || !self.extra_indexes.is_empty()
    }

    /// What is set already wins.
    fn add_uv_file(&mut self, file: UvFile) {
        if let Some(pip) = file.pip {
            self.add_uv_file(*pip);
        }
        for index in file.index.iter().filter(|index| !index.explicit) {
            let url = with_uv_login(&index.name, &index.url);
            if index.default {
                self.index.get_or_insert(url);
            } else {
                self.extra_indexes.push(url);
            }
        }
        self.index = self.index.take().or(file.index_url);
        self.extra_indexes.extend(file.extra_index_url);
        self.find_links.extend(file.find_links);
        self.has_no_index |= file.no_index;
        self.insecure_hosts.extend(file.allow_insecure_host);
    }
}

/// uv takes the login of an index with a name from variables.
fn with_uv_login(name: &str, url: &str) -> String {
    let name = name.to_uppercase().replace(|it: char| !it.is_alphanumeric(), "_");
    let part =
        |part: &str| variable(&format!("UV_INDEX_{name}_{part}")).map(|it| it.replace('%', "%25"));
    let with_login = || {
        let (mut url, password) = (Url::parse(url).ok()?, part("PASSWORD")?);
        url.set_username(&part("USERNAME").unwrap_or_default()).ok()?;
        url.set_password(Some(&password)).ok().map(|()| url.into())
    };
    with_login().unwrap_or_else(|| url.into())
}

/// The values of a `pip.conf`, by section and key. An indented line continues a value.
fn ini(text: &str) -> Vec<((String, String), String)> {
    let (mut section, mut values) = ("", Vec::<(_, String)>::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        if let Some((_, value)) = values.last_mut().filter(|_| line.starts_with([' ', '\t'])) {
            *value = format!("{value} {}", line.trim()).trim().into();
        } else if let Some(name) = line.trim().strip_prefix('[') {
            section = name.trim_end_matches(']');
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().to_lowercase().replace('_', "-");
            values.push(((section.into(), key), value.trim().into()));
        }
    }
    values
}

fn user_settings(name: &str) -> PathBuf {
    configured("XDG_CONFIG_HOME", ".config").join(name)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn list(text: Option<String>, separator: char) -> Vec<String> {
    let text = text.unwrap_or_default();
    let items = text.split([separator, '\n', '\t']).map(str::trim);
    items.filter(|item| !item.is_empty()).map(Into::into).collect()
}
