//! Reads a Dockerfile. What the fake cannot build is refused here, before any step runs.
//!
//! Arguments keep their quotes and variables, which [`Words`] resolves as the build reaches them.

mod flags;
mod instruction;
mod lines;
mod words;

use flags::Flags;
pub(super) use instruction::{
    Command, Copy, Download, Instruction, MountKind, Paths, Run, RunMount,
};
use lines::Line;
pub(crate) use words::Quotes;
pub(super) use words::Words;

#[derive(Debug)]
pub(super) struct Dockerfile {
    pub escape: char,
    /// The arguments of each `ARG` before the first `FROM`.
    pub global_args: Vec<String>,
    pub stages: Vec<Stage>,
    /// Whether a `check` directive asks for Docker's lints.
    pub has_checks: bool,
}

#[derive(Debug)]
pub(super) struct Stage {
    pub base: String,
    /// In lower case.
    pub name: Option<String>,
    pub platform: Option<String>,
    pub instructions: Vec<Instruction>,
}

impl Dockerfile {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        if text.contains('\0') {
            return Err("it holds a NUL byte; save it as UTF-8".into());
        }
        let mut file =
            Self { escape: '\\', global_args: Vec::new(), stages: Vec::new(), has_checks: false };
        file.read_directives(text)?;
        for line in lines::split(text, file.escape)? {
            let number = line.number;
            file.add(line).map_err(at_line(number))?;
        }
        if file.stages.is_empty() {
            return Err("it has no FROM".into());
        }
        Ok(file)
    }

    /// Directives are the `# name=value` lines at the very top.
    fn read_directives(&mut self, text: &str) -> Result<(), String> {
        let directives =
            text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
        for (name, value) in directives {
            match (name.trim().to_lowercase().as_str(), value.trim()) {
                ("escape", "\\") => {}
                ("escape", "`") => self.escape = '`',
                ("escape", other) => return Err(format!("escape is \\ or `, not {other}")),
                ("syntax", frontend) if frontend.contains("docker/dockerfile") => {}
                ("syntax", other) => {
                    return Err(format!("modal-fake-server does not support syntax={other}"));
                }
                ("check", _) => self.has_checks = true,
                _ => break,
            }
        }
        Ok(())
    }

    fn add(&mut self, line: Line) -> Result<(), String> {
        if line.keyword == "FROM" {
            let stage = Stage::parse(&line.arguments)?;
            if let Some(name) = stage.name.as_ref().filter(|name| self.stage_named(name).is_some())
            {
                return Err(format!("two stages are named {name}"));
            }
            self.stages.push(stage);
            return Ok(());
        }
        match (self.stages.last_mut(), Instruction::parse(line)?) {
            (Some(stage), instruction) => stage.instructions.push(instruction),
            (None, Instruction::Arg(arguments)) => self.global_args.push(arguments),
            (None, _) => return Err("only ARG may come before the first FROM".into()),
        }
        Ok(())
    }

    pub fn stage_named(&self, name: &str) -> Option<usize> {
        let name = Some(name.to_lowercase());
        self.stages.iter().position(|stage| stage.name == name)
    }
}

impl Stage {
    fn parse(arguments: &str) -> Result<Self, String> {
        let (mut flags, rest) = Flags::leading(arguments);
        let platform = flags.value(&["--platform"])?;
        flags.finish("FROM")?;
        let (base, name) = match rest.split_whitespace().collect::<Vec<_>>()[..] {
            [base] => (base, None),
            [base, word, name] if word.eq_ignore_ascii_case("AS") => {
                (base, Some(name.to_lowercase()))
            }
            _ => return Err("write FROM IMAGE, or FROM IMAGE AS NAME".into()),
        };
        Ok(Self { base: base.into(), name, platform, instructions: Vec::new() })
    }

    /// The stages and images that its instructions take files from.
    pub fn file_sources(&self) -> impl Iterator<Item = &String> {
        self.instructions.iter().flat_map(|instruction| match instruction {
            Instruction::Copy(copy) => copy.from.iter().collect(),
            Instruction::Run(run) => run.mounts.iter().filter_map(RunMount::from).collect(),
            _ => Vec::new(),
        })
    }
}

fn at_line(number: usize) -> impl FnOnce(String) -> String {
    move |problem| format!("line {number}: {problem}")
}
