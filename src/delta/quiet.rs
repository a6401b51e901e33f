//! Spares the listing of a local log whose folder hasn't changed.
//!
//! Listing a local folder costs as much as the whole log, wherever it starts. Yet only a listing shows
//! commits that lie beyond a gap, so there is one each time the folder's own modification time moves.

use std::sync::LazyLock;
use std::time::SystemTime;

use moka::sync::Cache;

use crate::storage::Location;

const REMEMBERED_LOGS: u64 = 100_000;

/// By log folder: its modification time before the last listing, and the newest version in that listing.
static LISTED: LazyLock<Cache<Location, (SystemTime, u64)>> = LazyLock::new(|| Cache::new(REMEMBERED_LOGS));

/// A log folder as it was at one moment. For one in an object store it says nothing.
pub(super) struct Stamp<'a> {
    log: &'a Location,
    modified: Option<SystemTime>,
}

impl<'a> Stamp<'a> {
    pub fn of(log: &'a Location) -> Self {
        Self { log, modified: log.local_path().and_then(|path| path.metadata().ok()?.modified().ok()) }
    }

    /// Whether the folder is as it was when a listing showed nothing after `version`.
    pub fn is_quiet_since(&self, version: u64) -> bool {
        self.modified.is_some_and(|modified| LISTED.get(self.log) == Some((modified, version)))
    }

    /// Notes that a listing made after this stamp was taken ended at `newest`.
    pub fn listed(&self, newest: u64) {
        if let Some(modified) = self.modified {
            LISTED.insert(self.log.clone(), (modified, newest));
        }
    }
}
