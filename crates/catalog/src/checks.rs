//! What the background check of health asks of storage. The server does this on its own behalf.

use sandur_core::error::Result;
use sandur_delta::LogWatch;
use sandur_state::access::Call;
use sandur_state::{Entry, Id, Kind};

use crate::Catalog;
use crate::convert::{converted_files, served_position};
use crate::documents::total_files;
use crate::namespaces::refuse_if_table_unmounted;

impl Catalog {
    /// Fails unless the store answers and lets us in.
    pub async fn check_connection(&self, connection: Id) -> Result<()> {
        let connection = self.connections.get(connection).await?;
        connection.test().await.map_err(|error| error.with_code("storage-failed"))
    }

    /// Fails with what is wrong with the table's own log or metadata. Keep `watch` for the table's next check.
    #[sandur_core::boxed]
    pub async fn check_source(&self, call: &Call, entry: &Entry, watch: &mut LogWatch) -> Result<()> {
        if entry.kind == Kind::Delta {
            let (store, _) = self.delta_source(entry).await?;
            return watch.check(&store, &entry.area.folder, served_position(entry)?).await;
        }
        refuse_if_table_unmounted(entry).await?;
        if entry.kind == Kind::IcebergFolder {
            return self.sources.read_folder(entry.clone()).await.map(drop);
        }
        self.open(call, entry.clone()).await.map(drop)
    }

    /// About how many files a table that takes upkeep has, without listing them. 0 if that isn't known.
    pub async fn count_files(&self, entry: &Entry) -> Result<u64> {
        if entry.kind == Kind::Delta {
            return converted_files(entry);
        }
        let loaded = self.versions.open_pointer(entry.clone()).await?;
        let table = loaded.document.table().await?;
        let deletes =
            table.current_snapshot().and_then(|snapshot| snapshot.summary.get("total-delete-files"));
        let deletes = deletes.and_then(|count| count.parse::<u64>().ok()).unwrap_or(0);
        Ok(deletes.saturating_add(total_files(table).unwrap_or(0) as u64))
    }
}
