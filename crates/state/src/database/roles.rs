//! Roles: names that hold grants. Their names are plain, so a comma can separate them.

use sandur_core::error::{Error, ErrorKind, Result};

use super::sql::sql;
use super::{Db, Id, Tx};
use crate::access::RoleHolders;

const KEYS_PER_QUERY: usize = 32;
const SELECT_ID: &str = "SELECT id FROM roles WHERE name = $1";

fn absent(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("Role does not exist: {name}"))
}

impl Db {
    /// Those whose names sort after `after`, in order.
    pub async fn roles(&self, after: &str, limit: i64) -> Result<Vec<(String, RoleHolders)>> {
        sql("SELECT name, holders FROM roles WHERE name > $1 ORDER BY name LIMIT $2")
            .bind(after)
            .bind(limit)
            .all(&self.readers, |row| {
                Ok((row.get("name")?, row.json::<Option<_>>("holders")?.unwrap_or_default()))
            })
            .await
    }

    pub(crate) async fn role_id(&self, name: &str) -> Result<Id> {
        sql(SELECT_ID)
            .bind(name)
            .optional(&self.readers, |row| row.id("id"))
            .await?
            .ok_or_else(|| absent(name))
    }

    /// Each of the holders' keys that a role lists, with that role's name.
    pub async fn roles_listing(&self, keys: &[String]) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        // The two dialects have no array in common, so the list has a fixed length.
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let query = sql(
                "SELECT h.holder_key, r.name FROM role_holders h JOIN roles r ON r.id = h.role_id \
                 WHERE h.holder_key IN ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, \
                 $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32)",
            );
            let query =
                keys.iter().cycle().take(KEYS_PER_QUERY).fold(query, |query, key| query.bind(key.as_str()));
            found.extend(
                query.all(&self.readers, |row| Ok((row.get("holder_key")?, row.get("name")?))).await?,
            );
        }
        Ok(found)
    }
}

impl Tx {
    pub(super) async fn role_id(&mut self, name: &str) -> Result<Id> {
        sql(SELECT_ID)
            .bind(name)
            .optional(self.connection(), |row| row.id("id"))
            .await?
            .ok_or_else(|| absent(name))
    }

    /// False if its name is taken.
    pub async fn insert_role(&mut self, name: &str) -> Result<bool> {
        let inserted = sql("INSERT INTO roles (id, name) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        Ok(inserted.id(Id::generate()).bind(name).run(self.connection()).await? == 1)
    }

    pub async fn set_role_holders(&mut self, name: &str, holders: &RoleHolders) -> Result<()> {
        let id = self.role_id(name).await?;
        // First, so that its lock orders concurrent changes.
        sql("UPDATE roles SET holders = $2 WHERE id = $1")
            .id(id)
            .json(holders)
            .run(self.connection())
            .await?;
        sql("DELETE FROM role_holders WHERE role_id = $1").id(id).run(self.connection()).await?;
        for key in holders.keys() {
            let insert = sql("INSERT INTO role_holders (holder_key, role_id) VALUES ($1, $2)");
            insert.bind(key).id(id).run(self.connection()).await?;
        }
        Ok(())
    }

    /// Its grants go with it, and clients no longer hold it.
    pub async fn delete_role(&mut self, name: &str) -> Result<()> {
        let id = self.role_id(name).await?;
        sql("DELETE FROM roles WHERE id = $1").id(id).run(self.connection()).await.map(drop)
    }
}
