//! A place in storage, in one canonical spelling, that can't climb out of its folder.

mod stored;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::path::Path;

use object_store::path::{Path as ObjectPath, PathPart};
use sandur_core::error::{Error, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

const MAX_LOCATION_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    File,
    S3,
    Azure,
    Gcs,
}

/// `scheme://authority/path`, with no slash at either end of the path and no `.` or `..` segment.
///
/// A file's path may have empty segments, as in `data//f`. They are kept on an object store, where they make
/// another key, and dropped on local disk.
///
/// The path is literal, as Iceberg's paths are: `%20` is three characters of a file's name.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    text: String,
    /// Length of `scheme://authority`.
    root_len: usize,
}

impl PartialSchema for Location {
    fn schema() -> RefOr<Schema> {
        let about = "A place in storage: an `s3://`, `abfss://`, `gs://` or `file://` URL.";
        ObjectBuilder::new().schema_type(Type::String).description(Some(about)).into()
    }
}

impl ToSchema for Location {}

impl Location {
    /// Accepts every common spelling: `/x`, `file:/x`, `s3a://`, `wasbs://`, `azure://`, `gcs://` and so on.
    pub fn parse(text: &str) -> Result<Self> {
        let located = |error: Error| error.context(format_args!("Invalid location {}", shown(text)));
        let (root, path) = split_root(text).map_err(located)?;
        let root = Self { root_len: root.len(), text: root };
        if root.scheme() == Scheme::Azure
            && path.split_once('?').is_some_and(|(_, query)| query.contains("sig="))
        {
            return Err(located(Error::invalid("a SAS belongs in the connection's `azure.sas-token`")));
        }
        root.append(path.trim_end_matches('/')).map_err(located)
    }

    /// A folder or file of this machine; a relative path starts at the working directory.
    pub fn from_local_path(path: &Path) -> Result<Self> {
        let resolved = path
            .canonicalize()
            .map_err(|error| Error::invalid(format!("Cannot open {}: {error}", path.display())))?;
        let text =
            resolved.to_str().ok_or_else(|| Error::invalid(format!("{} is not UTF-8", path.display())))?;
        Self::parse(text)
    }

    /// The location of `relative` (one segment or several) below this one.
    pub fn join(&self, relative: &str) -> Result<Self> {
        self.append(relative)
            .map_err(|error| error.context(format_args!("Invalid path {} under {self}", shown(relative))))
    }

    fn append(&self, relative: &str) -> Result<Self> {
        if relative.is_empty() {
            return Ok(self.clone());
        }
        let length = self.text.len() + 1 + relative.len();
        ensure!(length <= MAX_LOCATION_BYTES, "it is longer than {MAX_LOCATION_BYTES} bytes");
        let relative = if is_plain(relative) { relative.into() } else { self.checked(relative)? };
        let mut text = String::with_capacity(length);
        text.extend([self.text.as_str(), "/", &relative]);
        Ok(Self { text, root_len: self.root_len })
    }

    /// `relative` as it is spelled below this location, unless it could leave it.
    fn checked<'a>(&self, relative: &'a str) -> Result<Cow<'a, str>> {
        ensure!(!relative.bytes().any(|byte| byte.is_ascii_control()), "it holds a control character");
        ensure!(
            self.scheme() != Scheme::Azure || !relative.contains('\\'),
            "it holds a backslash, which Azure takes for a slash"
        );
        ensure!(!relative.starts_with('/') && !relative.ends_with('/'), "it has an empty segment");
        let is_decoded = self.is_onelake();
        for segment in relative.split('/') {
            ensure!(!climbs(segment, is_decoded), "it has a `.` or `..` segment");
        }
        Ok(if self.scheme() == Scheme::File { single_slashes(relative) } else { relative.into() })
    }

    pub fn has_empty_segment(&self) -> bool {
        self.key().contains("//")
    }

    /// For a place that a caller chose. Some stores take `a//b` for `a/b`, which may be another table's folder.
    pub fn refuse_empty_segment(&self) -> Result<()> {
        ensure!(
            !self.has_empty_segment(),
            "{self} has an empty segment, which only the path of a file inside a table may have"
        );
        Ok(())
    }

    /// The key, as `object_store` takes it. Its `parse` refuses an empty segment, and its `join` doesn't.
    pub(crate) fn object_path(&self) -> Result<ObjectPath> {
        let mut path = ObjectPath::ROOT;
        for segment in self.key().split('/') {
            path = path.join(PathPart::parse(segment).map_err(|error| Error::invalid(error.to_string()))?);
        }
        Ok(path)
    }

    pub fn as_str(&self) -> &str {
        if self.text == "file://" { "file:///" } else { &self.text }
    }

    /// Whether its store lists each folder by name. Only S3's directory buckets don't.
    pub fn is_listed_in_order(&self) -> bool {
        !self.authority().ends_with("--x-s3")
    }

    pub fn scheme(&self) -> Scheme {
        match self.text.as_bytes().first() {
            Some(b's') => Scheme::S3,
            Some(b'a') => Scheme::Azure,
            Some(b'g') => Scheme::Gcs,
            _ => Scheme::File,
        }
    }

    /// The bucket; on Azure, `container@host`; empty on local disk.
    pub fn authority(&self) -> &str {
        self.text[..self.root_len].split_once("://").map_or("", |(_, authority)| authority)
    }

    /// The account's host on Azure; elsewhere the same as [`Self::authority`].
    pub fn host(&self) -> &str {
        self.authority().rsplit('@').next().unwrap_or("")
    }

    /// The path inside the bucket, with no leading slash.
    pub fn key(&self) -> &str {
        self.text.get(self.root_len + 1..).unwrap_or("")
    }

    /// The bucket, or the root of the local disk.
    pub fn root(&self) -> Self {
        Self { text: self.text[..self.root_len].to_owned(), root_len: self.root_len }
    }

    pub fn name(&self) -> &str {
        self.key().rsplit('/').next().unwrap_or("")
    }

    pub fn parent(&self) -> Option<Self> {
        let cut = self.text.rfind('/').filter(|&cut| cut >= self.root_len)?;
        let length = self.text[..cut].trim_end_matches('/').len().max(self.root_len);
        Some(Self { text: self.text[..length].to_owned(), root_len: self.root_len })
    }

    /// Every folder above this location, nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }

    /// The path from `folder` down to this location: empty for the folder itself, `None` if outside it.
    pub fn relative_to(&self, folder: &Self) -> Option<&str> {
        let rest = self.text.strip_prefix(&folder.text)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// Whether `other` is this folder or lies below it. `/a/b` doesn't contain `/a/bc`.
    pub fn contains(&self, other: &Self) -> bool {
        other.relative_to(self).is_some()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// Whether this is the top of a lakehouse, or of another item, in Microsoft OneLake.
    pub fn is_onelake_item(&self) -> bool {
        self.is_onelake() && !self.key().is_empty() && !self.key().contains('/')
    }

    /// The path on this machine, for a location on local disk.
    pub fn local_path(&self) -> Option<&Path> {
        self.as_str().strip_prefix("file://").map(Path::new)
    }
}

/// Whether `path` has nothing that [`Location::checked`] looks for. Most paths don't, and this is much quicker.
fn is_plain(path: &str) -> bool {
    let bytes = path.as_bytes();
    let is_odd = |byte: u8| byte.is_ascii_control() | (byte == b'%') | (byte == b'\\');
    let is_odd_start = |byte: u8| (byte == b'/') | (byte == b'.');
    let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) else { return false };
    // With no early exit, the compiler looks at many bytes at once.
    let mut is_found = is_odd(first) | is_odd_start(first) | (last == b'/');
    for (&before, &byte) in bytes.iter().zip(&bytes[1..]) {
        is_found |= is_odd(byte) | ((before == b'/') & is_odd_start(byte));
    }
    !is_found
}

/// `path` without its empty segments.
fn single_slashes(path: &str) -> Cow<'_, str> {
    if !path.contains("//") {
        return Cow::Borrowed(path);
    }
    Cow::Owned(path.split('/').filter(|name| !name.is_empty()).collect::<Vec<_>>().join("/"))
}

/// Whether any reader could take `segment` for `.` or `..`: some decode it, and some split on `\`.
/// `is_decoded` says that the store itself decodes it.
fn climbs(segment: &str, is_decoded: bool) -> bool {
    let is_dots = |part: &str| part == "." || part == "..";
    if !segment.contains(['%', '\\']) {
        return is_dots(segment);
    }
    if segment.split('\\').any(is_dots) {
        return true;
    }
    percent_encoding::percent_decode_str(segment).decode_utf8_lossy().split(['/', '\\']).enumerate().any(
        // After `=` a partition value follows, where writers encode slashes and any text is legitimate.
        |(position, part)| is_dots(part) && (is_decoded || position == 0 || !segment.contains('=')),
    )
}

/// Splits a location into its canonical `scheme://authority` and the path after it.
fn split_root(text: &str) -> Result<(String, &str)> {
    if text.starts_with('/') {
        return Ok(("file://".to_owned(), text.trim_start_matches('/')));
    }
    let (scheme, rest) =
        text.split_once(':').ok_or_else(|| Error::invalid("expected an absolute path or a URL"))?;
    let scheme = scheme.to_ascii_lowercase();
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
        None if scheme == "file" && rest.starts_with('/') => ("", rest),
        None => return Err(Error::invalid("expected `://` after the scheme")),
    };
    match scheme.as_str() {
        "file" => {
            ensure!(matches!(authority, "" | "localhost"), "a file URL can't name a host");
            Ok(("file://".to_owned(), path.trim_start_matches('/')))
        }
        "s3" | "s3a" | "s3n" => Ok((format!("s3://{}", plain_name(authority)?), path)),
        "gs" | "gcs" => Ok((format!("gs://{}", plain_name(authority)?), path)),
        "abfs" | "abfss" | "wasb" | "wasbs" | "azure" | "az" => {
            let (container, host, path) = match authority.split_once('@') {
                Some((container, host)) => (container, host, path),
                None => {
                    let (container, path) = path.split_once('/').unwrap_or((path, ""));
                    (container, authority, path)
                }
            };
            ensure!(host.contains('.'), "expected abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH");
            let mut host = plain_name(host)?.to_ascii_lowercase();
            // Each of them, or parsing the result would give yet another location.
            while host.contains(".blob.") {
                host = host.replace(".blob.", ".dfs.");
            }
            Ok((format!("abfss://{}@{host}", plain_name(container)?), path))
        }
        _ => Err(Error::invalid("the scheme must be file, s3, abfss or gs")),
    }
}

fn plain_name(name: &str) -> Result<&str> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
    ensure!(
        plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()),
        "a bucket, container or host is named with letters, digits, `.`, `-` and `_`"
    );
    Ok(name)
}

/// Untrusted text, cut and escaped for an error message, without a password or token that a URL may hold.
fn shown(text: &str) -> String {
    // An Azure connection string starts with `Key=` and goes on with `;`.
    let is_connection_string = text.contains(';') && text.matches(['=', '/', ':']).next() == Some("=");
    let text = text.split_inclusive(if is_connection_string { '=' } else { '?' }).next().unwrap_or(text);
    let secret = text.split_once("://").and_then(|(_, rest)| rest.split_once('@')).map(|(user, _)| user);
    let text = match secret {
        Some(user) if user.contains(':') => text.replacen(user, "***", 1),
        _ => text.to_owned(),
    };
    format!("\"{}\"", text.chars().take(300).collect::<String>().escape_debug())
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Location {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Location {
        Location::parse(text).unwrap()
    }

    #[test]
    fn every_spelling_of_a_place_has_one_canonical_form() {
        let azure = "abfss://c@acct.dfs.core.windows.net/a/b";
        for (spelling, canonical) in [
            ("/a/b/", "file:///a/b"),
            ("file:/a/b", "file:///a/b"),
            ("file://localhost/a/b", "file:///a/b"),
            ("file:///", "file:///"),
            ("S3A://b/k%20x", "s3://b/k%20x"),
            ("s3n://b/", "s3://b"),
            ("gcs://b/k", "gs://b/k"),
            ("wasbs://c@acct.blob.core.windows.net/a/b", azure),
            ("abfs://c@ACCT.dfs.core.windows.net/a/b", azure),
            ("azure://acct.blob.core.windows.net/c/a/b", azure),
        ] {
            assert_eq!(at(spelling).as_str(), canonical);
        }
    }

    #[test]
    fn paths_that_could_leave_their_folder_are_refused() {
        for text in [
            "s3://b/a/../c",
            "s3://b/a/./c",
            "s3://b/a/%2e%2E/c",
            "s3://b/a/.%2e",
            "s3://b/a/x%2F..%2Fy",
            "s3://b/a/..\\c",
            "s3://b/a/p=x\\..\\..\\c",
            "abfss://c@acct.dfs.core.windows.net/a\\b",
            "s3://b//a",
            "s3://b/a//../c",
            "s3://b/a\nc",
            "s3://b*/a",
            "s3:///a",
            "file://host/a",
            "https://b/a",
            "relative/path",
        ] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_empty_segment_makes_another_key_on_an_object_store_only() {
        let file = at("s3://b/t//data//f");
        assert_eq!(file.object_path().unwrap().as_ref(), "t//data//f");
        assert_eq!(file.as_stored(), "s3://b/t/data/f");
        assert_eq!(
            file.ancestors().collect::<Vec<_>>(),
            [at("s3://b/t//data"), at("s3://b/t"), at("s3://b")]
        );
        assert!(at("s3://b/t").contains(&file) && !at("s3://b/t/data").contains(&file));
        assert_eq!(at("/t//data//f"), at("/t/data/f"));
    }

    #[test]
    fn a_plain_path_passes_the_full_check_unchanged() {
        let roots = [at("/t"), at("s3://b"), at("abfss://w@onelake.dfs.fabric.microsoft.com/l")];
        let pieces = ["", "a", ".", "/", "\\", "%2e", "\n", "="];
        for number in 0..pieces.len().pow(5) {
            let path: String =
                (0..5).map(|place| pieces[number / pieces.len().pow(place) % pieces.len()]).collect();
            if is_plain(&path) {
                assert!(
                    roots.iter().all(|root| root.checked(&path).is_ok_and(|same| same == path)),
                    "{path}"
                );
            }
        }
        assert!(is_plain("day=1/part-0.snappy.parquet"));
    }

    #[test]
    fn a_partition_value_may_hold_encoded_dots_and_slashes() {
        assert_eq!(at("s3://b/t").join("p=a%2F..%2Fb/f").unwrap().key(), "t/p=a%2F..%2Fb/f");
    }

    #[test]
    fn a_folder_does_not_contain_a_sibling_that_shares_its_prefix() {
        assert!(at("/a/b").contains(&at("/a/b/c")));
        assert!(at("/").contains(&at("/a")));
        assert!(!at("/a/b").contains(&at("/a/bc")));
        assert!(!at("s3://b").contains(&at("s3://bc/x")));
    }

    #[test]
    fn ancestors_end_at_the_bucket() {
        assert_eq!(at("s3://b/x/y").ancestors().collect::<Vec<_>>(), [at("s3://b/x"), at("s3://b")]);
        assert_eq!(at("/x").ancestors().collect::<Vec<_>>(), [at("/")]);
    }

    #[test]
    fn an_error_does_not_repeat_a_password() {
        for text in ["s3://key:hunter2@bucket/x", "https://acct.blob.core.windows.net/c?sv=1&sig=hunter2"] {
            let error = Location::parse(text).unwrap_err();
            assert!(!error.message().contains("hunter2"), "{error}");
        }
    }
}
