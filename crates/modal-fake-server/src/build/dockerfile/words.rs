//! The quoting and the variables in a Dockerfile's arguments.
//!
//! A variable is written `$A`, `${A}`, `${A:-x}`, `${A:+x}` or `${A:?x}`. The colon is optional.
//!
//! - `ENV` expands variables between single quotes too, so that Python's `env` can extend `PATH`
//!   (Users).
//! - `ENV` takes no `${A:-default}` (Docs).

use std::{iter::Peekable, str::Chars};

use crate::model::Variables;

/// Linux passes no longer variable to a program. Lines that double a value would fill the memory.
const MAX_WORD_BYTES: usize = 128 << 10;
/// How deep `${A:-${B:-...}}` may go.
const MAX_NESTING: u8 = 32;

/// Resolves quotes and variables, with the values of one point in a build.
pub(in crate::build) struct Words {
    pub variables: Variables,
    pub escape: char,
}

impl Words {
    /// Splits at spaces outside quotes.
    pub fn split(&self, text: &str) -> Result<Vec<String>, String> {
        self.reader(text).split()
    }

    /// Takes the whole text as one word.
    pub fn one(&self, text: &str) -> Result<String, String> {
        self.reader(text).until(|_| false)
    }

    pub fn optional(&self, text: &Option<String>) -> Result<Option<String>, String> {
        text.as_ref().map(|text| self.one(text)).transpose()
    }

    /// The names and values of an `ENV`.
    pub fn assignments(&self, text: &str) -> Result<Vec<(String, String)>, String> {
        let reader = |text| Reader { is_env: true, ..self.reader(text) };
        if let Some((name, value)) = text.split_once(char::is_whitespace)
            && !name.contains('=')
        {
            return Ok(vec![(self.one(name)?, reader(value.trim()).until(|_| false)?)]);
        }
        let pair = |word: String| match word.split_once('=') {
            Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
            _ => Err("ENV takes NAME=value".into()),
        };
        reader(text).split()?.into_iter().map(pair).collect()
    }

    /// Expands a here-document, in which quotes are plain text.
    pub fn document(&self, text: &str) -> Result<String, String> {
        let (mut reader, mut content) = (self.reader(text), String::new());
        while let Some(next) = reader.chars.next() {
            match next {
                '$' => reader.expand_into(&mut content)?,
                _ if next == self.escape => content.push(reader.escaped("$")),
                other => content.push(other),
            }
        }
        Ok(content)
    }

    fn reader<'a>(&'a self, text: &'a str) -> Reader<'a> {
        Reader {
            chars: text.chars().peekable(),
            words: self,
            is_env: false,
            nesting: 0,
            max_bytes: MAX_WORD_BYTES.max(2 * text.len()),
        }
    }
}

/// Follows a shell's quotes through a text.
pub(crate) struct Quotes<'a> {
    pub chars: Peekable<Chars<'a>>,
    pub open: Option<char>,
}

impl Quotes<'_> {
    /// The next character that is neither quoted nor escaped.
    pub fn next_unquoted(&mut self) -> Option<char> {
        loop {
            match (self.open, self.chars.next()?) {
                (None | Some('"'), '\\') => _ = self.chars.next(),
                (None, quote @ ('\'' | '"')) => self.open = Some(quote),
                (None, other) => return Some(other),
                (open, next) => self.open = open.filter(|&quote| quote != next),
            }
        }
    }
}

struct Reader<'a> {
    chars: Peekable<Chars<'a>>,
    words: &'a Words,
    /// Unlike Docker, Modal expands between single quotes in an `ENV`. Its SDK quotes every value
    /// so, and much published code sets `PATH` to `/more:$PATH` that way.
    is_env: bool,
    nesting: u8,
    max_bytes: usize,
}

impl Reader<'_> {
    fn split(mut self) -> Result<Vec<String>, String> {
        let mut words = Vec::new();
        loop {
            while self.chars.next_if(|next| next.is_whitespace()).is_some() {}
            if self.chars.peek().is_none() {
                return Ok(words);
            }
            words.push(self.until(char::is_whitespace)?);
        }
    }

    /// What an escape stands for, where it applies only to itself and to these characters.
    fn escaped(&mut self, special: &str) -> char {
        let escape = self.words.escape;
        self.chars.next_if(|&it| it == escape || special.contains(it)).unwrap_or(escape)
    }

    fn until(&mut self, is_end: fn(char) -> bool) -> Result<String, String> {
        let mut word = String::new();
        while let Some(next) = self.chars.next_if(|&next| !is_end(next)) {
            match next {
                '\'' | '"' => self.quoted(next, &mut word)?,
                _ if next == self.words.escape => word.extend(self.chars.next()),
                '$' => self.expand_into(&mut word)?,
                other => word.push(other),
            }
        }
        Ok(word)
    }

    fn quoted(&mut self, quote: char, word: &mut String) -> Result<(), String> {
        loop {
            match self.chars.next().ok_or_else(|| format!("a {quote} is not closed"))? {
                next if next == quote => return Ok(()),
                next if next == self.words.escape && quote == '"' => word.push(self.escaped("\"$")),
                '$' if quote == '"' || self.is_env => self.expand_into(word)?,
                other => word.push(other),
            }
        }
    }

    fn expand_into(&mut self, word: &mut String) -> Result<(), String> {
        if self.nesting == MAX_NESTING {
            return Err(format!("variables are nested over {MAX_NESTING} deep"));
        }
        self.nesting += 1;
        *word += &self.variable()?;
        self.nesting -= 1;
        if word.len() > self.max_bytes {
            return Err(format!("a value grows past {} bytes; put it in a file", self.max_bytes));
        }
        Ok(())
    }

    fn variable(&mut self) -> Result<String, String> {
        let is_braced = self.chars.next_if_eq(&'{').is_some();
        let name: String =
            std::iter::from_fn(|| self.chars.next_if(|&it| it.is_alphanumeric() || it == '_'))
                .collect();
        let value = self.words.variables.get(&name).cloned();
        if !is_braced {
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        let empty_is_unset = self.chars.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let operator = self.chars.next_if(|&it| "-+?".contains(it));
        // Nested defaults end at their own brace, and a variable's name cannot hold one.
        let other = if operator.is_some() { self.until(|it| it == '}')? } else { String::new() };
        match self.chars.next() {
            Some('}') if !name.is_empty() => {}
            Some(sign) => {
                return Err(format!(
                    "modal-fake-server does not support ${{{name}{sign}...; work the value out in a RUN"
                ));
            }
            None => return Err(format!("${{{name} is not closed")),
        }
        if self.is_env && operator == Some('-') {
            return Err(format!(
                "Modal does not support a default such as ${{{name}:-...}} in ENV; give it by ARG"
            ));
        }
        match operator {
            Some('+') => Ok(value.map(|_| other).unwrap_or_default()),
            Some('?') => value.ok_or_else(|| format!("{name}: {other}")),
            _ => Ok(value.unwrap_or(other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_as_docker_reads_them() {
        let variables = [("A".into(), "x y".into()), ("E".into(), String::new())].into();
        let words = Words { variables, escape: '\\' };
        for (text, expected) in [
            (r#"a=$A  b='$A' c="$A!""#, &["a=x y", "b=$A", "c=x y!"][..]),
            (r#"k='it'"'"'s' e='' s=a\ b"#, &["k=it's", "e=", "s=a b"]),
            (
                r#"${E:-d} ${E-d}. ${A:+z} ${N:-${A}} \$A "\n\$" $"#,
                &["d", ".", "z", "x y", "$A", r"\n$", "$"],
            ),
        ] {
            assert_eq!(words.split(text).unwrap(), expected);
        }
        let pairs = [("P".into(), "/more:x y".into()), ("Q".into(), "$".into())];
        assert_eq!(words.assignments("P='/more:$A' Q='$'").unwrap(), pairs);
        assert_eq!(words.document(r#"'$A' "\$A" \n"#).unwrap(), r#"'x y' "$A" \n"#);
        for text in ["'open", "${A", "${N:?needed}", "${A%y}", "${}"] {
            assert!(words.split(text).is_err(), "{text}");
        }
    }
}
