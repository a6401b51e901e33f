//! Decides which threads do what, so that neither heavy computation nor long work holds up requests.
//!
//! The foreground runtime answers requests. A job or conversion starts there too, and its [`Activity`] moves it to the
//! background runtime, whose threads have a lower priority. Each of the two has one thread for each core for [`compute`].

#[cfg(test)]
mod tests;
pub(crate) mod threads;

use std::pin::Pin;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

pub use self::threads::{enable_background, foreground, foreground_runtime, is_background};
use crate::activity::Activity;
use crate::error::{Error, Result};
use crate::trace::in_current;

/// Work is passed to tokio without its type, which spares the binary a copy of tokio's task code for each caller.
type BoxedFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Callers queue for a core, so `work` should take milliseconds. Split a long job into many calls.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let activity = Activity::current();
    let _computation = activity.clone().map(Activity::begin_computation);
    if let Some(pause) = activity.as_ref().and_then(Activity::pause) {
        pause.await;
    }
    let (sender, outcome) = oneshot::channel();
    let work = Box::new(move || {
        if !sender.is_closed() {
            let _ = sender.send(work());
        }
    });
    QueuedWork { work, activity, runtime: Handle::current() }.queue();
    outcome.await.unwrap_or_else(|_| Err(unfinished()))
}

/// Starts `work` now, so that it goes on while a pipeline's later stage is busy. Dropping the
/// returned future stops it.
pub fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let (work, outcome) = with_outcome(Box::pin(work));
    let task = spawn_in_activity(work);
    async move {
        let _task = task;
        outcome.await.unwrap_or_else(|_| Err(unfinished()))
    }
}

/// Keeps `work` a part of the current job or conversion, when a library is to run it in a task of its own.
pub fn in_activity<T: Send + 'static>(work: BoxedFuture<T>) -> BoxedFuture<T> {
    match Activity::current() {
        Some(activity) => Box::pin(activity.watch(work)),
        None => work,
    }
}

/// For work that may open a connection which requests will share. A socket belongs to the runtime that opened it,
/// and a new thread has the priority of the one that started it.
pub async fn in_foreground<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    // Any part of an activity could move halfway.
    if !is_background() && Activity::current().is_none() {
        return Ok(work.await);
    }
    let (work, outcome) = with_outcome(Box::pin(work));
    let _task = spawn_in_foreground(work);
    outcome.await.map_err(|_| unfinished())
}

/// Waits while the current job or conversion has had more than its share of a busy server. [`compute`] does so by
/// itself. Never call it with a connection to the database in hand.
pub async fn wait_for_share() {
    if let Some(pause) = Activity::current().and_then(|activity| activity.pause()) {
        pause.await;
    }
}

struct QueuedWork {
    work: Box<dyn FnOnce() + Send>,
    activity: Option<Activity>,
    /// The caller's, since values that the work drops may start tasks.
    runtime: Handle,
}

impl QueuedWork {
    fn must_move(&self) -> bool {
        self.activity.as_ref().is_some_and(Activity::must_move)
    }

    /// If there is no pool the work is dropped, which its caller sees.
    fn queue(self) {
        if let Some(pool) = threads::compute_pool(is_background() || self.must_move()) {
            pool.spawn_blocking(move || self.run());
        }
    }

    fn run(self) {
        // Its activity has become long while it was queued.
        if self.must_move() {
            return self.queue();
        }
        let Self { work, activity, runtime } = self;
        let _runtime = runtime.enter();
        match activity {
            Some(activity) => activity.measure(work),
            None => work(),
        }
    }
}

fn with_outcome<T: Send + 'static>(work: BoxedFuture<T>) -> (BoxedFuture<()>, oneshot::Receiver<T>) {
    let (sender, receiver) = oneshot::channel();
    let work: BoxedFuture<()> = Box::pin(async move {
        // In a statement of its own, so that what the work holds is released before its caller goes on.
        let outcome = work.await;
        let _ = sender.send(outcome);
    });
    (work, receiver)
}

fn spawn_in_activity(work: BoxedFuture<()>) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(in_activity(Box::pin(in_current(work)))))
}

fn spawn_in_foreground(work: BoxedFuture<()>) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(foreground().spawn(in_current(work)))
}

fn unfinished() -> Error {
    Error::internal("A background task failed: it panicked, or could not be run")
}
