//! Any JSON, readably: an object as a list of fields, and a list of objects as a table.

use askama::Template;
use askama::filters::HtmlSafe;
use indexmap::IndexSet;
use serde_json::{Map, Number, Value};

use super::filters::{self, grouped, size};

const MAX_ITEMS: usize = 1000;
/// A list of objects with more fields than this is no table.
const MAX_COLUMNS: usize = 16;
/// A number whose field's name ends in one of these identifies something, so its digits aren't grouped.
const ID_WORDS: [&str; 6] = ["id", "ids", "version", "versions", "snapshot", "code"];

#[derive(Template)]
#[template(path = "parts/json.html")]
pub(crate) struct JsonView {
    shape: Shape,
    /// Of a list's items.
    left_out: usize,
}

impl HtmlSafe for JsonView {}

enum Shape {
    Nothing(&'static str),
    Text(String),
    /// The exact number, and for bytes their size in a larger unit.
    Number(String, Option<String>),
    List(Vec<JsonView>),
    Fields(Vec<(String, JsonView)>),
    Table(Vec<String>, Vec<Vec<JsonView>>),
}

impl JsonView {
    pub fn new(value: &Value) -> Self {
        Self::of("", value)
    }

    /// `key` is that of the field which holds the value, or its list.
    fn of(key: &str, value: &Value) -> Self {
        let shape = match value {
            Value::Null => Shape::Nothing("—"),
            Value::Bool(holds) => Shape::Text(String::from(if *holds { "Yes" } else { "No" })),
            Value::String(text) => Shape::Text(text.clone()),
            Value::Number(number) => number_shape(key, number),
            Value::Array(items) => list_shape(key, &items[..items.len().min(MAX_ITEMS)]),
            Value::Object(fields) if fields.is_empty() => Shape::Nothing("None"),
            Value::Object(fields) => {
                Shape::Fields(fields.iter().map(|(key, value)| (label(key), Self::of(key, value))).collect())
            }
        };
        Self { shape, left_out: value.as_array().map_or(0, |items| items.len().saturating_sub(MAX_ITEMS)) }
    }

    fn is_cut(&self) -> bool {
        self.left_out > 0
    }
}

fn number_shape(key: &str, number: &Number) -> Shape {
    let is_id = key.rsplit(['-', '_']).next().is_some_and(|word| ID_WORDS.contains(&word));
    match number.as_i128() {
        Some(integer) if !is_id => {
            let is_size = integer >= 1024 && key.split('-').any(|word| word == "bytes");
            Shape::Number(grouped(integer), is_size.then(|| size(integer)))
        }
        _ => Shape::Number(number.to_string(), None),
    }
}

fn list_shape(key: &str, items: &[Value]) -> Shape {
    if items.is_empty() {
        return Shape::Nothing("None");
    }
    if key == "namespace"
        && let Some(levels) = items.iter().map(Value::as_str).collect::<Option<Vec<_>>>()
    {
        return Shape::Text(levels.join("."));
    }
    let objects = items.iter().map(Value::as_object).collect::<Option<Vec<_>>>().unwrap_or_default();
    let keys: IndexSet<&str> = objects.iter().flat_map(|object| object.keys()).map(String::as_str).collect();
    if keys.is_empty() || keys.len() > MAX_COLUMNS {
        return Shape::List(items.iter().map(|item| JsonView::of(key, item)).collect());
    }
    let row = |object: &Map<String, Value>| -> Vec<JsonView> {
        keys.iter().map(|&key| JsonView::of(key, object.get(key).unwrap_or(&Value::Null))).collect()
    };
    Shape::Table(keys.iter().copied().map(label).collect(), objects.iter().copied().map(row).collect())
}

/// `files-added` as `Files added`. A key in another form than the API's may be a user's own, and stays as it is.
pub(crate) fn label(key: &str) -> String {
    if !key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') {
        return key.to_owned();
    }
    let mut words = key.replace('-', " ");
    if let Some(first) = words.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    words
}
