//! Who may sign in.

use super::sql::{Row, sql};
use super::{Db, Id};
use crate::error::Result;

pub struct Client {
    pub id: Id,
    pub name: String,
    pub secret_hash: String,
}

fn client(row: &Row) -> Result<Client> {
    Ok(Client { id: row.id("id")?, name: row.get("name")?, secret_hash: row.get("secret_hash")? })
}

impl Db {
    pub async fn client_named(&self, name: &str) -> Result<Option<Client>> {
        sql("SELECT * FROM clients WHERE name = $1").bind(name).optional(&self.readers, client).await
    }

    /// False if a client of that name exists.
    pub async fn insert_client(&self, client: &Client) -> Result<bool> {
        let inserted =
            sql("INSERT INTO clients (id, name, secret_hash) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .id(client.id)
                .bind(client.name.as_str())
                .bind(client.secret_hash.as_str());
        Ok(inserted.run(&self.writers).await? == 1)
    }

    pub async fn set_client_secret(&self, name: &str, secret_hash: &str) -> Result<()> {
        let update = sql("UPDATE clients SET secret_hash = $2 WHERE name = $1").bind(name).bind(secret_hash);
        update.run(&self.writers).await.map(drop)
    }
}
