//! Looking at a source and converting it, whichever format it is in.

use serde::Deserialize;

use super::record::{Mark, Published};
use super::refresh::Effort;
use super::{from_delta, to_delta};
use crate::access::Call;
use crate::catalog::connections::Purpose;
use crate::catalog::folders::TRANSLATIONS;
use crate::catalog::shortcuts::ShortcutOptions;
use crate::catalog::{Catalog, Document, Loaded, Sort};
use crate::clock::now_ms;
use crate::error::{Error, Result};
use crate::iceberg::metadata::TableMetadata;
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

/// An Iceberg table's version, as users know it.
pub(super) fn snapshot_of(table: &TableMetadata) -> String {
    table.current_snapshot().map_or_else(|| "none".to_owned(), |snapshot| snapshot.snapshot_id.to_string())
}

/// By metadata file, so that a rollback or a new schema counts as much as a new snapshot.
async fn mark_of_iceberg(table: &Loaded) -> Result<Mark> {
    Ok(Mark {
        version: snapshot_of(table.document.table().await?),
        identity: table.document.tag.as_str().into(),
    })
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
        if entry.kind != Kind::Delta {
            return mark_of_iceberg(&self.open_source(entry).await?).await;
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
        effort: Effort,
    ) -> Result<Output> {
        // Once chosen the folder stays, since the state in it is what keeps ids stable.
        let area = match entry.conversion.as_ref().and_then(|conversion| conversion.output.clone()) {
            Some(area) => area,
            None => self.output_area(entry).await?,
        };
        match entry.kind {
            Kind::Delta => self.convert_to_iceberg(entry, area, previous, footer_budget).await,
            _ => self.convert_to_delta(entry, area, previous, footer_budget, effort).await,
        }
    }

    async fn open_source(&self, entry: &Entry) -> Result<Loaded> {
        match entry.kind {
            Kind::IcebergFolder => self.open_folder(entry.clone()).await,
            Kind::Remote => self.open_remote(entry.clone()).await,
            _ => self.open_pointer(entry.clone()).await,
        }
    }

    async fn convert_to_delta(
        &self,
        entry: &Entry,
        area: Area,
        previous: Option<&Published>,
        footer_budget: usize,
        effort: Effort,
    ) -> Result<Output> {
        let source = self.open_source(entry).await?;
        let previous = previous
            .and_then(|it| Some(to_delta::Previous { state: it.state.clone(), version: it.delta_version? }));
        let converted = to_delta::convert(to_delta::Request {
            table: self.table_reader(&source).await?,
            folder: source.entry.area.folder.clone(),
            output: self.store_of([&area]).await?,
            output_folder: area.folder.clone(),
            table_id: entry.id.uuid(),
            options: ShortcutOptions::of(entry)?.to_delta(),
            previous,
            footer_budget,
            checks_older_files: effort == Effort::Verify || footer_budget == usize::MAX,
            is_repair: effort == Effort::Repair,
            now_ms: now_ms(),
            cache: self.delta_views.clone(),
        })
        .await?;
        let published = Published {
            mark: mark_of_iceberg(&source).await?,
            pointer: Pointer { location: converted.commit.to_string(), hash: String::new() },
            delta_version: Some(converted.version),
            state: converted.state,
            notes: [source.notes, converted.notes].concat(),
            footers_verified: converted.footers_verified,
            footers_total: converted.footers_total,
            withdrawn: false,
        };
        Ok(Output { published, area, written: converted.written, obsolete: converted.obsolete })
    }

    async fn convert_to_iceberg(
        &self,
        entry: &Entry,
        area: Area,
        previous: Option<&Published>,
        footer_budget: usize,
    ) -> Result<Output> {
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
            delta_version: None,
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
        // A Delta log is read through the gateway or copied to a mirror, so it may be anywhere.
        if entry.kind == Kind::Delta
            && source.scheme() != Scheme::File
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
