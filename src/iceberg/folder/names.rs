//! What the name of a metadata file, and the text of a version hint, say.

use uuid::Uuid;

/// The longer ones first. Gzip has had two spellings.
const SUFFIXES: [&str; 3] = [".gz.metadata.json", ".metadata.json.gz", ".metadata.json"];

/// A file's place in one of the two numberings. Numbers of different numberings don't compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Number {
    /// `v3`, as in a Hadoop table.
    Hadoop(u64),
    /// `00003-…`, as a catalog names its files.
    Catalog(u64),
}

/// A metadata file's name without its suffix; `None` for any other file.
pub(super) fn stem(name: &str) -> Option<&str> {
    let stem = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))?;
    // A Hadoop writer names a file with a bare UUID until it commits.
    (!name.starts_with('.') && Uuid::try_parse(stem).is_err()).then_some(stem)
}

pub(super) fn number(stem: &str) -> Option<Number> {
    match stem.strip_prefix('v') {
        Some(rest) => digits(rest).map(Number::Hadoop),
        None => digits(stem.split('-').next()?).map(Number::Catalog),
    }
}

pub(super) fn digits(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The number or stem in a hint, which editors and shells may have saved as UTF-16. `None` if it is blank.
pub(super) fn hint(saved: &[u8]) -> Option<String> {
    let utf16 = |units: &[u8], read: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&units.as_chunks().0.iter().copied().map(read).collect::<Vec<_>>())
    };
    let text = match saved {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        _ => String::from_utf8_lossy(saved).into_owned(),
    };
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\0' | '"' | '\'');
    let name = text.lines().map(|line| line.trim_matches(is_padding)).find(|line| !line.is_empty())?;
    let name = name.rsplit('/').next()?;
    Some(stem(name).unwrap_or(name).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_numberings_give_a_file_a_number() {
        for (name, expected) in [
            ("v12.metadata.json", Some(Some(Number::Hadoop(12)))),
            ("v1715004930000000000.gz.metadata.json", Some(Some(Number::Hadoop(1_715_004_930_000_000_000)))),
            ("00012-a.metadata.json.gz", Some(Some(Number::Catalog(12)))),
            ("v3.1.metadata.json", Some(None)),
            ("v+3.metadata.json", Some(None)),
            ("12345678-1234-4234-8234-123456789abc.metadata.json", None),
            ("._v1.metadata.json", None),
            ("v1.metadata.json.crc", None),
        ] {
            assert_eq!(stem(name).map(number), expected, "{name}");
        }
    }
}
