//! The columns of a table or a view, in the types of its own format. The fields of a struct have rows of their own.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_catalog::PageRequest;
use sandur_core::error::Result;
use sandur_delta::DataType;
use sandur_iceberg::types::{Field, Type};

use crate::console::address::Url;
use crate::console::parts::Pager;

const COLUMNS_PER_PAGE: u64 = 1000;

#[derive(Template)]
#[template(path = "parts/columns.html")]
pub(super) struct Columns {
    columns: Vec<Column>,
    pager: Pager,
}

impl HtmlSafe for Columns {}

struct Column {
    /// Such as `address.`, for a field inside a column.
    path: String,
    name: String,
    data_type: String,
    is_required: bool,
    comment: String,
}

impl Columns {
    pub fn of_iceberg(fields: &[Field], here: &Url) -> Result<Self> {
        let mut columns = Vec::new();
        add_iceberg_fields(&mut columns, "", fields);
        Self::page_of(columns, here)
    }

    pub fn of_delta(fields: &[sandur_delta::Field], here: &Url) -> Result<Self> {
        let mut columns = Vec::new();
        add_delta_fields(&mut columns, "", fields);
        Self::page_of(columns, here)
    }

    fn page_of(columns: Vec<Column>, here: &Url) -> Result<Self> {
        let pager = Pager::new(here, "after");
        let request = PageRequest::always_paged(pager.token().as_deref(), Some(COLUMNS_PER_PAGE))?;
        let page = request.of(columns.into_iter().enumerate(), |(position, _)| format!("{position:010}"));
        let page = page.map(|(_, column)| column);
        Ok(Self { columns: page.items, pager: pager.with_next(page.next_token) })
    }
}

fn add_iceberg_fields(columns: &mut Vec<Column>, path: &str, fields: &[Field]) {
    for field in fields {
        let mut inner = Vec::new();
        let data_type = iceberg_type(&mut inner, &format!("{path}{}.", field.name), &field.field_type);
        let comment = field.doc.clone().unwrap_or_default();
        let name = field.name.clone();
        columns.push(Column { path: path.to_owned(), name, data_type, is_required: field.required, comment });
        columns.append(&mut inner);
    }
}

/// The type's name. The fields of any struct in it are added to `inner`.
fn iceberg_type(inner: &mut Vec<Column>, path: &str, of: &Type) -> String {
    let mut part = |field: &Field| iceberg_type(inner, &format!("{path}{}.", field.name), &field.field_type);
    match of {
        Type::Primitive(primitive) => primitive.to_string(),
        Type::List(list) => format!("list<{}>", part(&list.element)),
        Type::Map(map) => format!("map<{}, {}>", part(&map.key), part(&map.value)),
        Type::Struct(nested) => {
            add_iceberg_fields(inner, path, &nested.fields);
            "struct".to_owned()
        }
    }
}

fn add_delta_fields(columns: &mut Vec<Column>, path: &str, fields: &[sandur_delta::Field]) {
    for field in fields {
        let mut inner = Vec::new();
        let data_type = delta_type(&mut inner, &format!("{path}{}.", field.name), &field.data_type);
        let comment = field.comment().unwrap_or_default().to_owned();
        let name = field.name.clone();
        columns.push(Column {
            path: path.to_owned(),
            name,
            data_type,
            is_required: !field.nullable,
            comment,
        });
        columns.append(&mut inner);
    }
}

/// As [`iceberg_type`].
fn delta_type(inner: &mut Vec<Column>, path: &str, of: &DataType) -> String {
    let mut part = |name: &str, of: &DataType| delta_type(inner, &format!("{path}{name}."), of);
    match of {
        DataType::Primitive(primitive) => primitive.to_string(),
        DataType::Array(element) => format!("array<{}>", part("element", element)),
        DataType::Map(key, value) => format!("map<{}, {}>", part("key", key), part("value", value)),
        DataType::Struct(fields) => {
            add_delta_fields(inner, path, fields);
            "struct".to_owned()
        }
    }
}
