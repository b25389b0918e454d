//! The instructions of a stage, with their flags.
//!
//! - `USER` is skipped. Every command runs as root, even if the base names a user (Docs, Users).
//! - `ADD` only downloads one URL, and `ONBUILD` is refused (Docs).
//! - Modal does not implement `EXPOSE`, `HEALTHCHECK`, `LABEL`, `STOPSIGNAL` or `VOLUME` (Docs).

use super::{
    Flags,
    lines::{Document, Line},
};

/// Ends the here-document through which a script becomes a file.
const SCRIPT_END: &str = "MODALFAKESTEP";

#[derive(Debug)]
pub(in crate::build) enum Instruction {
    Run(Run),
    Copy(Copy),
    Add(Download),
    Arg(String),
    Env(String),
    Workdir(String),
    Shell(Vec<String>),
    Cmd(Command),
    Entrypoint(Command),
    /// One that has no effect on Modal, by its keyword.
    Skipped(String),
}

#[derive(Debug)]
pub(in crate::build) enum Command {
    Exec(Vec<String>),
    Shell(String),
}

#[derive(Debug)]
pub(in crate::build) struct Run {
    pub command: Command,
    pub mounts: Vec<RunMount>,
    pub is_offline: bool,
}

/// A `RUN --mount`.
#[derive(Debug)]
pub(in crate::build) struct RunMount {
    pub kind: MountKind,
    pub target: Option<String>,
    pub is_read_only: bool,
    /// The fields that were given and have no effect.
    pub skipped: Vec<&'static str>,
}

#[derive(Debug)]
pub(in crate::build) enum MountKind {
    Bind { from: Option<String>, source: Option<String> },
    Cache { id: Option<String> },
    Tmpfs,
    Secret { id: Option<String>, variable: Option<String>, is_required: bool },
}

#[derive(Debug)]
pub(in crate::build) struct Copy {
    pub paths: Paths,
    pub documents: Vec<Document>,
    pub from: Option<String>,
    pub owner: Option<String>,
    pub mode: Option<String>,
    pub excludes: Vec<String>,
    pub keeps_parents: bool,
}

/// An `ADD`, which on Modal fetches one URL.
#[derive(Debug)]
pub(in crate::build) struct Download {
    pub paths: Paths,
    pub checksum: Option<String>,
    pub owner: Option<String>,
    pub mode: Option<String>,
}

/// The sources, and then the destination.
#[derive(Debug)]
pub(in crate::build) enum Paths {
    Json(Vec<String>),
    Plain(String),
}

impl Instruction {
    pub(super) fn parse(line: Line) -> Result<Self, String> {
        let Line { keyword, arguments, documents, .. } = line;
        let (mut flags, rest) = Flags::leading(&arguments);
        let instruction = match keyword.as_str() {
            "RUN" => Self::Run(Run::parse(&mut flags, rest, &documents)?),
            "COPY" => Self::Copy(Copy::parse(&mut flags, rest, documents)?),
            "ADD" => Self::Add(Download::parse(&mut flags, rest)?),
            "ARG" => Self::Arg(rest.into()),
            "ENV" => Self::Env(rest.into()),
            "WORKDIR" => Self::Workdir(rest.into()),
            "SHELL" => Self::Shell(
                json(rest)
                    .filter(|it| !it.is_empty())
                    .ok_or("SHELL takes a JSON array of strings")?,
            ),
            "CMD" => Self::Cmd(Command::parse(rest)),
            "ENTRYPOINT" => Self::Entrypoint(Command::parse(rest)),
            "EXPOSE" | "HEALTHCHECK" | "LABEL" | "MAINTAINER" | "STOPSIGNAL" | "USER"
            | "VOLUME" => {
                return Ok(Self::Skipped(keyword));
            }
            "ONBUILD" => {
                return Err(
                    "Modal does not support ONBUILD; put the step in the later image".into()
                );
            }
            _ => return Err(format!("{keyword:?} is not an instruction")),
        };
        if rest.is_empty() {
            return Err(format!("{keyword} needs an argument"));
        }
        flags.finish(&keyword).map(|()| instruction)
    }
}

impl Command {
    fn parse(text: &str) -> Self {
        json(text).map_or_else(|| Self::Shell(text.into()), Self::Exec)
    }
}

impl Run {
    fn parse(flags: &mut Flags, command: &str, documents: &[Document]) -> Result<Self, String> {
        let mounts = flags.all(&["--mount"])?;
        let mounts = mounts.iter().map(|it| RunMount::parse(it)).collect::<Result<_, _>>()?;
        let is_offline = match flags.value(&["--network"])?.as_deref() {
            None | Some("default") => false,
            Some("none") => true,
            Some(other) => {
                return Err(format!("modal-fake-server does not support RUN --network={other}"));
            }
        };
        if let Some(other) = flags.value(&["--security"])?.filter(|it| it != "sandbox") {
            return Err(format!("modal-fake-server does not support RUN --security={other}"));
        }
        let command = match documents {
            [] => Command::parse(command),
            documents => Command::Shell(script(command, documents)),
        };
        Ok(Self { command, mounts, is_offline })
    }
}

/// What a shell must run for a command with here-documents.
fn script(command: &str, documents: &[Document]) -> String {
    let is_alone = command.starts_with("<<")
        && !command.trim_start_matches(['<', '-', ' ']).contains(char::is_whitespace);
    match documents {
        [Document { content, .. }] if is_alone && content.starts_with("#!") => {
            // Nothing under /dev becomes part of the layer.
            let file = "/dev/shm/step";
            format!(
                "cat >{file} <<'{SCRIPT_END}'\n{content}{SCRIPT_END}\nchmod +x {file} && {file}"
            )
        }
        [document] if is_alone => document.content.clone(),
        _ => {
            let closed = documents.iter().map(|it| format!("\n{}{}", it.content, it.delimiter));
            format!("{command}{}", closed.collect::<String>())
        }
    }
}

impl RunMount {
    fn parse(list: &str) -> Result<Self, String> {
        let mut fields = Flags::fields(list);
        let kind_name = fields.value(&["type"])?.unwrap_or_else(|| "bind".into());
        let target = fields.value(&["target", "dst", "destination"])?;
        let (kind, without_effect): (_, &[_]) = match kind_name.as_str() {
            "bind" => {
                let (from, source) = (fields.value(&["from"])?, fields.value(&["source", "src"])?);
                (MountKind::Bind { from, source }, &[])
            }
            "cache" => {
                // Each step has a view of its own, which is safe under every way of sharing.
                fields.value(&["sharing"])?;
                (MountKind::Cache { id: fields.value(&["id"])? }, &["uid", "gid", "mode"])
            }
            "tmpfs" => (MountKind::Tmpfs, &["size"]),
            "secret" => {
                let (id, variable) = (fields.value(&["id"])?, fields.value(&["env"])?);
                let is_required = fields.switch(&["required"])?.unwrap_or(false);
                (MountKind::Secret { id, variable, is_required }, &["uid", "gid", "mode"])
            }
            other => {
                return Err(format!("modal-fake-server does not support RUN --mount=type={other}"));
            }
        };
        if target.is_none() && !matches!(kind, MountKind::Secret { id: Some(_), .. }) {
            return Err(format!("RUN --mount=type={kind_name} needs a target"));
        }
        let is_writable = fields.switch(&["rw", "readwrite"])?;
        let is_read_only = fields.switch(&["ro", "readonly"])?.or(is_writable.map(|it| !it));
        let is_read_only = is_read_only.unwrap_or(matches!(kind, MountKind::Bind { .. }));
        let mut skipped = Vec::new();
        for &name in without_effect {
            skipped.extend(fields.value(&[name])?.map(|_| name));
        }
        fields.finish(&format!("RUN --mount=type={kind_name} with"))?;
        Ok(Self { kind, target, is_read_only, skipped })
    }

    pub(super) fn from(&self) -> Option<&String> {
        match &self.kind {
            MountKind::Bind { from, .. } => from.as_ref(),
            _ => None,
        }
    }
}

impl Copy {
    fn parse(flags: &mut Flags, paths: &str, documents: Vec<Document>) -> Result<Self, String> {
        // It changes how Docker caches the layer, and not what the layer holds.
        flags.switch(&["--link"])?;
        let paths = if documents.is_empty() {
            Paths::parse(paths)
        } else {
            let paths = paths.replace("<< ", "<<");
            let others = paths.split_whitespace().filter(|word| !word.starts_with("<<"));
            Paths::Plain(others.collect::<Vec<_>>().join(" "))
        };
        Ok(Self {
            paths,
            documents,
            from: flags.value(&["--from"])?,
            owner: flags.value(&["--chown"])?,
            mode: flags.value(&["--chmod"])?,
            excludes: flags.all(&["--exclude"])?,
            keeps_parents: flags.switch(&["--parents"])?.unwrap_or(false),
        })
    }
}

impl Download {
    fn parse(flags: &mut Flags, paths: &str) -> Result<Self, String> {
        flags.switch(&["--link"])?;
        Ok(Self {
            paths: Paths::parse(paths),
            checksum: flags.value(&["--checksum"])?,
            owner: flags.value(&["--chown"])?,
            mode: flags.value(&["--chmod"])?,
        })
    }
}

impl Paths {
    fn parse(text: &str) -> Self {
        json(text).map_or_else(|| Self::Plain(text.into()), Self::Json)
    }
}

fn json(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text).ok()
}
