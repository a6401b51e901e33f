//! A Delta table's folder in the gateway: the real one, less whatever isn't part of the table.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use moka::future::Cache;
use sandur_core::error::{Error, Result};
use sandur_delta::NamedFiles;
use sandur_state::{Entry, Id};
use sandur_storage::{Location, Store};
use tokio::sync::RwLock;

use super::iceberg_paths::ICEBERG_FOLDER;
use super::listing::Listing;
use super::{Facts, Gateway, LOG_FOLDER, Object};
use crate::gateway_paths::table_folder;
use crate::mirror::version_of_log_file;

const CHANGE_DATA_FOLDER: &str = "_change_data/";
const CACHE_IDLE: Duration = Duration::from_secs(3600);

type Shared = Arc<RwLock<NamedFiles>>;

/// Each table's data files, with their size in memory. Their names follow no rule: only the log knows them.
/// They grow with the log, so they are not in the cache of immutable files.
pub(super) struct NamedFilesCache(Cache<Id, (Shared, u32)>);

impl NamedFilesCache {
    pub fn new() -> Self {
        let cache = Cache::builder()
            .max_capacity(sandur_core::memory::budget().gateway_lists as u64)
            .time_to_idle(CACHE_IDLE);
        Self(cache.weigher(|_, (_, bytes): &(Shared, u32)| *bytes).build())
    }

    async fn of(&self, table: Id) -> Shared {
        self.0.get_with(table, async { (Shared::default(), 1) }).await.0
    }

    /// Reads new commits, and then old ones if `wanted` is still unknown. A caller who hangs up doesn't stop it.
    async fn learn(&self, entry: &Entry, store: &Store, wanted: Option<Location>) -> Result<Shared> {
        let (shared, cache) = (self.of(entry.id).await, self.0.clone());
        let (table, folder, store) = (entry.id, entry.area.folder.clone(), store.clone());
        tokio::spawn(async move {
            let mut named = shared.write().await;
            if wanted.as_ref().is_none_or(|file| !named.contains(file)) {
                named.catch_up(&store, &folder).await?;
            }
            if wanted.is_some_and(|file| !named.contains(&file)) {
                named.look_back(&store, &folder).await?;
            }
            let bytes = u32::try_from(named.size_in_memory()).unwrap_or(u32::MAX);
            drop(named);
            cache.insert(table, (shared.clone(), bytes)).await;
            Ok::<_, Error>(shared)
        })
        .await?
    }
}

/// The log, change data and deletion vectors, whose names the protocol fixes.
fn is_known_by_name(path: &str) -> bool {
    let name = path.split_once('/').map_or(path, |(_, below)| below);
    path.starts_with(LOG_FOLDER)
        || path.starts_with(CHANGE_DATA_FOLDER)
        || (name.starts_with("deletion_vector_") && name.ends_with(".bin") && !name.contains('/'))
}

/// A key that nothing listed after `key` sorts before. `start` is the length of the listed folder's key.
///
/// SeaweedFS and Azure's hierarchical accounts list `a/x` before `a.b/x`, so it is only the first name in the folder.
fn lower_bound_from(key: &str, start: usize) -> &str {
    let first_name = key.get(start..).and_then(|inside| inside.find('/'));
    first_name.map_or(key, |length| &key[..start + length])
}

impl Gateway {
    pub(super) async fn object_of_delta_table(
        &self,
        bucket: &str,
        entry: &Entry,
        path: &str,
    ) -> Result<Option<Object>> {
        if let Some(path) = path.strip_prefix(ICEBERG_FOLDER) {
            return self.iceberg_object(bucket, entry, path).await;
        }
        let Ok(location) = entry.area.folder.join(path) else { return Ok(None) };
        let store = self.connections.store_of([&entry.area]).await?.read_only();
        // A version is recorded only if the log has it. Once it is, the store needn't be asked twice.
        if let Some(version) = version_of_log_file(path)
            && !self.is_recorded_as_served(bucket, entry, version).await?
        {
            let Some(file) = store.head(&location).await? else { return Ok(None) };
            self.record_served_version(bucket, entry, version).await?;
            return Ok(Some(Object::Stored { store, location, facts: Some(Facts::of_file(&file)) }));
        }
        let is_part = is_known_by_name(path) || self.is_named_by_log(entry, &store, &location).await?;
        Ok(is_part.then_some(Object::Stored { store, location, facts: None }))
    }

    pub(super) async fn is_named_by_log(
        &self,
        entry: &Entry,
        store: &Store,
        file: &Location,
    ) -> Result<bool> {
        if self.named_files.of(entry.id).await.read().await.contains(file) {
            return Ok(true);
        }
        if store.head(file).await?.is_none() {
            return Ok(false);
        }
        Ok(self.named_files.learn(entry, store, Some(file.clone())).await?.read().await.contains(file))
    }

    pub(super) async fn list_delta_table(&self, entry: &Entry, listing: &mut Listing) -> Result<()> {
        let root = &entry.area.folder;
        let key_of_root = table_folder(&entry.identifier);
        let request = listing.request().clone();
        let prefix = request.prefix.strip_prefix(&key_of_root).unwrap_or_default();
        let above = prefix.rsplit_once('/').map_or("", |(above, _)| above);
        let Ok(folder) = root.join(above) else { return Ok(()) };
        if !listing.reaches(&request.prefix) {
            return Ok(());
        }
        let store = self.connections.store_of([&entry.area]).await?.read_only();
        let named = match prefix.starts_with(LOG_FOLDER) {
            true => Shared::default(),
            false => self.named_files.learn(entry, &store, None).await?,
        };
        let key_of = |file: &Location| format!("{key_of_root}{}", file.relative_to(root).unwrap_or_default());
        let is_part = async |file: &Location| {
            file.relative_to(root).is_some_and(is_known_by_name) || named.read().await.contains(file)
        };

        // A page costs what is on it, and a reader that asks for the log from its last checkpoint on pays no more.
        let key_of_folder = if above.is_empty() { key_of_root.clone() } else { key_of(&folder) + "/" };
        let mut before_prefix = request.prefix.chars();
        before_prefix.next_back();
        let after = request.after.as_str().max(before_prefix.as_str()).strip_prefix(&key_of_folder);
        let after = after.map(|after| after.trim_end_matches('/'));
        let after = after.filter(|after| !after.is_empty() && folder.join(after).is_ok());
        if request.delimiter != "/" || !request.after.is_empty() || prefix.starts_with(LOG_FOLDER) {
            let key_of_log = format!("{key_of_root}{LOG_FOLDER}");
            let mut files =
                after.map_or_else(|| store.list(&folder), |after| store.list_after(&folder, after));
            while let Some(file) = files.try_next().await? {
                let key = key_of(&file.location);
                let log_start = if key.starts_with(&key_of_log) { key_of_log.len() } else { 0 };
                let bound = lower_bound_from(&key, log_start.max(key_of_folder.len()));
                if root.is_listed_in_order() && listing.is_beyond(bound) {
                    break;
                }
                if is_part(&file.location).await {
                    listing.offer(&key, Facts::of_file(&file));
                }
            }
            return Ok(());
        }
        let found = store.list_folder(&folder).await?;
        for file in found.files {
            if is_part(&file.location).await {
                listing.offer(&key_of(&file.location), Facts::of_file(&file));
            }
        }
        for child in found.folders {
            let key = key_of(&child) + "/";
            if !listing.reaches(&key) {
                continue;
            }
            let mut files = store.list(&child);
            while let Some(file) = files.try_next().await? {
                if is_part(&file.location).await {
                    listing.offer(&key, Facts::of_folder());
                    break;
                }
            }
        }
        Ok(())
    }
}
