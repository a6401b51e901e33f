//! Imports, their reviews, and the tables that they keep current.

use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::entries::{entry, entry_columns};
use super::sql::{Row, sql};
use super::{Area, Db, Entry, Id, Tx};

#[derive(Clone)]
pub struct StoredImport {
    pub id: Id,
    pub warehouse: Id,
    pub name: String,
    pub connection: Id,
    pub settings: Value,
    pub last_run: Option<Value>,
    /// Folders that a job writes to, and that no table refers to yet.
    pub scratch: Vec<Area>,
    /// Grows with every change to the import or to which tables it has, and whenever a job starts.
    pub revision: i64,
}

/// What a job has brought in, to be stored with the tables themselves.
pub struct ImportRecord {
    pub import: Id,
    pub revision: i64,
    /// By entry.
    pub members: Vec<(Id, Value)>,
    pub last_run: Value,
}

fn label(id: Id) -> String {
    format!("import {id}")
}

fn import(row: &Row) -> Result<StoredImport> {
    Ok(StoredImport {
        id: row.id("id")?,
        warehouse: row.id("warehouse_id")?,
        name: row.get("name")?,
        connection: row.id("connection_id")?,
        settings: row.json("settings")?,
        last_run: row.json("last_run")?,
        scratch: row.json("scratch")?,
        revision: row.get("revision")?,
    })
}

fn unless_changed(rows: u64) -> Result<()> {
    if rows == 1 { Ok(()) } else { Err(Error::unavailable("The import was changed meanwhile; try again")) }
}

impl Db {
    /// By name.
    pub async fn imports(&self, warehouse: Id) -> Result<Vec<StoredImport>> {
        sql("SELECT * FROM imports WHERE warehouse_id = $1 ORDER BY name")
            .id(warehouse)
            .all(&self.readers, import)
            .await
    }

    pub async fn import_named(&self, warehouse: Id, name: &str) -> Result<Option<StoredImport>> {
        sql("SELECT * FROM imports WHERE warehouse_id = $1 AND name = $2")
            .id(warehouse)
            .bind(name)
            .optional(&self.readers, import)
            .await
    }

    /// An import's catalog, with its secrets.
    pub async fn remote_catalog<T: DeserializeOwned>(&self, import: Id) -> Result<Option<T>> {
        sql("SELECT sealed_catalog FROM imports WHERE id = $1 AND sealed_catalog IS NOT NULL")
            .id(import)
            .optional(&self.readers, |row| {
                self.key.open(&label(import), &row.get::<String>("sealed_catalog")?)
            })
            .await
    }

    /// The import as it is now. No attempt that took it earlier can store anything any more.
    pub async fn take_import(&self, id: Id) -> Result<Option<StoredImport>> {
        sql("UPDATE imports SET revision = revision + 1 WHERE id = $1 RETURNING *")
            .id(id)
            .optional(&self.writers, import)
            .await
    }

    pub async fn set_import_scratch(&self, taken: &StoredImport, scratch: &[Area]) -> Result<()> {
        let set = sql("UPDATE imports SET scratch = $3 WHERE id = $1 AND revision = $2");
        unless_changed(set.id(taken.id).bind(taken.revision).json(&scratch).run(&self.writers).await?)
    }

    /// Does nothing if the import has changed since it was taken.
    pub async fn record_import_failure(&self, taken: &StoredImport, last_run: &impl Serialize) -> Result<()> {
        let set = sql("UPDATE imports SET last_run = $3 WHERE id = $1 AND revision = $2");
        let set = set.id(taken.id).bind(taken.revision).json(last_run);
        set.run(&self.writers).await.map(drop)
    }

    /// In the order of their making, and without those that were dropped.
    pub async fn import_members<T: DeserializeOwned>(&self, import: Id) -> Result<Vec<(Entry, T)>> {
        sql(concat!(
            "SELECT t.member, ",
            entry_columns!(),
            " FROM import_tables t JOIN entries e ON e.id = t.entry_id JOIN namespaces n ON n.id = e.namespace_id \
             LEFT JOIN conversions c ON c.entry_id = e.id WHERE t.import_id = $1 AND e.state = 'live' ORDER BY e.id"
        ))
        .id(import)
        .all(&self.readers, |row| Ok((entry(row)?, row.json("member")?)))
        .await
    }

    /// The name of the import that keeps a table current.
    pub async fn import_of(&self, entry: Id) -> Result<Option<String>> {
        sql("SELECT i.name FROM import_tables t JOIN imports i ON i.id = t.import_id WHERE t.entry_id = $1")
            .id(entry)
            .optional(&self.readers, |row| row.get("name"))
            .await
    }

    pub async fn import_review<T: DeserializeOwned>(&self, import: Id, id: Id) -> Result<Option<T>> {
        sql("SELECT review FROM import_reviews WHERE import_id = $1 AND id = $2")
            .id(import)
            .id(id)
            .optional(&self.readers, |row| row.json("review"))
            .await
    }
}

impl Tx {
    /// Inserts an import, or replaces the settings of the one with this id and revision.
    pub async fn save_import(
        &mut self,
        import: &StoredImport,
        catalog: Option<&impl Serialize>,
    ) -> Result<()> {
        let sealed = catalog.map(|catalog| self.key.seal(&label(import.id), catalog)).transpose()?;
        let saved =
            sql("INSERT INTO imports (id, warehouse_id, name, connection_id, settings, sealed_catalog, \
             scratch, revision) VALUES ($1, $2, $3, $4, $5, $6, '[]', $7) ON CONFLICT (id) DO UPDATE \
             SET connection_id = $4, settings = $5, sealed_catalog = $6, revision = $7 + 1 \
             WHERE imports.revision = $7")
            .id(import.id)
            .id(import.warehouse)
            .bind(import.name.as_str())
            .id(import.connection)
            .json(&import.settings)
            .bind(sealed)
            .bind(import.revision);
        unless_changed(saved.run(self.connection()).await.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Error::new(error.kind(), format!("Import already exists: {}", import.name))
            }
            _ => error,
        })?)
    }

    /// Fails unless the import is as it was read. If so, a job that is under way starts again.
    pub async fn change_import(&mut self, import: &StoredImport) -> Result<()> {
        let changed = sql("UPDATE imports SET revision = revision + 1 WHERE id = $1 AND revision = $2");
        unless_changed(changed.id(import.id).bind(import.revision).run(self.connection()).await?)
    }

    pub async fn delete_import(&mut self, id: Id) -> Result<()> {
        sql("DELETE FROM imports WHERE id = $1").id(id).run(self.connection()).await.map(drop)
    }

    /// Also forgets the import's reviews that were made before `expired_ms`.
    pub async fn insert_import_review(
        &mut self,
        import: Id,
        id: Id,
        review: &(impl Serialize + Sync),
        expired_ms: i64,
    ) -> Result<()> {
        sql("DELETE FROM import_reviews WHERE import_id = $1 AND created_at < $2")
            .id(import)
            .bind(expired_ms)
            .run(self.connection())
            .await?;
        sql("INSERT INTO import_reviews (id, import_id, review, created_at) VALUES ($1, $2, $3, $4)")
            .id(id)
            .id(import)
            .json(review)
            .bind(now_ms())
            .run(self.connection())
            .await
            .map(drop)
    }

    /// Fails if the import has changed since it was taken. Its scratch folders are tables' own from now on.
    pub async fn record_import(&mut self, record: &ImportRecord) -> Result<()> {
        let recorded = sql("UPDATE imports SET last_run = $3, scratch = '[]', revision = revision + 1 \
             WHERE id = $1 AND revision = $2")
        .id(record.import)
        .bind(record.revision)
        .json(&record.last_run);
        unless_changed(recorded.run(self.connection()).await?)?;
        for (entry, member) in &record.members {
            sql("INSERT INTO import_tables (entry_id, import_id, member) VALUES ($1, $2, $3) \
                 ON CONFLICT (entry_id) DO UPDATE SET member = $3")
            .id(*entry)
            .id(record.import)
            .json(member)
            .run(self.connection())
            .await?;
        }
        Ok(())
    }

    pub async fn detach_from_import(&mut self, entry: Id) -> Result<()> {
        sql("DELETE FROM import_tables WHERE entry_id = $1").id(entry).run(self.connection()).await.map(drop)
    }
}
