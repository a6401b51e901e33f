//! The present names of what is known only by id, many in one query.

use std::collections::HashMap;

use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};

use super::sql::{Row, sql};
use super::{Db, Id};

pub struct EntryName {
    pub id: Id,
    pub identifier: Identifier,
    /// The ids from the warehouse down to the table or view.
    pub lineage: Vec<Id>,
}

pub struct ImportName {
    pub id: Id,
    pub name: String,
    pub warehouse: Id,
    pub connection: Id,
}

/// The keys of a JSON object are the one kind of list that both dialects read alike.
pub(super) fn as_keys(ids: &[Id]) -> HashMap<String, ()> {
    ids.iter().map(|id| (id.to_string(), ())).collect()
}

fn entry_name(row: &Row) -> Result<EntryName> {
    let id = row.id("id")?;
    let mut lineage: Vec<Id> = row.json("lineage")?;
    lineage.push(id);
    let namespace = NamespaceName::from_path(&row.get::<String>("path")?)?;
    Ok(EntryName { id, identifier: Identifier { namespace, name: row.get("name")? }, lineage })
}

fn import_name(row: &Row) -> Result<ImportName> {
    Ok(ImportName {
        id: row.id("id")?,
        name: row.get("name")?,
        warehouse: row.id("warehouse_id")?,
        connection: row.id("connection_id")?,
    })
}

impl Db {
    /// Of those that are live, in no order.
    pub async fn entry_names_among(&self, ids: &[Id]) -> Result<Vec<EntryName>> {
        // SQLite keeps the order of a `CROSS JOIN`, and so looks each id up.
        sql("SELECT e.id, e.name, n.path, n.lineage FROM json_each(json($1)) AS given \
             CROSS JOIN entries e CROSS JOIN namespaces n \
             WHERE e.id = given.key AND e.state = 'live' AND n.id = e.namespace_id")
        .json(&as_keys(ids))
        .all(&self.readers, entry_name)
        .await
    }

    /// Of those that exist, in no order.
    pub async fn import_names_among(&self, ids: &[Id]) -> Result<Vec<ImportName>> {
        sql("SELECT i.id, i.name, i.warehouse_id, i.connection_id FROM json_each(json($1)) AS given \
             CROSS JOIN imports i WHERE i.id = given.key")
        .json(&as_keys(ids))
        .all(&self.readers, import_name)
        .await
    }
}
