//! The path under which a proxy shows the server. Requests are taken with it or without.

use std::collections::HashSet;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue, Uri, header};
use sandur_core::error::{Result, ensure};

use crate::all_routes;
use crate::console::is_console_path;
use crate::unity::is_unity_path;

/// The first segments of the API's routes.
static API_ROOTS: LazyLock<HashSet<&'static str>> =
    LazyLock::new(|| all_routes().iter().map(|route| first_segment(route.path)).collect());

fn first_segment(target: &str) -> &str {
    target.split(['/', '?']).nth(1).unwrap_or_default()
}

/// Empty, or segments that each start with `/`.
#[derive(Clone, Default)]
pub struct PathPrefix(String);

impl PathPrefix {
    pub fn parse(text: &str) -> Result<Self> {
        let segments: Vec<_> = text.split('/').filter(|segment| !segment.is_empty()).collect();
        let is_plain = |segment: &&str| {
            !segment.starts_with('.')
                && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
        };
        ensure!(
            segments.iter().all(is_plain),
            "expected a path such as /catalog, of letters, digits, `-`, `.`, `_` and `~`"
        );
        if let Some(&first) = segments.first() {
            // Unity's routes are told apart by more than their first segment, so /api can be a prefix.
            let mut paths =
                all_routes().into_iter().map(|route| route.path).filter(|path| !is_unity_path(path));
            ensure!(
                paths.all(|path| path.split('/').nth(1) != Some(first)),
                "the server has routes of its own under /{first}"
            );
        }
        Ok(Self(segments.iter().flat_map(|segment| ["/", segment]).collect()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn remove_from(&self, uri: &mut Uri) {
        if self.0.is_empty() || is_unity_path(uri.path()) {
            return;
        }
        let rest = uri.path_and_query().and_then(|target| target.as_str().strip_prefix(&self.0));
        let Some(rest) = rest.map(|rest| if rest.is_empty() { "/" } else { rest }) else { return };
        // If the prefix itself starts with /console, this may be a page from which the proxy has removed it.
        let root = first_segment(rest);
        if is_console_path(uri.path()) && root != "console" && !API_ROOTS.contains(root) {
            return;
        }
        if rest.starts_with('/')
            && let Ok(shorter) = rest.parse::<Uri>()
        {
            *uri = shorter;
        }
    }

    /// Every other URL in our answers is relative to the catalog's, or to the console's.
    pub(super) fn add_to_location(&self, headers: &mut HeaderMap) {
        if let Some(location) = headers.get_mut(header::LOCATION)
            && let Ok(longer) = HeaderValue::from_bytes(&[self.0.as_bytes(), location.as_bytes()].concat())
        {
            *location = longer;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under the prefix /console, such a page would be taken for a route of the API.
    #[test]
    fn no_page_of_the_console_starts_as_a_route_does() {
        for route in crate::console_routes() {
            let (_, below) = route.split_once(" /console").unwrap();
            let root = first_segment(below);
            assert!(root != "console" && !API_ROOTS.contains(root), "{route}");
        }
    }
}
