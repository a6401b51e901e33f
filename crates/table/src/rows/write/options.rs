//! What a writer is told about the files that it makes.

use std::collections::HashMap;
use std::sync::Arc;

use sandur_core::error::{Error, Result};
use sandur_core::memory::budget;
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::partition::PartitionSpec;
use sandur_iceberg::types::Field;
use sandur_iceberg::value::Value;
use sandur_storage::Location;
use uuid::Uuid;

use super::metrics::MetricsModes;

const TARGET_FILE_BYTES_PROPERTY: &str = "write.target-file-size-bytes";

/// Gives a location that was never used, for a file with these partition values.
pub type NameFile = Arc<dyn Fn(&[Option<Value>]) -> Result<Location> + Send + Sync>;

#[derive(Clone)]
pub struct WriteOptions {
    /// The columns of the batches, in order. Files carry no id for a field whose id is negative.
    pub fields: Vec<Field>,
    pub spec: PartitionSpec,
    pub name_file: NameFile,
    /// By field id, for fields whose name in files is not their own.
    pub physical_names: HashMap<i32, String>,
    /// By field id, the bits of `int` fields that are narrower, as Delta's `byte` and `short` are.
    pub integer_widths: HashMap<i32, u8>,
    /// Leaves the columns of identity partitions out of the files, as Delta does.
    pub omit_partition_columns: bool,
    pub metrics: MetricsModes,
    /// A file is closed once it has about this many bytes.
    pub target_file_bytes: usize,
    /// Roughly how much the writer may hold. With less, rows of many partitions make smaller row groups.
    pub memory_bytes: usize,
}

impl WriteOptions {
    /// Files with random names, directly in `folder`.
    pub fn new(fields: Vec<Field>, spec: PartitionSpec, folder: Location) -> Self {
        Self {
            fields,
            spec,
            name_file: Arc::new(move |_| folder.join(&format!("{}.parquet", Uuid::new_v4()))),
            physical_names: HashMap::new(),
            integer_widths: HashMap::new(),
            omit_partition_columns: false,
            metrics: MetricsModes::default(),
            target_file_bytes: 512 << 20,
            memory_bytes: (budget().parsing / 4).min(256 << 20),
        }
    }

    /// The current schema and spec of the Iceberg table in `folder`, and what its properties ask for.
    pub fn for_table(table: &TableMetadata, folder: &Location) -> Result<Self> {
        let schema = table.current_schema()?;
        let defaults = Self::new(schema.fields.clone(), table.default_spec()?.clone(), folder.join("data")?);
        let target = table.properties.get(TARGET_FILE_BYTES_PROPERTY).map(|text| {
            text.parse().ok().filter(|&bytes| bytes > 0).ok_or_else(|| {
                Error::invalid(format!(
                    "Property {TARGET_FILE_BYTES_PROPERTY} must be a positive integer: {text}"
                ))
            })
        });
        Ok(Self {
            metrics: MetricsModes::of_table(&table.properties, schema)?,
            target_file_bytes: target.transpose()?.unwrap_or(defaults.target_file_bytes),
            ..defaults
        })
    }
}
