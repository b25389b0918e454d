//! Builds a Dockerfile's stages, one instruction after another.
//!
//! Only the last stage and the stages that it needs are built. An `ENTRYPOINT` drops the `CMD` of a
//! base image, but keeps that of an earlier Modal layer.

use std::{
    collections::{BTreeMap, BTreeSet},
    env::consts::ARCH,
    io,
    path::{Component, Path, PathBuf},
};

use super::{
    Build, Engine, Image, Recipe,
    dockerfile::{Command, Dockerfile, Instruction, Stage, Words},
};
use crate::{Commands, Images, executor::Layer, model::Variables};

/// Build arguments that steps see with no `ARG`, in either case.
const PROXY_ARGS: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"];

/// One build in progress.
pub(super) struct Builder<'a> {
    pub engine: &'a Engine,
    pub recipe: &'a Recipe,
    pub build: &'a Build,
    pub image: Image,
    dockerfile: &'a Dockerfile,
    /// The stages that are done, by their index, each with its arguments.
    done: BTreeMap<usize, (Image, Variables)>,
    global_args: Variables,
    args: Variables,
}

pub(super) async fn build(
    engine: &Engine,
    recipe: &Recipe,
    build: &Build,
) -> Result<Image, String> {
    let dockerfile = &Dockerfile::parse(&recipe.image.dockerfile_commands.join("\n"))
        .map_err(|error| format!("bad Dockerfile: {error}"))?;
    let (image, done, args) = Default::default();
    let global_args = platform_args();
    let mut builder = Builder { engine, recipe, build, image, dockerfile, done, global_args, args };
    if dockerfile.has_checks {
        builder.notice("the check directive is skipped, so Docker's build checks do not run");
    }
    builder.check_platform(&recipe.image.platform);
    for arguments in &dockerfile.global_args {
        let declared = builder.declared(arguments, &builder.global_words())?;
        builder.global_args.extend(declared);
    }
    for index in builder.needed_stages()? {
        builder.build_stage(index, &dockerfile.stages[index]).await?;
    }
    Ok(builder.image)
}

impl Builder<'_> {
    /// The last stage, and those that it depends on. Docker builds no others.
    fn needed_stages(&self) -> Result<BTreeSet<usize>, String> {
        let stages = &self.dockerfile.stages;
        let mut needed = BTreeSet::from([stages.len() - 1]);
        for (index, stage) in stages.iter().enumerate().rev() {
            if !needed.contains(&index) {
                continue;
            }
            needed.extend(self.parent_stage(index, &self.global_words().one(&stage.base)?));
            for name in stage.file_sources() {
                match self.source_stage(&self.global_words().one(name)?) {
                    Some(source) if source >= index => {
                        return Err(format!("from={name} does not name an earlier stage"));
                    }
                    source => needed.extend(source),
                }
            }
        }
        Ok(needed)
    }

    fn parent_stage(&self, index: usize, base: &str) -> Option<usize> {
        self.dockerfile.stage_named(base).filter(|&parent| parent < index)
    }

    fn source_stage(&self, name: &str) -> Option<usize> {
        name.parse().ok().or_else(|| self.dockerfile.stage_named(name))
    }

    async fn build_stage(&mut self, index: usize, stage: &Stage) -> Result<(), String> {
        let words = self.global_words();
        let base = words.one(&stage.base)?;
        self.check_platform(&words.optional(&stage.platform)?.unwrap_or_default());
        (self.image, self.args) = match self.parent_stage(index, &base) {
            Some(parent) => self.done[&parent].clone(),
            None => (self.base_image(&base).await?, Variables::new()),
        };
        // An ENTRYPOINT drops the CMD of the base. Modal's layers count as one Dockerfile.
        let mut keeps_cmd = self.recipe.parents.iter().any(|(tag, _)| *tag == base);
        for instruction in &stage.instructions {
            keeps_cmd |= matches!(instruction, Instruction::Cmd(_));
            if matches!(instruction, Instruction::Entrypoint(_)) && !keeps_cmd {
                self.image.config.cmd.clear();
            }
            self.apply(instruction).await?;
        }
        self.done.insert(index, (self.image.clone(), self.args.clone()));
        Ok(())
    }

    async fn apply(&mut self, instruction: &Instruction) -> Result<(), String> {
        match instruction {
            Instruction::Run(run) => self.run(run).await?,
            Instruction::Copy(copy) => self.copy(copy).await?,
            Instruction::Add(download) => self.add(download).await?,
            Instruction::Arg(arguments) => {
                self.args.extend(self.declared(arguments, &self.words())?)
            }
            Instruction::Env(arguments) => {
                let assignments = self.words().assignments(arguments)?;
                self.image.config.env.extend(assignments);
            }
            Instruction::Workdir(path) => self.enter(&self.words().one(path)?).await?,
            // It would be a program that only the real base has.
            Instruction::Shell(_) if self.is_stock_stand_in() => {}
            Instruction::Shell(shell) => self.image.config.shell.clone_from(shell),
            Instruction::Cmd(command) => self.image.config.cmd = self.argv(command),
            Instruction::Entrypoint(command) => {
                let argv = self.argv(command);
                self.image.config.entrypoint = if argv == [""] { Vec::new() } else { argv };
            }
            Instruction::Skipped(keyword) if keyword == "USER" => {
                self.notice("USER is skipped: on Modal, every command runs as root");
            }
            Instruction::Skipped(keyword) => {
                self.notice(format!("{keyword} is skipped: Modal does not implement it"));
            }
        }
        Ok(())
    }

    /// The stage or the image that a `from=` names.
    pub async fn source_image(&self, from: &str) -> Result<Image, String> {
        let name = self.global_words().one(from)?;
        match self.source_stage(&name).and_then(|index| self.done.get(&index)) {
            Some((image, _)) => Ok(image.clone()),
            None => self.base_image(&name).await,
        }
    }

    async fn enter(&mut self, path: &str) -> Result<(), String> {
        let workdir = self.absolute(path);
        self.image.config.workdir.clone_from(&workdir);
        // Where no container can start, scripts may still answer every command.
        if self.engine.can_run().await
            && let Ok(container) = self.engine.executor.start_offline(&self.image.tree).await
        {
            let is_new = container.read(&format!("{workdir}/.")).await.is_err();
            let made = container.make_directory(&workdir).await;
            container.stop().await;
            made.map_err(|error| format!("WORKDIR {workdir} failed: {error}"))?;
            if is_new {
                self.image.tree.layers.push(container.view.changes);
            }
        }
        Ok(())
    }

    /// A path from the working directory, with no `.` or `..`.
    pub fn absolute(&self, path: &str) -> String {
        let mut absolute = PathBuf::new();
        for part in Path::new(self.image.config.workdir()).join(path).components() {
            if part == Component::ParentDir {
                absolute.pop();
            } else {
                absolute.push(part);
            }
        }
        absolute.to_string_lossy().into()
    }

    /// The values that an `ARG` gives.
    fn declared(&self, arguments: &str, words: &Words) -> Result<Variables, String> {
        let value = |word: &String| {
            let (name, default) =
                word.split_once('=').map_or((&**word, None), |(name, it)| (name, Some(it)));
            let given = self.recipe.image.build_args.get(name).map(String::as_str);
            let value = given.or(default).or(self.global_args.get(name).map(String::as_str))?;
            Some((name.into(), value.into()))
        };
        Ok(words.split(arguments)?.iter().filter_map(value).collect())
    }

    pub fn argv(&self, command: &Command) -> Vec<String> {
        match (command, self.image.config.shell.as_slice()) {
            (Command::Exec(argv), _) => argv.clone(),
            (Command::Shell(script), []) => vec!["/bin/sh".into(), "-c".into(), script.clone()],
            (Command::Shell(script), shell) => shell.iter().chain([script]).cloned().collect(),
        }
    }

    /// A `RUN`'s variables. An `ENV` wins over an `ARG` of the same name.
    pub fn step_variables(&self) -> Variables {
        let given = self.recipe.image.build_args.clone().into_iter();
        let proxies = given.filter(|(name, _)| PROXY_ARGS.contains(&&*name.to_lowercase()));
        let mut variables = self.image.config.variables();
        variables.extend(proxies.chain(self.words().variables).chain(self.recipe.secrets.clone()));
        variables
    }

    pub fn words(&self) -> Words {
        let mut variables = self.args.clone();
        variables.extend(self.image.config.declared_variables());
        Words { variables, escape: self.dockerfile.escape }
    }

    fn global_words(&self) -> Words {
        Words { variables: self.global_args.clone(), escape: self.dockerfile.escape }
    }

    /// Whether these are the lines of one of Modal's own bases, for a system that is not the host's.
    pub fn is_stock_stand_in(&self) -> bool {
        self.recipe.is_stock && self.engine.images == Images::Host
    }

    fn check_platform(&self, platform: &str) {
        let own = format!("linux/{}", architecture());
        if !platform.is_empty() && !platform.starts_with(&own) {
            self.notice(format!("an image for {platform} is built for this machine's {own}"));
        }
    }

    /// Logs the start of a step. Returns whether it runs: with scripted commands alone, none does.
    pub fn begin(&self, title: &str) -> bool {
        self.build.turn_slow();
        self.build.log(format!("=> {title}\n"));
        self.engine.commands == Commands::Real
    }

    pub fn finish(&mut self, title: &str, layer: io::Result<Layer>) -> Result<(), String> {
        self.image.tree.layers.push(layer.map_err(|error| format!("{title} failed: {error}"))?);
        Ok(())
    }

    /// Tells of a difference from Docker or Modal: in the build's log, and once in the server's.
    pub fn notice(&self, text: impl Into<String>) {
        let text = text.into();
        self.build.log(format!("{text}\n"));
        self.engine.announce(text);
    }
}

/// The arguments that Docker defines before the first line.
fn platform_args() -> Variables {
    let platform = format!("linux/{}", architecture());
    let values =
        [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", architecture()), ("VARIANT", "")];
    let both = |(name, value): (&str, &str)| {
        ["BUILD", "TARGET"].map(|side| (format!("{side}{name}"), value.into()))
    };
    values.into_iter().flat_map(both).collect()
}

fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
