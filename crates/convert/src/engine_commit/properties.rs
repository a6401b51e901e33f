//! The properties that engines see on a writable Delta table, and those that they may set.

use indexmap::IndexMap;
use sandur_core::error::{Error, Result, ensure};
use sandur_delta::table::{Definition, TOMBSTONE_RETENTION, TRANSACTION_RETENTION};
use sandur_delta::{Metadata, Protocol};
use sandur_iceberg::name_mapping::NAME_MAPPING_PROPERTY;
use sandur_iceberg::properties::MERGE_APPENDS;
use sandur_storage::Location;

use super::ENGINE_FOLDER;
use crate::from_delta::WRITE_PATHS;
use crate::rules::reconfigures_reader;

pub(super) type Properties = IndexMap<String, String>;

/// `delta` makes a new table a Delta table.
pub const FORMAT_PROPERTY: &str = "sandur.format";
pub(super) const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
pub(super) const COLUMN_MAPPING: &str = "delta.columnMapping.mode";
pub(super) const ROW_TRACKING: &str = "delta.enableRowTracking";
pub(super) const TYPE_WIDENING: &str = "delta.enableTypeWidening";
pub(super) const VECTORS: &str = "delta.enableDeletionVectors";

/// Setting one of these to true asks for its table feature.
const SWITCHES: [(&str, &str); 4] = [
    ("delta.appendOnly", "appendOnly"),
    (CHANGE_FEED, "changeDataFeed"),
    (TYPE_WIDENING, "typeWidening"),
    (VECTORS, "deletionVectors"),
];
const DURATIONS: [&str; 3] = [TOMBSTONE_RETENTION, "delta.logRetentionDuration", TRANSACTION_RETENTION];
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
/// Merging would rewrite all of a large table's manifests in every commit, only for us to discard them.
const MERGE_MANIFESTS: &str = "commit.manifest-merge.enabled";
const DELETE_MODE: &str = "write.delete.mode";
const MODES: [&str; 3] = [DELETE_MODE, "write.update.mode", "write.merge.mode"];
const COPY_ON_WRITE: &str = "copy-on-write";
/// A conversion derives these from the schema, and engines adjust them along with it.
const COLUMN_METRICS_PREFIX: &str = "write.metadata.metrics.column.";
/// Those that Sandur decides, or that a Delta table would ignore.
const NOT_SETTABLE: [&str; 7] = [
    "delta-version",
    "gc.enabled",
    FORMAT_PROPERTY,
    MERGE_APPENDS,
    MERGE_MANIFESTS,
    WRITE_PATHS[0],
    WRITE_PATHS[1],
];

pub fn asks_for_delta(properties: &Properties) -> Result<bool> {
    match properties.get(FORMAT_PROPERTY).map(String::as_str) {
        None | Some("iceberg") => Ok(false),
        Some("delta") => Ok(true),
        Some(other) => {
            Err(Error::invalid(format!("`{FORMAT_PROPERTY}` must be delta or iceberg, not {other:.40}")))
        }
    }
}

/// Those that every writable Delta table in `folder` has, even while it is staged.
pub fn fixed_properties(folder: &Location) -> Result<Properties> {
    let engine_folder = folder.join(ENGINE_FOLDER)?;
    let paths = WRITE_PATHS.map(|key| (key, engine_folder.as_str()));
    let fixed = paths.into_iter().chain([(FORMAT_PROPERTY, "delta"), (MERGE_MANIFESTS, "false")]);
    Ok(fixed.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// `shown` has the properties of the table's read-only form.
pub(crate) fn show_as_writable(
    shown: &mut Properties,
    table: &Metadata,
    protocol: &Protocol,
    folder: &Location,
) -> Result<()> {
    for (key, value) in table.properties().filter(|(key, _)| !reconfigures_reader(key)) {
        shown.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    shown.extend(fixed_properties(folder)?);
    let is_set = |key| table.property(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    if !table.takes_deletion_vectors(protocol) {
        shown.extend(MODES.map(|key| (key.to_owned(), COPY_ON_WRITE.to_owned())));
    } else if is_set(CHANGE_FEED) || is_set(ROW_TRACKING) {
        // Such a table refuses a delete that rewrites files.
        shown.entry(DELETE_MODE.to_owned()).or_insert_with(|| "merge-on-read".to_owned());
    }
    Ok(())
}

/// The properties that `after` sets or, with `None`, removes.
pub(super) fn changed<'a>(before: &'a Properties, after: &'a Properties) -> Vec<(&'a str, Option<&'a str>)> {
    let set = after.iter().filter(|&(key, value)| before.get(key) != Some(value));
    let removed = before.keys().filter(|&key| !after.contains_key(key));
    let all = set.map(|(key, value)| (usual_spelling(key), Some(value.as_str())));
    let all = all.chain(removed.map(|key| (key.as_str(), None)));
    all.filter(|(key, _)| *key != NAME_MAPPING_PROPERTY && !key.starts_with(COLUMN_METRICS_PREFIX)).collect()
}

/// DuckDB sends keys in lower case, and most Delta readers know only one spelling.
fn usual_spelling(key: &str) -> &str {
    let switches = SWITCHES.map(|(switch, _)| switch);
    let mut known = switches.into_iter().chain(DURATIONS).chain([CHECKPOINT_INTERVAL, COLUMN_MAPPING]);
    known.find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key)
}

pub(super) fn with_changes(table: &Definition, changes: &[(&str, Option<&str>)]) -> Result<Definition> {
    let (comment, others): (Vec<_>, Vec<_>) = changes.iter().copied().partition(|(key, _)| *key == "comment");
    let mut table = table.with_properties(others.iter().copied())?;
    if let Some(&(_, text)) = comment.first() {
        table = table.with_description(text)?;
    }
    for (key, feature) in SWITCHES {
        if others.iter().any(|(changed, _)| *changed == key) && table.property_is(key, "true") {
            table = table.with_feature(feature);
        }
    }
    others.into_iter().try_for_each(|(key, value)| check(&table, key, value))?;
    Ok(table)
}

/// `table` has the change already.
fn check(table: &Definition, key: &str, value: Option<&str>) -> Result<()> {
    let refuse = |cause: &str| {
        Err(Error::refused("unsupported-property", format!("The property `{key}` of a Delta table {cause}")))
    };
    let is = |wanted: &str| value.is_none() || table.property_is(key, wanted);
    if SWITCHES.iter().any(|(switch, _)| *switch == key) {
        ensure!(is("true") || is("false"), "The property `{key}` must be true or false");
    } else if DURATIONS.contains(&key) {
        let is_valid = value.is_none() || table.duration_ms(key).is_some();
        ensure!(is_valid, "The property `{key}` must be a duration such as `interval 7 days`");
    } else if key == CHECKPOINT_INTERVAL {
        let is_valid = value.is_none_or(|text| text.parse::<i32>().is_ok_and(|commits| commits > 0));
        ensure!(is_valid, "The property `{key}` must be a positive number");
    } else if key.to_ascii_lowercase().starts_with("delta.") {
        return refuse("can be changed only by a Delta writer");
    } else if NOT_SETTABLE.contains(&key) {
        return refuse("can't be changed. Leave it as it is");
    } else if key.starts_with("write.") && key.ends_with("format.default") && !is("parquet") {
        return refuse("must be parquet");
    } else if MODES.contains(&key)
        && !is(COPY_ON_WRITE)
        && !table.metadata.takes_deletion_vectors(&table.protocol)
    {
        return refuse(&format!("must be {COPY_ON_WRITE}, unless `{VECTORS}` is true"));
    }
    Ok(())
}
