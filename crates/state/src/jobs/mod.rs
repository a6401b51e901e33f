//! Background work that lives in the database, is leased by one replica, and outlives a crash.
//!
//! A job whose replica died is run again from its start, so every handler must be safe to repeat.

mod list;
mod runner;
mod schedule;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use runner::MAX_ATTEMPTS;
pub use runner::{Progress, Runner, renew_until_lost};
use sandur_core::error::{Error, ErrorKind, Result};
pub use schedule::Schedule;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use tasks::TasksByConnection;
use tokio::sync::Notify;

use crate::access::Call;
use crate::{Db, Id, Job, NewJob, Tx};

/// How often a replica looks for what another one queued or finished.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A kind of job. The value is its stored arguments, which every later release must be able to read.
pub trait Work: Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &'static str;

    /// While a job with this subject is unfinished, submitting another gives the first.
    fn subject(&self) -> Option<String> {
        None
    }

    /// The connection whose store the job mostly waits for. Asked only when the job is queued.
    fn connection(&self) -> Option<Id> {
        None
    }
}

fn new_job<'a, W: Work>(call: &'a Call, work: &W) -> Result<NewJob<'a>> {
    let arguments = serde_json::to_value(work).map_err(Error::internal)?;
    let subject = work.subject().map(|subject| format!("{} {subject}", W::KIND));
    Ok(NewJob {
        kind: W::KIND,
        arguments,
        subject,
        created_by: &call.caller.id,
        connection: work.connection(),
    })
}

#[derive(Clone)]
pub struct Jobs {
    db: Db,
    /// Unfinished jobs of one caller.
    max_jobs: u32,
    queued: Arc<Notify>,
    finished: Arc<Notify>,
}

impl Jobs {
    pub fn new(db: Db, max_jobs: u32) -> Self {
        Self { db, max_jobs, queued: Arc::default(), finished: Arc::default() }
    }

    /// Queues a job as part of `tx`. Call [`Self::wake`] once that has committed.
    pub async fn add<W: Work>(tx: &mut Tx, call: &Call, work: &W) -> Result<Id> {
        tx.insert_job(new_job(call, work)?).await
    }

    /// Refuses a caller who has too many unfinished jobs. Jobs that only tidy up after a change are not refused.
    pub async fn check_room(&self, tx: &mut Tx, call: &Call) -> Result<()> {
        let limit = self.max_jobs;
        if tx.count_unfinished_jobs(&call.caller.id).await? < limit.into() {
            return Ok(());
        }
        let message = format!(
            "{} has {limit} unfinished jobs (--max-caller-jobs). Wait for some of them, or cancel them",
            call.caller.name
        );
        Err(Error::new(ErrorKind::TooManyRequests, message))
    }

    /// Queues a job as a request's whole effect. If the caller has queued the same and it hasn't started, gives that.
    pub async fn submit(&self, call: &Call, work: &impl Work) -> Result<Id> {
        let job = new_job(call, work)?;
        let mut tx = self.db.begin().await?;
        let id = match tx.unstarted_job_like(&job).await? {
            Some(id) => id,
            None => {
                self.check_room(&mut tx, call).await?;
                tx.insert_job(job).await?
            }
        };
        tx.commit_with(call.receipt(), id).await.inspect(|_| self.wake())
    }

    /// As [`Self::submit`], but refused while a job with the same subject is unfinished. `what` names that subject.
    pub async fn submit_alone(&self, call: &Call, work: &impl Work, what: &str) -> Result<Id> {
        let id = Id::generate();
        let mut tx = self.db.begin().await?;
        self.check_room(&mut tx, call).await?;
        let holder = tx.insert_job_as(id, new_job(call, work)?).await?;
        if holder != id {
            let message = format!("{what} is busy with job {holder}. Wait for it, or cancel it");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        tx.commit_with(call.receipt(), id).await.inspect(|_| self.wake())
    }

    /// Spares a new job the wait for the next poll.
    pub fn wake(&self) {
        self.queued.notify_one();
    }

    /// A job is visible to whoever started it, and to administrators.
    pub async fn get(&self, call: &Call, id: Id) -> Result<Job> {
        let absent = || Error::new(ErrorKind::NotFound, format!("Job does not exist: {id}"));
        match self.db.job(id).await? {
            Some(job) if call.caller.is_admin || job.created_by == call.caller.id => Ok(job),
            Some(_) => Err(absent().into_denial()),
            None => Err(absent()),
        }
    }

    pub async fn wait(&self, call: &Call, id: Id) -> Result<Job> {
        loop {
            let finished = self.finished.notified();
            let job = self.get(call, id).await?;
            if job.finished_at_ms.is_some() {
                return Ok(job);
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, finished).await;
        }
    }

    /// A running job stops at its next report of progress. A finished one stays as it is.
    pub async fn cancel(&self, call: &Call, id: Id) -> Result<()> {
        self.get(call, id).await?;
        let mut tx = self.db.begin().await?;
        tx.cancel_job(id).await?;
        tx.commit_with(call.receipt(), ()).await
    }
}
