//! The one way that new metadata becomes current: write its file, then move the pointer by compare-and-swap.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use super::documents::compute;
use super::folders::update_claims;
use super::metadata::Metadata;
use super::{Catalog, Document, Sort};
use crate::access::Call;
use crate::error::{ErrorKind, Result};
use crate::secret::sha256_hex;
use crate::state::{Entry, NewEntry, Pointer, State};
use crate::storage::Location;

/// One entry's part in an atomic change.
pub(super) struct Swap {
    /// As it is stored, live or staged; `None` for a new entry.
    pub before: Option<Entry>,
    pub after: Entry,
    /// `None` if the entry only has to stay as it is.
    pub version: Option<Version>,
}

pub(super) struct Version {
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
            let document = Document::stored(&pointer, json, metadata.sort(), Some(metadata));
            Ok((pointer, Version { document, file, expired_files: Vec::new() }))
        })
        .await?;
        Ok(Self::to(before, after, pointer, version))
    }

    pub fn to(before: Option<Entry>, after: Entry, pointer: Pointer, version: Version) -> Self {
        let after = Entry { pointer: Some(pointer), revision: after.revision + 1, ..after };
        Self { before, after, version: Some(version) }
    }

    /// Every transaction takes its rows in this order, so two can't wait for each other.
    pub fn lock_order(&self) -> impl Ord + use<> {
        let is_live = self.before.as_ref().is_some_and(|before| before.pointer.is_some());
        let name = self.after.identifier.clone();
        (!is_live, is_live.then_some(self.after.id), name.namespace, name.name)
    }

    fn moves_only_the_pointer(&self) -> bool {
        let (Some(before), after, Some(_)) = (&self.before, &self.after, &self.version) else { return false };
        before.pointer.is_some()
            && before.lineage == after.lineage
            && before.identifier == after.identifier
            && before.areas().eq(after.areas())
            && before.shared_folders == after.shared_folders
    }

    fn file(&self) -> Option<&(Location, Bytes)> {
        self.version.as_ref()?.file.as_ref()
    }
}

impl Catalog {
    /// Makes all of `swaps` or none. False if someone else changed an entry, or took a name, first.
    /// `outcome` is what a repeat of the request gets.
    pub(super) async fn swap(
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
            swaps
                .iter()
                .filter(|swap| swap.before.is_some())
                .for_each(|swap| self.followers.note_commit(swap.after.id));
        }
        match &swapped {
            Ok(true) => drop(join_all(swaps.iter().map(|swap| self.retire_parent(swap))).await),
            // The files may be current, so they stay.
            Err(error) if error.kind() == ErrorKind::CommitStateUnknown => {}
            _ => drop(join_all(swaps.iter().map(|swap| self.take_back_file(swap))).await),
        }
        swapped
    }

    pub(super) async fn write_file(&self, swap: &Swap) -> Result<()> {
        if let Some((location, content)) = swap.file() {
            self.store_of(swap.after.areas()).await?.put(location, content.clone()).await?;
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
        if let ([swap], None) = (swaps, call.receipt())
            && swap.moves_only_the_pointer()
        {
            return self.db.move_pointer(&swap.after).await;
        }
        let mut in_order: Vec<_> = swaps.iter().collect();
        in_order.sort_by_cached_key(|swap| swap.lock_order());
        let mut tx = self.db.begin().await?;
        for Swap { before, after, version } in in_order {
            let moved = match (before, version) {
                (None, _) => {
                    tx.insert_entry(NewEntry {
                        entry: after,
                        state: State::Live,
                        created_by: &call.caller.id,
                    })
                    .await
                }
                (Some(_), Some(_)) => tx.swap_entry(after).await,
                (Some(_), None) => tx.hold_entry(after).await,
            };
            match moved {
                Ok(true) => update_claims(&mut tx, before.as_ref(), after).await?,
                Err(error) if error.is_transient() => return Err(error),
                // Lost, or its name was taken or its namespace dropped; reading again shows which.
                _ => return Ok(false),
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
    }

    pub(super) async fn take_back_file(&self, swap: &Swap) {
        if let (Some(_), Some(pointer)) = (swap.file(), &swap.after.pointer) {
            self.documents.forget(pointer).await;
            self.delete_metadata_file(&swap.after, &pointer.location).await;
        }
    }

    /// A failure only leaves an orphan. The store is confined, whatever a registered file's log names.
    async fn delete_metadata_file(&self, entry: &Entry, file: &str) {
        let delete = async { self.store_of(entry.areas()).await?.delete(&Location::parse(file)?).await };
        if let Err(error) = delete.await {
            let sort = Sort::of(entry.kind);
            tracing::warn!(?sort, id = %entry.id, %error, "cannot delete a metadata file that is no longer needed");
        }
    }
}
