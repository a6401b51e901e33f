//! Brings tables in from other catalogs and from folders: review first, then copy, link or register, and refresh.
//!
//! Everything here takes `manage` on the warehouse and `read` on the import's connection. A job acts with
//! the grants that whoever started it holds when it runs.

mod copy;
mod definition;
mod delta;
mod job;
mod left_out;
mod limits;
mod members;
mod pick;
mod plan;
mod review;
mod row_count;
mod shape;
mod source;
mod summary;
mod work;

use std::sync::Arc;

pub use definition::{ImportDetails, ImportSpec};
pub use job::{Action as RunAction, LastRun, RunRequest};
pub(crate) use job::{import_failure, is_failed_refresh};
pub use limits::{Limits, LimitsSpec, Preset};
pub use members::{Detachment, ImportedTable, Removal};
pub use pick::MAX_PICKED;
pub use review::{Refusal, Review, ReviewRequest, ReviewedTable};
use sandur_catalog::Catalog;
use sandur_catalog::remote::{CatalogSettings, RemoteCatalog};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::{Call, Level};
use sandur_state::jobs::{Jobs, Runner};
use sandur_state::{Db, StoredConnection, StoredImport, Warehouse};
use serde::{Deserialize, Serialize};
pub use source::Origin;
use utoipa::ToSchema;
pub use work::Status as TableStatus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportMode)]
pub enum Mode {
    /// Streams the rows into a managed table.
    #[default]
    Copy,
    /// Copies nothing, and follows the source.
    Link,
    /// Takes over the table where it lies, with its history.
    Register,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Imports {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
    /// The server's own, which no import exceeds.
    limits: Limits,
}

/// An import that its caller may use.
struct Import {
    stored: StoredImport,
    warehouse: Warehouse,
    connection: StoredConnection,
    settings: definition::Settings,
    /// With its secrets.
    catalog: Option<CatalogSettings>,
}

impl Imports {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs, limits: Limits) -> Self {
        Self { catalog, db, jobs, limits }
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, job::run);
    }

    async fn managed_warehouse(&self, call: &Call, name: &str) -> Result<Warehouse> {
        let warehouse = self.catalog.namespaces.warehouse(call, name).await?;
        call.caller.require(Level::Manage, &[warehouse.id], format_args!("warehouse {name}"))?;
        Ok(warehouse)
    }

    async fn find(&self, call: &Call, warehouse: &str, name: &str) -> Result<Import> {
        let warehouse = self.managed_warehouse(call, warehouse).await?;
        let is_plain = sandur_core::names::check_plain_name("import", name).is_ok();
        let stored = if is_plain { self.db.import_named(warehouse.id, name).await? } else { None };
        self.open(call, warehouse, stored.ok_or_else(|| absent(name))?).await
    }

    async fn open(&self, call: &Call, warehouse: Warehouse, stored: StoredImport) -> Result<Import> {
        let name = &stored.name;
        call.caller.require(
            Level::Read,
            &[stored.connection],
            format_args!("the connection of import {name}"),
        )?;
        let connection = self.db.connections().await?.into_iter().find(|it| it.id == stored.connection);
        Ok(Import {
            warehouse,
            connection: connection.ok_or_else(|| absent(name))?,
            settings: Deserialize::deserialize(&stored.settings).map_err(Error::internal)?,
            catalog: self.db.remote_catalog(stored.id).await?,
            stored,
        })
    }

    fn remote(&self, import: &Import) -> Result<Arc<RemoteCatalog>> {
        let no_catalog = || {
            Error::invalid(format!("Import {} has no `catalog`; its tables are folders", import.stored.name))
        };
        self.catalog.sources.remote_catalog(import.catalog.as_ref().ok_or_else(no_catalog)?)
    }

    fn limits_of(&self, import: &Import) -> Result<Limits> {
        self.limits.lowered_to(&import.settings.limits)
    }
}

fn absent(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("Import does not exist: {name}"))
}

fn to_json(value: &impl Serialize) -> Result<serde_json::Value> {
    serde_json::to_value(value).map_err(Error::internal)
}
