//! Which columns and rows of a version a request is about, and reading them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use itertools::Itertools;
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::{Error, Result, ensure};
use sandur_iceberg::types::{Field, PrimitiveType};
use sandur_iceberg::value::Value;
use sandur_table::rows::{Batches, Rows, value_at};
use sandur_table::{File, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::digest::sha256;

const FILES_AHEAD: usize = 4;
const BATCHES_AHEAD: usize = 2;

/// The rows whose value in one column lies between two bounds, both included. Null lies in no range.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ColumnRange {
    pub column: String,
    pub min: Option<Json>,
    pub max: Option<Json>,
}

struct Bounds {
    column: usize,
    min: Option<Value>,
    max: Option<Value>,
}

pub struct Selection {
    pub fields: Vec<Field>,
    /// Positions in `fields`.
    pub key: Vec<usize>,
    bounds: Option<Bounds>,
}

impl Selection {
    /// Without `columns`, all of them: one that can't be read is a refusal, and is never passed over.
    pub fn new(snapshot: &Snapshot, columns: Option<&[String]>) -> Result<Self> {
        let mut all = Self { fields: snapshot.fields.clone(), key: Vec::new(), bounds: None };
        if let Some(columns) = columns {
            all.fields = all.positions(columns)?.into_iter().map(|at| all.fields[at].clone()).collect();
        }
        if let Some((name, of_type)) =
            all.fields.iter().find_map(|field| snapshot.unreadable.get_key_value(&field.name))
        {
            let message = format!(
                "The column `{name}` holds the type {of_type}, which can't be read. Name the others in `columns`"
            );
            return Err(Error::refused("unsupported-type", message));
        }
        Ok(all)
    }

    pub fn with_key(self, key: &[String]) -> Result<Self> {
        Ok(Self { key: self.positions(key).map_err(|error| error.context("`key`"))?, ..self })
    }

    pub fn within(self, range: Option<&ColumnRange>) -> Result<Self> {
        let Some(ColumnRange { column, min, max }) = range else { return Ok(self) };
        let column = self.position(column).map_err(|error| error.context("`range`"))?;
        let of_type = ordered_type(&self.fields[column])?;
        let bound =
            |json: &Option<Json>| json.as_ref().map(|json| Value::from_json(of_type, json)).transpose();
        let min = bound(min)?;
        let max = bound(max)?;
        ensure!(min.is_some() || max.is_some(), "A `range` needs `min`, `max` or both");
        ensure!(max.is_none() || min <= max, "The `min` of the `range` is above its `max`");
        Ok(Self { bounds: Some(Bounds { column, min, max }), ..self })
    }

    pub fn names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.name.clone()).collect()
    }

    pub fn has_every_row(&self) -> bool {
        self.bounds.is_none()
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.fields.iter().position(|field| field.name == name).ok_or_else(|| {
            Error::invalid(format!(
                "There is no column `{name:.200}` among {:.2000}",
                self.names().join(", ")
            ))
        })
    }

    fn positions(&self, names: &[String]) -> Result<Vec<usize>> {
        if let Some(name) = names.iter().duplicates().next() {
            return Err(Error::invalid(format!("The column `{name:.200}` is named twice")));
        }
        let known: HashMap<_, _> = self.fields.iter().map(|field| &field.name).zip(0..).collect();
        names.iter().map(|name| known.get(name).map_or_else(|| self.position(name), |&at| Ok(at))).collect()
    }

    fn filter(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(Bounds { column, min, max }) = &self.bounds else { return Ok(batch) };
        let is_inside = |value: Value| {
            min.as_ref().is_none_or(|min| value >= *min) && max.as_ref().is_none_or(|max| value <= *max)
        };
        keep(
            &batch,
            (0..batch.num_rows()).map(|row| value_at(batch.column(*column), row).is_some_and(is_inside)),
        )
    }
}

pub fn keep(batch: &RecordBatch, wanted: impl Iterator<Item = bool>) -> Result<RecordBatch> {
    filter_record_batch(batch, &BooleanArray::from(wanted.collect_vec())).map_err(Error::internal)
}

pub fn ordered_type(field: &Field) -> Result<&PrimitiveType> {
    use PrimitiveType::*;
    let has_order =
        |of_type: &&PrimitiveType| !matches!(of_type, Variant | Geometry { .. } | Geography { .. });
    field.field_type.as_primitive().filter(has_order).ok_or_else(|| {
        Error::invalid(format!(
            "The column `{}` has the type {}, which has no order",
            field.name, field.field_type
        ))
    })
}

/// The live rows of a file, less those that are live under other deletes too.
#[derive(Clone)]
struct Slice {
    file: File,
    less: Option<File>,
}

impl Slice {
    async fn read(self, selection: Arc<Selection>) -> Result<Batches> {
        let deleted = self.file.deleted().await?;
        let rows = match &self.less {
            None => Rows::Except(deleted),
            Some(other) => match other.deleted().await? - deleted {
                positions if positions.is_empty() => return Ok(stream::empty().boxed()),
                positions => Rows::Only(positions),
            },
        };
        self.file.read(&selection.fields, rows).await
    }
}

/// Rows that can be read any number of times.
#[derive(Clone)]
pub struct RowSet {
    slices: Arc<[Slice]>,
    pub selection: Arc<Selection>,
}

impl RowSet {
    pub fn of(files: impl IntoIterator<Item = File>, selection: &Arc<Selection>) -> Self {
        let slices = files.into_iter().map(|file| Slice { file, less: None }).collect();
        Self { slices, selection: selection.clone() }
    }

    /// The rows that are stored only before, and only after. A row that moved to another file is in both.
    pub fn between(before: Vec<File>, after: Vec<File>, selection: &Arc<Selection>) -> [Self; 2] {
        // A file that a table lists twice counts twice.
        let mut earlier = HashMap::<_, Vec<File>>::new();
        for file in before {
            earlier.entry(sha256(file.data_key().as_bytes())).or_default().push(file);
        }
        let mut old = Vec::new();
        let mut new = Vec::new();
        for file in after {
            match earlier.get_mut(&sha256(file.data_key().as_bytes())).and_then(Vec::pop) {
                Some(same) if same.deletes_key() == file.deletes_key() => {}
                Some(same) => {
                    old.push(Slice { file: same.clone(), less: Some(file.clone()) });
                    new.push(Slice { file, less: Some(same) });
                }
                None => new.push(Slice { file, less: None }),
            }
        }
        old.extend(earlier.into_values().flatten().map(|file| Slice { file, less: None }));
        [old, new].map(|mut slices| {
            // Writers name files so that a rewrite tends to keep this order, which lets rows cancel early.
            slices.sort_by_cached_key(|slice| slice.file.data_key());
            Self { slices: slices.into(), selection: selection.clone() }
        })
    }

    /// What `work` makes of each batch, off the async threads. No batch is empty.
    pub fn map<T: Send + 'static>(
        &self,
        work: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let slices = self.slices.clone();
        let selection = self.selection.clone();
        let work = Arc::new(work);
        let opened =
            stream::iter(0..slices.len()).map(move |at| spawned(slices[at].clone().read(selection.clone())));
        let selection = self.selection.clone();
        let start = move |batch: RecordBatch| {
            let selection = selection.clone();
            let work = work.clone();
            spawned(compute(move || {
                Some(selection.filter(batch)?).filter(|batch| batch.num_rows() > 0).map(&*work).transpose()
            }))
        };
        let batches = opened.buffered(FILES_AHEAD).boxed().try_flatten().boxed();
        batches.map_ok(start).try_buffered(BATCHES_AHEAD).try_filter_map(future::ok).boxed()
    }

    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.map(|_| Ok(())).try_next().await?.is_none())
    }
}
