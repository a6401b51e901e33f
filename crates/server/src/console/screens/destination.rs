//! The namespace that a form puts a table in. The page's address may give one, and the person may type another.

use sandur_core::error::Result;
use sandur_core::names::NamespaceName;

use crate::console::address::Url;
use crate::console::form::Form;
use crate::console::page::Trail;

/// The field, in which dots separate the levels.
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
        form.preset_all(NAMESPACE_FIELD, self.given.as_ref())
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

    /// `None` if the field is blank.
    pub fn namespace(&self, form: &Form) -> Result<Option<NamespaceName>> {
        let levels = levels_in(form.value(NAMESPACE_FIELD), self.given.as_ref());
        if levels.is_empty() {
            return Ok(None);
        }
        NamespaceName::try_from(levels).map(Some).map_err(|error| form.blame(NAMESPACE_FIELD, error))
    }
}

/// Text that starts with the given namespace keeps that one's levels, which may hold dots themselves.
fn levels_in(text: &str, given: Option<&NamespaceName>) -> Vec<String> {
    let split =
        |text: &str| -> Vec<String> { text.split('.').map(|level| level.trim().to_owned()).collect() };
    if let Some(given) = given
        && let Some(rest) = text.strip_prefix(given.to_string().as_str())
    {
        if rest.trim().is_empty() {
            return given.levels().to_vec();
        }
        if let Some(below) = rest.strip_prefix('.') {
            return [given.levels().to_vec(), split(below)].concat();
        }
    }
    if text.trim().is_empty() { Vec::new() } else { split(text) }
}

/// As [`Form::optional`]. But what the address gave in `parameter` is exact, and keeps any spaces around it.
pub(super) fn typed_or_given<'a>(form: &'a Form, field: &str, parameter: &str) -> Option<&'a str> {
    let text = form.value(field);
    if !text.is_empty() && form.action.parameter(parameter).as_deref() == Some(text) {
        return Some(text);
    }
    form.optional(field)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_separate_the_levels_except_in_the_given_namespace() {
        let given = NamespaceName::from_path("v1.0\u{1f}eu ").unwrap();
        assert_eq!(levels_in("v1.0.eu ", Some(&given)), ["v1.0", "eu "]);
        assert_eq!(levels_in("v1.0.eu .raw", Some(&given)), ["v1.0", "eu ", "raw"]);
        assert_eq!(levels_in(" sales.eu", Some(&given)), ["sales", "eu"]);
        assert!(levels_in(" ", None).is_empty());
    }
}
