//! An Iceberg table's definition and sizes. All but the histogram come from its metadata file.

use std::sync::Arc;

use futures::TryStreamExt;
use sandur_core::error::Result;
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::partition::Transform;
use sandur_iceberg::scan::TableReader;
use sandur_iceberg::snapshot::Snapshot;

use super::files::stream_tasks;
use crate::outline::{Column, Outline};
use crate::size::{CommitSize, Effect, FileSize, Histogram, Size};

pub(super) fn outline(table: &TableMetadata) -> Result<Outline> {
    let schema = table.current_schema()?;
    let mut partitioning = Vec::new();
    for field in &table.default_spec()?.fields {
        let column = schema.name_of(field.source_id).unwrap_or_else(|| field.name.clone());
        partitioning.push(match &field.transform {
            Transform::Void => continue,
            Transform::Identity => column,
            Transform::Bucket(buckets) => format!("bucket({buckets},{column})"),
            Transform::Truncate(width) => format!("truncate({width},{column})"),
            other => format!("{other}({column})"),
        });
    }
    Ok(Outline {
        time_ms: table.current_snapshot().map(|snapshot| snapshot.timestamp_ms),
        format_version: Some(table.format_version),
        columns: Column::list(&schema.fields),
        partitioning,
        properties: table.properties.clone().into_iter().collect(),
    })
}

fn stated(snapshot: &Snapshot, key: &str) -> Option<u64> {
    snapshot.summary.get(key)?.parse().ok()
}

/// As the snapshot's summary states it.
pub(super) fn size_at(table: &TableMetadata, snapshot: &Snapshot) -> Size {
    Size {
        rows: stated(snapshot, "total-records"),
        rows_are_upper_bound: table.format_version > 1 && stated(snapshot, "total-delete-files") != Some(0),
        files: stated(snapshot, "total-data-files"),
        bytes: stated(snapshot, "total-files-size"),
    }
}

/// `earlier` is the snapshot that it followed, unless that has expired.
pub(super) fn commit_size(
    table: &TableMetadata,
    snapshot: &Snapshot,
    earlier: Option<&Snapshot>,
) -> CommitSize {
    let changed_schema = match earlier {
        Some(earlier) => earlier.schema_id.zip(snapshot.schema_id).map(|(old, new)| old != new),
        None => snapshot.predecessor_id().is_none().then_some(false),
    };
    let mut effect = Effect { changed_schema, ..Effect::default() };
    // A rollback's summary counts from the snapshot that it went back to, and not from the one that it followed.
    if snapshot.predecessor_id() == snapshot.parent_snapshot_id {
        [effect.files_added, effect.files_removed] = added_and_removed(
            snapshot,
            earlier,
            ["added-data-files", "deleted-data-files", "total-data-files"],
        );
        [effect.rows_added, effect.rows_removed] =
            added_and_removed(snapshot, earlier, ["added-records", "deleted-records", "total-records"]);
    }
    // Only reading delete files shows how many live rows they remove, or had removed from a file that is now gone.
    let adds_deletes = stated(snapshot, "added-delete-files").is_some_and(|files| files > 0);
    let had_deletes = size_at(table, earlier.unwrap_or(snapshot)).rows_are_upper_bound;
    if adds_deletes || (had_deletes && effect.rows_removed != Some(0)) {
        effect.rows_removed = None;
    }
    let size = size_at(table, snapshot);
    CommitSize { version: snapshot.snapshot_id, time_ms: snapshot.timestamp_ms, size, effect }
}

/// Writers leave out a count of 0, but some leave out all. A total that stayed the same tells the two apart.
fn added_and_removed(
    snapshot: &Snapshot,
    earlier: Option<&Snapshot>,
    [added, removed, total]: [&str; 3],
) -> [Option<u64>; 2] {
    let counts = [stated(snapshot, added), stated(snapshot, removed)];
    let before = earlier.map_or(Some(0), |earlier| stated(earlier, total));
    let is_unchanged = before.is_some() && before == stated(snapshot, total);
    if counts == [None, None] && !is_unchanged {
        return counts;
    }
    counts.map(|count| Some(count.unwrap_or(0)))
}

/// Also gives its size in memory.
pub(super) async fn histogram(reader: TableReader, snapshot: &Snapshot) -> Result<(Arc<Histogram>, usize)> {
    let mut histogram = Histogram::empty();
    let mut tasks = stream_tasks(&reader, snapshot).await?;
    while let Some(task) = tasks.try_next().await? {
        let data = task.data.file();
        let mut rows = data.record_count;
        for delete in &task.deletes {
            if delete.file().is_deletion_vector() {
                rows = rows.saturating_sub(delete.file().record_count);
            } else {
                histogram.has_uncounted_deletes = true;
            }
        }
        let bytes = data.file_size_in_bytes.max(0).unsigned_abs();
        histogram.include(FileSize { bytes, rows: rows.try_into().ok() });
    }
    Ok((Arc::new(histogram), Histogram::BYTES))
}
