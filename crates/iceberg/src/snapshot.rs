//! Snapshots, the branches and tags that name them, and the table's two logs.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use sandur_core::error::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::json::{Extra, or_default};

pub const MAIN_BRANCH: &str = "main";
/// In the summary of a snapshot that was committed through Sandur: who did that, with a signature.
pub const ACTOR_KEY: &str = "sandur.actor";
/// In the summary of a rollback: the snapshot that was current before it.
pub const ROLLED_BACK_FROM: &str = "sandur.rolled-back-from";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    /// Zero for a snapshot that was written in format v1.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_zero")]
    pub sequence_number: i64,
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    /// Holds `operation` too. Early v1 snapshots have no summary.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "IndexMap::is_empty")]
    pub summary: IndexMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    /// What early v1 snapshots have in place of a manifest list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Snapshot {
    /// `append`, `replace`, `overwrite` or `delete`, if the snapshot says.
    pub fn operation(&self) -> Option<&str> {
        self.summary.get("operation").map(String::as_str)
    }

    /// The snapshot that this one followed. That is its parent, except for a rollback, whose parent is the snapshot
    /// that it went back to.
    pub fn predecessor_id(&self) -> Option<i64> {
        let undone = self.summary.get(ROLLED_BACK_FROM).and_then(|id| id.parse().ok());
        undone.or(self.parent_snapshot_id)
    }

    pub fn is_by_sandur(&self) -> bool {
        self.summary.get("engine-name").is_some_and(|name| name == "Sandur")
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let id = self.snapshot_id;
        ensure!(
            self.manifest_list.is_some() || self.manifests.is_some(),
            "Snapshot {id} has neither manifest-list nor manifests"
        );
        for (member, value) in [
            ("sequence-number", Some(self.sequence_number)),
            ("first-row-id", self.first_row_id),
            ("added-rows", self.added_rows),
        ] {
            let value = value.unwrap_or(0);
            ensure!(value >= 0, "Invalid {member} (cannot be negative): {value} in snapshot {id}");
        }
        ensure!(
            self.first_row_id.is_none() || self.added_rows.is_some(),
            "Invalid added-rows (required when first-row-id is set): null in snapshot {id}"
        );
        Ok(())
    }
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

/// A snapshot as table metadata holds it: shared between versions of the table and serialised only once,
/// so that a commit to a table with a long history copies bytes and little else. Made with `into()`.
#[derive(Clone, Debug)]
pub struct SharedSnapshot(Arc<(Snapshot, OnceLock<Box<RawValue>>)>);

impl From<Snapshot> for SharedSnapshot {
    fn from(snapshot: Snapshot) -> Self {
        Self(Arc::new((snapshot, OnceLock::new())))
    }
}

impl Deref for SharedSnapshot {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.0.0
    }
}

impl PartialEq for SharedSnapshot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl Serialize for SharedSnapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (snapshot, cached) = &*self.0;
        if let Some(json) = cached.get() {
            return json.serialize(serializer);
        }
        let json = serde_json::value::to_raw_value(snapshot).map_err(serde::ser::Error::custom)?;
        cached.get_or_init(|| json).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SharedSnapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut snapshot = Snapshot::deserialize(deserializer)?;
        // Snowflake leaves it out, and DuckDB then fails. PyIceberg assumes the same.
        if !snapshot.summary.is_empty() && snapshot.operation().is_none() {
            snapshot.summary.insert("operation".to_owned(), "overwrite".to_owned());
        }
        Ok(snapshot.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RefKind {
    #[serde(alias = "BRANCH")]
    Branch,
    #[serde(alias = "TAG")]
    Tag,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotRef {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: RefKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl SnapshotRef {
    pub fn branch(snapshot_id: i64) -> Self {
        Self {
            snapshot_id,
            kind: RefKind::Branch,
            min_snapshots_to_keep: None,
            max_snapshot_age_ms: None,
            max_ref_age_ms: None,
            extra: Extra::new(),
        }
    }

    pub(crate) fn validate(&self, name: &str) -> Result<()> {
        for (member, value, for_tags) in [
            ("min-snapshots-to-keep", self.min_snapshots_to_keep.map(i64::from), false),
            ("max-snapshot-age-ms", self.max_snapshot_age_ms, false),
            ("max-ref-age-ms", self.max_ref_age_ms, true),
        ] {
            let Some(value) = value else { continue };
            ensure!(for_tags || self.kind == RefKind::Branch, "Tags do not support setting {member}: {name}");
            ensure!(value > 0, "The {member} of {name} must be greater than 0");
        }
        Ok(())
    }
}

/// Says that a snapshot became the current one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub timestamp_ms: i64,
    pub snapshot_id: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

impl SnapshotLogEntry {
    pub fn new(timestamp_ms: i64, snapshot_id: i64) -> Self {
        Self { timestamp_ms, snapshot_id, extra: Extra::new() }
    }
}

/// Names an earlier metadata file of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub timestamp_ms: i64,
    /// Shared, since each commit copies the whole log.
    pub metadata_file: Arc<str>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl MetadataLogEntry {
    pub fn new(timestamp_ms: i64, metadata_file: impl Into<Arc<str>>) -> Self {
        Self { timestamp_ms, metadata_file: metadata_file.into(), extra: Extra::new() }
    }
}
