//! Paces the attempts at one commit, while other writers get in first.

use std::time::Duration;

use tokio::time::Instant;

use crate::access::Call;
use crate::catalog::{Catalog, IcebergBase, Writable};
use crate::error::{Error, Result};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ATTEMPTS: u32 = 100;
/// Once this many are lost, other writers are probably quicker.
const ATTEMPTS_IN_RACE: u32 = 2;
const MAX_PAUSE_MS: u64 = 200;

/// How many have begun.
#[derive(Default)]
pub(super) struct Attempts(u32);

impl Attempts {
    /// Waits for the next attempt's turn.
    pub async fn next(&mut self) -> Result<()> {
        if self.0 == MAX_ATTEMPTS {
            return Err(Error::unavailable(format!("Other writers got in first {MAX_ATTEMPTS} times")));
        }
        let pause = rand::random_range(0..=(u64::from(self.0) * 5).min(MAX_PAUSE_MS));
        self.0 += 1;
        tokio::time::sleep(Duration::from_millis(pause)).await;
        Ok(())
    }

    /// What this attempt builds on in a managed table. After lost races, other writers wait for it.
    pub async fn base(&self, catalog: &Catalog, call: &Call, table: &Writable) -> Result<IcebergBase> {
        if self.0 > ATTEMPTS_IN_RACE {
            catalog.reserved_base(call, table).await
        } else {
            catalog.iceberg_base(call, table).await
        }
    }
}

pub(super) fn commit_deadline() -> Instant {
    Instant::now() + COMMIT_TIMEOUT
}
