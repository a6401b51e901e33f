//! What a run or refresh does for each table. Nothing here publishes a table.

use sandur_catalog::convert::code_of;
use sandur_catalog::imported::{PreparedImport, Registration};
use sandur_catalog::kinds::follows_remote_catalog;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_iceberg::folder::split_location;
use sandur_state::access::Call;
use sandur_state::jobs::Progress;
use sandur_state::{Id, RemoteTable};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::copy::{CopyMark, Destination};
use super::limits::Size;
use super::members::Member;
use super::plan::{Action, Plan, Step};
use super::source::{Origin, Source, SourceReader, SourceTable, Version, changed_since_review};
use super::summary::REGISTER_WARNING;
use super::{Import, Imports, Mode, to_json};

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportOutcome)]
pub struct Outcome {
    pub tables: Vec<TableOutcome>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub views: Vec<Identifier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportTableOutcome)]
pub struct TableOutcome {
    pub namespace: Vec<String>,
    pub name: String,
    pub status: Status,
    /// Of a copy: the version of the source that it holds, and its rows.
    pub snapshot_id: Option<String>,
    pub rows: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportTableStatus)]
pub enum Status {
    Copied,
    Replaced,
    Linked,
    Registered,
    Unchanged,
}

#[derive(Default)]
pub struct Prepared {
    pub entries: Vec<PreparedImport>,
    pub members: Vec<(Id, Value)>,
    pub outcome: Outcome,
}

/// The result of importing one table.
struct StepResult {
    status: Status,
    size: Size,
    prepared: Option<PreparedImport>,
    /// `None` for a table that the import won't keep current, and for a link that stays as it is.
    member: Option<Member>,
    /// The entry for which `member` is to be stored, if it has changed.
    store_as: Option<Id>,
}

fn about(name: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| {
        let context = format!("Cannot import {name} ({})", code_of(&error));
        error.context(context)
    }
}

impl Imports {
    /// One table after another, so that memory doesn't grow with their number. Progress is in rows.
    pub(super) async fn prepare(
        &self,
        call: &Call,
        import: &Import,
        plan: Plan,
        progress: &Progress,
    ) -> Result<Prepared> {
        let reader = SourceReader::new(self, call, import)?;
        let mut prepared = Prepared::default();
        // For each step, the expected size of all steps after it.
        let mut later = vec![Size::default()];
        for step in plan.steps.iter().skip(1).rev() {
            later.push(step.size + later.last().copied().unwrap_or_default());
        }
        let mut earlier = Size::default();
        let mut registered = Vec::new();
        for (step, later) in plan.steps.into_iter().zip(later.into_iter().rev()) {
            let target = step.target.clone();
            let before = earlier.rows;
            let expected = step.size.rows;
            let report = move |rows: u64| {
                let total = before.saturating_add(rows.max(expected)).saturating_add(later.rows);
                progress.report(before.saturating_add(rows), Some(total))
            };
            report(0)?;
            if let (Action::Register, Some(version)) = (&step.action, &step.reviewed) {
                registered.push((target.clone(), step.source.clone(), version.clone()));
            }
            let done = Box::pin(reader.run_step(step, plan.others + earlier + later, &report)).await;
            let done = done.map_err(about(&target))?;
            earlier = earlier + done.size;
            prepared.add(target, done)?;
        }
        for (entry, source, reviewed) in plan.views {
            let target = entry.identifier.clone();
            let (view, file) = reader.open_view(&source).await.map_err(about(&target))?;
            if file != reviewed {
                return Err(about(&target)(changed_since_review("The view has changed")));
            }
            prepared.entries.push(PreparedImport::view(entry, view).await?);
            prepared.outcome.views.push(target);
        }
        // Reading the manifests took time, and a commit in the old catalog meanwhile would be lost.
        let again = SourceReader::new(self, call, import)?;
        for (target, source, version) in &registered {
            Box::pin(again.open_unmoved(source, Some(version))).await.map_err(about(target))?;
        }
        prepared.outcome.warning = (!registered.is_empty()).then(|| REGISTER_WARNING.to_owned());
        progress.report(earlier.rows, Some(earlier.rows)).map(|()| prepared)
    }
}

impl Prepared {
    fn add(
        &mut self,
        target: Identifier,
        StepResult { status, prepared, member, store_as, .. }: StepResult,
    ) -> Result<()> {
        let copy = member.as_ref().filter(|member| member.copy.is_some());
        self.outcome.tables.push(TableOutcome {
            namespace: target.namespace.levels().to_vec(),
            name: target.name,
            status,
            snapshot_id: copy.and_then(|copy| copy.version.label()),
            rows: copy.map(|copy| copy.size.rows),
        });
        if let Some((id, member)) = store_as.zip(member) {
            self.members.push((id, to_json(&member)?));
        }
        self.entries.extend(prepared);
        Ok(())
    }
}

type Report<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

impl SourceReader<'_> {
    /// `others` is the size of the import's other tables.
    async fn run_step(&self, step: Step, others: Size, report: Report<'_>) -> Result<StepResult> {
        let Step { target, source, reviewed, size, action } = step;
        let mut unchanged =
            StepResult { status: Status::Unchanged, size, prepared: None, member: None, store_as: None };
        let (status, opened, size, prepared, copy) = match action {
            Action::Copy(destination, earlier) => {
                let opened = match (&reviewed, earlier.as_deref()) {
                    (None, Some(old)) => self.open_if_moved(&source, &old.version).await?,
                    (Some(version), Some(old))
                        if version.has_rows_of(&old.version) && source == old.source =>
                    {
                        None
                    }
                    (version, _) => Some(self.open(&source, Mode::Copy, version.as_ref()).await?),
                };
                let Some(opened) = opened else {
                    if let Some(mut old) = earlier {
                        let id = destination.entry.id;
                        if let Some(mark) = &mut old.copy
                            && let Some(later) = self.mark_after_compaction(destination.entry, mark).await?
                        {
                            *mark = later;
                            unchanged.store_as = Some(id);
                        }
                        unchanged.size = old.size;
                        unchanged.member = Some(*old);
                    }
                    return Ok(unchanged);
                };
                let mark = earlier.as_ref().and_then(|old| old.copy.as_ref());
                let (size, prepared, copy) =
                    self.copy_within(&opened, *destination, mark, others, report).await?;
                (
                    if mark.is_some() { Status::Replaced } else { Status::Copied },
                    opened,
                    size,
                    prepared,
                    Some(copy),
                )
            }
            Action::Link => {
                let opened = self.open(&source, Mode::Link, None).await?;
                if let Some(area) = opened.areas.first() {
                    let namespaces = &self.imports.catalog.namespaces;
                    namespaces.check_generate_in(self.call, &area.folder, &source.options).await?;
                }
                let size = self.summarize(&opened, Mode::Link, others).await?.size;
                let (pinned, remote) = match &source.origin {
                    Origin::Folder { folder } => (split_location(folder).1, None),
                    Origin::Catalog(table) => {
                        (None, Some(RemoteTable { import: self.import.stored.id, table: table.clone() }))
                    }
                };
                let prepared = PreparedImport::link(
                    target,
                    opened.format(),
                    &opened.areas,
                    &source.options,
                    pinned,
                    remote,
                )?;
                (Status::Linked, opened, size, prepared, None)
            }
            // A link follows its source by itself, unless a catalog's table has gone to another folder.
            Action::Follow(entry) if !follows_remote_catalog(&entry) => return Ok(unchanged),
            Action::Follow(entry) => {
                let opened = self.open(&source, Mode::Link, None).await?;
                if entry.areas().eq(&opened.areas) {
                    return Ok(unchanged);
                }
                let size = self.summarize(&opened, Mode::Link, others).await?.size;
                let prepared = PreparedImport::relink(*entry, &opened.areas)?;
                (Status::Linked, opened, size, prepared, None)
            }
            Action::Register => return self.register(target, &source, reviewed.as_ref(), others).await,
        };
        let member = Member { source, version: opened.version, size, copy };
        Ok(StepResult {
            status,
            size,
            store_as: Some(prepared.id()),
            prepared: Some(prepared),
            member: Some(member),
        })
    }

    /// Manifests can understate their files, so the limits hold for the rows that are really read too.
    async fn copy_within(
        &self,
        opened: &SourceTable,
        destination: Destination,
        earlier: Option<&CopyMark>,
        others: Size,
        report: Report<'_>,
    ) -> Result<(Size, PreparedImport, CopyMark)> {
        let summary = self.summarize(opened, Mode::Copy, others).await?;
        let with_rows =
            |rows: u64| Size { rows, cells: rows.saturating_mul(summary.cells_in_row), ..summary.size };
        let copied = |rows: u64| self.limits.admit(others + with_rows(rows)).and_then(|()| report(rows));
        let (prepared, mark, rows) = self.copy(opened, destination, earlier, &copied).await?;
        self.check_rows_read(opened, &summary, rows).await?;
        Ok((with_rows(rows), prepared, mark))
    }

    async fn open_unmoved(&self, source: &Source, reviewed: Option<&Version>) -> Result<SourceTable> {
        let opened = self.open(source, Mode::Register, None).await?;
        if reviewed == Some(&opened.version) {
            Ok(opened)
        } else {
            Err(changed_since_review("Stop the table's writers: it has moved"))
        }
    }

    async fn register(
        &self,
        target: Identifier,
        source: &Source,
        reviewed: Option<&Version>,
        others: Size,
    ) -> Result<StepResult> {
        let opened = self.open_unmoved(source, reviewed).await?;
        let size = self.summarize(&opened, Mode::Register, others).await?.size;
        let prepared = self.take_over(target, &opened, false).await?;
        Ok(StepResult {
            status: Status::Registered,
            size,
            prepared: Some(prepared),
            member: None,
            store_as: None,
        })
    }

    /// Publishes nothing. Unless it `is_dry_run`, it runs the purges that wait for the table's folders.
    pub async fn take_over(
        &self,
        target: Identifier,
        opened: &SourceTable,
        is_dry_run: bool,
    ) -> Result<PreparedImport> {
        let Version::Iceberg { file, .. } = &opened.version else {
            return Err(Error::internal("A Delta table passed for one that can be registered"));
        };
        let table = opened.table.clone();
        let registration = Registration { identifier: target, areas: &opened.areas, file, table, is_dry_run };
        let budget = self.limits.budget();
        let taken =
            self.imports.catalog.take_over(self.call, &self.import.connection, registration, &budget).await;
        taken.map_err(|error| match error.code() {
            None if !error.is_transient() => error.with_code("cannot-register"),
            _ => error,
        })
    }
}
