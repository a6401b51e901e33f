//! A Delta table's translation as the metadata of a managed table.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use sandur_convert::rules::to_delta::PARTITION_IDS;
use sandur_core::clock::{DAY_MS, SECOND_MS, now_ms};
use sandur_core::error::{Error, Result};
use sandur_delta::table::{Definition, TOMBSTONE_RETENTION};
use sandur_iceberg::manifest::ReadBudget;
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::name_mapping::NAME_MAPPING_PROPERTY;
use sandur_iceberg::scan::{FileWalk, PathResolver, TableReader, Unreadable};
use sandur_iceberg::snapshot::MAIN_BRANCH;
use sandur_storage::{Location, Store};

use super::Adoption;
use crate::areas::PATH_PROPERTIES;
use crate::convert::Translation;
use crate::folders::file_hash;
use crate::metadata::Metadata;

/// The table property with the time of the adoption, in milliseconds since 1970.
const ADOPTED_AT: &str = "sandur.adopted-at-ms";
/// The table property with a managed table's own default for a vacuum's `retention-seconds`.
pub const RETENTION_SECONDS: &str = "sandur.retention-seconds";
/// How long the tags of Delta versions outlast the adoption. It is how long Delta keeps its log by default.
const TAG_LIFETIME_MS: i64 = 30 * DAY_MS;
const GC_ENABLED: &str = "gc.enabled";
/// What a translation sets because its table is a Delta table.
const TRANSLATION_PROPERTIES: [&str; 6] = [
    "commit.manifest-merge.enabled",
    "delta-version",
    GC_ENABLED,
    "write.delete.mode",
    "write.merge.mode",
    "write.update.mode",
];

impl Adoption<'_> {
    /// Its snapshots still name the generated files. `store` reaches those and the table's own.
    pub(super) async fn managed_metadata(
        &self,
        translation: &Translation,
        store: &Store,
    ) -> Result<TableMetadata> {
        let mut table = TableMetadata::clone(&translation.table);
        let whole = whole_snapshots(translation, store).await?;
        table.snapshots.retain(|snapshot| whole.contains(&snapshot.snapshot_id));
        table.snapshot_log.retain(|entry| whole.contains(&entry.snapshot_id));
        table.refs.retain(|_, reference| whole.contains(&reference.snapshot_id));
        table.last_updated_ms = table.last_updated_ms.max(now_ms());
        let until_ms = table.last_updated_ms + TAG_LIFETIME_MS;
        for (_, tag) in table.refs.iter_mut().filter(|(name, _)| *name != MAIN_BRANCH) {
            // A tag's age counts from its snapshot's time.
            let made_ms = translation.table.snapshot(tag.snapshot_id).map_or(0, |it| it.timestamp_ms);
            tag.max_ref_age_ms = Some(until_ms.saturating_sub(made_ms));
        }
        let definition = self.head.definition();
        table.last_column_id = table.last_column_id.max(definition.metadata.max_column_id().unwrap_or(0));
        set_properties(&mut table, definition)?;
        Ok(table)
    }
}

/// `None` for a table that was not adopted.
pub fn adopted_ms(table: &TableMetadata) -> Option<i64> {
    table.properties.get(ADOPTED_AT)?.parse().ok()
}

/// Keeps each name of an adopted table's name mapping with its column through a change of schema.
///
/// Engines move a reused name to the new column, which would then get the old one's values from the Delta files.
pub(crate) fn keep_mapped_names(before: &Metadata, after: &mut Metadata) -> Result<()> {
    let (Some(before), Metadata::Table(after)) = (before.as_table(), after) else { return Ok(()) };
    if adopted_ms(before).is_none() || before.current_schema_id == after.current_schema_id {
        return Ok(());
    }
    let Some(mut mapping) = before.name_mapping()? else { return Ok(()) };
    mapping.extend(after.name_mapping()?.unwrap_or_default());
    Arc::make_mut(after).properties.insert(NAME_MAPPING_PROPERTY.to_owned(), mapping.to_json()?);
    Ok(())
}

fn set_properties(table: &mut TableMetadata, definition: &Definition) -> Result<()> {
    let schema = table.current_schema()?;
    let id_of = |name: &String| {
        let column = schema.fields.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        column.map(|column| column.id.to_string())
    };
    let partition_ids: Option<Vec<_>> = definition.metadata.partition_columns.iter().map(id_of).collect();

    // A writable table shows the Delta table's own properties, which must not configure the managed one.
    let is_kept = |key: &str| {
        let is_reserved = key.starts_with("delta.") || key.starts_with("sandur.");
        !is_reserved && !TRANSLATION_PROPERTIES.contains(&key) && !PATH_PROPERTIES.contains(&key)
    };
    table.properties.retain(|key, _| is_kept(key));
    table.properties.insert(ADOPTED_AT.to_owned(), now_ms().to_string());
    if let Some(ids) = partition_ids.filter(|ids| !ids.is_empty()) {
        table.properties.insert(PARTITION_IDS.to_owned(), ids.join(","));
    }
    if let Some(retention_ms) = definition.duration_ms(TOMBSTONE_RETENTION) {
        table.properties.insert(RETENTION_SECONDS.to_owned(), (retention_ms / SECOND_MS).to_string());
    }
    // Its owner has said whether other tables use its files.
    if definition.metadata.property(GC_ENABLED).is_some() && !definition.property_is(GC_ENABLED, "true") {
        table.properties.insert(GC_ENABLED.to_owned(), "false".to_owned());
    }
    Ok(())
}

/// The snapshots after the last one of which a Delta `VACUUM` has taken a file. A tag on such a one would stop every
/// vacuum of the managed table.
async fn whole_snapshots(translation: &Translation, store: &Store) -> Result<HashSet<i64>> {
    let mut present = HashSet::new();
    for folder in [&translation.entry.area.folder, &translation.generated.folder] {
        let mut files = store.list(folder);
        while let Some(file) = files.try_next().await? {
            present.insert(file_hash(&file.location));
        }
    }
    let require = |file: &Location| {
        if present.contains(&file_hash(file)) {
            return Ok(());
        }
        let message = format!(
            "The table needs {file}, which isn't in its folder. Restore it or, if it is a generated file, convert the \
             table's namespace again"
        );
        Err(Error::refused("file-missing", message))
    };
    let table = &translation.table;
    let reader = TableReader::new(table.clone(), PathResolver::new(store.clone()), ReadBudget::default());
    let mut walk = FileWalk::default();
    let mut whole = HashSet::new();
    for snapshot in table.snapshots.iter().rev() {
        match walk.visit(&reader, vec![snapshot.clone()], Unreadable::Fails, &require).await {
            Ok(()) => whole.insert(snapshot.snapshot_id),
            Err(error) if error.is_transient() || whole.is_empty() => return Err(error),
            Err(_) => break,
        };
    }
    Ok(whole)
}
