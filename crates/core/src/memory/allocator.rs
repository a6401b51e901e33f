//! Keeps the memory that the allocator holds for reuse from adding to a job's peak.
//!
//! A block that is returned to the system must be faulted in again, which can cost more than the work done in it. So a
//! job's freed blocks are kept, and returned only when the process outgrows the most that it has needed.

use std::ffi::c_long;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use mimalloc::sys::mi_option_arena_purge_immediate_size as LARGEST_KEPT;

use super::budget;

/// Large, because a returned block's pages must be faulted in again, which slows large commits and conversions.
const USUAL_KIB: c_long = 12_000;
/// Enough for the buffer of a row group.
const WATCHED_KIB: c_long = 256 << 10;
/// Where the process's size can't be watched. Buffers that are kept then add up to several times a job's budget.
const UNWATCHED_KIB: c_long = 256;
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How far unused blocks may raise the peak. Between these it is an eighth of the share for jobs.
const MIN_SLACK_BYTES: usize = 8 << 20;
const MAX_SLACK_BYTES: usize = 64 << 20;

struct Jobs {
    count: usize,
    is_watched: bool,
}

static JOBS: Mutex<Jobs> = Mutex::new(Jobs { count: 0, is_watched: false });

/// Makes the process return only very large blocks to the system as soon as they are freed.
pub(super) fn set_up() {
    jobs().configure_allocator();
}

/// While one exists, unused blocks are returned as soon as they raise the process's peak by more than a little.
pub struct EagerRelease(());

impl EagerRelease {
    pub fn begin() -> Self {
        let mut jobs = jobs();
        jobs.count += 1;
        if !jobs.is_watched
            && let Some(resident) = resident_bytes()
        {
            let watcher = thread::Builder::new().name("sandur-memory".to_owned());
            jobs.is_watched = watcher.spawn(move || watch(resident)).is_ok();
        }
        jobs.configure_allocator();
        Self(())
    }
}

impl Drop for EagerRelease {
    fn drop(&mut self) {
        let mut jobs = jobs();
        jobs.count -= 1;
        jobs.configure_allocator();
    }
}

impl Jobs {
    fn configure_allocator(&self) {
        let largest = match (self.count, self.is_watched) {
            (0, _) => USUAL_KIB,
            (_, true) => WATCHED_KIB,
            (_, false) => UNWATCHED_KIB,
        };
        mimalloc::option_set(LARGEST_KEPT, largest);
    }
}

fn jobs() -> MutexGuard<'static, Jobs> {
    JOBS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs until no job is left. `needed` grows to the most that stayed resident after a release.
fn watch(mut needed: usize) {
    let slack = (budget().jobs / 8).clamp(MIN_SLACK_BYTES, MAX_SLACK_BYTES);
    while goes_on_watching() {
        thread::sleep(CHECK_INTERVAL);
        if resident_bytes().is_none_or(|resident| resident > needed + slack) {
            mimalloc::collect(true);
            needed = needed.max(resident_bytes().unwrap_or(0));
        }
    }
    mimalloc::collect(true);
}

fn goes_on_watching() -> bool {
    let mut jobs = jobs();
    jobs.is_watched = jobs.count > 0;
    jobs.is_watched
}

/// `None` on systems other than Linux.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
}
