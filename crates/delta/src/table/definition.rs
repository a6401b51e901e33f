//! A table's protocol and metadata, and what they let a writer do.

use std::collections::BTreeMap;

use sandur_core::clock::{DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS};
use sandur_core::error::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use crate::write::TableDefinition;
use crate::{ColumnMapping, DataType, Field, Metadata, Primitive, Protocol, damaged_log};

pub const TOMBSTONE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub const TRANSACTION_RETENTION: &str = "delta.setTransactionRetentionDuration";
/// Readers of the change data feed add these columns to a table's own.
pub const FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];
pub(super) const MAX_WRITER_VERSION: i32 = 7;
/// The feature that NOT NULL columns need. Writer versions 2 to 6 imply it.
const INVARIANTS: &str = "invariants";
const TIMESTAMP_NTZ: &str = "timestampNtz";
const FORBIDDEN_IN_NAMES: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// The writer features that our commits support, or that require nothing until a column or property uses them.
const WRITER_FEATURES: [&str; 23] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "clustering",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    INVARIANTS,
    "rowTracking",
    TIMESTAMP_NTZ,
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

#[derive(Clone, Debug)]
pub struct Definition {
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// The `metaData` action, with whatever `metadata` leaves out.
    pub(super) action: Value,
}

impl Definition {
    pub(super) fn of(protocol: Protocol, action: Value) -> Result<Self> {
        // Serde would take an array of the members' values too.
        if !action.is_object() {
            return Err(damaged_log("The table's metadata is damaged: it is not an object"));
        }
        let metadata = Metadata::deserialize(&action)
            .map_err(|cause| damaged_log(format_args!("The table's metadata is damaged: {cause}")))?;
        Ok(Self { protocol, metadata, action })
    }

    /// A new table, with the smallest protocol that its columns allow.
    pub fn new(
        columns: Vec<Field>,
        partition_columns: Vec<String>,
        configuration: BTreeMap<String, String>,
        now_ms: i64,
    ) -> Result<Self> {
        check_names(&columns)?;
        let features = Vec::from_iter(column_without_zone(&columns).map(|_| TIMESTAMP_NTZ.to_owned()));
        let (min_reader_version, min_writer_version) = if features.is_empty() { (1, 2) } else { (3, 7) };
        let mut protocol = Protocol {
            min_reader_version,
            min_writer_version,
            reader_features: features.clone(),
            writer_features: features,
        };
        if lacks_invariants(&protocol, &columns) {
            protocol.writer_features.push(INVARIANTS.to_owned());
        }
        let plain = TableDefinition::new(Uuid::new_v4().to_string(), columns, now_ms)?;
        let action = TableDefinition { partition_columns, configuration, ..plain };
        Self::of(protocol, serde_json::to_value(action).map_err(Error::internal)?)
    }

    pub fn columns(&self) -> Result<(Vec<Field>, ColumnMapping)> {
        self.metadata.schema(&self.protocol)
    }

    /// The schema with the details that [`Self::columns`] leaves out.
    pub fn schema_json(&self) -> Result<Value> {
        self.columns()?;
        serde_json::from_str(self.action["schemaString"].as_str().unwrap_or_default())
            .map_err(Error::internal)
    }

    /// The table with more columns at its end. The same `seed` gives them the same physical names.
    pub fn with_columns(&self, mut added: Vec<Field>, seed: Uuid) -> Result<Self> {
        let (columns, mapping) = self.columns()?;
        let mut action = self.action.clone();
        if let Some(name) = column_without_zone(&added)
            && !self.has_feature(TIMESTAMP_NTZ)
        {
            let message = format!(
                "The new column `{name}` holds timestamps without a zone, and the table lacks the feature \
                 `{TIMESTAMP_NTZ}`. Give the column the type timestamptz"
            );
            return Err(Error::refused("unsupported-feature", message));
        }
        if mapping == ColumnMapping::None {
            check_names(&added)?;
        } else {
            let in_use = all_fields(&columns).into_iter().filter_map(Field::mapping_id);
            let mut last = in_use.chain(self.metadata.max_column_id()).max().unwrap_or(0);
            for field in &mut added {
                assign_mapping(field, &mut last, seed)?;
            }
            action["configuration"]["delta.columnMapping.maxColumnId"] = last.to_string().into();
        }
        let mut schema = self.schema_json()?;
        let added = serde_json::to_value(DataType::Struct(added)).map_err(Error::internal)?;
        match (schema.get_mut("fields").and_then(Value::as_array_mut), added["fields"].as_array()) {
            (Some(fields), Some(added)) => fields.extend_from_slice(added),
            _ => return Err(Error::refused("invalid-schema", "The table's schema has no list of columns")),
        }
        action["schemaString"] = schema.to_string().into();
        Self::of(self.protocol.clone(), action)
    }

    /// The protocol that a commit must write, if that isn't this one: that of `next`, the commit's new
    /// metadata, with what Spark needs to open the table. A fault that another writer made in its own table is left alone.
    pub(super) fn missing_protocol(&self, next: Option<&Self>) -> Result<Option<Protocol>> {
        let is_faulty =
            |table: &Self| table.columns().map(|(columns, _)| lacks_invariants(&table.protocol, &columns));
        // Release 0.1.0 made tables with this protocol and property, whatever their columns.
        let is_from_first_release = self.protocol.writer_features == [TIMESTAMP_NTZ]
            && self.metadata.property(TRANSACTION_RETENTION).is_some();
        let is_missing = match next {
            _ if is_from_first_release => is_faulty(next.unwrap_or(self))?,
            Some(next) => is_faulty(next)? && !is_faulty(self)?,
            None => false,
        };
        let mut protocol = next.unwrap_or(self).protocol.clone();
        if is_missing {
            protocol.writer_features.push(INVARIANTS.to_owned());
        }
        Ok((protocol != self.protocol).then_some(protocol))
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.protocol.writer_features.iter().any(|feature| feature == name)
    }

    pub fn property_is(&self, key: &str, value: &str) -> bool {
        self.metadata.property(key).is_some_and(|set| set.trim().eq_ignore_ascii_case(value))
    }

    /// A property such as `interval 1 week`. `None` if it is unset or can't be understood.
    pub fn duration_ms(&self, key: &str) -> Option<i64> {
        let text = self.metadata.property(key)?.to_ascii_lowercase();
        let words: Vec<_> = text.split_whitespace().skip_while(|word| *word == "interval").collect();
        words.first()?;
        words.chunks(2).try_fold(0_i64, |total, part| {
            let [count, unit] = part else { return None };
            let unit = match unit.trim_end_matches('s') {
                "week" => 7 * DAY_MS,
                "day" => DAY_MS,
                "hour" => HOUR_MS,
                "minute" => MINUTE_MS,
                "second" => SECOND_MS,
                "millisecond" => 1,
                _ => return None,
            };
            total.checked_add(i64::from(count.parse::<u32>().ok()?).checked_mul(unit)?)
        })
    }

    /// Refuses a table whose protocol needs a writer feature or version that we don't support.
    pub fn check_writable(&self) -> Result<()> {
        self.protocol.check_readable()?;
        if self.has_feature(super::READ_ONLY) {
            let message = format!(
                "The log has the writer feature `{}`: it mirrors an Iceberg table, or its table is being adopted as \
                 one. Write to the Iceberg table",
                super::READ_ONLY
            );
            return Err(Error::refused("unsupported-writer-feature", message));
        }
        let unknown =
            self.protocol.writer_features.iter().find(|name| !WRITER_FEATURES.contains(&name.as_str()));
        let needed = match (unknown, self.protocol.min_writer_version) {
            (Some(name), _) => format!("the Delta writer feature `{name}`"),
            (None, version) if version > MAX_WRITER_VERSION => format!("Delta writer version {version}"),
            _ => return Ok(()),
        };
        let message =
            format!("The table needs {needed}, which Sandur lacks. Write to it with an engine that has it");
        Err(Error::refused("unsupported-writer-feature", message))
    }

    /// Refuses a table whose new rows must be checked or completed by evaluating SQL.
    pub fn check_takes_new_rows(&self) -> Result<()> {
        let refuse = |code, what: String| {
            let message =
                format!("The table has {what}, which Sandur can't evaluate. Write to it with a SQL engine");
            Err(Error::refused(code, message))
        };
        let keys = self.action["configuration"].as_object().into_iter().flat_map(|all| all.keys());
        for key in keys {
            if let Some(name) = key.to_ascii_lowercase().strip_prefix("delta.constraints.") {
                return refuse("check-constraint", format!("the CHECK constraint `{name}`"));
            }
        }
        for Field { name, metadata, .. } in all_fields(&self.columns()?.0) {
            if metadata.contains_key("delta.generationExpression") {
                return refuse("generated-column", format!("the generated column `{name}`"));
            }
            if metadata.keys().any(|key| key.starts_with("delta.identity.")) {
                return refuse("identity-column", format!("the identity column `{name}`"));
            }
            if metadata.contains_key("delta.invariants") {
                return refuse("check-constraint", format!("an invariant on the column `{name}`"));
            }
        }
        Ok(())
    }

    pub fn check_rows_removable(&self) -> Result<()> {
        if self.property_is("delta.appendOnly", "true") {
            let message =
                "The table has `delta.appendOnly` set, so its rows can't be replaced. Append instead";
            return Err(Error::refused("append-only", message));
        }
        Ok(())
    }
}

/// A type and every type inside it.
fn all_types(of_type: &DataType) -> Vec<&DataType> {
    let inside: Vec<&DataType> = match of_type {
        DataType::Primitive(_) => Vec::new(),
        DataType::Struct(fields) => fields.iter().map(|field| &field.data_type).collect(),
        DataType::Array(element) => vec![element],
        DataType::Map(key, value) => vec![key, value],
    };
    std::iter::once(of_type).chain(inside.into_iter().flat_map(all_types)).collect()
}

pub(super) fn all_fields(columns: &[Field]) -> Vec<&Field> {
    let types = columns.iter().flat_map(|column| all_types(&column.data_type));
    let nested = types.flat_map(|of_type| match of_type {
        DataType::Struct(fields) => fields.as_slice(),
        _ => &[],
    });
    columns.iter().chain(nested).collect()
}

fn lacks_invariants(protocol: &Protocol, columns: &[Field]) -> bool {
    protocol.min_writer_version == MAX_WRITER_VERSION
        && !protocol.writer_features.iter().any(|feature| feature == INVARIANTS)
        && all_fields(columns).iter().any(|field| !field.nullable)
}

fn column_without_zone(columns: &[Field]) -> Option<&str> {
    let has_one = |column: &&Field| {
        all_types(&column.data_type).contains(&&DataType::Primitive(Primitive::TimestampNtz))
    };
    columns.iter().find(has_one).map(|column| column.name.as_str())
}

fn check_names(columns: &[Field]) -> Result<()> {
    all_fields(columns).into_iter().try_for_each(|field| check_column_name(&field.name))
}

/// Refuses a name that takes column mapping.
pub fn check_column_name(name: &str) -> Result<()> {
    if !name.contains(FORBIDDEN_IN_NAMES) {
        return Ok(());
    }
    let message = format!(
        "Without column mapping, Delta forbids the column name {name:?}: it can't hold a space, a tab, a line break \
         or any of ,;{{}}()=. Rename the field, or use an Iceberg table"
    );
    Err(Error::refused("invalid-column-name", message))
}

fn assign_mapping(field: &mut Field, last: &mut i32, seed: Uuid) -> Result<()> {
    fn assign_inside(of_type: &mut DataType, last: &mut i32, seed: Uuid) -> Result<()> {
        match of_type {
            DataType::Primitive(_) => Ok(()),
            DataType::Struct(fields) => {
                fields.iter_mut().try_for_each(|field| assign_mapping(field, last, seed))
            }
            DataType::Array(element) => assign_inside(element, last, seed),
            DataType::Map(key, value) => {
                assign_inside(key, last, seed).and_then(|()| assign_inside(value, last, seed))
            }
        }
    }
    *last = last.checked_add(1).ok_or_else(|| Error::invalid("The table has no column ids left"))?;
    let unique = Uuid::from_u128(seed.as_u128() ^ u128::from(last.unsigned_abs()));
    field.set_mapping(*last, &format!("col-{unique}"));
    assign_inside(&mut field.data_type, last, seed)
}
