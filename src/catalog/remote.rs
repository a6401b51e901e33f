//! Tables that follow another catalog's pointer. That catalog says which version is current, and nothing
//! else: the table's folders are those in our database.

use std::sync::Arc;
use std::time::Duration;

use super::documents::compute;
use super::shortcuts::{LinkedIceberg, ShortcutOptions};
use super::{Catalog, Document, Loaded};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::folder::Current;
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::requirement::Requirement;
use crate::iceberg::update::Update;
use crate::remote::{CatalogSettings, Outbound, RemoteCatalog, RemoteMetadata, Transport, ordinary_budget};
use crate::secret::sha256_hex;
use crate::state::{Entry, Pointer, RemoteTable};
use crate::storage::Location;

const CLIENTS_KEPT: u64 = 1000;
/// How long a catalog's config is relied on.
const CLIENT_LIFETIME: Duration = Duration::from_secs(600);

/// Keeps clients between requests, so that they keep their tokens.
pub(super) struct Remotes {
    transport: Transport,
    /// By the hash of their settings.
    clients: moka::sync::Cache<String, Arc<RemoteCatalog>>,
}

impl Remotes {
    pub fn new(outbound: Outbound) -> Self {
        let clients = moka::sync::Cache::builder().max_capacity(CLIENTS_KEPT).time_to_live(CLIENT_LIFETIME);
        Self { transport: Transport::new(outbound), clients: clients.build() }
    }
}

impl Catalog {
    /// A client that has learned nothing yet.
    pub fn new_remote_catalog(&self, settings: CatalogSettings) -> Result<RemoteCatalog> {
        RemoteCatalog::new(settings, self.remotes.transport.clone())
    }

    pub fn remote_catalog(&self, settings: &CatalogSettings) -> Result<Arc<RemoteCatalog>> {
        let key = sha256_hex(&serde_json::to_vec(settings).map_err(Error::internal)?);
        let open = || self.new_remote_catalog(settings.clone()).map(Arc::new);
        self.remotes.clients.try_get_with(key, open).map_err(Arc::unwrap_or_clone)
    }

    async fn owner_of<'a>(&self, entry: &'a Entry) -> Result<(Arc<RemoteCatalog>, &'a RemoteTable)> {
        let remote = entry.shortcut.as_ref().and_then(|shortcut| shortcut.remote.as_ref());
        let remote = remote.ok_or_else(|| Error::internal("The table follows no remote catalog"))?;
        let settings = self.db.remote_catalog(remote.import).await?;
        let settings = settings.ok_or_else(|| Error::invalid("The import that linked the table is gone"))?;
        Ok((self.remote_catalog(&settings)?, remote))
    }

    /// One request to the remote catalog, and none to storage.
    pub(super) async fn open_remote(&self, entry: Entry) -> Result<Loaded> {
        let opened = async {
            let (owner, remote) = self.owner_of(&entry).await?;
            let answer = owner.load_table(&remote.table, &ordinary_budget()).await?;
            let hash = format!("{} {} {}", entry.area.folder, answer.location, sha256_hex(&answer.json));
            let key = Pointer { location: entry.id.to_string(), hash };
            self.documents.get_or(&key, self.remote_document(&entry, answer)).await
        };
        match opened.await {
            Ok(document) => Ok(Loaded { notes: document.notes.clone(), entry, document }),
            Err(error) => Err(super::shortcuts::unreadable(&entry, error)),
        }
    }

    async fn remote_document(&self, entry: &Entry, answer: RemoteMetadata) -> Result<Arc<Document>> {
        let (store, options) = (self.store_of(entry.areas()).await?, ShortcutOptions::of(entry)?);
        let folder = entry.area.folder.clone();
        compute(answer.json.len(), move || {
            let (file, table) = (Location::parse(&answer.location)?, TableMetadata::parse(&answer.json)?);
            if Location::parse(&table.location)? != folder {
                let message = format!(
                    "Its catalog now has it at {}, but it was linked at {folder}. Refresh its import",
                    table.location
                );
                return Err(Error::new(ErrorKind::Refused, message).with_code("table-moved"));
            }
            store.check(&file)?;
            let linked =
                LinkedIceberg::of(Current { file, table, doubts: Vec::new() }, store, &folder, &options)?;
            Document::linked(answer.location, linked.table, linked.notes)
        })
        .await
    }

    /// Commits to a table of kind `Remote` through its own catalog, with errors as in
    /// [`RemoteCatalog::commit`]. The caller must have been allowed to write it.
    pub async fn commit_remotely(
        &self,
        entry: &Entry,
        requirements: &[Requirement],
        updates: &[Update],
    ) -> Result<()> {
        let (owner, remote) = self.owner_of(entry).await?;
        owner.commit(&remote.table, requirements, updates).await
    }
}
