//! Reads one Delta file as Delta readers do.
//!
//! The table's translation won't serve, since it may leave columns out. The row reader finds columns by field id,
//! so each column is first matched with the file's by Delta's rules, and then asked for under an id that finds it.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, make_array};
use arrow::compute::{CastOptions, cast_with_options, min};
use arrow::datatypes::{DataType, Date32Type, SchemaRef, TimestampMicrosecondType};
use futures::StreamExt;
use roaring::RoaringTreemap;
use uuid::Uuid;

use super::super::outdated::name_of;
use super::layout::Layout;
use crate::delta::{Add, ColumnMapping, FileField, FileType, Footer, resolve};
use crate::error::{Error, Result};
use crate::iceberg::manifest::{DataFile, ManifestEntry, ReadBudget};
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::name_mapping::{MappedField, NAME_MAPPING_PROPERTY, NameMapping};
use crate::iceberg::partition::PartitionSpec;
use crate::iceberg::scan::{LiveFile, PathResolver, TableReader};
use crate::iceberg::schema::Schema;
use crate::iceberg::types::{Field, PrimitiveType, Type};
use crate::iceberg::value::MICROS_PER_DAY;
use crate::rows::{Batches, RowReader, arrow_schema};
use crate::storage::Location;

/// Spark's two calendars agree on dates from 1582-10-15, and on times from 1900.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
const FIRST_UNSHIFTED_MICROS: i64 = -25_567 * MICROS_PER_DAY;

pub(super) async fn rows(layout: &Layout, add: Add, fields: &[Field]) -> Result<Batches> {
    let location = resolve(&layout.folder, &add.path)?;
    let footer = Footer::read(&layout.store, &location, add.size).await?;
    let mut kept = RoaringTreemap::new();
    kept.insert_range(0..footer.rows);
    if let Some(vector) = add.deletion_vector.filter(|vector| vector.cardinality > 0) {
        let deleted = vector.read(&layout.store, &layout.folder, &location).await?;
        if deleted.max() >= Some(footer.rows) {
            let message = format!(
                "The deletion vector of {location} names rows that the file lacks. Restore the table to an earlier \
                 version"
            );
            return Err(Error::refused("damaged-deletion-vector", message));
        }
        kept -= deleted;
    }
    let mut asked = fields.to_vec();
    let mapping = Matcher { layout, location: &location }.fields(&mut asked, &footer.fields)?;

    let (schema, spec) = (Schema::new(0, Vec::new()), PartitionSpec::default());
    let mut table = TableMetadata::new(2, Uuid::nil(), layout.folder.to_string(), schema, spec, 0);
    table.properties.insert(NAME_MAPPING_PROPERTY.to_owned(), mapping.to_json()?);
    let table =
        TableReader::new(Arc::new(table), PathResolver::new(layout.store.clone()), ReadBudget::default());
    let file = DataFile { file_size_in_bytes: footer.size.try_into().unwrap_or(0), ..DataFile::default() };
    let data = LiveFile { location: location.clone(), entry: ManifestEntry::added(0, file) };
    let batches = RowReader::new(table)?.read_positions(&data, &asked, kept).await?;

    let (schema, may_be_shifted) =
        (arrow_schema(fields), footer.is_hybrid_calendar || footer.has_hybrid_int96);
    let finish = move |batch: Result<RecordBatch>| {
        let batch = widened(batch?, &schema, &location)?;
        if may_be_shifted {
            check_calendar(&batch, &location)?;
        }
        Ok(batch)
    };
    Ok(batches.map(finish).boxed())
}

struct Matcher<'a> {
    layout: &'a Layout,
    location: &'a Location,
}

impl Matcher<'_> {
    /// Gives `wanted` the ids and types to ask for, and returns the mapping for columns that have no id.
    fn fields(&self, wanted: &mut [Field], stored: &[FileField]) -> Result<NameMapping> {
        let unmapped =
            |column: &FileField| MappedField { names: vec![column.name.clone()], ..Default::default() };
        let mut mapping: Vec<_> = stored.iter().map(unmapped).collect();
        let mut unused_ids = (0..).filter(|&id| stored.iter().all(|column| column.id != Some(id)));
        for field in wanted {
            let found = self.find(field, stored)?;
            field.id = found.and_then(|at| stored[at].id).or_else(|| unused_ids.next()).unwrap_or_default();
            if let Some(at) = found {
                if mapping[at].field_id.replace(field.id).is_some() {
                    return Err(self.ambiguous(field));
                }
                mapping[at].fields = self.inside(field, &stored[at])?;
            }
        }
        Ok(NameMapping(mapping))
    }

    /// By id in id mode, where the file gives one. Otherwise by physical name, in any letter case.
    fn find(&self, field: &Field, stored: &[FileField]) -> Result<Option<usize>> {
        let name = name_of(&self.layout.write, field).to_lowercase();
        let mut found = stored.iter().enumerate().filter(|(_, column)| match column.id {
            Some(id) if self.layout.mapping == ColumnMapping::Id => id == field.id,
            _ => column.name.to_lowercase() == name,
        });
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(self.ambiguous(field)),
            (None, _) if self.layout.existence_defaults.contains(&field.id) => {
                let message = format!(
                    "{} lacks the column `{}`, whose default is SQL that Sandur can't evaluate. Run OPTIMIZE in Spark",
                    self.location, field.name
                );
                Err(Error::refused("column-default", message))
            }
            (only, _) => Ok(only.map(|(at, _)| at)),
        }
    }

    fn inside(&self, field: &mut Field, stored: &FileField) -> Result<NameMapping> {
        use {FileType as F, PrimitiveType as T};
        let mut mapping = NameMapping::default();
        match (&mut field.field_type, stored.kind) {
            (Type::Struct(nested), F::Struct) => return self.fields(&mut nested.fields, &stored.children),
            (of_type @ Type::List(_), F::List) | (of_type @ Type::Map(_), F::Map) => {
                for (part, stored) in of_type.children_mut().into_iter().zip(&stored.children) {
                    let fields = self.inside(part, stored)?;
                    mapping.0.push(MappedField { field_id: Some(part.id), names: Vec::new(), fields });
                }
            }
            // Delta widens in ways that Iceberg doesn't, so these are read as stored, and cast.
            (Type::Primitive(wide @ (T::Double | T::Decimal { .. })), F::Int32) => *wide = T::Int,
            (Type::Primitive(wide @ T::Decimal { .. }), F::Int64) => *wide = T::Long,
            (
                Type::Primitive(T::Decimal { precision, scale }),
                F::Decimal { precision: digits, scale: fewer },
            ) if (0..*scale as i32).contains(&fewer) && (1..=38).contains(&digits) => {
                (*precision, *scale) = (digits.unsigned_abs(), fewer.unsigned_abs());
            }
            _ => {}
        }
        Ok(mapping)
    }

    fn ambiguous(&self, field: &Field) -> Error {
        let message = format!(
            "It is not clear which column of {} is `{}`. Rewrite the file with the engine that wrote it",
            self.location, field.name
        );
        Error::refused("unreadable-column", message)
    }
}

fn widened(batch: RecordBatch, schema: &SchemaRef, location: &Location) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        cast_with_options(column, field.data_type(), &exact).map_err(|cause| {
            let message = format!(
                "Column {} of {location} can't be widened exactly: {cause}. Rewrite the file with the engine that \
                 wrote it",
                field.name()
            );
            Error::refused("unreadable-column", message)
        })
    });
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?).map_err(Error::internal)
}

/// Spark shifts such values as it reads a file that is marked as its own, and wouldn't in a new one.
fn check_calendar(batch: &RecordBatch, location: &Location) -> Result<()> {
    fn has_early_value(array: &dyn Array) -> bool {
        match array.data_type() {
            DataType::Date32 => {
                min(array.as_primitive::<Date32Type>()).is_some_and(|day| day < FIRST_GREGORIAN_DAY)
            }
            DataType::Timestamp(..) => array
                .as_primitive_opt::<TimestampMicrosecondType>()
                .and_then(min)
                .is_some_and(|at| at < FIRST_UNSHIFTED_MICROS),
            _ => array.to_data().child_data().iter().any(|child| has_early_value(&make_array(child.clone()))),
        }
    }
    let Some(at) = batch.columns().iter().position(|column| has_early_value(column)) else { return Ok(()) };
    let message = format!(
        "Column {} of {location} has dates before 1582-10-15 or times before 1900 in Spark's legacy calendar. \
         Rewrite the file in Spark with the rebase mode CORRECTED",
        batch.schema_ref().field(at).name()
    );
    Err(Error::refused("hybrid-calendar", message))
}
