//! Listing jobs.

use sandur_core::error::Result;

use super::jobs::job;
use super::sql::{Row, sql};
use super::{Db, Id, Job, JobStatus};

/// Sorts after every id, in any collation.
const AFTER_ALL_IDS: &str = "g";

/// A job must match every part that is set.
#[derive(Debug, Default)]
pub struct JobFilter {
    pub kind: Option<String>,
    pub status: Option<JobStatus>,
    /// A client's name, or any caller's id.
    pub actor: Option<String>,
    /// A table that the job was started for.
    pub table: Option<Id>,
    /// It was queued at or after this time.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

pub struct ListedJob {
    /// Without its result, which may be large.
    pub job: Job,
    /// The name of whoever started it, or their id if that is all that is known.
    pub actor: String,
}

fn listed_job(row: &Row) -> Result<ListedJob> {
    let job = job(row)?;
    // Someone who isn't one of our clients has a name only in the `Actor` that a job keeps.
    let kept = job.arguments["actor"]["name"].as_str().unwrap_or(&job.created_by);
    let actor = row.get::<Option<String>>("client_name")?.unwrap_or_else(|| kept.to_owned());
    Ok(ListedJob { job, actor })
}

macro_rules! select_jobs {
    ($whose:literal) => {
        concat!(
            "SELECT j.id, j.kind, j.created_by, j.status, j.cancel_requested, j.done, j.total, j.attempt, \
             j.created_at, j.finished_at, c.name AS client_name, \
             j.arguments, CASE WHEN j.status <> 'succeeded' THEN j.outcome END AS outcome \
             FROM jobs j LEFT JOIN clients c ON c.id = j.created_by WHERE ",
            $whose,
            " AND j.id < $2 AND ($3 = '' OR j.kind = $3) AND ($4 = '' OR j.status = $4) \
             AND ($5 = '' OR c.name = $5 OR j.created_by = $5) AND ($6 = '' OR j.arguments LIKE $6) \
             AND j.created_at >= $7 AND j.created_at < $8 ORDER BY j.id DESC LIMIT $9"
        )
    };
}

impl Db {
    pub(crate) async fn unfinished_job_for(&self, subject: &str) -> Result<Option<Id>> {
        sql("SELECT id FROM jobs WHERE subject = $1 AND finished_at IS NULL")
            .bind(subject)
            .optional(&self.readers, |row| row.id("id"))
            .await
    }

    /// Those of one caller, or of all, newest first. `before` is an id, or empty.
    pub(crate) async fn list_jobs(
        &self,
        created_by: Option<&str>,
        filter: &JobFilter,
        before: &str,
        limit: i64,
    ) -> Result<Vec<ListedJob>> {
        sql(if created_by.is_some() { select_jobs!("j.created_by = $1") } else { select_jobs!("$1 = ''") })
            .bind(created_by.unwrap_or_default())
            .bind(if before.is_empty() { AFTER_ALL_IDS } else { before })
            .bind(filter.kind.as_deref().unwrap_or_default())
            .bind(filter.status.map_or("", JobStatus::as_str))
            .bind(filter.actor.as_deref().unwrap_or_default())
            .bind(filter.table.map(|id| format!("%{id}%")).unwrap_or_default())
            .bind(filter.since_ms.unwrap_or(i64::MIN))
            .bind(filter.until_ms.unwrap_or(i64::MAX))
            .bind(limit)
            .all(&self.readers, listed_job)
            .await
    }
}
