//! Turns a request's rows into batches of a table's columns.

mod matching;
mod report;
mod scalar;
mod time;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, ListArray, MapArray, RecordBatch, Scalar, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use itertools::Itertools;

use self::matching::Matcher;
pub use self::report::ParseFailure;
pub(super) use self::report::Report;
pub(super) use self::time::Moment;
use super::body::{Rows, columnar, json};
use super::budget::Budget;
use super::cell::Cell;
use super::columns::Shape;
use crate::error::{Error, Result};
use crate::iceberg::partition::Transform;
use crate::iceberg::types::{Field, PrimitiveType as T, Type};
use crate::iceberg::value::Value;
use crate::rows::{array_from_json, arrow_schema, arrow_type};
use crate::translate::to_delta::partition_text;

/// How much is converted at a time.
const CHUNK_CELLS: usize = 1 << 16;
const CHUNK_JSON_BYTES: usize = 1 << 20;

/// A value, and the number of the row that it came from.
type Slot<'a> = (usize, Cell<'a>);

pub(super) struct Converter<'r> {
    shape: &'r Shape,
    zone: Tz,
    refuses_bad_values: bool,
    report: Report,
    /// What is left for the chunk at hand.
    budget: Budget,
}

impl<'r> Converter<'r> {
    pub fn new(shape: &'r Shape, zone: Tz, refuses_bad_values: bool, budget: Budget) -> Self {
        Self { shape, zone, refuses_bad_values, report: Report::default(), budget }
    }

    /// `fields` are the shape's, and any that are being added.
    pub fn convert(mut self, rows: &Rows, fields: &[Field]) -> Result<(Vec<RecordBatch>, Report)> {
        let (schema, mut held, mut batches) = (arrow_schema(fields), self.budget, Vec::new());
        let mut keep = |columns: Vec<ArrayRef>| {
            for column in &columns {
                held.spend(column.to_data().get_slice_memory_size().map_err(Error::internal)?, 1)?;
            }
            batches.push(RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)?);
            Ok::<_, Error>(held)
        };
        let chunk_rows = (CHUNK_CELLS / fields.len().max(1)).max(64);
        match rows {
            Rows::Json(rows) => {
                let (mut chunk, mut bytes) = (Vec::new(), 0);
                for (row, text) in (1..).zip(rows.iter()) {
                    chunk.push((row, Cell::Json(text)));
                    bytes += text.len();
                    if chunk.len() == chunk_rows || bytes >= CHUNK_JSON_BYTES || row == rows.count() {
                        let objects = self.expand(std::mem::take(&mut chunk))?;
                        (self.budget, bytes) = (keep(self.members(fields, "", objects)?)?, 0);
                    }
                }
            }
            Rows::Arrow(sent) => {
                let mut first_row = 1;
                for batch in sent {
                    for start in (0..batch.num_rows()).step_by(chunk_rows) {
                        let chunk = batch.slice(start, chunk_rows.min(batch.num_rows() - start));
                        self.budget = keep(self.columnar(fields, &chunk, first_row)?)?;
                        first_row += chunk.num_rows();
                    }
                }
            }
        }
        Ok((batches, self.report))
    }

    fn columnar(&mut self, fields: &[Field], batch: &RecordBatch, first_row: usize) -> Result<Vec<ArrayRef>> {
        let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str().into());
        let sources: Vec<_> = Matcher::new(fields)
            .assign(names.zip(batch.columns()), |name| self.report.ignore("", name))
            .collect();
        let mut columns = Vec::with_capacity(fields.len());
        for (field, source) in fields.iter().zip(sources) {
            if let Some(source) = source.filter(|source| self.fits_as_it_is(field, source)) {
                columns.push(source.clone());
                continue;
            }
            let slots = (0..batch.num_rows()).map(|row| {
                let cell =
                    source.map_or(Ok(Cell::Absent), |source| columnar::cell(source, row, &mut self.budget));
                Ok((
                    first_row + row,
                    cell.map_err(|error| error.context(format_args!("Column `{}`", field.name)))?,
                ))
            });
            let slots = slots.collect::<Result<_>>()?;
            columns.push(self.column(field, &field.name, slots)?);
        }
        Ok(columns)
    }

    fn fits_as_it_is(&self, field: &Field, source: &dyn Array) -> bool {
        let is_plain =
            !matches!(field.field_type.as_primitive(), None | Some(T::Decimal { .. } | T::Variant));
        is_plain
            && *source.data_type() == arrow_type(&field.field_type)
            && !(field.required && source.null_count() > 0)
            && !self.shape.integer_widths.contains_key(&field.id)
            && !self.shape.text_lengths.contains_key(&field.id)
            && self.shape.transforms_of(field.id).next().is_none()
    }

    /// The columns of a struct, or of the table. `inside` is what comes before their names in messages.
    fn members(&mut self, fields: &[Field], inside: &str, objects: Vec<Slot>) -> Result<Vec<ArrayRef>> {
        self.budget.spend(objects.len().saturating_mul(fields.len()), size_of::<Slot>())?;
        let matcher = Matcher::new(fields);
        let mut columns: Vec<Vec<Slot>> = fields.iter().map(|_| Vec::with_capacity(objects.len())).collect();
        for (row, object) in objects {
            let Cell::Members(members) = object else {
                columns.iter_mut().for_each(|column| column.push((row, Cell::Hidden)));
                continue;
            };
            let named = members
                .into_iter()
                .map(|(name, cell)| (name.text().unwrap_or_else(|| name.shown().into()), cell));
            for (column, cell) in
                columns.iter_mut().zip(matcher.assign(named, |name| self.report.ignore(inside, name)))
            {
                column.push((row, cell.unwrap_or(Cell::Absent)));
            }
        }
        let columns = fields.iter().zip(columns);
        columns.map(|(field, slots)| self.column(field, &format!("{inside}{}", field.name), slots)).collect()
    }

    fn column(&mut self, field: &Field, path: &str, mut slots: Vec<Slot>) -> Result<ArrayRef> {
        let default = field.write_default.as_ref().filter(|default| !default.is_null());
        let absent =
            default.map(|_| BooleanArray::from_iter(slots.iter().map(|slot| Some(slot.1 == Cell::Absent))));
        for (row, cell) in &mut slots {
            match cell {
                Cell::Absent if default.is_some() => *cell = Cell::Hidden,
                Cell::Absent if self.shape.with_sql_defaults.contains(&field.id) => {
                    let cause = "has a default in SQL, which Sandur can't evaluate. Send a value, or null";
                    return Err(Error::invalid(format!(
                        "Row {row} lacks the column `{path}`, which {cause}"
                    )));
                }
                Cell::Text(text) if text.trim().is_empty() && !has_empty_value(&field.field_type) => {
                    *cell = Cell::Null
                }
                _ => {}
            }
            if field.required && matches!(cell, Cell::Absent | Cell::Null) {
                return Err(Error::invalid(format!(
                    "Row {row} has no value for the NOT NULL column `{path}`"
                )));
            }
        }
        let array = match &field.field_type {
            Type::Primitive(of_type) => self.primitives(field, of_type, path, &slots)?,
            _ => self.nested(field, path, slots)?,
        };
        let Some((default, absent)) = default.zip(absent) else { return Ok(array) };
        let default = array_from_json(&field.field_type, default)?;
        let size = default.to_data().get_slice_memory_size().map_err(Error::internal)?;
        self.budget.spend(absent.true_count(), size)?;
        zip(&absent, &Scalar::new(default), &array).map_err(Error::internal)
    }

    fn primitives(&mut self, field: &Field, of_type: &T, path: &str, slots: &[Slot]) -> Result<ArrayRef> {
        if let T::Fixed(length) = of_type {
            self.budget.spend(slots.len(), *length as usize)?;
        }
        let bound = self.shape.integer_widths.get(&field.id).map(|bits| 1_i64 << (bits - 1));
        let (shape, transforms) = (self.shape, self.shape.transforms_of(field.id).collect_vec());
        let has_partition = |value: &Value, transform: &Transform| match transform {
            // Delta reads an empty partition value as NULL.
            _ if shape.is_delta => partition_text(of_type, value).is_some_and(|text| !text.is_empty()),
            // Rounding down can leave the type's range.
            Transform::Truncate(_) => {
                transform.apply(of_type, value).is_ok_and(|cut| cut.is_none_or(|cut| cut.is_of(of_type)))
            }
            _ => true,
        };
        let longest = shape.text_lengths.get(&field.id);
        let is_storable = |value: &Value| {
            longest.is_none_or(
                |&longest| !matches!(value, Value::String(text) if text.chars().count() > longest),
            ) && bound
                .is_none_or(|bound| value.as_i64().is_some_and(|number| (-bound..bound).contains(&number)))
                && transforms.iter().all(|transform| has_partition(value, transform))
        };
        let mut values = Vec::with_capacity(slots.len());
        for (row, cell) in slots {
            let value = scalar::value(cell, of_type, self.zone).filter(is_storable);
            if value.is_none() && !cell.is_null() {
                self.bad_value(field, path, *row, cell)?;
            }
            values.push(value);
        }
        let is_timestamp =
            matches!(of_type, T::Timestamp | T::Timestamptz | T::TimestampNs | T::TimestamptzNs);
        if is_timestamp && slots.iter().any(|(_, cell)| time::looks_like_seconds(cell)) {
            self.report.like_seconds.insert(path.to_owned());
        }
        scalar::array(&values, &arrow_type(&field.field_type)).map_err(Error::internal)
    }

    fn expand<'a>(&mut self, slots: Vec<Slot<'a>>) -> Result<Vec<Slot<'a>>> {
        let expand = |(row, cell)| match cell {
            Cell::Json(text) => Ok((row, json::expand(text, &mut self.budget)?)),
            cell => Ok((row, cell)),
        };
        slots.into_iter().map(expand).collect()
    }

    fn nested(&mut self, field: &Field, path: &str, slots: Vec<Slot>) -> Result<ArrayRef> {
        let (mut slots, is_list) = (self.expand(slots)?, matches!(field.field_type, Type::List(_)));
        for (row, cell) in &mut slots {
            let fits = if is_list { matches!(cell, Cell::List(_)) } else { matches!(cell, Cell::Members(_)) };
            if !fits && !cell.is_null() {
                self.bad_value(field, path, *row, cell)?;
                *cell = Cell::Null;
            }
        }
        let nulls = Some(slots.iter().map(|(_, cell)| !cell.is_null()).collect::<NullBuffer>());
        let built = match (&field.field_type, arrow_type(&field.field_type)) {
            (Type::Struct(nested), DataType::Struct(children)) => {
                let rows = slots.len();
                let columns = self.members(&nested.fields, &format!("{path}."), slots)?;
                StructArray::try_new_with_length(children, columns, nulls, rows)
                    .map(|array| Arc::new(array) as ArrayRef)
            }
            (Type::List(list), DataType::List(element)) => {
                let (offsets, _, items) = flatten(slots);
                let items = self.column(&list.element, &format!("{path}.element"), items)?;
                ListArray::try_new(element, offsets, items, nulls).map(|array| Arc::new(array) as ArrayRef)
            }
            (Type::Map(map), DataType::Map(entry, sorted)) => {
                let (offsets, keys, values) = flatten(slots);
                let keys = self.column(&map.key, &format!("{path}.key"), keys)?;
                let values = self.column(&map.value, &format!("{path}.value"), values)?;
                let DataType::Struct(parts) = entry.data_type().clone() else {
                    return Err(Error::internal("A map's entries are no struct"));
                };
                StructArray::try_new(parts, vec![keys, values], None)
                    .and_then(|entries| MapArray::try_new(entry, offsets, entries, nulls, sorted))
                    .map(|array| Arc::new(array) as ArrayRef)
            }
            _ => return Err(Error::internal("A nested type has no nested form")),
        };
        built.map_err(Error::internal)
    }

    fn bad_value(&mut self, field: &Field, path: &str, row: usize, cell: &Cell) -> Result<()> {
        let shape = self.shape;
        let failure = || {
            let mut expected = match (shape.integer_widths.get(&field.id), shape.text_lengths.get(&field.id))
            {
                (Some(bits), _) => format!("{bits}-bit int"),
                (_, Some(longest)) => format!("string of up to {longest} characters"),
                _ if field.field_type == T::Unknown.into() => {
                    "null, the only value that Sandur writes there".to_owned()
                }
                _ => field.field_type.to_string(),
            };
            expected.extend(shape.transforms_of(field.id).next().map(|_| " partition value"));
            ParseFailure { row, column: path.to_owned(), value: cell.shown(), expected }
        };
        if !self.refuses_bad_values && !field.required {
            self.report.fail(row, path, failure);
            return Ok(());
        }
        let (ParseFailure { value, expected, .. }, not_null) =
            (failure(), if field.required { "NOT NULL " } else { "" });
        Err(Error::invalid(format!(
            "Row {row} has {value} for the {not_null}column `{path}`, which is no {expected}"
        )))
    }
}

/// In any other type, blank text is how spreadsheets and forms spell null.
fn has_empty_value(of_type: &Type) -> bool {
    matches!(of_type.as_primitive(), Some(T::String | T::Binary))
}

/// Where each list or map ends, and all their keys and values.
fn flatten(slots: Vec<Slot<'_>>) -> (OffsetBuffer<i32>, Vec<Slot<'_>>, Vec<Slot<'_>>) {
    let (mut lengths, mut keys, mut values) = (Vec::with_capacity(slots.len()), Vec::new(), Vec::new());
    for (row, cell) in slots {
        let before = values.len();
        match cell {
            Cell::List(items) => values.extend(items.into_iter().map(|item| (row, item))),
            Cell::Members(members) => {
                // Engines fail on a map that has a key twice, so the later one counts.
                let distinct =
                    members.into_iter().rev().unique_by(|(key, _)| format!("{key:?}")).collect_vec();
                for (key, value) in distinct.into_iter().rev() {
                    keys.push((row, key));
                    values.push((row, value));
                }
            }
            _ => {}
        }
        lengths.push(values.len() - before);
    }
    (OffsetBuffer::from_lengths(lengths), keys, values)
}
