//! Lists a namespace's tables and views with what a person wants to know of each.

use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result};

use super::sql::{Row, sql};
use super::{Db, Id, Kind};

pub struct BrowsedEntry {
    pub id: Id,
    pub name: String,
    pub kind: Kind,
    pub is_linked: bool,
    pub is_converting: bool,
    pub conversion_record: Option<String>,
    /// What the background check last found wrong with its log or metadata.
    pub source_problem: Option<Error>,
}

fn browsed_entry(row: &Row) -> Result<BrowsedEntry> {
    Ok(BrowsedEntry {
        id: row.id("id")?,
        name: row.get("name")?,
        kind: Kind::of(row)?,
        is_linked: row.get::<i64>("linked")? != 0,
        is_converting: row.get::<i64>("converting")? != 0,
        conversion_record: row.get("record")?,
        source_problem: row.json("problem")?,
    })
}

macro_rules! select_browsed {
    ($which:literal) => {
        concat!(
            "SELECT e.id, e.name, e.kind, CAST(CASE WHEN e.shortcut IS NULL THEN 0 ELSE 1 END AS BIGINT) AS linked, \
             CAST(CASE WHEN EXISTS (SELECT 1 FROM conversion_runs r WHERE r.entry_id = e.id AND r.expires_at > $4) \
             THEN 1 ELSE 0 END AS BIGINT) AS converting, \
             c.record, f.problem FROM entries e LEFT JOIN conversions c ON c.entry_id = e.id \
             LEFT JOIN health_findings f ON f.subject_id = e.id AND f.topic = 'source' \
             WHERE e.namespace_id = $1 AND e.state = 'live' AND e.name > $2 ",
            $which,
            " ORDER BY e.name LIMIT $3"
        )
    };
}

impl Db {
    /// Those whose names sort after `after`, in order. With `only_granted`, those on which some role has a grant.
    pub async fn browse_entries(
        &self,
        namespace: Id,
        only_granted: bool,
        after: &str,
        limit: i64,
    ) -> Result<Vec<BrowsedEntry>> {
        let text = if only_granted {
            select_browsed!("AND e.id IN (SELECT entry_id FROM grants WHERE entry_id IS NOT NULL)")
        } else {
            select_browsed!("")
        };
        sql(text).id(namespace).bind(after).bind(limit).bind(now_ms()).all(&self.readers, browsed_entry).await
    }
}
