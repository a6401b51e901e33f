//! The tables whose folders hold the other format too. One replica at a time works on each, under a lease.

use std::collections::HashSet;

use sandur_core::clock::now_ms;
use sandur_core::error::Result;
use sandur_storage::Location;

use super::names_by_id::as_keys;
use super::sql::{Row, sql};
use super::{Area, Db, Id, Kind, Tx};

#[derive(Clone, Debug)]
pub struct StoredMirror {
    pub entry: Id,
    /// The table's folder, and the connection that writes to it.
    pub area: Area,
    pub poll_seconds: i64,
    /// JSON, whose meaning is the catalog's business.
    pub record: String,
}

fn mirror(row: &Row) -> Result<StoredMirror> {
    Ok(StoredMirror {
        entry: row.id("entry_id")?,
        area: Area { folder: row.location("folder")?, connection: row.id("connection_id")? },
        poll_seconds: row.get("poll_seconds")?,
        record: row.get("record")?,
    })
}

impl Db {
    pub async fn mirror(&self, entry: Id) -> Result<Option<StoredMirror>> {
        sql("SELECT * FROM mirrors WHERE entry_id = $1").id(entry).optional(&self.readers, mirror).await
    }

    /// Those of `tables` that have a mirror.
    pub async fn mirrored_among(&self, tables: &[Id]) -> Result<HashSet<Id>> {
        let mirrored = sql("SELECT given.key AS entry_id FROM json_each(json($1)) AS given \
                            WHERE 1 = (SELECT 1 FROM mirrors WHERE mirrors.entry_id = given.key)");
        Ok(mirrored
            .json(&as_keys(tables))
            .all(&self.readers, |row| row.id("entry_id"))
            .await?
            .into_iter()
            .collect())
    }

    pub async fn table_mirrored_in(&self, folder: &Location) -> Result<Option<Id>> {
        sql("SELECT entry_id FROM mirrors WHERE folder = $1")
            .bind(folder.as_str())
            .optional(&self.readers, |row| row.id("entry_id"))
            .await
    }

    pub async fn mirrored_folders(&self) -> Result<Vec<Location>> {
        sql("SELECT folder FROM mirrors").all(&self.readers, |row| row.location("folder")).await
    }

    /// The connection and table of each that nobody is working on, the longest overdue first.
    pub async fn due_mirrors(&self) -> Result<Vec<(Id, Id)>> {
        sql("SELECT connection_id, entry_id FROM mirrors WHERE due_at <= $1 AND leased_until <= $1 ORDER BY due_at")
            .bind(now_ms())
            .all(&self.readers, |row| Ok((row.id("connection_id")?, row.id("entry_id")?)))
            .await
    }

    /// Takes or renews a lease. `None` if there is no such mirror, it isn't due by `due_by`, or it is taken.
    pub async fn lease_mirror(
        &self,
        entry: Id,
        holder: Id,
        until: i64,
        due_by: i64,
    ) -> Result<Option<StoredMirror>> {
        sql("UPDATE mirrors SET leased_by = $2, leased_until = $3 \
             WHERE entry_id = $1 AND due_at <= $4 AND (leased_by = $2 OR leased_until <= $5) RETURNING *")
        .id(entry)
        .id(holder)
        .bind(until)
        .bind(due_by)
        .bind(now_ms())
        .optional(&self.writers, mirror)
        .await
    }

    /// Stores the record and ends the lease, if it is still the holder's. The mirror is due again after its
    /// `poll_seconds`, or after `max_wait_seconds` if that is less.
    pub async fn release_mirror(
        &self,
        entry: Id,
        holder: Id,
        record: &str,
        max_wait_seconds: i64,
    ) -> Result<()> {
        sql("UPDATE mirrors SET record = $3, leased_by = NULL, leased_until = 0, \
             due_at = $4 + 1000 * CASE WHEN poll_seconds < $5 THEN poll_seconds ELSE $5 END \
             WHERE entry_id = $1 AND leased_by = $2")
        .id(entry)
        .id(holder)
        .bind(record)
        .bind(now_ms())
        .bind(max_wait_seconds)
        .run(&self.writers)
        .await
        .map(drop)
    }
}

impl Tx {
    /// An existing mirror keeps its folder and its record. Fails if another table's mirror has the folder.
    pub async fn save_mirror(&mut self, new: &StoredMirror, due_at: i64) -> Result<()> {
        sql("INSERT INTO mirrors (entry_id, folder, connection_id, poll_seconds, record, due_at) \
             VALUES ($1, $2, $3, $4, $5, $6) \
             ON CONFLICT (entry_id) DO UPDATE SET connection_id = $3, poll_seconds = $4")
        .id(new.entry)
        .bind(new.area.folder.as_str())
        .id(new.area.connection)
        .bind(new.poll_seconds)
        .bind(new.record.as_str())
        .bind(due_at)
        .run(self.connection())
        .await
        .map(drop)
    }

    /// Removes a table's mirror. Returns the table's kind, the mirror's area, and the end of its lease or 0.
    pub async fn take_mirror(&mut self, entry: Id) -> Result<Option<(Kind, Area, i64)>> {
        sql("DELETE FROM mirrors WHERE entry_id = $1 RETURNING *, (SELECT kind FROM entries WHERE id = $1) AS kind")
            .id(entry)
            .optional(self.connection(), |row| Ok((Kind::of(row)?, mirror(row)?.area, row.get("leased_until")?)))
            .await
    }

    pub async fn delete_mirror(&mut self, entry: Id) -> Result<()> {
        sql("DELETE FROM mirrors WHERE entry_id = $1").id(entry).run(self.connection()).await.map(drop)
    }
}
