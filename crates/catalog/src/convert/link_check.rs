//! Says what a shortcut would link, and whether those tables convert. Nothing is stored or written.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_state::access::Call;
use sandur_state::{Area, Entry, Id, Kind, Shortcut};
use sandur_storage::Location;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use super::Conversions;
use super::check::{Checker, Verdict};
use super::log::Status;
use super::record::Record;
use crate::namespaces::CheckedShortcut;
use crate::shortcuts::{Format, ShortcutSpec};

const MAX_TABLES: usize = 100;
const TABLES_AT_ONCE: usize = 4;
/// For all the tables together.
const CONVERSION_TIME: Duration = Duration::from_secs(20);

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ShortcutCheck {
    /// One for which the time ran out is `pending`.
    pub tables: Vec<Verdict>,
    /// Whether the folder has more tables than the 100 that are checked.
    pub has_more: bool,
}

impl Conversions {
    /// Takes the grants that linking does, and refuses what that would.
    #[sandur_core::boxed]
    pub async fn check_link(
        &self,
        call: &Call,
        warehouse: &str,
        spec: ShortcutSpec,
    ) -> Result<ShortcutCheck> {
        let warehouse = self.namespaces.warehouse(call, warehouse).await?;
        let shortcut = self.namespaces.check_shortcut(call, &warehouse, spec).await?;
        self.namespaces.check_name_is_free(&warehouse, &shortcut).await?;
        let mut options = shortcut.spec.options.clone();
        options.repair_bytes.get_or_insert(self.repair_bytes);
        let checker = Checker {
            root: shortcut.area.folder.clone(),
            pinned: shortcut.pinned.clone(),
            store: self.connections.store_of([&shortcut.area]).await?.read_only(),
            extra_roots: self.connections.store_of(&shortcut.extra_roots).await?.read_only(),
            options,
        };
        let mut folders = vec![checker.root.clone()];
        let mut has_more = false;
        if shortcut.table.is_none() {
            folders = checker.tables_below(MAX_TABLES + 1).await?;
            has_more = folders.len() > MAX_TABLES;
            folders.truncate(MAX_TABLES);
            folders = self.namespaces.shown_when_followed(&checker.root, folders).await?;
        }
        let deadline = Instant::now() + CONVERSION_TIME;
        let check = |folder: Location| self.check_table(&checker, warehouse.id, &shortcut, folder, deadline);
        let checks = stream::iter(folders).map(check).buffered(TABLES_AT_ONCE).boxed();
        Ok(ShortcutCheck { tables: checks.try_collect().await?, has_more })
    }

    async fn check_table(
        &self,
        checker: &Checker,
        warehouse: Id,
        shortcut: &CheckedShortcut,
        folder: Location,
        deadline: Instant,
    ) -> Result<Verdict> {
        let mut verdict = checker.unchecked(folder.clone());
        if Instant::now() < deadline
            && let Ok(checked) = timeout_at(deadline, Box::pin(checker.check(folder))).await
        {
            verdict = checked;
        }
        if let Some(name) = &shortcut.spec.name {
            verdict.name.clone_from(name);
        }
        if verdict.status != Status::Succeeded {
            return Ok(verdict);
        }
        // A table that converts may still have no place for its generated files.
        let entry = unstored_entry(warehouse, shortcut, &verdict)?;
        if let Err(error) = self.placement(&entry, &Record::default()).await {
            verdict.status = Status::Failed;
            verdict.error = Some((&error).into());
        }
        Ok(verdict)
    }
}

/// As much of the table's entry as decides where its generated files go.
fn unstored_entry(warehouse: Id, shortcut: &CheckedShortcut, table: &Verdict) -> Result<Entry> {
    let identifier = Identifier { namespace: shortcut.spec.namespace.clone(), name: table.name.clone() };
    let kind = if table.format == Some(Format::Delta) { Kind::Delta } else { Kind::IcebergFolder };
    let area = Area { folder: table.location.clone(), connection: shortcut.area.connection };
    Ok(Entry {
        shortcut: Some(Shortcut {
            options: shortcut.spec.options.to_stored()?,
            discovered: false,
            linked_by_writer: false,
            pinned: None,
            remote: None,
            roots_added: Default::default(),
        }),
        ..Entry::new(Id::generate(), &[warehouse], identifier, kind, area)
    })
}
