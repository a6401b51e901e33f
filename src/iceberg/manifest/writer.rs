//! Writes one manifest, and works out its entry in the manifest list.

use bytes::Bytes;
use serde::ser::SerializeTupleStruct;
use serde::{Serialize, Serializer};

use super::layout::{self, EntryField, FileField, KnownField};
use super::partition_value::{AvroValue, PartitionColumn};
use super::{
    Bounds, DataFile, EntryStatus, FieldSummary, FileContent, ManifestContent, ManifestEntry, ManifestFile,
};
use crate::error::{Error, Result, ensure};
use crate::iceberg::avro::ContainerWriter;
use crate::iceberg::partition::PartitionSpec;
use crate::iceberg::schema::Schema;
use crate::iceberg::types::PrimitiveType;
use crate::iceberg::value::Value;

/// Version 1 requires a block size, which no reader uses.
const V1_BLOCK_SIZE: i64 = 64 << 20;

pub struct ManifestWriter {
    avro: ContainerWriter,
    version: u8,
    content: ManifestContent,
    spec_id: i32,
    columns: Vec<PartitionColumn>,
    ranges: Vec<ValueRange>,
    added: Tally,
    existing: Tally,
    deleted: Tally,
    min_sequence_number: Option<i64>,
}

#[derive(Default)]
struct Tally {
    files: i32,
    rows: i64,
}

#[derive(Clone, Default)]
struct ValueRange {
    has_null: bool,
    has_nan: bool,
    bounds: Option<(Value, Value)>,
}

impl ManifestWriter {
    /// `schema` must have the source columns of `spec`, since readers bind the two from the header.
    pub fn new(
        format_version: u8,
        content: ManifestContent,
        schema: &Schema,
        spec: &PartitionSpec,
    ) -> Result<Self> {
        let columns = PartitionColumn::all(&spec.partition_type(schema)?);
        let mut header = vec![
            ("schema", serde_json::to_string(schema).map_err(Error::internal)?),
            ("schema-id", schema.schema_id.to_string()),
            ("partition-spec", serde_json::to_string(&spec.fields).map_err(Error::internal)?),
            ("partition-spec-id", spec.spec_id.to_string()),
            ("format-version", format_version.to_string()),
        ];
        match content {
            ManifestContent::Data if format_version == 1 => {}
            ManifestContent::Data => header.push(("content", "data".to_owned())),
            ManifestContent::Deletes => {
                ensure!(format_version > 1, "Format version 1 has no delete files");
                header.push(("content", "deletes".to_owned()));
            }
        }
        Ok(Self {
            avro: ContainerWriter::new(&layout::entry_schema(format_version, &columns), &header)?,
            version: format_version,
            content,
            spec_id: spec.spec_id,
            ranges: vec![ValueRange::default(); columns.len()],
            columns,
            added: Tally::default(),
            existing: Tally::default(),
            deleted: Tally::default(),
            min_sequence_number: None,
        })
    }

    pub fn add(&mut self, entry: &ManifestEntry) -> Result<()> {
        self.write(entry).map_err(|error| error.context(format_args!("Cannot list {}", entry.file.path)))
    }

    fn write(&mut self, entry: &ManifestEntry) -> Result<()> {
        self.check(entry)?;
        let tally = match entry.status {
            EntryStatus::Added => &mut self.added,
            EntryStatus::Existing => &mut self.existing,
            EntryStatus::Deleted => &mut self.deleted,
        };
        let totals = tally.files.checked_add(1).zip(tally.rows.checked_add(entry.file.record_count));
        let (files, rows) = totals.ok_or_else(|| Error::invalid("the manifest's counts overflow"))?;
        let file = FileRecord { file: &entry.file, version: self.version, columns: &self.columns };
        self.avro.append(&EntryRecord { entry, file })?;
        *tally = Tally { files, rows };
        if entry.is_live() {
            self.min_sequence_number =
                self.min_sequence_number.into_iter().chain(entry.sequence_number).min();
        }
        for (range, value) in self.ranges.iter_mut().zip(&entry.file.partition) {
            range.include(value.as_ref());
        }
        Ok(())
    }

    fn check(&self, entry: &ManifestEntry) -> Result<()> {
        let file = &entry.file;
        let is_data = file.content == FileContent::Data;
        ensure!(
            is_data == (self.content == ManifestContent::Data),
            "data and deletes can't share a manifest"
        );
        ensure!(file.record_count >= 0 && file.file_size_in_bytes >= 0, "its row count or size is negative");
        let added = entry.status == EntryStatus::Added;
        ensure!(entry.snapshot_id.is_some() || (added && self.version > 1), "it has no snapshot id");
        ensure!(entry.sequence_number.is_some() || added || self.version == 1, "it has no sequence number");
        if file.is_deletion_vector() {
            ensure!(self.version >= 3, "deletion vectors need format version 3");
            let located = file.content_offset.is_some() && file.content_size_in_bytes.is_some();
            ensure!(located && file.referenced_data_file.is_some(), "a vector needs its range and data file");
        }
        let (given, expected) = (file.partition.len(), self.columns.len());
        ensure!(given == expected, "it has {given} partition values, and the spec has {expected} fields");
        let mut values = self.columns.iter().zip(&file.partition);
        match values.find(|(column, value)| value.as_ref().is_some_and(|value| !value.is_of(&column.of_type)))
        {
            Some((column, _)) => Err(column.mismatch()),
            None => Ok(()),
        }
    }

    /// About how many bytes the file has so far, for deciding when to start another.
    pub fn size(&self) -> usize {
        self.avro.size()
    }

    /// The file to store at `path`, and its entry in the list of the snapshot that adds it.
    pub fn finish(self, path: &str, snapshot_id: i64, sequence_number: i64) -> Result<(Bytes, ManifestFile)> {
        let bytes = self.avro.finish()?;
        // Iceberg Java compares UUIDs as signed numbers and others don't, so no range is right for all.
        let ambiguous = self.columns.iter().zip(&self.ranges).any(|(column, range)| {
            column.of_type == PrimitiveType::Uuid
                && range.bounds.as_ref().is_some_and(|(min, max)| min != max)
        });
        let manifest = ManifestFile {
            path: path.to_owned(),
            length: bytes.len() as i64,
            spec_id: self.spec_id,
            content: self.content,
            sequence_number,
            min_sequence_number: self.min_sequence_number.unwrap_or(sequence_number).min(sequence_number),
            added_snapshot_id: snapshot_id,
            added_files_count: Some(self.added.files),
            existing_files_count: Some(self.existing.files),
            deleted_files_count: Some(self.deleted.files),
            added_rows_count: Some(self.added.rows),
            existing_rows_count: Some(self.existing.rows),
            deleted_rows_count: Some(self.deleted.rows),
            partitions: if ambiguous {
                Vec::new()
            } else {
                self.ranges.iter().map(ValueRange::summary).collect()
            },
            key_metadata: None,
            first_row_id: None,
        };
        Ok((bytes, manifest))
    }
}

impl ValueRange {
    fn include(&mut self, value: Option<&Value>) {
        match (value, &mut self.bounds) {
            (None, _) => self.has_null = true,
            (Some(value), _) if value.is_nan() => self.has_nan = true,
            (Some(value), None) => self.bounds = Some((value.clone(), value.clone())),
            (Some(value), Some((min, _))) if value < min => *min = value.clone(),
            (Some(value), Some((_, max))) if value > max => *max = value.clone(),
            _ => {}
        }
    }

    fn summary(&self) -> FieldSummary {
        FieldSummary {
            contains_null: self.has_null,
            contains_nan: Some(self.has_nan),
            lower_bound: self.bounds.as_ref().map(|(min, _)| min.to_bytes()),
            upper_bound: self.bounds.as_ref().map(|(_, max)| max.to_bytes()),
        }
    }
}

// Records are serialized as tuples, since `apache-avro` looks each field of a struct up by its name.

struct EntryRecord<'a> {
    entry: &'a ManifestEntry,
    file: FileRecord<'a>,
}

impl Serialize for EntryRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (entry, version) = (self.entry, self.file.version);
        let fields = EntryField::ALL.iter().filter(|field| field.is_in(version));
        let mut record = serializer.serialize_tuple_struct(layout::ENTRY_RECORD, fields.clone().count())?;
        for field in fields {
            match (field, entry.snapshot_id) {
                (EntryField::Status, _) => record.serialize_field(&(entry.status as i32)),
                (EntryField::SnapshotId, Some(id)) if version == 1 => record.serialize_field(&id),
                (EntryField::SnapshotId, id) => record.serialize_field(&id),
                (EntryField::SequenceNumber, _) => record.serialize_field(&entry.sequence_number),
                (EntryField::FileSequenceNumber, _) => record.serialize_field(&entry.file_sequence_number),
                (EntryField::File, _) => record.serialize_field(&self.file),
            }?;
        }
        record.end()
    }
}

struct FileRecord<'a> {
    file: &'a DataFile,
    version: u8,
    columns: &'a [PartitionColumn],
}

impl Serialize for FileRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (file, metrics) = (self.file, &self.file.metrics);
        let fields = FileField::ALL.iter().filter(|field| field.is_in(self.version));
        let mut record = serializer.serialize_tuple_struct(layout::FILE_RECORD, fields.clone().count())?;
        for field in fields {
            match field {
                FileField::Content => record.serialize_field(&(file.content as i32)),
                FileField::Path => record.serialize_field(&file.path),
                FileField::Format => record.serialize_field(file.format.name()),
                FileField::Partition => {
                    record.serialize_field(&PartitionRecord(&file.partition, self.columns))
                }
                FileField::RecordCount => record.serialize_field(&file.record_count),
                FileField::FileSize => record.serialize_field(&file.file_size_in_bytes),
                FileField::BlockSize => record.serialize_field(&V1_BLOCK_SIZE),
                FileField::ColumnSizes => record.serialize_field(&array(metrics.column_sizes.iter())),
                FileField::ValueCounts => record.serialize_field(&array(metrics.value_counts.iter())),
                FileField::NullValueCounts => {
                    record.serialize_field(&array(metrics.null_value_counts.iter()))
                }
                FileField::NanValueCounts => record.serialize_field(&array(metrics.nan_value_counts.iter())),
                FileField::LowerBounds => record.serialize_field(&bounds(&metrics.lower_bounds)),
                FileField::UpperBounds => record.serialize_field(&bounds(&metrics.upper_bounds)),
                FileField::KeyMetadata => {
                    record.serialize_field(&file.key_metadata.as_deref().map(AvroBytes))
                }
                FileField::SplitOffsets => record.serialize_field(&array(file.split_offsets.iter())),
                FileField::EqualityIds => record.serialize_field(&array(file.equality_ids.iter())),
                FileField::SortOrderId => record.serialize_field(&file.sort_order_id),
                FileField::FirstRowId => record.serialize_field(&file.first_row_id),
                FileField::ReferencedDataFile => record.serialize_field(&file.referenced_data_file),
                FileField::ContentOffset => record.serialize_field(&file.content_offset),
                FileField::ContentSize => record.serialize_field(&file.content_size_in_bytes),
            }?;
        }
        record.end()
    }
}

struct PartitionRecord<'a>(&'a [Option<Value>], &'a [PartitionColumn]);

impl Serialize for PartitionRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut record = serializer.serialize_tuple_struct(layout::PARTITION_RECORD, self.0.len())?;
        for (value, column) in self.0.iter().zip(self.1) {
            record.serialize_field(&value.as_ref().map(|value| AvroValue(value, column)))?;
        }
        record.end()
    }
}

pub(super) struct AvroBytes<'a>(pub &'a [u8]);

impl Serialize for AvroBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

struct AvroArray<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for AvroArray<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// An optional array, which is null when it has no items.
pub(super) fn array(items: impl ExactSizeIterator<Item: Serialize> + Clone) -> impl Serialize {
    (items.len() > 0).then_some(AvroArray(items))
}

fn bounds(bounds: &Bounds) -> impl Serialize {
    array(bounds.iter().map(|(id, bound)| (id, AvroBytes(bound))))
}
