//! How a table is defined, in the same terms for both formats.

use std::collections::BTreeMap;

use sandur_delta::DataType;
use sandur_iceberg::types::{Field, Type};

use crate::delta::iceberg_type;

/// A table's newest definition.
pub struct Outline {
    /// When the newest version was committed.
    pub time_ms: Option<i64>,
    /// Of an Iceberg table.
    pub format_version: Option<u8>,
    pub columns: Vec<Column>,
    /// Each such as `site`, `day(ts)` or `bucket(16,id)`.
    pub partitioning: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

/// A column, or a field inside one. In a list, each is followed by those that it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// 0 for a column of the table itself.
    pub depth: usize,
    /// `struct`, `list`, `map`, or Iceberg's name of a primitive type. One that Iceberg lacks has Delta's name.
    pub type_name: String,
    pub required: bool,
    pub doc: Option<String>,
}

impl Column {
    pub fn list(fields: &[Field]) -> Vec<Self> {
        let mut columns = Vec::new();
        for field in fields {
            push_field(&mut columns, field, 0);
        }
        columns
    }

    pub(crate) fn list_delta(fields: &[sandur_delta::Field]) -> Vec<Self> {
        let mut columns = Vec::new();
        for field in fields {
            push_delta_field(&mut columns, field, 0);
        }
        columns
    }

    fn new(name: &str, depth: usize, required: bool, doc: Option<&str>) -> Self {
        Self { name: name.to_owned(), depth, type_name: String::new(), required, doc: doc.map(str::to_owned) }
    }
}

fn push_field(columns: &mut Vec<Column>, field: &Field, depth: usize) {
    let type_name = match &field.field_type {
        Type::Primitive(primitive) => primitive.to_string(),
        Type::Struct(_) => "struct".to_owned(),
        Type::List(_) => "list".to_owned(),
        Type::Map(_) => "map".to_owned(),
    };
    columns
        .push(Column { type_name, ..Column::new(&field.name, depth, field.required, field.doc.as_deref()) });
    for child in field.field_type.children() {
        push_field(columns, child, depth + 1);
    }
}

fn push_delta_field(columns: &mut Vec<Column>, field: &sandur_delta::Field, depth: usize) {
    push_delta(columns, Column::new(&field.name, depth, !field.nullable, field.comment()), &field.data_type);
}

fn push_delta(columns: &mut Vec<Column>, column: Column, of_type: &DataType) {
    let inside = column.depth + 1;
    let type_name = match of_type {
        DataType::Primitive(primitive) => match iceberg_type(primitive, 3) {
            Some(same) => same.to_string(),
            None => primitive.to_string(),
        },
        DataType::Struct(_) => "struct".to_owned(),
        DataType::Array(_) => "list".to_owned(),
        DataType::Map(..) => "map".to_owned(),
    };
    columns.push(Column { type_name, ..column });
    match of_type {
        DataType::Primitive(_) => {}
        DataType::Struct(fields) => {
            for field in fields {
                push_delta_field(columns, field, inside);
            }
        }
        DataType::Array(element) => push_delta(columns, Column::new("element", inside, false, None), element),
        DataType::Map(key, value) => {
            push_delta(columns, Column::new("key", inside, true, None), key);
            push_delta(columns, Column::new("value", inside, false, None), value);
        }
    }
}
