//! The actions that commits and checkpoints are made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{ColumnMapping, DataType, DeletionVector, Field, Protocol};
use crate::error::{Error, Result};
use crate::guard::parse_json;

/// Bounds the full names of a schema's columns together, since each repeats the names of its parents.
const MAX_PATH_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// A URI: see [`resolve`](super::resolve).
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_values: BTreeMap<String, Option<String>>,
    pub size: u64,
    pub data_change: Option<bool>,
    pub stats: Option<String>,
    pub deletion_vector: Option<Box<DeletionVector>>,
}

impl Add {
    /// The text of a partition value, which is `None` for NULL.
    pub fn partition_value(&self, physical_name: &str) -> Option<&str> {
        let in_other_case = || {
            let wanted = physical_name.to_lowercase();
            self.partition_values.iter().find(|(name, _)| name.to_lowercase() == wanted).map(|found| found.1)
        };
        let value = self.partition_values.get(physical_name).or_else(in_other_case)?;
        value.as_deref().filter(|text| !text.is_empty())
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove {
    pub path: String,
    pub data_change: Option<bool>,
    pub deletion_vector: Option<Box<DeletionVector>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    #[serde(default, deserialize_with = "null_as_default")]
    pub id: String,
    pub description: Option<String>,
    format: Option<Format>,
    /// The first commit of some tables has none.
    schema_string: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_columns: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    configuration: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Format {
    provider: Option<String>,
}

impl Metadata {
    pub fn property(&self, key: &str) -> Option<&str> {
        self.configuration.get(key)?.as_deref()
    }

    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.configuration.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)))
    }

    /// The highest column mapping id that the table has ever given.
    pub fn max_column_id(&self) -> Option<i32> {
        self.property("delta.columnMapping.maxColumnId")?.parse().ok()
    }

    /// The table's columns, and how data files name them.
    pub fn schema(&self, protocol: &Protocol) -> Result<(Vec<Field>, ColumnMapping)> {
        let provider = self.format.as_ref().and_then(|format| format.provider.as_deref());
        if let Some(other) = provider.filter(|provider| !provider.eq_ignore_ascii_case("parquet")) {
            let message = format!("The table's data files are `{other}`. Rewrite it as Parquet");
            return Err(Error::refused("unsupported-file-format", message));
        }
        let invalid = |cause: String| {
            let message = format!("The table's schema is invalid: {cause}. Commit a valid one");
            Error::refused("invalid-schema", message)
        };
        let fields = match self.schema_string.as_deref().map(|json| parse_json(json.as_bytes())) {
            Some(Ok(DataType::Struct(fields))) => fields,
            Some(Err(error)) => return Err(invalid(error.to_string())),
            _ => return Err(invalid("there is no list of columns".to_owned())),
        };
        if fields.iter().map(|field| field.path_bytes(0)).fold(0, usize::saturating_add) > MAX_PATH_BYTES {
            return Err(invalid(format!("its columns' full names take more than {MAX_PATH_BYTES} bytes")));
        }
        let mode = self.property("delta.columnMapping.mode").unwrap_or("none").to_ascii_lowercase();
        // Some writers map columns without raising the protocol, and some set the mode without mapping.
        let in_force = protocol.has_column_mapping() || fields.iter().all(|f| f.physical_name().is_some());
        let mapping = match mode.as_str() {
            "name" if in_force => ColumnMapping::Name,
            "id" if in_force => ColumnMapping::Id,
            "none" | "name" | "id" => ColumnMapping::None,
            other => return Err(invalid(format!("`{other}` is not a column mapping mode"))),
        };
        Ok((fields, mapping))
    }
}

/// Writers may put anything here, so nothing in it has to have a certain type.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct CommitInfo {
    in_commit_timestamp: Value,
    timestamp: Value,
    operation: Value,
    engine_info: Value,
    sandur_mirror: Value,
}

impl CommitInfo {
    pub fn timestamp_ms(&self) -> Option<i64> {
        self.in_commit_timestamp.as_i64().or(self.timestamp.as_i64())
    }

    fn is_mirror(&self) -> bool {
        self.sandur_mirror == true && self.engine_info.as_str().is_some_and(|name| name.starts_with("Sandur"))
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Sidecar {
    pub path: String,
}

/// One line of a commit. Actions that don't bear on a table's rows are skipped.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    pub add: Option<Add>,
    pub remove: Option<Remove>,
    pub meta_data: Option<Box<Metadata>>,
    pub protocol: Option<Box<Protocol>>,
    pub commit_info: Option<Box<CommitInfo>>,
    pub sidecar: Option<Sidecar>,
}

/// What a log file says besides which data files there are.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub metadata: Option<Metadata>,
    pub protocol: Option<Protocol>,
    pub timestamp_ms: Option<i64>,
    pub operation: Option<String>,
    /// Sandur wrote it, to mirror an Iceberg table.
    pub(super) is_mirror: bool,
    pub(super) sidecars: Vec<String>,
}

impl Header {
    /// Takes what belongs to a header out of `action`.
    pub(super) fn take_from(&mut self, action: &mut Action) {
        self.then(Self {
            metadata: action.meta_data.take().map(|metadata| *metadata),
            protocol: action.protocol.take().map(|protocol| *protocol),
            is_mirror: action.commit_info.as_ref().is_some_and(|info| info.is_mirror()),
            operation: action.commit_info.as_ref().and_then(|info| Some(info.operation.as_str()?.to_owned())),
            timestamp_ms: action.commit_info.take().and_then(|info| info.timestamp_ms()),
            sidecars: action.sidecar.take().map(|sidecar| sidecar.path).into_iter().collect(),
        });
    }

    pub(super) fn then(&mut self, later: Self) {
        if later.metadata.is_some() {
            self.metadata = later.metadata;
        }
        if later.protocol.is_some() {
            self.protocol = later.protocol;
        }
        self.timestamp_ms = later.timestamp_ms.or(self.timestamp_ms);
        self.operation = later.operation.or(self.operation.take());
        self.is_mirror |= later.is_mirror;
        self.sidecars.extend(later.sidecars);
    }
}

pub(super) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
