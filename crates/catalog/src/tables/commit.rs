//! Commits to one or several tables, or to a view.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use sandur_convert::engine_commit::{FORMAT_PROPERTY, asks_for_delta};
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::Identifier;
use sandur_iceberg::properties::DELETE_AFTER_COMMIT;
use sandur_iceberg::requirement::Requirement;
use sandur_iceberg::update::Update;
use sandur_iceberg::view::{ViewRequirement, ViewUpdate};
use sandur_iceberg::{commit, view};
use sandur_state::access::{Call, Level};
use sandur_state::{Entry, Id, Kind};

use super::protection::require_grant_to_lift;
use crate::Catalog;
use crate::adopt::keep_mapped_names;
use crate::attempts::{swap_backoff, too_contended};
use crate::documents::Loaded;
use crate::entry_type::EntryType;
use crate::folders::check_new_snapshots;
use crate::metadata::Metadata;
use crate::properties::asks_for_protection;
use crate::versions::{Swap, Turn, name_as_transaction};

const MAX_TABLES_IN_TRANSACTION: usize = 1000;

pub struct Change {
    pub identifier: Identifier,
    pub edit: Edit,
}

pub enum Edit {
    Table { requirements: Vec<Requirement>, updates: Vec<Update> },
    View { requirements: Vec<ViewRequirement>, updates: Vec<ViewUpdate> },
}

/// How a commit finds what it changes.
#[derive(Clone, Copy)]
pub(crate) enum Lookup<'a> {
    ByName,
    /// For a commit of our own to this one table, whose name may pass to another while we prepare it.
    ById(&'a Entry),
}

impl Edit {
    fn entry_type(&self) -> EntryType {
        match self {
            Self::Table { .. } => EntryType::Table,
            Self::View { .. } => EntryType::View,
        }
    }

    pub(super) fn creates(&self) -> bool {
        matches!(self, Self::Table { requirements, .. } if requirements.iter().any(|it| matches!(it, Requirement::AssertCreate)))
    }

    /// `parent` is the current metadata and its file. `None` if nothing changes.
    fn apply(&self, parent: Option<(&Metadata, &str)>) -> Result<Option<Metadata>> {
        let table = |table| Metadata::Table(Arc::new(table));
        match (self, parent) {
            (Self::Table { requirements, updates }, None) => {
                Ok(commit::apply(None, requirements, updates, now_ms())?.map(table))
            }
            (Self::Table { requirements, updates }, Some((Metadata::Table(parent), file))) => {
                Ok(commit::apply(Some((parent, file)), requirements, updates, now_ms())?.map(table))
            }
            (Self::View { requirements, updates }, Some((Metadata::View(parent), _))) => {
                Ok(view::apply(parent, requirements, updates, now_ms())?
                    .map(|view| Metadata::View(Arc::new(view))))
            }
            _ => Err(Error::internal("A commit met metadata of another type of entry")),
        }
    }
}

impl Catalog {
    /// Applies all of `changes` or none, and returns the entries in the same order.
    ///
    /// A swap lost to another replica is checked against the new parent and tried again, so a conflict
    /// always means that a requirement failed.
    pub async fn commit(&self, call: &Call, warehouse: &str, changes: &[Change]) -> Result<Vec<Entry>> {
        self.commit_holding(call, warehouse, Lookup::ByName, changes, None).await
    }

    /// As [`Self::commit`], for a caller who may hold the `turn` of the one table that it changes.
    pub(crate) async fn commit_holding(
        &self,
        call: &Call,
        warehouse: &str,
        lookup: Lookup<'_>,
        changes: &[Change],
        turn: Option<(Id, Turn)>,
    ) -> Result<Vec<Entry>> {
        let outcome = self.apply_changes(call, warehouse, lookup, changes, turn).await;
        sandur_core::metrics::commit_ended(match &outcome {
            Ok(_) => "committed",
            Err(error) if error.kind() == ErrorKind::CommitFailed => "conflict",
            Err(error) if error.is_transient() => "failed",
            Err(_) => "refused",
        });
        outcome
    }

    async fn apply_changes(
        &self,
        call: &Call,
        warehouse: &str,
        lookup: Lookup<'_>,
        changes: &[Change],
        mut turn: Option<(Id, Turn)>,
    ) -> Result<Vec<Entry>> {
        ensure!(
            changes.len() <= MAX_TABLES_IN_TRANSACTION,
            "A transaction can't change more than {MAX_TABLES_IN_TRANSACTION} tables"
        );
        let mut named = HashSet::new();
        for Change { identifier, .. } in changes {
            ensure!(named.insert(identifier), "A transaction can name {identifier} only once");
        }
        let mut parents = self.find_parents(call, warehouse, lookup, changes).await?;
        if let Some(delta) = self.delta_target(call, warehouse, lookup, changes, &parents).await? {
            return Box::pin(self.commit_to_delta(call, warehouse, delta)).await;
        }
        parents.iter().flatten().try_for_each(refuse_unless_ours)?;
        if let ([change], [Some(stored)]) = (changes, &parents[..]) {
            let plan_on = |parent: Loaded| self.plan_on(call, change, parent);
            let overlapped =
                self.versions.commit_overlapping(call, stored.clone(), turn.take(), plan_on).await?;
            if let Some(entry) = overlapped {
                return Ok(vec![entry]);
            }
            parents = self.parents(call, warehouse, lookup, changes).await?;
        }
        drop(turn);
        self.commit_in_turn(call, warehouse, lookup, changes, parents).await
    }

    /// Holds the tables' queues until the changes are made.
    async fn commit_in_turn(
        &self,
        call: &Call,
        warehouse: &str,
        lookup: Lookup<'_>,
        changes: &[Change],
        mut parents: Vec<Option<Entry>>,
    ) -> Result<Vec<Entry>> {
        let by_id: BTreeMap<_, _> = parents.iter().flatten().map(|parent| (parent.id, parent)).collect();
        let mut turns = BTreeMap::new();
        for (id, parent) in by_id {
            turns.insert(id, self.versions.commit_turn(parent).await?);
        }
        for parent in parents.iter_mut().flatten() {
            if let Some(queue) = turns.get_mut(&parent.id) {
                queue.catch_up(parent).await;
            }
        }
        for wait in swap_backoff() {
            let planned = changes
                .iter()
                .zip(parents)
                .map(|(change, parent)| self.plan(call, warehouse, change, parent));
            let mut swaps = try_join_all(planned.collect::<Vec<_>>()).await?;
            name_as_transaction(&mut swaps)?;
            let entries: Vec<_> = swaps.iter().map(|swap| swap.after.clone()).collect();
            let changes_nothing = matches!(&swaps[..], [Swap { version: None, .. }]);
            if changes_nothing || self.versions.swap(call, &swaps, &entries).await? {
                for swap in &swaps {
                    if let Some(queue) = turns.get_mut(&swap.after.id) {
                        let _ = queue.propose(swap).send(());
                    }
                }
                return Ok(entries);
            }
            tokio::time::sleep(wait).await;
            parents = self.parents(call, warehouse, lookup, changes).await?;
        }
        Err(too_contended())
    }

    /// As [`Self::find_parents`], if our pointer decides the version of each.
    async fn parents(
        &self,
        call: &Call,
        warehouse: &str,
        lookup: Lookup<'_>,
        changes: &[Change],
    ) -> Result<Vec<Option<Entry>>> {
        let parents = self.find_parents(call, warehouse, lookup, changes).await?;
        parents.iter().flatten().try_for_each(refuse_unless_ours)?;
        Ok(parents)
    }

    /// What each change applies to; `None` for one that creates its table.
    async fn find_parents(
        &self,
        call: &Call,
        warehouse: &str,
        lookup: Lookup<'_>,
        changes: &[Change],
    ) -> Result<Vec<Option<Entry>>> {
        let mut parents = Vec::with_capacity(changes.len());
        for Change { identifier, edit } in changes {
            if edit.creates() {
                parents.push(None);
                continue;
            }
            let entry = match lookup {
                Lookup::ByName => {
                    self.namespaces
                        .entry(call, warehouse, identifier, edit.entry_type(), Level::Write)
                        .await?
                }
                Lookup::ById(known) => {
                    let entry = self.versions.reread(known).await?;
                    call.caller.require(Level::Write, &entry.lineage, identifier)?;
                    entry
                }
            };
            parents.push(Some(entry));
        }
        Ok(parents)
    }

    async fn plan(
        &self,
        call: &Call,
        warehouse: &str,
        change: &Change,
        parent: Option<Entry>,
    ) -> Result<Swap> {
        let Some(parent) = parent else {
            return self
                .plan_staged_create(call, warehouse, &change.identifier, || change.edit.apply(None))
                .await;
        };
        self.plan_on(call, change, self.versions.open_pointer(parent).await?).await
    }

    async fn plan_on(&self, call: &Call, change: &Change, parent: Loaded) -> Result<Swap> {
        let Loaded { entry: before, document, .. } = parent;
        let current = document.metadata().await?;
        let Some(mut metadata) =
            change.edit.apply(Some((current, document.location.as_deref().unwrap_or_default())))?
        else {
            return Ok(Swap { after: before.clone(), before: Some(before), version: None });
        };
        require_grant_to_lift(call, &before, asks_for_protection(metadata.properties()))?;
        keep_mapped_names(current, &mut metadata)?;
        ensure!(
            metadata.properties().get(FORMAT_PROPERTY) == current.properties().get(FORMAT_PROPERTY)
                || !asks_for_delta(metadata.properties())?,
            "`{FORMAT_PROPERTY}` decides the format only of a new table"
        );
        let mut after = before.clone();
        self.folders.adopt(call, &mut after, Some(current), &metadata).await?;
        check_new_snapshots(&after, Some(current), &metadata)?;
        self.refuse_if_planned_before_adoption(&after, current, &metadata).await?;
        self.versions.record_retirements(after.id, current, &metadata).await?;
        let expired_files = expired_metadata_files(current, &metadata);
        let mut swap = Swap::to_new_file(Some(before), after, metadata, Some(document.json.len())).await?;
        if let Some(version) = &mut swap.version {
            version.expired_files = expired_files;
        }
        Ok(swap)
    }
}

pub(crate) fn refuse_unless_ours(entry: &Entry) -> Result<()> {
    let name = &entry.identifier;
    let folder = &entry.area.folder;
    match entry.kind {
        Kind::Managed | Kind::View => Ok(()),
        Kind::Delta => Err(Error::invalid(format!(
            "{name} is a Delta table that Sandur shows as Iceberg, read-only: its _delta_log decides its current \
             version. Write to {folder} with a Delta writer, or set the option `writable` of its shortcut"
        ))),
        Kind::Remote => Err(Error::invalid(format!(
            "{name} is read-only, since it follows a table of another catalog. Commit through that catalog"
        ))),
        Kind::IcebergFolder => Err(Error::invalid(format!(
            "{name} is a read-only shortcut to {folder}, which another system writes. Commit through that system"
        ))),
    }
}

/// The files that have dropped out of the metadata log, if the table asks for them to be deleted.
fn expired_metadata_files(before: &Metadata, after: &Metadata) -> Vec<String> {
    let Some(before) = before.as_table() else { return Vec::new() };
    let Some(table) = after.as_table() else { return Vec::new() };
    if !table.is_enabled(DELETE_AFTER_COMMIT) {
        return Vec::new();
    }
    let kept: HashSet<&str> = table.metadata_log.iter().map(|entry| &*entry.metadata_file).collect();
    let logged = before.metadata_log.iter().map(|entry| &*entry.metadata_file);
    // A registered file's log could name anything, a data file included.
    logged
        .filter(|file| !kept.contains(*file) && file.contains(".metadata.json"))
        .map(str::to_owned)
        .collect()
}
