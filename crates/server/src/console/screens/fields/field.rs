//! One field of a form, and the setting of the API that it stands for.

use sandur_core::error::{Error, Result};
use sandur_storage::{Endpoint, Location};
use serde::Deserialize;
use serde_json::Value;

use super::amount::Amount;
use super::plain_text;
use crate::console::form::Form;
use crate::console::screens::names;

/// What a ticked checkbox sends.
const TICKED: &str = "on";

#[derive(Clone, Copy)]
pub(crate) enum Input {
    Text,
    /// Text in which spaces count.
    Verbatim,
    Location,
    Endpoint,
    /// Items with commas between them.
    List,
    Secret,
    SecretLines,
    Flag,
    Integer,
    Amount(Amount),
    /// Values and their labels. The first is the API's default, and an empty value sets nothing.
    Choice(&'static [(&'static str, &'static str)]),
}

impl Input {
    pub const IN_SECONDS: Self = Self::Amount(Amount::duration("second"));
    pub const IN_HOURS: Self = Self::Amount(Amount::duration("hour"));
    pub const IN_DAYS: Self = Self::Amount(Amount::duration("day"));
    pub const IN_MIB: Self = Self::Amount(Amount::size("MiB"));
    pub const IN_GIB: Self = Self::Amount(Amount::size("GiB"));
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    /// The setting's path in the request, as `s3/region`. If a form has it twice, `something:` goes before that.
    pub(super) name: &'static str,
    pub label: &'static str,
    pub(super) hint: &'static str,
    pub input: Input,
    is_required: bool,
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
        path.split_once('/').map_or((None, path), |(part, key)| (Some(part), key))
    }

    /// What the API's errors and the manual call it.
    pub fn key(&self) -> &'static str {
        self.path().1
    }

    pub(super) fn unit_name(&self) -> String {
        format!("{}/unit", self.name)
    }

    /// That of the hidden field with what this one held when the form was first shown.
    pub(super) fn shown_name(&self) -> String {
        format!("{}/shown", self.name)
    }

    /// A field that belongs to one choice may be hidden, and a browser would then not send the form.
    pub(super) fn is_always_required(&self) -> bool {
        self.is_required && !self.name.contains(':')
    }

    pub(super) fn value_in<'a>(&self, settings: &'a Value) -> Option<&'a Value> {
        let value = match self.path() {
            (Some(part), key) => settings.get(part)?.get(key),
            (None, key) => settings.get(key),
        };
        value.filter(|value| !value.is_null())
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
        match (self.read(form)?, self.path()) {
            (Some(value), (Some(part), key)) => settings[part][key] = value,
            (Some(value), (None, key)) => settings[key] = value,
            (None, _) => self.remove_from(settings),
        }
        Ok(())
    }

    /// `None` if it is blank or not ticked.
    pub(super) fn read(&self, form: &Form) -> Result<Option<Value>> {
        self.parse(form).map_err(|error| form.blame(self.name, error))
    }

    /// A duration, where the API takes 32 bits. `None` if it is blank.
    pub fn seconds(&self, form: &Form) -> Result<Option<u32>> {
        let Some(total) = self.read(form)? else { return Ok(None) };
        let too_long = |_| form.blame(self.name, Error::invalid("The time can't be longer than 136 years"));
        u32::deserialize(total).map(Some).map_err(too_long)
    }

    fn parse(&self, form: &Form) -> Result<Option<Value>> {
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
            // The last item may end in an escaped space.
            Input::List => Value::from(names::parse_list(form.value(self.name))?),
            Input::Flag => Value::Bool(true),
            Input::Integer => Value::from(form.integer::<u64>(self.name)?),
            Input::Amount(amount) => {
                let count = form.integer::<u64>(self.name)?.unwrap_or_default();
                let total = amount.total(count, form.value(&self.unit_name()));
                Value::from(total.ok_or_else(|| Error::invalid("The amount is too large, or has no unit"))?)
            }
            Input::Choice(_) => match serde_json::from_str::<Value>(text) {
                Ok(typed @ (Value::Bool(_) | Value::Number(_))) => typed,
                _ => Value::from(text),
            },
        }))
    }

    /// What the control holds for the stored value, and its unit if it has one. A secret is never shown.
    pub(super) fn spell(&self, settings: &Value) -> (String, &'static str) {
        let Some(value) = self.value_in(settings) else { return (String::new(), "") };
        let text = plain_text(value);
        match self.input {
            Input::Flag if text.eq_ignore_ascii_case("true") => (TICKED.to_owned(), ""),
            Input::Flag | Input::Secret | Input::SecretLines => (String::new(), ""),
            Input::List => {
                (Vec::<String>::deserialize(value).map_or(text, |items| names::list_text(&items)), "")
            }
            Input::Amount(amount) if !text.is_empty() => match text.parse::<u64>() {
                Ok(total) => {
                    let (count, unit) = amount.in_largest_unit(total);
                    (count.to_string(), unit)
                }
                // A table's property may hold any text.
                Err(_) => (text, amount.usual_unit),
            },
            _ => (text, ""),
        }
    }

    /// Has the form show the setting's stored value at first.
    pub fn preset(&self, form: Form, settings: &Value) -> Form {
        let (text, unit) = self.spell(settings);
        if text.is_empty() { form } else { form.preset(self.name, text).preset(&self.unit_name(), unit) }
    }

    /// The setting's stored value, for people. `None` if it has none.
    pub fn describe(&self, settings: &Value) -> Option<String> {
        let value = self.value_in(settings)?;
        let (text, _) = self.spell(settings);
        Some(match self.input {
            Input::Secret | Input::SecretLines => return None,
            Input::Flag if text == TICKED => "Yes".to_owned(),
            Input::Flag => "No".to_owned(),
            Input::List if value.as_array().is_some_and(Vec::is_empty) => "None".to_owned(),
            Input::Amount(amount) => amount.describe(value.as_u64()?),
            Input::Choice(choices) => match choices.iter().find(|(choice, _)| *choice == text) {
                Some((_, label)) => (*label).to_owned(),
                None => text,
            },
            _ => text,
        })
    }
}
