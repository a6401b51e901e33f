//! Follows one job or conversion through all its tasks: whether it is moving, and how much of the cores it takes.
//!
//! Short work stays in the foreground, since a load may be waiting for it. Long work moves to the background, and
//! pauses while requests keep the server busy. A lower priority alone is not enough: a thread that has got a core keeps
//! it until the scheduler's next tick, and a container's limit on CPU stops all its threads alike.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::time::Sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::cpu::threads;
use crate::trace::in_current;

const CHECKS_IN_PERIOD: u32 = 4;
/// Work is long once its polls and computations have taken this much time.
pub(crate) const LONG_AFTER: Duration = Duration::from_millis(50);
/// On a busy server, long work gets one part in this many of the cores' time.
const SHARES: u32 = 4;
/// A request may be waiting for something that the work holds, such as a value that it is making for the cache.
const MAX_PAUSE: Duration = Duration::from_millis(500);

tokio::task_local! {
    static CURRENT: Activity;
}

/// What some work, and all that it starts through [`crate::cpu`], is doing. Clones share that.
#[derive(Clone, Default)]
pub struct Activity(Arc<Signs>);

#[derive(Default)]
struct Signs {
    was_polled: AtomicBool,
    /// Those that run, and those that wait for a core.
    computations: AtomicUsize,
    foreground_nanos: AtomicU64,
    paused_until: Mutex<Option<Instant>>,
}

/// Keeps its work from counting as stalled.
pub(crate) struct Computation(Activity);

impl Activity {
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Runs `work` as a part of this activity, and in a task of the background once the activity is long. Dropping
    /// the returned future stops it in either place.
    pub async fn watch<T: Send + 'static>(self, work: impl Future<Output = T> + Send + 'static) -> T {
        let mut work = Box::pin(CURRENT.scope(self.clone(), work));
        let until_moved = poll_fn(|context| {
            if self.must_move()
                && let Some(background) = threads::background()
            {
                return Poll::Ready(Err(background));
            }
            self.measure(|| work.as_mut().poll(context)).map(Ok)
        });
        let background = match until_moved.await {
            Ok(outcome) => return outcome,
            Err(background) => background,
        };
        let rest = poll_fn(move |context| self.measure(|| work.as_mut().poll(context)));
        match AbortOnDropHandle::new(background.spawn(in_current(rest))).await {
            Ok(outcome) => outcome,
            // The background is never shut down, so nothing else ends the task.
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }

    /// Whether the activity is long, and this thread is in the foreground.
    pub(crate) fn must_move(&self) -> bool {
        let used = Duration::from_nanos(self.0.foreground_nanos.load(Ordering::Relaxed));
        used >= LONG_AFTER && !threads::is_background() && threads::is_background_enabled()
    }

    /// Runs one poll or computation, and counts the time that it takes.
    pub(crate) fn measure<T>(&self, step: impl FnOnce() -> T) -> T {
        self.0.was_polled.store(true, Ordering::Relaxed);
        let began = Instant::now();
        let outcome = step();
        self.count(began, began.elapsed());
        outcome
    }

    pub(crate) fn count(&self, began: Instant, took: Duration) {
        if !threads::is_background() {
            self.0.foreground_nanos.fetch_add(took.as_nanos() as u64, Ordering::Relaxed);
        } else if threads::is_foreground_busy() {
            let mut until = self.paused_until();
            *until = Some(end_of_pause(*until, began, took, *threads::CORES));
        }
    }

    /// What to wait for before starting more work. `None` if the activity is within its share.
    pub(crate) fn pause(&self) -> Option<Sleep> {
        let until = (*self.paused_until())?;
        (until > Instant::now()).then(|| tokio::time::sleep_until(until.into()))
    }

    fn paused_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.paused_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn begin_computation(self) -> Computation {
        self.0.computations.fetch_add(1, Ordering::Relaxed);
        Computation(self)
    }

    /// Returns once the work has done nothing for a whole `period`.
    pub async fn stalled(&self, period: Duration) {
        let mut idle_checks = 0;
        while idle_checks < CHECKS_IN_PERIOD {
            tokio::time::sleep(period / CHECKS_IN_PERIOD).await;
            let is_active = self.0.was_polled.swap(false, Ordering::Relaxed)
                || self.0.computations.load(Ordering::Relaxed) > 0;
            idle_checks = if is_active { 0 } else { idle_checks + 1 };
        }
    }
}

/// When a step would have ended, after those before it, on the activity's share of the cores.
fn end_of_pause(earlier: Option<Instant>, began: Instant, took: Duration, cores: usize) -> Instant {
    let start = earlier.map_or(began, |earlier| earlier.max(began));
    let on_share = took * SHARES / u32::try_from(cores).unwrap_or(u32::MAX);
    (start + on_share).min(began + took + MAX_PAUSE)
}

impl Drop for Computation {
    fn drop(&mut self) {
        self.0.0.computations.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_hold_work_to_a_quarter_of_the_cores_and_have_a_limit() {
        let began = Instant::now();
        let step = Duration::from_millis(10);
        let after_steps_at_once = |steps: usize, cores: usize| {
            let end = (0..steps).fold(None, |earlier, _| Some(end_of_pause(earlier, began, step, cores)));
            end.unwrap() - began
        };
        assert_eq!(after_steps_at_once(1, 2), 2 * step);
        assert_eq!(after_steps_at_once(2, 2), 4 * step);
        assert_eq!(after_steps_at_once(2, 8), step);
        assert_eq!(after_steps_at_once(1000, 2), step + MAX_PAUSE);

        let much_later = began + 100 * step;
        assert_eq!(end_of_pause(Some(began), much_later, step, 1), much_later + 4 * step);
    }
}
