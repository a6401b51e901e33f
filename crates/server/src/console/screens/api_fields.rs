//! Form fields that each stand for one setting of the API. A list of them makes both the form and the request.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_storage::{Endpoint, Location};
use serde_json::Value;

use crate::console::address::Url;
use crate::console::filters::size;
use crate::console::form::Form;
use crate::console::icon::Icon;

const GIB: u64 = 1 << 30;
const SIZE_UNITS: [(u64, &str); 3] = [(GIB, "GiB"), (1 << 20, "MiB"), (1, "bytes")];

#[derive(Clone, Copy)]
pub(super) enum Input {
    Text,
    /// Text in which spaces count.
    Verbatim,
    Location,
    Endpoint,
    /// A list, with an item on each line.
    Lines,
    Secret,
    SecretLines,
    Flag,
    Integer,
    /// A number of bytes, with a unit to choose.
    Size,
    /// Values and their labels. The empty value stands for the API's default.
    Choice(&'static [(&'static str, &'static str)]),
}

pub(super) struct Field {
    /// The setting's path in the request, as `s3.region`. If a form has it twice, `something:` goes before that.
    name: &'static str,
    pub label: &'static str,
    hint: &'static str,
    pub input: Input,
    is_required: bool,
}

/// Fields that most people leave alone.
pub(super) struct Section {
    pub title: &'static str,
    pub fields: &'static [Field],
}

impl Field {
    pub const fn new(name: &'static str, label: &'static str, input: Input, hint: &'static str) -> Self {
        Self { name, label, hint, input, is_required: false }
    }

    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// The object that holds the setting, unless that is the request itself, and its key there.
    fn path(&self) -> (Option<&'static str>, &'static str) {
        let path = self.name.rsplit(':').next().unwrap_or_default();
        path.split_once('.').map_or((None, path), |(part, key)| (Some(part), key))
    }

    /// What the API's errors and the manual call it.
    fn key(&self) -> &'static str {
        self.path().1
    }

    fn unit_name(&self) -> String {
        format!("{}-unit", self.name)
    }

    /// A field that belongs to one choice may be hidden, and a browser would then not send the form.
    fn is_always_required(&self) -> bool {
        self.is_required && !self.name.contains(':')
    }

    fn value_in<'a>(&self, settings: &'a Value) -> Option<&'a Value> {
        match self.path() {
            (Some(part), key) => settings.get(part)?.get(key),
            (None, key) => settings.get(key),
        }
    }

    pub fn remove_from(&self, settings: &mut Value) {
        let (part, key) = self.path();
        let holder = match part {
            Some(part) => settings.get_mut(part),
            None => Some(settings),
        };
        if let Some(Value::Object(object)) = holder {
            object.remove(key);
        }
    }

    /// Gives the setting the form's value. A blank field removes it, and nothing else in `settings` changes.
    pub fn apply(&self, form: &Form, settings: &mut Value) -> Result<()> {
        // Reading the field would trim a stored value that nobody has edited.
        if self.value_in(settings).and_then(Value::as_str) == Some(form.value(self.name)) {
            return Ok(());
        }
        let value = self.read(form).map_err(|error| form.blame(self.name, error))?;
        match (value, self.path()) {
            (Some(value), (Some(part), key)) => settings[part][key] = value,
            (Some(value), (None, key)) => settings[key] = value,
            (None, _) => self.remove_from(settings),
        }
        Ok(())
    }

    fn read(&self, form: &Form) -> Result<Option<Value>> {
        let text = match self.input {
            _ if self.is_required => form.required(self.name)?,
            Input::Verbatim => form.value(self.name),
            _ => form.value(self.name).trim(),
        };
        if text.is_empty() {
            return Ok(None);
        }
        Ok(Some(match self.input {
            Input::Text | Input::Verbatim | Input::Secret | Input::SecretLines => Value::from(text),
            Input::Location => Value::from(Location::parse(text)?.as_str()),
            Input::Endpoint => Value::from(Endpoint::parse(text)?.as_str()),
            Input::Lines => text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Value>(),
            Input::Flag => Value::Bool(true),
            Input::Integer => Value::from(form.integer::<u64>(self.name)?),
            Input::Size => {
                let unit = form.integer::<u64>(&self.unit_name())?.unwrap_or(GIB);
                let bytes = form.integer::<u64>(self.name)?.and_then(|count| count.checked_mul(unit));
                Value::from(bytes.ok_or_else(|| Error::invalid("The size is too large"))?)
            }
            Input::Choice(_) => match serde_json::from_str::<Value>(text) {
                Ok(typed @ (Value::Bool(_) | Value::Number(_))) => typed,
                _ => Value::from(text),
            },
        }))
    }

    /// Has the form show the setting's stored value at first.
    pub fn preset(&self, form: Form, settings: &Value) -> Form {
        let Some(value) = self.value_in(settings) else { return form };
        match (self.input, value.as_u64()) {
            (Input::Flag, _) => form.preset_all(self.name, (value.as_bool() == Some(true)).then_some("on")),
            (Input::Size, Some(bytes)) => {
                let mut units = SIZE_UNITS.into_iter().map(|(unit, _)| unit);
                let unit = units.find(|&unit| bytes.is_multiple_of(unit)).unwrap_or(1);
                form.preset(self.name, bytes / unit).preset(&self.unit_name(), unit)
            }
            _ => form.preset(self.name, plain_text(value)),
        }
    }

    /// The setting's stored value, for people. `None` if it has none.
    pub fn describe(&self, settings: &Value) -> Option<String> {
        let value = self.value_in(settings)?;
        let text = plain_text(value);
        Some(match self.input {
            Input::Flag if text == "true" => "Yes".to_owned(),
            Input::Flag => "No".to_owned(),
            Input::Size => size(value.as_u64()?.into()),
            Input::Choice(choices) => match choices.iter().find(|(choice, _)| *choice == text) {
                Some((_, label)) => (*label).to_owned(),
                None => text,
            },
            _ => text,
        })
    }
}

/// JSON, but for a string, which has no quotes.
pub(super) fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The settings that the form has in these sections, as an object.
pub(super) fn read_sections(sections: &[Section], form: &Form) -> Result<Value> {
    let mut settings = Value::Object(serde_json::Map::new());
    for field in fields_of(sections) {
        field.apply(form, &mut settings)?;
    }
    Ok(settings)
}

pub(super) fn fields_of(sections: &[Section]) -> Vec<&'static Field> {
    sections.iter().flat_map(|section| section.fields).collect()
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

/// Has the API's refusal of a setting shown at its field too.
pub(super) fn blame_named(fields: &[&Field], form: &Form, error: Error) -> Error {
    let named = fields.iter().rfind(|field| error.message().contains(&format!("`{}`", field.key())));
    match named {
        Some(field) if error.kind() == ErrorKind::Invalid => form.blame(field.name, error),
        _ => error,
    }
}

#[derive(Template)]
#[template(path = "parts/api_fields.html")]
pub(super) struct Fields<'a> {
    form: &'a Form,
    fields: &'a [Field],
    /// That of the section under which they are folded.
    title: Option<&'static str>,
}

impl HtmlSafe for Fields<'_> {}

impl<'a> Fields<'a> {
    pub fn new(form: &'a Form, fields: &'a [Field]) -> Self {
        Self { form, fields, title: None }
    }

    pub fn folded(form: &'a Form, section: &Section) -> Self {
        Self { form, fields: section.fields, title: Some(section.title) }
    }

    /// A value or an error is never folded away.
    fn is_open(&self) -> bool {
        let form = self.form;
        self.fields
            .iter()
            .any(|field| !form.value(field.name).is_empty() || !form.error_at(field.name).is_empty())
    }

    fn hint_of_secret(&self, field: &Field) -> &'static str {
        if self.form.value(field.name).is_empty() {
            return field.hint;
        }
        "Enter it again. A secret is not kept in the form after an error."
    }

    /// Each with its number of bytes, and whether it is the chosen one.
    fn units_of(&self, field: &Field) -> Vec<(u64, &'static str, bool)> {
        let chosen = self.form.value(&field.unit_name()).parse::<u64>().ok();
        SIZE_UNITS.into_iter().map(|(bytes, label)| (bytes, label, chosen == Some(bytes))).collect()
    }
}
