//! Reads the lines of commits in a table's folders, and describes them to whoever must choose.

use sandur_core::clock::format_ms;
use sandur_core::error::Result;
use sandur_state::jobs::Progress;
use sandur_state::{Area, Entry};
use sandur_storage::Location;

use super::Recovery;
use crate::areas::{MAX_AREAS, outermost};
use crate::folders::{Folders, Inherited, Purpose};
use crate::inventory::{DeletionScope, Inventory, Line, Lines};
use crate::metadata::Metadata;
use crate::versions::TransactionPart;

const COLUMNS_SHOWN: usize = 5;

pub(super) struct Survey {
    pub lines: Lines,
    /// The entry with every folder that was looked into.
    pub reach: Entry,
    /// The metadata files that led to other folders, oldest first.
    pub moves: Vec<Location>,
}

impl Recovery<'_> {
    /// Follows newer commits into the folders that they move the table to. That only reads.
    pub(super) async fn survey(
        &self,
        entry: &Entry,
        current: Option<(Location, Metadata)>,
    ) -> Result<Survey> {
        let mut reach = entry.clone();
        let mut moves = Vec::new();
        loop {
            let lines = self.inventory(&reach).await?.lines(current.clone()).await?;
            match self.next_move(&reach, &lines).await? {
                Some((file, area)) if reach.areas().count() < MAX_AREAS => {
                    reach.extra_areas.push(area);
                    if !moves.contains(&file) {
                        moves.push(file);
                    }
                }
                _ => return Ok(Survey { lines, reach, moves }),
            }
        }
    }

    /// For a table of which the catalog has no version.
    pub(super) async fn lines_in(&self, entry: &Entry) -> Result<Vec<Line>> {
        Ok(self.inventory(entry).await?.lines(None).await?.others)
    }

    async fn inventory(&self, entry: &Entry) -> Result<Inventory> {
        let scope = DeletionScope {
            store: self.catalog.connections.store_of(entry.areas()).await?.read_only(),
            folders: outermost(entry.areas()).into_iter().cloned().collect(),
            skipped: Vec::new(),
            inherited: Inherited::default(),
            tables: vec![entry.id],
            has_mirror: false,
            served_versions: Vec::new(),
        };
        Inventory::list(&scope, &Progress::detached(), |_, _| false, true).await
    }

    async fn next_move(&self, reach: &Entry, lines: &Lines) -> Result<Option<(Location, Area)>> {
        let may_be_newer =
            |line: &&Line| lines.current.as_ref().is_none_or(|current| line.continues(current));
        for line in lines.others.iter().filter(may_be_newer) {
            for folder in Folders::folders_lacking(reach, &line.metadata).unwrap_or_default() {
                // No commit could have moved the table to another table's folder, or around a warehouse.
                let area = async {
                    self.catalog.folders.check_linkable(&folder).await?;
                    self.catalog.folders.reach(self.call, &folder, Purpose::Own).await
                };
                match area.await {
                    Ok(area) => return Ok(Some((line.file.clone(), area))),
                    Err(error) if error.is_transient() => return Err(error),
                    Err(_) => {}
                }
            }
        }
        Ok(None)
    }
}

/// What `entry` would gain by taking the line's version. Any writer of a table can put a metadata file in its folder,
/// so only an operator may grant this. `None` if it gains nothing.
pub(super) fn further_folders(entry: &Entry, line: &Line) -> Option<String> {
    let lacking = Folders::folders_lacking(entry, &line.metadata)
        .and_then(|folders| Ok([folders, Folders::roots_lacking(entry, &line.metadata)?].concat()));
    match lacking {
        Ok(folders) if folders.is_empty() => None,
        Ok(folders) => Some(folders.iter().map(Location::as_str).collect::<Vec<_>>().join(", ")),
        Err(error) => Some(format!("a folder that is not valid ({error})")),
    }
}

/// Enough to know a version by. `entry` is what would take it.
pub(super) fn describe(entry: &Entry, line: &Line) -> String {
    let mut facts = vec![format!("written at {}", format_ms(line.written_ms))];
    match line.metadata.as_table() {
        None => facts.push("a view".to_owned()),
        Some(table) => {
            let snapshot = table.current_snapshot();
            facts
                .push(snapshot.map_or("no snapshot".to_owned(), |it| format!("snapshot {}", it.snapshot_id)));
            if let Some(records) = snapshot.and_then(|snapshot| snapshot.summary.get("total-records")) {
                facts.push(format!("total-records {records}"));
            }
            if let Ok(schema) = table.current_schema() {
                let names: Vec<_> =
                    schema.fields.iter().take(COLUMNS_SHOWN).map(|it| it.name.as_str()).collect();
                facts.push(format!("first columns {}", names.join(", ")));
            }
        }
    }
    if let Some(TransactionPart { transaction, count, .. }) = TransactionPart::of(&line.file) {
        facts.push(format!("one of {count} commits in the transaction {transaction}"));
    }
    facts.extend(further_folders(entry, line).map(|folders| format!("gives the table {folders}")));
    facts.join("; ")
}
