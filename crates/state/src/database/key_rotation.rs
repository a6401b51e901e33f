//! Puts all that the secret key protects under a new one, in one transaction.

use sandur_core::error::Result;
use sandur_core::secret::{Secret, SecretKey};
use serde_json::value::RawValue;

use super::db::key_check;
use super::pool::Session;
use super::sql::{Row, sql};
use super::{Db, ExclusiveDb, receipts};

/// The label of the setting `hash-keys`.
const HASH_KEYS: &str = "hash keys";
const RECEIPTS_AT_ONCE: i64 = 1000;

/// A column whose values are sealed under the label `{label} {id}`.
struct SealedColumn {
    /// As `table.column`.
    name: &'static str,
    label: &'static str,
    select: &'static str,
    update: &'static str,
}

macro_rules! sealed {
    ($table:literal, $column:literal, $label:literal) => {
        SealedColumn {
            name: concat!($table, ".", $column),
            label: $label,
            select: concat!(
                "SELECT id, ",
                $column,
                " AS sealed FROM ",
                $table,
                " WHERE ",
                $column,
                " IS NOT NULL"
            ),
            update: concat!("UPDATE ", $table, " SET ", $column, " = $2 WHERE id = $1"),
        }
    };
}

/// All but that of `receipts`, whose rows have no id.
const SEALED_COLUMNS: &[SealedColumn] = &[
    sealed!("access_keys", "sealed_secret", "access key"),
    sealed!("connections", "sealed_settings", "connection"),
    sealed!("imports", "sealed_catalog", "import"),
    sealed!("subscriptions", "sealed_secret", "subscription"),
];

impl Db {
    /// For [`SecretKey::with_hash_keys`].
    pub(super) async fn hash_keys(&self) -> Result<Vec<Secret>> {
        let open = |row: &Row| self.key.open::<Vec<Secret>>(HASH_KEYS, &row.get::<String>("value")?);
        let select = sql("SELECT value FROM settings WHERE name = 'hash-keys'");
        Ok(select.optional(&self.readers, open).await?.unwrap_or_default())
    }
}

impl ExclusiveDb {
    /// Afterwards only `new` opens the database. A failure of the commit leaves open which key does.
    pub async fn rotate_key(&mut self, new: &Secret) -> Result<()> {
        let mut hash_keys = self.db.hash_keys().await?;
        if hash_keys.is_empty() {
            hash_keys.push(self.key.clone());
        }
        let hash_key = SecretKey::generate();
        let rotation = Rotation {
            old: self.db.key.clone(),
            new: SecretKey::parse(new)?,
            hash_key: SecretKey::parse(&hash_key)?,
        };
        hash_keys.push(hash_key);

        let mut writer;
        // On Postgres the transaction must not outlive the lock, so it runs in the session that holds that.
        let session = match &mut self.session {
            Some(locking) => locking,
            None => {
                writer = self.db.writers.session().await?;
                &mut writer
            }
        };
        session.begin("BEGIN").await?;
        let rotated = rotation.rewrite(session, &hash_keys).await;
        rotated.map_err(|error| error.context("The key was not changed"))?;
        session
            .commit_and_stay_open()
            .await
            .map_err(|error| error.with_hint("Run the same command again"))?;

        self.db.key = rotation.new.with_hash_keys(&hash_keys)?;
        self.key = new.clone();
        Ok(())
    }

    /// Rewrites the embedded database, whose free pages and WAL may still hold values under an earlier key.
    pub async fn erase_replaced_values(&self) -> Result<()> {
        if self.session.is_some() {
            return Ok(());
        }
        for statement in ["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"] {
            let erased = sql(statement).run(&self.db.writers).await;
            erased.map_err(|error| error.context("The new key is in use, but run the same command again"))?;
        }
        Ok(())
    }
}

struct Rotation {
    old: SecretKey,
    new: SecretKey,
    /// Each stored hash is hashed once more under this one.
    hash_key: SecretKey,
}

struct StoredReceipt {
    caller: String,
    key: String,
    fingerprint: String,
    outcome: String,
}

impl Rotation {
    async fn rewrite(&self, session: &mut Session, hash_keys: &[Secret]) -> Result<()> {
        for column in SEALED_COLUMNS {
            self.reseal_column(session, column).await.map_err(|error| error.context(column.name))?;
        }
        self.rewrite_receipts(session).await?;
        self.rehash_credentials(session).await?;
        // They end, as session tokens do.
        sql("DELETE FROM console_sessions").run(&mut *session).await?;
        for (name, value) in
            [("hash-keys", self.new.seal(HASH_KEYS, &hash_keys)?), ("key-check", key_check(&self.new))]
        {
            sql("INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2")
                .bind(name)
                .bind(value)
                .run(&mut *session)
                .await?;
        }
        Ok(())
    }

    fn reseal(&self, label: &str, sealed: &str) -> Result<String> {
        self.new.seal(label, &self.old.open::<Box<RawValue>>(label, sealed)?)
    }

    async fn reseal_column(&self, session: &mut Session, column: &SealedColumn) -> Result<()> {
        let read = |row: &Row| Ok((row.get::<String>("id")?, row.get::<String>("sealed")?));
        let rows = sql(column.select).all(&mut *session, read).await?;
        for (id, sealed) in rows {
            let resealed = self.reseal(&format!("{} {id}", column.label), &sealed)?;
            sql(column.update).bind(id).bind(resealed).run(&mut *session).await?;
        }
        Ok(())
    }

    async fn rehash_credentials(&self, session: &mut Session) -> Result<()> {
        let read = |row: &Row| Ok((row.get::<String>("id")?, row.get::<String>("hash")?));
        let rows = sql("SELECT id, hash FROM credentials").all(&mut *session, read).await?;
        for (id, hash) in rows {
            let update = sql("UPDATE credentials SET hash = $2 WHERE id = $1");
            update.bind(id).bind(self.hash_key.rehash(&hash)).run(&mut *session).await?;
        }
        Ok(())
    }

    /// A page at a time, since there is one for each of a day's commits.
    async fn rewrite_receipts(&self, session: &mut Session) -> Result<()> {
        let mut last_caller = String::new();
        let mut last_key = String::new();
        loop {
            let page = sql("SELECT caller, idempotency_key, fingerprint, sealed_outcome FROM receipts \
                 WHERE (caller, idempotency_key) > ($1, $2) ORDER BY caller, idempotency_key LIMIT $3")
            .bind(last_caller.clone())
            .bind(last_key.clone())
            .bind(RECEIPTS_AT_ONCE)
            .all(&mut *session, |row| {
                Ok(StoredReceipt {
                    caller: row.get("caller")?,
                    key: row.get("idempotency_key")?,
                    fingerprint: row.get("fingerprint")?,
                    outcome: row.get("sealed_outcome")?,
                })
            })
            .await?;
            if page.is_empty() {
                return Ok(());
            }
            for StoredReceipt { caller, key, fingerprint, outcome } in page {
                sql("UPDATE receipts SET fingerprint = $3, sealed_outcome = $4 \
                     WHERE caller = $1 AND idempotency_key = $2")
                .bind(caller.as_str())
                .bind(key.as_str())
                .bind(self.hash_key.rehash(&fingerprint))
                .bind(self.reseal(&receipts::label(&caller, &key), &outcome)?)
                .run(&mut *session)
                .await?;
                last_caller = caller;
                last_key = key;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Database;

    #[tokio::test]
    async fn rotation_knows_every_sealed_column() {
        let folder = tempfile::tempdir().unwrap();
        let key = SecretKey::parse(&SecretKey::generate()).unwrap();
        let db = Db::open(&Database::Sqlite(folder.path().join("db")), key).await.unwrap();
        let columns = sql("SELECT t.name || '.' || c.name AS found \
             FROM sqlite_schema t, pragma_table_info(t.name) c \
             WHERE t.type = 'table' AND c.name GLOB 'sealed_*' ORDER BY 1");
        let found = columns.all(&db.readers, |row| row.get::<String>("found")).await.unwrap();

        let mut known: Vec<_> = SEALED_COLUMNS.iter().map(|column| column.name).collect();
        known.push("receipts.sealed_outcome");
        known.sort_unstable();
        assert_eq!(found, known, "a column that rotation doesn't know can't be opened after one");
    }

    #[tokio::test]
    async fn no_server_opens_a_database_that_a_command_has_and_no_command_one_that_a_server_has() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::Sqlite(folder.path().join("db"));
        let key = SecretKey::generate();
        let serve = async || Db::open(&database, SecretKey::parse(&key).unwrap()).await;

        let server = serve().await.unwrap();
        // As when all its connections have been idle for long.
        server.close().await;
        let refusal = ExclusiveDb::open(&database, &key).await.map(drop).unwrap_err();
        assert!(refusal.message().contains("Stop every server"), "{refusal}");
        drop(server);

        let command = ExclusiveDb::open(&database, &key).await.unwrap();
        let refusal = serve().await.map(drop).unwrap_err();
        assert!(refusal.message().contains("is at work"), "{refusal}");
        command.close().await;
        serve().await.unwrap();
    }
}
