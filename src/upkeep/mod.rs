//! Keeps tables tidy: optimize and vacuum, on request or on a schedule.

mod attempts;
pub mod optimize;
pub mod schedules;
pub mod vacuum;

use crate::access::{Call, Level};
use crate::catalog::{Catalog, Sort};
use crate::error::{Error, ErrorKind, Result};
use crate::names::Identifier;
use crate::state::{Db, Entry, Id, Kind};

/// Any other table is kept by the system that decides its version.
fn is_ours_to_tidy(kind: Kind) -> bool {
    matches!(kind, Kind::Managed | Kind::Delta)
}

/// The table for a new job. Refused with the code `not-managed` or `read-only` if it isn't ours to change.
async fn table_to_tidy(catalog: &Catalog, call: &Call, warehouse: &str, table: &Identifier) -> Result<Id> {
    let entry = catalog.entry(call, warehouse, table, Sort::Table, Level::Write).await?;
    if !is_ours_to_tidy(entry.kind) {
        let message = format!(
            "{table} is an Iceberg table that Sandur doesn't manage. Maintain it with the engine that writes \
             it, or import it"
        );
        return Err(Error::refused("not-managed", message));
    }
    catalog.writable(call, warehouse, &entry).await.map(|_| entry.id)
}

/// A running job's table, as the database has it now.
async fn table_of_job(db: &Db, id: Id) -> Result<Entry> {
    db.entry(id).await?.ok_or_else(|| Error::new(ErrorKind::NoSuchTable, "The table has been dropped"))
}
