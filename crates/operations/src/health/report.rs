//! The problems of one warehouse, each shown to those who may see the object that it is about.

use sandur_catalog::PageRequest;
use sandur_catalog::convert::conversion_failure;
use sandur_catalog::mirror::mirror_failure;
use sandur_core::clock::{DAY_MS, format_ms, now_ms};
use sandur_core::error::Result;
use sandur_state::access::{Call, Level};
use sandur_state::{FailedImport, FailedSchedule, Id, InterruptedJob, Sweep, TroubledTable};
use serde::Serialize;
use utoipa::ToSchema;

use super::Health;
use super::problem::{Problem, ProblemKind};
use crate::import::import_failure;
use crate::upkeep::schedules::schedule_failures;

/// Of each list but that of tables, which is paged.
const MAX_LISTED: usize = 1000;
const MAX_FAILURES_OF_SCHEDULE: usize = 10;
/// Some work can't be started again, as when its table is gone, and would otherwise be a problem for good.
const INTERRUPTED_JOB_SHOWN_MS: i64 = 7 * DAY_MS;

/// Each list has only what has a problem. All but `tables` are empty after the first page.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = HealthReport)]
pub struct Report {
    /// When the last complete pass over the linked tables began.
    checked_at: Option<String>,
    tables: Vec<TableProblems>,
    /// Mounts, and namespaces that follow a folder.
    folders: Vec<FolderProblems>,
    schedules: Vec<ScheduleProblems>,
    imports: Vec<NamedProblems>,
    jobs: Vec<JobProblems>,
    connections: Vec<NamedProblems>,
    /// Those of the replica that answers. Only administrators get them.
    server: Vec<Problem>,
    next_page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TableProblems {
    namespace: Vec<String>,
    name: String,
    problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
struct FolderProblems {
    namespace: Vec<String>,
    problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
struct ScheduleProblems {
    id: String,
    problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
struct JobProblems {
    id: String,
    /// Such as `optimize`.
    kind: String,
    problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
struct NamedProblems {
    name: String,
    problems: Vec<Problem>,
}

impl Health {
    /// Asks nothing of storage. Its cost grows with the number of problems, and not with that of tables.
    #[sandur_core::boxed]
    pub async fn report(&self, call: &Call, warehouse: &str, page: &PageRequest) -> Result<Report> {
        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?.id;
        let completed_ms = self.db.sweep_position(Sweep::LinkedTables).await?.0.completed_ms;
        let mut report =
            Report { checked_at: (completed_ms > 0).then(|| format_ms(completed_ms)), ..Report::default() };
        if call.caller.sees(&[warehouse]) {
            (report.tables, report.next_page_token) = self.tables(call, warehouse, page).await?;
        }
        if page.is_first() {
            report.folders = self.folders(call, warehouse).await?;
            report.schedules = self.schedules(call, warehouse).await?;
            report.imports = self.imports(call, warehouse).await?;
            report.jobs = self.jobs(call).await?;
            report.connections = self.connections(call).await?;
            if call.caller.is_admin {
                report.server.extend(self.certificate_problem());
            }
        }
        Ok(report)
    }

    /// Pages go by the tables' age, which the indexes of problems are in. Within a page they are by name.
    async fn tables(
        &self,
        call: &Call,
        warehouse: Id,
        page: &PageRequest,
    ) -> Result<(Vec<TableProblems>, Option<String>)> {
        let fetch =
            |after: String, limit| async move { self.shown_tables(call, warehouse, &after, limit).await };
        let found = page.collect(fetch, |(id, _)| id.to_string(), |(_, table)| table.is_some()).await?;
        let mut tables: Vec<_> = found.items.into_iter().filter_map(|(_, table)| table).collect();
        tables.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok((tables, found.next_token))
    }

    /// With `None` for each that is not to be shown.
    async fn shown_tables(
        &self,
        call: &Call,
        warehouse: Id,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(Id, Option<TableProblems>)>> {
        let mut shown = Vec::new();
        for (id, table) in self.db.troubled_tables(after, limit).await? {
            let problems = match table {
                Some(table) if may_read(call, warehouse, &table.lineage) => problems_of_table(table)?,
                _ => None,
            };
            shown.push((id, problems));
        }
        Ok(shown)
    }

    async fn folders(&self, call: &Call, warehouse: Id) -> Result<Vec<FolderProblems>> {
        let folders = self.db.troubled_folders().await?.into_iter();
        let shown = folders.filter(|folder| may_read(call, warehouse, &folder.lineage)).take(MAX_LISTED);
        Ok(shown
            .map(|folder| FolderProblems {
                namespace: folder.namespace.levels().to_vec(),
                problems: vec![Problem::of(ProblemKind::UnreadableFolder, &folder.problem)],
            })
            .collect())
    }

    async fn schedules(&self, call: &Call, warehouse: Id) -> Result<Vec<ScheduleProblems>> {
        let first_page = PageRequest::new(Some(""), Some(MAX_LISTED as u64))?;
        let fetch =
            |after: String, limit| async move { self.db.failed_schedules(warehouse, &after, limit).await };
        let is_shown = |schedule: &FailedSchedule| call.caller.holds(Level::Manage, &schedule.lineage);
        let mut shown = Vec::new();
        for schedule in first_page.collect(fetch, |schedule| schedule.id.to_string(), is_shown).await?.items {
            let failures = schedule_failures(&schedule.last_run)?.into_iter().take(MAX_FAILURES_OF_SCHEDULE);
            let problems =
                failures.map(|(code, details)| Problem::new(ProblemKind::FailedSchedule, &code, &details));
            shown.push(ScheduleProblems { id: schedule.id.to_string(), problems: problems.collect() });
        }
        Ok(shown)
    }

    async fn imports(&self, call: &Call, warehouse: Id) -> Result<Vec<NamedProblems>> {
        if !call.caller.holds(Level::Manage, &[warehouse]) {
            return Ok(Vec::new());
        }
        let mut failed = self.failed_imports().await?;
        failed.retain(|(import, _)| import.warehouse == warehouse && call.caller.sees(&[import.connection]));
        let shown = failed.into_iter().take(MAX_LISTED);
        Ok(shown
            .map(|(import, problem)| NamedProblems { name: import.name, problems: vec![problem] })
            .collect())
    }

    /// Those of all warehouses.
    pub(super) async fn failed_imports(&self) -> Result<Vec<(FailedImport, Problem)>> {
        let mut failed = Vec::new();
        for import in self.db.failed_imports().await? {
            if let Some((code, details)) = import_failure(&import)? {
                failed.push((import, Problem::new(ProblemKind::FailedImport, &code, &details)));
            }
        }
        Ok(failed)
    }

    /// Jobs belong to no warehouse.
    async fn jobs(&self, call: &Call) -> Result<Vec<JobProblems>> {
        let mut jobs = self.interrupted_jobs().await?;
        jobs.retain(|job| call.caller.is_admin || job.created_by == call.caller.id);
        let mut shown = Vec::new();
        for job in jobs.into_iter().take(MAX_LISTED) {
            let details = format!(
                "The job kept being interrupted, and was given up at {}",
                format_ms(job.finished_at_ms)
            );
            let problems = vec![Problem::new(ProblemKind::InterruptedJob, "given-up", &details)];
            shown.push(JobProblems { id: job.id.to_string(), kind: job.kind, problems });
        }
        Ok(shown)
    }

    /// Those of all callers, oldest first.
    pub(super) async fn interrupted_jobs(&self) -> Result<Vec<InterruptedJob>> {
        let mut jobs = self.db.interrupted_jobs().await?;
        jobs.retain(|job| job.finished_at_ms > now_ms() - INTERRUPTED_JOB_SHOWN_MS);
        jobs.sort_by_key(|job| job.id);
        Ok(jobs)
    }

    /// Connections belong to no warehouse.
    async fn connections(&self, call: &Call) -> Result<Vec<NamedProblems>> {
        let connections = self.db.troubled_connections().await?.into_iter();
        let shown = connections.filter(|connection| call.caller.sees(&[connection.id])).take(MAX_LISTED);
        Ok(shown
            .map(|connection| NamedProblems {
                problems: vec![Problem::of(ProblemKind::UnreachableConnection, &connection.problem)],
                name: connection.name,
            })
            .collect())
    }
}

fn may_read(call: &Call, warehouse: Id, lineage: &[Id]) -> bool {
    lineage.first() == Some(&warehouse) && call.caller.holds(Level::Read, lineage)
}

/// `None` if what is stored as failed is no problem.
fn problems_of_table(table: TroubledTable) -> Result<Option<TableProblems>> {
    let conversion = table.conversion_record.as_deref().map_or(Ok(None), conversion_failure)?;
    let mirror = table.mirror_record.as_deref().map_or(Ok(None), mirror_failure)?;
    let errors = [
        (ProblemKind::UnreadableTable, table.source_problem),
        (ProblemKind::FailedConversion, conversion),
        (ProblemKind::StoppedMirror, mirror),
        (ProblemKind::NeedsOptimize, table.files_problem),
    ];
    let problems: Vec<_> =
        errors.into_iter().filter_map(|(kind, error)| Some(Problem::of(kind, &error?))).collect();
    if problems.is_empty() {
        return Ok(None);
    }
    let namespace = table.identifier.namespace.levels().to_vec();
    Ok(Some(TableProblems { namespace, name: table.identifier.name, problems }))
}
