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
        let (text, style) =
            (number_lines(&output.stdout, offset, limit)?, TextStyle::of(&output.stdout));
        // A later part of the file may have a byte-order mark before it.
        if !style.is_plain() || offset > 1 {
            devbox.note_hidden_style(&path);
        }
        Ok(if style.is_plain() { text } else { format!("[it has {style}, not shown]\n{text}") })
    };
    shown.await.with_context(|| format!("cannot read {path}"))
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
