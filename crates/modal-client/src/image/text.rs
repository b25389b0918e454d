//! Puts a caller's text into a Dockerfile's line so that it stays text.
//!
//! The forms here read the same to Docker and to the parser that Modal publishes, in
//! `modal-labs/dockerfile-parser-rs`.

use std::borrow::Cow;

use crate::{Error, Result};

/// The `RUN` line for a command.
///
/// A command that a parser would take for more than a command is spelled in escapes. Unlike the
/// JSON form, that leaves the choice of the shell to the image.
pub(super) fn run_line(command: &str) -> String {
    let command = command.trim();
    let is_plain = !command.contains(['\n', '\r'])
        && !command.contains("<<")
        && !command.starts_with("--")
        && !command.starts_with(['[', '#'])
        && !command.ends_with('\\');
    if is_plain {
        return format!("RUN {command}");
    }
    let escapes = [("\\", r"\\"), ("\n", r"\n"), ("\r", r"\r"), ("'", r"\0047"), ("<", r"\0074")];
    let spelled =
        escapes.iter().fold(command.to_owned(), |text, (from, to)| text.replace(from, to));
    format!(r#"RUN eval "$(printf %b ' {spelled}')""#)
}

/// A JSON array of words.
///
/// It is spaced and quoted as Modal's Python SDK does it, so that both find the same cached layers.
pub(super) fn json_list(items: &[String]) -> String {
    let items = items.iter().map(|item| serde_json::Value::from(item.as_str()).to_string());
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

/// One word of a shell command or a Dockerfile line.
pub(super) fn quote<'a>(field: &'static str, word: &'a str) -> Result<Cow<'a, str>> {
    if word.contains(['\n', '\r', '\0']) {
        return Err(Error::invalid(field, "a Dockerfile's value cannot hold a line break or NUL"));
    }
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_@%+=:,./-".contains(&byte);
    Ok(if !word.is_empty() && word.bytes().all(is_safe) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r#"'"'"'"#)).into()
    })
}

/// Quotes a value for a Dockerfile line.
///
/// Modal's parser takes a single quoted string here, and reads `\` as an escape in either kind.
pub(super) fn env_value(value: &str) -> Result<Cow<'_, str>> {
    let quoted = quote("env", value)?;
    Ok(if value.contains(['\'', '\\']) {
        format!(r#""{}""#, value.replace('\\', r"\\").replace('"', r#"\""#)).into()
    } else {
        quoted
    })
}

/// Refuses a value with a `$`.
///
/// Modal's builder expands variables once the quotes are gone, so none protects a `$`.
pub(super) fn without_dollar(name: &str, value: &str) -> Result<()> {
    if !value.contains('$') {
        return Ok(());
    }
    let problem = format!(
        "the value of {name} has a `$`, which Modal's builder takes for a variable; \
         use envs_expanded to mean that, or the sandbox's env to keep the text"
    );
    Err(Error::invalid("env", problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_one_quoted_string_with_its_backslashes_doubled() {
        for (value, sent) in [
            ("plain", "plain"),
            (r#"two "words""#, r#"'two "words"'"#),
            (r#"it's "x""#, r#""it's \"x\"""#),
            (r"C:\new", r#""C:\\new""#),
        ] {
            assert_eq!(env_value(value).unwrap(), sent);
        }
    }
}
