//! One table's posts take turns here, and those that wait together share their files and their commit.
//!
//! This only saves work. Two lanes for one table, as on two replicas, are kept right by the commit itself:
//! it succeeds only on the very version in which its claims were last looked for.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout_at};
use uuid::Uuid;

use super::Mode;
use super::claim::{Claim, Earlier};
use super::columns::Shape;
use crate::access::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::manifest::DataFile;
use crate::iceberg::types::Field;
use crate::rows::{RowWriter, WriteOptions, discard};
use crate::storage::Store;

const MAX_POSTS_IN_COMMIT: usize = 100;
const MANY_FILES: u64 = 10_000;

/// A table of either format, as of its last refresh.
#[async_trait]
pub(super) trait Table: Send + Sync {
    /// Catches up with other writers. The shape is the same `Arc` while files written for it stay valid.
    async fn refresh(&mut self, call: &Call) -> Result<Arc<Shape>>;

    async fn earlier(&self, claim: &Claim) -> Result<Option<Earlier>>;

    /// Refuses what the table doesn't allow, before anything is written.
    fn files_for(&self, plan: &Plan) -> Result<(Store, WriteOptions)>;

    /// `None` if another writer came first. Every error but [`ErrorKind::CommitStateUnknown`] means that
    /// nothing was committed.
    async fn commit(&mut self, plan: &Plan, files: &[DataFile]) -> Result<Option<Commit>>;

    /// How long to wait after losing this often; `None` to give up.
    fn pause(&self, losses: u32, elapsed: Duration) -> Option<Duration>;
}

/// What a group of posts asks of a table.
pub(super) struct Plan {
    pub call: Call,
    pub mode: Mode,
    pub added: Vec<Field>,
    pub claims: Vec<Claim>,
    pub deadline: Instant,
    /// The same in every attempt.
    pub id: Uuid,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Commit {
    pub version: String,
    pub live_files: Option<u64>,
    pub data_files: usize,
    pub bytes: u64,
    pub checkpointed: bool,
    pub warnings: Vec<String>,
}

pub(super) struct Post {
    pub call: Call,
    pub mode: Mode,
    /// What the batches were converted for.
    pub shape: Arc<Shape>,
    pub added: Vec<Field>,
    pub batches: Vec<RecordBatch>,
    pub claim: Option<Claim>,
    pub deadline: Instant,
    pub may_share: bool,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Committed(Commit),
    /// Nothing was committed, and the table has changed or has the rows already: look at it again.
    Stale,
    /// Nothing was committed, perhaps through another post's fault: send it alone.
    GroupFailed,
}

pub(super) enum Sight {
    Shape(Arc<Shape>),
    Landed(Earlier),
}

struct Waiting {
    id: Uuid,
    post: Post,
    answer: oneshot::Sender<Result<Outcome>>,
}

struct Turn {
    table: Box<dyn Table>,
    has_warned_of_files: bool,
}

pub(super) struct Lane {
    turn: tokio::sync::Mutex<Turn>,
    queue: Mutex<VecDeque<Waiting>>,
    last_shape: Mutex<Option<Arc<Shape>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn timed_out() -> Error {
    Error::unavailable("The `timeout` passed before the rows were committed").with_code("timeout")
}

/// Only for work that commits nothing.
pub(super) async fn before<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(timed_out()))
}

impl Lane {
    pub fn new(table: Box<dyn Table>) -> Self {
        let turn = Turn { table, has_warned_of_files: false }.into();
        Self { turn, queue: Mutex::default(), last_shape: Mutex::default() }
    }

    /// Probably still right, and free.
    pub fn last_shape(&self) -> Option<Arc<Shape>> {
        locked(&self.last_shape).clone()
    }

    pub async fn look(&self, call: &Call, claim: Option<&Claim>) -> Result<Sight> {
        let table = &mut self.turn.lock().await.table;
        let shape = table.refresh(call).await?;
        *locked(&self.last_shape) = Some(shape.clone());
        let earlier = match claim {
            Some(claim) => table.earlier(claim).await?,
            None => None,
        };
        Ok(earlier.map_or(Sight::Shape(shape), Sight::Landed))
    }

    /// Must be run to its end, since it may be committing other posts too.
    pub async fn submit(&self, post: Post) -> Result<Outcome> {
        let (id, deadline, (answer, mut answered)) = (Uuid::new_v4(), post.deadline, oneshot::channel());
        locked(&self.queue).push_back(Waiting { id, post, answer });
        let mut is_late = false;
        loop {
            tokio::select! {
                biased;
                outcome = &mut answered => {
                    let lost = |_| Err(Error::new(ErrorKind::CommitStateUnknown, "The commit ended without an outcome"));
                    return outcome.unwrap_or_else(lost);
                }
                () = sleep_until(deadline), if !is_late => {
                    let mut queue = locked(&self.queue);
                    if let Some(place) = queue.iter().position(|waiting| waiting.id == id) {
                        queue.remove(place);
                        return Err(timed_out());
                    }
                    is_late = true;
                }
                mut turn = self.turn.lock() => turn.serve(self.next_group()).await,
            }
        }
    }

    fn next_group(&self) -> Vec<Waiting> {
        let is_sociable = |post: &Post| post.may_share && post.mode == Mode::Append && post.added.is_empty();
        let mut queue = locked(&self.queue);
        let (mut group, mut place) = (Vec::from_iter(queue.pop_front()), 0);
        while let (Some(first), Some(Waiting { post, .. })) = (group.first(), queue.get(place))
            && group.len() < MAX_POSTS_IN_COMMIT
            && is_sociable(&first.post)
            && is_sociable(post)
            && Arc::ptr_eq(&first.post.shape, &post.shape)
        {
            // A resend waits for the outcome of its original.
            let id = post.claim.as_ref().map(Claim::id);
            if id.is_some() && group.iter().any(|member| member.post.claim.as_ref().map(Claim::id) == id) {
                place += 1;
            } else {
                group.extend(queue.remove(place));
            }
        }
        group
    }
}

impl Turn {
    async fn serve(&mut self, mut group: Vec<Waiting>) {
        let outcome = match self.land(&mut group).await {
            Err(error) if group.len() > 1 && error.kind() != ErrorKind::CommitStateUnknown => {
                Ok(Outcome::GroupFailed)
            }
            outcome => outcome,
        };
        for waiting in group {
            // A post that has gone needs no answer.
            waiting.answer.send(outcome.clone()).ok();
        }
    }

    /// Answers the posts that it takes out of `group`.
    async fn land(&mut self, group: &mut Vec<Waiting>) -> Result<Outcome> {
        let deadline = group.iter().map(|waiting| waiting.post.deadline).min();
        let (Some(first), Some(deadline)) = (group.first(), deadline) else { return Ok(Outcome::Stale) };
        let Post { call, mode, shape, added, .. } = &first.post;
        let mut plan = Plan {
            call: call.clone(),
            mode: *mode,
            added: added.clone(),
            claims: Vec::new(),
            deadline,
            id: first.id,
        };
        let shape = shape.clone();
        if !Arc::ptr_eq(&shape, &before(deadline, self.table.refresh(&plan.call)).await?) {
            return Ok(Outcome::Stale);
        }
        for place in (0..group.len()).rev() {
            if before(deadline, self.has_any(group[place].post.claim.as_slice())).await? {
                group.remove(place).answer.send(Ok(Outcome::Stale)).ok();
            }
        }
        if group.is_empty() {
            return Ok(Outcome::Stale);
        }
        plan.claims = group.iter().filter_map(|waiting| waiting.post.claim.clone()).collect();
        let batches: Vec<_> =
            group.iter_mut().flat_map(|waiting| std::mem::take(&mut waiting.post.batches)).collect();

        let (store, options) = self.table.files_for(&plan)?;
        let files = before(deadline, write(store.clone(), options, batches)).await?;
        let outcome = self.commit(&plan, &shape, &files).await;
        match &outcome {
            Ok(Outcome::Committed(_)) => {}
            Err(error) if error.kind() == ErrorKind::CommitStateUnknown => {}
            _ => discard(&store, &files).await,
        }
        outcome
    }

    /// A key that was used for other rows counts too; its post hears why when it looks again.
    async fn has_any(&self, claims: &[Claim]) -> Result<bool> {
        for claim in claims {
            match self.table.earlier(claim).await {
                Ok(None) => {}
                Err(error) if error.kind() != ErrorKind::Unprocessable => return Err(error),
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    async fn commit(&mut self, plan: &Plan, shape: &Arc<Shape>, files: &[DataFile]) -> Result<Outcome> {
        let (started, mut losses) = (Instant::now(), 0);
        let mut commit = loop {
            let current = before(plan.deadline, self.table.refresh(&plan.call)).await?;
            if !Arc::ptr_eq(shape, &current) || before(plan.deadline, self.has_any(&plan.claims)).await? {
                return Ok(Outcome::Stale);
            }
            if let Some(commit) = self.table.commit(plan, files).await? {
                break commit;
            }
            losses += 1;
            match self.table.pause(losses, started.elapsed()) {
                Some(pause) if Instant::now() + pause < plan.deadline => tokio::time::sleep(pause).await,
                Some(_) => return Err(timed_out()),
                None => {
                    let message = format!(
                        "Other writers came first {losses} times, and `commit.retry.*` allows no more"
                    );
                    return Err(Error::commit_failed(message));
                }
            }
        };
        commit.data_files = files.len();
        commit.bytes = files.iter().map(|file| file.file_size_in_bytes.unsigned_abs()).sum();
        let has_many_files = commit.live_files.is_some_and(|count| count >= MANY_FILES);
        if !std::mem::replace(&mut self.has_warned_of_files, has_many_files) && has_many_files {
            let warning = format!(
                "The table has {MANY_FILES} files or more, which slows queries. Optimize it, or send larger batches"
            );
            commit.warnings.push(warning);
        }
        Ok(Outcome::Committed(commit))
    }
}

async fn write(store: Store, options: WriteOptions, batches: Vec<RecordBatch>) -> Result<Vec<DataFile>> {
    let mut writer = RowWriter::new(store, options)?;
    for batch in batches {
        if let Err(error) = writer.write(batch).await {
            writer.abort().await;
            return Err(error);
        }
    }
    writer.finish().await
}
