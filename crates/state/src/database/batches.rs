//! Lets the requests that wait at the same time share one statement.
//!
//! A request joins the batch that is taken after it arrived, and never one that has begun. So its answer is as fresh
//! as that of a statement of its own. Nothing waits for a batch to fill.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use sandur_core::error::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::pool::{PING_AFTER_IDLE, Pool, Session};
use super::sql::{Row, Sql};

const MAX_BATCH: usize = 128;
/// After this long, a batch no longer holds up the next, which takes another connection.
const SLOW_AFTER: Duration = Duration::from_millis(20);
/// How long the connection is kept for a further batch. With two different periods, each shorter timer would wake
/// another thread.
const KEEP_IDLE_FOR: Duration = SLOW_AFTER;

pub(super) trait Request: Sized + Send + 'static {
    type Answer: Send + 'static;

    /// One answer for each, in their order.
    fn answer_all(
        requests: Vec<Self>,
        session: &mut BatchSession,
    ) -> impl Future<Output = Vec<Self::Answer>> + Send;
}

type Waiting<R> = (R, oneshot::Sender<<R as Request>::Answer>);

/// Cheap to clone. Its task ends with the last clone.
pub(super) struct Batches<R: Request>(mpsc::UnboundedSender<Waiting<R>>);

impl<R: Request> Clone for Batches<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Request> Batches<R> {
    pub fn start(pool: Pool) -> Self {
        let (sender, queue) = mpsc::unbounded_channel();
        tokio::spawn(run::<R>(queue, pool));
        Self(sender)
    }

    /// `None` if its batch panicked, or the process is ending.
    pub async fn ask(&self, request: R) -> Option<R::Answer> {
        let (reply, answer) = oneshot::channel();
        self.0.send((request, reply)).ok()?;
        answer.await.ok()
    }
}

async fn run<R: Request>(mut queue: mpsc::UnboundedReceiver<Waiting<R>>, pool: Pool) {
    let mut kept: Option<BatchSession> = None;
    loop {
        let mut batch = Vec::new();
        if kept.is_some() && timeout(KEEP_IDLE_FOR, queue.recv_many(&mut batch, MAX_BATCH)).await.is_err() {
            kept = None;
        }
        if batch.is_empty() && queue.recv_many(&mut batch, MAX_BATCH).await == 0 {
            return;
        }
        add_those_under_way(&mut batch, &mut queue).await;
        let session = kept.take().unwrap_or_else(|| BatchSession { pool: pool.clone(), open: None });
        let mut answering = Box::pin(AssertUnwindSafe(answer::<R>(batch, session)).catch_unwind());
        let in_time = timeout(SLOW_AFTER, &mut answering).await;
        match in_time {
            Ok(session) => kept = session.ok(),
            Err(_) => drop(tokio::spawn(answering)),
        }
    }
}

/// Lets the tasks that are ready run first, since a statement costs several times as much as one more request in it.
async fn add_those_under_way<T>(batch: &mut Vec<T>, queue: &mut mpsc::UnboundedReceiver<T>) {
    let room = MAX_BATCH - batch.len();
    if room > 0 {
        tokio::task::yield_now().await;
        batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
    }
}

async fn answer<R: Request>(mut batch: Vec<Waiting<R>>, mut session: BatchSession) -> BatchSession {
    batch.retain(|(_, reply)| !reply.is_closed());
    if batch.is_empty() {
        return session;
    }
    let (requests, replies): (Vec<R>, Vec<_>) = batch.into_iter().unzip();
    let answers = R::answer_all(requests, &mut session).await;
    for (reply, answer) in replies.into_iter().zip(answers) {
        reply.send(answer).ok();
    }
    session
}

/// Keeps its connection from one batch to the next, since sqlx pings each connection that goes back to the pool.
pub(super) struct BatchSession {
    pub pool: Pool,
    /// With the time at which the pool was asked for it.
    open: Option<(Session, Instant)>,
}

impl BatchSession {
    /// As [`Sql::all`]. `None` if the database refused one of the values, which may be any request's. The statement
    /// then had no effect.
    pub async fn all<T>(&mut self, statement: Sql, read: fn(&Row) -> Result<T>) -> Result<Option<Vec<T>>> {
        let (mut session, since) = match self.take_if_current() {
            Some(open) => open,
            None => {
                let since = Instant::now();
                (self.pool.session().await?, since)
            }
        };
        let rows = statement.all(&mut session, read).await;
        match rows {
            Ok(rows) => {
                self.open = Some((session, since));
                Ok(Some(rows))
            }
            Err(_) if session.has_refused_value() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A busy connection too must pass the pool's checks now and then, and at once after a failover.
    fn take_if_current(&mut self) -> Option<(Session, Instant)> {
        let (session, since) = self.open.take()?;
        if since.elapsed() >= PING_AFTER_IDLE || self.pool.was_demoted_since(since) {
            return None;
        }
        Some((session, since))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Its answer is the numbers of its whole batch.
    struct Probe {
        number: usize,
        /// Told when the batch begins, and what the batch then waits for.
        hold: Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
    }

    const PANICS: usize = usize::MAX;

    impl Request for Probe {
        type Answer = Vec<usize>;

        async fn answer_all(probes: Vec<Self>, _: &mut BatchSession) -> Vec<Vec<usize>> {
            let numbers: Vec<usize> = probes.iter().map(|probe| probe.number).collect();
            assert!(!numbers.contains(&PANICS));
            for probe in probes {
                let Some((began, released)) = probe.hold else { continue };
                began.send(()).unwrap();
                released.await.unwrap();
            }
            vec![numbers.clone(); numbers.len()]
        }
    }

    fn probe(number: usize) -> Probe {
        Probe { number, hold: None }
    }

    fn batches() -> Batches<Probe> {
        sqlx::any::install_default_drivers();
        Batches::start(Pool::sqlite("sqlite::memory:", 1, "").unwrap())
    }

    #[tokio::test]
    async fn those_who_arrive_during_a_batch_share_the_next_even_if_that_one_hangs() {
        let batches = batches();
        let (began, has_begun) = oneshot::channel();
        let (release, released) = oneshot::channel();
        let first = batches.ask(Probe { number: 0, hold: Some((began, released)) });
        let later = async {
            has_begun.await.unwrap();
            let answers = join_all([1, 2].map(|number| batches.ask(probe(number)))).await;
            release.send(()).unwrap();
            answers
        };
        let (first, later) = tokio::join!(first, later);
        assert_eq!(first, Some(vec![0]));
        assert_eq!(later, [Some(vec![1, 2]), Some(vec![1, 2])]);
    }

    #[tokio::test]
    async fn a_task_that_is_ready_to_run_joins_the_batch() {
        let batches = batches();
        let other = batches.clone();
        let second = tokio::spawn(async move { other.ask(probe(1)).await });
        assert_eq!(batches.ask(probe(0)).await, Some(vec![0, 1]));
        assert_eq!(second.await.unwrap(), Some(vec![0, 1]));
    }

    #[tokio::test]
    async fn a_batch_leaves_out_those_who_have_gone_and_a_panic_ends_only_its_own() {
        let batches = batches();
        assert_eq!(batches.ask(probe(0)).now_or_never(), None);
        assert_eq!(batches.ask(probe(1)).await, Some(vec![1]));
        assert_eq!(batches.ask(probe(PANICS)).await, None);

        let answers = join_all((0..3 * MAX_BATCH).map(|number| batches.ask(probe(number)))).await;
        for (number, answer) in answers.into_iter().enumerate() {
            let batch = answer.unwrap();
            assert!(batch.contains(&number) && batch.len() <= MAX_BATCH);
        }
    }
}
