//! One queue for each id, within this process. They save wasted work; the database's swap keeps things right.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

use crate::state::Id;

/// Each holder may leave a `T` for the next, which lasts while anyone holds or waits.
pub(super) struct Queues<T>(Mutex<HashMap<Id, Weak<Queue<T>>>>);

impl<T> Default for Queues<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> Queues<T> {
    /// First come, first served.
    pub async fn turn(&self, id: Id) -> OwnedMutexGuard<T> {
        self.queue(id).lock_owned().await
    }

    fn queue(&self, id: Id) -> Arc<Queue<T>> {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(queue) = queues.get(&id).and_then(Weak::upgrade) {
            return queue;
        }
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::default();
        queues.insert(id, Arc::downgrade(&queue));
        queue
    }
}
