//! The only code that changes a table or view in the database.

use sandur_core::clock::{SECOND_MS, now_ms};
use sandur_core::error::{Error, Result};
use sandur_state::access::Call;
use sandur_state::jobs::{Jobs, Work};
use sandur_state::{DroppedTable, Entry, Garbage, Id, NewEntry, State, StoredConversion, StoredMirror, Tx};

use super::Versions;
use super::events::{events_of, version_event};
use super::jobs::{Purge, queue_mirror_end};
use crate::areas::outermost;
use crate::documents::Document;

pub(crate) enum EntryChange<'a> {
    /// A new Delta table or shortcut.
    Create(&'a Entry),
    /// Holds the folders of a table that a later commit creates.
    Stage(&'a Entry),
    /// Gives a staged Delta table its name. `after` is one revision beyond `before`.
    CreateStaged { before: &'a Entry, after: &'a Entry },
    /// Points a table or view at `document`. `before` is live or staged, or `None` for a new entry.
    Version { before: Option<&'a Entry>, after: &'a Entry, document: &'a Document },
    /// Other folders or options, at the same version. `after` is one revision beyond `before`, which is live.
    Update { before: &'a Entry, after: &'a Entry },
    /// Makes the Delta table `before` the managed table `after`, which has a mirror and a new conversion record.
    Adopt { before: &'a Entry, after: &'a Entry, conversion: &'a StoredConversion, mirror: &'a StoredMirror },
    /// `after` has the new name, and is one revision beyond `before`.
    Rename { before: &'a Entry, after: &'a Entry },
    /// Changes nothing, and keeps the entry as it was read until the transaction ends.
    Keep(&'a Entry),
    /// The purge of a `restorable` table waits until the table is given up. Wake the jobs after the commit.
    Drop { entry: &'a Entry, purge: bool, restorable: bool },
    /// Removes a table that a followed folder no longer shows, unless it has been adopted since.
    Forget(&'a Entry),
    /// Brings the table `dropped` back as `entry`, which has a new id.
    Restore { dropped: Id, entry: &'a Entry },
    /// Ends the time in which a dropped table can be restored. Wake the jobs after the commit.
    GiveUp(Box<DroppedTable>),
    /// Removes a staged or purging entry, which frees its folders. A live one stays.
    Release(Id),
    /// The same for all entries that were staged before this time, or whose purge failed or was cancelled.
    ReleaseAbandoned { staged_before_ms: i64 },
}

/// Unless a change was published, its transaction must not be committed.
#[must_use]
pub(crate) enum Outcome {
    Published,
    /// The entry, or the dropped table, is no longer as it was read.
    Stale,
    NameTaken,
    /// The row can't be stored, as when its namespace has been dropped. A caller that tries again finds the cause
    /// when it reads anew.
    Refused(Error),
}

impl Outcome {
    fn of(written: Result<bool>, if_unwritten: Self) -> Result<Self> {
        match written {
            Ok(true) => Ok(Self::Published),
            Ok(false) => Ok(if_unwritten),
            Err(error) if error.is_transient() => Err(error),
            Err(error) => Ok(Self::Refused(error)),
        }
    }

    pub fn is_published(&self) -> bool {
        matches!(self, Self::Published)
    }

    /// Whether the change was published, for a caller to whom a refusal is a failure.
    pub fn into_result(self) -> Result<bool> {
        match self {
            Self::Refused(error) => Err(error),
            outcome => Ok(outcome.is_published()),
        }
    }
}

impl Versions {
    /// Makes `change`, with its events and the claims on folders that go with it, as part of `tx`. Without one it
    /// commits at once.
    #[sandur_core::boxed]
    pub(crate) async fn publish<'a>(
        &self,
        call: &'a Call,
        change: EntryChange<'a>,
        tx: Option<&mut Tx>,
    ) -> Result<Outcome> {
        if let Some(tx) = tx {
            return self.write_change(tx, call, change).await;
        }
        let mut tx = self.db.begin().await?;
        let outcome = self.write_change(&mut tx, call, change).await?;
        if outcome.is_published() {
            tx.commit().await?;
        }
        Ok(outcome)
    }

    /// Commits a change that only moves a pointer, and `outcome` for a repeat of the request, in one statement with
    /// other such changes. False if nothing was done, for whatever reason: [`Self::publish`] then decides.
    pub(super) async fn publish_in_batch(
        &self,
        call: &Call,
        change: EntryChange<'_>,
        outcome: &(impl serde::Serialize + Sync),
    ) -> Result<bool> {
        let EntryChange::Version { before: Some(before), after, document } = change else { return Ok(false) };
        if !moves_only_the_pointer(before, after) {
            return Ok(false);
        }
        let event = version_event(call, Some(before), after, document).await?;
        self.db.move_pointer_in_batch(after, event, call.receipt(), outcome).await
    }

    async fn write_change(&self, tx: &mut Tx, call: &Call, change: EntryChange<'_>) -> Result<Outcome> {
        if let EntryChange::Forget(entry) = change
            && !tx.hold_linked_entry(entry.id).await?
        {
            return Ok(Outcome::Published);
        }
        let events = events_of(call, &change).await?;
        let outcome = self.write_rows(tx, call, change).await?;
        if outcome.is_published() {
            for event in events {
                tx.record(event).await?;
            }
        }
        Ok(outcome)
    }

    async fn write_rows(&self, tx: &mut Tx, call: &Call, change: EntryChange<'_>) -> Result<Outcome> {
        match change {
            EntryChange::Create(entry) | EntryChange::Version { before: None, after: entry, .. } => {
                insert(tx, call, entry, State::Live).await
            }
            EntryChange::Stage(entry) => insert(tx, call, entry, State::Staged).await,
            EntryChange::Update { before, after }
            | EntryChange::CreateStaged { before, after }
            | EntryChange::Version { before: Some(before), after, .. } => update(tx, before, after).await,
            EntryChange::Adopt { before, after, conversion, mirror } => {
                self.write_adoption(tx, before, after, conversion, mirror).await
            }
            EntryChange::Rename { after, .. } => Outcome::of(tx.swap_entry(after).await, Outcome::Stale),
            EntryChange::Keep(entry) => Outcome::of(tx.hold_entry(entry).await, Outcome::Stale),
            EntryChange::Drop { entry, purge, restorable } => {
                self.write_drop(tx, call, entry, purge, restorable).await
            }
            EntryChange::Forget(entry) => self.remove_entry(tx, entry.id).await.map(|()| Outcome::Published),
            EntryChange::Restore { dropped, entry } => restore(tx, call, dropped, entry).await,
            EntryChange::GiveUp(dropped) => give_up(tx, call, *dropped).await,
            EntryChange::Release(id) => tx.forget_entry(id).await.map(|()| Outcome::Published),
            EntryChange::ReleaseAbandoned { staged_before_ms } => {
                tx.forget_entries_staged_before(staged_before_ms).await?;
                tx.forget_abandoned_purges(Purge::KIND).await?;
                Ok(Outcome::Published)
            }
        }
    }

    async fn write_adoption(
        &self,
        tx: &mut Tx,
        before: &Entry,
        after: &Entry,
        conversion: &StoredConversion,
        mirror: &StoredMirror,
    ) -> Result<Outcome> {
        if !tx.swap_entry(after).await? || !tx.swap_conversion(after.id, conversion).await? {
            return Ok(Outcome::Stale);
        }
        if let Some(generated) = before.generated_area() {
            tx.release_folder(&generated.folder, before.id).await?;
            let due = now_ms() + self.translation_grace_ms;
            tx.discard(generated.connection, &Garbage::Folder(generated.folder.clone()), due).await?;
        }
        update_claims(tx, before.shortcut.is_none().then_some(before), after).await?;
        tx.delete_mirror(after.id).await?;
        tx.save_mirror(mirror, now_ms() + mirror.poll_seconds * SECOND_MS).await?;
        Ok(Outcome::Published)
    }

    async fn write_drop(
        &self,
        tx: &mut Tx,
        call: &Call,
        entry: &Entry,
        purge: bool,
        restorable: bool,
    ) -> Result<Outcome> {
        if !tx.hold_entry(entry).await? {
            return Ok(Outcome::Stale);
        }
        if restorable {
            self.drop_restorably(tx, call, entry, purge).await?;
        } else if purge {
            self.discard_conversion(tx, entry.id).await?;
            tx.mark_purging(entry.id).await?;
            Jobs::add(tx, call, &Purge::of(entry)).await?;
        } else {
            self.remove_entry(tx, entry.id).await?;
        }
        Ok(Outcome::Published)
    }

    /// Drops an owned table that `tx` holds, and leaves its purge for later.
    async fn drop_restorably(&self, tx: &mut Tx, call: &Call, entry: &Entry, purge: bool) -> Result<()> {
        self.remove_entry(tx, entry.id).await?;
        let now = now_ms();
        let dropped = DroppedTable {
            entry: entry.clone(),
            purge_requested: purge,
            dropped_by: call.caller.name.clone(),
            dropped_at_ms: now,
            expires_at_ms: now + self.undrop_ms,
        };
        tx.insert_dropped_table(&dropped).await
    }

    /// Forgets an entry. Of its files, only those that we generated go.
    async fn remove_entry(&self, tx: &mut Tx, id: Id) -> Result<()> {
        self.discard_conversion(tx, id).await?;
        tx.delete_entry(id).await
    }

    async fn discard_conversion(&self, tx: &mut Tx, id: Id) -> Result<()> {
        queue_mirror_end(tx, id).await?;
        match tx.delete_conversion(id).await? {
            Some(output) => {
                let due = now_ms() + self.translation_grace_ms;
                tx.discard(output.connection, &Garbage::Folder(output.folder), due).await
            }
            None => Ok(()),
        }
    }
}

fn moves_only_the_pointer(before: &Entry, after: &Entry) -> bool {
    before.pointer.is_some()
        && before.kind == after.kind
        && before.shortcut == after.shortcut
        && before.lineage == after.lineage
        && before.identifier == after.identifier
        && before.areas().eq(after.areas())
        && before.approved_roots == after.approved_roots
}

async fn insert(tx: &mut Tx, call: &Call, entry: &Entry, state: State) -> Result<Outcome> {
    let inserted = tx.insert_entry(NewEntry { entry, state, created_by: &call.caller.id }).await;
    let outcome = Outcome::of(inserted, Outcome::NameTaken)?;
    if outcome.is_published() {
        update_claims(tx, None, entry).await?;
    }
    Ok(outcome)
}

async fn update(tx: &mut Tx, before: &Entry, after: &Entry) -> Result<Outcome> {
    let outcome = Outcome::of(tx.swap_entry(after).await, Outcome::Stale)?;
    if outcome.is_published() {
        update_claims(tx, Some(before), after).await?;
    }
    Ok(outcome)
}

async fn restore(tx: &mut Tx, call: &Call, dropped: Id, entry: &Entry) -> Result<Outcome> {
    if !tx.take_dropped_table(dropped).await? {
        return Ok(Outcome::Stale);
    }
    let outcome = insert(tx, call, entry, State::Live).await?;
    if outcome.is_published() {
        tx.carry_over_records(dropped, entry.id).await?;
    }
    Ok(outcome)
}

async fn give_up(tx: &mut Tx, call: &Call, dropped: DroppedTable) -> Result<Outcome> {
    let id = dropped.entry.id;
    if !tx.take_dropped_table(id).await? {
        return Ok(Outcome::Stale);
    }
    if dropped.purge_requested {
        let entry = Entry { lineage: vec![id], ..dropped.entry };
        tx.insert_entry(NewEntry { entry: &entry, state: State::Purging, created_by: &call.caller.id })
            .await?;
        update_claims(tx, None, &entry).await?;
        Jobs::add(tx, call, &Purge::of(&entry)).await?;
    }
    Ok(Outcome::Published)
}

/// Makes the database's claims match `entry`, which had those of `before`. A shortcut claims nothing.
async fn update_claims(tx: &mut Tx, before: Option<&Entry>, entry: &Entry) -> Result<()> {
    if entry.shortcut.is_some() {
        return Ok(());
    }
    let held = before.map(|before| outermost(before.areas())).unwrap_or_default();
    let needed = outermost(entry.areas());
    for folder in &held {
        if !needed.contains(folder) {
            tx.release_folder(folder, entry.id).await?;
        }
    }
    for folder in &needed {
        if !held.contains(folder) {
            tx.claim_folder(folder, entry.id).await?;
        }
    }
    Ok(())
}
