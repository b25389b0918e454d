//! Makes the host's system directories stand in for an image, with the tools that its name promises.

use std::{io, path::Path, sync::Arc};

use super::{Image, machine::Uv, stages::Builder};
use crate::executor::Tree;

const CONDA_PREFIX: &str = "/opt/conda";

/// An image's name, without its registry and its digest.
struct Reference<'a> {
    repository: &'a str,
    tag: &'a str,
}

impl Builder<'_> {
    pub async fn stand_in(&self, name: &str) -> Result<Image, String> {
        self.notice(format!("the host's system directories stand in for the image {name}"));
        let mut image =
            Image { tree: Tree { on_host: true, layers: Vec::new() }, ..Image::default() };
        if self.engine.can_run().await {
            let lent = self.lend_tools(&mut image, &Reference::new(name)).await;
            lent.map_err(|error| format!("cannot stand in for the image {name}: {error}"))?;
        }
        Ok(image)
    }

    /// Puts an interpreter in the image that is being built.
    pub async fn lend_python(&mut self, series: Option<String>) -> Result<(), String> {
        let mut image = self.image.clone();
        if image.tree.on_host && self.engine.can_run().await {
            self.add_interpreter(&mut image, series).await.map_err(|error| error.to_string())?;
        }
        self.image = image;
        Ok(())
    }

    /// Does what a line of Modal's stock bases is for. Returns whether it must still run.
    pub async fn stand_in_for_stock_line(&mut self, line: &str) -> Result<bool, String> {
        let words: Vec<_> = line.split_whitespace().collect();
        if !self.engine.can_run().await {
            return Ok(false);
        }
        match words[..] {
            ["micromamba", "install", ..] => {
                if self.image.config.env.contains_key("MAMBA_ROOT_PREFIX") {
                    return Ok(true);
                }
                let version = words.iter().find_map(|word| word.strip_prefix("python="));
                self.lend_python(version.and_then(python_series)).await?;
            }
            ["pip", "install", ..] if words.contains(&"uv") => {
                let installed = self.engine.tools().uv(None).await;
                self.add_stock_uv(installed).await;
            }
            _ => {}
        }
        Ok(false)
    }

    /// Downloads the uv of Modal's stock base, once a step looks like it needs it.
    pub async fn lend_stock_uv_for(&mut self, line: &str) {
        let mut words = line.split(|it: char| !it.is_alphanumeric() && !"/._-".contains(it));
        if self.image.config.lacks_stock_uv && words.any(|word| matches!(word, "uv" | "uvx")) {
            let uv = self.uv(None).await;
            self.add_stock_uv(uv.map(Some)).await;
        }
    }

    async fn add_stock_uv(&mut self, uv: io::Result<Option<Arc<Uv>>>) {
        let layer = async {
            let Some(uv) = uv? else { return Ok(None) };
            self.engine.tools().layer(&self.engine.executor, &uv.on_path()).await.map(Some)
        };
        let layer = layer.await.unwrap_or_else(|error| {
            self.notice(format!("Modal's base image has uv, and this one does not: {error}"));
            None
        });
        self.image.config.lacks_stock_uv = layer.is_none();
        // At the bottom, so that a uv which the image has installed since stays.
        self.image.tree.layers.splice(..0, layer);
    }

    async fn lend_tools(&self, image: &mut Image, reference: &Reference<'_>) -> io::Result<()> {
        let series = reference.python_series();
        if series.is_some() || reference.is("python") {
            self.add_interpreter(image, series).await?;
        }
        if reference.is("astral-sh/uv") || reference.is("astral/uv") {
            let release = reference.tag.split('-').next().filter(|it| is_version(it));
            let uv = self.uv(release).await?;
            let is_alone = reference.tag == release.unwrap_or("latest");
            self.add_layer(image, &if is_alone { uv.alone() } else { uv.on_path() }).await?;
        }
        if reference.is("mambaorg/micromamba") {
            self.add_micromamba(image).await?;
        }
        Ok(())
    }

    async fn add_interpreter(&self, image: &mut Image, series: Option<String>) -> io::Result<()> {
        let (interpreter, problems) = self.engine.tools().interpreter(series.clone()).await?;
        for problem in problems {
            self.notice(problem);
        }
        let found = interpreter.as_ref().map(|it| it.series.clone());
        if let Some(series) = series.filter(|series| found.as_ref() != Some(series)) {
            let instead = found.as_ref().map_or("none".into(), |found| format!("Python {found}"));
            self.notice(format!(
                "this machine has no Python {series}, so images that name it get {instead}; \
                 run `uv python install {series}`, or use `--images pull`"
            ));
        }
        if let Some(interpreter) = interpreter.filter(|_| image.config.python != found) {
            self.add_layer(image, &interpreter.files.path).await?;
            image.config.python = found;
        }
        Ok(())
    }

    async fn add_micromamba(&self, image: &mut Image) -> io::Result<()> {
        let Some(root) = self.engine.tools().micromamba().await? else {
            self.notice("this machine has no micromamba, so images lack it; put it on PATH");
            return Ok(());
        };
        let path = format!("{CONDA_PREFIX}/bin:{}", image.config.declared_variables()["PATH"]);
        let variables =
            [("MAMBA_ROOT_PREFIX", CONDA_PREFIX), ("CONDA_PREFIX", CONDA_PREFIX), ("PATH", &path)];
        image.config.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        self.add_layer(image, &root).await
    }

    /// This machine's if it is of that release, or else the index's, or else any of this machine's.
    async fn uv(&self, release: Option<&str>) -> io::Result<Arc<Uv>> {
        let (tools, wanted) = (self.engine.tools(), release.unwrap_or("latest"));
        if let Some(uv) = tools.uv(release.map(Into::into)).await? {
            return Ok(uv);
        }
        self.build.turn_slow();
        self.build.log(format!("=> downloading uv {wanted} from this machine's package index\n"));
        let cause = match tools.download_uv(release.map(Into::into)).await {
            Ok(uv) => return Ok(uv),
            Err(error) => self.engine.package_index().redact(error.to_string()),
        };
        let problem = format!("pip could not download uv {wanted} ({cause})");
        let other = tools.uv(None).await?;
        let other = other.ok_or_else(|| io::Error::other(format!("{problem}; put uv on PATH")))?;
        self.notice(format!("{problem}, so images get this machine's uv {}", other.version));
        Ok(other)
    }

    async fn add_layer(&self, image: &mut Image, root: &Path) -> io::Result<()> {
        let layer = self.engine.tools().layer(&self.engine.executor, root).await?;
        image.tree.layers.retain(|it| !Arc::ptr_eq(&it.0, &layer.0));
        image.tree.layers.push(layer);
        Ok(())
    }
}

impl<'a> Reference<'a> {
    fn new(name: &'a str) -> Self {
        let name = name.split('@').next().unwrap_or(name);
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = tagged.unwrap_or((name, "latest"));
        Self { repository, tag }
    }

    /// Whether it is this repository, in any registry or mirror.
    fn is(&self, repository: &str) -> bool {
        Path::new(self.repository).ends_with(repository)
    }

    fn python_series(&self) -> Option<String> {
        self.tag.split(['-', '_']).find_map(|part| {
            let prefixed = part.strip_prefix("python").or_else(|| part.strip_prefix("py"));
            python_series(prefixed.or(self.is("python").then_some(part))?)
        })
    }
}

/// The series of a version: `3.12` for `3.12.1`, and `3.14t` for the free-threaded `3.14.2t`.
pub(super) fn python_series(version: &str) -> Option<String> {
    let (major, rest) = version.split_once('.').filter(|(major, _)| matches!(*major, "2" | "3"))?;
    let minor: u8 = rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()?;
    Some(format!("{major}.{minor}{}", if version.ends_with('t') { "t" } else { "" }))
}

fn is_version(text: &str) -> bool {
    text.split('.').all(|part| part.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_name_tells_its_python_series() {
        for (name, series) in [
            ("python:3.12.10-slim-bookworm", Some("3.12")),
            ("localhost:5000/library/python:3.13-rc@sha256:00", Some("3.13")),
            ("mcr.microsoft.com/devcontainers/python:1-3.9-bullseye", Some("3.9")),
            ("ghcr.io/astral-sh/uv:0.8-python3.14-trixie", Some("3.14")),
            ("rayproject/ray:2.9.0-py3.10", Some("3.10")),
            ("python:3-alpine3.20", None),
            ("localhost:5000/python", None),
            ("alpine:3.20", None),
            ("micropython:3.1", None),
        ] {
            assert_eq!(Reference::new(name).python_series().as_deref(), series, "{name}");
        }
        assert_eq!(python_series("3.14.2t").unwrap(), "3.14t");
    }
}
