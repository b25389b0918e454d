//! The tools that find files and lines.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{pattern, pipeline_errors, script, shown_line, succeed};
use crate::{
    devbox::{DevBox, Engine},
    mcp::Tool,
};

const MAX_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Glob {
    /// The id from create_sandbox.
    sandbox_id: String,
    /// A glob such as `*.py` (at any depth) or `src/**/*.{ts,tsx}`.
    #[schemars(length(min = 1))]
    pattern: String,
    /// The directory to search. Default: the box's working directory.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Grep {
    /// The id from create_sandbox.
    sandbox_id: String,
    /// A regular expression in ripgrep's syntax, matched against one line at a time.
    #[schemars(length(min = 1))]
    pattern: String,
    /// The directory or file to search. Default: the box's working directory.
    path: Option<String>,
    /// Search only the files that match this glob, such as `*.{c,h}`. A leading `!` negates it.
    include: Option<String>,
}

struct Search<'a> {
    path: Option<&'a str>,
    glob: &'a str,
    /// Without it, the result is the paths.
    lines: Option<Vec<u8>>,
}

pub fn glob_tool() -> Tool {
    let description =
        "Find files by name. Returns absolute paths, without what Git ignores if the box has Git.";
    Tool::new("glob", description, glob).read_only().closed_world()
}

pub fn grep_tool() -> Tool {
    let description = "Find lines in text files, skipping what Git ignores if the box has Git. Returns path:line:text.";
    Tool::new("grep", description, grep).read_only().closed_world()
}

async fn glob(engine: Engine, call: Glob) -> Result<String> {
    let search = Search { path: call.path.as_deref(), glob: &call.pattern, lines: None };
    let found = search.run(&engine.get(&call.sandbox_id).await?).await?;
    Ok(found.unwrap_or_else(|| "No files found".into()))
}

async fn grep(engine: Engine, call: Grep) -> Result<String> {
    let lines = Some(pattern::from_regex(&call.pattern).context("invalid pattern")?);
    let glob = call.include.as_deref().filter(|glob| !glob.is_empty()).unwrap_or("*");
    let search = Search { path: call.path.as_deref(), glob, lines };
    let found = search.run(&engine.get(&call.sandbox_id).await?).await?;
    Ok(found.unwrap_or_else(|| "No matches found".into()))
}

impl Search<'_> {
    async fn run(self, devbox: &DevBox) -> Result<Option<String>> {
        let (excludes, glob) =
            self.glob.strip_prefix('!').map_or((false, self.glob), |it| (true, it));
        let path = devbox.resolve(self.path.unwrap_or_default());
        let (start, glob) = match split_directories(glob, excludes) {
            Some((directories, rest)) => {
                let start = Path::new(&path).join(directories.trim_start_matches("./"));
                (start.display().to_string(), format!("./{rest}"))
            }
            None => (path.clone(), glob.into()),
        };
        let names = pattern::from_glob(&glob, excludes).context("invalid glob")?;
        let keep = if excludes { "-Ev" } else { "-E" };
        let mode = if self.lines.is_some() { "lines" } else { "paths" };
        let input = [&names[..], b"\n", self.lines.as_deref().unwrap_or_default(), b"\n"].concat();
        let command = script(devbox, include_str!("search.sh")).input(input);
        let command = command.args([mode, &path, keep, &(MAX_BYTES + 1).to_string(), &start]);
        let failed = || format!("cannot search {path}");
        let output = succeed(command).await.with_context(failed)?;

        let (problem, is_cut) = (pipeline_errors(&output), output.stdout.len() > MAX_BYTES);
        let lines = output.stdout.split_inclusive(|&byte| byte == b'\n');
        let lines = lines.filter_map(|line| line.strip_suffix(b"\n"));
        let mut found: Vec<_> = lines.map(|line| shown_line(line, true)).collect();
        if found.is_empty() {
            ensure!(problem.is_empty(), "{}: {problem}", failed());
            return Ok(None);
        }
        if self.lines.is_none() {
            found.sort();
            found.iter_mut().for_each(restore_line_breaks);
        } else {
            found.iter_mut().for_each(|line| *line = line.replacen(":1:\u{feff}", ":1:", 1));
        }
        if is_cut {
            let count = found.len();
            found.push(format!("[cut after {count} results; narrow the pattern or the path]"));
        } else if !problem.is_empty() {
            found.push(format!("[part of the search failed: {problem}]"));
        }
        Ok(Some(found.join("\n")))
    }
}

/// The directories that a glob names at its start, and the rest of it. The search begins there, so
/// that it also looks into an ignored directory that is asked for by name.
fn split_directories(glob: &str, excludes: bool) -> Option<(&str, &str)> {
    let leads_out = glob.starts_with('/') || glob.starts_with("../");
    let is_anchored = glob.trim_end_matches('/').contains('/');
    let fixed = glob.split(['*', '?', '[', '{', '\\']).next();
    let fixed = fixed.filter(|_| leads_out || is_anchored && !excludes)?;
    Some(glob.split_at(fixed.rfind('/')? + 1))
}

/// Such a path is shown as a JSON string, so that it stays on one line.
fn restore_line_breaks(path: &mut String) {
    if path.contains('\u{1}') {
        *path = serde_json::Value::from(path.replace('\u{1}', "\n")).to_string();
    }
}
