//! A list of fields on a page.

use askama::Template;
use askama::filters::HtmlSafe;

use super::{Field, Input, Section};
use crate::console::form::Form;
use crate::console::icon::Icon;

#[derive(Template)]
#[template(path = "parts/fields.html")]
pub(crate) struct Fields<'a> {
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

    /// An error, or a value other than the default, is never folded away.
    fn is_open(&self) -> bool {
        self.fields.iter().any(|field| {
            let value = self.form.value(field.name);
            let is_default = matches!(field.input, Input::Choice([(first, _), ..]) if *first == value);
            let is_set = !value.is_empty() && !is_default;
            is_set || !self.form.error_at(field.name).is_empty()
        })
    }

    fn hint_of_secret(&self, field: &Field) -> &'static str {
        if self.form.value(field.name).is_empty() {
            return field.hint;
        }
        "Enter it again. A secret is not kept in the form after an error."
    }

    fn units_of(&self, field: &Field) -> Vec<(&'static str, String, bool)> {
        let Input::Amount(amount) = field.input else { return Vec::new() };
        amount.choices(self.form.optional(&field.unit_name()))
    }
}
