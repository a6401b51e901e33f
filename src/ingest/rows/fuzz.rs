//! A fuzz target: a line with a request's options and its table, and then its body.

use bytes::Bytes;
use chrono_tz::Tz;
use serde::Deserialize;
use uuid::Uuid;

use super::body::Body;
use super::budget::Budget;
use super::columns::{Shape, new_spec};
use super::delta::shape_of;
use super::{OnBadValue, Options, parse_columns, parse_partitioning};
use crate::delta::table::Definition;
use crate::error::Result;
use crate::fuzz::{json_or_default, lines};
use crate::iceberg::create::NewTable;
use crate::iceberg::schema::Schema;
use crate::iceberg::types::Field;
use crate::translate::delta_files::delta_columns;

const BUDGET_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Setting {
    columns: Option<String>,
    partition_by: Option<String>,
    add_columns: bool,
    on_bad_value: OnBadValue,
    is_delta: bool,
    /// The table's columns. Without any, the rows make a table.
    fields: Vec<Field>,
}

pub fn run(input: &[u8]) -> Result<()> {
    let [setting, body] = lines(input);
    let setting: Setting = json_or_default(setting)?;
    let options = Options {
        columns: setting.columns.as_deref().map(parse_columns).transpose()?,
        partition_by: setting.partition_by.as_deref().map(parse_partitioning).transpose()?,
        add_columns: setting.add_columns,
        on_bad_value: setting.on_bad_value,
        time_zone: Tz::Pacific__Apia,
        ..Options::default()
    };
    let budget = Budget::new(BUDGET_BYTES);
    let rows = Body::read(Bytes::copy_from_slice(body), budget)?.rows;
    let mut fields = setting.fields;
    if fields.is_empty() {
        fields = Shape::default().new_columns(&rows, &options, budget)?;
    }
    let spec = new_spec(&fields, options.partition_by.as_deref().unwrap_or_default())?;
    let shape = if setting.is_delta {
        let partitions = spec.fields.into_iter().map(|field| field.name).collect();
        shape_of(&Definition::new(delta_columns(&fields)?, partitions, Default::default(), 0)?)?.0
    } else {
        let table = NewTable {
            schema: Schema::new(0, fields),
            partition_spec: Some(spec),
            sort_order: None,
            location: "/table".to_owned(),
            properties: [("format-version".to_owned(), "3".to_owned())].into(),
        };
        let table = table.into_metadata(Uuid::nil(), 0)?;
        let (fields, spec) = (table.current_schema()?.fields.clone(), table.default_spec()?.clone());
        Shape { fields, spec, last_id: table.last_column_id, ..Shape::default() }
    };
    let batches = shape.prepare(&rows, &options, budget)?.batches;
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), rows.count());
    for column in batches.iter().flat_map(|batch| batch.columns()) {
        assert_eq!(column.to_data().validate_full().err().map(|error| error.to_string()), None);
    }
    Ok(())
}
