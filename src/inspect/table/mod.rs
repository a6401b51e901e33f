//! A table of either format as commits, and as a schema and files at a pinned version.

mod delta;
mod delta_columns;
mod iceberg;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use roaring::RoaringTreemap;

use crate::access::Call;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::iceberg::types::Field;
use crate::rows::{Batches, Rows};
use crate::state::{Entry, Kind};

/// A Delta version or an Iceberg snapshot id.
pub type Version = i64;

#[derive(Clone, Debug)]
pub struct Commit {
    pub version: Version,
    /// It may be gone.
    pub parent: Option<Version>,
    pub time_ms: i64,
    pub operation: Option<String>,
    pub changes_data: bool,
}

/// A table as it stood when it was opened.
#[async_trait]
pub trait Table: Send + Sync {
    /// `None` for an Iceberg table without a snapshot.
    fn newest(&self) -> Option<Version>;

    /// The commits that are left of those which led to `newest`, from that one back.
    fn commits(&self, newest: Version) -> BoxStream<'static, Result<Commit>>;

    /// `schema_id` is that of an earlier pin of the same version.
    async fn pin(&self, version: Option<Version>, schema_id: Option<i32>) -> Result<Pinned>;
}

/// The caller must hold `read` on `entry`.
pub async fn open(catalog: &Catalog, call: &Call, entry: Entry) -> Result<Box<dyn Table>> {
    if entry.kind == Kind::Delta {
        let (store, zone) = catalog.delta_source(&entry).await?;
        return Ok(Box::new(delta::DeltaTable::open(store, entry.area.folder, zone).await?));
    }
    let loaded = catalog.open(call, entry).await?;
    Ok(Box::new(iceberg::IcebergTable::new(catalog.table_reader(&loaded).await?)?))
}

pub struct Pinned {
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
    contents: Arc<dyn Contents>,
}

impl Pinned {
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
            (None, None) => Ok(Box::pin(futures::stream::empty())),
        }
    }
}

#[async_trait]
trait Contents: Send + Sync {
    async fn files(&self, version: Version) -> Result<Vec<File>>;
    async fn steps(self: Arc<Self>, from: Option<Version>, to: Version, columns: &[String]) -> Result<Steps>;
}

pub type Steps = BoxStream<'static, Result<Step>>;

/// Files before and after a commit. Those that it left alone may be on both sides or on neither.
pub struct Step {
    pub commit: Commit,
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
    async fn deleted(&self) -> Result<RoaringTreemap>;
    async fn read(&self, fields: &[Field], rows: Rows) -> Result<Batches>;
}

pub fn parse_version(text: &str) -> Result<Version> {
    text.parse().map_err(|_| {
        Error::invalid(format!(
            "{text:.40?} is not a version. Give a Delta version or an Iceberg snapshot id"
        ))
    })
}

fn unavailable(version: Version) -> Error {
    let message = format!(
        "Version {version} has expired, or the table never had it. Pick one from the table's history"
    );
    Error::refused("version-unavailable", message)
}

fn not_an_ancestor(from: Version, to: Version) -> Error {
    let message = format!(
        "Version {from} is not an ancestor of version {to}: it is newer, on another branch or rolled back, or \
         versions between them have expired. Start from a version in the table's history"
    );
    Error::refused("not-an-ancestor", message)
}
