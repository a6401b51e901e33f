//! How many rows, files and bytes a table has, by its metadata alone. `None` is what that doesn't say.

use crate::version::Version;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// Where each bucket of a histogram starts. They are finer around the sizes that writers aim at.
const BUCKET_STARTS: [u64; 12] = [
    0,
    64 * KIB,
    256 * KIB,
    MIB,
    4 * MIB,
    16 * MIB,
    32 * MIB,
    64 * MIB,
    128 * MIB,
    256 * MIB,
    512 * MIB,
    1024 * MIB,
];

/// Of a version's data files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub rows: Option<u64>,
    /// Delete files may remove some of `rows`.
    pub rows_are_upper_bound: bool,
    pub files: Option<u64>,
    pub bytes: Option<u64>,
}

/// What a commit added and removed. A row that it only moved to another file counts as both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub rows_added: Option<u64>,
    pub rows_removed: Option<u64>,
    pub files_added: Option<u64>,
    pub files_removed: Option<u64>,
    pub changed_schema: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct CommitSize {
    pub version: Version,
    pub time_ms: i64,
    /// Of the table after the commit.
    pub size: Size,
    pub effect: Effect,
}

/// A version's data files, counted by their size.
pub struct Histogram {
    pub buckets: Vec<Bucket>,
    sum: Sum,
    pub(crate) has_uncounted_deletes: bool,
}

/// The files of at least `start` bytes that are too small for the next bucket.
pub struct Bucket {
    pub start: u64,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct FileSize {
    pub bytes: u64,
    /// Less those that its deletion vector removes.
    pub rows: Option<u64>,
}

/// Of some files. It is wide enough that no log can overflow it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    files: u64,
    bytes: u128,
    rows: u128,
    files_without_rows: u64,
}

impl Sum {
    pub fn include(&mut self, file: FileSize) {
        self.files += 1;
        self.bytes += u128::from(file.bytes);
        self.rows += u128::from(file.rows.unwrap_or(0));
        self.files_without_rows += u64::from(file.rows.is_none());
    }

    /// For a file that has been included.
    pub fn exclude(&mut self, file: FileSize) {
        self.files -= 1;
        self.bytes -= u128::from(file.bytes);
        self.rows -= u128::from(file.rows.unwrap_or(0));
        self.files_without_rows -= u64::from(file.rows.is_none());
    }

    pub fn size(&self) -> Size {
        let rows = if self.files_without_rows == 0 { self.rows.try_into().ok() } else { None };
        Size { rows, rows_are_upper_bound: false, files: Some(self.files), bytes: self.bytes.try_into().ok() }
    }
}

impl Histogram {
    /// What one takes in the cache.
    pub(crate) const BYTES: usize = 1 << 10;

    pub(crate) fn empty() -> Self {
        let buckets = BUCKET_STARTS.into_iter().map(|start| Bucket { start, files: 0, bytes: 0 }).collect();
        Self { buckets, sum: Sum::default(), has_uncounted_deletes: false }
    }

    pub(crate) fn include(&mut self, file: FileSize) {
        self.sum.include(file);
        if let Some(bucket) = self.buckets.iter_mut().rfind(|bucket| bucket.start <= file.bytes) {
            bucket.files += 1;
            bucket.bytes = bucket.bytes.saturating_add(file.bytes);
        }
    }

    pub fn total(&self) -> Size {
        Size { rows_are_upper_bound: self.has_uncounted_deletes, ..self.sum.size() }
    }
}
