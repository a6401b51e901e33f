//! Metadata as ready-made bytes. A pointer names one content for ever, so nothing here goes stale.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress};
use tokio::sync::OnceCell;

use super::metadata::{MAX_METADATA_BYTES, Metadata, json_of_file};
use super::{Catalog, Sort};
use crate::error::{Error, Result};
use crate::iceberg::metadata::TableMetadata;
use crate::secret::sha256_hex;
use crate::state::{Area, Pointer};
use crate::storage::Location;
use crate::translate::Note;

/// Work on less JSON than this is quicker than handing it to another thread.
const INLINE_BYTES: usize = 256 << 10;
/// The parsed and compressed forms that a document may come to hold, as a multiple of its JSON.
const FOOTPRINT_FACTOR: usize = 6;
const SUPERSEDED_KEPT: usize = 16;

/// One version of a table's or view's metadata. Each other form of it is made once, when first needed.
pub struct Document {
    /// `None` while a table is staged.
    pub location: Option<String>,
    pub json: Bytes,
    /// Differs whenever the location or the JSON does.
    pub tag: String,
    /// What was found while it was read from a linked folder.
    pub(super) notes: Vec<Note>,
    sort: Sort,
    parsed: OnceCell<Metadata>,
    deflated: OnceCell<(Bytes, crc32fast::Hasher)>,
    referenced_only: OnceCell<Arc<Document>>,
}

impl Document {
    /// `content_id` identifies `json`.
    fn new(
        location: Option<String>,
        json: Bytes,
        content_id: &str,
        sort: Sort,
        parsed: Option<Metadata>,
    ) -> Self {
        let mut tag = sha256_hex(format!("{location:?} {content_id}").as_bytes());
        tag.truncate(32);
        let (parsed, deflated, referenced_only) =
            (OnceCell::new_with(parsed), OnceCell::new(), OnceCell::new());
        Self { location, json, tag, notes: Vec::new(), sort, parsed, deflated, referenced_only }
    }

    pub(super) fn stored(pointer: &Pointer, json: Bytes, sort: Sort, parsed: Option<Metadata>) -> Arc<Self> {
        Self::new(Some(pointer.location.clone()), json, &pointer.hash, sort, parsed).into()
    }

    pub(super) fn staged(json: Bytes) -> Arc<Self> {
        let hash = sha256_hex(&json);
        Self::new(None, json, &hash, Sort::Table, None).into()
    }

    /// Another system's table, as we show it. Its tag depends on nothing but what is shown.
    pub(super) fn linked(location: String, table: TableMetadata, notes: Vec<Note>) -> Result<Arc<Self>> {
        let metadata = Metadata::Table(table.into());
        let json = metadata.to_json()?;
        let hash = sha256_hex(&json);
        Ok(Self { notes, ..Self::new(Some(location), json, &hash, Sort::Table, Some(metadata)) }.into())
    }

    pub(super) async fn metadata(&self) -> Result<&Metadata> {
        let (json, sort) = (self.json.clone(), self.sort);
        self.parsed.get_or_try_init(|| compute(json.len(), move || Metadata::parse(sort, &json))).await
    }

    pub async fn table(&self) -> Result<&Arc<TableMetadata>> {
        self.metadata().await?.as_table().ok_or_else(|| Error::internal("A view was taken for a table"))
    }

    /// This table as `edit` changes it, for showing only. `variant` names the edit.
    pub(super) async fn edited(
        &self,
        variant: &str,
        edit: impl FnOnce(&mut TableMetadata) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let table = self.table().await?.clone();
        let json = compute(self.json.len(), move || {
            let mut table = TableMetadata::clone(&table);
            edit(&mut table);
            table.to_json()
        });
        Ok(Self::new(
            self.location.clone(),
            json.await?.into(),
            &format!("{} {variant}", self.tag),
            Sort::Table,
            None,
        )
        .into())
    }

    /// This table with only the snapshots that a branch or tag points at.
    pub async fn referenced_only(&self) -> Result<Arc<Self>> {
        let keep_referenced = |table: &mut TableMetadata| {
            let referenced: std::collections::HashSet<_> =
                table.refs.values().map(|it| it.snapshot_id).collect();
            table.snapshots.retain(|snapshot| referenced.contains(&snapshot.snapshot_id));
        };
        self.referenced_only.get_or_try_init(|| self.edited("refs", keep_referenced)).await.cloned()
    }

    /// The JSON as deflate blocks that end on a byte and aren't final, so that others can follow; and its CRC.
    pub async fn deflated(&self) -> Result<&(Bytes, crc32fast::Hasher)> {
        let json = self.json.clone();
        let deflate = move || {
            let mut blocks = Vec::with_capacity(json.len() + json.len() / 8 + 1024);
            let mut compressor = Compress::new(Compression::fast(), false);
            compressor.compress_vec(&json, &mut blocks, FlushCompress::Full).map_err(Error::internal)?;
            if compressor.total_in() != json.len() as u64 || blocks.len() == blocks.capacity() {
                return Err(Error::internal("Metadata grew when compressed"));
            }
            blocks.shrink_to_fit();
            let mut crc = crc32fast::Hasher::new();
            crc.update(&json);
            Ok((blocks.into(), crc))
        };
        self.deflated.get_or_try_init(|| compute(self.json.len(), deflate)).await
    }
}

/// Runs work on `bytes` of metadata, off the async threads if that is enough to hold up other requests.
pub(super) async fn compute<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes < INLINE_BYTES { work() } else { tokio::task::spawn_blocking(work).await? }
}

pub(super) struct Cache {
    documents: moka::future::Cache<Pointer, Arc<Document>>,
    /// Oldest first.
    superseded: Mutex<VecDeque<Pointer>>,
}

impl Cache {
    pub fn new(capacity_bytes: u64) -> Self {
        let weigh = |_: &Pointer, document: &Arc<Document>| {
            document.json.len().saturating_mul(FOOTPRINT_FACTOR).try_into().unwrap_or(u32::MAX)
        };
        let builder = moka::future::Cache::builder().max_capacity(capacity_bytes).weigher(weigh);
        Self {
            documents: builder.eviction_policy(moka::policy::EvictionPolicy::lru()).build(),
            superseded: Mutex::default(),
        }
    }

    /// However many callers miss at once, `make` runs once.
    pub async fn get_or(
        &self,
        key: &Pointer,
        make: impl Future<Output = Result<Arc<Document>>>,
    ) -> Result<Arc<Document>> {
        let found = self.documents.entry_by_ref(key).or_try_insert_with(make).await;
        crate::metrics::metadata_looked_up(found.as_ref().is_ok_and(|found| !found.is_fresh()));
        found.map(moka::Entry::into_value).map_err(Arc::unwrap_or_clone)
    }

    pub async fn put(&self, key: &Pointer, document: Arc<Document>) {
        self.documents.insert(key.clone(), document).await;
    }

    /// Drops a document once a few more have been superseded, so that commits don't push out other tables.
    pub async fn supersede(&self, key: &Pointer) {
        let oldest = {
            let mut superseded = self.superseded.lock().unwrap_or_else(PoisonError::into_inner);
            superseded.push_back(key.clone());
            (superseded.len() > SUPERSEDED_KEPT).then(|| superseded.pop_front()).flatten()
        };
        if let Some(oldest) = oldest {
            self.forget(&oldest).await;
        }
    }

    pub async fn forget(&self, key: &Pointer) {
        self.documents.invalidate(key).await;
    }
}

impl Catalog {
    /// The file that `pointer` names, which lies in one of `areas` and must still have the pointer's hash.
    pub(super) async fn document<'a>(
        &self,
        pointer: &Pointer,
        sort: Sort,
        areas: impl IntoIterator<Item = &'a Area>,
    ) -> Result<Arc<Document>> {
        let read = async {
            let location = Location::parse(&pointer.location)?;
            let stored = self.store_of(areas).await?.get(&location, MAX_METADATA_BYTES).await?;
            let pointer = pointer.clone();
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
                Ok(Document::stored(&pointer, json_of_file(stored)?, sort, None))
            })
            .await
        };
        self.documents.get_or(pointer, read).await
    }
}
