//! Namespaces, which nest and never move.

use indexmap::IndexMap;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::NamespaceName;
use serde::{Deserialize, Serialize};

use super::sql::{Row, sql, unless_in_use};
use super::{Db, FolderLink, Id, Tx};

pub type Properties = IndexMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Namespace {
    pub id: Id,
    pub name: NamespaceName,
    /// The ids from the warehouse down to this namespace, both included.
    pub lineage: Vec<Id>,
    pub properties: Properties,
    pub link: Option<FolderLink>,
}

fn namespace(row: &Row) -> Result<Namespace> {
    Ok(Namespace {
        id: row.id("id")?,
        name: NamespaceName::from_path(&row.get::<String>("path")?)?,
        lineage: row.json("lineage")?,
        properties: row.json("properties")?,
        link: row.json("link")?,
    })
}

impl Db {
    pub async fn namespace(&self, warehouse: Id, name: &NamespaceName) -> Result<Option<Namespace>> {
        sql("SELECT * FROM namespaces WHERE warehouse_id = $1 AND path = $2")
            .id(warehouse)
            .bind(name.path())
            .optional(&self.readers, namespace)
            .await
    }

    /// The namespaces directly in a warehouse or namespace whose paths sort after `after`, in order.
    pub async fn namespaces_in(&self, container: Id, after: &str, limit: i64) -> Result<Vec<Namespace>> {
        sql("SELECT * FROM namespaces WHERE container_id = $1 AND path > $2 ORDER BY path LIMIT $3")
            .id(container)
            .bind(after)
            .bind(limit)
            .all(&self.readers, namespace)
            .await
    }

    /// How many tables, views, functions and namespaces lie directly in a namespace.
    pub async fn count_in_namespace(&self, id: Id) -> Result<i64> {
        let counted =
            sql("SELECT (SELECT COUNT(*) FROM entries WHERE namespace_id = $1 AND state = 'live') \
                           + (SELECT COUNT(*) FROM functions WHERE namespace_id = $1) \
                           + (SELECT COUNT(*) FROM namespaces WHERE container_id = $1) AS held");
        Ok(counted.id(id).optional(&self.readers, |row| row.get("held")).await?.unwrap_or(0))
    }

    /// As [`Self::namespaces_in`], at every depth.
    pub async fn namespaces_of_warehouse(
        &self,
        warehouse: Id,
        after: &str,
        limit: i64,
    ) -> Result<Vec<Namespace>> {
        sql("SELECT * FROM namespaces WHERE warehouse_id = $1 AND path > $2 ORDER BY path LIMIT $3")
            .id(warehouse)
            .bind(after)
            .bind(limit)
            .all(&self.readers, namespace)
            .await
    }

    /// The namespaces that follow a folder, in every warehouse.
    pub async fn all_linked_namespaces(&self) -> Result<Vec<Namespace>> {
        sql("SELECT * FROM namespaces WHERE link IS NOT NULL").all(&self.readers, namespace).await
    }

    pub async fn folder_links(&self) -> Result<Vec<FolderLink>> {
        Ok(self.all_linked_namespaces().await?.into_iter().filter_map(|namespace| namespace.link).collect())
    }

    pub async fn linked_namespaces(&self, warehouse: Id) -> Result<Vec<Namespace>> {
        sql("SELECT * FROM namespaces WHERE warehouse_id = $1 AND link IS NOT NULL ORDER BY path")
            .id(warehouse)
            .all(&self.readers, namespace)
            .await
    }
}

impl Tx {
    /// The namespace `name` directly below `above` (a lineage), made empty if absent; and whether it was made.
    pub async fn ensure_namespace(
        &mut self,
        above: &[Id],
        name: &NamespaceName,
    ) -> Result<(Namespace, bool)> {
        let (Some(&warehouse), Some(&container)) = (above.first(), above.last()) else {
            return Err(Error::internal("A namespace needs a warehouse"));
        };
        let id = Id::generate();
        sql("INSERT INTO namespaces (id, warehouse_id, parent_id, container_id, path, lineage, properties) \
             VALUES ($1, $2, $3, $4, $5, $6, '{}') ON CONFLICT DO NOTHING")
        .id(id)
        .id(warehouse)
        .bind((container != warehouse).then(|| container.to_string()))
        .id(container)
        .bind(name.path())
        .json(&[above, &[id]].concat())
        .run(self.connection())
        .await?;
        let found = sql("SELECT * FROM namespaces WHERE warehouse_id = $1 AND path = $2")
            .id(warehouse)
            .bind(name.path())
            .optional(self.connection(), namespace)
            .await?
            .ok_or_else(|| {
                Error::unavailable(format!("Namespace {name} was dropped meanwhile; try again"))
            })?;
        let made = found.id == id;
        Ok((found, made))
    }

    /// The namespace as it is now, which nobody else can change until this transaction ends.
    pub async fn lock_namespace(&mut self, id: Id) -> Result<Option<Namespace>> {
        sql("UPDATE namespaces SET properties = properties WHERE id = $1 RETURNING *")
            .id(id)
            .optional(self.connection(), namespace)
            .await
    }

    /// As [`Self::lock_namespace`], for each namespace directly in `parent` that follows a folder.
    pub async fn lock_linked_namespaces_in(&mut self, parent: Id) -> Result<Vec<Namespace>> {
        sql("UPDATE namespaces SET properties = properties WHERE container_id = $1 AND link IS NOT NULL RETURNING *")
            .id(parent)
            .all(self.connection(), namespace)
            .await
    }

    /// Stores its properties and link.
    pub async fn update_namespace(&mut self, namespace: &Namespace) -> Result<()> {
        sql("UPDATE namespaces SET properties = $2, link = $3 WHERE id = $1")
            .id(namespace.id)
            .json(&namespace.properties)
            .optional_json(namespace.link.as_ref())
            .run(self.connection())
            .await
            .map(drop)
    }

    /// Deletes a namespace if it is empty, and otherwise only makes it stop following its folder. True if it was deleted.
    pub async fn unlink_namespace(&mut self, id: Id) -> Result<bool> {
        sql("UPDATE namespaces SET link = NULL WHERE id = $1").id(id).run(self.connection()).await?;
        sql("DELETE FROM namespaces WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM entries WHERE namespace_id = $1) \
             AND NOT EXISTS (SELECT 1 FROM functions WHERE namespace_id = $1) \
             AND NOT EXISTS (SELECT 1 FROM namespaces AS child WHERE child.parent_id = $1)")
            .id(id)
            .run(self.connection())
            .await
            .map(|deleted| deleted == 1)
    }

    /// False if it was gone already. Tables staged in it are given up.
    pub async fn delete_namespace(&mut self, namespace: &Namespace) -> Result<bool> {
        let id = namespace.id;
        let not_empty =
            || Error::new(ErrorKind::NamespaceNotEmpty, format!("Namespace {} is not empty", namespace.name));
        sql("DELETE FROM entries WHERE namespace_id = $1 AND state = 'staged'")
            .id(id)
            .run(self.connection())
            .await?;
        let deleted = sql("DELETE FROM namespaces WHERE id = $1").id(id).run(self.connection()).await;
        Ok(unless_in_use(deleted, not_empty)? == 1)
    }
}
