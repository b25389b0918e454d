//! Finds which of a crate's top-level modules use which others. It reads tokens, so it also sees
//! into macros. Code under `#[cfg(test)]` or `#[test]` does not count.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

#[derive(Default)]
pub struct Source {
    pub modules: Vec<String>,
    pub imports: Vec<Import>,
}

/// A use of `crate::name` in the module `from`, where the module `to` defines that name.
pub struct Import {
    pub file: PathBuf,
    pub name: String,
    pub from: String,
    pub to: String,
}

/// Reads the library whose `lib.rs` is in `directory`.
pub fn read(directory: &Path) -> Result<Source> {
    let mut reader = Reader { directory, source: Source::default(), exports: HashMap::new() };
    reader.file(Path::new("lib.rs"), &[])?;
    let Reader { mut source, exports, .. } = reader;
    for import in &mut source.imports {
        if let Some(module) = exports.get(&import.name) {
            import.to = module.clone();
        }
    }
    Ok(source)
}

struct Reader<'a> {
    directory: &'a Path,
    source: Source,
    /// The module of each name that `lib.rs` re-exports.
    exports: HashMap<String, String>,
}

impl Reader<'_> {
    fn file(&mut self, file: &Path, module: &[String]) -> Result<()> {
        let text = fs::read_to_string(self.directory.join(file));
        let text = text.with_context(|| format!("cannot read {}", file.display()))?;
        let tokens = text.parse().map_err(|error| anyhow!("{}: {error}", file.display()))?;
        self.tokens(tokens, file, module)
    }

    fn tokens(&mut self, stream: TokenStream, file: &Path, module: &[String]) -> Result<()> {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = match (token, after) {
                (TokenTree::Group(group), _)
                    if ["[cfg (test)]", "[test]"].contains(&&*group.to_string()) =>
                {
                    split_item(after).1
                }
                (TokenTree::Group(group), _) => {
                    self.tokens(group.stream(), file, module)?;
                    after
                }
                (_, [name, body, after @ ..]) if is(token, "mod") => {
                    self.module(&[module, &[name.to_string()]].concat(), body, file)?;
                    after
                }
                _ if module.is_empty() && is(token, "use") => self.re_export(after),
                _ => self.path(rest, file, module),
            };
        }
        Ok(())
    }

    fn module(&mut self, module: &[String], body: &TokenTree, parent_file: &Path) -> Result<()> {
        if let [top_level] = module {
            self.source.modules.push(top_level.clone());
        }
        if let TokenTree::Group(body) = body {
            return self.tokens(body.stream(), parent_file, module);
        }
        let path: PathBuf = module.iter().collect();
        let flat = path.with_extension("rs");
        let file = if self.directory.join(&flat).exists() { flat } else { path.join("mod.rs") };
        self.file(&file, module)
    }

    /// Takes one `use` of `lib.rs`, and returns what follows it.
    fn re_export<'t>(&mut self, tokens: &'t [TokenTree]) -> &'t [TokenTree] {
        let (item, rest) = split_item(tokens);
        if let [module, path @ ..] = after_prefix(item, "crate").unwrap_or(item) {
            let names = leaves(path.iter().cloned().collect());
            self.exports.extend(names.into_iter().map(|name| (name, module.to_string())));
        }
        rest
    }

    /// Records a path that starts at the crate's root, and returns the tokens still to be read.
    fn path<'t>(
        &mut self,
        tokens: &'t [TokenTree],
        file: &Path,
        module: &[String],
    ) -> &'t [TokenTree] {
        let (mut rest, mut depth) = (tokens, module.len());
        if let Some(after) = after_prefix(rest, "crate") {
            (rest, depth) = (after, 0);
        }
        while let Some(after) = after_prefix(rest, "super") {
            (rest, depth) = (after, depth.saturating_sub(1));
        }
        if let (0, Some(from), Some(first)) = (depth, module.first(), rest.first()) {
            self.source.imports.extend(heads(first).into_iter().map(|name| Import {
                file: file.into(),
                from: from.clone(),
                to: name.clone(),
                name,
            }));
        }
        if rest.len() == tokens.len() { &tokens[1..] } else { rest }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// What follows `word::`, if the tokens start with that.
fn after_prefix<'t>(tokens: &'t [TokenTree], word: &str) -> Option<&'t [TokenTree]> {
    match tokens {
        [first, a, b, rest @ ..] if is(first, word) && is(a, ":") && is(b, ":") => Some(rest),
        _ => None,
    }
}

/// Splits after the first semicolon or block.
fn split_item(tokens: &[TokenTree]) -> (&[TokenTree], &[TokenTree]) {
    let ends_item = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is(token, ";"),
    };
    tokens.split_at(tokens.iter().position(ends_item).map_or(tokens.len(), |end| end + 1))
}

/// The first name of each path, as `a` and `c` in `{a::b, c}`.
fn heads(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else { return vec![token.to_string()] };
    let tokens: Vec<_> = group.stream().into_iter().collect();
    tokens.split(|token| is(token, ",")).filter_map(<[_]>::first).flat_map(heads).collect()
}

/// The last name of each path, as `b` and `d` in `{a::b, c as d}`.
fn leaves(stream: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = stream.into_iter().filter(|token| !is(token, ";")).collect();
    let last = tokens.split(|token| is(token, ",")).filter_map(<[_]>::last);
    last.flat_map(|token| match token {
        TokenTree::Group(group) => leaves(group.stream()),
        name => vec![name.to_string()],
    })
    .collect()
}
