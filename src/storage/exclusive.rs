//! Creates the file that makes a commit, and finds out what became of it when the answer is lost.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Location, Store};
use crate::error::{Error, ErrorKind, Result};

const ATTEMPTS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);
/// Reading back is worth the wait even after the deadline.
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(10);

impl Store {
    /// True if the file now holds `content`, which no other writer may have, and false if another writer's
    /// file is there. After [`ErrorKind::CommitStateUnknown`] the file may yet appear.
    pub async fn create_exclusively(
        &self,
        location: &Location,
        content: Bytes,
        deadline: Instant,
    ) -> Result<bool> {
        self.writing_client(location)?;
        let mut attempt = 0;
        loop {
            let cause = match timeout_at(deadline, self.put_if_absent(location, content.clone())).await {
                Ok(Ok(())) => return Ok(true),
                Ok(Err(error)) if attempt == 0 && error.kind() == ErrorKind::Refused => return Err(error),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the store did not answer in time".to_owned(),
            };
            // Even "already exists" proves nothing: the client repeats a request whose answer was lost.
            match timeout(READ_BACK_TIMEOUT, self.get(location, content.len() as u64)).await {
                Ok(Ok(found)) => return Ok(found == content),
                Ok(Err(error)) if error.kind() == ErrorKind::TooLarge => return Ok(false),
                _ => attempt += 1,
            }
            if attempt == ATTEMPTS || Instant::now() + PAUSE >= deadline {
                let message = format!("{location} may or may not have been written: {cause}");
                return Err(Error::new(ErrorKind::CommitStateUnknown, message));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
