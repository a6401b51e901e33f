//! Lands rows in a Delta table. Each claim is a `txn` action in the commit that has its rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout_at;

use super::Mode;
use super::claim::{Claim, Earlier, KEY_LIFETIME_DAYS, KEY_LIFETIME_MS};
use super::columns::Shape;
use super::lane::{Commit, Plan, Table, before, timed_out};
use crate::access::Call;
use crate::catalog::Catalog;
use crate::clock::now_ms;
use crate::delta::table::{Change, Definition, Head, TRANSACTION_RETENTION};
use crate::delta::write::{CommitInfo, Transaction};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::manifest::DataFile;
use crate::iceberg::types::{Field, PrimitiveType};
use crate::rows::WriteOptions;
use crate::state::Entry;
use crate::storage::Store;
use crate::translate::delta_files::{DeltaFiles, delta_columns};

const MAX_PAUSE_MS: u64 = 200;
/// Readers of the change data feed add these to a table's own.
const FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

pub(super) struct DeltaTable {
    catalog: Catalog,
    warehouse: String,
    entry: Entry,
    open: Option<Open>,
}

struct Open {
    store: Store,
    head: Head,
    layout: Layout,
}

/// What follows from one definition.
struct Layout {
    definition: Arc<Definition>,
    files: Arc<DeltaFiles>,
    shape: Arc<Shape>,
}

/// How rows are converted for a table, unless it takes none.
pub(super) fn shape_of(definition: &Definition) -> Result<(Shape, DeltaFiles)> {
    definition.check_writable()?;
    definition.check_takes_new_rows()?;
    let files = DeltaFiles::of(definition)?;
    let shape = Shape {
        fields: files.fields.clone(),
        spec: files.spec.clone(),
        // Those of new fields only have to differ from the table's: the definition gives the real ones.
        last_id: i32::MAX / 2,
        is_delta: true,
        integer_widths: files.integer_widths.clone(),
        text_lengths: text_lengths(definition, &files.fields)?,
        with_sql_defaults: files.with_defaults.clone(),
    };
    Ok((shape, files))
}

/// The schema says `string` for `varchar(5)`. Spark notes a column's whole type, such as `array<char(2)>`, beside it.
fn text_lengths(definition: &Definition, columns: &[Field]) -> Result<HashMap<i32, usize>> {
    fn string_ids(field: &Field) -> Vec<i32> {
        match field.field_type.as_primitive() {
            Some(PrimitiveType::String) => vec![field.id],
            _ => field.field_type.children().into_iter().flat_map(string_ids).collect(),
        }
    }
    let length_of = |part: &str| match part.rsplit(':').next()?.trim() {
        "string" => Some(None),
        other => {
            other.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?.parse().ok().map(Some)
        }
    };
    let (schema, mut found) = (definition.schema_json()?, HashMap::new());
    for (position, column) in columns.iter().enumerate() {
        let Some(declared) = schema["fields"][position]["metadata"]["__CHAR_VARCHAR_TYPE_STRING"].as_str()
        else {
            continue;
        };
        let lengths: Vec<Option<usize>> = declared.split(['<', '>', ',']).filter_map(length_of).collect();
        let ids = string_ids(column);
        if ids.len() == lengths.len() {
            found.extend(ids.into_iter().zip(lengths).filter_map(|(id, length)| Some((id, length?))));
        }
    }
    Ok(found)
}

/// The start of a claim's `appId`. A key's goes on with the fingerprint of its rows.
fn application(claim: &Claim) -> String {
    match claim {
        Claim::Key { id, .. } => format!("sandur-key-{id}-"),
        Claim::Stream { id, .. } => format!("sandur-producer-{id}"),
    }
}

impl DeltaTable {
    pub fn new(catalog: Catalog, warehouse: String, entry: Entry) -> Self {
        Self { catalog, warehouse, entry, open: None }
    }

    fn open(&self) -> Result<&Open> {
        self.open.as_ref().ok_or_else(not_open)
    }
}

fn not_open() -> Error {
    Error::internal("The table's log has not been read")
}

impl Layout {
    /// The new definition, if the plan adds columns, and the layout of its files.
    fn after(&self, plan: &Plan) -> Result<(Option<Definition>, Arc<DeltaFiles>)> {
        if plan.added.is_empty() {
            return Ok((None, self.files.clone()));
        }
        let reserved =
            plan.added.iter().find(|field| FEED_COLUMNS.contains(&field.name.to_lowercase().as_str()));
        if let Some(Field { name, .. }) = reserved
            && self.definition.property_is("delta.enableChangeDataFeed", "true")
        {
            let message =
                format!("The table's change data feed has a column `{name}` of its own. Rename the field");
            return Err(Error::refused("invalid-column-name", message));
        }
        let definition = self.definition.with_columns(delta_columns(&plan.added)?, plan.id)?;
        let files = Arc::new(DeltaFiles::of(&definition)?);
        Ok((Some(definition), files))
    }
}

#[async_trait]
impl Table for DeltaTable {
    async fn refresh(&mut self, call: &Call) -> Result<Arc<Shape>> {
        let store = self.catalog.writable(call, &self.warehouse, &self.entry).await?.store;
        let (head, layout) = match self.open.take() {
            Some(Open { head, layout, .. }) => (head.refresh(&store).await, Some(layout)),
            None => (Head::open(&store, &self.entry.area.folder).await, None),
        };
        let head = head.map_err(|error| match error.code() {
            Some("not-a-delta-table") => error.with_kind(ErrorKind::NoSuchTable),
            _ => error,
        })?;
        let layout = match layout.filter(|layout| Arc::ptr_eq(&layout.definition, head.definition())) {
            Some(layout) => layout,
            None => {
                let (shape, files) = shape_of(head.definition())?;
                Layout { definition: head.definition().clone(), files: files.into(), shape: shape.into() }
            }
        };
        Ok(self.open.insert(Open { store, head, layout }).layout.shape.clone())
    }

    async fn earlier(&self, claim: &Claim) -> Result<Option<Earlier>> {
        let (head, prefix) = (&self.open()?.head, application(claim));
        let Some((found, recorded)) = head.transaction(&prefix) else { return Ok(None) };
        match claim {
            Claim::Key { fingerprint, .. } => {
                Earlier::of_key(fingerprint, &found[prefix.len()..], recorded).map(Some)
            }
            Claim::Stream { sequence, .. } => {
                Ok(Earlier::of_stream(*sequence, recorded, head.version().to_string()))
            }
        }
    }

    fn files_for(&self, plan: &Plan) -> Result<(Store, WriteOptions)> {
        let Open { store, layout, .. } = self.open()?;
        if plan.mode == Mode::Replace {
            layout.definition.check_rows_removable()?;
        }
        Ok((store.clone(), layout.after(plan)?.1.write_options(&self.entry.area.folder)))
    }

    async fn commit(&mut self, plan: &Plan, files: &[DataFile]) -> Result<Option<Commit>> {
        let Open { store, head, layout } = self.open.as_mut().ok_or_else(not_open)?;
        let ((definition, described), version, now) = (layout.after(plan)?, head.next_version()?, now_ms());
        let transaction = |claim: &Claim| {
            let (app_id, version) = match claim {
                Claim::Key { fingerprint, .. } => (application(claim) + fingerprint, version),
                Claim::Stream { sequence, .. } => (application(claim), *sequence),
            };
            Transaction { app_id, version, last_updated: Some(now) }
        };
        let (mode, removed) = match plan.mode {
            Mode::Append => ("Append", Vec::new()),
            Mode::Replace => ("Overwrite", before(plan.deadline, head.files(store)).await?),
        };
        let change = Change {
            info: CommitInfo {
                operation_parameters: [("mode".to_owned(), mode.to_owned())].into(),
                is_blind_append: plan.mode == Mode::Append,
                ..CommitInfo::new(now, "WRITE")
            },
            definition,
            transactions: plan.claims.iter().map(transaction).collect(),
            added: described.describe(&self.entry.area.folder, files)?,
            removed,
            only_rearranges: false,
        };
        let Some(version) = head.commit(store, change, plan.deadline).await? else { return Ok(None) };

        let live_files = Some(head.live_files() as u64);
        let mut commit = Commit { version: version.to_string(), live_files, ..Commit::default() };
        let retention = layout.definition.duration_ms(TRANSACTION_RETENTION);
        if !plan.claims.is_empty() && retention.is_some_and(|ms| ms < KEY_LIFETIME_MS) {
            commit.warnings.push(format!(
                "The table's `{TRANSACTION_RETENTION}` is under {KEY_LIFETIME_DAYS} days, and a resend is \
                 recognised only for that long"
            ));
        }
        if head.is_checkpoint_due() {
            match timeout_at(plan.deadline, head.checkpoint(store)).await.unwrap_or_else(|_| Err(timed_out()))
            {
                Ok(()) => commit.checkpointed = true,
                Err(error) if error.code() == Some("timeout") => {
                    commit
                        .warnings
                        .push("The rows are committed, but the `timeout` cut a checkpoint off".to_owned());
                }
                Err(error) => {
                    commit.warnings.push(format!("The rows are committed, but a checkpoint failed: {error}"))
                }
            }
        }
        Ok(Some(commit))
    }

    fn pause(&self, losses: u32, _: Duration) -> Option<Duration> {
        let longest = (u64::from(losses - 1) * 5).min(MAX_PAUSE_MS);
        Some(Duration::from_millis(rand::random_range(0..=longest)))
    }
}
