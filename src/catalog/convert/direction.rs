//! Looking at a source and converting it, whichever format it is in.

use serde::Deserialize;

use super::from_delta;
use super::record::{Mark, Published};
use crate::access::Call;
use crate::catalog::connections::Purpose;
use crate::catalog::folders::TRANSLATIONS;
use crate::catalog::shortcuts::ShortcutOptions;
use crate::catalog::{Catalog, Document, Sort};
use crate::clock::now_ms;
use crate::error::{Error, Result};
use crate::secret::sha256_hex;
use crate::state::{Area, Entry, Kind, Pointer};
use crate::storage::{Location, Scheme};

/// A conversion whose files are written, but that isn't published yet.
pub(super) struct Output {
    pub published: Published,
    pub area: Area,
    /// To delete if it is never published.
    pub written: Vec<Location>,
    /// To delete, after a grace period, if it is.
    pub obsolete: Vec<Location>,
}

pub(super) fn is_converted(kind: Kind) -> bool {
    kind == Kind::Delta
}

fn mark_of(log: &from_delta::Mark) -> Result<Mark> {
    Ok(Mark {
        version: log.version.to_string(),
        identity: serde_json::to_value(log).map_err(Error::internal)?,
    })
}

impl Catalog {
    /// Where the source stands now. That is cheap to learn if it still stands at `known`.
    pub(super) async fn look_at_source(&self, entry: &Entry, known: Option<&Mark>) -> Result<Mark> {
        if entry.conversion.as_ref().is_none_or(|conversion| conversion.output.is_none()) {
            // Checked on every look, so that the remedy works without a new commit to the source.
            self.output_area(entry).await?;
        }
        let known = known.and_then(|known| from_delta::Mark::deserialize(&known.identity).ok());
        let source = self.store_of([&entry.area]).await?;
        mark_of(&from_delta::probe(&source, &entry.area.folder, known.as_ref()).await?)
    }

    pub(super) async fn convert(
        &self,
        entry: &Entry,
        previous: Option<&Published>,
        footer_budget: usize,
    ) -> Result<Output> {
        // Once chosen the folder stays, since the state in it is what keeps ids stable.
        let area = match entry.conversion.as_ref().and_then(|conversion| conversion.output.clone()) {
            Some(area) => area,
            None => self.output_area(entry).await?,
        };
        let converted = from_delta::convert(from_delta::Request {
            source: self.store_of(entry.areas()).await?.read_only(),
            folder: entry.area.folder.clone(),
            output: self.store_of([&area]).await?,
            output_folder: area.folder.clone(),
            table_uuid: entry.id.uuid(),
            options: ShortcutOptions::of(entry)?.to_iceberg()?,
            previous: previous.map(|previous| previous.state.clone()),
            footer_budget,
            now_ms: now_ms(),
        })
        .await?;
        let pointer = Pointer {
            location: converted.metadata_location.to_string(),
            hash: sha256_hex(&converted.metadata_json),
        };
        self.documents
            .put(&pointer, Document::stored(&pointer, converted.metadata_json, Sort::Table, None))
            .await;
        let published = Published {
            mark: mark_of(&converted.mark)?,
            pointer,
            state: converted.state,
            notes: converted.notes,
            footers_verified: converted.footers_verified,
            footers_total: converted.footers_total,
            withdrawn: false,
        };
        Ok(Output { published, area, written: converted.written, obsolete: converted.obsolete })
    }

    /// A folder for this table alone, under its connection's `translation-location` or else its warehouse.
    async fn output_area(&self, entry: &Entry) -> Result<Area> {
        let connection = self.connections.get(entry.area.connection).await?;
        let remedy = format!("Set `translation-location` on the connection {}", connection.settings.name);
        let refuse = |cause: String| Error::refused("translation-location", cause);
        let base = match &connection.settings.translation_location {
            Some(folder) => {
                let reached = self.reach(&Call::system("conversion"), folder, Purpose::Own).await;
                reached
                    .map_err(|error| if error.is_transient() { error } else { refuse(error.to_string()) })?
            }
            None => {
                let warehouses = self.db.warehouses().await?;
                let home =
                    warehouses.into_iter().find(|warehouse| entry.lineage.first() == Some(&warehouse.id));
                home.ok_or_else(|| Sort::Table.absent(&entry.identifier))?.area
            }
        };
        let (source, folder) =
            (&entry.area.folder, base.folder.join(&format!("{TRANSLATIONS}/{}", entry.id))?);
        if entry.shortcut.is_some() && source.contains(&folder) {
            return Err(refuse(format!(
                "Generated files would go into the table's own folder {source}. {remedy} to a folder outside it"
            )));
        }
        if source.scheme() != Scheme::File
            && folder.scheme() == Scheme::File
            && !self.settings.listens_on_loopback
        {
            return Err(refuse(format!(
                "The table is in the cloud, but its generated files would be on the server's disk, where engines \
                 can't read them. {remedy} to a writable cloud folder, or start the server with a cloud --warehouse"
            )));
        }
        Ok(Area { folder, ..base })
    }
}
