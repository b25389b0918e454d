//! Turns ripgrep's patterns into POSIX extended ones over bytes, which every `grep -E` reads alike.

use std::{collections::BTreeSet, convert::Infallible, ops::RangeInclusive};

use anyhow::{Result, bail, ensure};
use globset::GlobBuilder;
use regex_syntax::{
    ParserBuilder,
    ast::{self, Ast, ClassPerl, ClassPerlKind, ClassSetItem},
    hir::{Class, ClassUnicode, Hir, HirKind, Look, Repetition},
    utf8::Utf8Sequences,
};

use crate::sync::check_braces;

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_TRANSLATED_BYTES: usize = 256 << 10;
/// POSIX promises no higher count in `{n,m}`.
const MAX_COUNT: u32 = 255;
/// `grep` makes that many copies of what nested counts repeat, and would fill the box's memory.
const MAX_COPIES: u32 = 2000;
const CONTINUATION: RangeInclusive<u8> = 0x80..=0xBF;

/// For the lines of a file.
pub fn from_regex(pattern: &str) -> Result<Vec<u8>> {
    check_size(pattern)?;
    let syntax = ast::parse::Parser::new().parse(pattern)?;
    let Ok(ascii) = ast::visit(&syntax, AsciiClasses { pattern, result: String::new(), copied: 0 });
    translate(&ascii)
}

/// For relative paths. A glob with no slash, or one at its end only, matches at any depth.
///
/// One that ends in a slash, or that `excludes`, also matches all in the directories that it names.
pub fn from_glob(glob: &str, excludes: bool) -> Result<Vec<u8>> {
    check_size(glob)?;
    check_braces(glob)?;
    let depth = if glob.trim_end_matches('/').contains('/') { "" } else { "**/" };
    let within = if glob.ends_with('/') { "**" } else { "" };
    // The search script keeps each path on one line in the same way.
    let glob = format!("{depth}{}{within}", glob.trim_start_matches("./").replace('\n', "\u{1}"));
    let (regexes, errors): (Vec<_>, Vec<_>) =
        readings(&glob).iter().map(|it| glob_regex(it, excludes)).partition(Result::is_ok);
    let regexes = if regexes.is_empty() { errors } else { regexes };
    translate(&regexes.into_iter().collect::<Result<Vec<_>>>()?.join("|"))
}

/// What a glob may mean. Brackets are a class, but web frameworks also put them in names, as in
/// `app/[id]/page.tsx`. So they also match themselves: in the directories, or everywhere.
fn readings(glob: &str) -> BTreeSet<String> {
    let literal = |text: &str| text.replace('[', r"\[").replace(']', r"\]");
    let (directories, name) = glob.split_at(glob.rfind('/').unwrap_or(0));
    if glob.contains('\\') {
        return [glob.into()].into();
    }
    [glob.into(), literal(directories) + name, literal(glob)].into()
}

fn glob_regex(glob: &str, excludes: bool) -> Result<String> {
    let glob = GlobBuilder::new(glob).literal_separator(true).empty_alternates(true).build()?;
    Ok(match glob.regex().strip_suffix('$').filter(|_| excludes) {
        Some(start) => format!("(?:{start}(?:/|$))"),
        None => format!("(?:{})", glob.regex()),
    })
}

fn check_size(pattern: &str) -> Result<()> {
    ensure!(!pattern.is_empty(), "it is empty");
    ensure!(pattern.len() <= MAX_PATTERN_BYTES, "it is over {MAX_PATTERN_BYTES} bytes");
    Ok(())
}

/// Rewrites `\d`, `\s` and `\w` as ASCII classes. Their Unicode forms would take pages.
struct AsciiClasses<'a> {
    pattern: &'a str,
    result: String,
    copied: usize,
}

impl AsciiClasses<'_> {
    fn rewrite(&mut self, class: &ClassPerl) {
        let name = match class.kind {
            ClassPerlKind::Digit => "digit",
            ClassPerlKind::Space => "space",
            ClassPerlKind::Word => "word",
        };
        self.result += &self.pattern[self.copied..class.span.start.offset];
        self.result += &format!("[{}[:{name}:]]", if class.negated { "^" } else { "" });
        self.copied = class.span.end.offset;
    }
}

impl ast::Visitor for AsciiClasses<'_> {
    type Output = String;
    type Err = Infallible;

    fn finish(self) -> Result<String, Infallible> {
        Ok(self.result + &self.pattern[self.copied..])
    }

    fn visit_pre(&mut self, syntax: &Ast) -> Result<(), Infallible> {
        if let Ast::ClassPerl(class) = syntax {
            self.rewrite(class);
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        if let ClassSetItem::Perl(class) = item {
            self.rewrite(class);
        }
        Ok(())
    }
}

fn translate(pattern: &str) -> Result<Vec<u8>> {
    let mut posix = Posix(Vec::new());
    let hir = ParserBuilder::new().utf8(false).build().parse(pattern)?;
    posix.expression(&hir)?;
    ensure!(copies(&hir) <= MAX_COPIES, "its nested counts multiply to over {MAX_COPIES}");
    Ok(posix.0)
}

fn copies(hir: &Hir) -> u32 {
    let inner = hir.kind().subs().iter().map(copies).max().unwrap_or(1);
    match hir.kind() {
        HirKind::Repetition(it) => inner.saturating_mul(it.max.unwrap_or(it.min).max(1)),
        _ => inner,
    }
}

struct Posix(Vec<u8>);

impl Posix {
    fn text(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    fn expression(&mut self, hir: &Hir) -> Result<()> {
        match hir.kind() {
            HirKind::Empty => self.text("()"),
            HirKind::Literal(bytes) => bytes.0.iter().try_for_each(|&it| self.set([it..=it]))?,
            HirKind::Class(Class::Bytes(class)) => {
                self.set(class.iter().map(|range| range.start()..=range.end()))?;
            }
            HirKind::Class(Class::Unicode(class)) => self.characters(class)?,
            HirKind::Look(look) => self.text(anchor(*look)?),
            HirKind::Repetition(repetition) => self.repetition(repetition)?,
            HirKind::Capture(group) => self.expression(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.expression(part))?,
            HirKind::Alternation(choices) => self.any_of(choices, Self::expression)?,
        }
        ensure!(self.0.len() <= MAX_TRANSLATED_BYTES, "its Unicode classes are too large");
        Ok(())
    }

    fn any_of<T>(
        &mut self,
        choices: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let mut separator = "(";
        for choice in choices {
            self.text(std::mem::replace(&mut separator, "|"));
            write(self, choice)?;
        }
        self.text(")");
        Ok(())
    }

    fn repetition(&mut self, Repetition { min, max, sub, .. }: &Repetition) -> Result<()> {
        ensure!(max.unwrap_or(*min) <= MAX_COUNT, "a count in braces is limited to {MAX_COUNT}");
        self.any_of([&**sub], Self::expression)?;
        self.text(&format!("{{{min},{}}}", max.map(|it| it.to_string()).unwrap_or_default()));
        Ok(())
    }

    fn characters(&mut self, class: &ClassUnicode) -> Result<()> {
        let last = class.ranges().last();
        if last.is_some_and(|range| range.start() <= '\u{80}' && range.end() == char::MAX) {
            // As with `.`, all beyond ASCII is in: any first byte, and those that continue it.
            let ascii = class.iter().filter(|range| range.start().is_ascii());
            let ascii = ascii.map(|range| range.start() as u8..=range.end().min('\x7F') as u8);
            self.set(ascii.chain([0xC0..=0xFF]))?;
            self.set([CONTINUATION])?;
            self.text("*");
            return Ok(());
        }
        let encodings = class.iter().flat_map(|it| Utf8Sequences::new(it.start(), it.end()));
        let (ascii, longer): (Vec<_>, Vec<_>) = encodings.partition(|bytes| bytes.len() == 1);
        let ascii: Vec<_> = ascii.iter().flatten().map(|it| it.start..=it.end).collect();
        let longer =
            longer.iter().map(|it| it.into_iter().map(|it| vec![it.start..=it.end]).collect());
        let choices = (!ascii.is_empty()).then(|| vec![ascii]).into_iter().chain(longer);
        self.any_of(choices, |posix, sets: Vec<_>| {
            sets.into_iter().try_for_each(|it| posix.set(it))
        })
    }

    /// One byte out of these ranges.
    fn set(&mut self, ranges: impl IntoIterator<Item = RangeInclusive<u8>>) -> Result<()> {
        let members = ranges.into_iter().flatten().filter(|byte| !b"\0\n".contains(byte));
        let members: Vec<u8> = members.collect();
        match members[..] {
            [] => bail!("it needs a line break or a NUL, and lines of text are matched one by one"),
            [only] if br".[\()*+?{|^$".contains(&only) => self.0.extend([b'\\', only]),
            [only] => self.0.push(only),
            [b'-', b'^'] => self.text("[-^]"),
            _ => self.brackets(&members),
        }
        Ok(())
    }

    /// In brackets nothing can be escaped, so each special byte goes where it means itself.
    fn brackets(&mut self, members: &[u8]) {
        let present = |bytes: &'static [u8]| bytes.iter().filter(|byte| members.contains(byte));
        let plain: Vec<u8> = members.iter().copied().filter(|it| !b"][^-".contains(it)).collect();
        self.text("[");
        self.0.extend(present(b"]"));
        for run in plain.chunk_by(|a, b| a.checked_add(1) == Some(*b)) {
            match *run {
                [first, _, .., last] => self.0.extend([first, b'-', last]),
                _ => self.0.extend(run),
            }
        }
        self.0.extend(present(b"[^-"));
        self.text("]");
    }
}

fn anchor(look: Look) -> Result<&'static str> {
    Ok(match look {
        // A file saved on Windows may have a byte-order mark, and carriage returns.
        Look::Start | Look::StartLF | Look::StartCRLF => "^(\u{feff})?",
        Look::End | Look::EndLF | Look::EndCRLF => "\r?$",
        Look::WordAscii | Look::WordUnicode => r"\b",
        Look::WordAsciiNegate | Look::WordUnicodeNegate => r"\B",
        Look::WordStartAscii | Look::WordStartUnicode => r"\<",
        Look::WordEndAscii | Look::WordEndUnicode => r"\>",
        _ => bail!(r"half word boundaries are not supported; use \b"),
    })
}

#[test]
fn fuzz_patterns() {
    let words =
        ["(", ")", "[", "]", "{", "}", "^", "-", "*", "|", r"\d", r"\pL", "(?i)", "(?-u)", "9"];
    let samples = [r"^(?:a|[^b-é\w]){2,3}\b.$", "src/**/*.{a,[b-c]}"];
    for excludes in [None, Some(false), Some(true)] {
        crate::fuzz::check(&samples, &words, |text| {
            let posix = excludes.map_or_else(|| from_regex(text), |it| from_glob(text, it));
            // Each travels as one line.
            posix.inspect(|it| assert!(!it.contains(&b'\n') && !it.contains(&0))).is_ok()
        });
    }
    assert!(from_regex("((a{200}){200}){200}").unwrap_err().to_string().contains("multiply"));
    assert!(from_glob(&format!("{}{}", "{".repeat(8000), "}".repeat(8000)), false).is_err());
}
