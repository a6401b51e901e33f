//! Addresses of pages and of the API's routes, which are right whatever the names in them.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sandur_core::names::{Identifier, NamespaceName};
use url::form_urlencoded;

use super::ROOT;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Goes before the names `.` and `..`, which release 0.1.0 allowed and a browser takes out of a path, however they
/// are escaped. It is a control character, which no name holds.
const DOT_MARK: &str = "%1E";

/// A page. It displays as relative to the layout's `<base>`, which is what knows the path prefix.
pub(crate) type Url = Address<InConsole>;
/// A route of the API, for [`Api`](super::api::Api).
pub(crate) type ApiPath = Address<InApi>;

#[derive(Clone)]
pub(crate) struct InConsole;

#[derive(Clone)]
pub(crate) struct InApi;

#[derive(Clone)]
pub(crate) struct Address<Root> {
    /// Escaped, and without a slash at its start.
    path: String,
    /// Escaped.
    query: String,
    root: PhantomData<Root>,
}

impl<Root> Address<Root> {
    fn new(path: String, query: String) -> Self {
        Self { path, query, root: PhantomData }
    }

    fn below(&self, escaped: &str) -> Self {
        let separator = if self.path.is_empty() { "" } else { "/" };
        Self::new(format!("{}{separator}{escaped}", self.path), String::new())
    }

    /// Adds a fixed part of a route, such as `history`. The query is left behind, here and by all that add to the path.
    pub fn join(&self, fixed: &'static str) -> Self {
        self.below(fixed)
    }

    /// Adds a name or an id, as one segment.
    pub fn name(&self, name: impl Display) -> Self {
        let name = name.to_string();
        let mark = if name == "." || name == ".." { DOT_MARK } else { "" };
        self.below(&format!("{mark}{}", utf8_percent_encode(&name, ESCAPED)))
    }

    pub fn namespace(&self, namespace: &NamespaceName) -> Self {
        self.join("namespaces").name(namespace.path())
    }

    pub fn table(&self, table: &Identifier) -> Self {
        self.namespace(&table.namespace).join("tables").name(&table.name)
    }

    pub fn view(&self, view: &Identifier) -> Self {
        self.namespace(&view.namespace).join("views").name(&view.name)
    }

    /// Sets a parameter of the query.
    pub fn with(&self, key: &str, value: impl Display) -> Self {
        let mut query = form_urlencoded::Serializer::for_suffix(self.without(key).query, 0);
        query.append_pair(key, &value.to_string());
        Self::new(self.path.clone(), query.finish())
    }

    pub fn without(&self, key: &str) -> Self {
        let others = form_urlencoded::parse(self.query.as_bytes()).filter(|(other, _)| other != key);
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        Self::new(self.path.clone(), query)
    }

    /// The path and the query, below the root.
    pub fn target(&self) -> String {
        if self.query.is_empty() { self.path.clone() } else { format!("{}?{}", self.path, self.query) }
    }
}

impl Url {
    pub fn home() -> Self {
        Self::new(String::new(), String::new())
    }

    /// A page at the top, such as `jobs`.
    pub fn at(fixed: &'static str) -> Self {
        Self::home().join(fixed)
    }

    pub fn warehouse(name: &str) -> Self {
        Self::at("warehouses").name(name)
    }

    /// A job's page, which leads back to the page that started it.
    pub fn job(id: impl Display, from: &Self) -> Self {
        Self::at("jobs").name(id).with("from", from.target())
    }

    /// Exactly as the browser spelled it, so that a link to a part of the page loads nothing.
    pub(super) fn of_request(uri: &Uri) -> Self {
        let path = uri.path().strip_prefix(ROOT).unwrap_or_default();
        let path = path.strip_prefix('/').unwrap_or_default();
        Self::new(path.to_owned(), uri.query().unwrap_or_default().to_owned())
    }

    /// Reads a [`Self::target`] that came from outside. `None` unless it leads to somewhere in the console.
    pub fn parse(target: &str) -> Option<Self> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let is_plain = target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\' && byte != b'#');
        let climbs = path.to_ascii_lowercase().replace("%2e", ".").split('/').any(|segment| segment == "..");
        (is_plain && !climbs).then(|| Self::new(path.to_owned(), query.to_owned()))
    }

    pub fn parameter(&self, key: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.query.as_bytes());
        pairs.find(|(other, _)| other == key).map(|(_, value)| value.into_owned())
    }

    /// If this is `other` or a page below it, the length of the path of `other`. Only home lies within home.
    pub fn depth_within(&self, other: &Self) -> Option<usize> {
        let rest = self.path.strip_prefix(&other.path)?;
        (rest.is_empty() || rest.starts_with('/')).then_some(other.path.len())
    }

    /// For the header `Location`, to which the listener adds the path prefix.
    pub(super) fn location(&self) -> String {
        format!("{ROOT}/{}", self.target())
    }
}

impl Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // With `./`, no path can be taken for a scheme or a host.
        write!(f, "./{}", self.target())
    }
}

impl ApiPath {
    /// A collection under `/admin/v1`, such as `clients`.
    pub fn admin(fixed: &'static str) -> Self {
        Self::new("admin/v1".to_owned(), String::new()).join(fixed)
    }

    /// Our own routes for a warehouse.
    pub fn warehouse(name: &str) -> Self {
        Self::admin("warehouses").name(name)
    }

    /// Iceberg's routes for a warehouse.
    pub fn iceberg(warehouse: &str) -> Self {
        Self::new("v1".to_owned(), String::new()).name(warehouse)
    }

    pub(super) fn uri(&self) -> String {
        without_dot_marks(&format!("/{}", self.target())).into_owned()
    }
}

/// The target as the router and the extractors take it. They leave `.` and `..` alone.
pub(super) fn without_dot_marks(target: &str) -> Cow<'_, str> {
    if !target.contains(DOT_MARK) {
        return target.into();
    }
    target.replace(&format!("/{DOT_MARK}."), "/.").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extract::find_segment;

    #[test]
    fn any_name_comes_back_from_the_address_that_a_browser_asks_for() {
        let base = url::Url::parse("https://example.com/console/").unwrap();
        let route = "/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}";
        for name in [
            ".",
            "..",
            "...",
            ".a",
            "%1E..",
            "%2e%2e",
            "a/../b",
            "a\\b",
            "?#&=+ %",
            "größe 表",
            "javascript:",
        ] {
            let table = Identifier::new(NamespaceName::from_path(name).unwrap(), name.to_owned()).unwrap();
            let asked = base.join(&Url::warehouse("default").table(&table).to_string()).unwrap();
            let path = without_dot_marks(asked.path());
            for placeholder in ["{namespace}", "{table}"] {
                assert_eq!(find_segment(route, &path, &[placeholder], false).unwrap().unwrap(), name);
            }
        }
    }

    #[test]
    fn a_target_from_outside_stays_in_the_console() {
        let base = url::Url::parse("https://example.com/console/").unwrap();
        for target in
            ["../v1", "a/%2E./..", "..\\v1", ".\t./v1", "//other.example", "https://other.example", "/v1"]
        {
            let Some(url) = Url::parse(target) else { continue };
            for spelling in [url.to_string(), url.location()] {
                assert!(base.join(&spelling).unwrap().as_str().starts_with(base.as_str()), "{target}");
            }
        }
        let search = Url::warehouse("default").join("search").with("q", "a&b").with("q", "c/..");
        let parsed = Url::parse(&search.target()).unwrap();
        assert_eq!(parsed.target(), "warehouses/default/search?q=c%2F..");
        assert_eq!(parsed.parameter("q").unwrap(), "c/..");
    }
}
