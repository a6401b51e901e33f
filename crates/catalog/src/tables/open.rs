//! Opens a table of either format.

use std::time::Instant;

use sandur_core::error::Result;
use sandur_delta::Log;
use sandur_state::access::Call;
use sandur_state::{Entry, Kind};
use sandur_table::{DeltaTable, IcebergTable, Table, VersionCache};

use crate::Catalog;
use crate::events::Sighting;

/// Which versions of a Delta table are listed.
#[derive(Clone, Copy)]
enum Listed {
    All,
    SinceCheckpoint,
}

impl Catalog {
    /// The table in its own format, with no conversion between. The caller must hold `read` on `entry`.
    pub async fn table(&self, call: &Call, entry: Entry) -> Result<Box<dyn Table>> {
        self.open_table(call, entry, Listed::All).await
    }

    /// As [`Self::table`], for work on the newest version alone. It spares listing the whole of a long Delta log.
    pub async fn newest_of_table(&self, call: &Call, entry: Entry) -> Result<Box<dyn Table>> {
        self.open_table(call, entry, Listed::SinceCheckpoint).await
    }

    async fn open_table(&self, call: &Call, entry: Entry, listed: Listed) -> Result<Box<dyn Table>> {
        let cache = VersionCache::new(self.cache.clone(), format!("{} {}", entry.id, entry.revision));
        if entry.kind == Kind::Delta {
            let (store, zone) = self.delta_source(&entry).await?;
            let began = Instant::now();
            let folder = entry.area.folder.clone();
            let log = match listed {
                Listed::All => Log::list_from(&store, &folder, 0).await?,
                Listed::SinceCheckpoint => Log::list_recent(&store, &folder).await?,
            };
            let table = DeltaTable::new(store, folder, log, zone, cache)?;
            let sighting = Sighting::of_delta(table.mark()?, began);
            self.sources.sightings.record(&entry, sighting).await;
            return Ok(Box::new(table));
        }
        let loaded = self.open(call, entry).await?;
        Ok(Box::new(IcebergTable::new(self.sources.table_reader(&loaded).await?)?.with_cache(cache)))
    }
}
