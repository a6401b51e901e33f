//! A Delta table's columns as the row writer takes them, and the files that it wrote as Delta actions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use uuid::Uuid;

use super::to_delta::{StatsWriter, partition_text};
use super::types::{delta_type, iceberg_type};
use crate::delta::table::{Definition, NewFile};
use crate::delta::write::{AddFile, encode_path};
use crate::delta::{self, ColumnMapping, DataType, Primitive};
use crate::error::{Error, Result};
use crate::iceberg::manifest::DataFile;
use crate::iceberg::partition::{FIRST_PARTITION_FIELD_ID, PartitionField, PartitionSpec, Transform};
use crate::iceberg::types::{Field, PrimitiveType as T, Type};
use crate::iceberg::value::Value;
use crate::rows::WriteOptions;
use crate::storage::Location;

const ESCAPED_IN_FOLDERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Folder names are only for people, so partitions that would need longer ones go without.
const MAX_FOLDERS_BYTES: usize = 200;

#[derive(Default)]
pub struct DeltaFiles {
    /// A field that has no id in Delta has a negative one here. A variant has the type `unknown`.
    pub fields: Vec<Field>,
    pub spec: PartitionSpec,
    /// The bits of each `byte` and `short` field.
    pub integer_widths: HashMap<i32, u8>,
    /// Fields whose default is SQL.
    pub with_defaults: Vec<i32>,
    physical_names: HashMap<i32, String>,
    /// The physical name and type of each partition column.
    partitions: Vec<(String, T)>,
    is_mapped: bool,
    last_invented_id: i32,
}

impl DeltaFiles {
    pub fn of(definition: &Definition) -> Result<Self> {
        let (columns, mapping) = definition.columns()?;
        let mut files = Self { is_mapped: mapping != ColumnMapping::None, ..Self::default() };
        files.fields = files.fields_of(&columns, &definition.schema_json()?)?;
        for (name, id) in definition.metadata.partition_columns.iter().zip(FIRST_PARTITION_FIELD_ID..) {
            let column = files.fields.iter().find(|field| field.name.to_lowercase() == name.to_lowercase());
            let Some(Field { id: source, name, field_type: Type::Primitive(of_type), .. }) = column else {
                return Err(invalid_schema(format!("the partition column `{name}` is missing or nested")));
            };
            files.spec.fields.push(PartitionField::new(*source, id, name, Transform::Identity));
            files
                .partitions
                .push((files.physical_names.get(source).unwrap_or(name).clone(), of_type.clone()));
        }
        Ok(files)
    }

    fn invent_id(&mut self) -> i32 {
        self.last_invented_id = self.last_invented_id.saturating_sub(1);
        self.last_invented_id
    }

    fn fields_of(&mut self, fields: &[delta::Field], json: &Json) -> Result<Vec<Field>> {
        let mut converted = Vec::with_capacity(fields.len());
        for (position, field) in fields.iter().enumerate() {
            let id = match (self.is_mapped, field.mapping_id(), field.physical_name()) {
                (false, ..) => self.invent_id(),
                (true, Some(id @ 0..), Some(name)) if !self.physical_names.contains_key(&id) => {
                    self.physical_names.insert(id, name.to_owned());
                    id
                }
                _ => {
                    return Err(invalid_schema(format!(
                        "`{}` lacks a physical name or an id of its own",
                        field.name
                    )));
                }
            };
            let json = &json["fields"][position];
            self.with_defaults.extend(json["metadata"].get("CURRENT_DEFAULT").map(|_| id));
            let of_type = self.type_of(id, &field.data_type, &json["type"])?;
            if of_type.children().into_iter().any(|child| child.field_type == T::Unknown.into()) {
                let message = format!(
                    "`{}` has a variant or an unknown type inside, which Sandur can't write. Write to the table \
                     with another engine",
                    field.name
                );
                return Err(Error::refused("unsupported-type", message));
            }
            converted.push(Field::new(id, &field.name, of_type, !field.nullable));
        }
        Ok(converted)
    }

    fn type_of(&mut self, id: i32, of_type: &DataType, json: &Json) -> Result<Type> {
        let json = json.get("sqlType").unwrap_or(json);
        Ok(match of_type {
            DataType::Struct(fields) => Type::struct_of(self.fields_of(fields, json)?),
            DataType::Array(element) => {
                let id = self.invent_id();
                Type::list(
                    id,
                    self.type_of(id, element, &json["elementType"])?,
                    json["containsNull"] == false,
                )
            }
            DataType::Map(key, value) => {
                let (key_id, value_id) = (self.invent_id(), self.invent_id());
                let key = self.type_of(key_id, key, &json["keyType"])?;
                let value = self.type_of(value_id, value, &json["valueType"])?;
                Type::map(key_id, key, value_id, value, json["valueContainsNull"] == false)
            }
            DataType::Primitive(narrow @ (Primitive::Byte | Primitive::Short)) => {
                self.integer_widths.insert(id, if *narrow == Primitive::Byte { 8 } else { 16 });
                T::Int.into()
            }
            DataType::Primitive(primitive) => iceberg_type(primitive, 2).unwrap_or(T::Unknown).into(),
        })
    }

    /// Files in `folder`, in Hive's partition folders unless columns are mapped.
    pub fn write_options(&self, folder: &Location) -> WriteOptions {
        let named = if self.is_mapped { Vec::new() } else { self.partitions.clone() };
        let table = folder.clone();
        let name_file = move |values: &[Option<Value>]| {
            let mut path = String::new();
            for ((name, of_type), value) in named.iter().zip(values) {
                let text = value.as_ref().and_then(|value| partition_text(of_type, value));
                let [name, text] = [name.as_str(), text.as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__")]
                    .map(|part| utf8_percent_encode(part, ESCAPED_IN_FOLDERS));
                path.push_str(&format!("{name}={text}/"));
            }
            let folders = if path.len() > MAX_FOLDERS_BYTES { "" } else { &path };
            table.join(&format!("{folders}part-{}.zstd.parquet", Uuid::new_v4()))
        };
        WriteOptions {
            name_file: Arc::new(name_file),
            physical_names: self.physical_names.clone(),
            integer_widths: self.integer_widths.clone(),
            omit_partition_columns: true,
            ..WriteOptions::new(self.fields.clone(), self.spec.clone(), folder.clone())
        }
    }

    /// For files written with [`Self::write_options`].
    pub fn describe(&self, folder: &Location, files: &[DataFile]) -> Result<Vec<NewFile>> {
        let is_stored =
            |field: &&Field| self.spec.fields.iter().all(|partition| partition.source_id != field.id);
        let stored: Vec<_> = self.fields.iter().filter(is_stored).cloned().collect();
        let stats = StatsWriter::of_fields(&stored, &self.physical_names);
        let describe = |file: &DataFile| {
            let location = Location::parse(&file.path)?;
            let path = location
                .relative_to(folder)
                .ok_or_else(|| Error::internal("A new file is not the table's"))?;
            let mut partition_values = BTreeMap::new();
            for ((name, of_type), value) in self.partitions.iter().zip(&file.partition) {
                let text = value.as_ref().map(|value| {
                    partition_text(of_type, value).ok_or_else(|| {
                        Error::invalid(format!("A Delta log can't hold {value:?} as a value of {name}"))
                    })
                });
                partition_values.insert(name.clone(), text.transpose()?);
            }
            let add = AddFile {
                path: encode_path(path),
                partition_values,
                size: file.file_size_in_bytes.unsigned_abs(),
                stats: Some(stats.write(file, file.record_count.unsigned_abs(), false)),
                ..AddFile::default()
            };
            Ok(NewFile { add, rows: file.record_count })
        };
        files.iter().map(describe).collect()
    }
}

/// New columns of a Delta table, which [`DeltaFiles`] gives back with the same types.
pub fn delta_columns(fields: &[Field]) -> Result<Vec<delta::Field>> {
    let column = |field: &Field| {
        let of_type = column_type(&field.field_type)
            .map_err(|error| error.context(format_args!("Column `{}`", field.name)))?;
        Ok(delta::Field::new(&field.name, of_type, !field.required))
    };
    fields.iter().map(column).collect()
}

fn column_type(of_type: &Type) -> Result<DataType> {
    let inner = |field: &Field| column_type(&field.field_type).map(Box::new);
    Ok(match of_type {
        Type::Struct(nested) => DataType::Struct(delta_columns(&nested.fields)?),
        Type::List(list) => DataType::Array(inner(&list.element)?),
        Type::Map(map) => DataType::Map(inner(&map.key)?, inner(&map.value)?),
        Type::Primitive(primitive) => {
            let same = delta_type(primitive).filter(|same| iceberg_type(same, 2).as_ref() == Some(primitive));
            DataType::Primitive(same.ok_or_else(|| {
                let message = format!("Delta has no type like {primitive}. Choose another, such as string");
                Error::refused("unsupported-type", message)
            })?)
        }
    })
}

fn invalid_schema(cause: String) -> Error {
    Error::refused("invalid-schema", format!("The table's schema is invalid: {cause}. Commit a valid one"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_column_needs_a_delta_type_that_reads_back_as_its_own() {
        let convert = |name: &str| delta_columns(&[Field::optional(1, "a", name.parse::<T>().unwrap())]);
        for (name, spelled) in
            [("decimal(5, 5)", "decimal(5,5)"), ("timestamp", "timestamp_ntz"), ("int", "integer")]
        {
            assert_eq!(convert(name).unwrap()[0].data_type, DataType::Primitive(spelled.to_owned().into()));
        }
        for name in
            ["decimal(2, 5)", "decimal(0, 0)", "decimal(9, 258)", "uuid", "fixed[3]", "time", "variant"]
        {
            assert_eq!(convert(name).unwrap_err().code(), Some("unsupported-type"), "{name}");
        }
    }
}
