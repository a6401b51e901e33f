//! Finds tables and views by name, for all the requests that wait at one time.

use futures::future::join_all;
use indexmap::IndexSet;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use serde::Serialize;

use super::batches::{BatchSession, Request};
use super::entries::{entry, entry_columns};
use super::pool::Pool;
use super::sql::{Row, span_of, sql};
use super::{Db, Entry};

const SELECT_ONE: &str = concat!(
    "SELECT ",
    entry_columns!(),
    " FROM entries e JOIN namespaces n ON n.id = e.namespace_id LEFT JOIN conversions c ON c.entry_id = e.id \
     WHERE n.warehouse_id = (SELECT id FROM warehouses WHERE name = $1) \
     AND n.path = $2 AND e.name = $3 AND e.state = 'live'"
);

/// For Postgres. One text takes any number of names, and keeps its plan. The limits hold the planner to looking each
/// name up by itself, whatever its statistics say.
const SELECT_ALL: &str = concat!(
    "SELECT wanted.ordinality, ",
    entry_columns!(),
    " FROM ROWS FROM (json_to_recordset($1::json) AS (warehouse TEXT, path TEXT, name TEXT)) WITH ORDINALITY AS wanted \
     CROSS JOIN LATERAL (SELECT * FROM namespaces \
         WHERE warehouse_id = (SELECT id FROM warehouses WHERE name = wanted.warehouse) AND path = wanted.path LIMIT 1) n \
     CROSS JOIN LATERAL (SELECT * FROM entries \
         WHERE namespace_id = n.id AND name = wanted.name AND state = 'live' LIMIT 1) e \
     LEFT JOIN LATERAL (SELECT * FROM conversions WHERE entry_id = e.id LIMIT 1) c ON TRUE"
);

#[derive(PartialEq, Eq, Hash, Serialize)]
pub(super) struct Lookup {
    warehouse: String,
    path: String,
    name: String,
}

type Found = Result<Option<Entry>>;

impl Db {
    /// The one query of a load. It begins after this call, and may serve other calls too.
    pub async fn entry_named(&self, warehouse: &str, identifier: &Identifier) -> Result<Option<Entry>> {
        let span = span_of(if self.readers.is_postgres() { SELECT_ALL } else { SELECT_ONE });
        let lookup = Lookup {
            warehouse: warehouse.to_owned(),
            path: identifier.namespace.path(),
            name: identifier.name.clone(),
        };
        let found = self.lookups.ask(lookup).await;
        let found = found.unwrap_or_else(|| Err(Error::internal("The query for a table was given up")));
        span.set_outcome(&found);
        found
    }
}

impl Request for Lookup {
    type Answer = Found;

    async fn answer_all(lookups: Vec<Self>, session: &mut BatchSession) -> Vec<Found> {
        let mut distinct = IndexSet::with_capacity(lookups.len());
        let positions: Vec<usize> =
            lookups.into_iter().map(|lookup| distinct.insert_full(lookup).0).collect();
        let found = match find_together(&distinct, session).await {
            Ok(Some(found)) => found,
            Ok(None) => find_each(&distinct, &session.pool).await,
            Err(error) => vec![Err(error); distinct.len()],
        };
        if found.len() == positions.len() {
            return found;
        }
        positions.into_iter().map(|position| found[position].clone()).collect()
    }
}

/// `None` if each needs a statement of its own: on SQLite, or if the database's encoding can't hold one of them.
async fn find_together(lookups: &IndexSet<Lookup>, session: &mut BatchSession) -> Result<Option<Vec<Found>>> {
    if !session.pool.is_postgres() {
        return Ok(None);
    }
    let Some(rows) = session.all(sql(SELECT_ALL).json(lookups), numbered_entry).await? else {
        return Ok(None);
    };
    let mut found: Vec<Found> = vec![Ok(None); lookups.len()];
    for (position, entry) in rows {
        let answer = found.get_mut(position).ok_or_else(|| Error::internal("A table came unasked"))?;
        *answer = entry.map(Some);
    }
    Ok(Some(found))
}

/// A damaged row fails only those who asked for it.
fn numbered_entry(row: &Row) -> Result<(usize, Result<Entry>)> {
    Ok((row.position()?, entry(row)))
}

async fn find_each(lookups: &IndexSet<Lookup>, pool: &Pool) -> Vec<Found> {
    let mut queries = Vec::with_capacity(lookups.len());
    for lookup in lookups {
        queries.push(find_one(lookup, pool));
    }
    join_all(queries).await
}

async fn find_one(lookup: &Lookup, pool: &Pool) -> Found {
    let Lookup { warehouse, path, name } = lookup;
    sql(SELECT_ONE)
        .bind(warehouse.as_str())
        .bind(path.as_str())
        .bind(name.as_str())
        .optional(pool, entry)
        .await
}
