//! Says what posting a body would store, or why it would be refused. Nothing is written.

use std::sync::Arc;

use bytes::Bytes;
use sandur_catalog::shortcuts::Format;
use sandur_catalog::{EntryType, TableDefinition};
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_iceberg::create::NewTable;
use sandur_iceberg::types::Field;
use sandur_state::Entry;
use sandur_state::access::Level;
use sandur_storage::Location;
use sandur_table::Column;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::columns::ConvertedRows;
use super::convert::{ParseFailure, Report};
use super::create::{define_table, folder_for_new_table};
use super::request::{Request, Target, before, off_thread};
use super::service::{RowService, read_request};
use super::shape::Shape;
use super::table::Plan;
use crate::inspect::{Sample, SampleRow, TableColumn};

const SAMPLE_ROWS: usize = 20;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct RowsCheck {
    pub creates_table: bool,
    pub format: Format,
    /// Those that the table would have afterwards.
    pub columns: Vec<TableColumn>,
    /// The names of those that an existing table would gain.
    pub new_columns: Vec<String>,
    pub row_count: usize,
    /// The first 20 as they would be stored, with a value for each column whose `depth` is 0.
    pub rows: Vec<SampleRow>,
    /// This and the rest are as in the answer to a post.
    pub parse_failures: u64,
    pub parse_failure_examples: Vec<ParseFailure>,
    pub rounded_values: u64,
    pub ignored_fields: Vec<String>,
}

impl RowsCheck {
    fn new(shape: &Shape, converted: ConvertedRows, creates_table: bool) -> Result<Self> {
        let ConvertedRows { added, batches, report } = converted;
        let fields: Vec<Field> = [&shape.fields[..], &added].concat();
        let columns = Column::list(&fields).into_iter().map(TableColumn::from).collect();
        let mut sample = Sample::new(fields, SAMPLE_ROWS);
        for batch in &batches {
            sample.take_from(batch)?;
        }
        Ok(Self {
            creates_table,
            format: if shape.is_delta { Format::Delta } else { Format::Iceberg },
            columns,
            new_columns: added.into_iter().map(|field| field.name).collect(),
            row_count: batches.iter().map(|batch| batch.num_rows()).sum(),
            rows: sample.rows,
            parse_failures: report.failures.values().sum(),
            parse_failure_examples: report.examples,
            rounded_values: report.rounded,
            ignored_fields: report.ignored_fields.into_iter().collect(),
        })
    }

    /// For a request that would change nothing.
    fn without_rows(shape: &Shape) -> Result<Self> {
        let nothing = ConvertedRows { added: Vec::new(), batches: Vec::new(), report: Report::default() };
        Self::new(shape, nothing, false)
    }
}

impl RowService {
    /// Takes the grants that [`Self::post`] does.
    pub async fn check(&self, target: Target, sent: Bytes) -> Result<RowsCheck> {
        let target = Arc::new(target);
        let attempt = |bytes: usize| self.check_within(bytes, target.clone(), sent.clone());
        self.in_attempts(&target, sent.len(), attempt).await
    }

    async fn check_within(&self, bytes: usize, target: Arc<Target>, sent: Bytes) -> Result<RowsCheck> {
        match self.find(&target).await? {
            Some(entry) => self.check_append(entry, bytes, target, sent).await,
            None => self.check_creation(bytes, target, sent).await,
        }
    }

    #[sandur_core::boxed]
    async fn check_append(
        &self,
        entry: Entry,
        bytes: usize,
        target: Arc<Target>,
        sent: Bytes,
    ) -> Result<RowsCheck> {
        let write_target = self.write_target(&entry, &target);
        // Not the queue's, which posts would have to wait for.
        let mut table = self.append_table(&entry);
        let shape = before(target.deadline, table.refresh(&write_target)).await?;
        let Some(request) = read_request(bytes, &target, sent, true).await? else {
            return RowsCheck::without_rows(&shape);
        };
        let (check, added) = off_thread(move || check_for_table(&request, &shape)).await?;
        let plan = Plan {
            target: write_target,
            actor: String::new(),
            mode: target.options.mode,
            added,
            claims: Vec::new(),
            deadline: target.deadline,
            id: Uuid::new_v4(),
        };
        table.write_options(&plan)?;
        Ok(check)
    }

    #[sandur_core::boxed]
    async fn check_creation(&self, bytes: usize, target: Arc<Target>, sent: Bytes) -> Result<RowsCheck> {
        // Looking at a folder for a new table starts any purge that waits for it.
        ensure!(
            target.options.location.is_none(),
            "A check takes no `location` for a new table. Leave it out, or first link the table that is there"
        );
        let destination = before(target.deadline, folder_for_new_table(&self.catalog, &target)).await?;
        let folder = destination.location().clone();
        let Target { call, warehouse, identifier, .. } = &*target;
        if self
            .catalog
            .namespaces
            .entry(call, warehouse, identifier, EntryType::View, Level::Read)
            .await
            .is_ok()
        {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("{identifier} is the name of a view")));
        }
        let Some(request) = read_request(bytes, &target, sent, false).await? else {
            let is_delta = target.options.format == Some(Format::Delta);
            return RowsCheck::without_rows(&Shape { is_delta, ..Shape::default() });
        };
        off_thread(move || check_for_new_table(&request, &folder)).await
    }
}

/// Also gives the columns that the table would gain.
fn check_for_table(request: &Request, shape: &Shape) -> Result<(RowsCheck, Vec<Field>)> {
    let converted = shape.prepare(&request.body.rows, &request.target.options, request.budget)?;
    let added = converted.added.clone();
    Ok((RowsCheck::new(shape, converted, false)?, added))
}

fn check_for_new_table(request: &Request, folder: &Location) -> Result<RowsCheck> {
    let (definition, shape, converted) = define_table(request)?;
    if let TableDefinition::Managed(table) | TableDefinition::IcebergFolder(table) = definition {
        NewTable { location: folder.to_string(), ..table }.into_metadata(Uuid::new_v4(), now_ms())?;
    }
    RowsCheck::new(&shape, converted, true)
}
