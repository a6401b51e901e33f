use std::sync::{Arc, LazyLock, RwLock, mpsc};
use std::time::Instant;

use tokio::runtime::Runtime;

use super::*;
use crate::activity::LONG_AFTER;

/// A process has one foreground.
fn in_server<T>(test: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| foreground_runtime().unwrap());
    RUNTIME.block_on(async {
        enable_background();
        test.await
    })
}

fn long_activity() -> Activity {
    let activity = Activity::default();
    activity.count(Instant::now(), LONG_AFTER);
    activity
}

/// Whether a task, a computation and blocking work that are started here run in the background.
async fn where_parts_run() -> [bool; 3] {
    [
        spawned(async { Ok(is_background()) }).await.unwrap(),
        compute(|| Ok(is_background())).await.unwrap(),
        tokio::task::spawn_blocking(is_background).await.unwrap(),
    ]
}

#[test]
fn work_moves_to_the_background_with_all_its_parts_once_it_is_long() {
    in_server(async {
        assert_eq!(where_parts_run().await, [false; 3]);
        let work = async {
            assert!(!is_background());
            let step = || {
                std::thread::sleep(LONG_AFTER);
                Ok(())
            };
            while !is_background() {
                compute(step).await.unwrap();
            }
            assert_eq!(where_parts_run().await, [true; 3]);
            in_foreground(where_parts_run()).await.unwrap()
        };
        assert_eq!(Activity::default().watch(work).await, [false; 3]);
    });
}

#[test]
fn a_librarys_task_that_is_kept_in_the_activity_moves_with_it() {
    in_server(async {
        let (sender, handed_over) = oneshot::channel();
        let work = async { sender.send(in_activity(Box::pin(async { is_background() }))).is_ok() };
        assert!(long_activity().watch(work).await);
        assert!(tokio::spawn(handed_over.await.unwrap()).await.unwrap());
        assert!(!tokio::spawn(in_activity(Box::pin(async { is_background() }))).await.unwrap());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn only_background_threads_have_a_lower_priority() {
    fn niceness() -> Result<i32> {
        rustix::process::getpriority_process(None).map_err(Error::internal)
    }
    in_server(async {
        let usual = niceness().unwrap();
        let work = async {
            let blocking = tokio::task::spawn_blocking(niceness).await.unwrap();
            let computing = compute(niceness).await;
            [niceness(), blocking, computing].map(Result::unwrap)
        };
        assert_eq!(long_activity().watch(work).await, [(usual + 10).min(19); 3]);
        assert_eq!(compute(niceness).await.unwrap(), usual);
    });
}

#[test]
fn a_request_computes_while_long_work_holds_every_core() {
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.write().unwrap();
    let (started, has_started) = mpsc::channel();
    let start = |_| {
        let gate = gate.clone();
        let started = started.clone();
        let hold_core = move || {
            started.send(()).unwrap();
            Ok(gate.read().is_ok())
        };
        tokio::spawn(long_activity().watch(compute(hold_core)))
    };
    let held: Vec<_> = in_server(async { (0..*threads::CORES).map(start).collect() });
    assert_eq!(has_started.iter().take(held.len()).count(), held.len());

    assert_eq!(in_server(compute(|| Ok(7))).unwrap(), 7);
    drop(closed);
    for task in held {
        assert!(in_server(task).unwrap().unwrap());
    }
}

#[test]
fn dropping_work_that_has_moved_stops_it_and_its_tasks() {
    in_server(async {
        let (started, has_started) = oneshot::channel();
        let (held, released) = oneshot::channel::<()>();
        let part = async move {
            let _held = held;
            started.send(is_background()).unwrap();
            std::future::pending::<Result<()>>().await
        };
        let task = tokio::spawn(long_activity().watch(async move { spawned(part).await }));
        assert!(has_started.await.unwrap());
        task.abort();
        assert!(released.await.is_err());
    });
}

#[test]
fn a_panic_reaches_the_caller_as_an_error() {
    fn fail() -> Result<()> {
        panic!("on purpose")
    }
    in_server(async {
        assert!(compute(fail).await.is_err());
        assert!(spawned(async { fail() }).await.is_err());
        assert!(spawned(long_activity().watch(async { fail() })).await.is_err());
        assert!(compute(|| Ok(())).await.is_ok());
    });
}
