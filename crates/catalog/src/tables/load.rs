//! Loading a table or view of any kind.

use chrono_tz::Tz;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::Identifier;
use sandur_state::access::{Call, Level};
use sandur_state::{Entry, Kind};
use sandur_storage::Store;

use crate::Catalog;
use crate::documents::Loaded;
use crate::entry_type::EntryType;
use crate::shortcuts::{ShortcutOptions, refuse_if_moved};

impl Catalog {
    /// The metadata to hand to an engine.
    pub async fn load(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        entry_type: EntryType,
    ) -> Result<Loaded> {
        let entry = self.namespaces.entry(call, warehouse, identifier, entry_type, Level::Read).await?;
        let loaded = self.open_for_client(call, entry).await?;
        if loaded.entry.kind == Kind::IcebergFolder {
            refuse_if_moved(&loaded).await?;
        }
        self.make_engine_folder(call, &loaded.entry).await;
        Ok(loaded)
    }

    /// As [`Self::open`], for a client that won't wait for a long conversion.
    pub(crate) async fn open_for_client(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        if entry.kind != Kind::Delta {
            return self.open(call, entry).await;
        }
        Box::pin(self.conversions.for_client(&entry, self.open(call, entry.clone()))).await
    }

    /// The Iceberg metadata of an entry that the caller has been allowed to read. Unlike [`Self::load`] this
    /// opens a `moved` table too, whose paths must go through `PathResolver::moved`.
    #[sandur_core::boxed]
    pub async fn open(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        // The others are boxed, since their futures take kilobytes that each load of a managed table would copy.
        match entry.kind {
            Kind::Managed | Kind::View => self.versions.open_pointer(entry).await,
            Kind::Delta => Box::pin(self.conversions.open_as_iceberg(call, entry)).await,
            Kind::IcebergFolder => Box::pin(self.sources.open_folder(entry)).await,
            Kind::Remote => Box::pin(self.sources.open_remote(entry)).await,
        }
    }

    /// The metadata that a change has made, for its answer. The change stands whatever happens here,
    /// so a failure must not look like a refusal: a client would delete the files that it just committed.
    pub async fn open_changed(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        if entry.kind == Kind::Delta {
            return Box::pin(self.open_changed_delta(call, entry)).await.map_err(Error::after_change);
        }
        let made = entry.pointer.clone();
        let loaded = self.versions.open_pointer(entry).await.map_err(|error| match error.kind() {
            // Dropped and purged since, so no file of it is left to protect.
            ErrorKind::NoSuchTable | ErrorKind::NoSuchView => error,
            _ => error.after_change(),
        })?;
        // A repeated request gets its own version even after its grant has gone, but never a later one.
        if loaded.entry.pointer != made {
            call.caller
                .require(Level::Read, &loaded.entry.lineage, "the table as it is now")
                .map_err(Error::after_change)?;
        }
        Ok(loaded)
    }

    /// Its newest version, which may be a later one than the change made.
    async fn open_changed_delta(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        let entry = self.versions.reread(&entry).await?;
        call.caller.require(Level::Read, &entry.lineage, "the table as it is now")?;
        self.open_for_client(call, entry).await
    }

    /// What reads a Delta table as Delta: a store for its folders, and the zone of its partition values.
    pub async fn delta_source(&self, entry: &Entry) -> Result<(Store, Option<Tz>)> {
        let zone = ShortcutOptions::of(entry)?.to_iceberg()?.time_zone;
        Ok((self.connections.store_of(entry.areas()).await?.read_only(), zone))
    }
}
