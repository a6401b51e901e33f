//! What a data file's Parquet footer shows and a log or manifest can't: names, ids, types and true counts.

mod decoder;
mod fields;
mod keys;
mod leaf_stats;
mod local;
mod scan;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::SchemaDescriptor;
use sandur_core::cpu::compute;
use sandur_core::error::Result;
use sandur_storage::{Location, Store};

pub use self::decoder::FooterDecoder;
pub(crate) use self::fields::file_field;
pub use self::fields::{FileField, FileForm, FileType};
pub(crate) use self::keys::KeyValues;
pub use self::leaf_stats::LeafStats;
pub(crate) use self::leaf_stats::unscaled;
pub use self::local::LocalFooters;
pub use self::writer::Writer;
use crate::fetch::unreadable;
use crate::metadata::brief_metadata;
use crate::{SparkCalendar, damaged, parquet_footer, parquet_metadata};

const CODE: &str = "damaged-data-file";

#[derive(Debug)]
pub struct Footer {
    pub size: u64,
    pub rows: u64,
    /// Shared by files that one [`FooterDecoder`] found to have the same schema, so that they compare at once.
    pub fields: Arc<Vec<FileField>>,
    pub calendar: SparkCalendar,
    pub writer: Writer,
    /// One for each leaf of `fields`, depth first. See [`FileField::leaf_count`].
    pub leaves: Vec<LeafStats>,
}

impl Footer {
    /// `size` is what the table says, and may be wrong.
    pub async fn read(store: &Store, file: &Location, size: u64) -> Result<Self> {
        Arc::new(FooterDecoder::default()).read(store, file, size).await
    }

    /// From the encoded footer of a file of `size` bytes, by the `parquet` crate alone. An error says how the file
    /// is damaged.
    pub fn decode(footer: &[u8], size: u64) -> Result<Self, String> {
        Ok(Self { size, ..Self::from_metadata(brief_metadata(footer)?)? })
    }

    pub fn from_metadata(metadata: ParquetMetaData) -> Result<Self, String> {
        let file = metadata.file_metadata();
        let keys = KeyValues::of(file);
        let calendar = SparkCalendar::from_keys(&keys);
        let leaves =
            (0..file.schema_descr().num_columns()).map(|leaf| LeafStats::of(&metadata, leaf, calendar));
        // Readers go by the row groups, and some writers got the file's own total wrong.
        let mut groups = metadata.row_groups().iter();
        let rows = groups.try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
        Ok(Self {
            size: 0,
            rows: rows.and_then(|rows| rows.try_into().ok()).ok_or("its row count is out of range")?,
            fields: file_fields(file.schema_descr()).ok_or("its columns nest too deep")?,
            calendar,
            writer: Writer::of(file.created_by().unwrap_or_default(), &keys),
            leaves: leaves.collect(),
        })
    }
}

/// `None` if they nest too deep.
fn file_fields(schema: &SchemaDescriptor) -> Option<Arc<Vec<FileField>>> {
    let fields = schema.root_schema().get_fields().iter().map(|field| file_field(field, 0));
    fields.collect::<Option<Vec<_>>>().map(Arc::new)
}

/// Fetches a Parquet footer and gives it to `digest`, off the async threads. Also returns the file's size.
pub async fn read_metadata<T: Send + 'static>(
    store: &Store,
    file: &Location,
    expected_size: Option<u64>,
    code: &'static str,
    digest: fn(ParquetMetaData) -> Result<T, String>,
) -> Result<(T, u64)> {
    read_footer(store, file, expected_size, code, move |footer| digest(parquet_metadata(footer)?)).await
}

async fn read_footer<T: Send + 'static>(
    store: &Store,
    file: &Location,
    expected_size: Option<u64>,
    code: &'static str,
    decode: impl FnOnce(&[u8]) -> Result<T, String> + Send + 'static,
) -> Result<(T, u64)> {
    let fetched = parquet_footer(store, file, expected_size).await;
    let (footer, size) = fetched.map_err(|error| unreadable(code, file, error))?;
    let file = file.clone();
    compute(move || Ok((decode(&footer).map_err(|cause| damaged(code, &file, cause))?, size))).await
}
