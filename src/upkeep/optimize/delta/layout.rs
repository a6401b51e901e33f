//! How a Delta table's new files are written, and which tables can't be rewritten exactly.

use std::collections::HashMap;

use super::super::outdated::name_of;
use crate::delta::table::Definition;
use crate::delta::{self, ColumnMapping, DataType};
use crate::error::{Error, Result};
use crate::iceberg::name_mapping::{MappedField, NameMapping};
use crate::iceberg::partition::PartitionSpec;
use crate::iceberg::types::{Field, PrimitiveType};
use crate::rows::{DeltaRowReader, WriteOptions};
use crate::storage::{Location, Store};
use crate::translate::delta_files::DeltaFiles;

const TARGET_PROPERTY: &str = "delta.targetFileSize";
/// Beyond the ids of Delta's columns, and those that the translation invents.
const FIRST_NESTED_ID: i32 = 1_000_000;
/// Enough for lists and maps seven deep.
const NESTED_IDS_PER_FIELD: i32 = 256;

pub(super) struct Layout {
    pub store: Store,
    pub folder: Location,
    pub files: DeltaFiles,
    /// Without the partition columns, whose values stay in the log.
    pub write: WriteOptions,
    pub reader: DeltaRowReader,
}

impl Layout {
    pub fn of(definition: &Definition, store: &Store, folder: &Location) -> Result<Self> {
        definition.check_writable()?;
        if definition.has_feature("rowTracking") && definition.property_is("delta.enableRowTracking", "true")
        {
            let message =
                "The table has row tracking, and Sandur can't keep its row ids. Run OPTIMIZE in Spark";
            return Err(Error::refused("row-tracking", message));
        }
        let (files, (columns, mapping)) = (DeltaFiles::of(definition)?, definition.columns()?);
        let mut write = WriteOptions { spec: PartitionSpec::default(), ..files.write_options(folder) };
        for (field, column) in write.fields.iter_mut().zip(&columns) {
            if let (Some(PrimitiveType::Unknown), DataType::Primitive(of_type)) =
                (field.field_type.as_primitive(), &column.data_type)
            {
                let message = format!(
                    "The column `{}` has the type {of_type}, which Sandur can't write. Run OPTIMIZE in Spark",
                    field.name
                );
                return Err(Error::refused("unsupported-type", message));
            }
            if mapping != ColumnMapping::None {
                number_parts(field, &column.data_type, column, ("", 1), &mut write.integer_widths);
            }
        }
        write
            .fields
            .retain(|field| files.spec.fields.iter().all(|partition| partition.source_id != field.id));
        if let Some(text) = definition.metadata.property(TARGET_PROPERTY) {
            write.target_file_bytes = parse_size(text).ok_or_else(|| {
                Error::invalid(format!(
                    "Property {TARGET_PROPERTY} must be a size such as 104857600 or 100mb: {text}"
                ))
            })?;
        }
        let mut existence_defaults = Vec::new();
        find_existence_defaults(
            files.fields.iter().collect(),
            &DataType::Struct(columns),
            &mut existence_defaults,
        );
        let reader = DeltaRowReader {
            store: store.clone(),
            mapping: physical_names(write.fields.iter().collect(), &write),
            by_id: mapping == ColumnMapping::Id,
            existence_defaults,
        };
        Ok(Self { store: store.clone(), folder: folder.clone(), files, write, reader })
    }

    /// The dotted name of the field at a path of physical names. A part that names nothing stays as it is.
    pub fn logical_name(&self, path: &[String]) -> String {
        let (mut fields, mut names): (Vec<&Field>, _) = (self.write.fields.iter().collect(), Vec::new());
        for part in path {
            let found = fields.iter().copied().find(|field| name_of(&self.write, field) == part);
            names.push(found.map_or(part.as_str(), |field| &field.name));
            fields = found.map(|field| field.field_type.children()).unwrap_or_default();
        }
        names.join(".")
    }
}

fn physical_names(fields: Vec<&Field>, write: &WriteOptions) -> NameMapping {
    let mapped = fields.into_iter().map(|field| MappedField {
        field_id: Some(field.id),
        names: vec![name_of(write, field).to_lowercase()],
        fields: physical_names(field.field_type.children(), write),
    });
    NameMapping(mapped.collect())
}

/// `children` are the fields directly inside a value of this type.
fn find_existence_defaults(children: Vec<&Field>, of_type: &DataType, ids: &mut Vec<i32>) {
    let parts: Vec<&DataType> = match of_type {
        DataType::Primitive(_) => return,
        DataType::Struct(fields) => {
            let with_default = children.iter().zip(fields).filter(|(_, field)| field.has_existence_default());
            ids.extend(with_default.map(|(child, _)| child.id));
            fields.iter().map(|field| &field.data_type).collect()
        }
        DataType::Array(element) => vec![element],
        DataType::Map(key, value) => vec![key, value],
    };
    for (child, of_type) in children.into_iter().zip(parts) {
        find_existence_defaults(child.field_type.children(), of_type, ids);
    }
}

/// Gives list elements, map keys and map values field ids, without which Iceberg readers can't find them in a
/// file that has others. Unless the schema declares one, it follows from the id of `owner`, the nearest struct
/// field, and the way down from there, so that the files of every run agree.
fn number_parts(
    field: &mut Field,
    of_type: &DataType,
    owner: &delta::Field,
    (path, place): (&str, i32),
    widths: &mut HashMap<i32, u8>,
) {
    let children = field.field_type.children_mut();
    let parts: Vec<&DataType> = match of_type {
        DataType::Primitive(_) => return,
        DataType::Struct(fields) => {
            for (child, owner) in children.into_iter().zip(fields) {
                number_parts(child, &owner.data_type, owner, ("", 1), widths);
            }
            return;
        }
        DataType::Array(element) => vec![element],
        DataType::Map(key, value) => vec![key, value],
    };
    for ((child, of_type), side) in children.into_iter().zip(parts).zip(0..) {
        let path = if path.is_empty() { child.name.clone() } else { format!("{path}.{}", child.name) };
        let place = place.saturating_mul(2).saturating_add(side);
        let derived = || {
            let first =
                owner.mapping_id()?.checked_mul(NESTED_IDS_PER_FIELD)?.checked_add(FIRST_NESTED_ID)?;
            (place < NESTED_IDS_PER_FIELD && first < i32::MAX / 2).then(|| first + place)
        };
        if let Some(id) = owner.nested_id(&path).or_else(derived) {
            let width = widths.remove(&std::mem::replace(&mut child.id, id));
            widths.extend(width.map(|bits| (id, bits)));
        }
        number_parts(child, of_type, owner, (&path, place), widths);
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power =
        ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.trim().trim_end_matches('b'))?;
    digits.parse::<usize>().ok()?.checked_mul(1 << (10 * power)).filter(|&bytes| bytes > 0)
}
