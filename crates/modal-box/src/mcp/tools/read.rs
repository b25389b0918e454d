//! The tool that shows part of a file.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    file_path, pipeline_errors, refuse_utf16, script, shown_line, succeed, text_style::TextStyle,
};
use crate::{devbox::Engine, mcp::Tool};

const DEFAULT_LINES: u32 = 2000;
const MAX_BYTES: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    /// The id from create_sandbox.
    sandbox_id: String,
    /// A file or a directory. A relative path starts at the box's working directory.
    file_path: String,
    /// The first line to show, counted from 1.
    #[schemars(range(min = 1, max = u32::MAX))]
    offset: Option<u32>,
    /// How many lines to show. Default: 2000.
    #[schemars(range(max = u32::MAX))]
    limit: Option<u32>,
}

pub fn tool() -> Tool {
    let description = "Read lines of a text file, or list a directory. Each line follows its \
        number and a tab, and is cut at 2000 characters.";
    Tool::new("read", description, read).read_only().closed_world()
}

async fn read(engine: Engine, call: Read) -> Result<String> {
    let offset = call.offset.unwrap_or(1) as usize;
    ensure!(offset >= 1, "offset counts lines from 1");
    let limit = MAX_BYTES.min(call.limit.unwrap_or(DEFAULT_LINES) as usize);
    let devbox = engine.get(&call.sandbox_id).await?;
    let path = file_path(&devbox, &call.file_path)?;
    // One line and one byte too many tell whether there is more.
    let window = [offset, limit + 1, MAX_BYTES + 1].map(|number| number.to_string());
    let command = script(&devbox, include_str!("read.sh")).arg(&path).args(window);
    let shown = async {
        let output = succeed(command).await?;
        let problem = pipeline_errors(&output);
        ensure!(problem.is_empty(), problem);
        let lines = number_lines(&output.stdout, offset, limit)?;
        // A later part of the file may have a byte-order mark before it.
        if offset > 1 || !TextStyle::of(&output.stdout).is_plain() {
            devbox.note_hidden_style(&path);
        }
        Ok(what_is_not_shown(&output.stdout) + &lines)
    };
    shown.await.with_context(|| format!("cannot read {path}"))
}

/// A line for each way in which the bytes differ from the text that the agent sees.
fn what_is_not_shown(window: &[u8]) -> String {
    let (style, mut notes) = (TextStyle::of(window), String::new());
    if !style.is_plain() {
        notes += &format!("[it has {style}, not shown]\n");
    }
    // A window that was cut may end within a character.
    if str::from_utf8(window).is_err_and(|it| it.error_len().is_some() || window.len() <= MAX_BYTES)
    {
        notes +=
            "[\u{FFFD} stands for bytes that are not UTF-8, which edit keeps and write loses]\n";
    }
    notes
}

fn number_lines(window: &[u8], offset: usize, limit: usize) -> Result<String> {
    refuse_utf16(window)?;
    ensure!(!window.contains(&0), "it is binary; look at it with `od` in bash");
    let is_cut = window.len() > MAX_BYTES;
    let window =
        window.strip_prefix("\u{feff}".as_bytes()).filter(|_| offset == 1).unwrap_or(window);
    let mut lines: Vec<_> = window.split_inclusive(|&byte| byte == b'\n').collect();
    match (lines.len(), offset) {
        (0, 1) => return Ok("[it is empty]".into()),
        (0, _) => return Ok(format!("[it ends before line {offset}]")),
        // A line that the window ends in is shown by the next call, unless it is the only one.
        (2.., _) if is_cut && !window.ends_with(b"\n") => drop(lines.pop()),
        _ => {}
    }
    let has_more = is_cut || lines.len() > limit;
    let show = |(line, number): (&[u8], usize)| {
        let text = line.strip_suffix(b"\n");
        format!("{number:>6}\t{}", shown_line(text.unwrap_or(line), text.is_some() || !is_cut))
    };
    let mut shown: Vec<_> = lines.into_iter().take(limit).zip(offset..).map(show).collect();
    if has_more {
        shown.push(format!("[there is more; read on with offset={}]", offset + shown.len()));
    }
    Ok(shown.join("\n"))
}
