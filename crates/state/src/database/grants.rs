//! Grants. A row holds only its object's id; the object's name and place are read as they are now.

use std::fmt::{self, Display};

use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sql::{Row, sql};
use super::{Db, Id, Kind, Tx};

/// Each level includes the ones before it, and holds for everything below the object it is granted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// List, load and plan.
    Read,
    /// Commit, and create tables and views.
    Write,
    /// Drop, rename, link, grant, and create and change namespaces.
    Manage,
}

impl Level {
    const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Manage];

    fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Manage => "manage",
        }
    }
}

impl Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What a grant can be on. In all but a connection, the first field is the warehouse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ObjectName {
    Connection(String),
    Warehouse(String),
    Namespace(String, NamespaceName),
    Table(String, Identifier),
    View(String, Identifier),
}

impl Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connection(name) => write!(f, "connection {name}"),
            Self::Warehouse(name) => write!(f, "warehouse {name}"),
            Self::Namespace(warehouse, name) => write!(f, "namespace {name} in warehouse {warehouse}"),
            Self::Table(warehouse, name) => write!(f, "table {name} in warehouse {warehouse}"),
            Self::View(warehouse, name) => write!(f, "view {name} in warehouse {warehouse}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub name: ObjectName,
    /// The ids from the warehouse down to the object, or a connection's id alone.
    pub lineage: Vec<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: Id,
    pub role: String,
    pub level: Level,
    pub object: Object,
}

macro_rules! select_grants {
    ($rest:literal) => {
        sql(concat!(
            "SELECT g.id, g.level, g.object_id, r.name AS role_name, c.name AS connection_name, \
             w.name AS warehouse_name, n.path, n.lineage, e.name AS entry_name, e.kind \
             FROM roles r JOIN grants g ON g.role_id = r.id \
             LEFT JOIN connections c ON c.id = g.connection_id \
             LEFT JOIN entries e ON e.id = g.entry_id \
             LEFT JOIN namespaces n ON n.id = COALESCE(g.namespace_id, e.namespace_id) \
             LEFT JOIN warehouses w ON w.id = COALESCE(g.warehouse_id, n.warehouse_id) \
             WHERE (g.entry_id IS NULL OR e.state = 'live') AND ",
            $rest
        ))
    };
}

fn object(row: &Row) -> Result<Object> {
    let alone = |name| Ok(Object { name, lineage: vec![row.id("object_id")?] });
    if let Some(connection) = row.get("connection_name")? {
        return alone(ObjectName::Connection(connection));
    }
    let warehouse = row.get("warehouse_name")?;
    let Some(path) = row.get::<Option<String>>("path")? else {
        return alone(ObjectName::Warehouse(warehouse));
    };
    let namespace = NamespaceName::from_path(&path)?;
    let mut lineage: Vec<Id> = row.json("lineage")?;
    let Some(name) = row.get("entry_name")? else {
        return Ok(Object { name: ObjectName::Namespace(warehouse, namespace), lineage });
    };
    lineage.push(row.id("object_id")?);
    let is_view = Kind::of(row)? == Kind::View;
    let named = if is_view { ObjectName::View } else { ObjectName::Table };
    Ok(Object { name: named(warehouse, Identifier { namespace, name }), lineage })
}

fn grant(row: &Row) -> Result<Grant> {
    let level = row.get::<String>("level")?;
    let level = Level::ALL.into_iter().find(|known| known.as_str() == level);
    Ok(Grant {
        id: row.id("id")?,
        role: row.get("role_name")?,
        level: level.ok_or_else(|| Error::internal("A stored grant was written by a newer Sandur"))?,
        object: object(row)?,
    })
}

impl Db {
    pub async fn grant(&self, id: Id) -> Result<Option<Grant>> {
        select_grants!("g.id = $1").id(id).optional(&self.readers, grant).await
    }

    /// The grants, of one role or of all, whose ids sort after `after`, in order.
    pub async fn grants(&self, role: Option<&str>, after: &str, limit: i64) -> Result<Vec<Grant>> {
        select_grants!("($1 = '' OR r.name = $1) AND g.id > $2 ORDER BY g.id LIMIT $3")
            .bind(role.unwrap_or_default())
            .bind(after)
            .bind(limit)
            .all(&self.readers, grant)
            .await
    }

    /// Those on this very object.
    pub async fn grants_on(&self, object: Id) -> Result<Vec<Grant>> {
        select_grants!("g.object_id = $1").id(object).all(&self.readers, grant).await
    }

    /// `roles` are plain names, which need not exist.
    pub async fn grants_of_roles(&self, roles: &[String]) -> Result<Vec<Grant>> {
        // Neither arrays nor a search for a substring are spelled alike in the two dialects, but this is.
        select_grants!("r.id IN (SELECT id FROM roles WHERE replace($1, ',' || name || ',', '') <> $1)")
            .bind(format!(",{},", roles.join(",")))
            .all(&self.readers, grant)
            .await
    }
}

impl Tx {
    /// Sets the role's level on the object, and returns the id of its grant there.
    pub async fn save_grant(&mut self, role: &str, level: Level, object: &Object) -> Result<Id> {
        let role = self.role_id(role).await?;
        let id = object.lineage.last().map(Id::to_string);
        let references = match object.name {
            ObjectName::Connection(_) => [id.clone(), None, None, None],
            ObjectName::Warehouse(_) => [None, id.clone(), None, None],
            ObjectName::Namespace(..) => [None, None, id.clone(), None],
            ObjectName::Table(..) | ObjectName::View(..) => [None, None, None, id.clone()],
        };
        let saved = sql("INSERT INTO grants (id, role_id, level, object_id, connection_id, warehouse_id, \
                         namespace_id, entry_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
                         ON CONFLICT (role_id, object_id) DO UPDATE SET level = $3 RETURNING id")
        .id(Id::generate())
        .id(role)
        .bind(level.as_str())
        .bind(id);
        let saved = references.into_iter().fold(saved, |saved, reference| saved.bind(reference));
        let id = saved.optional(self.connection(), |row| row.id("id")).await?;
        id.ok_or_else(|| Error::internal("The database stored no grant"))
    }

    pub async fn delete_grant(&mut self, id: Id) -> Result<()> {
        sql("DELETE FROM grants WHERE id = $1").id(id).run(self.connection()).await.map(drop)
    }
}
