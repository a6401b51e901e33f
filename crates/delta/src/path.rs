//! Resolves the paths in a log.

use percent_encoding::percent_decode_str;
use sandur_core::error::{Error, Result};
use sandur_storage::Location;

/// The location of `uri`, which is absolute or relative to `folder`, and is decoded exactly once.
pub fn resolve(folder: &Location, uri: &str) -> Result<Location> {
    let located = match percent_decode_str(uri).decode_utf8() {
        Ok(path) if is_absolute(uri) => Location::parse(&path),
        Ok(path) if path.is_empty() => Err(Error::invalid("A path is empty")),
        Ok(path) => folder.join(path.trim_start_matches("./")),
        Err(_) => Err(Error::invalid(format!("The path {uri:?} is not UTF-8 once it is decoded"))),
    };
    located.map_err(|cause| {
        let message = format!(
            "{cause}. Every file that the log names must lie in the table's folder or its `extra-roots`"
        );
        Error::refused("path-outside-table", message)
    })
}

fn is_absolute(uri: &str) -> bool {
    let first_segment = uri.split('/').next().unwrap_or("");
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    uri.starts_with('/')
        || first_segment.strip_suffix(':').is_some_and(|scheme| scheme.chars().all(in_scheme))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(uri: &str) -> Result<String> {
        resolve(&Location::parse("s3://b/t").unwrap(), uri).map(|at| at.to_string())
    }

    #[test]
    fn a_path_is_decoded_once_and_keeps_its_plus() {
        assert_eq!(resolved("p=a+b%20c%2520/f").unwrap(), "s3://b/t/p=a+b c%20/f");
        assert_eq!(resolved("p=12:/f").unwrap(), "s3://b/t/p=12:/f");
        assert_eq!(resolved("s3a://c/x%20y").unwrap(), "s3://c/x y");
        assert_eq!(resolved("file:/x/f").unwrap(), "file:///x/f");
    }

    #[test]
    fn web_addresses_and_paths_that_climb_are_refused() {
        for uri in ["https://example.com/f", "../u/f", "%2E%2E/u/f", ""] {
            assert_eq!(resolved(uri).unwrap_err().code(), Some("path-outside-table"), "{uri}");
        }
    }
}
