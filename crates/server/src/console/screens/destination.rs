//! The namespace that a form puts a table in. The page's address may give one, and the person may type another.

use sandur_core::error::Result;
use sandur_core::names::NamespaceName;

use super::names::namespace_text;
use crate::console::address::Url;
use crate::console::form::Form;
use crate::console::page::Trail;

pub(super) const NAMESPACE_FIELD: &str = "namespace-name";

pub(super) struct Destination {
    pub warehouse: String,
    /// The namespace in the address.
    given: Option<NamespaceName>,
}

impl Destination {
    pub fn new(warehouse: String, here: &Url) -> Result<Self> {
        let path = here.parameter("namespace").filter(|path| !path.is_empty());
        Ok(Self { warehouse, given: path.as_deref().map(NamespaceName::from_path).transpose()? })
    }

    pub fn preset(&self, form: Form) -> Form {
        form.preset_all(NAMESPACE_FIELD, self.given.as_ref().map(namespace_text))
    }

    /// Passes the given namespace on to another page.
    pub fn add_to(&self, url: Url) -> Url {
        match &self.given {
            Some(namespace) => url.with("namespace", namespace.path()),
            None => url,
        }
    }

    pub fn back(&self) -> Url {
        let warehouse = Url::warehouse(&self.warehouse);
        match &self.given {
            Some(namespace) => warehouse.namespace(namespace),
            None => warehouse,
        }
    }

    pub fn trail(&self) -> Trail {
        Trail::of(&self.warehouse, self.given.as_ref())
    }
}

/// As [`Form::optional`]. But what the address gave in `parameter` is exact, and keeps any spaces around it.
pub(super) fn typed_or_given<'a>(form: &'a Form, field: &str, parameter: &str) -> Option<&'a str> {
    let text = form.value(field);
    if !text.is_empty() && form.action.parameter(parameter).as_deref() == Some(text) {
        return Some(text);
    }
    form.optional(field)
}
