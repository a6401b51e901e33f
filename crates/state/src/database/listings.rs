//! A namespace's tables and views, with no more about each than a list shows.

use sandur_core::error::Result;

use super::sql::{Row, sql};
use super::{Db, Id, Kind};

pub struct ListedEntry {
    pub id: Id,
    pub name: String,
    pub kind: Kind,
    pub is_linked: bool,
}

macro_rules! select_listed {
    ($kinds:literal) => {
        sql(concat!(
            "SELECT id, name, kind, CAST(CASE WHEN shortcut IS NULL THEN 0 ELSE 1 END AS BIGINT) AS linked \
             FROM entries WHERE namespace_id = $1 AND state = 'live' AND name > $2 AND ",
            $kinds,
            " ORDER BY name LIMIT $3"
        ))
    };
}

fn listed_entry(row: &Row) -> Result<ListedEntry> {
    Ok(ListedEntry {
        id: row.id("id")?,
        name: row.get("name")?,
        kind: Kind::of(row)?,
        is_linked: row.get::<i64>("linked")? != 0,
    })
}

impl Db {
    /// As [`Self::entry_names`], with each entry's kind.
    pub async fn listed_entries(
        &self,
        namespace: Id,
        views: bool,
        after: &str,
        limit: i64,
    ) -> Result<Vec<ListedEntry>> {
        let select = if views { select_listed!("kind = 'view'") } else { select_listed!("kind <> 'view'") };
        select.id(namespace).bind(after).bind(limit).all(&self.readers, listed_entry).await
    }
}
