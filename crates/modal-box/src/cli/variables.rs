//! Chooses the local variables that a command gets. They travel only in the request that starts it.

use std::{collections::BTreeMap, env, path::PathBuf};

use anyhow::{Result, bail};
use modal_client::{Command, SandboxOptions, Secret};

use super::{console::note, exit::UsageError};
use crate::config::is_variable_name;

#[derive(Debug, clap::Args)]
pub(super) struct VariableFlags {
    /// Set a variable, or forward a local one; PREFIX* forwards all that begin so
    ///
    /// A prefix never forwards Modal's token. This flag adds to the setting
    /// `env.allow`, and wins over --env-file. Variables are never put in the command's
    /// arguments or in a file.
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    #[arg(verbatim_doc_comment)]
    env: Vec<String>,

    /// Set the variables of a .env file
    ///
    /// The file holds at most 1 MiB of UTF-8, with LF or CRLF line ends.
    #[arg(long, value_name = "PATH")]
    #[arg(verbatim_doc_comment)]
    env_file: Vec<PathBuf>,
}

/// A command's variables. Each field overrides those before it.
#[derive(Clone)]
pub(super) struct Variables {
    allowed: BTreeMap<String, String>,
    files: Vec<Secret>,
    given: BTreeMap<String, String>,
}

impl VariableFlags {
    pub fn read(&self, allowed: &[String]) -> Result<Variables> {
        let mut given = BTreeMap::new();
        for argument in &self.env {
            let (name, value) = argument.split_once('=').unzip();
            let name = name.unwrap_or(argument);
            let prefix = name.strip_suffix('*').filter(|_| value.is_none());
            if !is_variable_name(prefix.unwrap_or(name)) && prefix != Some("") {
                bail!(UsageError(format!(
                    "--env: {name:?} is no variable's name; use letters, digits and underscores"
                )));
            }
            let found = match value {
                Some(value) => BTreeMap::from([(name.into(), value.into())]),
                None => local(&[name])?,
            };
            if found.is_empty() {
                note(format_args!("warning: --env {name} matches no local variable"));
            }
            given.extend(found);
        }
        let files = self.env_file.iter().map(Secret::from_dotenv).collect::<Result<_, _>>();
        let files = files.map_err(|error| UsageError(format!("--env-file: {error}")))?;
        Ok(Variables { allowed: local(allowed)?, files, given })
    }
}

impl Variables {
    pub fn with(mut self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        self.given.extend(more);
        self
    }

    /// Whether one of them says where programs or their libraries are found.
    pub fn has_search_path(&self) -> bool {
        let in_files = self.files.iter().filter_map(Secret::inline_keys).flatten();
        let others = self.allowed.keys().chain(self.given.keys()).map(String::as_str);
        others.chain(in_files).any(|name| name == "PATH" || name.starts_with("LD_"))
    }

    pub fn apply(self, mut command: Command) -> Command {
        for secret in [Secret::from_map(self.allowed)].into_iter().chain(self.files) {
            command = command.secret(secret);
        }
        command.envs(self.given)
    }

    /// Gives them to a sandbox's main process, over the sandbox's own secrets.
    pub fn apply_to_sandbox(self, options: SandboxOptions) -> SandboxOptions {
        options.secret(Secret::from_map(self.allowed)).secrets(self.files).envs(self.given)
    }
}

fn local(patterns: &[impl AsRef<str>]) -> Result<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    for (name, value) in env::vars_os() {
        let Some(name) = name.to_str().filter(|name| is_variable_name(name)) else { continue };
        if patterns.iter().any(|pattern| matches(pattern.as_ref(), name)) {
            let not_text = |_| UsageError(format!("cannot forward {name}, since it is not UTF-8"));
            found.insert(name.into(), value.into_string().map_err(not_text)?);
        }
    }
    Ok(found)
}

/// Whether `pattern` names a variable. A bare `*` matches nothing, and Modal's own token goes only by its full name.
fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => {
            !prefix.is_empty() && name.starts_with(prefix) && !name.starts_with("MODAL_TOKEN_")
        }
        None => name == pattern,
    }
}
