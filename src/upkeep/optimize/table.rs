//! What an optimize needs of a table, in either format.

use std::collections::HashSet;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::Serialize;

use super::delta::DeltaVersion;
use super::iceberg::IcebergVersion;
use crate::access::Call;
use crate::catalog::{Catalog, Writable};
use crate::error::{Error, Result};
use crate::iceberg::manifest::DataFile;
use crate::iceberg::sort::SortField;
use crate::iceberg::types::Field;
use crate::rows::{Batches, WriteOptions};
use crate::state::{Entry, Kind};
use crate::storage::{Location, Store};

/// The table property, in both formats, that holds the clustering columns as a JSON list of names.
pub(super) const CLUSTER_BY: &str = "sandur.cluster-by";

#[derive(Clone)]
pub(super) struct Target {
    pub catalog: Catalog,
    pub call: Call,
    pub warehouse: String,
    pub entry: Entry,
}

impl Target {
    pub async fn writable(&self) -> Result<Writable> {
        self.catalog.writable(&self.call, &self.warehouse, &self.entry).await
    }

    pub async fn newest(&self) -> Result<Box<dyn Version>> {
        Ok(match self.entry.kind {
            Kind::Delta => Box::new(DeltaVersion::open(self.clone()).await?),
            _ => Box::new(IcebergVersion::open(self.clone()).await?),
        })
    }
}

/// One version of a table. Files are known by their position in its survey.
#[async_trait]
pub(super) trait Version: Send + Sync {
    fn survey(&self) -> &Survey;

    /// The files that cause conversion notes.
    async fn outdated(&self) -> Result<HashSet<Location>>;

    /// The rows that a file's deletes leave. `fields` are some of those that are written.
    fn read(&self, file: usize, fields: &[Field]) -> BoxFuture<'static, Result<Batches>>;

    /// Where the files go that take this one's place.
    fn folder_for(&self, file: usize) -> Result<Location>;

    /// Fails if the table's clustering columns can't be changed by [`Self::set_clustering`].
    fn check_clustering_settable(&self) -> Result<()>;

    /// Sets [`CLUSTER_BY`] on the newest version, or removes it.
    async fn set_clustering(&mut self, value: Option<&str>) -> Result<()>;

    /// Commits all of these on the newest version, or none. Every error but
    /// [`CommitStateUnknown`](crate::error::ErrorKind::CommitStateUnknown) means that nothing was committed.
    async fn commit(&mut self, rewrites: &[Rewrite]) -> Result<Outcome>;
}

pub(super) struct Survey {
    pub store: Store,
    pub files: Vec<File>,
    pub contents: Contents,
    /// Without partitions: a group's new files get the partition of its old ones.
    pub write: WriteOptions,
    pub cluster_by: Vec<String>,
    pub sort_order: Vec<SortField>,
    /// Whether a commit of no rewrites would merge manifests or drop delete files.
    pub is_untidy: bool,
}

/// A live data file.
pub(super) struct File {
    pub location: Location,
    pub bytes: u64,
    /// The same number for the files of one partition.
    pub partition: usize,
    pub has_deletes: bool,
    /// Delta's protocol leaves such a file to the engine that clustered it.
    pub is_clustered_by_another: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Contents {
    pub version: Option<String>,
    pub data_files: u64,
    /// Each deletion vector counts as one.
    pub delete_files: u64,
    /// Of both kinds of file.
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<u64>,
}

/// Files of one partition, and the new ones that hold their rows.
pub(super) struct Rewrite {
    pub old: Vec<usize>,
    pub new: Vec<DataFile>,
    pub is_clustered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Committed,
    /// One of the old files, or its deletes, changed.
    Conflict,
    /// The table's schema or protocol changed, so nothing read from this version can be committed.
    Redefined,
}

pub(super) fn clustering_columns(property: Option<&str>) -> Result<Vec<String>> {
    property.map_or(Ok(Vec::new()), serde_json::from_str).map_err(|_| {
        let message = format!(
            "The table property {CLUSTER_BY} must be a JSON list of column names, such as [\"a\", \"b\"]. Correct \
             or remove it"
        );
        Error::refused("damaged-property", message)
    })
}
