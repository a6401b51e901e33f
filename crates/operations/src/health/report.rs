//! The problems of one warehouse or of all, each shown to those who may see the object that it is about.

use std::collections::BTreeMap;

use sandur_catalog::PageRequest;
use sandur_core::clock::{DAY_MS, format_ms, now_ms};
use sandur_core::error::Result;
use sandur_state::access::{Call, Level};
use sandur_state::{FailedImport, FailedSchedule, Id, InterruptedJob, Sweep, Warehouse};
use serde::Serialize;
use utoipa::ToSchema;

use super::Health;
use super::problem::{Problem, ProblemKind, RemedyAction};
use super::remedy::problems_of_table;
use crate::import::{import_failure, is_failed_refresh};
use crate::upkeep::schedules::schedule_failures;

/// Of each list but that of tables, which is paged.
const MAX_LISTED: usize = 1000;
const MAX_FAILURES_OF_SCHEDULE: usize = 10;
/// Some work can't be started again, as when its table is gone, and would otherwise be a problem for good.
const INTERRUPTED_JOB_SHOWN_MS: i64 = 7 * DAY_MS;

/// The names of those that a report is about.
type Warehouses = BTreeMap<Id, String>;

/// Each list has only what has a problem. All but `tables` are empty after the first page.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = HealthReport)]
pub struct Report {
    /// When the last complete pass over the linked tables began.
    pub checked_at: Option<String>,
    pub tables: Vec<TableProblems>,
    /// Mounts, and namespaces that follow a folder.
    pub folders: Vec<FolderProblems>,
    pub schedules: Vec<ScheduleProblems>,
    pub imports: Vec<ImportProblems>,
    pub jobs: Vec<JobProblems>,
    pub connections: Vec<NamedProblems>,
    /// Those of the replica that answers. Only administrators get them.
    pub server: Vec<Problem>,
    pub next_page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct TableProblems {
    pub warehouse: String,
    pub namespace: Vec<String>,
    pub name: String,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
pub struct FolderProblems {
    pub warehouse: String,
    pub namespace: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
pub struct ScheduleProblems {
    pub warehouse: String,
    pub id: String,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
pub struct ImportProblems {
    pub warehouse: String,
    pub name: String,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
pub struct JobProblems {
    pub id: String,
    /// Such as `optimize`.
    pub kind: String,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, ToSchema)]
pub struct NamedProblems {
    pub name: String,
    pub problems: Vec<Problem>,
}

impl Health {
    pub async fn report(&self, call: &Call, warehouse: &str, page: &PageRequest) -> Result<Report> {
        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?;
        self.report_on(call, vec![warehouse], page).await
    }

    /// Of all the warehouses that the caller sees.
    pub async fn report_all(&self, call: &Call, page: &PageRequest) -> Result<Report> {
        let all = PageRequest::default();
        let warehouses = self.catalog.namespaces.list_warehouses(call, &all).await?.items;
        self.report_on(call, warehouses, page).await
    }

    /// Asks nothing of storage. Its cost grows with the number of problems, and not with that of tables.
    #[sandur_core::boxed]
    async fn report_on(&self, call: &Call, covered: Vec<Warehouse>, page: &PageRequest) -> Result<Report> {
        let mut warehouses: Warehouses =
            covered.into_iter().map(|warehouse| (warehouse.id, warehouse.name)).collect();
        // Everyone may name the default warehouse.
        warehouses.retain(|id, _| call.caller.sees(&[*id]));
        let completed_ms = self.db.sweep_position(Sweep::LinkedTables).await?.0.completed_ms;
        let mut report =
            Report { checked_at: (completed_ms > 0).then(|| format_ms(completed_ms)), ..Report::default() };
        if !warehouses.is_empty() {
            (report.tables, report.next_page_token) = self.tables(call, &warehouses, page).await?;
        }
        if page.is_first() {
            report.folders = self.folders(call, &warehouses).await?;
            for (id, name) in &warehouses {
                if report.schedules.len() < MAX_LISTED {
                    report.schedules.extend(self.schedules(call, *id, name).await?);
                }
            }
            report.schedules.truncate(MAX_LISTED);
            report.imports = self.imports(call, &warehouses).await?;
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
        warehouses: &Warehouses,
        page: &PageRequest,
    ) -> Result<(Vec<TableProblems>, Option<String>)> {
        let fetch =
            |after: String, limit| async move { self.shown_tables(call, warehouses, &after, limit).await };
        let found = page.collect(fetch, |(id, _)| id.to_string(), |(_, table)| table.is_some()).await?;
        let mut tables: Vec<_> = found.items.into_iter().filter_map(|(_, table)| table).collect();
        tables.sort_by(|a, b| {
            (&a.warehouse, &a.namespace, &a.name).cmp(&(&b.warehouse, &b.namespace, &b.name))
        });
        Ok((tables, found.next_token))
    }

    /// With `None` for each that is not to be shown.
    async fn shown_tables(
        &self,
        call: &Call,
        warehouses: &Warehouses,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(Id, Option<TableProblems>)>> {
        let mut shown = Vec::new();
        for (id, table) in self.db.troubled_tables(after, limit).await? {
            let mut listed = None;
            if let Some(table) = table
                && let Some(warehouse) = warehouse_if_readable(call, warehouses, &table.lineage)
            {
                let problems = problems_of_table(call, &table)?;
                let namespace = table.identifier.namespace.levels().to_vec();
                if !problems.is_empty() {
                    listed =
                        Some(TableProblems { warehouse, namespace, name: table.identifier.name, problems });
                }
            }
            shown.push((id, listed));
        }
        Ok(shown)
    }

    async fn folders(&self, call: &Call, warehouses: &Warehouses) -> Result<Vec<FolderProblems>> {
        let folders = self.db.troubled_folders().await?.into_iter();
        let shown = folders.filter_map(|folder| {
            Some(FolderProblems {
                warehouse: warehouse_if_readable(call, warehouses, &folder.lineage)?,
                namespace: folder.namespace.levels().to_vec(),
                problems: vec![Problem::of(ProblemKind::UnreadableFolder, &folder.problem)],
            })
        });
        Ok(shown.take(MAX_LISTED).collect())
    }

    async fn schedules(&self, call: &Call, warehouse: Id, name: &str) -> Result<Vec<ScheduleProblems>> {
        let first_page = PageRequest::new(Some(""), Some(MAX_LISTED as u64))?;
        let fetch =
            |after: String, limit| async move { self.db.failed_schedules(warehouse, &after, limit).await };
        let is_shown = |schedule: &FailedSchedule| call.caller.holds(Level::Manage, &schedule.lineage);
        let mut shown = Vec::new();
        for schedule in first_page.collect(fetch, |schedule| schedule.id.to_string(), is_shown).await?.items {
            let failures = schedule_failures(&schedule.last_run)?.into_iter().take(MAX_FAILURES_OF_SCHEDULE);
            let problems = failures.map(|(code, details)| Problem {
                action: Some(RemedyAction::EditSchedule),
                ..Problem::new(ProblemKind::FailedSchedule, &code, &details)
            });
            let id = schedule.id.to_string();
            shown.push(ScheduleProblems { warehouse: name.to_owned(), id, problems: problems.collect() });
        }
        Ok(shown)
    }

    async fn imports(&self, call: &Call, warehouses: &Warehouses) -> Result<Vec<ImportProblems>> {
        let mut shown = Vec::new();
        for (import, mut problem) in self.failed_imports().await? {
            let Some(warehouse) = warehouses.get(&import.warehouse) else { continue };
            let caller = &call.caller;
            if caller.holds(Level::Manage, &[import.warehouse]) && caller.sees(&[import.connection]) {
                let is_refresh = is_failed_refresh(&import)?;
                problem.action =
                    Some(if is_refresh { RemedyAction::RefreshImport } else { RemedyAction::EditImport });
                shown.push(ImportProblems {
                    warehouse: warehouse.clone(),
                    name: import.name,
                    problems: vec![problem],
                });
            }
        }
        shown.truncate(MAX_LISTED);
        Ok(shown)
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
        let action = call.caller.is_admin.then_some(RemedyAction::EditConnection);
        let shown = connections.filter(|connection| call.caller.sees(&[connection.id])).take(MAX_LISTED);
        Ok(shown
            .map(|connection| NamedProblems {
                problems: vec![Problem {
                    action,
                    ..Problem::of(ProblemKind::UnreachableConnection, &connection.problem)
                }],
                name: connection.name,
            })
            .collect())
    }
}

/// The name of the object's warehouse, if the report is about that and the caller may read the object.
fn warehouse_if_readable(call: &Call, warehouses: &Warehouses, lineage: &[Id]) -> Option<String> {
    let name = warehouses.get(lineage.first()?)?;
    call.caller.holds(Level::Read, lineage).then(|| name.clone())
}
