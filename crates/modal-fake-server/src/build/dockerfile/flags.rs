//! An instruction's `--name=value` flags, and the fields of a `--mount`.

use super::Quotes;

/// Settings by name, each of which must be taken: one that is left over is refused.
#[derive(Debug)]
pub(super) struct Flags(Vec<(String, Option<String>)>);

impl Flags {
    /// Also returns what follows the flags.
    pub fn leading(mut arguments: &str) -> (Self, &str) {
        let mut flags = Vec::new();
        while arguments.starts_with("--") {
            let (flag, rest) = split_unquoted(arguments, char::is_whitespace);
            flags.push(flag);
            arguments = rest.trim_start();
        }
        (flags.into_iter().collect(), arguments)
    }

    /// Reads `name=value,name=value`.
    pub fn fields(mut list: &str) -> Self {
        let next = || {
            let (field, rest) =
                split_unquoted(Some(list).filter(|it| !it.is_empty())?, |it| it == ',');
            list = rest;
            Some(field)
        };
        std::iter::from_fn(next).collect()
    }

    /// Every value that is given under one of these names.
    pub fn all(&mut self, names: &[&str]) -> Result<Vec<String>, String> {
        let taken = self.0.extract_if(.., |(name, _)| names.contains(&name.as_str()));
        taken.map(|(name, value)| value.ok_or_else(|| format!("{name} needs =VALUE"))).collect()
    }

    pub fn value(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        let mut values = self.all(names)?;
        if values.len() > 1 {
            return Err(format!("{} is given twice", names.join(" or ")));
        }
        Ok(values.pop())
    }

    pub fn switch(&mut self, names: &[&str]) -> Result<Option<bool>, String> {
        let taken = self.0.extract_if(.., |(name, _)| names.contains(&name.as_str()));
        let read = |(name, value): (String, Option<String>)| match value {
            None => Ok(true),
            Some(value) => {
                value.to_lowercase().parse().map_err(|_| format!("{name} is true or false"))
            }
        };
        taken.last().map(read).transpose()
    }

    /// Refuses the first that was not taken. `owner` is what they belong to.
    pub fn finish(self, owner: &str) -> Result<(), String> {
        match self.0.first() {
            Some((name, _)) => Err(format!("modal-fake-server does not support {owner} {name}")),
            None => Ok(()),
        }
    }
}

impl<'a> FromIterator<&'a str> for Flags {
    fn from_iter<I: IntoIterator<Item = &'a str>>(flags: I) -> Self {
        let pair = |flag: &str| match flag.split_once('=') {
            Some((name, value)) => (name.into(), Some(value.into())),
            None => (flag.into(), None),
        };
        Self(flags.into_iter().map(pair).collect())
    }
}

/// Splits around the first separator that stands outside quotes.
fn split_unquoted(text: &str, is_separator: fn(char) -> bool) -> (&str, &str) {
    let mut quotes = Quotes { chars: text.chars().peekable(), open: None };
    let Some(separator) =
        std::iter::from_fn(|| quotes.next_unquoted()).find(|&it| is_separator(it))
    else {
        return (text, "");
    };
    let end = text.len() - quotes.chars.map(char::len_utf8).sum::<usize>();
    (&text[..end - separator.len_utf8()], &text[end..])
}
