//! The fields of a form that stand for those of a JSON object. One list of them shows the form, reads it, and says in
//! words what was chosen.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::counted;
use super::names::{self, COMMA};
use crate::console::form::Form;

/// Each with its name in the singular, smallest first.
type Units = &'static [(&'static str, u64)];

const SECONDS: Units = &[("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400)];
const BYTES: Units = &[("byte", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];
pub(super) const IN_SECONDS: Control = Control::Amount(SECONDS, "second");
pub(super) const IN_DAYS: Control = Control::Amount(SECONDS, "day");
pub(super) const IN_MIB: Control = Control::Amount(BYTES, "MiB");
pub(super) const IN_GIB: Control = Control::Amount(BYTES, "GiB");
/// What a ticked checkbox sends.
const TICKED: &str = "on";

#[derive(Clone, Copy)]
pub(super) struct Field {
    /// The key in the JSON object. Where a form has two such objects, it may follow a prefix that ends in `/`.
    pub name: &'static str,
    pub label: &'static str,
    pub control: Control,
    pub hint: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Control {
    Flag,
    Text,
    Integer,
    /// Names with commas between them.
    List,
    /// Values with their labels.
    Choice(&'static [(&'static str, &'static str)]),
    /// A number beside a choice of units, and the unit that is chosen at first.
    Amount(Units, &'static str),
}

#[derive(Template)]
#[template(path = "actions/inputs.html")]
pub(super) struct Inputs<'a> {
    form: &'a Form,
    fields: &'a [Field],
}

impl HtmlSafe for Inputs<'_> {}

impl<'a> Inputs<'a> {
    pub fn new(form: &'a Form, fields: &'a [Field]) -> Self {
        Self { form, fields }
    }
}

/// Fills the form in from `object`, unless it has been sent.
pub(super) fn preset(form: Form, fields: &[Field], object: &Value) -> Form {
    fields.iter().fold(form, |form, field| {
        let (text, unit) = field.spell(&object[field.key()]);
        let form = form.preset(&field.shown_name(), format!("{text}{unit}"));
        form.preset(field.name, text).preset(&field.unit_name(), unit)
    })
}

/// Without the fields that were left blank.
pub(super) fn read(form: &Form, fields: &[Field]) -> Result<Map<String, Value>> {
    let mut object = Map::new();
    for field in fields {
        object.insert(field.key().to_owned(), field.read(form)?);
    }
    object.retain(|_, value| !value.is_null());
    Ok(object)
}

/// Only the fields that differ from what [`preset`] showed, with a null for each that was emptied. So what someone
/// else has changed meanwhile stays, and what was inherited isn't copied.
pub(super) fn read_changes(form: &Form, fields: &[Field]) -> Result<Map<String, Value>> {
    let mut changes = Map::new();
    for field in fields.iter().filter(|field| field.is_changed(form)) {
        changes.insert(field.key().to_owned(), field.read(form)?);
    }
    Ok(changes)
}

/// The label and the value of each field that `object` sets.
pub(super) fn describe(fields: &[Field], object: &Value) -> Vec<(&'static str, String)> {
    fields.iter().filter_map(|field| Some((field.label, field.describe(&object[field.key()])?))).collect()
}

/// Has an error of the API shown at the field whose key it quotes.
pub(super) fn blame(form: &Form, fields: &[Field], error: Error) -> Error {
    match fields.iter().find(|field| error.message().contains(&format!("`{}`", field.key()))) {
        Some(field) => form.blame(field.name, error),
        None => error,
    }
}

/// `90 minutes` or `7 days`.
pub(super) fn span(seconds: u64) -> String {
    amount(seconds, SECONDS)
}

fn amount(total: u64, units: Units) -> String {
    match in_largest_unit(total, units) {
        (count, unit) if is_symbol(unit) => format!("{count} {unit}"),
        (count, unit) => counted(count, unit),
    }
}

fn is_symbol(unit: &str) -> bool {
    unit.ends_with('B')
}

/// Exactly, so that a form which is saved as it was shown changes nothing.
fn in_largest_unit(total: u64, units: Units) -> (u64, &'static str) {
    let fitting = units.iter().rfind(|&&(_, size)| total.max(1).is_multiple_of(size));
    fitting.map_or((total, ""), |&(unit, size)| (total / size, unit))
}

/// A string without its quotes, and nothing for a null.
pub(super) fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Field {
    pub fn key(&self) -> &'static str {
        self.name.rsplit('/').next().unwrap_or(self.name)
    }

    fn unit_name(&self) -> String {
        format!("{}/unit", self.name)
    }

    fn shown_name(&self) -> String {
        format!("{}/shown", self.name)
    }

    /// The value and the label of each unit, and whether it is chosen.
    fn units(&self, form: &Form) -> Vec<(&'static str, String, bool)> {
        let Control::Amount(units, at_first) = self.control else { return Vec::new() };
        let chosen = form.optional(&self.unit_name()).unwrap_or(at_first);
        let label = |unit: &str| if is_symbol(unit) { unit.to_owned() } else { format!("{unit}s") };
        units.iter().map(|&(unit, _)| (unit, label(unit), unit == chosen)).collect()
    }

    /// What the control holds for `value`, and its unit if it has one.
    fn spell(&self, value: &Value) -> (String, &'static str) {
        let text = text_of(value);
        match self.control {
            Control::Flag if text.eq_ignore_ascii_case("true") => (TICKED.to_owned(), ""),
            Control::Flag => (String::new(), ""),
            Control::List => {
                (Vec::<String>::deserialize(value).map_or(text, |items| names::join(&items, COMMA)), "")
            }
            Control::Amount(units, _) => match text.parse::<u64>() {
                Ok(total) => {
                    let (count, unit) = in_largest_unit(total, units);
                    (count.to_string(), unit)
                }
                Err(_) => (text, ""),
            },
            Control::Text | Control::Integer | Control::Choice(_) => (text, ""),
        }
    }

    fn describe(&self, value: &Value) -> Option<String> {
        let (text, _) = self.spell(value);
        match self.control {
            _ if text.is_empty() => None,
            Control::Flag => Some("Yes".to_owned()),
            Control::List if text == "[]" => Some("None".to_owned()),
            Control::Amount(units, _) => value.as_u64().map(|total| amount(total, units)),
            _ => Some(text),
        }
    }

    fn is_changed(&self, form: &Form) -> bool {
        let text = form.value(self.name);
        let unit = if text.is_empty() { "" } else { form.value(&self.unit_name()) };
        format!("{text}{unit}") != form.value(&self.shown_name())
    }

    /// Null if it was left blank.
    fn read(&self, form: &Form) -> Result<Value> {
        let refuse = |error: Error| form.blame(self.name, error);
        let Some(text) = form.optional(self.name) else {
            return Ok(if matches!(self.control, Control::Flag) { Value::Bool(false) } else { Value::Null });
        };
        Ok(match self.control {
            Control::Flag => Value::Bool(true),
            Control::Text => Value::from(text),
            Control::Integer => Value::from(form.integer::<u32>(self.name)?),
            Control::List => Value::from(names::split(text, COMMA).map_err(refuse)?),
            Control::Choice(_) => text.parse::<u64>().map_or_else(|_| Value::from(text), Value::from),
            Control::Amount(units, _) => {
                let count = form.integer::<u64>(self.name)?.unwrap_or_default();
                let unit = units.iter().find(|&&(unit, _)| form.has(&self.unit_name(), unit));
                let total = unit.and_then(|&(_, size)| count.checked_mul(size));
                Value::from(
                    total.ok_or_else(|| refuse(Error::invalid("The amount is too large, or has no unit")))?,
                )
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::console::address::Url;

    const FIELDS: &[Field] = &[
        Field { name: "a/force", label: "Force", control: Control::Flag, hint: "" },
        Field { name: "keep", label: "Keep", control: IN_DAYS, hint: "" },
        Field { name: "size", label: "Size", control: IN_MIB, hint: "" },
        Field { name: "by", label: "By", control: Control::List, hint: "" },
    ];

    fn form(query: &str) -> Form {
        Form::new(Url::home(), String::new(), query.as_bytes()).unwrap()
    }

    #[test]
    fn a_form_gives_back_what_it_was_shown_and_tells_what_was_changed() {
        for object in [
            json!({"force": false}),
            json!({"force": true, "keep": 0, "size": 1025, "by": []}),
            json!({"force": true, "keep": 5400, "size": 1_u64 << 50, "by": ["a,b", "c"]}),
        ] {
            let shown = preset(form(""), FIELDS, &object);
            assert_eq!(Value::Object(read(&shown, FIELDS).unwrap()), object);
            assert!(read_changes(&shown, FIELDS).unwrap().is_empty());
        }
        let stored = json!({"force": true, "keep": 7200, "size": 1024, "by": ["a"]});
        let edited = preset(form("keep/unit=day&by="), FIELDS, &stored);
        assert_eq!(
            Value::Object(read_changes(&edited, FIELDS).unwrap()),
            json!({"keep": 172_800, "by": null})
        );
        let words: Vec<_> = describe(FIELDS, &stored).into_iter().map(|(_, words)| words).collect();
        assert_eq!(words, ["Yes", "2 hours", "1 KiB", "a"]);
        for refused in
            ["keep=1", "keep=1.5&keep/unit=day", "size=18446744073709551615&size/unit=KiB", "by=[a"]
        {
            assert!(read(&form(refused), FIELDS).is_err(), "{refused}");
        }
    }
}
