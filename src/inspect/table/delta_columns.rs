//! Every column of a Delta table as a field for the row reader, including those that a translation leaves out.

use std::collections::HashMap;

use crate::delta::{self, ColumnMapping, DataType, Metadata, Primitive, Protocol};
use crate::error::{Error, Result};
use crate::iceberg::name_mapping::{MappedField, NameMapping};
use crate::iceberg::types::{Field, PrimitiveType, Type};
use crate::translate::to_iceberg::iceberg_type;

pub(super) struct Columns {
    declared: Vec<delta::Field>,
    pub mapping: ColumnMapping,
}

/// The columns as the row reader takes them.
#[derive(Default)]
pub(super) struct Converted {
    pub fields: Vec<Field>,
    pub names: NameMapping,
    pub unreadable: HashMap<String, String>,
    /// The id, name and type of each column that could be a partition column, by its physical name.
    pub primitives: HashMap<String, (i32, String, Primitive)>,
    last_invented_id: i32,
}

impl Columns {
    pub fn of(metadata: &Metadata, protocol: &Protocol) -> Result<Self> {
        metadata.schema(protocol).map(|(declared, mapping)| Self { declared, mapping })
    }

    /// In lower case, since Delta matches names in any case.
    fn physical_name(&self, field: &delta::Field) -> String {
        field
            .physical_name()
            .filter(|_| self.mapping != ColumnMapping::None)
            .unwrap_or(&field.name)
            .to_lowercase()
    }

    pub fn physical_names(&self, names: &[String]) -> Result<Vec<String>> {
        let physical = |name: &String| {
            let field = self.declared.iter().find(|field| field.name.to_lowercase() == name.to_lowercase());
            field.map(|field| self.physical_name(field)).ok_or_else(|| {
                let message =
                    format!("The table's schema lacks its partition column `{name}`. Commit a valid one");
                Error::refused("invalid-schema", message)
            })
        };
        names.iter().map(physical).collect()
    }

    pub fn convert(&self) -> Result<Converted> {
        let mut converted = Converted::default();
        for declared in &self.declared {
            let (field, mapped) = self.field(declared, &declared.name, &mut converted)?;
            if let DataType::Primitive(kind) = &declared.data_type {
                let column = (field.id, field.name.clone(), kind.clone());
                converted.primitives.insert(self.physical_name(declared), column);
            }
            converted.fields.push(field);
            converted.names.0.push(mapped);
        }
        Ok(converted)
    }

    fn field(&self, field: &delta::Field, column: &str, all: &mut Converted) -> Result<(Field, MappedField)> {
        if self.mapping != ColumnMapping::None
            && (field.mapping_id().is_none() || field.physical_name().is_none())
        {
            let message = format!(
                "`{}` lacks its column mapping id or physical name. Commit a valid schema",
                field.name
            );
            return Err(Error::refused("invalid-schema", message));
        }
        let (mut converted, mut mapped) = self.part(&field.name, &field.data_type, column, all)?;
        converted.id =
            field.mapping_id().filter(|_| self.mapping == ColumnMapping::Id).unwrap_or(converted.id);
        (mapped.field_id, mapped.names) = (Some(converted.id), vec![self.physical_name(field)]);
        Ok((converted, mapped))
    }

    /// `column` is the top-level column that this is part of.
    fn part(
        &self,
        name: &str,
        of_type: &DataType,
        column: &str,
        all: &mut Converted,
    ) -> Result<(Field, MappedField)> {
        let (of_type, inner) = match of_type {
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|field| self.field(field, column, all));
                let (fields, mapped) = fields.collect::<Result<(Vec<_>, Vec<_>)>>()?;
                (Type::struct_of(fields), mapped)
            }
            DataType::Array(element) => {
                let (element, mapped) = self.part("element", element, column, all)?;
                (Type::list(element.id, element.field_type, false), vec![mapped])
            }
            DataType::Map(key, value) => {
                let (key, value) =
                    (self.part("key", key, column, all)?, self.part("value", value, column, all)?);
                (
                    Type::map(key.0.id, key.0.field_type, value.0.id, value.0.field_type, false),
                    vec![key.1, value.1],
                )
            }
            DataType::Primitive(primitive) => {
                let known = readable_type(primitive);
                if known.is_none() {
                    all.unreadable.insert(column.to_owned(), primitive.to_string());
                }
                (known.unwrap_or(PrimitiveType::Unknown).into(), Vec::new())
            }
        };
        all.last_invented_id = all.last_invented_id.saturating_sub(1);
        let id = all.last_invented_id;
        let mapped =
            MappedField { field_id: Some(id), names: vec![name.to_owned()], fields: NameMapping(inner) };
        Ok((Field::optional(id, name, of_type), mapped))
    }

    /// The physical names of the columns that can't show their values under `earlier`, the schema just before.
    pub fn redefined_since(&self, earlier: &Self) -> Vec<String> {
        let redefined = self
            .declared
            .iter()
            .filter(|field| !self.continues(field, &self.declared, earlier, &earlier.declared));
        redefined.map(|field| self.physical_name(field)).collect()
    }

    /// Takes in the fields that only `earlier` has. Without column mapping, a later field of the same name
    /// would be read from their files.
    pub fn remember_removed(&mut self, earlier: Self) {
        if (self.mapping, earlier.mapping) == (ColumnMapping::None, ColumnMapping::None) {
            merge_fields(&mut self.declared, earlier.declared);
        }
    }

    fn continues(
        &self,
        field: &delta::Field,
        siblings: &[delta::Field],
        earlier: &Self,
        old: &[delta::Field],
    ) -> bool {
        let physical = self.physical_name(field);
        if let Some(same) = old.iter().find(|old| earlier.physical_name(old) == physical) {
            return self.holds(&field.data_type, earlier, &same.data_type);
        }
        // A new column is null in older files, unless it merely took the place of one with its name.
        let is_kept = |old: &delta::Field| {
            siblings.iter().any(|new| self.physical_name(new) == earlier.physical_name(old))
        };
        old.iter().all(|old| old.name != field.name || is_kept(old))
    }

    fn holds(&self, new: &DataType, earlier: &Self, old: &DataType) -> bool {
        match (old, new) {
            (DataType::Struct(old), DataType::Struct(new)) => {
                new.iter().all(|field| self.continues(field, new, earlier, old))
            }
            (DataType::Array(old), DataType::Array(new)) => self.holds(new, earlier, old),
            (DataType::Map(old_key, old_value), DataType::Map(key, value)) => {
                self.holds(key, earlier, old_key) && self.holds(value, earlier, old_value)
            }
            (DataType::Primitive(old), _) if readable_type(old) == Some(PrimitiveType::Unknown) => true,
            (DataType::Primitive(old), DataType::Primitive(new)) => widens(old, new),
            _ => false,
        }
    }
}

fn merge_fields(fields: &mut Vec<delta::Field>, earlier: Vec<delta::Field>) {
    let places: HashMap<_, _> = fields.iter().map(|field| field.name.to_lowercase()).zip(0_usize..).collect();
    for old in earlier {
        match places.get(&old.name.to_lowercase()) {
            Some(&at) => merge_types(&mut fields[at].data_type, old.data_type),
            None => fields.push(old),
        }
    }
}

fn merge_types(of_type: &mut DataType, earlier: DataType) {
    match (of_type, earlier) {
        (DataType::Struct(fields), DataType::Struct(old)) => merge_fields(fields, old),
        (DataType::Array(element), DataType::Array(old)) => merge_types(element, *old),
        (DataType::Map(key, value), DataType::Map(old_key, old_value)) => {
            merge_types(key, *old_key);
            merge_types(value, *old_value);
        }
        _ => {}
    }
}

fn readable_type(primitive: &Primitive) -> Option<PrimitiveType> {
    match primitive {
        Primitive::Other(name) if name == "void" => Some(PrimitiveType::Unknown),
        Primitive::Other(name) if name.starts_with("geometry") || name.starts_with("geography") => {
            Some(PrimitiveType::Binary)
        }
        known => iceberg_type(known, 3),
    }
}

fn widens(old: &Primitive, new: &Primitive) -> bool {
    use Primitive::*;
    match (old, new) {
        (Byte | Short | Integer, Byte | Short | Integer | Long | Double)
        | (Float, Double)
        | (Date, TimestampNtz) => true,
        (Byte, Decimal { precision, scale }) => precision - scale >= 3,
        (Short, Decimal { precision, scale }) => precision - scale >= 5,
        (Integer, Decimal { precision, scale }) => precision - scale >= 10,
        (Long, Decimal { precision, scale }) => precision - scale >= 19,
        (Decimal { precision, scale }, Decimal { precision: wider, scale: finer }) => {
            scale <= finer && precision - scale <= wider - finer
        }
        _ => old == new,
    }
}
