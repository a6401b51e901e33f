//! What an optimize needs of a table, in either format.

use std::collections::HashSet;

use async_trait::async_trait;
use futures::future::BoxFuture;
use sandur_core::error::{Error, Result};
use sandur_iceberg::manifest::DataFile;
use sandur_iceberg::sort::SortField;
use sandur_iceberg::types::Field;
use sandur_storage::{Location, Store};
use sandur_table::rows::{FileRows, WriteOptions};
use serde::Serialize;

/// The table property, in both formats, that holds the clustering columns as a JSON list of names.
pub(super) const CLUSTER_BY: &str = "sandur.cluster-by";

/// One version of a table. Files are known by their position in [`VersionInfo::files`].
#[async_trait]
pub(super) trait Version: Send + Sync {
    fn info(&self) -> &VersionInfo;

    /// The files that cause conversion notes.
    async fn outdated(&self) -> Result<HashSet<Location>>;

    /// The rows that a file's deletes leave. `fields` are some of those that are written.
    fn open_file(&self, file: usize, fields: &[Field]) -> BoxFuture<'static, Result<FileRows>>;

    /// Where the files go that take this one's place.
    fn folder_for(&self, file: usize) -> Result<Location>;

    /// Refuses a table whose commits would be refused, before any file is rewritten.
    async fn check_committable(&mut self) -> Result<()> {
        Ok(())
    }

    /// Spares readers the log up to this version, in a format that has one.
    async fn checkpoint(&mut self) {}

    /// Fails if the table's clustering columns can't be changed by [`Self::set_clustering`].
    fn check_clustering_settable(&self) -> Result<()>;

    /// Sets [`CLUSTER_BY`] on the newest version, or removes it.
    async fn set_clustering(&mut self, value: Option<&str>) -> Result<()>;

    /// Commits all of these on the newest version, or none. Every error but
    /// [`CommitStateUnknown`](sandur_core::error::ErrorKind::CommitStateUnknown) means that nothing was committed.
    async fn commit(&mut self, rewrites: &[Rewrite]) -> Result<Outcome>;
}

/// What is needed to plan rewrites of one version.
pub(super) struct VersionInfo {
    pub store: Store,
    pub files: Vec<File>,
    pub contents: Contents,
    /// Without partitions: a group's new files get the partition of its old ones.
    pub write: WriteOptions,
    pub cluster_by: Vec<String>,
    pub sort_order: Vec<SortField>,
    /// Whether a commit of no rewrites would merge manifests or drop delete files.
    pub needs_metadata_cleanup: bool,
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
