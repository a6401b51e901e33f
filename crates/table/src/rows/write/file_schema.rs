//! The Parquet schema of the files, as Iceberg's specification maps its types.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as ParquetType, TypePtr};
use sandur_core::error::{Error, Result, ensure};
use sandur_iceberg::partition::Transform;
use sandur_iceberg::types::{Field, PrimitiveType, Type, decimal_bytes};

use super::WriteOptions;
use crate::rows::arrow_schema;

/// How a footer tells Spark that dates and times are proleptic Gregorian: by naming a version from 3.0 on.
/// Without it, Spark 3 fails on dates before 1582-10-15 and times before 1900, or shifts them if so configured.
const CALENDAR_MARK: (&str, &str) = ("org.apache.spark.version", "3.5.0");
/// What a column's encoder and its dictionary take before they have any value.
const COLUMN_BYTES: usize = 8 << 10;
const DICTIONARY_BYTES: usize = 72 << 10;
/// In a wider file the empty dictionaries alone would take hundreds of megabytes.
const MAX_DICTIONARY_COLUMNS: usize = 2000;
/// The most that a column's dictionary, its unfinished page and its compressor take.
pub(super) const OPEN_PAGE_BYTES: usize = 3 << 20;

pub(super) struct FileSchema {
    given: SchemaRef,
    /// Which of the given columns are stored.
    pub(super) stored: Vec<usize>,
    stored_schema: SchemaRef,
    pub(super) parquet: SchemaDescriptor,
    properties: Arc<WriterProperties>,
    encoders: ArrowRowGroupWriterFactory,
    /// The id and type of each of the file's leaf columns. `None` for the parts of a variant.
    pub(super) leaves: Vec<Option<(i32, PrimitiveType)>>,
    /// The type of each partition field's source.
    pub(super) source_types: Vec<PrimitiveType>,
}

struct Builder<'a> {
    options: &'a WriteOptions,
    leaves: Vec<Option<(i32, PrimitiveType)>>,
}

impl FileSchema {
    pub(super) fn new(options: &WriteOptions) -> Result<Self> {
        let source_types = options.spec.fields.iter().map(|field| {
            match (&field.transform, source_type(&options.fields, field.source_id)) {
                (Transform::Void, _) => Ok(PrimitiveType::Unknown),
                (transform, Some(source))
                    if !matches!(transform, Transform::Unknown(_)) && transform.accepts(source) =>
                {
                    Ok(source.clone())
                }
                (transform, _) => Err(Error::invalid(format!(
                    "Cannot write the partition field {}: {transform} of column {} can't be computed",
                    field.name, field.source_id
                ))),
            }
        });
        let is_omitted = |field: &Field| {
            let mut identities =
                options.spec.fields.iter().filter(|partition| partition.transform == Transform::Identity);
            field.field_type.as_primitive() == Some(&PrimitiveType::Unknown)
                || (options.omit_partition_columns
                    && identities.any(|partition| partition.source_id == field.id))
        };
        let (stored, fields): (Vec<_>, Vec<_>) =
            options.fields.iter().cloned().enumerate().filter(|(_, field)| !is_omitted(field)).unzip();
        ensure!(!fields.is_empty(), "A data file needs a column that is not a partition column");
        let mut builder = Builder { options, leaves: Vec::new() };
        let columns = fields.iter().map(|field| builder.field(field)).collect::<Result<_>>()?;
        let root =
            ParquetType::group_type_builder("table").with_fields(columns).build().map_err(Error::internal)?;
        let properties = Arc::new(properties(builder.leaves.len()));
        let stored_schema = arrow_schema(&fields);
        let model = SerializedFileWriter::new(std::io::sink(), Arc::new(root), properties.clone())
            .map_err(Error::internal)?;
        let encoders =
            ArrowRowGroupWriterFactory::try_new(&model, stored_schema.clone()).map_err(Error::internal)?;
        Ok(Self {
            given: arrow_schema(&options.fields),
            stored,
            stored_schema,
            parquet: model.schema_descr().clone(),
            properties,
            encoders,
            leaves: builder.leaves,
            source_types: source_types.collect::<Result<_>>()?,
        })
    }

    /// Checks all of a batch's columns, and keeps those that go into files.
    pub(super) fn stored_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (given, expected) = (batch.num_columns(), self.given.fields().len());
        ensure!(given == expected, "The rows have {given} columns, and the table has {expected}");
        for (field, column) in self.given.fields().iter().zip(batch.columns()) {
            let (name, given, expected) = (field.name(), column.data_type(), field.data_type());
            ensure!(given == expected, "Column {name} has the type {given}, not {expected}");
            ensure!(
                field.is_nullable() || column.null_count() == 0,
                "Column {name} is required and has nulls"
            );
        }
        let columns = self.stored.iter().filter_map(|&index| batch.columns().get(index).cloned());
        RecordBatch::try_new(self.stored_schema.clone(), columns.collect()).map_err(Error::internal)
    }

    /// About what encoding one row group of `row_bytes` takes, beside the rows and their encoded pages.
    pub(super) fn encoder_bytes(&self, row_bytes: usize) -> usize {
        let columns = self.leaves.len();
        let dictionaries = if has_dictionaries(columns) { columns * DICTIONARY_BYTES } else { 0 };
        columns * COLUMN_BYTES + dictionaries + row_bytes.min(columns * OPEN_PAGE_BYTES)
    }

    /// An encoder for each leaf, in one row group.
    pub(super) fn leaf_encoders(&self) -> Result<Vec<ArrowColumnWriter>> {
        // The row group's number matters only to encryption.
        self.encoders.create_column_writers(0).map_err(Error::internal)
    }

    /// The leaves that are columns by themselves, each with its number among the stored columns. Geometries are left
    /// out, since they have no order to give bounds in.
    pub(super) fn flat_columns(&self) -> impl Iterator<Item = (usize, &ColumnDescPtr)> {
        let leaves = self.parquet.columns().iter().zip(&self.leaves).enumerate();
        leaves.filter_map(|(index, (leaf, field))| {
            let (_, of_type) = field.as_ref()?;
            let is_spatial =
                matches!(of_type, PrimitiveType::Geometry { .. } | PrimitiveType::Geography { .. });
            let is_flat = leaf.path().parts().len() == 1;
            (is_flat && !is_spatial).then(|| (self.parquet.get_column_root_idx(index), leaf))
        })
    }

    pub(super) fn file_writer<W: Write + Send>(&self, output: W) -> Result<SerializedFileWriter<W>> {
        SerializedFileWriter::new(output, self.parquet.root_schema_ptr(), self.properties.clone())
            .map_err(Error::internal)
    }
}

fn has_dictionaries(leaves: usize) -> bool {
    leaves <= MAX_DICTIONARY_COLUMNS
}

fn properties(leaves: usize) -> WriterProperties {
    let (key, value) = CALENDAR_MARK;
    WriterProperties::builder()
        .set_dictionary_enabled(has_dictionaries(leaves))
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(vec![KeyValue::new(key.to_owned(), value.to_owned())]))
        .build()
}

/// A partition's source lies outside lists and maps.
fn source_type(fields: &[Field], id: i32) -> Option<&PrimitiveType> {
    fields.iter().find_map(|field| match &field.field_type {
        Type::Primitive(primitive) if field.id == id => Some(primitive),
        other => source_type(&other.as_struct()?.fields, id),
    })
}

impl Builder<'_> {
    fn field(&mut self, field: &Field) -> Result<TypePtr> {
        let name = self.options.physical_names.get(&field.id).unwrap_or(&field.name);
        let id = (field.id >= 0).then_some(field.id);
        let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
        let unwritable = |cause| Error::invalid(format!("Column {} can't be written: {cause}", field.name));
        let children: Vec<_> =
            field.field_type.children().into_iter().map(|child| self.field(child)).collect::<Result<_>>()?;
        let repeated = |name, children| {
            let group = ParquetType::group_type_builder(name).with_repetition(Repetition::REPEATED);
            group.with_fields(children).build().map(|group| vec![Arc::new(group)]).map_err(unwritable)
        };
        let (logical, children) = match &field.field_type {
            Type::Struct(_) => {
                ensure!(
                    !children.is_empty(),
                    "Column {} is a struct without fields, which Parquet can't hold",
                    field.name
                );
                (None, children)
            }
            Type::List(_) => (Some(LogicalType::List), repeated("list", children)?),
            Type::Map(_) => (Some(LogicalType::Map), repeated("key_value", children)?),
            Type::Primitive(PrimitiveType::Variant) => {
                self.leaves.extend([None, None]);
                let parts = ["metadata", "value"].into_iter().map(|part| {
                    let part = ParquetType::primitive_type_builder(part, Physical::BYTE_ARRAY);
                    part.with_repetition(Repetition::REQUIRED).build().map(Arc::new).map_err(unwritable)
                });
                (Some(LogicalType::variant(Some(1))), parts.collect::<Result<_>>()?)
            }
            Type::Primitive(primitive) => {
                self.leaves.push(Some((field.id, primitive.clone())));
                let (physical, logical, length) = leaf_type(primitive)?;
                let width = self.options.integer_widths.get(&field.id);
                let logical = width.map(|&bits| LogicalType::integer(bits as i8, true)).or(logical);
                let mut leaf = ParquetType::primitive_type_builder(name, physical)
                    .with_logical_type(logical)
                    .with_length(length);
                if let PrimitiveType::Decimal { precision, scale } = *primitive {
                    leaf = leaf.with_precision(precision as i32).with_scale(scale as i32);
                }
                return leaf
                    .with_repetition(repetition)
                    .with_id(id)
                    .build()
                    .map(Arc::new)
                    .map_err(unwritable);
            }
        };
        let group = ParquetType::group_type_builder(name).with_logical_type(logical).with_fields(children);
        group.with_repetition(repetition).with_id(id).build().map(Arc::new).map_err(unwritable)
    }
}

/// With the length of a fixed-length type, or else -1.
fn leaf_type(primitive: &PrimitiveType) -> Result<(Physical, Option<LogicalType>, i32)> {
    use PrimitiveType as T;
    let timestamp = |is_instant, unit| (Physical::INT64, Some(LogicalType::timestamp(is_instant, unit)));
    let fixed = |logical, length| Ok((Physical::FIXED_LEN_BYTE_ARRAY, logical, length));
    let (physical, logical) = match primitive {
        T::Unknown => (Physical::INT32, Some(LogicalType::Unknown)),
        T::Boolean => (Physical::BOOLEAN, None),
        T::Int => (Physical::INT32, None),
        T::Long => (Physical::INT64, None),
        T::Float => (Physical::FLOAT, None),
        T::Double => (Physical::DOUBLE, None),
        &T::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal(scale as i32, precision as i32));
            match precision {
                ..=9 => (Physical::INT32, logical),
                10..=18 => (Physical::INT64, logical),
                _ => return fixed(logical, decimal_bytes(precision) as i32),
            }
        }
        T::Date => (Physical::INT32, Some(LogicalType::Date)),
        T::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        T::Timestamp => timestamp(false, TimeUnit::MICROS),
        T::Timestamptz => timestamp(true, TimeUnit::MICROS),
        T::TimestampNs => timestamp(false, TimeUnit::NANOS),
        T::TimestamptzNs => timestamp(true, TimeUnit::NANOS),
        T::String => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        T::Uuid => return fixed(Some(LogicalType::Uuid), 16),
        T::Fixed(length) => return fixed(None, *length as i32),
        T::Binary | T::Variant => (Physical::BYTE_ARRAY, None),
        T::Geometry { crs } => (Physical::BYTE_ARRAY, Some(LogicalType::geometry(crs.clone()))),
        T::Geography { crs, algorithm } => {
            let algorithm = algorithm.as_ref().map(|name| name.parse()).transpose();
            (
                Physical::BYTE_ARRAY,
                Some(LogicalType::geography(crs.clone(), algorithm.map_err(Error::internal)?)),
            )
        }
    };
    Ok((physical, logical, -1))
}
