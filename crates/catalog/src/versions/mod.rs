//! The current version of each table and view: reading it, and publishing the next.

mod commit_queue;
mod dropped;
mod events;
mod jobs;
mod metadata_cache;
mod publish;
mod recent_commits;
mod swap;
mod transaction_part;

use std::sync::Arc;

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::sha256_hex;
use sandur_state::jobs::Jobs;
use sandur_state::{Area, Db, Entry, Pointer};
use sandur_storage::Location;
use sandur_storage::cache::Cache;

use self::commit_queue::CommitQueue;
pub(crate) use self::commit_queue::{MAX_UNDER_WAY, Turn};
pub(crate) use self::jobs::EndMirror;
pub use self::jobs::Purge;
use self::metadata_cache::MetadataCache;
pub(crate) use self::publish::{EntryChange, Outcome};
pub(crate) use self::recent_commits::Committed;
use self::recent_commits::RecentCommits;
pub(crate) use self::swap::{Swap, Version};
pub(crate) use self::transaction_part::{TransactionPart, name_as_transaction};
use crate::attempts::{MAX_SWAP_ATTEMPTS, too_contended};
use crate::connections::Connections;
use crate::documents::{Document, Loaded, compute};
use crate::entry_type::EntryType;
use crate::locks::Queues;
use crate::metadata::{MAX_METADATA_BYTES, json_of_file};
use crate::settings::Settings;

pub(crate) struct Versions {
    db: Db,
    jobs: Jobs,
    connections: Arc<Connections>,
    documents: MetadataCache,
    /// By entry.
    commit_queues: Queues<CommitQueue>,
    recent_commits: RecentCommits,
    undrop_ms: i64,
    translation_grace_ms: i64,
}

impl Versions {
    pub(crate) fn new(
        db: Db,
        jobs: Jobs,
        connections: Arc<Connections>,
        cache: &Cache,
        settings: &Settings,
    ) -> Self {
        Self {
            db,
            jobs,
            connections,
            documents: MetadataCache::new(cache),
            commit_queues: Queues::default(),
            recent_commits: RecentCommits::default(),
            undrop_ms: settings.undrop_ms,
            translation_grace_ms: settings.translation_grace_ms,
        }
    }

    pub(crate) fn recent_commits(&self) -> &RecentCommits {
        &self.recent_commits
    }

    /// Caches a metadata file that was just written, so that no load has to read it back.
    pub(crate) async fn cache_document(&self, pointer: &Pointer, document: Arc<Document>) {
        self.documents.put(pointer, document).await;
    }

    /// The entry as it is now, whatever its name has become.
    pub(crate) async fn reread(&self, entry: &Entry) -> Result<Entry> {
        self.db.entry(entry.id).await?.ok_or_else(|| EntryType::of(entry.kind).absent(&entry.identifier))
    }

    /// A later commit may have deleted the file that `entry` points at; then the newer one serves.
    #[sandur_core::boxed]
    pub(crate) async fn open_pointer(&self, mut entry: Entry) -> Result<Loaded> {
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let pointer =
                entry.pointer.as_ref().ok_or_else(|| Error::internal("A live table has no metadata"))?;
            let missing = match self.document(pointer, EntryType::of(entry.kind), entry.areas()).await {
                Err(error) if error.kind() == ErrorKind::NoSuchFile => error,
                read => return Ok(Loaded { document: read?, entry, notes: Vec::new() }),
            };
            let newer = Box::pin(self.reread(&entry)).await?;
            if newer.pointer == entry.pointer {
                return Err(missing.context(format_args!("The metadata of {} is lost", entry.identifier)));
            }
            entry = newer;
        }
        Err(too_contended())
    }

    /// The file that `pointer` names, which lies in one of `areas` and must still have the pointer's hash.
    pub(crate) async fn document<'a>(
        &self,
        pointer: &Pointer,
        entry_type: EntryType,
        areas: impl IntoIterator<Item = &'a Area>,
    ) -> Result<Arc<Document>> {
        if let Some(document) = self.documents.get(pointer).await {
            return Ok(document);
        }
        // Boxed, so that it doesn't enlarge the future of every load.
        Box::pin(self.read_document(pointer, entry_type, areas)).await
    }

    async fn read_document<'a>(
        &self,
        pointer: &Pointer,
        entry_type: EntryType,
        areas: impl IntoIterator<Item = &'a Area>,
    ) -> Result<Arc<Document>> {
        let read = async {
            let location = Location::parse(&pointer.location)?;
            let stored = self.connections.store_of(areas).await?.get(&location, MAX_METADATA_BYTES).await?;
            let pointer = pointer.clone();
            let section = self.documents.section();
            compute(stored.len(), move || {
                if sha256_hex(&stored) != pointer.hash {
                    return Err(Error::refused(
                        "metadata-overwritten",
                        format!(
                            "{location} was overwritten after it was committed. Restore the file, or register \
                             a metadata file that you trust with `overwrite`"
                        ),
                    ));
                }
                Ok(Document::read_into(section, pointer, json_of_file(stored)?, entry_type))
            })
            .await
        };
        self.documents.get_or_read(pointer, read).await
    }
}
