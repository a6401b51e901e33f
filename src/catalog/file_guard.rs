//! Keeps plain file access through a connection from getting around the grants on tables.

use std::collections::HashMap;
use std::sync::Arc;

use super::Catalog;
use super::folders::TRANSLATIONS;
use super::shortcuts::{Detector, ShortcutOptions};
use crate::access::{Call, Level};
use crate::error::{Error, ErrorKind, Result};
use crate::state::{Id, Kind, Namespace};
use crate::storage::{Connection, Location};

/// What one caller may do with the files in a folder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nothing,
    Read,
    Change,
}

/// Judges locations for one request, looking each folder up once.
pub struct FileGuard {
    catalog: Catalog,
    call: Call,
    /// The namespaces that follow a folder.
    followers: Vec<Namespace>,
    judged: HashMap<Location, Reach>,
}

impl Catalog {
    /// A connection on which the caller holds `level`, and the guard for what they do through it.
    pub async fn open_for_files(
        &self,
        call: &Call,
        name: &str,
        level: Level,
    ) -> Result<(Arc<Connection>, FileGuard)> {
        let id = self.connection(call, name).await?.id;
        call.caller.require(level, &[id], format_args!("connection {name}"))?;
        let followers = self.db.all_linked_namespaces().await?;
        let guard =
            FileGuard { catalog: self.clone(), call: call.clone(), followers, judged: HashMap::new() };
        Ok((self.connections.get(id).await?, guard))
    }
}

impl FileGuard {
    pub async fn may_read_in(&mut self, folder: &Location) -> Result<bool> {
        Ok(self.call.caller.is_admin || self.reach(folder).await? >= Reach::Read)
    }

    pub async fn require_read_in(&mut self, folder: &Location) -> Result<()> {
        if self.may_read_in(folder).await? {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Forbidden,
            format!("{folder} holds files of a table on which you have no grant"),
        ))
    }

    pub async fn require_change_in(&mut self, folder: &Location) -> Result<()> {
        if self.reach(folder).await? == Reach::Change {
            return Ok(());
        }
        let message = format!(
            "{folder} belongs to a managed table, holds generated metadata, or belongs to a linked table on \
             which you have no `write` grant, so its files can't be changed here"
        );
        Err(Error::new(ErrorKind::Forbidden, message))
    }

    async fn reach(&mut self, folder: &Location) -> Result<Reach> {
        if let Some(&reach) = self.judged.get(folder) {
            return Ok(reach);
        }
        let reach = self.judge(folder).await?;
        self.judged.insert(folder.clone(), reach);
        Ok(reach)
    }

    async fn judge(&self, folder: &Location) -> Result<Reach> {
        let tables = self.catalog.db.tables_around(folder).await?;
        if let Some(owner) = tables.iter().find(|table| table.is_owner) {
            return Ok(self.granted(&owner.lineage).min(Reach::Read));
        }
        if folder.key().split('/').any(|segment| segment == TRANSLATIONS) {
            return Ok(Reach::Nothing);
        }
        // A folder may be linked twice; a grant on either link will do.
        let linked = tables
            .iter()
            .map(|table| self.reach_in_linked(folder, &table.folder, table.kind, &table.lineage));
        let mut best = linked.max();
        // A followed folder may hold tables that nobody has asked for yet, and that the database lacks.
        for follower in &self.followers {
            let Some(link) = &follower.link else { continue };
            let Some(below) = folder.relative_to(&link.area.folder).filter(|below| !below.is_empty()) else {
                continue;
            };
            let (store, options) =
                (self.catalog.store_of([&link.area]).await?, ShortcutOptions::from_stored(&link.options)?);
            let mut candidate = link.area.folder.clone();
            for segment in below.split('/').take(if link.discovered { 1 } else { 2 }) {
                candidate = candidate.join(segment)?;
                let kind = match (Detector { store: &store, options: &options }).table_at(&candidate).await {
                    Ok(None) => continue,
                    Ok(Some(kind)) => kind,
                    Err(error) if error.is_transient() => return Err(error),
                    // A table, though it isn't clear in which format.
                    Err(_) => Kind::Delta,
                };
                best = best.max(Some(self.reach_in_linked(folder, &candidate, kind, &follower.lineage)));
                break;
            }
        }
        Ok(best.unwrap_or(Reach::Change))
    }

    fn reach_in_linked(&self, folder: &Location, table: &Location, kind: Kind, lineage: &[Id]) -> Reach {
        let mirror = if kind == Kind::Delta { "metadata" } else { "_delta_log" };
        let in_mirror = folder.relative_to(table).and_then(|inside| inside.split('/').next()) == Some(mirror);
        self.granted(lineage).min(if in_mirror { Reach::Read } else { Reach::Change })
    }

    fn granted(&self, lineage: &[Id]) -> Reach {
        match [Level::Write, Level::Read].map(|level| self.call.caller.holds(level, lineage)) {
            [true, _] => Reach::Change,
            [_, true] => Reach::Read,
            _ => Reach::Nothing,
        }
    }
}
