//! One version of a table: its columns, its files and its rows.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use sandur_core::cpu::spawned;
use sandur_core::error::Result;
use sandur_iceberg::types::Field;
use sandur_storage::{Location, Store};

use crate::rows::{Batches, FileRows, Rows};
use crate::version::{CommitInfo, Version, unavailable};

/// The property, or the entry of a snapshot's summary, in which a mirror names its source's version.
pub(crate) const MIRRORED_VERSION: &str = "delta-version";
/// How many files have their footer and deletes read before their turn.
const FILES_AHEAD: usize = 8;

pub struct Snapshot {
    pub version: Option<Version>,
    /// Tells the table from another that is later put in its folder.
    pub table_id: String,
    /// An Iceberg table's schema can change without a new version.
    pub schema_id: Option<i32>,
    /// The columns, all optional, since older files may lack what is required now.
    pub fields: Vec<Field>,
    /// The columns that hold a type which can't be read, by name, each with that type.
    pub unreadable: HashMap<String, String>,
    /// Whatever else decides which values a file gives.
    pub reading_rules: String,
    /// The version of a Delta table that this one says it mirrors.
    pub mirrored_version: Option<Version>,
    /// Reaches the table's files.
    pub store: Store,
    pub(crate) contents: Arc<dyn Contents>,
}

impl Snapshot {
    /// The rows of each data file in turn, with its deletes applied. What can't be read exactly is refused.
    ///
    /// `fields` are found by id, so their names and order are the caller's to choose.
    pub async fn rows(&self, fields: &[Field]) -> Result<Batches> {
        Ok(self.open_files(fields).await?.map_ok(FileRows::batches).try_flatten().boxed())
    }

    /// As [`Self::rows`], for a reader that takes them file by file.
    pub async fn open_files(&self, fields: &[Field]) -> Result<BoxStream<'static, Result<FileRows>>> {
        let fields = Arc::<[Field]>::from(fields);
        let open = move |file: File| {
            let fields = fields.clone();
            spawned(async move {
                let deleted = file.deleted().await?;
                file.open(&fields, Rows::Except(deleted)).await
            })
        };
        Ok(stream::iter(self.files().await?).map(open).buffered(FILES_AHEAD).boxed())
    }

    pub async fn files(&self) -> Result<Vec<File>> {
        self.files_of(self.version).await
    }

    /// The files of any version, to be read with this version's columns.
    pub async fn files_of(&self, version: Option<Version>) -> Result<Vec<File>> {
        let Some(version) = version else { return Ok(Vec::new()) };
        self.contents.files(version).await
    }

    /// The commits that changed data after `from`, oldest first. Without `from`, the first step leads from
    /// nothing to the oldest version that is left. Refused unless `columns` can show all their rows.
    pub async fn steps(&self, from: Option<Version>, columns: &[String]) -> Result<Steps> {
        match (from, self.version) {
            (_, Some(to)) => self.contents.clone().steps(from, to, columns).await,
            (Some(from), None) => Err(unavailable(from)),
            (None, None) => Ok(Box::pin(stream::empty())),
        }
    }
}

#[async_trait]
pub(crate) trait Contents: Send + Sync {
    async fn files(&self, version: Version) -> Result<Vec<File>>;
    /// The stream holds memory of `file_lists` until it is dropped.
    async fn stream_files(&self, version: Version) -> Result<BoxStream<'static, Result<File>>>;
    async fn steps(self: Arc<Self>, from: Option<Version>, to: Version, columns: &[String]) -> Result<Steps>;
}

pub type Steps = BoxStream<'static, Result<Step>>;

/// Files before and after a commit. Those that it left alone may be on both sides or on neither.
pub struct Step {
    pub commit: CommitInfo,
    pub before: Vec<File>,
    pub after: Vec<File>,
}

pub type File = Arc<dyn DataFile>;

/// A data file with the deletes that one version applies to it.
#[async_trait]
pub trait DataFile: Send + Sync {
    /// Equal for files that hold the same rows at the same positions.
    fn data_key(&self) -> String;
    /// Equal for the same deletes.
    fn deletes_key(&self) -> String;
    /// The data file, and the files that hold its deletes.
    fn locations(&self) -> Result<Vec<Location>>;
    async fn deleted(&self) -> Result<RoaringTreemap>;
    async fn open(&self, fields: &[Field], rows: Rows) -> Result<FileRows>;

    async fn read(&self, fields: &[Field], rows: Rows) -> Result<Batches> {
        Ok(self.open(fields, rows).await?.batches())
    }
}
