//! Reads `.env` files as python-dotenv does, which Modal's Python SDK uses.
//!
//! Where that would skip a line or leave a hole in a value, this refuses. The usual crate differs
//! from it, reading `pa$word` as `pa`, and quotes the line at fault.

use super::Vars;
use crate::check;

/// The most that all values may expand to, since references can double one on every line.
const MAX_TOTAL_BYTES: usize = 4 << 20;
const TOO_LONG: &str = "takes the values past 4 MiB in all";

type Outside<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Parses a `.env` file.
///
/// `outside` gives the variables that no earlier line sets. An error names the line, and quotes
/// nothing of it.
pub(crate) fn parse(text: &str, outside: Outside<'_>) -> Result<Vars, String> {
    let (mut vars, mut room) = (Vars::new(), MAX_TOTAL_BYTES);
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let at_line = |problem| {
            let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
            format!("line {line} {problem}")
        };
        if rest.starts_with('#') {
            rest = split_line(rest).1.trim_start();
            continue;
        }
        let (name, value, after) = assignment(rest).map_err(at_line)?;
        let look_up = |name: &str| vars.get(name).cloned().or_else(|| outside(name));
        let value = expand(&value, &look_up, room).map_err(at_line)?;
        room = room.checked_sub(value.len()).ok_or_else(|| at_line(TOO_LONG))?;
        vars.insert(name.into(), value);
        rest = after.trim_start();
    }
    Ok(vars)
}

/// A name, its value, and what follows.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    let (line, next_lines) = split_line(text);
    let name_end = line.find(['=', '#']).unwrap_or(line.len());
    let exported = line[..name_end].strip_prefix("export").filter(|it| it.starts_with(is_space));
    let name = exported.unwrap_or(&line[..name_end]).trim();
    let name = name.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).unwrap_or(name);
    if !check::is_variable_name(name) {
        return Err("is not NAME=value, with letters, digits and underscores in the name");
    }
    let written = line[name_end..].strip_prefix('=').unwrap_or_default();
    let value = &text[line.len() - written.trim_start().len()..];
    let Some(quote) = value.chars().next().filter(|first| ['\'', '"'].contains(first)) else {
        let mut marks = written.match_indices('#').map(|(at, _)| &written[..at]);
        let value = marks.find(|before| before.ends_with(is_space)).unwrap_or(written);
        return Ok((name, value.trim().into(), next_lines));
    };
    let (value, rest) = quoted(&value[1..], quote)?;
    let (trailer, rest) = split_line(rest);
    match trailer.trim_start().chars().next() {
        None | Some('#') => Ok((name, value, rest)),
        Some(_) => Err("goes on after its closing quote; quote the whole value"),
    }
}

fn is_space(character: char) -> bool {
    character.is_whitespace()
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let (mut value, mut chars) = (String::new(), text.chars());
    let mut next = || chars.next().ok_or("opens a quote that is never closed");
    loop {
        match next()? {
            end if end == quote => break,
            '\\' => match (quote, next()?) {
                (_, escaped @ ('\\' | '\'')) | ('"', escaped @ '"') => value.push(escaped),
                ('"', 'a') => value.push('\x07'),
                ('"', 'b') => value.push('\x08'),
                ('"', 'f') => value.push('\x0c'),
                ('"', 'n') => value.push('\n'),
                ('"', 'r') => value.push('\r'),
                ('"', 't') => value.push('\t'),
                ('"', 'v') => value.push('\x0b'),
                (_, other) => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
    Ok((value, chars.as_str()))
}

/// Replaces each `${NAME}` and `${NAME:-default}`, in single quotes too.
fn expand(mut text: &str, look_up: Outside<'_>, room: usize) -> Result<String, &'static str> {
    let mut value = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some(name_end) = rest.find(['}', ':'])
    {
        let (name, tail) = rest.split_at(name_end);
        let (default, after) = match (tail.strip_prefix('}'), tail.strip_prefix(":-")) {
            (Some(after), _) => (None, after),
            (_, Some(tail)) => match tail.split_once('}') {
                Some((default, after)) => (Some(default.into()), after),
                None => break,
            },
            _ => {
                value += &text[..text.len() - tail.len()];
                text = tail;
                continue;
            }
        };
        let unset = "has a ${NAME} that is not set; set it, or write ${NAME:-} for none";
        value += before;
        value += &look_up(name).or(default).ok_or(unset)?;
        if value.len() > room {
            return Err(TOO_LONG);
        }
        text = after;
    }
    Ok(value + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vars, String> {
        parse(text, &|name| (name == "OUTSIDE").then(|| "out".into()))
    }

    #[test]
    fn values_are_those_of_python_dotenv() {
        for (line, value) in [
            ("export\tV = one two # note", "one two"),
            ("V=pa$word#1", "pa$word#1"),
            (r"V='${A} \n\''", r"a \n'"),
            (r#"V="${A}\n\"x\" \a\q" # note"#, "a\n\"x\" \x07\\q"),
            ("V=\"two\nlines\"", "two\nlines"),
            ("'V'=${NONE:-else}=${OUTSIDE}", "else=out"),
            ("V=${A:b} ${A", "${A:b} ${A"),
            ("V= # note", ""),
            ("V=#tag", "#tag"),
            ("V", ""),
        ] {
            assert_eq!(read(&format!("# keys\n\nA=a\n{line}\n")).unwrap()["V"], value, "{line}");
        }
    }

    #[test]
    fn a_bad_line_is_named_but_not_quoted() {
        for bad in ["a canary", "a-canary=1", "B='canary", "B='a'canary", "B=${canary}"] {
            let problem = read(&format!("A=1\n\n{bad}\n")).unwrap_err();
            assert!(problem.starts_with("line 3 ") && !problem.contains("canary"), "{problem}");
        }
    }

    #[test]
    fn values_that_keep_doubling_are_refused() {
        let problem = read(&format!("A=x\n{}", "A=${A}${A}\n".repeat(64))).unwrap_err();
        assert!(problem.contains("4 MiB"), "{problem}");
    }
}
