//! Gives a build step this machine's package index.
//!
//! A step's variables hold no password. Logins are in files under `/dev`, which no layer keeps.

use std::{collections::BTreeSet, fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use super::{
    index_settings::IndexSettings,
    netrc::{self, Login},
    programs::{children, configured, path_in},
};
use crate::model::Variables;

/// Where a step finds the files and the directories of a [`PackageIndex`].
pub(in crate::build) const SETTINGS_DIRECTORY: &str = "/dev/.package-index";
/// Each names certificates that this machine's programs trust.
const TRUST_VARIABLES: [&str; 7] = [
    "PIP_CERT",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
];

/// It has no `Debug`, since it holds passwords.
#[derive(Default)]
pub(in crate::build) struct PackageIndex {
    pub variables: Variables,
    /// Contents, by their path in the step.
    pub files: Vec<(String, Vec<u8>)>,
    /// This machine's directories of packages, by their path in the step.
    pub directories: Vec<(String, PathBuf)>,
    /// Those of indexes on this machine's loopback.
    pub host_ports: Vec<u16>,
    /// PEM that the step must trust, besides what every container does.
    pub certificates: Vec<u8>,
    logins: Vec<Login>,
    /// Every spelling of every password.
    secrets: Vec<String>,
}

impl PackageIndex {
    /// Where only one of pip and uv is set up, the other follows it.
    pub fn of_this_machine() -> Self {
        let (mut pip, mut uv) = (IndexSettings::of_pip(), IndexSettings::of_uv());
        let mut index = Self::default();
        let trusted =
            TRUST_VARIABLES.into_iter().filter_map(path_in).chain(pip.certificates.take());
        for text in trusted.collect::<BTreeSet<_>>().iter().flat_map(fs::read) {
            index.certificates.extend(text.into_iter().chain(*b"\n"));
        }
        match (pip.names_a_source(), uv.names_a_source()) {
            (false, true) => pip = uv.clone(),
            (true, false) => uv = pip.clone(),
            _ => {}
        }
        index.add_pip(pip);
        index.add_uv(uv);
        index.add_file("NETRC", "netrc", netrc::write(&index.logins).into());
        index.add_apt();
        index
    }

    /// The variables that make a step trust the certificates in this file.
    pub fn trust_variables(bundle: &str) -> impl Iterator<Item = (String, String)> {
        TRUST_VARIABLES.map(|name| (name.into(), bundle.into())).into_iter()
    }

    pub fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "****"))
    }

    fn add_pip(&mut self, settings: IndexSettings) {
        self.set_locations("PIP_INDEX_URL", settings.index, " ");
        self.set_locations("PIP_EXTRA_INDEX_URL", settings.extra_indexes, " ");
        self.set_locations("PIP_FIND_LINKS", settings.find_links, " ");
        self.set("PIP_TRUSTED_HOST", settings.insecure_hosts.join(" "));
        if settings.has_no_index {
            self.set("PIP_NO_INDEX", "1".into());
        }
        self.copy_file("PIP_CLIENT_CERT", "pip-client.pem", settings.client_certificate);
    }

    fn add_uv(&mut self, settings: IndexSettings) {
        // Not `UV_DEFAULT_INDEX`, which would win over the `--index-url` of a step.
        self.set_locations("UV_INDEX_URL", settings.index, " ");
        self.set_locations("UV_FIND_LINKS", settings.find_links, ",");
        self.set("UV_INSECURE_HOST", settings.insecure_hosts.join(" "));
        if settings.has_no_index {
            // uv has no variable for this, but a directory with no packages does the same.
            self.set("UV_INDEX_URL", format!("file://{SETTINGS_DIRECTORY}"));
        } else {
            self.set_locations("UV_EXTRA_INDEX_URL", settings.extra_indexes, " ");
        }
        self.copy_file("SSL_CLIENT_CERT", "uv-client.pem", settings.client_certificate);
    }

    /// Host images have apt's sources without their logins.
    fn add_apt(&mut self) {
        let read = |name: &str| {
            let mut paths = children(format!("/etc/apt/{name}.d").as_ref());
            paths.push(format!("/etc/apt/{name}").into());
            paths.iter().filter_map(|it| fs::read_to_string(it).ok()).collect::<Vec<_>>().join("\n")
        };
        let mut logins = netrc::parse(&read("auth.conf"));
        for url in read("sources.list").split_whitespace().flat_map(Url::parse) {
            self.host_ports.extend(loopback_port(&url));
            let machine =
                format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
            logins.extend(login_in(&url).map(|login| Login { machine, ..login }));
        }
        if !logins.is_empty() {
            let path = format!("{SETTINGS_DIRECTORY}/apt-logins");
            self.add_file(
                "APT_CONFIG",
                "apt.conf",
                format!("Dir::Etc::netrc \"{path}\";\n").into(),
            );
            self.files.push((path, netrc::write(&logins).into()));
            self.secrets.extend(logins.iter().flat_map(spellings));
        }
    }

    fn set_locations(
        &mut self,
        name: &str,
        all: impl IntoIterator<Item = String>,
        separator: &str,
    ) {
        let inside: Vec<_> = all.into_iter().filter_map(|it| self.add_location(&it)).collect();
        self.set(name, inside.join(separator));
    }

    /// Returns the URL by which a step reaches this URL or directory.
    fn add_location(&mut self, location: &str) -> Option<String> {
        let Ok(mut url) = Url::parse(location) else { return self.add_directory(location.into()) };
        if url.scheme() == "file" {
            return self.add_directory(url.to_file_path().ok()?);
        }
        let stored = || {
            let logins = netrc::parse(&fs::read_to_string(configured("NETRC", ".netrc")).ok()?);
            logins.into_iter().find(|login| url.host_str() == Some(&login.machine))
        };
        if let Some(login) = login_in(&url).or_else(stored) {
            self.secrets
                .extend(url.password().map(Into::into).into_iter().chain(spellings(&login)));
            self.logins.push(login);
        }
        self.host_ports.extend(loopback_port(&url));
        url.set_password(None).and(url.set_username("")).ok().map(|()| url.into())
    }

    fn add_directory(&mut self, directory: PathBuf) -> Option<String> {
        let directory = directory.canonicalize().ok().filter(|path| path.is_dir())?;
        let inside = format!("{SETTINGS_DIRECTORY}/{}", self.directories.len());
        self.directories.push((inside.clone(), directory));
        Some(format!("file://{inside}"))
    }

    fn copy_file(&mut self, variable: &str, name: &str, path: Option<PathBuf>) {
        self.add_file(variable, name, path.and_then(|it| fs::read(it).ok()).unwrap_or_default());
    }

    fn add_file(&mut self, variable: &str, name: &str, content: Vec<u8>) {
        if !content.is_empty() {
            let path = format!("{SETTINGS_DIRECTORY}/{name}");
            self.set(variable, path.clone());
            self.files.push((path, content));
        }
    }

    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.variables.insert(name.into(), value);
        }
    }
}

fn login_in(url: &Url) -> Option<Login> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
    let is_given = !user.is_empty() || !password.is_empty();
    is_given.then_some(Login { machine: url.host_str()?.into(), user, password })
}

/// The password as it is, and as it is sent. A user without one is a token.
fn spellings(Login { user, password, .. }: &Login) -> impl Iterator<Item = String> + use<> {
    let secret = if password.is_empty() { user } else { password };
    let sent = BASE64_STANDARD.encode(format!("{user}:{password}"));
    [sent, secret.clone()].into_iter().filter(|it| !it.is_empty())
}

fn loopback_port(url: &Url) -> Option<u16> {
    let is_loopback = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    url.port_or_known_default().filter(|_| is_loopback)
}
