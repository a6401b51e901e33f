//! The tables that an import keeps current, and how they leave it.

use sandur_catalog::kinds::follows_remote_catalog;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::Identifier;
use sandur_state::access::Call;
use sandur_state::{Entry, Id};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::copy::CopyMark;
use super::limits::Size;
use super::source::{Origin, Source, Version};
use super::{Import, Imports, Mode};

/// What is stored of a copy or link. Every later release must read this form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub source: Source,
    /// As of when it was copied or linked.
    pub version: Version,
    pub size: Size,
    /// `None` for a link.
    pub copy: Option<CopyMark>,
}

#[derive(Clone)]
pub struct MemberEntry {
    pub entry: Entry,
    pub member: Member,
}

impl Member {
    pub fn mode(&self) -> Mode {
        if self.copy.is_some() { Mode::Copy } else { Mode::Link }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ImportedTable {
    #[serde(skip)]
    pub id: Id,
    pub namespace: Vec<String>,
    pub name: String,
    pub mode: Mode,
    pub source: Origin,
    /// The version of the source that a copy holds.
    pub snapshot_id: Option<String>,
    /// How many a copy was given.
    pub rows: Option<u64>,
}

impl From<MemberEntry> for ImportedTable {
    fn from(MemberEntry { entry, member }: MemberEntry) -> Self {
        let mode = member.mode();
        let copy = member.copy.as_ref();
        Self {
            id: entry.id,
            namespace: entry.identifier.namespace.levels().to_vec(),
            name: entry.identifier.name,
            mode,
            snapshot_id: copy.and(member.version.label()),
            rows: copy.map(|_| member.size.rows),
            source: member.source.origin,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ImportDetachment)]
pub struct Detachment {
    /// Each `{namespace, name}`, as the table is called here.
    #[schema(value_type = Vec<Object>)]
    tables: Vec<Identifier>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ImportRemoval)]
pub struct Removal {
    /// Each `{namespace, name}`, as the table is called here.
    #[schema(value_type = Vec<Object>)]
    tables: Vec<Identifier>,
    /// Needed unless every table is a copy that has never had rows.
    #[serde(default)]
    confirm: bool,
}

impl Imports {
    pub(super) async fn members(&self, import: &Import) -> Result<Vec<MemberEntry>> {
        let members = self.db.import_members(import.stored.id).await?;
        Ok(members.into_iter().map(|(entry, member)| MemberEntry { entry, member }).collect())
    }

    async fn members_named(&self, import: &Import, names: &[Identifier]) -> Result<Vec<MemberEntry>> {
        let mut held = self.members(import).await?;
        if let Some(unknown) = names.iter().find(|name| held.iter().all(|it| it.entry.identifier != **name)) {
            let message = format!("{unknown} is not a table of import {}", import.stored.name);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        held.retain(|it| names.contains(&it.entry.identifier));
        Ok(held)
    }

    /// The tables stay as they are, and are never refreshed again.
    pub async fn detach(&self, call: &Call, warehouse: &str, name: &str, request: Detachment) -> Result<()> {
        let import = self.find(call, warehouse, name).await?;
        let leaving = self.members_named(&import, &request.tables).await?;
        let mut tx = self.db.begin().await?;
        for MemberEntry { entry, .. } in &leaving {
            ensure!(
                !follows_remote_catalog(entry),
                "{} needs the import to reach its catalog, so it can only be removed",
                entry.identifier
            );
            tx.detach_from_import(entry.id).await?;
        }
        tx.change_import(&import.stored).await?;
        tx.commit_with(call.receipt(), ()).await
    }

    /// Drops all of the tables or none. A copy's files are deleted, and a source's never are.
    pub async fn remove(&self, call: &Call, warehouse: &str, name: &str, request: Removal) -> Result<()> {
        let import = self.find(call, warehouse, name).await?;
        let leaving = self.members_named(&import, &request.tables).await?;
        for held in &leaving {
            self.catalog.check_removable(&held.entry).await?;
            ensure!(
                request.confirm || self.is_empty_copy(call, held).await?,
                "{} may hold rows. To drop it, with a copy's files, add \"confirm\": true; to keep it, detach it",
                held.entry.identifier
            );
        }
        let mut tx = self.db.begin().await?;
        for MemberEntry { entry, .. } in &leaving {
            self.catalog.drop_imported(&mut tx, call, entry).await?;
            tx.detach_from_import(entry.id).await?;
        }
        tx.change_import(&import.stored).await?;
        tx.commit_with(call.receipt(), ()).await.inspect(|()| self.jobs.wake())
    }

    async fn is_empty_copy(&self, call: &Call, MemberEntry { entry, member }: &MemberEntry) -> Result<bool> {
        let Some(mark) = &member.copy else { return Ok(false) };
        if member.size.rows > 0 {
            return Ok(false);
        }
        let loaded = self.catalog.open(call, entry.clone()).await?;
        let table = loaded.document.table().await?;
        // Any other snapshot may hold rows, which after a refresh can be the last that are left of the source.
        Ok(mark.still_describes(table) && table.refs.len() == 1 && table.snapshots.len() == 1)
    }
}
