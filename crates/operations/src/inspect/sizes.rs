//! A table's rows, files and bytes: now, by the size of its files, and over time.

use sandur_core::clock::format_ms;
use sandur_core::error::{Result, ensure};
use sandur_core::names::Identifier;
use sandur_state::access::Call;
use sandur_table::{CommitSize, Effect, Size};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Inspector, in_time};

const DEFAULT_POINTS: usize = 200;
const MAX_POINTS: usize = 1000;
/// How far back the growth of a table goes.
const MAX_COMMITS: usize = 10_000;

/// Of a version's data files. What the table's metadata doesn't say is null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct TableSize {
    pub rows: Option<u64>,
    /// Delete files may remove some of `rows`.
    pub rows_are_upper_bound: bool,
    pub files: Option<u64>,
    pub bytes: Option<u64>,
}

/// A row that a commit only moved to another file counts as removed and added. What isn't known is null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CommitEffect {
    pub rows_added: Option<u64>,
    pub rows_removed: Option<u64>,
    pub files_added: Option<u64>,
    pub files_removed: Option<u64>,
    pub changed_schema: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct FileSizes {
    pub version: Option<String>,
    pub size: TableSize,
    /// Always the same ones, smallest first.
    pub buckets: Vec<FileSizeBucket>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct FileSizeBucket {
    pub min_bytes: u64,
    /// Each file is smaller than this. Null in the last bucket.
    pub below_bytes: Option<u64>,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Growth {
    /// How many commits the points were picked from.
    pub commits: usize,
    /// Oldest first.
    pub points: Vec<GrowthPoint>,
}

#[derive(Serialize, ToSchema)]
pub struct GrowthPoint {
    pub version: String,
    pub time: String,
    /// `time`, in milliseconds since 1970.
    #[serde(skip)]
    pub time_ms: i64,
    pub size: TableSize,
}

impl From<Size> for TableSize {
    fn from(Size { rows, rows_are_upper_bound, files, bytes }: Size) -> Self {
        Self { rows, rows_are_upper_bound, files, bytes }
    }
}

impl From<Effect> for CommitEffect {
    fn from(Effect { rows_added, rows_removed, files_added, files_removed, changed_schema }: Effect) -> Self {
        Self { rows_added, rows_removed, files_added, files_removed, changed_schema }
    }
}

impl From<CommitSize> for GrowthPoint {
    fn from(CommitSize { version, time_ms, size, .. }: CommitSize) -> Self {
        Self { version: version.to_string(), time: format_ms(time_ms), time_ms, size: size.into() }
    }
}

impl Inspector {
    /// Of the newest version.
    #[sandur_core::boxed]
    pub async fn file_sizes(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
    ) -> Result<FileSizes> {
        let entry = self.entry(call, warehouse, identifier).await?;
        let table = self.catalog.newest_of_table(call, entry).await?;
        let histogram = in_time("Listing the table's files", table.histogram()).await?;
        let mut buckets = Vec::new();
        for (at, bucket) in histogram.buckets.iter().enumerate() {
            buckets.push(FileSizeBucket {
                min_bytes: bucket.start,
                below_bytes: histogram.buckets.get(at + 1).map(|next| next.start),
                files: bucket.files,
                bytes: bucket.bytes,
            });
        }
        let version = table.newest().map(|version| version.to_string());
        Ok(FileSizes { version, size: histogram.total().into(), buckets })
    }

    /// The table's size after at most `points` of its commits.
    #[sandur_core::boxed]
    pub async fn growth(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        points: Option<usize>,
    ) -> Result<Growth> {
        let (_, table) = self.open(call, warehouse, identifier).await?;
        let points = points.unwrap_or(DEFAULT_POINTS);
        ensure!((2..=MAX_POINTS).contains(&points), "`points` is from 2 to {MAX_POINTS}");
        let commits = match table.newest() {
            Some(newest) => {
                in_time("Reading the table's commits", table.commit_sizes(newest, MAX_COMMITS)).await?
            }
            None => Vec::new(),
        };
        let picked = evenly(commits.len(), points).into_iter().map(|at| GrowthPoint::from(commits[at]));
        Ok(Growth { commits: commits.len(), points: picked.collect() })
    }
}

/// At most `wanted` of the positions below `count`, with the first and the last. `wanted` is at least 2.
fn evenly(count: usize, wanted: usize) -> Vec<usize> {
    if count <= wanted {
        return (0..count).collect();
    }
    (0..wanted).map(|point| point * (count - 1) / (wanted - 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_are_distinct_and_include_both_ends() {
        assert!(evenly(0, 2).is_empty());
        for (count, wanted) in [(1, 2), (2, 2), (3, 2), (201, 200), (10_000, 200), (10_000, 1000)] {
            let picked = evenly(count, wanted);
            assert_eq!(picked.len(), count.min(wanted));
            assert_eq!((picked[0], picked[picked.len() - 1]), (0, count - 1));
            assert!(picked.is_sorted_by(|a, b| a < b));
        }
    }
}
