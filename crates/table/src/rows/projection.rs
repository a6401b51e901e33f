//! Finds each wanted field in a file, by id or by name mapping, and says what stands in for the rest.

use std::collections::HashMap;
use std::fmt::Display;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use chrono_tz::Tz;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use sandur_core::error::{Error, Result};
use sandur_iceberg::name_mapping::{NAME_MAPPING_PROPERTY, NameMapping};
use sandur_iceberg::types::{Field, PrimitiveType, Type};
use sandur_iceberg::value::Value;
use sandur_parquet::SparkCalendar;
use sandur_storage::Location;

use super::calendar::Rebase;
use super::canonical::{
    array_from_json, arrow_fields, arrow_type, invalid, list_array, map_array, single, struct_array,
    variant_fields,
};
use super::convert::Conversion;
use super::parquet_file::ParquetFile;

/// Ids above this belong to metadata columns.
const LAST_COLUMN_ID: i32 = i32::MAX - 200;
static NO_MAPPING: NameMapping = NameMapping(Vec::new());

/// The values of a file's identity partitions, by the id of their source column.
pub type PartitionValues = HashMap<i32, Option<Value>>;

/// How to make canonical columns of one file's batches.
pub(super) struct Projection {
    location: Location,
    columns: Vec<Column>,
    /// The file's leaf columns that must be decoded.
    pub(super) leaves: Vec<usize>,
}

struct Column {
    /// In full, for messages.
    name: String,
    of_type: DataType,
    source: Source,
    /// The file's leaf whose values are this column's, exactly as they are stored.
    unchanged_leaf: Option<usize>,
}

enum Source {
    /// Which of its parent's decoded children it is.
    Stored(usize, Shape),
    /// The field's id, and an array of one value.
    Constant(i32, ArrayRef),
}

enum Shape {
    Leaf(Conversion),
    /// Dates or times in Spark's legacy calendar.
    LegacyCalendar(Conversion, Rebase),
    Struct(Vec<Column>),
    List(Box<Column>),
    Map(Box<[Column; 2]>),
}

/// A column of the file.
#[derive(Clone, Copy)]
struct Stored<'a> {
    field: &'a ArrowField,
    first_leaf: usize,
}

/// Whose rules say which of a file's columns is which field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    Iceberg,
    /// The mapping's names, which are in lower case, match in any case, and the log's partition values prevail.
    Delta {
        by_id: bool,
        writer_zone: Option<Tz>,
    },
}

struct Planner<'a> {
    rules: Rules,
    file: &'a ParquetFile,
    calendar: SparkCalendar,
    partition: &'a PartitionValues,
    leaves: Vec<usize>,
}

impl Projection {
    pub(super) fn new(
        rules: Rules,
        file: &ParquetFile,
        wanted: &[Field],
        mapping: &NameMapping,
        partition: &PartitionValues,
    ) -> Result<Self> {
        let calendar = match rules {
            // Iceberg has one calendar, and its readers, Spark's included, ignore the marks in a footer.
            Rules::Iceberg => SparkCalendar::default(),
            Rules::Delta { writer_zone, .. } => file.calendar().or_zone(writer_zone),
        };
        let mut planner = Planner { rules, file, calendar, partition, leaves: Vec::new() };
        let columns = planner.fields(&siblings(file.fields(), 0), wanted, mapping, "")?;
        Ok(Self { location: file.location.clone(), columns, leaves: planner.leaves })
    }

    /// The name of a field that doesn't come from the file although its id `matters`, if there is one.
    pub(super) fn first_absent(&self, matters: impl Fn(i32) -> bool) -> Option<&str> {
        fn find<'a>(columns: &'a [Column], matters: &impl Fn(i32) -> bool) -> Option<&'a str> {
            columns.iter().find_map(|column| match &column.source {
                Source::Constant(id, _) => matters(*id).then_some(column.name.as_str()),
                Source::Stored(_, Shape::Leaf(_) | Shape::LegacyCalendar(..)) => None,
                Source::Stored(_, Shape::Struct(children)) => find(children, matters),
                Source::Stored(_, Shape::List(element)) => find(std::slice::from_ref(element), matters),
                Source::Stored(_, Shape::Map(parts)) => find(&parts[..], matters),
            })
        }
        find(&self.columns, &matters)
    }

    /// The file's leaf whose values the wanted column with this position has, exactly as they are stored.
    pub(super) fn unchanged_leaf(&self, column: usize) -> Option<usize> {
        self.columns.get(column)?.unchanged_leaf
    }

    pub(super) fn apply(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.columns.iter().map(|column| self.column(column, batch.columns(), batch.num_rows())).collect()
    }

    fn column(&self, column: &Column, decoded: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let built = match &column.source {
            Source::Constant(_, value) if value.logical_null_count() > 0 => {
                Ok(new_null_array(&column.of_type, rows))
            }
            Source::Constant(_, value) => {
                take(value, &UInt32Array::from_value(0, rows), None).map_err(invalid)
            }
            Source::Stored(index, shape) => {
                self.stored(column, shape, decoded.get(*index).ok_or_else(misplanned)?)
            }
        };
        built.map_err(|error| match error.code() {
            Some(_) => error,
            None => unreadable(&self.location, &column.name, error),
        })
    }

    fn stored(&self, column: &Column, shape: &Shape, array: &ArrayRef) -> Result<ArrayRef> {
        match (shape, &column.of_type) {
            (Shape::Leaf(conversion), of_type) => conversion.apply(array, of_type),
            (Shape::LegacyCalendar(conversion, rebase), of_type) => {
                let rebased =
                    rebase.apply(array).map_err(|cause| cause.refusal(&self.location, &column.name))?;
                conversion.apply(&rebased, of_type)
            }
            (Shape::Struct(children), DataType::Struct(fields)) => {
                let decoded = array.as_struct_opt().ok_or_else(misplanned)?.columns();
                let children = children.iter().map(|child| self.column(child, decoded, array.len()));
                struct_array(fields.clone(), children.collect::<Result<_>>()?, array.nulls(), array.len())
            }
            (Shape::List(element), DataType::List(field)) => {
                let list = array.as_list_opt::<i32>().ok_or_else(misplanned)?;
                let elements =
                    self.column(element, std::slice::from_ref(list.values()), list.values().len())?;
                list_array(field.clone(), list.offsets().clone(), elements, list.nulls())
            }
            (Shape::Map(parts), DataType::Map(entry, _)) => {
                let map = array.as_map_opt().ok_or_else(misplanned)?;
                let [keys, values] = (**parts)
                    .each_ref()
                    .map(|part| self.column(part, map.entries().columns(), map.entries().len()));
                map_array(entry.clone(), map.offsets().clone(), [keys?, values?], map.nulls())
            }
            _ => Err(misplanned()),
        }
    }
}

impl Planner<'_> {
    fn fields(
        &mut self,
        stored: &[Stored],
        wanted: &[Field],
        mapping: &NameMapping,
        prefix: &str,
    ) -> Result<Vec<Column>> {
        let by_name: HashMap<&str, _> = (mapping.0.iter().rev())
            .flat_map(|mapped| mapped.names.iter().map(move |name| (name.as_str(), mapped)))
            .collect();
        let by_id: HashMap<_, _> =
            mapping.0.iter().filter_map(|mapped| Some((mapped.field_id?, mapped))).collect();
        let mut candidates = HashMap::<i32, Vec<usize>>::new();
        let mut nameless = Vec::new();
        for (index, column) in stored.iter().enumerate() {
            let name = column.field.name().as_str();
            let id = match self.rules {
                Rules::Iceberg => column.id().map(Some).or_else(|| Some(by_name.get(name)?.field_id)),
                Rules::Delta { by_id, .. } => {
                    let own = if by_id { column.id() } else { None };
                    let named = || by_name.get(name.to_lowercase().as_str())?.field_id;
                    Some(own.or_else(named).filter(|id| !self.partition.contains_key(id)))
                }
            };
            match id {
                Some(Some(id)) => candidates.entry(id).or_default().push(index),
                Some(None) => {}
                None => nameless.push(name),
            }
        }
        let mut columns = Vec::new();
        let mut decoded = Vec::new();
        for field in wanted {
            let name = format!("{prefix}{}", field.name);
            let mut found = candidates.remove(&field.id).unwrap_or_default();
            // A footer's id comes first, then a partition value, and only then the name mapping.
            if self.rules == Rules::Iceberg
                && (self.partition.contains_key(&field.id)
                    || found.iter().any(|&at| stored[at].id().is_some()))
            {
                found.retain(|&at| stored[at].id().is_some());
            }
            columns.push(match found[..] {
                _ if field.field_type.as_primitive() == Some(&PrimitiveType::Unknown) => self.absent(field, name)?,
                [index] => {
                    decoded.push(index);
                    let inner = by_id.get(&field.id).map_or(&NO_MAPPING, |mapped| &mapped.fields);
                    self.column(stored[index], index, field, inner, name)?
                }
                [] => {
                    let may_be_there = nameless.iter().any(|other| other.eq_ignore_ascii_case(&field.name))
                        || (!nameless.is_empty() && nameless.len() == stored.len());
                    if may_be_there && field.id <= LAST_COLUMN_ID && !self.partition.contains_key(&field.id) {
                        let message = format!(
                            "Column {name} can't be found in {}, whose columns lack field ids. Give their names \
                             in the table property {NAME_MAPPING_PROPERTY}",
                            self.file.location
                        );
                        return Err(Error::refused("missing-field-ids", message));
                    }
                    self.absent(field, name)?
                }
                _ => return Err(self.refuse(&name, "several of the file's columns have its id")),
            });
        }
        // Only the columns that are read get decoded, in the file's order.
        decoded.sort_unstable();
        for column in &mut columns {
            if let Source::Stored(index, _) = &mut column.source {
                *index = decoded.partition_point(|other| other < index);
            }
        }
        Ok(columns)
    }

    fn column(
        &mut self,
        stored: Stored,
        index: usize,
        field: &Field,
        mapping: &NameMapping,
        name: String,
    ) -> Result<Column> {
        let of_type = arrow_type(&field.field_type);
        let children = stored.children();
        // A list has one element and a map one key and one value, whatever names and ids a writer gave them.
        let part = |planner: &mut Self, index: usize, part: &Field| {
            let mapped = mapping.0.iter().find(|mapped| mapped.field_id == Some(part.id));
            let inner =
                mapped.or_else(|| mapping.field(&part.name)).map_or(&NO_MAPPING, |mapped| &mapped.fields);
            let child = *children.get(index).ok_or_else(misplanned)?;
            planner.column(child, index, part, inner, format!("{name}.{}", part.name))
        };
        let shape = match (&field.field_type, stored.field.data_type()) {
            (Type::Struct(nested), DataType::Struct(_)) => {
                let before = self.leaves.len();
                let columns = self.fields(&children, &nested.fields, mapping, &format!("{name}."))?;
                if self.leaves.len() == before {
                    // Only a column inside it shows where the struct itself is null.
                    self.leaves.extend(children.first().into_iter().flat_map(Stored::leaves));
                }
                Shape::Struct(columns)
            }
            (Type::List(list), DataType::List(_)) => Shape::List(Box::new(part(self, 0, &list.element)?)),
            (Type::Map(map), DataType::Map(..)) => {
                Shape::Map(Box::new([part(self, 0, &map.key)?, part(self, 1, &map.value)?]))
            }
            (Type::Primitive(PrimitiveType::Variant), DataType::Struct(parts)) => {
                self.leaves.extend(stored.leaves());
                Shape::Struct(self.variant(parts, &name)?)
            }
            (wanted, stored_type) => {
                let is_int96 = self.file.is_int96(stored.first_leaf);
                let loses_nanos = is_int96 && matches!(of_type, DataType::Timestamp(TimeUnit::Nanosecond, _));
                let conversion = match self.rules {
                    _ if loses_nanos => None,
                    Rules::Iceberg => Conversion::between(stored_type, &of_type),
                    Rules::Delta { .. } => Conversion::in_delta(stored_type, &of_type),
                };
                self.leaves.extend(stored.leaves());
                let conversion = conversion.ok_or_else(|| {
                    self.refuse(&name, format_args!("the table has {wanted} and the file {stored_type}"))
                })?;
                match Rebase::of(self.calendar, is_int96, stored_type) {
                    Some(rebase) => Shape::LegacyCalendar(conversion, rebase),
                    None => Shape::Leaf(conversion),
                }
            }
        };
        let is_as_stored = matches!(shape, Shape::Leaf(conversion) if conversion.changes_nothing());
        // A metadata column inherits values where the file has none.
        let unchanged_leaf = (is_as_stored && field.id <= LAST_COLUMN_ID).then_some(stored.first_leaf);
        Ok(Column { name, of_type, source: Source::Stored(index, shape), unchanged_leaf })
    }

    fn variant(&self, parts: &Fields, name: &str) -> Result<Vec<Column>> {
        let part = |wanted: &ArrowField| {
            let (index, _) =
                parts.find(wanted.name()).filter(|(_, part)| *part.data_type() == DataType::Binary)?;
            let source = Source::Stored(index, Shape::Leaf(Conversion::Same));
            Some(Column { name: name.to_owned(), of_type: DataType::Binary, source, unchanged_leaf: None })
        };
        let columns: Option<Vec<_>> = variant_fields().iter().map(|wanted| part(wanted)).collect();
        columns
            .filter(|columns| columns.len() == parts.len())
            .ok_or_else(|| self.refuse(name, "the variant is shredded"))
    }

    fn absent(&self, field: &Field, name: String) -> Result<Column> {
        let value = self.constant(field).map_err(|cause| self.refuse(&name, cause))?;
        if field.required && value.is_null(0) {
            return Err(self.refuse(&name, "it is required, has no default and is not in the file"));
        }
        let of_type = value.data_type().clone();
        Ok(Column { name, of_type, source: Source::Constant(field.id, value), unchanged_leaf: None })
    }

    fn constant(&self, field: &Field) -> Result<ArrayRef> {
        let of_type = arrow_type(&field.field_type);
        match (self.partition.get(&field.id), &field.field_type, &field.initial_default) {
            (Some(Some(value)), ..) => single(value, &of_type),
            (None, Type::Struct(nested), _) if self.holds_partition_value(field) => {
                let children = nested.fields.iter().map(|child| self.constant(child));
                struct_array(arrow_fields(&nested.fields), children.collect::<Result<_>>()?, None, 1)
            }
            (None, _, Some(default)) => array_from_json(&field.field_type, default),
            _ => Ok(new_null_array(&of_type, 1)),
        }
    }

    fn holds_partition_value(&self, field: &Field) -> bool {
        matches!(self.partition.get(&field.id), Some(Some(_)))
            || field.field_type.children().into_iter().any(|child| self.holds_partition_value(child))
    }

    fn refuse(&self, name: &str, cause: impl Display) -> Error {
        unreadable(&self.file.location, name, cause)
    }
}

impl<'a> Stored<'a> {
    fn id(&self) -> Option<i32> {
        self.field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
    }

    fn children(&self) -> Vec<Stored<'a>> {
        match self.field.data_type() {
            DataType::Struct(fields) => siblings(fields, self.first_leaf),
            DataType::List(field) => vec![Self { field, ..*self }],
            DataType::Map(field, _) => Self { field, ..*self }.children(),
            _ => Vec::new(),
        }
    }

    fn leaves(&self) -> std::ops::Range<usize> {
        self.first_leaf..self.first_leaf + count_leaves(self.field)
    }
}

fn siblings(fields: &Fields, mut next_leaf: usize) -> Vec<Stored<'_>> {
    let stored = fields.iter().map(|field| {
        let column = Stored { field, first_leaf: next_leaf };
        next_leaf = column.leaves().end;
        column
    });
    stored.collect()
}

fn count_leaves(field: &ArrowField) -> usize {
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().map(|field| count_leaves(field)).sum(),
        DataType::List(inner) | DataType::Map(inner, _) => count_leaves(inner),
        _ => 1,
    }
}

fn misplanned() -> Error {
    Error::internal("A decoded column doesn't have the shape of the file's schema")
}

pub(super) fn unreadable(location: &Location, column: &str, cause: impl Display) -> Error {
    let message = format!(
        "Column {column} of {location} can't be read exactly: {cause}. Rewrite the file with the engine that \
         wrote it"
    );
    Error::refused("unreadable-column", message)
}
