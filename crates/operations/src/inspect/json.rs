//! Rows as JSON: Iceberg's single-value form, but with a struct's members under their names.

use arrow::array::{Array, ArrayRef, AsArray};
use sandur_core::error::Result;
use sandur_iceberg::types::{Field, PrimitiveType, Type};
use sandur_table::rows::value_at;
use serde_json::{Map, Value as Json, json};

use super::digest::span;

pub fn row_json(fields: &[Field], columns: &[ArrayRef], row: usize) -> Result<Map<String, Json>> {
    let member = |(field, column): (&Field, &ArrayRef)| {
        let value = value_json(&field.field_type, column, row);
        Ok((
            field.name.clone(),
            value.map_err(|error| error.context(format_args!("Column `{}`", field.name)))?,
        ))
    };
    fields.iter().zip(columns).map(member).collect()
}

pub fn value_json(of_type: &Type, array: &ArrayRef, row: usize) -> Result<Json> {
    let all = |part: &Field, values: &ArrayRef, offsets: &[i32]| -> Result<Json> {
        span(offsets, row).map(|at| value_json(&part.field_type, values, at)).collect()
    };
    let primitive =
        |of_type: &PrimitiveType| value_at(array, row).map_or(Ok(Json::Null), |value| value.to_json(of_type));
    match of_type {
        _ if array.is_null(row) => Ok(Json::Null),
        Type::Struct(nested) => row_json(&nested.fields, array.as_struct().columns(), row).map(Json::Object),
        Type::List(list) => {
            all(&list.element, array.as_list::<i32>().values(), array.as_list::<i32>().offsets())
        }
        Type::Map(parts) => {
            let map = array.as_map();
            let keys = all(&parts.key, map.keys(), map.offsets())?;
            let values = all(&parts.value, map.values(), map.offsets())?;
            Ok(json!({"keys": keys, "values": values}))
        }
        Type::Primitive(PrimitiveType::Variant) => {
            let parts = ["metadata", "value"].map(|name| Field::required(0, name, PrimitiveType::Binary));
            row_json(&parts, array.as_struct().columns(), row).map(Json::Object)
        }
        Type::Primitive(PrimitiveType::Geometry { .. } | PrimitiveType::Geography { .. }) => {
            primitive(&PrimitiveType::Binary)
        }
        Type::Primitive(other) => primitive(other),
    }
}
