//! Lists with filters above them. The filters are a form that is sent by GET, with the API's names for its fields.

use askama::Template;
use sandur_core::clock::parse_ms;
use sandur_core::error::{Error, Result};
use sandur_core::names::NamespaceName;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::console::address::Url;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::parts::Pager;
use crate::console::screens::names;

/// What the filters let through, a page at a time.
pub(super) struct Found<Items> {
    pub items: Items,
    pub pager: Pager,
}

/// After an error, the page has that and the filters as they were typed.
pub(super) fn filtered_page<Items, Content: Template>(
    title: &str,
    mut form: Form,
    found: Result<Found<Items>>,
    content: impl FnOnce(Form, Option<Found<Items>>) -> Content,
) -> Result<Page> {
    let page = match found {
        Ok(found) => Page::new(title, &content(form, Some(found)))?,
        Err(error) => {
            form.fail(error.clone());
            Page::new(title, &content(form, None))?.failed(error)
        }
    };
    Ok(page.with_asset(assets::HOME_CSS))
}

pub(super) fn has_any(form: &Form, fields: &[&str]) -> bool {
    fields.iter().any(|field| form.optional(field).is_some())
}

pub(super) fn text(form: &Form, field: &str) -> Option<String> {
    form.optional(field).map(str::to_owned)
}

/// Spaces at its ends are part of the name of a table or a view.
pub(super) fn exact_name(form: &Form, field: &str) -> Option<String> {
    let name = form.value(field);
    if name.is_empty() { None } else { Some(name.to_owned()) }
}

/// One of an enum's values, as the API spells it.
pub(super) fn choice<T: DeserializeOwned>(form: &Form, field: &str) -> Result<Option<T>> {
    let Some(chosen) = form.optional(field) else { return Ok(None) };
    let refusal = |_| form.blame(field, Error::invalid("Choose one of the values in the list"));
    serde_json::from_value::<T>(Value::from(chosen)).map(Some).map_err(refusal)
}

/// In UTC. A browser sends it without a zone, and mostly without seconds.
pub(super) fn time_ms(form: &Form, field: &str) -> Result<Option<i64>> {
    let Some(typed) = form.optional(field) else { return Ok(None) };
    let time = parse_ms(&format!("{typed}:00Z")).or_else(|| parse_ms(&format!("{typed}Z")));
    time.map(Some)
        .ok_or_else(|| form.blame(field, Error::invalid("Expected a time such as 2026-01-31T09:00")))
}

pub(super) fn namespace(form: &Form) -> Result<Option<NamespaceName>> {
    names::namespace_in(form, "namespace")
}

/// The address of `list` with a filter for the namespace.
pub(crate) fn filtered_by_namespace(list: &Url, namespace: &NamespaceName) -> Url {
    list.with("namespace", names::namespace_text(namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form_at(url: Url) -> Form {
        let target = url.target();
        Form::new(url, String::new(), target.split_once('?').unwrap().1.as_bytes()).unwrap()
    }

    #[test]
    fn any_namespace_comes_back_from_its_filter_and_times_are_read_as_browsers_send_them() {
        for path in ["a", "a\u{1f}b", "a.b", ".\u{1f}..", "a\\\u{1f}b", "a\\.b", " größe "] {
            let name = NamespaceName::from_path(path).unwrap();
            assert_eq!(namespace(&form_at(filtered_by_namespace(&Url::home(), &name))).unwrap(), Some(name));
        }
        let time = |typed: &str| time_ms(&form_at(Url::home().with("since", typed)), "since");
        assert_eq!(time("2026-01-31T09:00").unwrap(), Some(1_769_850_000_000));
        assert_eq!(time("2026-01-31T09:00:05").unwrap(), Some(1_769_850_005_000));
        assert!(time("yesterday").is_err());
    }
}
