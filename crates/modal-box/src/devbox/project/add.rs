//! Adds a box to a project's file, and leaves the rest as its author wrote it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Key, Table, Value};

use super::{
    Project,
    file::{ProjectFile, normalized},
    registry::{github, process_var},
};
use crate::files::{store, wait_for_lock};

/// The keys that say where a layer's source comes from.
const SOURCE_KEYS: [&str; 5] = ["github", "git", "local", "ref", "private"];

/// A box to add to a project.
#[derive(Debug)]
pub struct NewBox {
    /// `owner/name` on GitHub, a Git URL, or a directory.
    pub source: String,
    pub name: Option<String>,
    pub reference: Option<String>,
    /// Where the source goes in the box.
    pub directory: Option<String>,
    /// Whether a GitHub App is needed to reach the source.
    pub private: bool,
    /// Whether to change the source of a box that exists.
    pub force: bool,
}

impl NewBox {
    /// Returns the box's name, and whether the file has changed.
    pub fn add_to(&self, directory: &Path) -> Result<(String, bool)> {
        Project::open(directory)?;
        // The file itself is replaced, so its lock would not hold.
        let turn = File::open(directory)?;
        wait_for_lock(&turn, directory)?;
        let project = Project::open(directory)?;
        let (key, source, last_part) = self.classify(&project.directory)?;
        let name = self.name.clone().unwrap_or_else(|| name_from(&last_part));
        let mut layer = Table::from_iter([(key, source)]);
        layer.extend(self.reference.iter().map(|it| ("ref", it)));
        layer.extend(self.private.then_some(("private", true)));
        layer.extend(self.directory.iter().map(|it| ("directory", it)));

        let path = project.path();
        let original = fs::read_to_string(&path)?;
        let line_end = if original.contains("\r\n") { "\r\n" } else { "\n" };
        let saved = if project.file.boxes.contains_key(&name) {
            let Some(text) = with_source(&normalized(&original), &name, layer)? else {
                return Ok((name, false));
            };
            ensure!(
                self.force,
                "the box `{name}` exists with another source; pass --force, or another --name"
            );
            let mark = if original.starts_with('\u{feff}') { "\u{feff}" } else { "" };
            format!("{mark}{}", text.replace('\n', line_end))
        } else {
            // Appended as text, or it would go above the comments that end the file.
            let gap = if original.ends_with('\n') { "\n" } else { "\n\n" };
            let table = format!("{gap}[[box.{}.layer]]\n{layer}", Key::new(&name));
            original + &table.replace('\n', line_end)
        };
        drop(project.read_without_credentials(&ProjectFile::parse(&saved)?)?);
        save(&path, &saved)?;
        Ok((name, true))
    }

    /// The key for this kind of source, its value, and the last part of its name.
    fn classify(&self, project: &Path) -> Result<(&'static str, String, String)> {
        let source = self.source.trim();
        let last_part = |path: &str| {
            let part = path.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
            part.strip_suffix(".git").unwrap_or(part).to_owned()
        };
        let is_path = source.starts_with(['.', '/']);
        let on_github = if is_path { None } else { github(&process_var)?.full_name(source).ok() };
        match (on_github, Path::new(source).is_dir()) {
            (Some(_), true) => bail!(
                "{source} is a directory, and could be on GitHub too; write ./{source} or its URL"
            ),
            (Some(repository), false) => Ok(("github", repository.clone(), last_part(&repository))),
            (None, true) => {
                let absolute = fs::canonicalize(source)?;
                let relative = relative(&fs::canonicalize(project)?, &absolute);
                let path = if source.starts_with('/') { &absolute } else { &relative };
                let path = path.to_str().context("the directory's path is not UTF-8")?;
                Ok(("local", path.into(), last_part(&absolute.to_string_lossy())))
            }
            (None, false) if source.contains(':') => Ok(("git", source.into(), last_part(source))),
            (None, false) => bail!("{source} is not a directory, owner/name or a Git URL"),
        }
    }
}

/// The file, in which the box's first source is replaced. `None` if nothing differs.
fn with_source(text: &str, name: &str, source: Table) -> Result<Option<String>> {
    let mut document: DocumentMut = text.parse()?;
    let table = document.get_mut("box").and_then(|it| it.get_mut(name)?.get_mut("layer"));
    let layers =
        table.and_then(|it| it.or_insert(ArrayOfTables::new().into()).as_array_of_tables_mut());
    let Some(layers) = layers else {
        bail!("the layers of `{name}` are written inline; change them by hand");
    };
    let has_source = |layer: &&mut Table| SOURCE_KEYS.iter().any(|key| layer.contains_key(key));
    let Some(layer) = layers.iter_mut().find(has_source) else {
        layers.push(source);
        return Ok(Some(document.to_string()));
    };
    let mut has_changed = false;
    let mut comments = String::new();
    for key in SOURCE_KEYS.into_iter().filter(|key| !source.contains_key(key)) {
        // These say how to reach a repository on GitHub, and hold for as long as there is one.
        if key == "private" && source.contains_key("github") {
            continue;
        }
        let Some((key, item)) = layer.remove_entry(key) else { continue };
        let beside = item.as_value().and_then(|value| value.decor().suffix());
        let texts =
            [key.leaf_decor().prefix(), beside].into_iter().flatten().filter_map(|it| it.as_str());
        let lines = texts.flat_map(str::lines).map(str::trim).filter(|line| !line.is_empty());
        comments.extend(lines.map(|line| format!("{line}\n")));
        has_changed = true;
    }
    for (key, wanted) in
        source.into_iter().filter_map(|(key, it)| Some((key, it.into_value().ok()?)))
    {
        match layer.get_mut(&key).and_then(Item::as_value_mut) {
            Some(value) if is_same(value, &wanted) => continue,
            Some(value) => {
                let decor = value.decor().clone();
                *value = wanted;
                *value.decor_mut() = decor;
            }
            None => drop(layer.insert(&key, wanted.into())),
        }
        has_changed = true;
    }
    // The comments of the keys that went move to the top of the layer.
    if let Some((mut first, _)) = layer.iter_mut().find(|(_, item)| item.is_value()) {
        comments.extend(first.leaf_decor().prefix().and_then(|it| it.as_str()));
        first.leaf_decor_mut().set_prefix(comments);
    }
    Ok(has_changed.then(|| document.to_string()))
}

fn is_same(a: &Value, b: &Value) -> bool {
    (a.as_str(), a.as_bool()) == (b.as_str(), b.as_bool())
}

/// Lower case, with `_` for each run of other characters than letters and digits.
fn name_from(text: &str) -> String {
    let words = text.split(|char: char| !char.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// The way from one canonical path to another.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    let way: PathBuf = up.chain(to.iter().skip(shared)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}

/// Replaces the file whole or not at all, behind any link, with its permissions.
fn save(path: &Path, text: &str) -> Result<()> {
    let path = fs::canonicalize(path)?;
    let permissions = fs::metadata(&path)?.permissions();
    ensure!(!permissions.readonly(), "{} is read-only", path.display());
    store(&path, text.as_bytes())?;
    Ok(fs::set_permissions(path, permissions)?)
}

#[test]
fn fuzz_project_files() {
    let samples = [
        include_str!("../../../tests/devbox/version-1.toml"),
        "version = 1\nname = 'a'\nbox.app = []",
        "version = 1\nname = 'a'\nbox = { app = { layer = [{ local = '.' }] } }",
    ];
    let words = ["[", "]", "[[", "=", ".", "#", "{", "'", "$", "y", "\n[box.app]\n", "\nref='a'\n"];
    crate::fuzz::check(&samples, &words, |text| {
        let Ok(file) = ProjectFile::parse(text) else { return false };
        if file.boxes.contains_key("app") {
            let changed = with_source(&normalized(text), "app", Table::from_iter([("local", "x")]));
            changed.into_iter().flatten().for_each(|it| drop(it.parse::<DocumentMut>().unwrap()));
        }
        let project = Project { directory: "/absent".into(), file };
        project.registry_without_credentials().is_ok()
    });
}
