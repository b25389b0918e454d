//! What each of a Dockerfile's instructions does to an image.

use std::{path::Path, sync::Arc};

use modal_proto::api::MountFile;
use parse_dockerfile::{
    self as syntax, Command, Flag, Instruction, RunInstruction, UnescapedString,
};

use super::{
    Build, Engine, Image, Recipe, add_python, base, here_documents,
    step::{Source, Step},
    words,
};
use crate::{
    Images,
    executor::{Import, Program},
    model::Variables,
    storage::Mount,
};

struct Builder<'a> {
    engine: &'a Arc<Engine>,
    recipe: &'a Recipe,
    build: &'a Build,
    /// The stages that are done, each with its name.
    stages: Vec<(String, Image)>,
    global_args: Variables,
    args: Variables,
    image: Image,
}

pub(super) async fn build(
    engine: &Arc<Engine>,
    recipe: &Recipe,
    build: &Build,
) -> Result<Image, String> {
    let text = here_documents::gather(&recipe.image.dockerfile_commands.join("\n"));
    let text = text.lines().map(parsable).collect::<Vec<_>>().join("\n");
    let dockerfile = syntax::parse(&text).map_err(|error| format!("bad Dockerfile: {error}"))?;
    let (global_args, args) = Default::default();
    let mut builder = Builder {
        engine,
        recipe,
        build,
        stages: Vec::new(),
        global_args,
        args,
        image: Image::default(),
    };
    for arg in dockerfile.global_args() {
        builder.declare(&arg.arguments.value)?;
    }
    builder.global_args = builder.args.clone();
    for stage in dockerfile.stages() {
        let reference = words::expand(&stage.from.image.value, &builder.global_args)?;
        builder.image = builder.find(&reference).await?;
        builder.args.clear();
        for instruction in stage.instructions {
            builder.follow(instruction).await?;
        }
        let name = stage.from.as_.as_ref().map(|(_, name)| name.value.to_string());
        builder.stages.push((name.unwrap_or_default(), builder.image.clone()));
    }
    Ok(builder.image)
}

/// The parser refuses an empty `ENTRYPOINT`, but takes Docker's other way to clear it.
fn parsable(line: &str) -> &str {
    let is_empty = line.split_whitespace().collect::<String>().eq_ignore_ascii_case("ENTRYPOINT[]");
    if is_empty { r#"ENTRYPOINT [""]"# } else { line }
}

impl Builder<'_> {
    async fn follow(&mut self, instruction: &Instruction<'_>) -> Result<(), String> {
        match instruction {
            Instruction::Run(run) => self.run(run).await?,
            Instruction::Copy(it) => self.copy(&it.options, &it.src, &it.dest, false).await?,
            Instruction::Add(it) => self.copy(&it.options, &it.src, &it.dest, true).await?,
            Instruction::Arg(arg) => self.declare(&arg.arguments.value)?,
            Instruction::Env(env) => self.set_variables(&env.arguments.value)?,
            Instruction::Workdir(it) => {
                let path = Path::new(self.image.config.workdir()).join(self.expand(&it.arguments)?);
                self.image.config.workdir = path.to_string_lossy().into();
            }
            Instruction::User(user) => self.image.config.user = self.expand(&user.arguments)?,
            Instruction::Shell(shell) => self.image.config.shell = texts(&shell.arguments),
            Instruction::Cmd(cmd) => self.image.config.cmd = self.argv(&cmd.arguments),
            Instruction::Entrypoint(it) => {
                self.image.config.entrypoint = self.argv(&it.arguments);
                self.image.config.entrypoint.retain(|word| !word.is_empty());
            }
            // The rest only describe the image.
            _ => {}
        }
        Ok(())
    }

    async fn find(&self, name: &str) -> Result<Image, String> {
        let is_it = |(number, (stage, _)): &(usize, &(String, Image))| {
            stage.eq_ignore_ascii_case(name) || name.parse() == Ok(*number)
        };
        let stage = self.stages.iter().enumerate().find(is_it).map(|(_, (_, image))| image);
        let parent =
            self.recipe.parents.iter().find(|(tag, _)| tag == name).map(|(_, image)| &**image);
        match stage.or(parent) {
            Some(image) => Ok(image.clone()),
            None if name == "scratch" => Ok(Image::default()),
            None => base::fetch(self.engine, self.recipe, self.build, name).await,
        }
    }

    async fn run(&mut self, run: &RunInstruction<'_>) -> Result<(), String> {
        let mut argv = self.argv(&run.arguments);
        if let (Some(script), Some(document)) = (argv.last_mut(), run.here_docs.first()) {
            *script = here_documents::runnable(&document.value);
        }
        let title = format!("RUN {}", argv.last().map_or("", String::as_str));
        if title == add_python::LINK_STEP && self.image.tree.on_host {
            return Ok(());
        }
        let mut env = self.variables();
        env.extend(self.recipe.secrets.clone());
        let user = self.image.config.user.clone();
        self.perform(title, Step { program: Program::Argv(argv), env, user, source: None }).await
    }

    async fn copy(
        &mut self,
        flags: &[Flag<'_>],
        sources: &[syntax::Source<'_>],
        destination: &UnescapedString<'_>,
        unpack_archives: bool,
    ) -> Result<(), String> {
        let flag = |name: &str| {
            let value =
                flags.iter().find(|flag| flag.name.value == name).and_then(|it| it.value.as_ref());
            value.map(|value| self.expand(value)).transpose()
        };
        let octal = |mode: String| {
            u32::from_str_radix(&mode, 8).map_err(|_| format!("--chmod={mode} is not octal"))
        };
        let mode = flag("chmod")?.map(octal).transpose()?;
        let (owner, from) = (flag("chown")?.unwrap_or_default(), flag("from")?);

        let mut import = Import {
            destination: self.expand(destination)?,
            mode,
            unpack_archives,
            sources: Vec::new(),
        };
        let mut documents = Vec::new();
        for source in sources {
            import.sources.push(match source {
                syntax::Source::Path(path) if path.value.contains("://") => {
                    return Err(format!(
                        "modal-fake-server does not download {}; use RUN",
                        path.value
                    ));
                }
                syntax::Source::Path(path) => self.expand(path)?,
                syntax::Source::HereDoc(document) => {
                    let name = format!(".here-document-{}", documents.len());
                    documents.push((name.clone(), document.value.as_bytes()));
                    name
                }
                _ => return Err("this kind of source is not supported".into()),
            });
        }
        let title = format!("COPY {} {}", import.sources.join(" "), import.destination);
        let (image, context);
        let source = match from {
            Some(name) => {
                image = self.find(&name).await?;
                Source::Image(&image.tree)
            }
            None => {
                context = self.context(documents).map_err(|error| error.to_string())?;
                Source::Directory(
                    context
                        .directory(&self.engine.store)
                        .await
                        .map_err(|it| it.to_string())?
                        .into(),
                )
            }
        };
        let step = Step {
            program: Program::Copy(import),
            env: Variables::new(),
            user: owner,
            source: Some(source),
        };
        self.perform(title, step).await
    }

    /// The context mount, with the files that came inline.
    fn context(&self, documents: Vec<(String, &[u8])>) -> std::io::Result<Arc<Mount>> {
        let contents = &self.engine.contents;
        let inline = self
            .recipe
            .image
            .context_files
            .iter()
            .map(|file| (file.filename.clone(), &file.data[..]));
        let stored = |(filename, data)| {
            Ok(MountFile { filename, sha256_hex: contents.put(data)?, ..MountFile::default() })
        };
        let files = inline.chain(documents).map(stored).collect::<std::io::Result<Vec<_>>>()?;
        match &self.recipe.context {
            Some(mount) if files.is_empty() => Ok(mount.clone()),
            mount => Mount::new(contents, &files, mount.as_deref()).map(Arc::new),
        }
    }

    async fn perform(&mut self, title: String, step: Step<'_>) -> Result<(), String> {
        // A stand-in has whatever the host has, and is not the system that these lines expect.
        if self.recipe.is_stock && self.engine.images == Images::Host {
            return Ok(());
        }
        self.build.log(format!("=> {title}\n"));
        let done = step.run(self.engine, self.recipe, self.build, &mut self.image).await;
        done.map_err(|error| format!("{title} failed: {error}"))
    }

    fn declare(&mut self, arguments: &str) -> Result<(), String> {
        for word in words::split(arguments, &self.variables())? {
            let (name, default) =
                word.split_once('=').map_or((&*word, None), |(name, it)| (name, Some(it)));
            let given = self.recipe.image.build_args.get(name).map(String::as_str);
            if let Some(value) =
                given.or(default).or(self.global_args.get(name).map(String::as_str))
            {
                self.args.insert(name.into(), value.into());
            }
        }
        Ok(())
    }

    fn set_variables(&mut self, arguments: &str) -> Result<(), String> {
        let (variables, env) = (self.variables(), &mut self.image.config.env);
        match arguments.split_once(char::is_whitespace) {
            Some((name, value)) if !name.contains('=') => {
                env.insert(name.into(), words::expand(value.trim(), &variables)?);
            }
            _ => {
                for word in words::split_env(arguments, &variables)? {
                    let (name, value) = word.split_once('=').ok_or("ENV takes NAME=value")?;
                    env.insert(name.into(), value.into());
                }
            }
        }
        Ok(())
    }

    fn argv(&self, command: &Command<'_>) -> Vec<String> {
        let script = match command {
            Command::Exec(words) => return texts(&words.value),
            Command::Shell(script) => here_documents::unfold(script.value),
            _ => String::new(),
        };
        let shell = match self.image.config.shell.as_slice() {
            [] => &["/bin/sh".into(), "-c".into()],
            shell => shell,
        };
        [shell, &[script]].concat()
    }

    fn variables(&self) -> Variables {
        self.args.clone().into_iter().chain(self.image.config.variables()).collect()
    }

    fn expand(&self, text: &UnescapedString<'_>) -> Result<String, String> {
        words::expand(&text.value, &self.variables())
    }
}

fn texts(words: &[UnescapedString<'_>]) -> Vec<String> {
    words.iter().map(|word| word.value.to_string()).collect()
}
