//! Runs and refreshes as jobs: one at a time for each import, and safe to repeat after a crash.
//!
//! An attempt first takes the import, after which no earlier attempt can commit, and deletes the folders
//! that those left unfinished. It records its own folders before it writes to them.

use sandur_core::clock::{format_ms, now_ms};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::NamespaceName;
use sandur_state::access::{Actor, Call};
use sandur_state::jobs::{Progress, Work};
use sandur_state::{Area, FailedImport, Id, ImportRecord, JobStatus, StoredImport, Warehouse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::copy::is_of_refresh;
use super::plan::Plan;
use super::review::{Refusal, StoredReview, absent_review};
use super::work::Outcome;
use super::{Import, Imports, Mode, to_json};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[schema(as = ImportRunRequest)]
pub struct RunRequest {
    #[schema(value_type = String)]
    review_id: Id,
    /// Where the tables go, made if absent. Without it, a catalog's tables keep their namespaces.
    #[schema(value_type = Option<Vec<String>>)]
    namespace: Option<NamespaceName>,
    /// The review's by default.
    mode: Option<Mode>,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    warehouse: String,
    import: Id,
    actor: Actor,
    /// `None` for a refresh.
    run: Option<RunRequest>,
    #[serde(skip)]
    connection: Option<Id>,
}

impl Work for Task {
    const KIND: &'static str = "import";

    fn connection(&self) -> Option<Id> {
        self.connection
    }

    fn subject(&self) -> Option<String> {
        Some(self.import.to_string())
    }
}

impl Task {
    pub fn refresh(call: &Call, warehouse: &Warehouse, import: &StoredImport) -> Self {
        Self {
            warehouse: warehouse.name.clone(),
            import: import.id,
            actor: Actor::of(call),
            run: None,
            connection: Some(import.connection),
        }
    }

    fn ended(&self, job: Id, status: JobStatus) -> LastRun {
        let action = if self.run.is_some() { Action::Run } else { Action::Refresh };
        LastRun { job, action, status, finished_at: format_ms(now_ms()), result: None, error: None }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportLastRun)]
pub struct LastRun {
    #[schema(value_type = String)]
    pub job: Id,
    pub action: Action,
    pub status: JobStatus,
    pub finished_at: String,
    pub result: Option<Outcome>,
    pub error: Option<Refusal>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportAction)]
pub enum Action {
    Run,
    Refresh,
}

impl LastRun {
    pub fn of(import: &StoredImport) -> Result<Option<Self>> {
        import.last_run.as_ref().map(Self::deserialize).transpose().map_err(Error::internal)
    }
}

/// The code and details of the last run's failure. A refresh that failed stops counting when the import has no
/// table left, since no later refresh would record a success.
pub(crate) fn import_failure(import: &FailedImport) -> Result<Option<(String, String)>> {
    let last_run = LastRun::deserialize(&import.last_run).map_err(Error::internal)?;
    if matches!(last_run.action, Action::Refresh) && !import.has_tables {
        return Ok(None);
    }
    Ok(last_run.error.map(|Refusal { code, details }| (code, details)))
}

/// If not, what failed is a run, which takes a review to repeat.
pub(crate) fn is_failed_refresh(import: &FailedImport) -> Result<bool> {
    let last_run = LastRun::deserialize(&import.last_run).map_err(Error::internal)?;
    Ok(matches!(last_run.action, Action::Refresh))
}

impl Imports {
    /// Whatever can be refused without reading a source is refused here, before there is a job.
    pub async fn start_run(&self, call: &Call, warehouse: &str, name: &str, run: RunRequest) -> Result<Id> {
        let import = self.find(call, warehouse, name).await?;
        self.plan(call, &import, Some(&run)).await?;
        self.submit(call, &import, Some(run)).await
    }

    pub async fn start_refresh(&self, call: &Call, warehouse: &str, name: &str) -> Result<Id> {
        self.submit(call, &self.find(call, warehouse, name).await?, None).await
    }

    async fn submit(&self, call: &Call, import: &Import, run: Option<RunRequest>) -> Result<Id> {
        let task = Task { run, ..Task::refresh(call, &import.warehouse, &import.stored) };
        self.jobs.submit_alone(call, &task, &format!("Import {}", import.stored.name)).await
    }

    async fn plan(&self, call: &Call, import: &Import, run: Option<&RunRequest>) -> Result<Plan> {
        let members = self.members(import).await?;
        let Some(RunRequest { review_id, namespace, mode }) = run else { return Plan::of_refresh(members) };
        let review: StoredReview = self
            .db
            .import_review(import.stored.id, *review_id)
            .await?
            .ok_or_else(|| absent_review(*review_id))?;
        let mode = mode.unwrap_or(review.mode);
        ensure!(
            mode != Mode::Copy || review.mode == Mode::Copy,
            "The review was not made for `copy`. Review the tables again"
        );
        self.plan_run(call, import, review, namespace.as_ref(), mode, members).await
    }

    /// The folders of an earlier attempt that no table can have come to use. After a restore of the database,
    /// that attempt may be one that committed.
    pub(super) async fn abandoned_scratch(&self, import: &StoredImport) -> Vec<Area> {
        let mut abandoned = Vec::new();
        // A vacuum of the copy can tell whether the files of a refresh are needed.
        for area in import.scratch.iter().filter(|area| !is_of_refresh(area)) {
            let folder = &area.folder;
            match self.catalog.may_hold_table(area).await {
                Ok(false) => abandoned.push(area.clone()),
                Ok(true) => {
                    tracing::warn!(%folder, "an earlier import's folder is kept, since it holds a table")
                }
                Err(error) => tracing::warn!(%folder, %error, "cannot look at an earlier import's folder"),
            }
        }
        abandoned
    }

    /// A failure is only logged, since it leaves nothing but unused files.
    async fn delete_scratch(&self, areas: &[Area]) {
        for area in areas {
            if let Err(error) = self.catalog.delete_scratch(area).await {
                tracing::warn!(folder = %area.folder, %error, "cannot delete the files of a failed import");
            }
        }
    }

    /// `scratch` is set before anything is written to it.
    async fn attempt(
        &self,
        task: &Task,
        import: StoredImport,
        progress: &Progress,
        scratch: &mut Vec<Area>,
    ) -> Result<Outcome> {
        self.delete_scratch(&self.abandoned_scratch(&import).await).await;
        let call = task.actor.call(&self.db, progress.job()).await?;
        let import = self.open(&call, self.managed_warehouse(&call, &task.warehouse).await?, import).await?;
        let plan = self.plan(&call, &import, task.run.as_ref()).await?;
        *scratch = plan.scratch();
        self.db.set_import_scratch(&import.stored, scratch).await?;
        // A refresh with nothing to do records no result, which would overwrite the error of a failed first run.
        if task.run.is_none() && plan.is_empty() {
            return Ok(Outcome::default());
        }

        let prepared = Box::pin(self.prepare(&call, &import, plan, progress)).await?;
        let result = Some(prepared.outcome.clone());
        let record = ImportRecord {
            import: import.stored.id,
            revision: import.stored.revision,
            members: prepared.members,
            last_run: to_json(&LastRun { result, ..task.ended(progress.job(), JobStatus::Succeeded) })?,
        };
        self.catalog.admit(&call, import.warehouse.id, prepared.entries, &record).await?;
        Ok(prepared.outcome)
    }
}

pub(super) async fn run(imports: Imports, task: Task, progress: Progress) -> Result<Outcome> {
    let taken = imports.db.take_import(task.import).await?;
    let taken = taken.ok_or_else(|| Error::new(ErrorKind::NotFound, "The import has been deleted"))?;
    // An earlier attempt may have committed, and then crashed.
    if let Some(LastRun { result: Some(outcome), .. }) =
        LastRun::of(&taken)?.filter(|it| it.job == progress.job())
    {
        return Ok(outcome);
    }
    let _eager_release = sandur_core::memory::EagerRelease::begin();
    let mut scratch = Vec::new();
    let error = match imports.attempt(&task, taken.clone(), &progress, &mut scratch).await {
        Err(error) if error.kind() != ErrorKind::CommitStateUnknown => error,
        settled => return settled,
    };
    imports.delete_scratch(&scratch).await;
    let status = if progress.is_cancelled() { JobStatus::Cancelled } else { JobStatus::Failed };
    let last_run = LastRun { error: Some(Refusal::from(&error)), ..task.ended(progress.job(), status) };
    imports.db.record_import_failure(&taken, &last_run).await?;
    Err(error)
}
