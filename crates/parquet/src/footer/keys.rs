//! The keys and values that a writer left in a footer.

use parquet::file::metadata::FileMetaData;

/// If a key is repeated, its first entry counts.
#[derive(Default)]
pub(crate) struct KeyValues<'a>(pub Vec<(&'a str, Option<&'a str>)>);

impl<'a> KeyValues<'a> {
    pub fn of(file: &'a FileMetaData) -> Self {
        let entries = file.key_value_metadata().into_iter().flatten();
        Self(entries.map(|entry| (entry.key.as_str(), entry.value.as_deref())).collect())
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.0 == key)
    }

    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|entry| entry.0 == key)?.1
    }
}
