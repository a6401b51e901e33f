//! Several names in one field: the levels of a full name with dots between them, or a list with commas.
//!
//! Spaces around a name don't count. A backslash makes the symbol or the space after it part of the name.

#[cfg(feature = "testing")]
pub mod fuzz;

use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};

use crate::console::form::Form;

/// A blank field sets nothing, so a list without items needs a spelling.
const EMPTY_LIST: &str = "[]";

/// Blank text has no names.
fn split(text: &str, separator: char) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if text.trim().is_empty() {
        return Ok(names);
    }
    let mut name = String::new();
    // They count only if more of the name follows.
    let mut spaces = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character == separator {
            names.push(std::mem::take(&mut name));
            spaces.clear();
        } else if !character.is_whitespace() {
            name.push_str(&std::mem::take(&mut spaces));
            name.push(if character == '\\' { escaped(characters.next())? } else { character });
        } else if !name.is_empty() {
            spaces.push(character);
        }
    }
    names.push(name);
    Ok(names)
}

/// Whoever types `a\b` doesn't mean `ab`.
fn escaped(character: Option<char>) -> Result<char> {
    character
        .filter(|character| !character.is_alphanumeric())
        .ok_or_else(|| Error::invalid(r"Write a backslash that is part of a name as \\"))
}

fn escape(name: &str, separator: char) -> String {
    let mut text = String::new();
    for (position, character) in name.char_indices() {
        let is_at_an_end = position == 0 || position + character.len_utf8() == name.len();
        if character == separator || character == '\\' || (is_at_an_end && character.is_whitespace()) {
            text.push('\\');
        }
        text.push(character);
    }
    text
}

pub(super) fn list_text(items: &[String]) -> String {
    let text = items.iter().map(|item| escape(item, ',')).collect::<Vec<_>>().join(", ");
    match text.as_str() {
        "" => EMPTY_LIST.to_owned(),
        EMPTY_LIST => format!("\\{EMPTY_LIST}"),
        _ => text,
    }
}

pub(super) fn parse_list(text: &str) -> Result<Vec<String>> {
    if text.trim() == EMPTY_LIST {
        return Ok(Vec::new());
    }
    Ok(split(text, ',')?.into_iter().filter(|item| !item.is_empty()).collect())
}

pub(super) fn namespace_text(namespace: &NamespaceName) -> String {
    namespace.levels().iter().map(|level| escape(level, '.')).collect::<Vec<_>>().join(".")
}

pub(super) fn full_name(namespace: &NamespaceName, table: &str) -> String {
    format!("{}.{}", namespace_text(namespace), escape(table, '.'))
}

/// `None` if the field is blank.
pub(super) fn namespace_in(form: &Form, field: &str) -> Result<Option<NamespaceName>> {
    parse_namespace(form.value(field)).map_err(|error| form.blame(field, error))
}

/// A name of one level is looked for `within` a namespace, if one is given.
pub(super) fn table_in(form: &Form, field: &str, within: Option<&NamespaceName>) -> Result<Identifier> {
    form.required(field)?;
    parse_table(form.value(field), within).map_err(|error| form.blame(field, error))
}

fn parse_namespace(text: &str) -> Result<Option<NamespaceName>> {
    let levels = split(text, '.')?;
    if levels.is_empty() { Ok(None) } else { NamespaceName::try_from(levels).map(Some) }
}

fn parse_table(text: &str, within: Option<&NamespaceName>) -> Result<Identifier> {
    let mut levels = split(text, '.')?;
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
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const ALPHABET: [char; 10] = ['a', '1', '表', '.', ',', '\\', ' ', '\u{a0}', '[', ']'];

    fn any_name(rng: &mut StdRng) -> String {
        let length: usize = rng.random_range(1..6);
        (0..length).map(|_| ALPHABET[rng.random_range(0..ALPHABET.len())]).collect()
    }

    #[test]
    fn any_name_comes_back_from_the_text_that_a_form_shows() {
        for seed in 0..5000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let count: usize = rng.random_range(1..4);
            let levels: Vec<String> = (0..count).map(|_| any_name(&mut rng)).collect();
            assert_eq!(parse_list(&list_text(&levels)).unwrap(), levels, "seed {seed}");
            let namespace = NamespaceName::try_from(levels).unwrap();
            let read = parse_namespace(&namespace_text(&namespace)).unwrap();
            assert_eq!(read.as_ref(), Some(&namespace), "seed {seed}");
            let table = Identifier::new(namespace, any_name(&mut rng)).unwrap();
            let read = parse_table(&full_name(&table.namespace, &table.name), None).unwrap();
            assert_eq!(read, table, "seed {seed}");
        }
        for items in [Vec::new(), vec![EMPTY_LIST.to_owned()]] {
            assert_eq!(parse_list(&list_text(&items)).unwrap(), items);
        }
    }

    #[test]
    fn typed_text_loses_only_the_spaces_around_its_names() {
        assert_eq!(split(r" sales . v1\.2 .new  york\  ", '.').unwrap(), ["sales", "v1.2", "new  york "]);
        assert_eq!(parse_list("address.city, b,").unwrap(), ["address.city", "b"]);
        assert_eq!(parse_namespace(" ").unwrap(), None);
        let sales = NamespaceName::from_path("sales").unwrap();
        assert_eq!(parse_table("orders", Some(&sales)).unwrap().to_string(), "sales.orders");
        assert!(parse_table("orders", None).is_err());
        for refused in ["a..b", "a.", r"a\", r"a\b"] {
            assert!(parse_namespace(refused).is_err(), "{refused}");
        }
    }
}
