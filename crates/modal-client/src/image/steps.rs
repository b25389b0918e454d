//! The steps of an image, and the settings of the latest one.

use std::{borrow::Cow, path::PathBuf};

use super::{
    Image,
    layer::{Layer, Recipe, StepOptions},
    manifest::LocalFiles,
    text::{self, json_list, quote, run_line},
};
use crate::{Error, Result, Secret, Volume, check};

impl Image {
    /// Runs a shell command, in a layer of its own. It may have several lines.
    pub fn run(self, command: impl Into<String>) -> Self {
        self.run_commands([command])
    }

    /// Runs several shell commands in one layer.
    pub fn run_commands(self, commands: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let commands = strings(commands);
        let checked = commands.iter().try_for_each(|command| check::not_blank("run", command));
        let lines = commands.iter().map(|command| run_line(command)).collect();
        self.checked(checked).step(Recipe::Lines(lines))
    }

    /// Installs Debian packages.
    pub fn apt_install(self, packages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.install("apt_install", strings(packages), |packages| {
            vec!["RUN apt-get update".into(), format!("RUN apt-get install -y {packages}")]
        })
    }

    /// Adds Modal's build of this Python, such as `3.13`, to an x86-64 image with glibc.
    ///
    /// ```
    /// let image = modal_client::Image::from_registry("ubuntu:24.04").add_python("3.13");
    /// ```
    pub fn add_python(self, series: impl Into<String>) -> Self {
        self.step(Recipe::Python(series.into()))
    }

    /// Installs Python packages with pip.
    pub fn pip_install(self, packages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.install("pip_install", sorted(packages), |packages| {
            vec![format!("RUN python -m pip install {packages}")]
        })
    }

    /// Installs Python packages with the latest uv, which is faster.
    pub fn uv_pip_install(self, packages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.install("uv_pip_install", sorted(packages), |packages| {
            let options = "--python $(command -v python) --compile-bytecode";
            vec![
                "COPY --from=ghcr.io/astral-sh/uv:latest /uv /.uv/uv".into(),
                format!("RUN /.uv/uv pip install {options} {packages}"),
            ]
        })
    }

    /// Installs the Python packages that a local `requirements.txt` lists.
    pub fn pip_install_from_requirements(self, path: impl Into<PathBuf>) -> Self {
        self.step(Recipe::Requirements(path.into()))
    }

    /// Sets a variable for later steps and for sandboxes, to exactly this text.
    ///
    /// A `$` is refused, since no quoting keeps Modal's builder from expanding it. To have that, use
    /// [`envs_expanded`](Self::envs_expanded). [`SandboxOptions::env`](crate::SandboxOptions::env)
    /// and a step's [secret](Self::with_secret) take any text.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.envs([(name, value)])
    }

    /// Sets several variables in one layer.
    pub fn envs<K: Into<String>, V: Into<String>>(
        self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let vars: Vec<(String, String)> =
            vars.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let checked = vars.iter().try_for_each(|(name, value)| text::without_dollar(name, value));
        self.checked(checked).envs_expanded(vars)
    }

    /// Like [`envs`](Self::envs), where `$NAME` in a value stands for that variable of the image.
    ///
    /// ```
    /// let image = modal_client::Image::debian_slim().envs_expanded([("PATH", "/opt/bin:$PATH")]);
    /// ```
    pub fn envs_expanded<K: Into<String>, V: Into<String>>(
        self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let line = |(name, value): (K, V)| {
            let (name, value) = (name.into(), value.into());
            check::env(&[(name.clone(), value.clone())].into())?;
            Ok(format!("ENV {name}={}", text::env_value(&value)?))
        };
        self.setting(vars.into_iter().map(line).collect())
    }

    /// Sets the directory that later steps and sandboxes start in, and creates it.
    pub fn workdir(self, path: impl Into<String>) -> Self {
        let path = path.into();
        let quoted = check::not_blank("workdir", &path).and_then(|()| quote("workdir", &path));
        self.setting(quoted.map(|path| vec![format!("WORKDIR {path}")]))
    }

    /// Sets the program that a sandbox's command is appended to. An empty list clears it.
    pub fn entrypoint(self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.setting(Ok(vec![format!("ENTRYPOINT {}", json_list(&strings(argv)))]))
    }

    /// Sets the command of a sandbox that is given none.
    pub fn cmd(self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.setting(Ok(vec![format!("CMD {}", json_list(&strings(argv)))]))
    }

    /// Sets the shell of later steps, such as `["/bin/bash", "-c"]`.
    pub fn shell(self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.setting(Ok(vec![format!("SHELL {}", json_list(&strings(argv)))]))
    }

    /// Adds Dockerfile lines as they are, in one layer. They can copy no local file.
    pub fn dockerfile_commands(self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let lines = strings(lines);
        self.checked(super::dockerfile::check_contextless(&lines)).step(Recipe::Lines(lines))
    }

    /// Puts a local file into each sandbox as it starts, so that a change to it rebuilds nothing.
    /// No step that runs or copies anything can follow. A `remote` that ends in `/` is a directory.
    pub fn add_local_file(self, local: impl Into<PathBuf>, remote: impl Into<String>) -> Self {
        self.mount(LocalFiles::new(local.into(), remote.into(), false))
    }

    /// Like [`add_local_file`](Self::add_local_file), for the files below a directory.
    ///
    /// A link travels as what it points to. One that leads out of the directory is an error.
    ///
    /// The directory may hold up to 250,000 files.
    pub fn add_local_dir(self, local: impl Into<PathBuf>, remote: impl Into<String>) -> Self {
        self.mount(LocalFiles::new(local.into(), remote.into(), true))
    }

    /// Copies a local file into a layer, where later steps can use it.
    pub fn copy_local_file(self, local: impl Into<PathBuf>, remote: impl Into<String>) -> Self {
        self.step(Recipe::Copy(LocalFiles::new(local.into(), remote.into(), false)))
    }

    /// Copies the files below a local directory into a layer, where later steps can use them.
    ///
    /// The directory may hold up to 250,000 files.
    pub fn copy_local_dir(self, local: impl Into<PathBuf>, remote: impl Into<String>) -> Self {
        self.step(Recipe::Copy(LocalFiles::new(local.into(), remote.into(), true)))
    }

    /// Leaves files out of the directory that was just added, by `.dockerignore` patterns.
    pub fn ignore(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let files = match self.layers.last_mut().map(|layer| &mut layer.recipe) {
            _ if self.ends_with_mount => self.mounts.last_mut(),
            Some(Recipe::Copy(files)) => Some(files),
            _ => None,
        };
        match files.filter(|files| files.is_dir) {
            Some(files) => files.ignore.extend(strings(patterns)),
            None => return self.refuse("ignore must follow add_local_dir or copy_local_dir"),
        }
        self
    }

    /// Gives the latest step a secret's variables. No other step or sandbox sees them.
    pub fn with_secret(self, secret: Secret) -> Self {
        self.configure(|settings| settings.secrets.push(secret))
    }

    /// Gives the latest step several secrets, in order.
    pub fn with_secrets(self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        secrets.into_iter().fold(self, Self::with_secret)
    }

    /// Mounts a volume while the latest step runs.
    pub fn with_volume(self, path: impl Into<String>, volume: Volume) -> Self {
        self.configure(|settings| settings.volumes.add(path.into(), volume))
    }

    /// Runs the latest step on a GPU, such as `T4` or `A100:2`.
    pub fn with_gpu(self, gpu: impl Into<String>) -> Self {
        self.configure(|settings| settings.gpu = Some(gpu.into()))
    }

    /// Sets an `ARG` of the latest step, or of the Dockerfile.
    pub fn build_arg(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configure(|settings| drop(settings.build_args.insert(name.into(), value.into())))
    }

    /// Builds the latest step and all later ones afresh, once for this value and its clones.
    pub fn force_build(self) -> Self {
        self.configure(|settings| settings.force = Some(uuid::Uuid::new_v4()))
    }

    fn configure(mut self, change: impl FnOnce(&mut StepOptions)) -> Self {
        match self.layers.last_mut().filter(|_| !self.ends_with_mount) {
            Some(layer) => change(&mut layer.settings),
            None => return self.refuse("a step's setting must follow a step that is built"),
        }
        self
    }

    fn install(
        self,
        field: &'static str,
        packages: Vec<String>,
        lines: fn(&str) -> Vec<String>,
    ) -> Self {
        let word = |package: &String| match package.trim_start().chars().next() {
            None | Some('-') => {
                let problem = format!("{package:?} is not a package; for options, use run()");
                Err(Error::invalid(field, problem))
            }
            Some(_) => quote(field, package).map(Cow::into_owned),
        };
        match packages.iter().map(word).collect::<Result<Vec<_>>>() {
            // The step stays, so that its settings cannot fall to the one before.
            Ok(words) if words.is_empty() => self.step(Recipe::Lines(Vec::new())),
            Ok(words) => self.step(Recipe::Lines(lines(&words.join(" ")))),
            Err(error) => self.checked(Err(error)),
        }
    }

    fn step(self, recipe: Recipe) -> Self {
        if self.has_mounts() {
            return self.refuse(
                "a step follows add_local_file or add_local_dir, whose files it would not see; \
                 add them last, or use copy_local_file or copy_local_dir",
            );
        }
        self.push(recipe)
    }

    /// A step that reads no files, and so may follow a mount.
    fn setting(self, lines: Result<Vec<String>>) -> Self {
        match lines {
            Ok(lines) => self.push(Recipe::Lines(lines)),
            Err(error) => self.checked(Err(error)),
        }
    }

    fn push(mut self, recipe: Recipe) -> Self {
        self.layers.push(Layer::new(recipe));
        Self { ends_with_mount: false, ..self }
    }

    fn mount(mut self, files: LocalFiles) -> Self {
        self.mounts.push(files);
        Self { ends_with_mount: true, ..self }
    }
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

/// In order, so that Modal's cache serves any order.
fn sorted(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut items = strings(items);
    items.sort();
    items
}
