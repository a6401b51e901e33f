//! Writes a snapshot's manifest list.

use bytes::Bytes;
use serde::ser::{Error as _, SerializeTupleStruct};
use serde::{Serialize, Serializer};

use super::layout::{self, KnownField, ListField};
use super::writer::{AvroBytes, array};
use super::{ManifestContent, ManifestFile};
use crate::error::{Error, Result, ensure};
use crate::iceberg::avro::ContainerWriter;

/// The snapshot that a list belongs to.
#[derive(Clone, Copy, Debug)]
pub struct ListHeader {
    pub format_version: u8,
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    pub sequence_number: i64,
    /// The table's `next-row-id`. Ignored before version 3.
    pub first_row_id: i64,
}

pub struct ManifestList {
    pub bytes: Bytes,
    /// How many row ids were given out, which is the snapshot's `added-rows`. 0 before version 3.
    pub added_rows: i64,
}

/// From version 3, data manifests without a `first_row_id` are given one, which later lists must keep.
pub fn write_manifest_list(header: &ListHeader, manifests: &mut [ManifestFile]) -> Result<ManifestList> {
    let version = header.format_version;
    let mut keys = vec![
        ("snapshot-id", header.snapshot_id.to_string()),
        ("parent-snapshot-id", header.parent_snapshot_id.map_or("null".to_owned(), |id| id.to_string())),
        ("format-version", version.to_string()),
    ];
    if version >= 2 {
        keys.push(("sequence-number", header.sequence_number.to_string()));
    }
    let mut next_row_id = header.first_row_id;
    if version >= 3 {
        keys.push(("first-row-id", header.first_row_id.to_string()));
        next_row_id = assign_row_ids(next_row_id, manifests)?;
    }
    let mut avro = ContainerWriter::new(&layout::list_schema(version), &keys)?;
    for manifest in &*manifests {
        ensure!(
            version > 1 || manifest.content == ManifestContent::Data,
            "Format version 1 has no delete files"
        );
        avro.append(&ListRecord { manifest, version })?;
    }
    Ok(ManifestList { bytes: avro.finish()?, added_rows: next_row_id - header.first_row_id })
}

fn assign_row_ids(mut next: i64, manifests: &mut [ManifestFile]) -> Result<i64> {
    ensure!(next >= 0, "The first row id is negative");
    for manifest in manifests {
        if manifest.content == ManifestContent::Data && manifest.first_row_id.is_none() {
            manifest.first_row_id = Some(next);
            next = [manifest.added_rows_count, manifest.existing_rows_count]
                .into_iter()
                .try_fold(next, |next, rows| next.checked_add_unsigned(rows?.try_into().ok()?))
                .ok_or_else(|| Error::invalid(format!("{} has no valid row counts", manifest.path)))?;
        }
    }
    Ok(next)
}

struct ListRecord<'a> {
    manifest: &'a ManifestFile,
    version: u8,
}

impl ListRecord<'_> {
    fn count<R: SerializeTupleStruct>(
        &self,
        record: &mut R,
        count: Option<impl Serialize>,
    ) -> Result<(), R::Error> {
        match count {
            _ if self.version == 1 => record.serialize_field(&count),
            Some(count) => record.serialize_field(&count),
            None => Err(R::Error::custom(format!("{} has no counts; rewrite it", self.manifest.path))),
        }
    }
}

impl Serialize for ListRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let manifest = self.manifest;
        let fields = ListField::ALL.iter().filter(|field| field.is_in(self.version));
        let mut record = serializer.serialize_tuple_struct(layout::LIST_RECORD, fields.clone().count())?;
        for field in fields {
            match field {
                ListField::Path => record.serialize_field(&manifest.path),
                ListField::Length => record.serialize_field(&manifest.length),
                ListField::SpecId => record.serialize_field(&manifest.spec_id),
                ListField::Content => record.serialize_field(&(manifest.content as i32)),
                ListField::SequenceNumber => record.serialize_field(&manifest.sequence_number),
                ListField::MinSequenceNumber => record.serialize_field(&manifest.min_sequence_number),
                ListField::AddedSnapshotId => record.serialize_field(&manifest.added_snapshot_id),
                ListField::AddedFiles => self.count(&mut record, manifest.added_files_count),
                ListField::ExistingFiles => self.count(&mut record, manifest.existing_files_count),
                ListField::DeletedFiles => self.count(&mut record, manifest.deleted_files_count),
                ListField::AddedRows => self.count(&mut record, manifest.added_rows_count),
                ListField::ExistingRows => self.count(&mut record, manifest.existing_rows_count),
                ListField::DeletedRows => self.count(&mut record, manifest.deleted_rows_count),
                ListField::Partitions => {
                    record.serialize_field(&array(manifest.partitions.iter().map(|summary| {
                        let lower = summary.lower_bound.as_deref().map(AvroBytes);
                        let upper = summary.upper_bound.as_deref().map(AvroBytes);
                        (summary.contains_null, summary.contains_nan, lower, upper)
                    })))
                }
                ListField::KeyMetadata => {
                    record.serialize_field(&manifest.key_metadata.as_deref().map(AvroBytes))
                }
                ListField::FirstRowId => record.serialize_field(&manifest.first_row_id),
            }?;
        }
        record.end()
    }
}
