//! Splits a Dockerfile into instructions: continued lines are joined, and here-documents attached.

use super::{Quotes, at_line};

/// One instruction, before its arguments are read.
#[derive(Debug)]
pub(super) struct Line {
    /// Where it starts, counted from 1.
    pub number: usize,
    /// In upper case.
    pub keyword: String,
    pub arguments: String,
    pub documents: Vec<Document>,
}

/// A here-document.
#[derive(Debug)]
pub(in crate::build) struct Document {
    pub delimiter: String,
    /// Whether the delimiter had no quotes, so that variables are expanded.
    pub expands: bool,
    pub content: String,
}

struct Marker {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
}

pub(super) fn split(text: &str, escape: char) -> Result<Vec<Line>, String> {
    let all: Vec<_> = text.lines().collect();
    let (mut rest, mut lines) = (all.as_slice(), Vec::new());
    while let Some(start) = rest.iter().position(|line| !is_blank_or_comment(line)) {
        rest = &rest[start..];
        let number = all.len() - rest.len() + 1;
        let joined = join_continued(&mut rest, escape);
        let (keyword, arguments) =
            joined.trim().split_once(char::is_whitespace).unwrap_or((joined.trim(), ""));
        let (keyword, arguments) = (keyword.to_uppercase(), arguments.trim_start().to_owned());
        let documents = match keyword.as_str() {
            // Without its closing line, a `<<` in a command is something else, such as a shift.
            "RUN" if !arguments.starts_with("<<") => {
                documents(&arguments, &mut rest).unwrap_or_default()
            }
            "RUN" | "COPY" | "ADD" => documents(&arguments, &mut rest).map_err(at_line(number))?,
            _ => Vec::new(),
        };
        lines.push(Line { number, keyword, arguments, documents });
    }
    Ok(lines)
}

fn is_blank_or_comment(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

fn join_continued(rest: &mut &[&str], escape: char) -> String {
    let mut joined = String::new();
    while let Some(line) = rest.split_off_first() {
        if is_blank_or_comment(line) {
            continue;
        }
        match line.trim_end().strip_suffix(escape).filter(|start| !start.ends_with(escape)) {
            Some(start) => joined += start,
            None => return joined + line,
        }
    }
    joined
}

/// Takes the lines of each here-document that `arguments` opens. An error takes none.
fn documents(arguments: &str, rest: &mut &[&str]) -> Result<Vec<Document>, String> {
    let (mut lines, mut documents) = (*rest, Vec::new());
    for marker in markers(arguments) {
        let end = lines.iter().position(|line| marker.strip(line) == marker.delimiter);
        let name = &marker.delimiter;
        let end = end.ok_or_else(|| {
            format!("no line closes <<{name}; one must hold {name} alone, with no spaces")
        })?;
        let content = lines[..end].iter().flat_map(|line| [marker.strip(line), "\n"]).collect();
        documents.push(Document {
            delimiter: marker.delimiter,
            expands: !marker.is_quoted,
            content,
        });
        lines = &lines[end + 1..];
    }
    *rest = lines;
    Ok(documents)
}

/// Each `<<WORD` that stands outside quotes.
fn markers(command: &str) -> Vec<Marker> {
    let mut quotes = Quotes { chars: command.chars().peekable(), open: None };
    let mut markers = Vec::new();
    while let Some(next) = quotes.next_unquoted() {
        let chars = &mut quotes.chars;
        if next != '<' || chars.next_if_eq(&'<').is_none() {
            continue;
        }
        let strips_tabs = chars.next_if_eq(&'-').is_some();
        while chars.next_if_eq(&' ').is_some() {}
        let is_in_word = |it: &char| !it.is_whitespace() && !"<>|&;()".contains(*it);
        let word: String = std::iter::from_fn(|| chars.next_if(is_in_word)).collect();
        let delimiter = word.replace(['\'', '"', '\\'], "");
        if !delimiter.is_empty() {
            markers.push(Marker { is_quoted: delimiter != word, delimiter, strips_tabs });
        }
    }
    markers
}

impl Marker {
    fn strip<'a>(&self, line: &'a str) -> &'a str {
        if self.strips_tabs { line.trim_start_matches('\t') } else { line }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_looks_like_a_document_or_a_continuation_is_left_alone() {
        for (dockerfile, arguments) in [
            ("RUN echo $((1 << 3))\nRUN true", &["echo $((1 << 3))", "true"][..]),
            ("RUN echo '<<A' \"<<A\" \\<<A\nA", &["echo '<<A' \"<<A\" \\<<A", ""]),
            ("RUN cat <<<A\n\nA", &["cat <<<A", ""]),
            ("# RUN cat <<A \\\nA", &[""]),
            ("COPY <<A /file\nRUN cat <<B\nB\nA", &["<<A /file"]),
            ("RUN a \\ \n\n  # why\n  b \\", &["a   b"]),
            ("RUN a \\\\\nRUN b", &["a \\\\", "b"]),
        ] {
            let lines = split(dockerfile, '\\').unwrap();
            assert_eq!(lines.iter().map(|line| &line.arguments).collect::<Vec<_>>(), arguments);
        }
    }
}
