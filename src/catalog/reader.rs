//! The way from a loaded table to its manifests and files.

use chrono_tz::Tz;

use super::shortcuts::ShortcutOptions;
use super::{Catalog, Loaded};
use crate::error::Result;
use crate::iceberg::manifest::ReadBudget;
use crate::iceberg::scan::{PathResolver, TableReader};
use crate::state::{Entry, Kind};
use crate::storage::Store;

impl Catalog {
    /// What reads a Delta table as Delta: a store for its folders, and the zone of its partition values.
    pub async fn delta_source(&self, entry: &Entry) -> Result<(Store, Tz)> {
        let zone = ShortcutOptions::of(entry)?.to_iceberg()?.time_zone.unwrap_or(Tz::UTC);
        Ok((self.store_of(entry.areas()).await?.read_only(), zone))
    }

    /// Reads a table of any kind as Iceberg. It reaches the table's folders and, for a Delta table, the
    /// files generated for it, and nothing else. Make one for each piece of work: it holds a read budget.
    pub async fn table_reader(&self, table: &Loaded) -> Result<TableReader> {
        let entry = &table.entry;
        let store = self.store_of(entry.iceberg_areas()).await?;
        let metadata = table.document.table().await?.clone();
        let paths = if entry.kind == Kind::IcebergFolder && ShortcutOptions::of(entry)?.moved {
            PathResolver::moved(store, &metadata.location, entry.area.folder.clone())
        } else {
            PathResolver::new(store)
        };
        Ok(TableReader::new(metadata, paths, ReadBudget::default()))
    }
}
