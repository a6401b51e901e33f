//! Several names in one field: columns with commas between them, and the levels of a full name with dots.
//!
//! Names that hold the separator are written as a JSON list, as in a table's properties.

use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};

use crate::console::form::Form;

pub(super) const COMMA: &str = ", ";
pub(super) const DOT: &str = ".";

pub(super) fn split(text: &str, separator: &str) -> Result<Vec<String>> {
    if text.trim_start().starts_with('[') {
        let malformed =
            |_| Error::invalid(r#"Text that starts with [ must be a JSON list, such as ["a.b", "c"]"#);
        return serde_json::from_str(text).map_err(malformed);
    }
    let names = text.split(separator.trim()).map(str::trim);
    Ok(names.filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

/// Text that isn't blank, and from which [`split`] gives exactly these names.
pub(super) fn join(names: &[String], separator: &str) -> String {
    let plain = names.join(separator);
    let is_exact = !names.is_empty() && split(&plain, separator).is_ok_and(|read| read == names);
    if is_exact { plain } else { serde_json::json!(names).to_string() }
}

pub(super) fn full_name(namespace: &NamespaceName, table: &str) -> String {
    join(&[namespace.levels(), &[table.to_owned()]].concat(), DOT)
}

pub(super) fn namespace_in(form: &Form, field: &str) -> Result<NamespaceName> {
    let levels = split(form.required(field)?, DOT);
    levels.and_then(NamespaceName::try_from).map_err(|error| form.blame(field, error))
}

/// A name of one level is looked for `within` a namespace, if one is given.
pub(super) fn table_in(form: &Form, field: &str, within: Option<&NamespaceName>) -> Result<Identifier> {
    identifier(form.required(field)?, within).map_err(|error| form.blame(field, error))
}

fn identifier(text: &str, within: Option<&NamespaceName>) -> Result<Identifier> {
    let mut levels = split(text, DOT)?;
    let name = levels.pop().unwrap_or_default();
    if !levels.is_empty() {
        return Identifier::new(NamespaceName::try_from(levels)?, name);
    }
    let namespace =
        within.ok_or_else(|| Error::invalid("Give the table's namespace too, as in sales.orders"))?;
    Identifier::new(namespace.clone(), name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_comes_back_from_the_text_that_a_form_shows() {
        let awkward = ["a", "a.b", "a,b", " a", "a ", "[a]", "[\"a\"]", ".", "größe 表"];
        for level in awkward {
            for name in awkward {
                let table =
                    Identifier::new(NamespaceName::from_path(level).unwrap(), name.to_owned()).unwrap();
                assert_eq!(identifier(&full_name(&table.namespace, name), None).unwrap(), table);
                let columns = [level.to_owned(), name.to_owned()];
                assert_eq!(split(&join(&columns, COMMA), COMMA).unwrap(), columns);
            }
        }
        assert_eq!(join(&[], COMMA), "[]");
        let sales = NamespaceName::from_path("sales").unwrap();
        assert_eq!(full_name(&sales, "orders"), "sales.orders");
        assert_eq!(identifier("orders", Some(&sales)).unwrap().to_string(), "sales.orders");
        assert!(identifier("orders", None).is_err() && identifier("[a", Some(&sales)).is_err());
    }
}
