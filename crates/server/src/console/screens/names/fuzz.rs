//! A fuzz target: the text of a field, read as a list, as a namespace and as a table.

use sandur_core::error::Result;
use sandur_core::fuzz::{text, tolerated};
use sandur_core::names::NamespaceName;

use super::{full_name, list_text, namespace_text, parse_list, parse_namespace, parse_table};

/// The input counts as refused if it names no table.
pub fn typed_names(input: &[u8]) -> Result<()> {
    let typed = text(input)?;
    if let Some(items) = tolerated(parse_list(typed)) {
        assert_eq!(tolerated(parse_list(&list_text(&items))), Some(items));
    }
    if let Some(namespace) = tolerated(parse_namespace(typed)).flatten() {
        assert_eq!(tolerated(parse_namespace(&namespace_text(&namespace))).flatten(), Some(namespace));
    }
    let table = parse_table(typed, Some(&NamespaceName::from_path("within")?))?;
    assert_eq!(tolerated(parse_table(&full_name(&table.namespace, &table.name), None)), Some(table));
    Ok(())
}
