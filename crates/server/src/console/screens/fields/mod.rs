//! Form fields that each stand for one setting of the API. One list of them shows the form, makes the request, and
//! says in words what was chosen.

mod amount;
mod field;
mod view;

use sandur_core::error::{Error, Result};
use serde_json::{Map, Value};

pub(super) use self::amount::span;
pub(super) use self::field::{Field, Input};
pub(super) use self::view::Fields;
use crate::console::address::Url;
use crate::console::form::Form;

#[derive(Clone, Copy)]
pub(crate) struct Section {
    pub title: &'static str,
    pub fields: &'static [Field],
}

pub(super) fn fields_of(sections: &[Section]) -> Vec<Field> {
    sections.iter().flat_map(|section| section.fields).copied().collect()
}

/// JSON, but for a string, which has no quotes.
pub(super) fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Fills the form in from `settings` unless it has been sent, and notes what it shows for [`read_changes`].
pub(super) fn preset(form: Form, fields: &[Field], settings: &Value) -> Form {
    fields.iter().fold(form, |form, field| {
        let (text, unit) = field.spell(settings);
        field.preset(form, settings).preset(&field.shown_name(), format!("{text}{unit}"))
    })
}

/// Without the fields that are blank or not ticked.
pub(super) fn read(form: &Form, fields: &[Field]) -> Result<Map<String, Value>> {
    let mut settings = Value::Object(Map::new());
    for field in fields {
        field.apply(form, &mut settings)?;
    }
    serde_json::from_value(settings).map_err(Error::internal)
}

/// By their keys, only the fields that differ from what [`preset`] showed, with a null for each that was emptied. So
/// what someone else has changed meanwhile stays, and what was inherited isn't copied.
pub(super) fn read_changes(form: &Form, fields: &[Field]) -> Result<Map<String, Value>> {
    let mut changes = Map::new();
    for field in fields.iter().filter(|field| is_changed(form, field)) {
        let blank = if matches!(field.input, Input::Flag) { Value::Bool(false) } else { Value::Null };
        changes.insert(field.key().to_owned(), field.read(form)?.unwrap_or(blank));
    }
    Ok(changes)
}

fn is_changed(form: &Form, field: &Field) -> bool {
    let text = form.value(field.name);
    let unit = if text.is_empty() { "" } else { form.value(&field.unit_name()) };
    format!("{text}{unit}") != form.value(&field.shown_name())
}

/// The label and the value of each field that `settings` sets or ticks.
pub(super) fn describe(fields: &[Field], settings: &Value) -> Vec<(&'static str, String)> {
    let set = fields.iter().filter(|field| field.value_in(settings) != Some(&Value::Bool(false)));
    set.filter_map(|field| Some((field.label, field.describe(settings)?))).collect()
}

/// Has an error of the API shown at the field whose key it quotes first. A secret goes before the others, since it is
/// what must be entered again.
pub(super) fn blame(form: &Form, fields: &[Field], error: Error) -> Error {
    let quoted = fields.iter().filter_map(|field| {
        let position = error.message().find(&format!("`{}`", field.key()))?;
        Some((!matches!(field.input, Input::Secret | Input::SecretLines), position, field.name))
    });
    let first = quoted.min();
    match first {
        Some((_, _, name)) => form.blame(name, error),
        None => error,
    }
}

/// Adds to an address what the form has under `names` and in `sections`. None of those may be a secret.
pub(super) fn with_values(mut url: Url, form: &Form, names: &[&str], sections: &[Section]) -> Url {
    let mut all: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
    for field in fields_of(sections) {
        all.extend([field.name.to_owned(), field.unit_name()]);
    }
    for name in all.iter().filter(|name| !form.value(name).is_empty()) {
        url = url.with(name, form.value(name));
    }
    url
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::console::filters::size;

    const FIELDS: &[Field] = &[
        Field::new("a:force", "Force", Input::Flag, ""),
        Field::new("sandur.keep", "Keep", Input::IN_DAYS, ""),
        Field::new("size", "Size", Input::IN_MIB, ""),
        Field::new("by", "By", Input::List, ""),
        Field::new("s3/region", "Region", Input::Text, ""),
    ];

    fn form(query: &str) -> Form {
        Form::new(Url::home(), String::new(), query.as_bytes()).unwrap()
    }

    #[test]
    fn a_form_gives_back_what_it_was_shown_and_tells_what_was_changed() {
        for settings in [
            json!({}),
            json!({"force": true, "sandur.keep": 0, "size": 1025, "by": [], "s3": {"region": "r"}}),
            json!({"force": true, "sandur.keep": 5400, "size": 1_u64 << 50, "by": ["a,b", "c "]}),
        ] {
            let shown = preset(form(""), FIELDS, &settings);
            assert_eq!(Value::Object(read(&shown, FIELDS).unwrap()), settings);
            assert!(read_changes(&shown, FIELDS).unwrap().is_empty());
        }
        let stored = json!({"force": true, "sandur.keep": 7200, "size": 1024, "by": ["a"]});
        let edited = preset(form("sandur.keep/unit=day&by=&a:force="), FIELDS, &stored);
        assert_eq!(
            Value::Object(read_changes(&edited, FIELDS).unwrap()),
            json!({"force": false, "sandur.keep": 172_800, "by": null})
        );
        let words: Vec<_> = describe(FIELDS, &stored).into_iter().map(|(_, words)| words).collect();
        assert_eq!(words, ["Yes", "2 hours", size(1024).as_str(), "a"]);
        for refused in
            ["size=1", "size=1.5&size/unit=KiB", "size=18446744073709551615&size/unit=KiB", r"by=a\"]
        {
            assert!(read(&form(refused), FIELDS).is_err(), "{refused}");
        }
    }

    #[test]
    fn a_stored_secret_is_neither_shown_nor_described() {
        let fields = [Field::new("token", "Token", Input::Secret, "")];
        let stored = json!({"token": "hunter2"});
        let shown = preset(form(""), &fields, &stored);
        assert_eq!((shown.value("token"), shown.value("token/shown")), ("", ""));
        assert!(describe(&fields, &stored).is_empty() && read(&shown, &fields).unwrap().is_empty());
    }
}
