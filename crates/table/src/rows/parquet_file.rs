//! Opens a Parquet file as it is stored.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use futures::stream::BoxStream;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as PhysicalType;
use sandur_core::cpu::compute;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_iceberg::manifest::FileFormat;
use sandur_iceberg::scan::LiveFile;
use sandur_parquet::int96::arrow_metadata;
use sandur_parquet::{SparkCalendar, parquet_footer, parquet_metadata, surviving};
use sandur_storage::{Location, Store};

use super::decoding;
use super::row_group::RowGroup;

pub(super) const DAMAGED: &str = "damaged-data-file";

pub(super) struct ParquetFile {
    pub(super) store: Store,
    pub(super) location: Location,
    pub(super) size: u64,
    pub(super) metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub(super) async fn open(store: &Store, live: &LiveFile) -> Result<Self> {
        let location = live.location.clone();
        let file = live.file();
        if file.format != FileFormat::Parquet || file.key_metadata.is_some() {
            let what = if file.key_metadata.is_some() { "encrypted" } else { file.format.name() };
            let message = format!("{location} is {what}. Rewrite the table as unencrypted Parquet");
            return Err(Error::refused("unsupported-file-format", message));
        }
        Self::open_at(store, location, file.file_size_in_bytes.try_into().ok()).await
    }

    /// `size` is what the table says, and may be wrong.
    pub(super) async fn open_at(store: &Store, location: Location, size: Option<u64>) -> Result<Self> {
        let (footer, size) = parquet_footer(store, &location, size).await.map_err(|error| {
            if error.kind() == ErrorKind::Invalid { damaged(&location, error) } else { error }
        })?;
        let store = store.clone();
        compute(move || {
            let parquet = parquet_metadata(&footer).map_err(|cause| damaged(&location, cause))?;
            let metadata =
                surviving(|| arrow_metadata(parquet)).map_err(|cause| damaged(&location, cause))?;
            let metadata = metadata.map_err(|cause| damaged(&location, cause))?;
            Ok(Self { store, location, size, metadata })
        })
        .await
    }

    pub(super) fn fields(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    /// Counts the rows of the row groups, since some writers got the file's own total wrong.
    pub(super) fn rows(&self) -> u64 {
        let groups = self.metadata.metadata().row_groups().iter();
        groups.map(|group| group.num_rows().unsigned_abs()).fold(0, u64::saturating_add)
    }

    pub(super) fn calendar(&self) -> SparkCalendar {
        SparkCalendar::of(self.metadata.metadata().file_metadata())
    }

    pub(super) fn is_int96(&self, leaf: usize) -> bool {
        let leaves = self.metadata.parquet_schema().columns();
        leaves.get(leaf).is_some_and(|leaf| leaf.physical_type() == PhysicalType::INT96)
    }

    /// Batches of these leaf columns, from the row groups whose positions are `wanted`. `digest` gets each
    /// with the position of its first row, off the async threads.
    pub(super) fn decode<T: Send + 'static>(
        self,
        leaves: &[usize],
        wanted: impl Fn(&Range<u64>) -> bool,
        digest: impl Fn(RecordBatch, u64) -> Result<T> + Send + Sync + 'static,
    ) -> Result<BoxStream<'static, Result<T>>> {
        Ok(decoding::batches(self.row_groups(leaves, wanted)?, digest))
    }

    /// These leaf columns of the row groups whose positions are `wanted`.
    pub(super) fn row_groups(
        self,
        leaves: &[usize],
        wanted: impl Fn(&Range<u64>) -> bool,
    ) -> Result<Vec<RowGroup>> {
        let columns =
            Arc::new(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves.iter().copied()));
        let file = Arc::new(self);
        let mut groups = Vec::new();
        let mut start = 0_u64;
        for (index, group) in file.metadata.metadata().row_groups().iter().enumerate() {
            let end = u64::try_from(group.num_rows()).ok().and_then(|rows| start.checked_add(rows));
            let rows = start..end.ok_or_else(|| damaged(&file.location, "its row count is out of range"))?;
            start = rows.end;
            if !rows.is_empty() && wanted(&rows) {
                groups.push(RowGroup { file: file.clone(), columns: columns.clone(), index, rows });
            }
        }
        Ok(groups)
    }
}

pub(super) fn damaged(location: &Location, cause: impl Display) -> Error {
    let message = format!("{location} is damaged: {cause}. Restore the file, or roll the table back");
    Error::refused(DAMAGED, message)
}
