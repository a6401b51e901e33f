//! One round of a mirror, under its lease and in whichever format: updating its folder, or clearing it.

use super::folder::{MirrorFolder, NOT_OURS};
use super::follow::Lease;
use super::{Kept, Record, delta_log, iceberg_metadata};
use crate::access::Call;
use crate::catalog::Catalog;
use crate::catalog::convert::{ConversionError, ConversionLog};
use crate::clock::now_ms;
use crate::error::{Error, Result};
use crate::state::{Entry, Kind, StoredMirror};

impl Catalog {
    /// Brings the folder up to date, and ends the lease. A round that fails is in the record, not in the result.
    pub(super) async fn run_round(&self, call: &Call, lease: Lease) -> Result<Record> {
        let (mirror, mut record) = (&lease.mirror, Record::of(&lease.mirror)?);
        let round = Box::pin(self.update_folder(call, mirror, record.clone()));
        match lease.hold_during(&self.db, round).await {
            Ok(kept) => (record.kept, record.failure) = (Some(kept), None),
            Err(error) => {
                if record.failure.is_none_or(|earlier| earlier.message() != error.message()) {
                    tracing::warn!(folder = %mirror.area.folder, %error, "cannot keep a mirror up to date");
                }
                record.failure = Some(error);
            }
        }
        record.checked_ms = Some(now_ms());
        self.db.release_mirror(mirror.entry, lease.holder, &record.to_json()?).await?;
        Ok(record)
    }

    async fn update_folder(&self, call: &Call, mirror: &StoredMirror, record: Record) -> Result<Kept> {
        let entry =
            self.db.entry(mirror.entry).await?.ok_or_else(|| Error::invalid("The table was dropped"))?;
        if entry.area.folder != mirror.area.folder {
            let message = format!(
                "The table has moved from {} to {}. Stop the mirror, and start it again",
                mirror.area.folder, entry.area.folder
            );
            return Err(Error::refused("mirror-left-behind", message));
        }
        let (folder, kept) = (self.folder_of(mirror).await?, record.kept.as_ref());
        let (updated, log_path) = match entry.kind {
            Kind::Delta => (
                self.update_iceberg_metadata(call, entry.clone(), &folder, kept).await,
                iceberg_metadata::CONVERSION_LOG,
            ),
            _ => (self.update_delta_log(call, entry.clone(), &folder, kept).await, delta_log::CONVERSION_LOG),
        };
        // The folder of a mirror that has fallen behind says so, unless it may no longer be ours.
        let failure = updated.as_ref().err().map(ConversionError::from);
        let is_ours = failure.as_ref().is_none_or(|it| kept.is_some() && it.code != NOT_OURS);
        if is_ours {
            let mut text = ConversionLog::of(&self.reread(&entry).await?)?.to_string();
            text.extend(failure.map(|failure| format!("The mirror is behind: {failure}\n")));
            let written = folder.replace(log_path, text.into()).await;
            return updated.and_then(|kept| written.map(|()| kept));
        }
        updated
    }

    pub(super) async fn clear_folder(&self, entry: Entry, mirror: &StoredMirror) -> Result<()> {
        let (folder, record) = (self.folder_of(mirror).await?, Record::of(mirror)?);
        match entry.kind {
            Kind::Delta => iceberg_metadata::clear(&entry, &folder, record.kept.as_ref()).await,
            _ => self.clear_delta_log(entry, &folder, record.kept.as_ref()).await,
        }
    }

    async fn folder_of(&self, mirror: &StoredMirror) -> Result<MirrorFolder> {
        Ok(MirrorFolder { store: self.store_of([&mirror.area]).await?, root: mirror.area.folder.clone() })
    }
}
