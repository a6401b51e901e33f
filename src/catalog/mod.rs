//! Warehouses, namespaces, tables, views, commits and shortcuts, and keeping their translations current.
//!
//! Every operation takes the [`Call`](crate::access::Call) that asks for it, and checks its grants.

mod capacity;
mod commit;
mod connections;
pub mod convert;
mod create;
mod delegation;
mod documents;
mod entries;
mod file_guard;
mod folders;
mod functions;
pub mod gateway;
mod housekeeping;
pub mod imported;
mod load;
mod locks;
mod metadata;
pub mod mirror;
mod namespaces;
mod objects;
mod overlap;
mod paging;
mod planning;
mod properties;
mod purge;
mod reader;
mod remote;
mod setup;
pub mod shortcuts;
mod swap;
mod sweep;
mod undrop;
mod warehouses;
mod writes;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

pub use capacity::{Capacity, Slots};
pub use commit::{Change, Edit};
pub use create::Draft;
pub use documents::Document;
pub use entries::Sort;
pub use file_guard::FileGuard;
pub use load::Loaded;
pub use namespaces::PropertyChanges;
pub use paging::{Page, PageRequest};
pub use planning::{PlanPage, ScanRequest};
pub use sweep::Sweep;
pub use warehouses::DEFAULT_WAREHOUSE;
pub use writes::{IcebergBase, Site, Writable};

use crate::error::Result;
use crate::jobs::{Jobs, Runner};
use crate::names::Identifier;
use crate::remote::Outbound;
use crate::state::{Db, Entry};
use crate::storage::Location;

/// Translations of one connection's tables that run at once; each holds a table's file list in memory.
const CONCURRENT_CONVERSIONS: usize = 4;
/// The same for pages of scan plans, which hold manifests and delete entries.
const CONCURRENT_PAGES: usize = 8;
/// All connections together get this many times as much, so two that hang leave a third its share.
const BUSY_CONNECTIONS: usize = 3;

pub struct Settings {
    /// The database file and the secret key, which no connection may reach.
    pub private_files: Vec<Location>,
    /// Only then can engines be expected to read this machine's disk.
    pub listens_on_loopback: bool,
    pub cache_bytes: u64,
    /// The most data files in one answer of scan planning.
    pub plan_page_files: usize,
    /// How long a generated file outlives the last snapshot that needed it.
    pub translation_grace_ms: i64,
    /// How long a dropped table can be restored.
    pub undrop_ms: i64,
    /// The addresses that remote catalogs may have.
    pub outbound: Outbound,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalog(Arc<Shared>);

pub struct Shared {
    db: Db,
    jobs: Jobs,
    settings: Settings,
    connections: connections::Registry,
    documents: documents::Cache,
    remotes: remote::Remotes,
    delta_views: convert::to_delta::Cache,
    /// Commits to one entry queue here, and each leaves what it makes for the next.
    commit_queues: locks::Queues<overlap::Line>,
    /// By warehouse and name.
    lookups: locks::SharedReads<Result<Option<Entry>>, (String, Identifier)>,
    /// Conversions of one table queue here, and each leaves the time at which it looked at the source.
    conversion_queues: locks::Queues<Option<Instant>>,
    conversion_slots: Slots,
    page_slots: Slots,
    named_files: gateway::NamedFilesCache,
    followers: mirror::Followers,
}

impl Catalog {
    pub fn new(db: Db, jobs: Jobs, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            connections: connections::Registry::new(db.clone()),
            documents: documents::Cache::new(settings.cache_bytes),
            delta_views: convert::to_delta::Cache::new(settings.cache_bytes),
            remotes: remote::Remotes::new(settings.outbound.clone()),
            commit_queues: locks::Queues::default(),
            lookups: locks::Queues::default(),
            conversion_queues: locks::Queues::default(),
            conversion_slots: Slots::new(CONCURRENT_CONVERSIONS, CONCURRENT_CONVERSIONS * BUSY_CONNECTIONS),
            page_slots: Slots::new(CONCURRENT_PAGES, CONCURRENT_PAGES * BUSY_CONNECTIONS),
            named_files: gateway::NamedFilesCache::new(),
            followers: mirror::Followers::default(),
            db,
            jobs,
            settings,
        }))
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, purge::run);
        runner.handle(self, convert::jobs::verify_footers);
        runner.handle(self, convert::jobs::convert_ahead);
    }
}

impl Deref for Catalog {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
