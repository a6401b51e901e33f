//! Warehouses, namespaces, tables, views, commits and shortcuts, and keeping their translations current.
//!
//! [`Catalog`] is made of [`Parts`], each with private fields. Its own methods are the operations that combine
//! several of them. Every operation takes the [`Call`](sandur_state::access::Call) that asks for it, and checks its
//! grants.

mod actors;
pub mod adopt;
mod areas;
mod attempts;
mod base_parts;
mod browse;
mod capacity;
mod checks;
mod connection_changes;
mod connections;
pub mod convert;
pub mod delta_directory;
mod documents;
mod entry_type;
pub mod events;
mod folders;
pub mod gateway;
pub mod gateway_paths;
mod housekeeping;
pub mod imported;
pub mod inventory;
pub mod kinds;
mod locks;
mod metadata;
pub mod mirror;
mod namespaces;
mod objects;
mod paging;
mod patched_file;
mod planning;
mod properties;
pub mod recovery;
pub mod remote;
mod search;
mod settings;
mod setup;
pub mod shortcuts;
mod sources;
mod tables;
mod versions;
mod writes;

use std::ops::Deref;
use std::sync::Arc;

pub use actors::Actors;
pub use browse::{NamespaceItem, NamespaceListing};
pub use capacity::{Capacity, Slots};
pub use connections::Connections;
pub use documents::{Document, Loaded};
pub use entry_type::EntryType;
pub use folders::{FileGuard, remove_empty_folders};
pub use namespaces::{DEFAULT_WAREHOUSE, FollowedFolder, NamespaceFacts, Namespaces, PropertyChanges};
pub use objects::level_on;
pub use paging::{Page, PageRequest};
pub use planning::{PlanPage, Plans, ScanRequest};
pub use properties::PROTECTED;
use sandur_core::error::Result;
use sandur_state::access::Call;
use sandur_state::jobs::{Jobs, Runner};
use sandur_state::{Db, Entry};
use sandur_storage::cache::Cache;
pub use search::{Search, SearchResult, SearchResultKind};
pub use settings::Settings;
pub use sources::Sources;
pub use tables::{Change, Draft, Edit, TableAction};
use tokio_util::sync::CancellationToken;
pub use versions::Purge;
pub use writes::{
    DeltaBase, DeltaCommitter, IcebergBase, IcebergCommitter, NewTableFolder, TableDefinition, Writable,
    WriteTarget,
};

use self::base_parts::BaseParts;
use self::convert::Conversions;
use self::folders::Folders;
use self::gateway::Gateway;
use self::mirror::Mirrors;
use self::shortcuts::ShortcutSpec;
use self::versions::{Committed, Versions};

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalog(Arc<Parts>);

/// Each part uses only those above it.
pub struct Parts {
    db: Db,
    jobs: Jobs,
    settings: Settings,
    cache: Cache,
    pub connections: Arc<Connections>,
    versions: Arc<Versions>,
    folders: Arc<Folders>,
    pub namespaces: Arc<Namespaces>,
    pub sources: Arc<Sources>,
    pub conversions: Arc<Conversions>,
    pub mirrors: Mirrors,
    pub gateway: Gateway,
    pub plans: Plans,
    pub actors: Actors,
    pub search: Search,
}

impl Catalog {
    pub fn new(db: Db, jobs: Jobs, settings: Settings) -> Self {
        let cache = Cache::new(settings.cache_bytes);
        let base = BaseParts::new(&db, &jobs, &cache, &settings);
        let conversions = Arc::new(Conversions::new(db.clone(), jobs.clone(), &base, &cache, &settings));
        let mirrors =
            Mirrors::new(db.clone(), &base, conversions.clone(), &cache, settings.translation_grace_ms);
        let BaseParts { connections, versions, folders, namespaces, sources } = base;
        let gateway =
            Gateway::new(db.clone(), connections.clone(), namespaces.clone(), conversions.clone(), &cache);
        let plans = Plans::new(db.clone(), namespaces.clone(), sources.clone(), settings.plan_page_files);
        let actors = Actors::new(settings.actor_key.clone());
        let search = Search::new(db.clone(), namespaces.clone());
        Self(Arc::new(Parts {
            db,
            jobs,
            settings,
            cache,
            connections,
            versions,
            folders,
            namespaces,
            sources,
            conversions,
            mirrors,
            gateway,
            plans,
            actors,
            search,
        }))
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        self.conversions.handle_jobs(runner);
        self.mirrors.handle_jobs(runner);
    }

    /// Runs until `stop`.
    pub async fn follow_mirrors(self, stop: CancellationToken) {
        self.mirrors.follow(stop).await;
    }

    /// Makes all of the shortcuts or none, and starts the conversions of the tables that they name.
    pub async fn link(
        &self,
        call: &Call,
        warehouse: &str,
        specs: Vec<ShortcutSpec>,
    ) -> Result<Vec<ShortcutSpec>> {
        let (specs, tables) = self.namespaces.link(call, warehouse, specs).await?;
        self.conversions.start_after_link(tables);
        Ok(specs)
    }

    /// Has the table's mirror, if any, follow a commit that Sandur made in its folder or its remote catalog.
    pub(crate) fn wake_mirror(&self, entry: &Entry) {
        self.versions.recent_commits().add(Committed::Folder(entry.area.folder.clone()));
    }
}

impl Deref for Catalog {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}
