//! Who owns which folder. The schema's constraints keep two owned folders from overlapping.

use super::sql::sql;
use super::{Db, Id, Kind, State, Tx};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Location;

/// An owned folder.
pub struct Claim {
    pub folder: Location,
    pub owner: Id,
    pub owner_state: State,
    pub owner_name: String,
    pub owner_created_by: String,
}

/// Makes `above (place)` hold the location `$1` and every folder above it.
macro_rules! with_folders_above {
    () => {
        "WITH RECURSIVE above (place) AS (SELECT CAST($1 AS TEXT) UNION ALL \
             SELECT substr(place, 1, length(rtrim(place, replace(place, '/', ''))) - 1) FROM above WHERE place LIKE '%/%') "
    };
}
pub(super) use with_folders_above;

/// Narrows a `SELECT … WHERE …` to rows whose `$column` is above, at or below a folder, by index alone.
macro_rules! overlapping {
    ($select:literal, $column:literal, $folder:expr) => {
        sql(concat!(
            $crate::state::folders::with_folders_above!(),
            "SELECT * FROM (",
            $select,
            " AND ",
            $column,
            " IN (SELECT place FROM above) UNION ALL ",
            $select,
            " AND ",
            $column,
            " > $2 AND ",
            $column,
            " < $3) AS found LIMIT 100"
        ))
        .bind($folder.as_str())
        .bind(format!("{}/", $folder.as_str().trim_end_matches('/')))
        .bind(format!("{}0", $folder.as_str().trim_end_matches('/')))
    };
}
pub(super) use overlapping;

/// A table or view that has files at or below some location.
pub struct TableAround {
    pub folder: Location,
    pub kind: Kind,
    /// Empty for a dropped table, on which nobody has a grant.
    pub lineage: Vec<Id>,
    /// False if it is only linked there.
    pub is_owner: bool,
}

impl Db {
    /// Every entry that owns or links `location` or a folder above it.
    pub async fn tables_around(&self, location: &Location) -> Result<Vec<TableAround>> {
        sql(concat!(
            with_folders_above!(),
            "SELECT found.*, n.lineage FROM (SELECT f.path AS folder, f.owned, e.id, e.kind, e.namespace_id \
             FROM folders f JOIN entries e ON e.id = f.owner_id WHERE f.path IN (SELECT place FROM above) \
             UNION ALL SELECT folder, 0, id, kind, namespace_id FROM entries \
             WHERE shortcut IS NOT NULL AND folder IN (SELECT place FROM above)) AS found \
             LEFT JOIN namespaces n ON n.id = found.namespace_id"
        ))
        .bind(location.as_str())
        .all(&self.readers, |row| {
            let id = row.id("id")?;
            Ok(TableAround {
                folder: row.location("folder")?,
                kind: Kind::of(row)?,
                lineage: row
                    .json::<Option<Vec<Id>>>("lineage")?
                    .map_or_else(Vec::new, |above| [&above[..], &[id]].concat()),
                is_owner: row.get::<i64>("owned")? == 1,
            })
        })
        .await
    }

    /// Owned folders above, at or below `folder`; at most 100.
    pub async fn claims_overlapping(&self, folder: &Location) -> Result<Vec<Claim>> {
        overlapping!(
            "SELECT f.path, e.id, e.state, e.name, e.created_by FROM folders f JOIN entries e ON e.id = f.owner_id \
             WHERE f.owned = 1",
            "f.path",
            folder
        )
        .all(&self.readers, |row| {
            let state = row.get::<String>("state")?;
            Ok(Claim {
                folder: row.location("path")?,
                owner: row.id("id")?,
                owner_state: State::ALL.into_iter().find(|known| known.as_str() == state).unwrap_or(State::Live),
                owner_name: row.get("name")?,
                owner_created_by: row.get("created_by")?,
            })
        })
        .await
    }
}

impl Tx {
    /// Fails with [`ErrorKind::Invalid`] if the folder overlaps an owned one, whatever other transactions do.
    /// A dropped table that had files there can no longer be restored or purged.
    pub async fn claim_folder(&mut self, folder: &Location, owner: Id) -> Result<()> {
        self.insert_claim(folder, owner).await.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotFound => {
                Error::invalid(format!("{folder} overlaps the folder of another table or view"))
            }
            _ => error,
        })?;
        self.forget_dropped_tables_overlapping(folder).await
    }

    async fn insert_claim(&mut self, folder: &Location, owner: Id) -> Result<()> {
        let parent_path = |folder: &Location| folder.parent().map(|parent| parent.to_string());
        let parent = sql("SELECT path FROM folders WHERE path = $1").bind(parent_path(folder));
        if parent.optional(self.connection(), |_| Ok(())).await?.is_none() {
            for above in folder.ancestors().collect::<Vec<_>>().iter().rev() {
                sql("INSERT INTO folders (path, owned, parent) VALUES ($1, 0, $2) ON CONFLICT DO NOTHING")
                    .bind(above.as_str())
                    .bind(parent_path(above))
                    .run(self.connection())
                    .await?;
            }
        }
        // Rows left by earlier owners further down; the foreign key stops this while one is still there.
        sql("DELETE FROM folders WHERE owned = 0 AND (path = $1 OR (path > $2 AND path < $3))")
            .bind(folder.as_str())
            .bind(format!("{folder}/"))
            .bind(format!("{folder}0"))
            .run(self.connection())
            .await?;
        sql("INSERT INTO folders (path, owner_id, owned, parent) VALUES ($1, $2, 1, $3)")
            .bind(folder.as_str())
            .id(owner)
            .bind(parent_path(folder))
            .run(self.connection())
            .await
            .map(drop)
    }

    pub async fn release_folder(&mut self, folder: &Location, owner: Id) -> Result<()> {
        let release =
            sql("DELETE FROM folders WHERE path = $1 AND owner_id = $2").bind(folder.as_str()).id(owner);
        release.run(self.connection()).await.map(drop)
    }
}
