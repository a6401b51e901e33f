use sandur_core::clock::now_ms;
use sandur_core::secret::SecretKey;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{Database, JobStatus};

#[derive(Serialize, Deserialize)]
enum Probe {
    Succeed,
    Refuse,
    RunUntilCancelled,
}

impl Work for Probe {
    const KIND: &'static str = "probe";

    fn subject(&self) -> Option<String> {
        matches!(self, Self::RunUntilCancelled).then(|| "endless".to_owned())
    }
}

async fn run_probe(started: Arc<Notify>, probe: Probe, progress: Progress) -> Result<&'static str> {
    started.notify_one();
    match probe {
        Probe::Succeed => progress.report(3, Some(3)).map(|()| "done"),
        Probe::Refuse => Err(Error::invalid("no")),
        Probe::RunUntilCancelled => loop {
            progress.report(1, None)?;
            tokio::time::sleep(Duration::from_millis(5)).await;
        },
    }
}

struct Fixture {
    jobs: Jobs,
    call: Call,
    started: Arc<Notify>,
    _folder: tempfile::TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let key = SecretKey::parse(&SecretKey::generate()).unwrap();
        let db = Db::open(&Database::Sqlite(folder.path().join("db")), key).await.unwrap();
        Self { jobs: Jobs::new(db, 10), call: Call::system("test"), started: Arc::default(), _folder: folder }
    }

    fn start_runner(&self, stop: &CancellationToken) -> tokio::task::JoinHandle<()> {
        let mut runner = Runner::new(self.jobs.clone());
        runner.handle(&self.started, run_probe);
        tokio::spawn(runner.run(stop.clone()))
    }

    async fn submit(&self, probe: Probe) -> Id {
        self.jobs.submit(&self.call, &probe).await.unwrap()
    }

    /// Leases the next job as a replica would that dies at once.
    async fn crash_on_next_job(&self) -> Job {
        let due = self.jobs.db.due_jobs(now_ms()).await.unwrap().remove(0);
        self.jobs.db.lease_job(due.id, now_ms(), 0).await.unwrap().unwrap()
    }

    async fn finish(&self, id: Id) -> Job {
        let stop = CancellationToken::new();
        let _stopped_on_return = stop.clone().drop_guard();
        self.start_runner(&stop);
        self.jobs.wait(&self.call, id).await.unwrap()
    }
}

#[tokio::test]
async fn a_job_whose_replica_died_is_finished_by_another_and_the_dead_one_cannot_write() {
    let fixture = Fixture::new().await;
    let id = fixture.submit(Probe::Succeed).await;
    let stale = fixture.crash_on_next_job().await;
    let job = fixture.finish(id).await;
    assert_eq!((job.status, job.attempt, job.done, job.total), (JobStatus::Succeeded, 2, 3, Some(3)));
    assert_eq!(job.outcome.unwrap().unwrap(), json!("done"));
    assert_eq!(fixture.jobs.db.renew_lease(&stale, (0, None), 0).await.unwrap(), None);
}

#[tokio::test]
async fn a_job_that_keeps_killing_its_replica_fails() {
    let fixture = Fixture::new().await;
    let id = fixture.submit(Probe::Succeed).await;
    for _ in 0..MAX_ATTEMPTS {
        fixture.crash_on_next_job().await;
    }
    let job = fixture.finish(id).await;
    assert_eq!(job.status, JobStatus::Failed);
    assert!(job.outcome.unwrap().unwrap_err().message().contains("interrupted"));
}

#[tokio::test]
async fn a_refusal_is_not_tried_again() {
    let fixture = Fixture::new().await;
    let job = fixture.finish(fixture.submit(Probe::Refuse).await).await;
    assert_eq!((job.status, job.attempt), (JobStatus::Failed, 1));
}

#[tokio::test]
async fn a_running_job_is_leased_once_shared_by_subject_and_stops_when_cancelled() {
    let fixture = Fixture::new().await;
    let id = fixture.submit(Probe::RunUntilCancelled).await;
    fixture.start_runner(&CancellationToken::new());
    fixture.started.notified().await;
    assert_eq!(fixture.submit(Probe::RunUntilCancelled).await, id);
    assert!(fixture.jobs.db.lease_job(id, now_ms(), 0).await.unwrap().is_none());
    fixture.jobs.cancel(&fixture.call, id).await.unwrap();
    assert_eq!(fixture.jobs.wait(&fixture.call, id).await.unwrap().status, JobStatus::Cancelled);
}

#[tokio::test]
async fn a_clean_stop_hands_a_running_job_back() {
    let fixture = Fixture::new().await;
    let id = fixture.submit(Probe::RunUntilCancelled).await;
    let stop = CancellationToken::new();
    let runner = fixture.start_runner(&stop);
    fixture.started.notified().await;
    stop.cancel();
    runner.await.unwrap();
    assert_eq!(fixture.jobs.get(&fixture.call, id).await.unwrap().status, JobStatus::Queued);
}

#[tokio::test]
async fn a_lease_is_given_up_while_the_database_does_not_answer() {
    let lost = renew_until_lost(Duration::from_millis(400), std::future::pending);
    // The limit only keeps a broken build from hanging.
    assert!(tokio::time::timeout(Duration::from_secs(60), lost).await.is_ok());
}
