//! Whether a log is a table's own, or a converter's copy of a table in another format.

use futures::TryStreamExt;

use super::commit::pieces;
use super::{Log, Snapshot};
use crate::error::Result;
use crate::storage::{Location, Store};

/// Whether Sandur's mirror made the newest commit, or the table has the property that marks `converter`'s copies.
pub async fn is_copy(store: &Store, folder: &Location, converter: &str) -> Result<bool> {
    let log = Log::list_recent(store, folder).await?;
    let version = log.mark()?.version;
    if let Some(commit) = log.commit(version)
        && let Some(piece) = pieces(store, commit).try_next().await?
        && piece.header()?.is_mirror
    {
        return Ok(true);
    }
    Ok(Snapshot::open(store, &log, version).await?.metadata.property(converter).is_some())
}
