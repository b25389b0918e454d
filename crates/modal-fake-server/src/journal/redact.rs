//! Turns a request into JSON that is safe to show.

use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, Value as Field};
use serde_json::{Map, Value, json};

use super::visible::is_visible;
use crate::{build::Quotes, schema::SCHEMA};

/// Decodes a message of the type with this full name. It gives null for other bytes.
pub(super) fn to_json(message: &str, bytes: Bytes, marks: &RandomState) -> Value {
    let decoded =
        SCHEMA.get_message_by_name(message).map(|kind| DynamicMessage::decode(kind, bytes));
    decoded.and_then(Result::ok).map_or(Value::Null, |message| object(&message, marks))
}

fn object(message: &DynamicMessage, marks: &RandomState) -> Value {
    let fields =
        message.fields().map(|(field, it)| (field.name().into(), value(&field, it, marks)));
    let mut object: Map<_, _> = fields.collect();
    let unknown: Vec<_> = message.unknown_fields().map(|field| field.number()).collect();
    if !unknown.is_empty() {
        object.insert("unknown_fields".into(), unknown.into());
    }
    object.into()
}

fn value(field: &FieldDescriptor, content: &Field, marks: &RandomState) -> Value {
    match content {
        Field::Bool(it) => json!(it),
        Field::I32(it) => json!(it),
        Field::I64(it) => json!(it),
        Field::U32(it) => json!(it),
        Field::U64(it) => json!(it),
        Field::F32(it) => json!(it),
        Field::F64(it) => json!(it),
        Field::String(it) if is_visible(field) => json!(it),
        Field::String(it) => mark(it, marks).into(),
        Field::Bytes(it) if field.name() == "path" => String::from_utf8_lossy(it).into(),
        Field::Bytes(it) => format!("<{} bytes>", it.len()).into(),
        Field::EnumNumber(number) => match field.kind() {
            Kind::Enum(kind) => {
                kind.get_value(*number).map_or(json!(number), |it| it.name().into())
            }
            _ => json!(number),
        },
        Field::Message(it) => object(it, marks),
        Field::List(items) if field.name() == "dockerfile_commands" => dockerfile(items, marks),
        // A map sends a thousand of these with each poll.
        Field::List(items) if field.name() == "input_jwts" => {
            format!("<{} tokens>", items.len()).into()
        }
        Field::List(items) => items.iter().map(|item| value(field, item, marks)).collect(),
        Field::Map(entries) => (entries.iter())
            .map(|(key, item)| (key.as_str().unwrap_or_default(), value(field, item, marks)))
            .collect(),
    }
}

fn mark(text: &str, marks: &RandomState) -> String {
    format!("<hidden {:08x}>", marks.hash_one(text) >> 32)
}

/// Hides each `ENV` and `ARG`, which may go on over several lines and entries.
fn dockerfile(entries: &[Field], marks: &RandomState) -> Value {
    let (mut hidden, mut quote) = (None, None);
    let mut show = |line: &str| {
        let first = line.split_whitespace().next().unwrap_or("#");
        let starts = ["ENV", "ARG"].into_iter().find(|it| first.eq_ignore_ascii_case(it));
        let Some(keyword) = hidden.or(starts) else { return line.to_owned() };
        let is_comment = quote.is_none() && first.starts_with('#');
        if !is_comment {
            quote = open_quote(quote, line);
        }
        let goes_on = is_comment || quote.is_some() || line.trim_end().ends_with('\\');
        hidden = goes_on.then_some(keyword);
        format!("{keyword} {}", mark(line, marks))
    };
    let entries = entries.iter().filter_map(Field::as_str);
    entries.map(|entry| entry.split('\n').map(&mut show).collect::<Vec<_>>().join("\n")).collect()
}

/// The quote that is open after `line`, given the one that was open before it.
fn open_quote(before: Option<char>, line: &str) -> Option<char> {
    let mut quotes = Quotes { chars: line.chars().peekable(), open: before };
    while quotes.next_unquoted().is_some() {}
    quotes.open
}

#[cfg(test)]
mod tests {
    use modal_proto::api;
    use prost::{Message, Name};

    use super::*;

    #[test]
    fn text_in_a_field_that_nobody_has_listed_is_hidden() {
        let message = api::CommandRouterAccess { jwt: "hunter2".into(), url: "hunter2".into() };
        let (name, bytes) = (api::CommandRouterAccess::full_name(), message.encode_to_vec());
        let shown = to_json(&name, bytes.into(), &RandomState::new()).to_string();
        assert!(shown.contains("<hidden ") && !shown.contains("hunter2"), "{shown}");
    }
}
