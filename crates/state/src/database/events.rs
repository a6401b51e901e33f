//! The event log.
//!
//! Transactions commit in another order than they insert, so a position that was given at the insert could appear
//! behind a reader. A change therefore inserts its event without one, and takes no lock for it. Readers number the
//! committed events, one reader at a time, in the order of `arrival`. That is one more than the highest which the
//! insert can see, so an event follows those of all the changes that its own change has seen or waited for.

use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result};
use serde::Serialize;

use super::sql::{Row, Sql, sql};
use super::{Db, Id, Tx};
use crate::events::{Event, EventId, NewEvent};

/// The most rows that one statement numbers or deletes.
const BATCH_ROWS: i64 = 1000;

/// A statement that changes one row or none, and whose events are stored only if it changes one.
pub(super) struct Change {
    pub alone: &'static str,
    /// Postgres can insert an event in the same statement, which spares three round trips. SQLite can't, and has none.
    pub with_event: &'static str,
}

/// Makes a [`Change`] of a statement and the numbers of the five parameters that follow its own.
macro_rules! change {
    (@insert $tag:literal, $time:literal, $event_type:literal, $warehouse:literal, $content:literal) => {
        concat!(
            "INSERT INTO events (arrival, tag, recorded_at, type, warehouse, content) \
             SELECT (SELECT MAX(arrival) + 1 FROM events), $", $tag, ", $", $time, ", $", $event_type,
            ", (SELECT name FROM warehouses WHERE id = $", $warehouse, "), $", $content
        )
    };
    ($statement:literal, [$($number:literal),*]) => {
        $crate::database::events::Change {
            alone: $statement,
            with_event: concat!(
                "WITH changed AS (", $statement, " RETURNING 1) ", change!(@insert $($number),*), " FROM changed"
            ),
        }
    };
}
pub(super) use change;

/// What is stored of a new event.
#[derive(Serialize)]
pub(super) struct EventRow {
    tag: String,
    recorded_at: i64,
    event_type: &'static str,
    warehouse: Option<Id>,
    content: String,
}

impl EventRow {
    pub fn of(event: &NewEvent) -> Result<Self> {
        Ok(Self {
            tag: hex::encode(rand::random::<[u8; 8]>()),
            recorded_at: now_ms(),
            event_type: event.event_type.as_str(),
            warehouse: event.warehouse,
            content: serde_json::to_string(&event.content).map_err(Error::internal)?,
        })
    }
}

fn bind_event(statement: Sql, event: &NewEvent) -> Result<Sql> {
    let EventRow { tag, recorded_at, event_type, warehouse, content } = EventRow::of(event)?;
    Ok(statement.bind(tag).bind(recorded_at).bind(event_type).optional_id(warehouse).bind(content))
}

fn event_id(row: &Row) -> Result<EventId> {
    Ok(EventId { position: row.get("position")?, tag: row.get("tag")? })
}

fn event(row: &Row) -> Result<Event> {
    Ok(Event {
        id: event_id(row)?,
        event_type: row.get("type")?,
        recorded_at_ms: row.get("recorded_at")?,
        warehouse: row.get("warehouse")?,
        content: row.json("content")?,
    })
}

fn emptied() -> Error {
    Error::internal("The table `events` has been emptied, and needs the row at which its events begin")
}

impl Tx {
    /// Call it after the change's own statements, so that it follows the events of whoever those waited for.
    #[sandur_core::boxed]
    pub async fn record(&mut self, event: NewEvent) -> Result<()> {
        bind_event(sql(change!(@insert 1, 2, 3, 4, 5)), &event)?.run(self.connection()).await.map(drop)
    }
}

impl Db {
    /// Makes `change` and stores `events`, or neither. `bind` binds the change's own parameters.
    pub(super) async fn change_with_events(
        &self,
        change: Change,
        bind: impl FnOnce(Sql) -> Sql,
        events: Vec<NewEvent>,
    ) -> Result<bool> {
        if let [event] = &events[..]
            && self.writers.is_postgres()
        {
            return Ok(bind_event(bind(sql(change.with_event)), event)?.run(&self.writers).await? == 1);
        }
        let mut tx = self.begin().await?;
        if bind(sql(change.alone)).run(tx.connection()).await? != 1 {
            return Ok(false);
        }
        for event in events {
            tx.record(event).await?;
        }
        tx.commit().await.map(|()| true)
    }

    /// Numbers the events that were committed before this call, and gives the id of the log's last.
    pub async fn newest_event(&self) -> Result<EventId> {
        let (newest, has_unnumbered) = self.end_of_log().await?;
        if !has_unnumbered {
            return Ok(newest);
        }
        // Whatever became of the numbering, the reader's request has changed nothing.
        let unavailable = |error: Error| Error::unavailable(error.message());
        while self.number_events().await.map_err(unavailable)? == BATCH_ROWS.unsigned_abs() {}
        Ok(self.end_of_log().await?.0)
    }

    /// The last numbered event, and whether others wait for a number.
    async fn end_of_log(&self) -> Result<(EventId, bool)> {
        sql("SELECT position, tag, (SELECT MIN(arrival) FROM events WHERE position IS NULL) AS unnumbered \
             FROM events WHERE position IS NOT NULL ORDER BY position DESC LIMIT 1")
        .optional(&self.readers, |row| Ok((event_id(row)?, row.get::<Option<i64>>("unnumbered")?.is_some())))
        .await?
        .ok_or_else(emptied)
    }

    async fn number_events(&self) -> Result<u64> {
        let mut tx = self.begin().await?;
        sql("UPDATE settings SET value = value WHERE name = 'events-lock'").run(tx.connection()).await?;
        let numbered = sql("UPDATE events SET position = numbered.position FROM ( \
                 SELECT arrival, tag, (SELECT MAX(position) FROM events WHERE position IS NOT NULL) \
                     + ROW_NUMBER() OVER (ORDER BY arrival, tag) AS position \
                 FROM (SELECT arrival, tag FROM events WHERE position IS NULL ORDER BY arrival, tag LIMIT $1) AS oldest \
             ) AS numbered WHERE events.arrival = numbered.arrival AND events.tag = numbered.tag")
        .bind(BATCH_ROWS)
        .run(tx.connection())
        .await?;
        tx.commit().await.map(|()| numbered)
    }

    /// Up to `limit` numbered events that follow `after`, or else the oldest that are kept; and the id that they follow.
    /// One statement reads both, so a deletion meanwhile can't leave a gap.
    pub async fn events_after(&self, after: Option<&EventId>, limit: i64) -> Result<(EventId, Vec<Event>)> {
        let mut events = sql("SELECT * FROM events WHERE position >= $1 ORDER BY position LIMIT $2")
            .bind(after.map_or(0, |after| after.position))
            .bind(limit + 1)
            .all(&self.readers, event)
            .await?
            .into_iter();
        let start = match (events.next(), after) {
            (Some(first), None) => first.id,
            (Some(first), Some(after)) if first.id == *after => first.id,
            (Some(first), Some(after)) if after.is_before(&first.id) => {
                let message = "Events that follow `after` have expired (events-expired). Read the present state of \
                               the tables, and go on without `after`, or with `latest`";
                return Err(Error::refused("events-expired", message));
            }
            (_, Some(_)) => {
                let message = "The log has no event with the id in `after` (unknown-event), as when the catalog has \
                               been restored from a backup. Read the present state of the tables, and go on without \
                               `after`, or with `latest`";
                return Err(Error::refused("unknown-event", message));
            }
            (None, None) => return Err(emptied()),
        };
        Ok((start, events.collect()))
    }

    /// Up to `limit` numbered events that precede `before`, or else the newest; newest first.
    pub async fn events_before(&self, before: Option<&EventId>, limit: i64) -> Result<Vec<Event>> {
        sql("SELECT * FROM events WHERE position < $1 \
             AND position > (SELECT MIN(position) FROM events WHERE position IS NOT NULL) \
             ORDER BY position DESC LIMIT $2")
        .bind(before.map_or(i64::MAX, |before| before.position))
        .bind(limit)
        .all(&self.readers, event)
        .await
    }

    /// The last of them stays, unseen, so that a reader who has had them all can go on from there.
    pub async fn forget_events_before(&self, time_ms: i64) -> Result<()> {
        loop {
            let forgotten = sql("DELETE FROM events WHERE position < (SELECT MAX(position) FROM ( \
                     SELECT position, recorded_at FROM events WHERE position IS NOT NULL ORDER BY position LIMIT $2 \
                 ) AS oldest WHERE recorded_at < $1)")
            .bind(time_ms)
            .bind(BATCH_ROWS);
            if forgotten.run(&self.writers).await? == 0 {
                return Ok(());
            }
        }
    }
}
