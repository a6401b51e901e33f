//! Keeps each table's view in the other format current, and says how its last conversion went.

mod check;
mod delta_view;
mod direction;
pub mod from_delta;
pub(super) mod jobs;
mod log;
mod output;
mod record;
#[cfg(test)]
mod recorder;
mod refresh;
pub(super) mod to_delta;

pub use crate::translate::to_delta::mirror_form;
pub use check::{Checker, Verdict};
pub use delta_view::DeltaView;
pub use log::{ConversionError, ConversionLog, Status, code_of};
pub use to_delta::{DeltaFile, VECTOR_FOLDER};

use super::shortcuts::{OnFailure, ShortcutOptions};
use super::{Catalog, Loaded, Sort};
use crate::access::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::state::{Entry, Pointer};
use record::{Published, Record};
use refresh::Effort;

/// Set on a table that is served at its last good version; the value is the code of the failure.
const STALE_PROPERTY: &str = "sandur.conversion-failed";

impl Catalog {
    /// A Delta table as Iceberg, as of no earlier than this call.
    pub(super) async fn open_as_iceberg(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        let entry = self.refresh(call, entry, Effort::Load).await?;
        match self.open_published(entry.clone()).await {
            Err(error) if error.kind() == ErrorKind::NoSuchFile => {
                self.open_published(self.refresh(call, entry, Effort::Repair).await?).await
            }
            opened => opened,
        }
    }

    async fn open_published(&self, entry: Entry) -> Result<Loaded> {
        let record = Record::of(&entry)?;
        let pointer = &self.servable(&entry, &record).await?.pointer;
        let mut document = self.document(pointer, Sort::Table, entry.generated_area()).await?;
        if let Some(failure) = &record.failure {
            let code = log::code_of(&failure.error).to_owned();
            let key = Pointer { hash: format!("{} {code}", pointer.hash), ..pointer.clone() };
            let mark = move |table: &mut crate::iceberg::metadata::TableMetadata| {
                table.properties.insert(STALE_PROPERTY.to_owned(), code);
            };
            document = self.documents.get_or(&key, document.edited(&key.hash, mark)).await?;
        }
        Ok(Loaded { entry, document, notes: Vec::new() })
    }

    /// The version to serve after a refresh: the current one or, if the user chose so, the last good one.
    async fn servable<'a>(&self, entry: &Entry, record: &'a Record) -> Result<&'a Published> {
        let Some(failure) = &record.failure else {
            return record.published.as_ref().ok_or_else(|| Error::internal("A conversion left no outcome"));
        };
        self.refuse_if_vanished(entry).await?;
        let (table, error) = (&entry.identifier, &failure.error);
        match &record.published {
            Some(last_good)
                if !last_good.withdrawn && ShortcutOptions::of(entry)?.on_failure == OnFailure::LastGood =>
            {
                tracing::warn!(%table, version = last_good.mark.version, %error, "serving the last good version");
                Ok(last_good)
            }
            _ => {
                let kind = if error.is_transient() { ErrorKind::Unavailable } else { ErrorKind::Refused };
                Err(error
                    .clone()
                    .with_kind(kind)
                    .context(format_args!("Cannot convert {table} ({})", log::code_of(error))))
            }
        }
    }
}
