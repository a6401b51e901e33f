//! Loading a table or view of any kind.

use std::sync::Arc;

use super::entries::{MAX_SWAP_ATTEMPTS, too_contended};
use super::shortcuts::refuse_if_moved;
use super::{Catalog, Document, Sort};
use crate::access::{Call, Level};
use crate::error::{Error, ErrorKind, Result};
use crate::names::Identifier;
use crate::state::{Entry, Kind};
use crate::translate::Note;

pub struct Loaded {
    pub entry: Entry,
    pub document: Arc<Document>,
    /// What was found on reading a linked Iceberg table, for its conversion log.
    pub notes: Vec<Note>,
}

impl Catalog {
    /// The metadata to hand to an engine.
    pub async fn load(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        sort: Sort,
    ) -> Result<Loaded> {
        let loaded =
            self.open(call, self.entry(call, warehouse, identifier, sort, Level::Read).await?).await?;
        if loaded.entry.kind == Kind::IcebergFolder {
            refuse_if_moved(&loaded).await?;
        }
        Ok(loaded)
    }

    /// The Iceberg metadata of an entry that the caller has been allowed to read. Unlike [`Self::load`] this
    /// opens a `moved` table too, whose paths must go through `PathResolver::moved`.
    pub async fn open(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        match entry.kind {
            Kind::Managed | Kind::View => self.open_pointer(entry).await,
            Kind::Delta => self.open_as_iceberg(call, entry).await,
            Kind::IcebergFolder => self.open_folder(entry).await,
            Kind::Remote => self.open_remote(entry).await,
        }
    }

    /// The metadata that a change has made, for its answer. The change stands whatever happens here,
    /// so a failure must not look like a refusal: a client would delete the files that it just committed.
    pub async fn open_changed(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        let made = entry.pointer.clone();
        let loaded = self.open_pointer(entry).await.map_err(|error| match error.kind() {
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

    /// A later commit may have deleted the file that `entry` points at; then the newer one serves.
    pub(super) async fn open_pointer(&self, mut entry: Entry) -> Result<Loaded> {
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let pointer =
                entry.pointer.as_ref().ok_or_else(|| Error::internal("A live table has no metadata"))?;
            let missing = match self.document(pointer, Sort::of(entry.kind), entry.areas()).await {
                Err(error) if error.kind() == ErrorKind::NoSuchFile => error,
                read => return Ok(Loaded { document: read?, entry, notes: Vec::new() }),
            };
            let newer = self.reread(&entry).await?;
            if newer.pointer == entry.pointer {
                return Err(missing.context(format_args!("The metadata of {} is lost", entry.identifier)));
            }
            entry = newer;
        }
        Err(too_contended())
    }
}
