//! The first rows of a table.

use std::collections::HashSet;

use futures::TryStreamExt;
use sandur_core::cpu::compute;
use sandur_core::error::{Result, ensure};
use sandur_core::names::Identifier;
use sandur_iceberg::types::Field;
use sandur_state::Entry;
use sandur_state::access::Call;
use sandur_table::{At, Snapshot, parse_version};
use serde::Serialize;
use utoipa::ToSchema;

use super::sample::{Sample, SampleRow};
use super::selection::Selection;
use super::{Inspector, in_time};

const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 1000;
const MAX_COLUMNS: usize = 200;

#[derive(Default)]
pub struct PreviewRequest {
    /// By default, the newest.
    pub version: Option<String>,
    /// By default, the first 200 that can be read.
    pub columns: Option<Vec<String>>,
    pub limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Preview {
    /// Null for an Iceberg table without a snapshot.
    pub version: Option<String>,
    pub columns: Vec<PreviewColumn>,
    /// The names of the version's other columns.
    pub left_out: Vec<String>,
    pub rows: Vec<SampleRow>,
    pub has_more: bool,
}

#[derive(Serialize, ToSchema)]
pub struct PreviewColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

impl Inspector {
    pub async fn preview(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        request: PreviewRequest,
    ) -> Result<Preview> {
        let entry = self.entry(call, warehouse, identifier).await?;
        in_time("Reading the first rows", self.read_first_rows(call, entry, request)).await
    }

    #[sandur_core::boxed]
    async fn read_first_rows(&self, call: &Call, entry: Entry, request: PreviewRequest) -> Result<Preview> {
        let limit = request.limit.unwrap_or(DEFAULT_ROWS);
        ensure!((1..=MAX_ROWS).contains(&limit), "`limit` is from 1 to {MAX_ROWS}");
        let (table, at) = match request.version.as_deref().map(parse_version).transpose()? {
            Some(version) => (self.catalog.table(call, entry).await?, At::Version(version)),
            None => (self.catalog.newest_of_table(call, entry).await?, At::Newest),
        };
        let snapshot = table.snapshot(at).await?;
        let fields = fields_to_show(&snapshot, request.columns)?;
        let mut batches = snapshot.first_rows(&fields).await?;
        let mut sample = Sample::new(fields.clone(), limit);
        while !sample.has_more
            && let Some(batch) = batches.try_next().await?
        {
            sample = compute(move || sample.take_from(&batch).map(|()| sample)).await?;
        }
        let shown: HashSet<_> = fields.iter().map(|field| &field.name).collect();
        let left_out = snapshot.fields.iter().filter(|field| !shown.contains(&field.name));
        let column = |field: &Field| PreviewColumn {
            name: field.name.clone(),
            type_name: field.field_type.to_string(),
        };
        Ok(Preview {
            version: snapshot.version.map(|version| version.to_string()),
            columns: fields.iter().map(column).collect(),
            left_out: left_out.map(|field| field.name.clone()).collect(),
            rows: sample.rows,
            has_more: sample.has_more,
        })
    }
}

fn fields_to_show(snapshot: &Snapshot, columns: Option<Vec<String>>) -> Result<Vec<Field>> {
    let Some(columns) = columns else {
        let readable = snapshot.fields.iter().filter(|field| !snapshot.unreadable.contains_key(&field.name));
        return Ok(readable.take(MAX_COLUMNS).cloned().collect());
    };
    ensure!(columns.len() <= MAX_COLUMNS, "`columns` can't name more than {MAX_COLUMNS} columns");
    Ok(Selection::new(snapshot, Some(&columns))?.fields)
}
