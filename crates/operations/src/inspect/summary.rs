//! A table at a glance. What the database knows is given even if the table itself can't be read.

use std::collections::BTreeMap;

use sandur_catalog::convert::{ConversionError, ConversionLog};
use sandur_catalog::kinds::format_of;
use sandur_catalog::mirror::Mirror;
use sandur_catalog::shortcuts::{Format, ShortcutOptions};
use sandur_catalog::{TableAction, level_on};
use sandur_core::clock::format_ms;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::{Call, Level};
use sandur_state::{Entry, Kind};
use sandur_storage::Location;
use sandur_table::Column;
use serde::Serialize;
use utoipa::ToSchema;

use super::sizes::TableSize;
use super::{Inspector, in_time};
use crate::health::{Problem, problems_of_entry};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct TableSummary {
    /// It stays the same when the table is renamed.
    pub id: String,
    pub namespace: NamespaceName,
    pub name: String,
    /// That of the table's own metadata.
    pub format: Format,
    /// `managed`, `delta`, `iceberg-folder` or `remote`.
    #[schema(value_type = String)]
    pub table_kind: Kind,
    pub location: Location,
    /// Those of its shortcut. Null unless the table is linked.
    pub options: Option<ShortcutOptions>,
    /// The caller's.
    pub level: Level,
    /// What the caller may do besides reading.
    pub actions: Vec<TableAction>,
    /// As it stands: nothing is converted.
    pub conversion: ConversionLog,
    pub mirror: Option<Mirror>,
    /// As in the report of health.
    pub problems: Vec<Problem>,
    /// Null if it wasn't asked for, or can't be read.
    pub current: Option<CurrentVersion>,
    /// Why the table's own log or metadata can't be read.
    pub error: Option<ConversionError>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CurrentVersion {
    /// Null for an Iceberg table without a snapshot.
    pub version: Option<String>,
    pub time: Option<String>,
    /// Of an Iceberg table.
    pub format_version: Option<u8>,
    pub size: TableSize,
    pub columns: Vec<TableColumn>,
    /// Each such as `site`, `day(ts)` or `bucket(16,id)`.
    pub partitioning: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

/// A column, or a field inside one. In a list, each is followed by those that it holds.
#[derive(Serialize, ToSchema)]
pub struct TableColumn {
    pub name: String,
    /// 0 for a column of the table itself.
    pub depth: usize,
    /// `struct`, `list`, `map`, or Iceberg's name of a primitive type. One that Iceberg lacks has Delta's name.
    #[serde(rename = "type")]
    pub type_name: String,
    pub required: bool,
    pub doc: Option<String>,
}

impl From<Column> for TableColumn {
    fn from(Column { name, depth, type_name, required, doc }: Column) -> Self {
        Self { name, depth, type_name, required, doc }
    }
}

impl Inspector {
    /// Without `with_current`, storage isn't asked about a table that the database knows.
    #[sandur_core::boxed]
    pub async fn summary(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        with_current: bool,
    ) -> Result<TableSummary> {
        let catalog = &self.catalog;
        let entry = self.entry(call, warehouse, identifier).await?;
        let mut current = None;
        let mut error = None;
        if with_current {
            match in_time("Reading the table", self.current_version(call, entry.clone())).await {
                Ok((read, failure)) => {
                    current = Some(read);
                    error = failure.as_ref().map(ConversionError::from);
                }
                Err(failure) if failure.kind() == ErrorKind::NoSuchTable => return Err(failure),
                Err(failure) => error = Some(ConversionError::from(&failure)),
            }
        }
        let mirror = match catalog.mirrors.status(call, warehouse, identifier).await {
            Err(absent) if absent.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let conversion = catalog.conversions.log_as_it_stands(call, warehouse, identifier).await?;
        let actions = catalog.actions_on(call, warehouse, &entry).await?;
        let problems = problems_of_entry(&self.db, call, &entry).await?;
        let options = if entry.shortcut.is_some() { Some(ShortcutOptions::of(&entry)?) } else { None };
        Ok(TableSummary {
            id: entry.id.to_string(),
            format: format_of(&entry),
            table_kind: entry.kind,
            level: level_on(call, &entry.lineage).unwrap_or(Level::Read),
            namespace: entry.identifier.namespace,
            name: entry.identifier.name,
            location: entry.area.folder,
            options,
            actions,
            conversion,
            mirror,
            problems,
            current,
            error,
        })
    }

    /// With the error, if the definition can be read and the list of files can't.
    async fn current_version(&self, call: &Call, entry: Entry) -> Result<(CurrentVersion, Option<Error>)> {
        let table = self.catalog.newest_of_table(call, entry).await?;
        let outline = table.outline().await?;
        let size = table.size().await;
        let failure = size.as_ref().err().cloned();
        let current = CurrentVersion {
            version: table.newest().map(|version| version.to_string()),
            time: outline.time_ms.map(format_ms),
            format_version: outline.format_version,
            size: size.unwrap_or_default().into(),
            columns: outline.columns.into_iter().map(TableColumn::from).collect(),
            partitioning: outline.partitioning,
            properties: outline.properties,
        };
        Ok((current, failure))
    }
}
