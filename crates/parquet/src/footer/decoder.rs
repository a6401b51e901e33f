//! Decodes the footers of many files, which mostly share a schema.
//!
//! The `parquet` crate decodes each distinct schema. The rest of a footer is read here, in place. Whatever is
//! damaged or unusual is left to that crate, so it alone decides which footers are refused, and in what words.

use std::sync::{Arc, Mutex, PoisonError};

use parquet::basic::Type as PhysicalType;
use sandur_core::error::Result;
use sandur_storage::{Location, Store};

use super::leaf_stats::ChunkStats;
use super::{CODE, FileField, Footer, KeyValues, LeafStats, Writer, file_fields, read_footer};
use crate::SparkCalendar;
use crate::metadata::leading_schema;
use crate::thrift::{BINARY, FALSE, I16, I32, I64, LIST, Reader, STRUCT, TRUE};

const MAX_SCHEMAS: usize = 8;
/// The id of the footer's field that holds the schema.
const SCHEMA_FIELD: i64 = 2;
/// The id of that member of the union `ColumnOrder`.
const INT96_ORDER: i64 = 3;

#[derive(Default)]
pub struct FooterDecoder {
    /// The newest first.
    schemas: Mutex<Vec<Arc<Schema>>>,
}

struct Schema {
    /// A footer's bytes up to the end of the schema.
    encoded: Vec<u8>,
    fields: Arc<Vec<FileField>>,
    /// As in a file without rows.
    leaves: Vec<LeafStats>,
}

impl FooterDecoder {
    /// `size` is what the table says, and may be wrong.
    pub async fn read(self: Arc<Self>, store: &Store, file: &Location, size: u64) -> Result<Footer> {
        let decode = move |footer: &[u8]| self.decode(footer, 0);
        let (footer, size) = read_footer(store, file, Some(size), CODE, decode).await?;
        Ok(Footer { size, ..footer })
    }

    /// Gives what [`Footer::decode`] does.
    pub fn decode(&self, footer: &[u8], size: u64) -> Result<Footer, String> {
        match self.decode_usual(footer, size) {
            Some(decoded) => Ok(decoded),
            None => Footer::decode(footer, size),
        }
    }

    pub(super) fn decode_usual(&self, footer: &[u8], size: u64) -> Option<Footer> {
        let schema = self.schema_of(footer)?;
        let mut leaves = schema.leaves.clone();
        let mut rows = 0;
        let mut row_groups: &[u8] = &[];
        let mut keys = KeyValues::default();
        let mut created_by = "";
        let mut int96_ordered = Vec::new();
        let mut reader = Reader(footer.get(schema.encoded.len()..)?);
        reader.fields_after(SCHEMA_FIELD, &[3, 4], |reader, id, code| {
            match (id, code) {
                (3, I64) => reader.skip(code)?,
                (4, LIST) => {
                    row_groups = reader.0;
                    rows = read_row_groups(reader, &mut leaves, &[])?;
                }
                (5, LIST) => keys = read_keys(reader)?,
                (6, BINARY) => created_by = reader.text()?,
                (7, LIST) => int96_ordered = read_column_orders(reader, leaves.len())?,
                _ => return None,
            }
            Some(())
        })?;
        // The orders come after the statistics that they apply to.
        if !int96_ordered.is_empty() {
            leaves.clone_from(&schema.leaves);
            read_row_groups(&mut Reader(row_groups), &mut leaves, &int96_ordered)?;
        }
        let calendar = SparkCalendar::from_keys(&keys);
        for leaf in &mut leaves {
            leaf.set_calendar(calendar);
        }
        let writer = Writer::of(created_by, &keys);
        Some(Footer { size, rows, fields: schema.fields.clone(), calendar, writer, leaves })
    }

    fn schema_of(&self, footer: &[u8]) -> Option<Arc<Schema>> {
        let schemas = || self.schemas.lock().unwrap_or_else(PoisonError::into_inner);
        let known = schemas().iter().find(|schema| footer.starts_with(&schema.encoded)).cloned();
        if known.is_some() {
            return known;
        }
        let (encoded, columns) = leading_schema(footer)?;
        let schema = Arc::new(Schema {
            encoded: encoded.to_vec(),
            fields: file_fields(&columns)?,
            leaves: columns.columns().iter().cloned().map(LeafStats::without_rows).collect(),
        });
        let mut schemas = schemas();
        schemas.insert(0, schema.clone());
        schemas.truncate(MAX_SCHEMAS);
        Some(schema)
    }
}

// The numbers below are the field ids and enum values in Parquet's `parquet.thrift`.

/// Gives the count of rows. `int96_ordered` has positions in `leaves`, in order.
fn read_row_groups(
    reader: &mut Reader<'_>,
    leaves: &mut [LeafStats],
    int96_ordered: &[usize],
) -> Option<u64> {
    let mut rows = 0_i64;
    for _ in 0..reader.list_of(STRUCT)? {
        reader.fields(&[1, 2, 3], |reader, id, code| {
            match (id, code) {
                (1, LIST) => {
                    if reader.list_of(STRUCT)? != leaves.len() {
                        return None;
                    }
                    for (position, leaf) in leaves.iter_mut().enumerate() {
                        let chunk = read_chunk(reader, leaf.physical_type())?;
                        leaf.include_chunk(&chunk, int96_ordered.binary_search(&position).is_ok());
                    }
                }
                (2 | 5 | 6, I64) | (7, I16) => reader.skip(code)?,
                (3, I64) => rows = rows.checked_add(reader.zigzag()?)?,
                (4, LIST) => skip_sorting_columns(reader)?,
                _ => return None,
            }
            Some(())
        })?;
    }
    rows.try_into().ok()
}

fn skip_sorting_columns(reader: &mut Reader<'_>) -> Option<()> {
    for _ in 0..reader.list_of(STRUCT)? {
        reader.fields(&[1, 2, 3], |reader, id, code| match (id, code) {
            (1, I32) | (2 | 3, TRUE | FALSE) => reader.skip(code),
            _ => None,
        })?;
    }
    Some(())
}

fn read_chunk<'b>(reader: &mut Reader<'b>, physical: PhysicalType) -> Option<ChunkStats<'b>> {
    let mut chunk = ChunkStats::default();
    reader.fields(&[2, 3], |reader, id, code| match (id, code) {
        (1, BINARY) => reader.text().map(drop),
        (2 | 4 | 6, I64) | (5 | 7, I32) => reader.skip(code),
        (3, STRUCT) => read_column_metadata(reader, &mut chunk),
        _ => None,
    })?;
    let lengths = match physical {
        PhysicalType::BOOLEAN => 1..=usize::MAX,
        PhysicalType::INT32 | PhysicalType::FLOAT => 4..=usize::MAX,
        PhysicalType::INT64 | PhysicalType::DOUBLE => 8..=usize::MAX,
        PhysicalType::INT96 => 12..=12,
        PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => 0..=usize::MAX,
    };
    let fits = |bound: Option<&[u8]>| bound.is_none_or(|bound| lengths.contains(&bound.len()));
    (fits(chunk.min) && fits(chunk.max)).then_some(chunk)
}

fn read_column_metadata<'b>(reader: &mut Reader<'b>, chunk: &mut ChunkStats<'b>) -> Option<()> {
    reader.fields(&[1, 2, 4, 5, 6, 7, 9], |reader, id, code| {
        match (id, code) {
            // The type and the codec.
            (1 | 4, I32) => return matches!(reader.zigzag()?, 0..=7).then_some(()),
            (2, LIST) => {
                for _ in 0..reader.list_of(I32)? {
                    matches!(reader.zigzag()?, 0 | 2..=10).then_some(())?;
                }
            }
            (5, I64) => chunk.values = reader.zigzag()?,
            (6 | 7 | 9 | 10 | 11 | 14, I64) | (15, I32) | (3 | 8 | 13, LIST) | (16, STRUCT) => {
                reader.skip(code)?
            }
            (12, STRUCT) => read_statistics(reader, chunk)?,
            _ => return None,
        }
        Some(())
    })
}

fn read_statistics<'b>(reader: &mut Reader<'b>, chunk: &mut ChunkStats<'b>) -> Option<()> {
    let mut deprecated = (None, None);
    let mut exact_bounds = 0;
    reader.fields(&[], |reader, id, code| {
        match (id, code) {
            (1, BINARY) => deprecated.1 = Some(reader.binary()?),
            (2, BINARY) => deprecated.0 = Some(reader.binary()?),
            (3, I64) => chunk.nulls = Some(reader.zigzag()?.try_into().ok()?),
            (4, I64) | (7 | 8, FALSE) => reader.skip(code)?,
            (5, BINARY) => chunk.max = Some(reader.binary()?),
            (6, BINARY) => chunk.min = Some(reader.binary()?),
            (7 | 8, TRUE) => exact_bounds += 1,
            // The count of NaNs.
            (9, I64) => return (reader.zigzag()? >= 0).then_some(()),
            _ => return None,
        }
        Some(())
    })?;
    chunk.is_exact = exact_bounds == 2;
    chunk.is_deprecated = chunk.min.is_none() && chunk.max.is_none();
    if chunk.is_deprecated {
        (chunk.min, chunk.max) = deprecated;
    }
    Some(())
}

fn read_keys<'b>(reader: &mut Reader<'b>) -> Option<KeyValues<'b>> {
    let mut keys = KeyValues::default();
    for _ in 0..reader.list_of(STRUCT)? {
        let mut entry = ("", None);
        reader.fields(&[1], |reader, id, code| {
            match (id, code) {
                (1, BINARY) => entry.0 = reader.text()?,
                (2, BINARY) => entry.1 = Some(reader.text()?),
                _ => return None,
            }
            Some(())
        })?;
        keys.0.push(entry);
    }
    Some(keys)
}

/// The positions of the leaves whose INT96 values are ordered as timestamps.
fn read_column_orders(reader: &mut Reader<'_>, leaves: usize) -> Option<Vec<usize>> {
    if reader.list_of(STRUCT)? != leaves {
        return None;
    }
    let mut int96_ordered = Vec::new();
    for position in 0..leaves {
        // An empty struct ends, and then the union that holds it.
        let ((order @ 1..=3, STRUCT), [0, 0]) = (reader.field(0)?, reader.take(2)?) else { return None };
        if order == INT96_ORDER {
            int96_ordered.push(position);
        }
    }
    Some(int96_ordered)
}
