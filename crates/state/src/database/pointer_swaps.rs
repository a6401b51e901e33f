//! On Postgres, one statement moves the pointers of all the commits that wait, and stores their events and receipts.
//!
//! It passes over a row that is locked. So it can't deadlock with another replica, and one table can't hold up the
//! others. A commit that it didn't make is tried again in a transaction, which waits for the row and finds the cause.

use sandur_core::error::Result;
use serde::Serialize;

use super::batches::{BatchSession, Request};
use super::errors::unconfirmed;
use super::events::EventRow;
use super::receipts::ReceiptRow;
use super::sql::{Row, span_of, sql};
use super::{Db, Entry, Id, Receipt};
use crate::events::NewEvent;

/// Of two swaps of one row, only one is in `moved`. A receipt whose key is taken fails the whole statement, and
/// receipts are inserted in order, so that two statements can't wait for each other's.
const SWAP_ALL: &str = "WITH swaps AS MATERIALIZED ( \
        SELECT * FROM ROWS FROM (json_to_recordset($1::json) AS (id TEXT, revision BIGINT, location TEXT, hash TEXT, \
            protected BIGINT, tag TEXT, recorded_at BIGINT, event_type TEXT, warehouse TEXT, content TEXT, caller TEXT, \
            idempotency_key TEXT, fingerprint TEXT, sealed_outcome TEXT, expires_at BIGINT)) WITH ORDINALITY AS given \
        WHERE 'live' = (SELECT state FROM entries WHERE id = given.id FOR NO KEY UPDATE SKIP LOCKED)), \
    moved AS (UPDATE entries SET metadata_location = swaps.location, metadata_hash = swaps.hash, \
            revision = swaps.revision, protected = swaps.protected \
        FROM swaps WHERE entries.id = swaps.id AND entries.revision = swaps.revision - 1 RETURNING swaps.*), \
    recorded AS (INSERT INTO events (arrival, tag, recorded_at, type, warehouse, content) \
        SELECT (SELECT MAX(arrival) + 1 FROM events), tag, recorded_at, event_type, \
            (SELECT name FROM warehouses WHERE id = moved.warehouse), content FROM moved), \
    receipted AS (INSERT INTO receipts (caller, idempotency_key, fingerprint, sealed_outcome, expires_at) \
        SELECT caller, idempotency_key, fingerprint, sealed_outcome, expires_at FROM moved \
        WHERE caller IS NOT NULL ORDER BY caller, idempotency_key) \
    SELECT ordinality FROM moved";

#[derive(Serialize)]
pub(super) struct PointerSwap {
    id: Id,
    revision: i64,
    location: String,
    hash: String,
    protected: i64,
    #[serde(flatten)]
    event: EventRow,
    #[serde(flatten)]
    receipt: Option<ReceiptRow>,
}

impl Db {
    /// As [`Tx::swap_entry`](super::Tx::swap_entry), [`Tx::record`](super::Tx::record) and
    /// [`Tx::commit_with`](super::Tx::commit_with), for a live entry of which only the pointer changed.
    ///
    /// False if nothing was done, which says nothing about the entry: use a transaction then.
    pub async fn move_pointer_in_batch(
        &self,
        entry: &Entry,
        event: NewEvent,
        receipt: Option<&Receipt>,
        outcome: &(impl Serialize + Sync),
    ) -> Result<bool> {
        let Some(pointer) = &entry.pointer else { return Ok(false) };
        if !self.writers.is_postgres() {
            return Ok(false);
        }
        let swap = PointerSwap {
            id: entry.id,
            revision: entry.revision,
            location: pointer.location.clone(),
            hash: pointer.hash.clone(),
            protected: i64::from(entry.protected),
            event: EventRow::of(&event)?,
            receipt: receipt.map(|receipt| receipt.row(&self.key, Ok(outcome))).transpose()?,
        };
        let span = span_of(SWAP_ALL);
        let moved = self.pointer_swaps.ask(swap).await;
        let moved = moved.unwrap_or_else(|| Err(unconfirmed("its statement was given up")));
        span.set_outcome(&moved);
        if let (Ok(true), Some(receipt)) = (&moved, receipt) {
            receipt.mark_stored();
        }
        moved
    }
}

impl Request for PointerSwap {
    type Answer = Result<bool>;

    async fn answer_all(swaps: Vec<Self>, session: &mut BatchSession) -> Vec<Result<bool>> {
        let moved = match session.all(sql(SWAP_ALL).json(&swaps), position_of_moved).await {
            Ok(moved) => moved.unwrap_or_default(),
            Err(error) => return vec![Err(error); swaps.len()],
        };
        (0..swaps.len()).map(|position| Ok(moved.contains(&position))).collect()
    }
}

/// The statement has been committed, so a failure here must not look like a refusal.
fn position_of_moved(row: &Row) -> Result<usize> {
    row.position().map_err(unconfirmed)
}
