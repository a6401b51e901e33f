//! A version that a job was promised, and the way back to it.

use serde::{Deserialize, Serialize};

use super::Inspector;
use super::table::{self, Pinned, Table, Version, parse_version};
use crate::access::{Call, Level};
use crate::error::{Error, ErrorKind, Result};
use crate::names::Identifier;
use crate::state::{Entry, Id};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Pin {
    /// Vacuum spares the table while this is among an unfinished job's arguments.
    pub entry: Id,
    /// The name at the time.
    pub identifier: Identifier,
    pub table_id: String,
    pub version: Option<Version>,
    schema_id: Option<i32>,
}

impl Pin {
    /// Pins `version`, or else the newest.
    pub async fn take(entry: &Entry, table: &dyn Table, version: Option<&str>) -> Result<(Self, Pinned)> {
        let version = version.map(parse_version).transpose()?.or(table.newest());
        let pinned = table.pin(version, None).await.map_err(|error| error.context(&entry.identifier))?;
        let (table_id, schema_id) = (pinned.table_id.clone(), pinned.schema_id);
        Ok((
            Self { entry: entry.id, identifier: entry.identifier.clone(), table_id, version, schema_id },
            pinned,
        ))
    }
}

/// A pin that has been followed.
pub(super) struct Reopened {
    pub entry: Id,
    pub pinned: Pinned,
    /// The table's newest version by now.
    pub newest: Option<Version>,
}

impl Inspector {
    pub(super) async fn reopen(&self, call: &Call, pin: &Pin) -> Result<Reopened> {
        let name = &pin.identifier;
        let entry = self.db.entry(pin.entry).await?;
        let entry =
            entry.ok_or_else(|| Error::new(ErrorKind::NoSuchTable, format!("{name} has been dropped")))?;
        call.caller.require(Level::Read, &entry.lineage, name)?;
        let table = table::open(&self.catalog, call, entry).await?;
        let pinned = table.pin(pin.version, pin.schema_id).await.map_err(|error| error.context(name))?;
        if pinned.table_id != pin.table_id {
            let message =
                format!("Another table has taken the place of {name} since it was pinned. Start again");
            return Err(Error::refused("version-unavailable", message));
        }
        Ok(Reopened { entry: pin.entry, pinned, newest: table.newest() })
    }
}
