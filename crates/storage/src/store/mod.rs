//! Reads and writes files, in the folders that it was given and nowhere else.

mod download;
mod exclusive;
mod listing;
mod local_files;
mod probe;
mod upload;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions};
use sandur_core::error::{Error, ErrorKind, Result};
use tokio::sync::OnceCell;

pub use self::listing::Listing;
pub use self::local_files::LocalFiles;
pub(crate) use self::probe::probe_file;
pub use self::upload::Upload;
use crate::Location;
use crate::error::{failed, write_failed};
use crate::local::LocalFolder;
use crate::transport::Attempts;

/// Larger files go to a remote store in parts, so that each request is short and can be retried.
const MAX_SINGLE_PUT_BYTES: usize = 32 << 20;
const CONCURRENT_DELETES: usize = 16;

/// A set of folders, each with the client that reaches it. Every call checks its location first.
#[derive(Clone, Debug, Default)]
pub struct Store {
    areas: Arc<[Area]>,
}

#[derive(Clone)]
struct Area {
    folder: Location,
    /// Takes paths from the root of the bucket or disk.
    client: Arc<dyn ObjectStore>,
    /// The same client, if it is local disk.
    disk: Option<Arc<LocalFolder>>,
    writable: bool,
    /// Set once the client has passed the probe, and shared by all areas that have that client.
    has_conditional_writes: Arc<OnceCell<()>>,
}

/// Without the client, which would print its keys.
impl fmt::Debug for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (writable: {})", self.folder, self.writable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileInfo {
    pub location: Location,
    pub size: u64,
    pub modified_ms: i64,
    pub etag: Option<String>,
}

impl FileInfo {
    pub fn of(location: Location, meta: &ObjectMeta) -> Self {
        Self {
            location,
            size: meta.size,
            modified_ms: meta.last_modified.timestamp_millis(),
            etag: meta.e_tag.clone(),
        }
    }

    /// As HTTP spells it. Stores differ in whether they quote it, even between two of their own answers.
    pub fn quoted_etag(&self) -> Option<String> {
        self.etag.as_ref().map(|etag| format!("\"{}\"", etag.trim_matches('"')))
    }

    /// Changes when the file is replaced. Stored, so its form must never change.
    pub fn identity(&self) -> String {
        // A listing and a HEAD request differ in how they quote tags and round times.
        match &self.etag {
            Some(etag) => format!("{}:{}", self.size, etag.trim_matches('"')),
            None => format!("{}:{}", self.size, self.modified_ms / 1000),
        }
    }
}

impl Store {
    pub fn new(folder: Location, client: Arc<dyn ObjectStore>) -> Self {
        Self::of_area(folder, client, None)
    }

    fn of_area(folder: Location, client: Arc<dyn ObjectStore>, disk: Option<Arc<LocalFolder>>) -> Self {
        let area = Area { folder, client, disk, writable: true, has_conditional_writes: Arc::default() };
        Self { areas: [area].into() }
    }

    /// A folder on local disk. Writes are synced, and symbolic links below the folder aren't followed.
    pub fn local(folder: &Location) -> Result<Self> {
        let disk = Arc::new(LocalFolder::new(folder)?);
        Ok(Self::of_area(folder.clone(), disk.clone(), Some(disk)))
    }

    /// A store that reaches `folder` alone, which this one must reach.
    pub fn confined_to(&self, folder: &Location) -> Result<Self> {
        folder.refuse_empty_segment()?;
        Ok(Self { areas: [Area { folder: folder.clone(), ..self.area(folder)?.clone() }].into() })
    }

    pub fn read_only(&self) -> Self {
        Self { areas: self.areas.iter().map(|area| Area { writable: false, ..area.clone() }).collect() }
    }

    /// A store that reaches what either of the two reaches.
    pub fn and(&self, other: &Self) -> Self {
        Self { areas: self.areas.iter().chain(other.areas.iter()).cloned().collect() }
    }

    /// Refuses, with the code `path-outside-table`, a location that this store doesn't reach. No I/O.
    pub fn check(&self, location: &Location) -> Result<()> {
        self.area(location).map(drop)
    }

    fn area(&self, location: &Location) -> Result<&Area> {
        let reaching = self.areas.iter().filter(|area| area.folder.contains(location));
        reaching.max_by_key(|area| area.folder.as_str().len()).ok_or_else(|| {
            let folders: Vec<_> = self.areas.iter().map(|area| area.folder.as_str()).collect();
            Error::refused(
                "path-outside-table",
                format!(
                    "{location} lies outside {}. If the table may use files there, add that folder to the \
                     option `extra-roots` of its shortcut, or to a managed table's property sandur.extra-roots",
                    folders.join(" and ")
                ),
            )
        })
    }

    /// The client and path of a checked location, for libraries that read through `object_store`.
    pub fn client(&self, location: &Location) -> Result<(Arc<dyn ObjectStore>, Path)> {
        Ok((self.area(location)?.client.clone(), location.object_path()?))
    }

    /// As [`Self::client`], for a location that may be written to.
    pub fn writing_client(&self, location: &Location) -> Result<(Arc<dyn ObjectStore>, Path)> {
        if !self.area(location)?.writable {
            return Err(Error::new(ErrorKind::Forbidden, format!("{location} is read-only")));
        }
        self.client(location)
    }

    /// A whole file. One of more than `limit` bytes is refused before it is read.
    pub async fn get(&self, location: &Location, limit: u64) -> Result<Bytes> {
        Ok(self.get_with_info(location, limit).await?.0)
    }

    #[sandur_core::boxed]
    pub async fn get_with_info(&self, location: &Location, limit: u64) -> Result<(Bytes, FileInfo)> {
        let (client, path) = self.client(location)?;
        let found = client.get(&path).await.map_err(failed(location))?;
        if found.meta.size > limit {
            let message = format!("{location} has {} bytes; the limit is {limit}", found.meta.size);
            return Err(Error::new(ErrorKind::TooLarge, message).with_code("file-too-large"));
        }
        let info = FileInfo::of(location.clone(), &found.meta);
        Ok((found.bytes().await.map_err(failed(location))?, info))
    }

    /// The bytes in `range`, cut short where the file ends.
    #[sandur_core::boxed]
    pub async fn get_range(&self, location: &Location, range: Range<u64>) -> Result<Bytes> {
        let (client, path) = self.client(location)?;
        let options = GetOptions { range: Some(GetRange::Bounded(range)), ..GetOptions::default() };
        let found = client.get_opts(&path, options).await.map_err(failed(location))?;
        found.bytes().await.map_err(failed(location))
    }

    /// `None` if there is no such file.
    pub async fn head(&self, location: &Location) -> Result<Option<FileInfo>> {
        let (client, path) = self.client(location)?;
        match client.head(&path).await {
            Ok(meta) => Ok(Some(FileInfo::of(location.clone(), &meta))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(failed(location)(error)),
        }
    }

    /// Writes a file whole or not at all, replacing one that is there.
    #[sandur_core::boxed]
    pub async fn put(&self, location: &Location, content: Bytes) -> Result<()> {
        let (client, path) = self.writing_client(location)?;
        if content.len() > MAX_SINGLE_PUT_BYTES && location.local_path().is_none() {
            return self.put_stream(location, stream::iter([Ok(content)])).await.map(drop);
        }
        client.put(&path, content.into()).await.map(drop).map_err(write_failed(location))
    }

    /// Fails with [`ErrorKind::AlreadyExists`] if the file is there, and as
    /// [`Self::check_conditional_writes`] if the store wouldn't say so.
    pub async fn put_if_absent(&self, location: &Location, content: Bytes) -> Result<()> {
        self.check_conditional_writes(location).await?;
        self.put_conditionally(location, content, &Attempts::default()).await
    }

    async fn put_conditionally(
        &self,
        location: &Location,
        content: Bytes,
        attempts: &Attempts,
    ) -> Result<()> {
        let (client, path) = self.writing_client(location)?;
        let mut options = PutOptions::from(PutMode::Create);
        options.extensions.insert(attempts.clone());
        match client.put_opts(&path, content.into(), options).await {
            Err(object_store::Error::AlreadyExists { .. }) => {
                Err(Error::new(ErrorKind::AlreadyExists, format!("{location} already exists")))
            }
            outcome => outcome.map(drop).map_err(write_failed(location)),
        }
    }

    /// Succeeds if the file is already gone.
    pub async fn delete(&self, location: &Location) -> Result<()> {
        let (client, path) = self.writing_client(location)?;
        match client.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(failed(location)(error)),
        }
    }

    /// Removes files that nothing refers to. One that stays is only an orphan, so a failure is just logged.
    pub async fn delete_unused(&self, locations: Vec<Location>) {
        let delete = |location: Location| async move {
            if let Err(error) = self.delete(&location).await {
                tracing::warn!(%location, %error, "An unused file was left behind");
            }
        };
        stream::iter(locations).for_each_concurrent(CONCURRENT_DELETES, delete).await;
    }
}
