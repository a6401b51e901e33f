//! What a manifest holds: files, each with its partition, metrics and place in history.

use super::by_field::ByField;
use crate::types::PrimitiveType;
use crate::value::{Value, read_bounds};

/// Between a number and a text that has been cut.
const USUAL_BOUND_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileContent {
    #[default]
    Data = 0,
    /// A position-delete file, or a deletion vector if the format is Puffin.
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileFormat {
    #[default]
    Parquet,
    Avro,
    Orc,
    Puffin,
}

impl FileFormat {
    /// The name in manifests, in the letter case that Iceberg Java writes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Avro => "AVRO",
            Self::Orc => "ORC",
            Self::Puffin => "PUFFIN",
        }
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        [Self::Parquet, Self::Avro, Self::Orc, Self::Puffin]
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(name))
    }
}

/// A data file or a delete file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataFile {
    pub content: FileContent,
    /// As recorded, and not to be trusted. Position deletes match it as a string.
    pub path: String,
    pub format: FileFormat,
    /// Not stored with the file: the reader takes it from the manifest, and the writer ignores it.
    pub spec_id: i32,
    /// One value for each field of the spec, in order.
    pub partition: Vec<Option<Value>>,
    /// For a deletion vector, its cardinality.
    pub record_count: i64,
    pub file_size_in_bytes: i64,
    pub metrics: Metrics,
    pub key_metadata: Option<Vec<u8>>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<String>,
    pub content_offset: Option<i64>,
    pub content_size_in_bytes: Option<i64>,
}

impl DataFile {
    pub fn is_deletion_vector(&self) -> bool {
        self.content == FileContent::PositionDeletes && self.format == FileFormat::Puffin
    }

    /// Roughly, in bytes.
    pub fn size_in_memory(&self) -> usize {
        let Metrics { column_sizes, value_counts, null_value_counts, nan_value_counts, .. } = &self.metrics;
        let counts = [column_sizes, value_counts, null_value_counts, nan_value_counts]
            .map(|c| size_of_val(c.0.entries()));
        let bounds = [&self.metrics.lower_bounds, &self.metrics.upper_bounds]
            .map(|bounds| size_of_val(bounds.ends.entries()) + bounds.bytes.len());
        let partition = self.partition.iter().map(|value| match value {
            Some(Value::String(text)) => size_of::<Value>() + text.len(),
            Some(Value::Bytes(bytes)) => size_of::<Value>() + bytes.len(),
            _ => size_of::<Value>(),
        });
        let others = [
            size_of::<Self>() + self.path.len(),
            self.referenced_data_file.as_ref().map_or(0, String::len),
            self.key_metadata.as_ref().map_or(0, Vec::len),
            size_of_val(&*self.split_offsets) + size_of_val(&*self.equality_ids),
        ];
        partition.chain(counts).chain(bounds).chain(others).sum()
    }
}

/// What is known of a file's columns, by field id. Whatever is absent is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub column_sizes: Counts,
    pub value_counts: Counts,
    pub null_value_counts: Counts,
    pub nan_value_counts: Counts,
    pub lower_bounds: Bounds,
    pub upper_bounds: Bounds,
}

impl Metrics {
    /// A column's lower and upper bound, where it has ones that can be trusted.
    pub fn range(&self, field_id: i32, of_type: &PrimitiveType) -> (Option<Value>, Option<Value>) {
        read_bounds(of_type, self.lower_bounds.get(field_id), self.upper_bounds.get(field_id))
    }
}

/// A number for each of some columns. Each field id is to be pushed once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub(super) ByField<i64>);

impl Counts {
    pub fn with_capacity(fields: usize) -> Self {
        Self(ByField::with_capacity(fields))
    }

    pub fn push(&mut self, field_id: i32, count: i64) {
        self.0.push(field_id, count);
    }

    pub fn get(&self, field_id: i32) -> Option<i64> {
        Some(self.0.entries()[self.0.position(field_id)?].1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (i32, i64)> + Clone {
        self.0.entries().iter().copied()
    }
}

/// A bound in binary single-value form for each of some columns, all in one buffer.
/// Each field id is to be pushed once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Where each bound ends in `bytes`.
    ends: ByField<usize>,
    bytes: Vec<u8>,
}

impl Bounds {
    pub fn with_capacity(fields: usize) -> Self {
        Self { ends: ByField::with_capacity(fields), bytes: Vec::with_capacity(fields * USUAL_BOUND_BYTES) }
    }

    pub fn push(&mut self, field_id: i32, bound: &Value) {
        bound.write_bytes(&mut self.bytes);
        self.ends.push(field_id, self.bytes.len());
    }

    pub fn push_bytes(&mut self, field_id: i32, bound: &[u8]) {
        self.bytes.extend_from_slice(bound);
        self.ends.push(field_id, self.bytes.len());
    }

    /// Read it with [`Value::from_bytes`].
    pub fn get(&self, field_id: i32) -> Option<&[u8]> {
        let position = self.ends.position(field_id)?;
        let ends = self.ends.entries();
        let start = position.checked_sub(1).map_or(0, |before| ends[before].1);
        Some(&self.bytes[start..ends[position].1])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (i32, &[u8])> + Clone {
        let mut start = 0;
        self.ends
            .entries()
            .iter()
            .map(move |&(id, end)| (id, &self.bytes[std::mem::replace(&mut start, end)..end]))
    }

    pub(super) fn clear(&mut self) {
        self.ends.clear();
        self.bytes.clear();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryStatus {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

/// On writing, a `None` in an added entry is inherited from the manifest list. On reading, that has been done.
#[derive(Clone, Debug, PartialEq)]
pub struct ManifestEntry {
    pub status: EntryStatus,
    /// The snapshot that added the file, or deleted it if that is the status.
    pub snapshot_id: Option<i64>,
    /// The age of the file's rows, which decides the deletes that apply. Every live entry read has one.
    pub sequence_number: Option<i64>,
    pub file_sequence_number: Option<i64>,
    pub file: DataFile,
}

impl ManifestEntry {
    /// An entry that inherits its sequence numbers.
    pub fn added(snapshot_id: i64, file: DataFile) -> Self {
        Self {
            status: EntryStatus::Added,
            snapshot_id: Some(snapshot_id),
            sequence_number: None,
            file_sequence_number: None,
            file,
        }
    }

    /// An entry that was read, carried over to a new manifest.
    pub fn into_existing(self) -> Self {
        Self { status: EntryStatus::Existing, ..self }
    }

    /// An entry that was read, as removed by the given snapshot.
    pub fn into_deleted(self, snapshot_id: i64) -> Self {
        Self { status: EntryStatus::Deleted, snapshot_id: Some(snapshot_id), ..self }
    }

    pub fn is_live(&self) -> bool {
        self.status != EntryStatus::Deleted
    }
}
