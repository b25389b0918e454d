//! A tool's JSON Schema, in the plain form that every client takes.

use rmcp::model::JsonObject;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

/// The schema of the arguments `A`. An optional field has one type, and may be left out.
pub fn of<A: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(simplify));
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    let mut schema = std::mem::take(schema.ensure_object());
    schema.retain(|key, _| !["$schema", "title", "description"].contains(&key.as_str()));
    schema.entry("properties").or_insert(json!({}));
    schema
}

/// Rewrites each number such as `2.0` as `2`. To JSON Schema both are integers, but not to serde.
pub fn tidy_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy_integers),
        Value::Object(fields) => fields.values_mut().for_each(tidy_integers),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 2f64.powi(63));
            if let Some(whole) = whole {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}

fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::Object(only)) = without_null(schema, "anyOf", &json!({ "type": "null" })) {
        schema.extend(only);
    }
    if let Some(only) = without_null(schema, "type", &json!("null")) {
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    // Formats such as `uint32` are schemars's own.
    if schema.get("type").is_some_and(|it| it == "integer" || it == "number") {
        schema.remove("format");
    }
}

/// Drops `null` from the list under `key`. If one item is left, the list goes and that is returned.
fn without_null(schema: &mut JsonObject, key: &str, null: &Value) -> Option<Value> {
    let choices = schema.get_mut(key)?.as_array_mut()?;
    choices.retain(|choice| choice != null);
    let only = if choices.len() == 1 { choices.pop() } else { None }?;
    schema.remove(key);
    Some(only)
}
