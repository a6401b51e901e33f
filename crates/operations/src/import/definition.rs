//! Making, showing, editing and deleting imports, and browsing their catalogs.

use sandur_catalog::kinds::follows_remote_catalog;
use sandur_catalog::remote::{CatalogSettings, Listing, RemotePage};
use sandur_catalog::{Page, PageRequest};
use sandur_core::clock::{HOUR_MS, now_ms};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::check_plain_name;
use sandur_state::access::{Call, Level};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::jobs::{Jobs, Schedule};
use sandur_state::{Garbage, Id, ImportName, StoredImport, Warehouse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::job::{LastRun, Task};
use super::limits::LimitsSpec;
use super::members::ImportedTable;
use super::{Import, Imports, to_json};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ImportSpec {
    pub name: String,
    /// The one connection through which the tables are read.
    pub connection: String,
    /// Without it, the tables are folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<CatalogSettings>,
    #[serde(default)]
    pub limits: LimitsSpec,
    /// When to refresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ImportDetails {
    #[serde(skip)]
    pub id: Id,
    #[serde(flatten)]
    pub spec: ImportSpec,
    pub last_run: Option<LastRun>,
    /// The run or refresh that is queued or running. Left out if there is none, and of a listing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The copies and links that it keeps current. Left out of a listing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<Vec<ImportedTable>>,
}

/// The settings that are stored as JSON, since the table of imports has no column for them.
#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub limits: LimitsSpec,
    schedule: Option<Schedule>,
}

impl Import {
    fn details(self, tables: Option<Vec<ImportedTable>>) -> Result<ImportDetails> {
        let last_run = LastRun::of(&self.stored)?;
        let spec = ImportSpec {
            name: self.stored.name,
            connection: self.connection.settings.name,
            catalog: self.catalog.map(CatalogSettings::without_secrets),
            limits: self.settings.limits,
            schedule: self.settings.schedule,
        };
        Ok(ImportDetails { id: self.stored.id, spec, last_run, job: None, tables })
    }
}

impl Imports {
    pub async fn create(&self, call: &Call, warehouse: &str, spec: ImportSpec) -> Result<ImportSpec> {
        let warehouse = self.managed_warehouse(call, warehouse).await?;
        check_plain_name("import", &spec.name)?;
        self.save(call, &warehouse, (Id::generate(), 0), spec).await
    }

    /// Keeps the import's tables, and the secrets that `spec` leaves out.
    pub async fn replace(
        &self,
        call: &Call,
        warehouse: &str,
        name: &str,
        mut spec: ImportSpec,
    ) -> Result<ImportSpec> {
        let import = self.find(call, warehouse, name).await?;
        ensure!(spec.name == name, "An import can't be renamed");
        ensure!(
            spec.catalog.is_some() == import.catalog.is_some(),
            "An import can't change between a catalog and folders; make another"
        );
        if let Some((new, stored)) = spec.catalog.as_mut().zip(import.catalog) {
            new.keep_secrets_of(stored);
        }
        self.save(call, &import.warehouse, (import.stored.id, import.stored.revision), spec).await
    }

    async fn save(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        (id, revision): (Id, i64),
        spec: ImportSpec,
    ) -> Result<ImportSpec> {
        let connection = self.catalog.connections.named(call, &spec.connection).await?.id;
        self.limits.check(&spec.limits)?;
        if let Some(settings) = &spec.catalog {
            if settings.signs_as_server() {
                let allowed =
                    call.caller.require_admin("sign in to a catalog with the server's own AWS identity");
                allowed.map_err(|error| error.with_hint("Give `access-key-id` and `secret-access-key`"))?;
            }
            let budget = self.limits.lowered_to(&spec.limits)?.budget();
            let tested = self.catalog.sources.new_remote_catalog(settings.clone())?.test(&budget).await;
            tested.map_err(|error| error.with_kind(ErrorKind::Invalid).context("Cannot use the catalog"))?;
        }
        let stored = StoredImport {
            id,
            warehouse: warehouse.id,
            name: spec.name.clone(),
            connection,
            settings: to_json(&Settings { limits: spec.limits.clone(), schedule: spec.schedule })?,
            last_run: None,
            scratch: Vec::new(),
            revision,
        };
        let mut tx = self.db.begin().await?;
        tx.save_import(&stored, spec.catalog.as_ref()).await?;
        Jobs::schedule(&mut tx, call, id, spec.schedule, &Task::refresh(call, warehouse, &stored)).await?;
        let event =
            NewEvent::for_administrators(EventType::ImportSaved, &spec.name).in_warehouse(warehouse.id);
        tx.record(event.by(call)).await?;
        let shown = ImportSpec { catalog: spec.catalog.map(CatalogSettings::without_secrets), ..spec };
        tx.commit_with(call.receipt(), shown).await
    }

    pub async fn show(&self, call: &Call, warehouse: &str, name: &str) -> Result<ImportDetails> {
        let import = self.find(call, warehouse, name).await?;
        let tables = self.members(&import).await?.into_iter().map(ImportedTable::from).collect();
        let task = Task::refresh(call, &import.warehouse, &import.stored);
        let job = self.jobs.unfinished_like(call, &task).await?.map(|id| id.to_string());
        Ok(ImportDetails { job, ..import.details(Some(tables))? })
    }

    /// Those on whose connection the caller has a grant.
    pub async fn list(
        &self,
        call: &Call,
        warehouse: &str,
        page: &PageRequest,
    ) -> Result<Page<ImportDetails>> {
        let warehouse = self.managed_warehouse(call, warehouse).await?;
        let mut all = self.db.imports(warehouse.id).await?;
        all.retain(|stored| call.caller.sees(&[stored.connection]));
        let page = page.of(all, |stored| stored.name.clone());
        let mut items = Vec::new();
        for stored in page.items {
            items.push(self.open(call, warehouse.clone(), stored).await?.details(None)?);
        }
        Ok(Page { items, next_token: page.next_token })
    }

    /// Of the imports among `ids` that [`Self::list`] would show, in no order. One query.
    pub async fn names_of(&self, call: &Call, ids: &[Id]) -> Result<Vec<ImportName>> {
        let mut found = self.db.import_names_among(ids).await?;
        let caller = &call.caller;
        found.retain(|it| caller.holds(Level::Manage, &[it.warehouse]) && caller.sees(&[it.connection]));
        Ok(found)
    }

    /// Its copies, and its links to folders, stay as ordinary tables and shortcuts.
    pub async fn delete(&self, call: &Call, warehouse: &str, name: &str) -> Result<()> {
        let import = self.find(call, warehouse, name).await?;
        if let Some(held) =
            self.members(&import).await?.iter().find(|held| follows_remote_catalog(&held.entry))
        {
            let message = format!(
                "Import {name} still links {} to its catalog. Remove its linked tables first",
                held.entry.identifier
            );
            return Err(Error::new(ErrorKind::InUse, message));
        }
        let abandoned = self.abandoned_scratch(&import.stored).await;
        let mut tx = self.db.begin().await?;
        tx.change_import(&import.stored).await?;
        for area in abandoned {
            // A job that is still writing there gets time to fail, and to delete its own files.
            tx.discard(area.connection, &Garbage::Folder(area.folder), now_ms() + HOUR_MS).await?;
        }
        tx.delete_schedule(import.stored.id).await?;
        tx.delete_import(import.stored.id).await?;
        let event =
            NewEvent::for_administrators(EventType::ImportDeleted, name).in_warehouse(import.warehouse.id);
        tx.record(event.by(call)).await?;
        tx.commit_with(call.receipt(), ()).await
    }

    pub async fn browse(
        &self,
        call: &Call,
        (warehouse, name): (&str, &str),
        listing: Listing<'_>,
        token: Option<&str>,
        size: Option<usize>,
    ) -> Result<RemotePage> {
        let import = self.find(call, warehouse, name).await?;
        ensure!(size != Some(0), "pageSize must be at least 1");
        self.remote(&import)?.page(listing, token, size, &self.limits_of(&import)?.budget()).await
    }
}
