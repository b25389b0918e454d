//! Starts a project.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::{FILE_NAME, Project};
use crate::devbox::registry::{MAX_REGISTRY_NAME, is_name_char};

const TEMPLATES: [(&str, &str); 2] = [
    (FILE_NAME, include_str!("../../../templates/devboxes.toml")),
    ("deploy.py", include_str!("../../../templates/deploy.py")),
];
/// The registry's name in the template.
const PLACEHOLDER: &str = "my-devboxes";

impl Project {
    /// Writes a project with no box into `directory`. Only `force` overwrites a file.
    pub(crate) fn init(directory: &Path, force: bool) -> Result<()> {
        let is_taken = |name: &&str| directory.join(name).symlink_metadata().is_ok();
        let clashes: Vec<_> = TEMPLATES.iter().map(|(name, _)| *name).filter(is_taken).collect();
        ensure!(
            force || clashes.is_empty(),
            "{} already has {}; pass --force to overwrite",
            directory.display(),
            clashes.join(" and ")
        );
        let write = || {
            fs::create_dir_all(directory)?;
            let name = registry_name(&fs::canonicalize(directory)?);
            let fill = |template: &str| template.replace(PLACEHOLDER, &name);
            TEMPLATES
                .iter()
                .try_for_each(|(file, text)| fs::write(directory.join(file), fill(text)))
        };
        write().with_context(|| format!("cannot write a project into {}", directory.display()))
    }
}

fn registry_name(directory: &Path) -> String {
    let name = directory.file_name().unwrap_or_default().to_string_lossy().replace(' ', "-");
    let name =
        name.chars().skip_while(|it| !it.is_ascii_alphanumeric()).filter(|it| is_name_char(*it));
    let name: String = name.take(MAX_REGISTRY_NAME).collect();
    if name.is_empty() { PLACEHOLDER.into() } else { name }
}
