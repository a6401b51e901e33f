//! The jobs that a caller may see.

use sandur_core::error::Result;
use sandur_core::names::check_name;

use super::{Jobs, Work, new_job};
use crate::access::Call;
use crate::{Id, JobFilter, ListedJob};

impl Jobs {
    /// The job that would make [`Self::submit_alone`] refuse `work`, and whose id that refusal tells.
    pub async fn unfinished_like(&self, call: &Call, work: &impl Work) -> Result<Option<Id>> {
        let Some(subject) = new_job(call, work)?.subject else { return Ok(None) };
        self.db.unfinished_job_for(&subject).await
    }

    /// Up to `limit` of those that [`Self::get`] would show, newest first. `before` is a job's id, or empty.
    pub async fn list(
        &self,
        call: &Call,
        filter: &JobFilter,
        before: String,
        limit: i64,
    ) -> Result<Vec<ListedJob>> {
        filter.kind.iter().try_for_each(|kind| check_name("kind of job", kind))?;
        filter.actor.iter().try_for_each(|actor| check_name("caller", actor))?;
        let created_by = if call.caller.is_admin { None } else { Some(call.caller.id.as_str()) };
        self.db.list_jobs(created_by, filter, &before, limit).await
    }
}
