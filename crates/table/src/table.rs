//! What features see of a table, whatever its format.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use sandur_core::error::Result;

use crate::outline::Outline;
use crate::size::{CommitSize, Histogram, Size};
use crate::snapshot::Snapshot;
use crate::version::{At, CommitInfo, Version};

/// A table as it stood when it was opened.
#[async_trait]
pub trait Table: Send + Sync {
    /// `None` for an Iceberg table without a snapshot.
    fn newest(&self) -> Option<Version>;

    /// Whether versions count up from 0. Those of another table in its place then repeat them, and a mirror can
    /// say how far behind it is.
    fn has_sequential_versions(&self) -> bool;

    /// [`Snapshot::table_id`] of the newest version. Refused if the protocol demands more of a reader than we do,
    /// as when another catalog holds the newest commits.
    async fn id(&self) -> Result<String>;

    /// The commit of `newest` and its ancestors, newest first, as far as they have not expired.
    fn history(&self, newest: Version) -> BoxStream<'static, Result<CommitInfo>>;

    async fn snapshot(&self, at: At) -> Result<Snapshot>;

    async fn outline(&self) -> Result<Outline>;

    /// Of the newest version, as far as that is quick to learn.
    async fn size(&self) -> Result<Size>;

    /// Of the newest version. It lists all its files.
    async fn histogram(&self) -> Result<Arc<Histogram>>;

    /// Of the first `limit` commits that [`Self::history`] gives, but oldest first. A Delta table leaves out those
    /// whose versions can't be read, or that are too large to read together.
    async fn commit_sizes(&self, newest: Version, limit: usize) -> Result<Vec<CommitSize>>;
}
