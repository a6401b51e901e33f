//! Metadata as ready-made bytes, and its place in the cache.

use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress};
use sandur_convert::rules::Note;
use sandur_core::error::{Error, Result};
use sandur_core::secret::sha256_hex;
use sandur_iceberg::metadata::TableMetadata;
use sandur_state::{Entry, Pointer};
use sandur_storage::cache::CacheSection;
use tokio::sync::OnceCell;

use crate::entry_type::EntryType;
use crate::metadata::Metadata;

/// Work on less JSON than this is quicker than handing it to another thread.
const INLINE_BYTES: usize = 256 << 10;
/// The parsed and compressed forms that a document may come to hold, as a multiple of its JSON.
const FOOTPRINT_FACTOR: usize = 6;
/// The same for one that is only sent, plain or compressed.
const UNPARSED_FOOTPRINT_FACTOR: usize = 2;
/// The document itself, and its key in the cache.
const UNPARSED_OVERHEAD_BYTES: usize = 2048;
/// A smaller file may be a slice of its connection's buffer, and would keep all of that in memory.
const COPY_BELOW_BYTES: usize = 1 << 20;

/// One version of a table's or view's metadata. Each other form of it is made once, when first needed.
pub struct Document {
    /// `None` while a table is staged.
    pub location: Option<String>,
    pub json: Bytes,
    /// Differs whenever the location or the JSON does.
    pub tag: String,
    /// What was found while it was read from a linked folder.
    pub(crate) notes: Vec<Note>,
    entry_type: EntryType,
    parsed: OnceCell<Metadata>,
    deflated: OnceCell<(Bytes, crc32fast::Hasher)>,
    referenced_only: OnceCell<Arc<Document>>,
    /// Where it counts as unparsed, if anywhere.
    cached_in: Option<(CacheSection<Pointer, Document>, Pointer)>,
}

impl Document {
    /// `content_id` identifies `json`.
    fn new(
        location: Option<String>,
        json: Bytes,
        content_id: &str,
        entry_type: EntryType,
        parsed: Option<Metadata>,
    ) -> Self {
        let mut tag = sha256_hex(format!("{location:?} {content_id}").as_bytes());
        tag.truncate(32);
        let parsed = OnceCell::new_with(parsed);
        let deflated = OnceCell::new();
        let referenced_only = OnceCell::new();
        Self {
            location,
            json,
            tag,
            notes: Vec::new(),
            entry_type,
            parsed,
            deflated,
            referenced_only,
            cached_in: None,
        }
    }

    pub(crate) fn stored(
        pointer: &Pointer,
        json: Bytes,
        entry_type: EntryType,
        parsed: Option<Metadata>,
    ) -> Arc<Self> {
        Self::new(Some(pointer.location.clone()), json, &pointer.hash, entry_type, parsed).into()
    }

    /// A stored file that will be cached in `section`. Most are only loaded, so it counts for less until it is parsed.
    pub(crate) fn read_into(
        section: CacheSection<Pointer, Self>,
        pointer: Pointer,
        json: Bytes,
        entry_type: EntryType,
    ) -> Arc<Self> {
        let json = if json.len() < COPY_BELOW_BYTES { Bytes::copy_from_slice(&json) } else { json };
        let mut document = Self::new(Some(pointer.location.clone()), json, &pointer.hash, entry_type, None);
        document.cached_in = Some((section, pointer));
        document.into()
    }

    pub(crate) fn staged(json: Bytes) -> Arc<Self> {
        let hash = sha256_hex(&json);
        Self::new(None, json, &hash, EntryType::Table, None).into()
    }

    /// Another system's table, as we show it. Its tag depends on nothing but what is shown.
    pub(crate) fn linked(location: String, table: TableMetadata, notes: Vec<Note>) -> Result<Arc<Self>> {
        let metadata = Metadata::Table(table.into());
        let json = metadata.to_json()?;
        let hash = sha256_hex(&json);
        Ok(Self { notes, ..Self::new(Some(location), json, &hash, EntryType::Table, Some(metadata)) }.into())
    }

    /// What it counts as in the cache.
    pub(crate) fn footprint(&self) -> usize {
        if self.cached_in.is_some() && self.parsed().is_none() {
            return self.json.len().saturating_mul(UNPARSED_FOOTPRINT_FACTOR) + UNPARSED_OVERHEAD_BYTES;
        }
        self.parsed_footprint()
    }

    fn parsed_footprint(&self) -> usize {
        self.json.len().saturating_mul(FOOTPRINT_FACTOR)
    }

    pub(crate) async fn metadata(&self) -> Result<&Metadata> {
        self.parsed.get_or_try_init(|| self.parse()).await
    }

    #[sandur_core::boxed]
    async fn parse(&self) -> Result<Metadata> {
        if let Some((section, pointer)) = &self.cached_in
            && let Some(cached) = section.get(pointer).await
        {
            section.insert(pointer.clone(), cached, self.parsed_footprint()).await;
        }
        let json = self.json.clone();
        let entry_type = self.entry_type;
        compute(json.len(), move || Metadata::parse(entry_type, &json)).await
    }

    /// `None` until it has been parsed, which a new version always has.
    pub(crate) fn parsed(&self) -> Option<&Metadata> {
        self.parsed.get()
    }

    pub async fn table(&self) -> Result<&Arc<TableMetadata>> {
        self.metadata().await?.as_table().ok_or_else(|| Error::internal("A view was taken for a table"))
    }

    /// This table as `edit` changes it, for showing only. `variant` names the edit.
    pub(crate) async fn edited(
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
            EntryType::Table,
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
pub(crate) async fn compute<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes < INLINE_BYTES { work() } else { tokio::task::spawn_blocking(work).await? }
}

/// However many callers miss at once, `make` runs once.
pub(crate) async fn cached_document<K>(
    section: &CacheSection<K, Document>,
    key: &K,
    make: impl Future<Output = Result<Arc<Document>>>,
) -> Result<Arc<Document>>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
{
    let mut was_made = false;
    let make = async {
        was_made = true;
        let document = make.await?;
        let bytes = document.footprint();
        Ok((document, bytes))
    };
    let found = section.get_or_make(key, make).await;
    sandur_core::metrics::metadata_looked_up(found.is_ok() && !was_made);
    found
}

pub struct Loaded {
    pub entry: Entry,
    pub document: Arc<Document>,
    /// What was found on reading a linked Iceberg table, for its conversion log.
    pub notes: Vec<Note>,
}

/// The data files of the current snapshot. `None` if its writer doesn't say.
pub(crate) fn total_files(table: &TableMetadata) -> Option<usize> {
    let Some(snapshot) = table.current_snapshot() else { return Some(0) };
    snapshot.summary.get("total-data-files")?.parse().ok()
}
