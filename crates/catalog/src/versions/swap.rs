//! The one way that new metadata becomes current: write its file, then move the pointer by compare-and-swap.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use sandur_core::clock::now_ms;
use sandur_core::error::{ErrorKind, Result};
use sandur_core::secret::sha256_hex;
use sandur_iceberg::retirement::Retirements;
use sandur_state::access::Call;
use sandur_state::{Entry, Id, Kind, Pointer};
use sandur_storage::Location;

use super::Versions;
use super::publish::EntryChange;
use super::recent_commits::Committed;
use crate::documents::{Document, compute};
use crate::entry_type::EntryType;
use crate::metadata::Metadata;
use crate::properties::asks_for_protection;

/// One entry's part in an atomic change.
pub(crate) struct Swap {
    /// As it is stored, live or staged; `None` for a new entry.
    pub before: Option<Entry>,
    pub after: Entry,
    /// `None` if the entry only has to stay as it is.
    pub version: Option<Version>,
}

pub(crate) struct Version {
    pub document: Arc<Document>,
    /// The file to write first; `None` if it is already there.
    pub file: Option<(Location, Bytes)>,
    /// Earlier metadata files to delete once this one is current.
    pub expired_files: Vec<String>,
}

impl Swap {
    /// Points `after` at a new file that holds `metadata`. `size_hint` is about how large that is.
    pub async fn to_new_file(
        before: Option<Entry>,
        after: Entry,
        metadata: Metadata,
        size_hint: Option<usize>,
    ) -> Result<Self> {
        let previous = after.pointer.clone();
        let (pointer, version) = compute(size_hint.unwrap_or(usize::MAX), move || {
            let json = metadata.to_json_of_about(size_hint.unwrap_or(0))?;
            let (location, stored) =
                metadata.next_file(previous.as_ref().map(|it| it.location.as_str()), &json)?;
            let pointer = Pointer { hash: sha256_hex(&stored), location };
            let file = Some((Location::parse(&pointer.location)?, stored));
            let document = Document::stored(&pointer, json, metadata.entry_type(), Some(metadata));
            Ok((pointer, Version { document, file, expired_files: Vec::new() }))
        })
        .await?;
        Ok(Self::to(before, after, pointer, version))
    }

    pub fn to(before: Option<Entry>, after: Entry, pointer: Pointer, version: Version) -> Self {
        let properties = version.document.parsed().map(Metadata::properties);
        let protected = properties.map_or(after.protected, asks_for_protection);
        let after = Entry { pointer: Some(pointer), protected, revision: after.revision + 1, ..after };
        Self { before, after, version: Some(version) }
    }

    /// Every transaction takes its rows in this order, so two can't wait for each other.
    pub fn lock_order(&self) -> impl Ord + use<> {
        let is_live = self.before.as_ref().is_some_and(|before| before.pointer.is_some());
        let name = self.after.identifier.clone();
        (!is_live, is_live.then_some(self.after.id), name.namespace, name.name)
    }

    fn change(&self) -> EntryChange<'_> {
        match (&self.before, &self.version) {
            (before, Some(version)) => EntryChange::Version {
                before: before.as_ref(),
                after: &self.after,
                document: &version.document,
            },
            (None, None) => EntryChange::Create(&self.after),
            (Some(_), None) => EntryChange::Keep(&self.after),
        }
    }

    fn file(&self) -> Option<&(Location, Bytes)> {
        self.version.as_ref()?.file.as_ref()
    }
}

impl Versions {
    /// Makes all of `swaps` or none. False if someone else changed an entry, or took a name, first.
    /// `outcome` is what a repeat of the request gets.
    pub(crate) async fn swap(
        &self,
        call: &Call,
        swaps: &[Swap],
        outcome: &(impl serde::Serialize + Sync),
    ) -> Result<bool> {
        self.swap_by(swaps, self.move_pointers(call, swaps, outcome)).await
    }

    /// As [`Self::swap`], where `move_pointers` is awaited once the files are written.
    pub(super) async fn swap_by(
        &self,
        swaps: &[Swap],
        move_pointers: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        let written = join_all(swaps.iter().map(|swap| self.write_file(swap)))
            .await
            .into_iter()
            .collect::<Result<()>>();
        let swapped = match written {
            Ok(()) => move_pointers.await,
            Err(error) => Err(error),
        };
        if !matches!(swapped, Ok(false)) {
            self.note_commits(swaps);
        }
        match &swapped {
            Ok(true) => drop(join_all(swaps.iter().map(|swap| self.retire_parent(swap))).await),
            // The files may be current, so they stay.
            Err(error) if error.kind() == ErrorKind::CommitStateUnknown => {}
            _ => drop(join_all(swaps.iter().map(|swap| self.take_back_file(swap))).await),
        }
        swapped
    }

    /// Has mirrors follow those of `swaps` that changed a stored entry, or may have.
    pub(crate) fn note_commits(&self, swaps: &[Swap]) {
        for swap in swaps.iter().filter(|swap| swap.before.is_some()) {
            self.recent_commits.add(Committed::Table(swap.after.id));
        }
    }

    /// Call it before the swap: a record of a commit that then fails only keeps files for longer.
    pub(crate) async fn record_retirements(
        &self,
        table: Id,
        before: &Metadata,
        after: &Metadata,
    ) -> Result<()> {
        let (Some(before), Some(after)) = (before.as_table(), after.as_table()) else { return Ok(()) };
        let now = now_ms();
        let retirements = Retirements::of_commit(before, after, now);
        let Some(latest_ms) = retirements.latest_ms() else { return Ok(()) };
        let recorded = self.db.record_retirements(table, &retirements, latest_ms.min(now)).await;
        // Whatever became of the record, the commit has not been made.
        recorded.map_err(|error| error.with_kind(ErrorKind::Unavailable))
    }

    pub(crate) async fn write_file(&self, swap: &Swap) -> Result<()> {
        if let Some((location, content)) = swap.file() {
            self.connections.store_of(swap.after.areas()).await?.put(location, content.clone()).await?;
        }
        // Cached before the pointer moves, so that no load has to read the file back.
        if let (Some(pointer), Some(version)) = (&swap.after.pointer, &swap.version) {
            self.documents.put(pointer, version.document.clone()).await;
        }
        Ok(())
    }

    pub(super) async fn move_pointers(
        &self,
        call: &Call,
        swaps: &[Swap],
        outcome: &(impl serde::Serialize + Sync),
    ) -> Result<bool> {
        if let [swap] = swaps
            && self.publish_in_batch(call, swap.change(), outcome).await?
        {
            return Ok(true);
        }
        let mut in_order: Vec<_> = swaps.iter().collect();
        in_order.sort_by_cached_key(|swap| swap.lock_order());
        let mut tx = self.db.begin().await?;
        for swap in in_order {
            if !self.publish(call, swap.change(), Some(&mut tx)).await?.is_published() {
                return Ok(false);
            }
        }
        tx.commit_with(call.receipt(), outcome).await.map(|_| true)
    }

    async fn retire_parent(&self, swap: &Swap) {
        let Some(version) = &swap.version else { return };
        // The parent itself stays cached a little longer: its own commit may not have been answered yet.
        if let Some(superseded) = swap.before.as_ref().and_then(|before| before.pointer.as_ref()) {
            self.documents.supersede(superseded).await;
        }
        for file in &version.expired_files {
            self.delete_metadata_file(&swap.after, file).await;
        }
        if let Err(error) = self.copy_to_former_folder(swap).await {
            tracing::warn!(id = %swap.after.id, %error, "cannot copy a moved table's metadata to its former folder");
        }
    }

    /// A database that is restored from a backup knows only the table's former folders. There the copy shows
    /// that the table has newer commits, and so stops a vacuum or purge.
    async fn copy_to_former_folder(&self, swap: &Swap) -> Result<()> {
        let (Some(before), Some((file, content))) = (&swap.before, swap.file()) else { return Ok(()) };
        let Some(former) = &before.pointer else { return Ok(()) };
        if before.kind != Kind::Managed || before.areas().any(|area| area.folder.contains(file)) {
            return Ok(());
        }
        let Some(folder) = Location::parse(&former.location)?.parent() else { return Ok(()) };
        self.connections
            .store_of(before.areas())
            .await?
            .put(&folder.join(file.name())?, content.clone())
            .await
    }

    pub(crate) async fn take_back_file(&self, swap: &Swap) {
        if let (Some(_), Some(pointer)) = (swap.file(), &swap.after.pointer) {
            self.documents.forget(pointer).await;
            self.delete_metadata_file(&swap.after, &pointer.location).await;
        }
    }

    /// A failure only leaves an orphan. The store is confined, whatever a registered file's log names.
    async fn delete_metadata_file(&self, entry: &Entry, file: &str) {
        let delete =
            async { self.connections.store_of(entry.areas()).await?.delete(&Location::parse(file)?).await };
        if let Err(error) = delete.await {
            let entry_type = EntryType::of(entry.kind);
            tracing::warn!(?entry_type, id = %entry.id, %error, "cannot delete a metadata file that is no longer needed");
        }
    }
}
