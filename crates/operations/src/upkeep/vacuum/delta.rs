//! The steps of a Delta table's vacuum, which commits nothing.

use sandur_catalog::inventory::{DeletionScope, DeltaVersions};
use sandur_catalog::shortcuts::Format;
use sandur_catalog::{DeltaBase, DeltaCommitter};
use sandur_core::error::{Error, Result};
use sandur_delta::table::{Definition, TOMBSTONE_RETENTION};

use super::options::DEFAULT_RETENTION_MS;
use super::reserved::ReservedPaths;
use super::{Run, TableFiles, refuse_if_gc_disabled};

pub(super) async fn mark_files(run: &Run, scope: &DeletionScope) -> Result<TableFiles> {
    let definition = newest_version(run).await?.head.definition().clone();
    let own_retention_ms = own_retention_ms(&definition)?;
    if definition.metadata.property(TOMBSTONE_RETENTION).is_some() {
        run.options.check_at_least(own_retention_ms, &format!("the table's {TOMBSTONE_RETENTION}"))?;
    }
    let partition_names = definition.metadata.partition_columns.clone();
    let reserved = ReservedPaths { format: Format::Delta, owns_change_data: true, partition_names };
    let mut files = TableFiles::list(run, scope, &reserved, own_retention_ms).await?;
    // A checkpoint forgets removals after the table's own retention, but the commits before it may not have.
    let is_longer = files.retention.retired_ms > own_retention_ms;
    let since_ms = if is_longer { files.cutoffs.retired_ms } else { i64::MAX };
    mark_newest_version(run, &mut files, since_ms).await?;
    if run.wait_for_other_jobs(scope).await? {
        mark_newest_version(run, &mut files, since_ms).await?;
    }
    Ok(files)
}

/// Refuses a table with a feature that we don't know, since that may name files in a way that we don't see.
async fn newest_version(run: &Run) -> Result<DeltaBase> {
    let base = DeltaCommitter::new(run.target.clone()).load().await?;
    base.head.definition().check_writable()?;
    refuse_if_gc_disabled(base.head.definition().metadata.property("gc.enabled"))?;
    Ok(base)
}

fn own_retention_ms(definition: &Definition) -> Result<i64> {
    let Some(value) = definition.metadata.property(TOMBSTONE_RETENTION) else {
        return Ok(DEFAULT_RETENTION_MS);
    };
    definition.duration_ms(TOMBSTONE_RETENTION).ok_or_else(|| {
        let message = format!(
            "The table property {TOMBSTONE_RETENTION} is {value:.40}. Set it to something like `interval 7 days`"
        );
        Error::refused("invalid-retention", message)
    })
}

async fn mark_newest_version(run: &Run, files: &mut TableFiles, since_ms: i64) -> Result<()> {
    let versions = DeltaVersions::up_to(newest_version(run).await?).await?;
    files.inventory.mark_delta_table(&versions, files.cutoffs.retired_ms, since_ms).await?;
    let served = run.scope().await?.served_versions;
    files.inventory.keep_served_versions(&versions, &served).await
}
