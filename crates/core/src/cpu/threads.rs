//! The two runtimes, their pools for computation, and how busy the foreground is. Threads start on first use.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::{Error, Result};

/// The allocator keeps megabytes for each thread. After a burst of file reads, blocking threads take turns at
/// the work, so with tokio's 10 seconds none would ever end.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(20);
/// The foreground is busy if its threads have worked for this share of the time since the last sample.
const BUSY_SHARE: f64 = 0.25;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static FOREGROUND: OnceLock<Handle> = OnceLock::new();

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// The runtime for a command.
pub fn foreground_runtime() -> Result<Runtime> {
    async_builder().thread_name("sandur-async").build().map_err(Error::internal)
}

/// Makes the current runtime the foreground, which must then last as long as the process. Until this is called
/// there are no requests to protect, and no work moves to the background.
pub fn enable_background() {
    FOREGROUND.get_or_init(Handle::current);
}

/// Where to spawn a task that requests may wait for, if a job can start it too.
pub fn foreground() -> Handle {
    FOREGROUND.get().cloned().unwrap_or_else(Handle::current)
}

/// Whether this thread is one of those with a lower priority.
pub fn is_background() -> bool {
    IS_BACKGROUND.get()
}

pub(crate) fn is_background_enabled() -> bool {
    FOREGROUND.get().is_some()
}

/// `None` while it can't be started, as when the process is out of files. It is never shut down.
pub(crate) fn background() -> Option<Handle> {
    static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut runtime = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    if runtime.is_none() {
        *runtime = async_builder().thread_name("sandur-bg").on_thread_start(become_background).build().ok();
    }
    runtime.as_ref().map(|runtime| runtime.handle().clone())
}

/// A runtime of which only the blocking pool is used.
pub(super) fn compute_pool(in_background: bool) -> Option<&'static Runtime> {
    static NORMAL: LazyLock<Option<Runtime>> =
        LazyLock::new(|| compute_builder().thread_name("sandur-cpu").build().ok());
    static LOW: LazyLock<Option<Runtime>> = LazyLock::new(|| {
        compute_builder().thread_name("sandur-bg-cpu").on_thread_start(become_background).build().ok()
    });
    if in_background { LOW.as_ref() } else { NORMAL.as_ref() }
}

fn async_builder() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().thread_keep_alive(IDLE_THREAD_LIFE);
    builder
}

fn compute_builder() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(*CORES);
    builder
}

fn become_background() {
    IS_BACKGROUND.set(true);
    // Elsewhere these calls would change the whole process.
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{getpid, getpriority_process, setpriority_process};
        // A tenth of a contested core. With the 1.5% that 19 gives, any busy program on the machine would stall jobs.
        const NICER_BY: i32 = 10;
        // From the main thread's, since this one may have inherited a lowered priority.
        if let Ok(usual) = getpriority_process(Some(getpid())) {
            // A sandbox may refuse, and then only the pauses protect requests.
            let _ = setpriority_process(None, usual + NICER_BY);
        }
    }
}

/// Whether requests have lately kept the foreground busy.
pub(crate) fn is_foreground_busy() -> bool {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    static LAST_SAMPLE: Mutex<Option<(Instant, Duration)>> = Mutex::new(None);
    if let Some(foreground) = FOREGROUND.get()
        && let Ok(mut last) = LAST_SAMPLE.try_lock()
        && last.is_none_or(|(time, _)| time.elapsed() >= SAMPLE_INTERVAL)
    {
        let metrics = foreground.metrics();
        let workers = metrics.num_workers();
        let worked: Duration = (0..workers).map(|worker| metrics.worker_total_busy_duration(worker)).sum();
        if let Some((time, before)) = last.replace((Instant::now(), worked)) {
            let share = worked.saturating_sub(before).div_duration_f64(time.elapsed()) / workers as f64;
            IS_BUSY.store(share >= BUSY_SHARE, Ordering::Relaxed);
        }
    }
    IS_BUSY.load(Ordering::Relaxed)
}
