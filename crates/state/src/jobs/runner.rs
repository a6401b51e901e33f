//! Leases jobs and runs them, keeping each lease alive while its job works.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use futures::FutureExt;
use futures::future::BoxFuture;
use sandur_core::activity::Activity;
use sandur_core::clock::{SECOND_MS, now_ms};
use sandur_core::error::{Error, Result};
use sandur_core::trace::Span;
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Jobs, POLL_INTERVAL, TasksByConnection, Work};
use crate::{Id, Job, JobStatus};

const CONCURRENT_JOBS: usize = 4;
const LEASE_MS: i64 = 20 * SECOND_MS;
const HEARTBEAT: Duration = Duration::from_millis(500);
const RECORD_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(HEARTBEAT).without_max_times();
/// Counts crashes, restarts and transient failures alike, so that no job can take the server down for ever.
pub(crate) const MAX_ATTEMPTS: i64 = 5;

type Handler = Box<dyn Fn(Value, Progress) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

/// How a running job tells how far it is, and learns that it should stop.
#[derive(Clone)]
pub struct Progress(Arc<Counters>);

struct Counters {
    job: Id,
    done: AtomicI64,
    /// Negative while unknown.
    total: AtomicI64,
    cancelled: AtomicBool,
}

impl Progress {
    /// For work that is no job, and that nobody watches or cancels.
    pub fn detached() -> Self {
        Self(Arc::new(Counters {
            job: Id::generate(),
            done: AtomicI64::new(0),
            total: AtomicI64::new(-1),
            cancelled: AtomicBool::new(false),
        }))
    }

    pub fn job(&self) -> Id {
        self.0.job
    }

    /// Fails once the job has been cancelled; pass that error on, after tidying up.
    pub fn report(&self, done: u64, total: Option<u64>) -> Result<()> {
        self.0.done.store(done.try_into().unwrap_or(i64::MAX), Ordering::Relaxed);
        self.0.total.store(total.and_then(|total| total.try_into().ok()).unwrap_or(-1), Ordering::Relaxed);
        if self.is_cancelled() { Err(Error::invalid("The job was cancelled")) } else { Ok(()) }
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Relaxed)
    }

    fn counts(&self) -> (i64, Option<i64>) {
        (
            self.0.done.load(Ordering::Relaxed),
            Some(self.0.total.load(Ordering::Relaxed)).filter(|&total| total >= 0),
        )
    }
}

pub struct Runner {
    jobs: Jobs,
    handlers: HashMap<&'static str, Handler>,
    /// Kinds that only wait for other jobs.
    coordinators: HashSet<&'static str>,
}

impl Runner {
    pub fn new(jobs: Jobs) -> Self {
        Self { jobs, handlers: HashMap::new(), coordinators: HashSet::new() }
    }

    /// Says how jobs of kind `W` are done. What the handler returns is the job's `result`.
    pub fn handle<W, C, F, T>(&mut self, context: &C, handler: fn(C, W, Progress) -> F)
    where
        W: Work,
        C: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        T: Serialize + 'static,
    {
        let context = context.clone();
        let erased = move |arguments, progress| {
            let context = context.clone();
            let run = async move {
                let work = serde_json::from_value(arguments).map_err(Error::internal)?;
                serde_json::to_value(handler(context, work, progress).await?).map_err(Error::internal)
            };
            run.boxed()
        };
        self.handlers.insert(W::KIND, Box::new(erased));
        sandur_core::metrics::expect_jobs(W::KIND);
    }

    /// As [`Self::handle`], for a job that starts others and waits for them, and so doesn't count against
    /// the limit on concurrent jobs.
    pub fn handle_coordinator<W, C, F, T>(&mut self, context: &C, handler: fn(C, W, Progress) -> F)
    where
        W: Work,
        C: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        T: Serialize + 'static,
    {
        self.coordinators.insert(W::KIND);
        self.handle(context, handler);
    }

    /// Works until `stop`, then hands unfinished jobs back to the queue.
    pub async fn run(self, stop: CancellationToken) {
        let this = Arc::new(self);
        let mut running = TasksByConnection::new(CONCURRENT_JOBS);
        let mut coordinating = JoinSet::new();
        let mut schedules_due = Instant::now();
        while !stop.is_cancelled() {
            if Instant::now() >= schedules_due {
                schedules_due = Instant::now() + POLL_INTERVAL;
                if let Err(error) = this.jobs.queue_due().await {
                    tracing::warn!(%error, "cannot look for scheduled jobs");
                }
            }
            match this.lease_next(&running).await {
                Ok(Some((job, _))) if this.coordinators.contains(job.kind.as_str()) => {
                    coordinating.spawn(this.clone().run_job(job, stop.clone()));
                    continue;
                }
                Ok(Some((job, connection))) => {
                    running.spawn(connection, this.clone().run_job(job, stop.clone()));
                    continue;
                }
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "cannot look for jobs"),
            }
            tokio::select! {
                () = stop.cancelled() => {}
                () = this.jobs.queued.notified() => {}
                () = tokio::time::sleep(POLL_INTERVAL) => {}
                Some(_) = running.join_next() => {}
                Some(_) = coordinating.join_next() => {}
            }
        }
        while running.join_next().await.is_some() || coordinating.join_next().await.is_some() {}
    }

    /// The first due job that there is room for, and its connection.
    async fn lease_next(&self, running: &TasksByConnection) -> Result<Option<(Job, Option<Id>)>> {
        let db = &self.jobs.db;
        loop {
            let now = now_ms();
            let due = db.due_jobs(now).await?.into_iter().find(|due| running.has_room_for(due.connection));
            let Some(due) = due else { return Ok(None) };
            if let Some(job) = db.lease_job(due.id, now, now + LEASE_MS).await? {
                return Ok(Some((job, due.connection)));
            }
        }
    }

    async fn run_job(self: Arc<Self>, job: Job, stop: CancellationToken) {
        let progress = Progress(Arc::new(Counters {
            job: job.id,
            done: AtomicI64::new(0),
            total: AtomicI64::new(-1),
            cancelled: AtomicBool::new(job.cancel_requested),
        }));
        let job = Arc::new(job);
        // The work may move to the background. Its lease is kept here, however little of the cores it gets there.
        let work = stop.clone().run_until_cancelled_owned(self.clone().work(job.clone(), progress.clone()));
        let outcome = tokio::select! {
            outcome = Activity::default().watch(work) => outcome,
            () = self.keep_lease(&job, &progress) => return,
        };
        if let Some(Err(error)) = &outcome
            && !progress.is_cancelled()
        {
            tracing::warn!(job = %job.id, kind = job.kind, attempt = job.attempt, %error, "job failed");
        }
        // Giving up at once would cost the wait for the lease to end, and then the whole work again.
        let give_up_at = now_ms() + LEASE_MS;
        let record = || self.record(&job, &progress, outcome.as_ref());
        let may_retry = |_: &Error| !stop.is_cancelled() && now_ms() < give_up_at;
        if let Err(error) = record.retry(RECORD_BACKOFF).when(may_retry).await {
            tracing::warn!(job = %job.id, %error, "cannot record a job's outcome; it will run again");
        }
        self.jobs.finished.notify_waiters();
    }

    /// Safe to repeat. Without an `outcome` the job was stopped, and goes back to the queue.
    async fn record(&self, job: &Job, progress: &Progress, outcome: Option<&Result<Value>>) -> Result<()> {
        let db = &self.jobs.db;
        let counts = progress.counts();
        match outcome {
            None => db.requeue_job(job, now_ms()).await,
            Some(Ok(_)) => db.finish_job(job, counts, JobStatus::Succeeded, outcome).await,
            Some(Err(_)) if progress.is_cancelled() => {
                db.finish_job(job, counts, JobStatus::Cancelled, None).await
            }
            Some(Err(error)) if error.is_transient() && job.attempt < MAX_ATTEMPTS => {
                db.requeue_job(job, now_ms() + job.attempt * job.attempt * SECOND_MS).await
            }
            Some(Err(_)) => db.finish_job(job, counts, JobStatus::Failed, outcome).await,
        }
    }

    async fn work(self: Arc<Self>, job: Arc<Job>, progress: Progress) -> Result<Value> {
        if job.attempt > MAX_ATTEMPTS {
            return Err(Error::internal(format_args!("The job was interrupted {MAX_ATTEMPTS} times")));
        }
        let Some(handler) = self.handlers.get(job.kind.as_str()) else {
            return Err(Error::unavailable(format!("This version of Sandur can't run `{}` jobs", job.kind)));
        };
        let work = AssertUnwindSafe(handler(job.arguments.clone(), progress)).catch_unwind();
        let started = Instant::now();
        let span = Span::internal(format_args!("job {}", job.kind));
        span.set_text("sandur.job.id", job.id);
        span.set_number("sandur.job.attempt", job.attempt);
        let outcome = span.around(work).await.unwrap_or_else(|_| Err(Error::internal("The job panicked")));
        span.set_outcome(&outcome);
        sandur_core::metrics::job_ended(&job.kind, outcome.is_ok(), started.elapsed());
        outcome
    }

    /// Returns when the lease is lost, or may be: from then on another replica may be running the job.
    async fn keep_lease(&self, job: &Job, progress: &Progress) {
        let renew = || async move {
            match self.jobs.db.renew_lease(job, progress.counts(), now_ms() + LEASE_MS).await {
                Ok(Some(cancelled)) => {
                    progress.0.cancelled.store(cancelled, Ordering::Relaxed);
                    Ok(true)
                }
                Ok(None) => Ok(false),
                Err(error) => {
                    tracing::warn!(job = %job.id, %error, "cannot renew a job's lease");
                    Err(error)
                }
            }
        };
        renew_until_lost(Duration::from_millis(LEASE_MS.unsigned_abs()), renew).await;
    }
}

/// Returns when `renew` says false, or hasn't succeeded for a whole `lease`: a database that never answers
/// must not leave the job running beside its next attempt.
pub async fn renew_until_lost<F>(lease: Duration, renew: impl Fn() -> F)
where
    F: Future<Output = Result<bool>>,
{
    let mut held_until = Instant::now() + lease;
    while Instant::now() < held_until {
        tokio::time::sleep(HEARTBEAT).await;
        let asked = Instant::now();
        match tokio::time::timeout_at(held_until.into(), renew()).await {
            Ok(Ok(true)) => held_until = asked + lease,
            Ok(Err(_)) => {}
            Ok(Ok(false)) | Err(_) => return,
        }
    }
}
