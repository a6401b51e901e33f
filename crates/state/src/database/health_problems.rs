//! Finds what is stored as failed. Partial indexes hold just those rows, so healthy tables cost nothing here.
//!
//! The records of conversions, mirrors and runs are JSON. A pattern for a key can't match inside one of their
//! strings, where quotes are escaped. Each pattern must be spelled as in its index.

use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};
use serde_json::Value;

use super::sql::{Row, sql};
use super::{Db, Id};
use crate::jobs::MAX_ATTEMPTS;

/// A table of which something is stored as failed.
pub struct TroubledTable {
    pub identifier: Identifier,
    /// The ids from the warehouse down to the table.
    pub lineage: Vec<Id>,
    pub is_linked: bool,
    pub source_problem: Option<Error>,
    pub files_problem: Option<Error>,
    /// Each of these two is left out unless it holds a failure.
    pub conversion_record: Option<String>,
    pub mirror_record: Option<String>,
}

pub struct TroubledFolder {
    pub namespace: NamespaceName,
    pub lineage: Vec<Id>,
    pub problem: Error,
}

pub struct TroubledConnection {
    pub id: Id,
    pub name: String,
    pub problem: Error,
}

pub struct FailedSchedule {
    pub id: Id,
    pub lineage: Vec<Id>,
    pub last_run: Value,
}

pub struct FailedImport {
    pub warehouse: Id,
    pub name: String,
    pub connection: Id,
    pub last_run: Value,
    pub has_tables: bool,
}

/// A job that was given up, since it was cut off in its last attempt too.
pub struct InterruptedJob {
    pub id: Id,
    pub kind: String,
    pub created_by: String,
    pub finished_at_ms: i64,
}

/// Of the problems that there can be as many of as there are tables, in all warehouses.
#[derive(Default)]
pub struct ProblemCounts {
    pub sources: i64,
    pub files: i64,
    pub conversions: i64,
    pub schedules: i64,
}

fn troubled_table(row: &Row) -> Result<(Id, Option<TroubledTable>)> {
    let id = row.id("id")?;
    let Some(path) = row.get::<Option<String>>("path")? else { return Ok((id, None)) };
    let mut lineage: Vec<Id> = row.json("lineage")?;
    lineage.push(id);
    let table = TroubledTable {
        identifier: Identifier { namespace: NamespaceName::from_path(&path)?, name: row.get("name")? },
        lineage,
        is_linked: row.get::<i64>("linked")? != 0,
        source_problem: row.json("source_problem")?,
        files_problem: row.json("files_problem")?,
        conversion_record: row.get("conversion_record")?,
        mirror_record: row.get("mirror_record")?,
    };
    Ok((id, Some(table)))
}

impl Db {
    /// Those of all warehouses whose ids sort after `after`, in order. `None` for one that has been dropped.
    pub async fn troubled_tables(&self, after: &str, limit: i64) -> Result<Vec<(Id, Option<TroubledTable>)>> {
        sql("SELECT p.id, e.name, n.path, n.lineage, s.problem AS source_problem, f.problem AS files_problem, \
             CAST(CASE WHEN e.shortcut IS NULL THEN 0 ELSE 1 END AS BIGINT) AS linked, \
             c.record AS conversion_record, m.record AS mirror_record FROM (SELECT id FROM ( \
                 SELECT id FROM (SELECT subject_id AS id FROM health_findings WHERE problem IS NOT NULL \
                     AND topic = 'source' AND subject_id > $1 ORDER BY subject_id LIMIT $2) AS by_source \
                 UNION SELECT id FROM (SELECT subject_id AS id FROM health_findings WHERE problem IS NOT NULL \
                     AND topic = 'files' AND subject_id > $1 ORDER BY subject_id LIMIT $2) AS by_files \
                 UNION SELECT id FROM (SELECT entry_id AS id FROM conversions WHERE record LIKE '%\"failure\":{%' \
                     AND entry_id > $1 ORDER BY entry_id LIMIT $2) AS by_conversion \
                 UNION SELECT id FROM (SELECT entry_id AS id FROM mirrors WHERE record LIKE '%\"failure\":{%' \
                     AND entry_id > $1 ORDER BY entry_id LIMIT $2) AS by_mirror \
             ) AS troubled ORDER BY id LIMIT $2) AS p \
             LEFT JOIN entries e ON e.id = p.id AND e.state = 'live' \
             LEFT JOIN namespaces n ON n.id = e.namespace_id \
             LEFT JOIN health_findings s ON s.subject_id = p.id AND s.topic = 'source' \
             LEFT JOIN health_findings f ON f.subject_id = p.id AND f.topic = 'files' \
             LEFT JOIN conversions c ON c.entry_id = p.id AND c.record LIKE '%\"failure\":{%' \
             LEFT JOIN mirrors m ON m.entry_id = p.id AND m.record LIKE '%\"failure\":{%' ORDER BY p.id")
        .bind(after)
        .bind(limit)
        .all(&self.readers, troubled_table)
        .await
    }

    pub async fn failed_mirror_records(&self) -> Result<Vec<String>> {
        sql("SELECT record FROM mirrors WHERE record LIKE '%\"failure\":{%'")
            .all(&self.readers, |row| row.get("record"))
            .await
    }

    /// Those of all warehouses, by name.
    pub async fn troubled_folders(&self) -> Result<Vec<TroubledFolder>> {
        sql("SELECT n.path, n.lineage, f.problem FROM health_findings f JOIN namespaces n ON n.id = f.subject_id \
             WHERE f.problem IS NOT NULL AND f.topic = 'folder' AND n.link IS NOT NULL ORDER BY n.path")
        .all(&self.readers, |row| {
            Ok(TroubledFolder {
                namespace: NamespaceName::from_path(&row.get::<String>("path")?)?,
                lineage: row.json("lineage")?,
                problem: row.json("problem")?,
            })
        })
        .await
    }

    /// By name.
    pub async fn troubled_connections(&self) -> Result<Vec<TroubledConnection>> {
        sql(
            "SELECT c.id, c.name, f.problem FROM health_findings f JOIN connections c ON c.id = f.subject_id \
             WHERE f.problem IS NOT NULL AND f.topic = 'connection' AND c.skips_test = 0 ORDER BY c.name",
        )
        .all(&self.readers, |row| {
            Ok(TroubledConnection {
                id: row.id("id")?,
                name: row.get("name")?,
                problem: row.json("problem")?,
            })
        })
        .await
    }

    /// In the order of their ids.
    pub async fn failed_schedules(
        &self,
        warehouse: Id,
        after: &str,
        limit: i64,
    ) -> Result<Vec<FailedSchedule>> {
        sql("SELECT id, lineage, last_run FROM upkeep_schedules WHERE last_run LIKE '%\"status\":\"failed\"%' \
             AND warehouse_id = $1 AND id > $2 ORDER BY id LIMIT $3")
        .id(warehouse)
        .bind(after)
        .bind(limit)
        .all(&self.readers, |row| {
            Ok(FailedSchedule { id: row.id("id")?, lineage: row.json("lineage")?, last_run: row.json("last_run")? })
        })
        .await
    }

    /// Those of all warehouses, by name.
    pub async fn failed_imports(&self) -> Result<Vec<FailedImport>> {
        sql("SELECT warehouse_id, name, connection_id, last_run, \
             (SELECT COUNT(*) FROM import_tables t WHERE t.import_id = imports.id) AS members \
             FROM imports WHERE last_run LIKE '%\"status\":\"failed\"%' ORDER BY name")
        .all(&self.readers, |row| {
            Ok(FailedImport {
                warehouse: row.id("warehouse_id")?,
                name: row.get("name")?,
                connection: row.id("connection_id")?,
                last_run: row.json("last_run")?,
                has_tables: row.get::<i64>("members")? > 0,
            })
        })
        .await
    }

    /// Those whose work no later job has done, in no order.
    pub async fn interrupted_jobs(&self) -> Result<Vec<InterruptedJob>> {
        sql("SELECT id, kind, created_by, finished_at FROM jobs j WHERE status = 'failed' AND attempt > $1 \
             AND NOT EXISTS (SELECT 1 FROM jobs later WHERE later.finished_at > j.finished_at \
                 AND later.status = 'succeeded' AND later.kind = j.kind \
                 AND COALESCE(later.subject, later.arguments) = COALESCE(j.subject, j.arguments))")
        .bind(MAX_ATTEMPTS)
        .all(&self.readers, |row| {
            Ok(InterruptedJob {
                id: row.id("id")?,
                kind: row.get("kind")?,
                created_by: row.get("created_by")?,
                finished_at_ms: row.get("finished_at")?,
            })
        })
        .await
    }

    pub async fn count_problems(&self) -> Result<ProblemCounts> {
        let counted = sql("SELECT \
             (SELECT COUNT(*) FROM health_findings WHERE problem IS NOT NULL AND topic = 'source') AS sources, \
             (SELECT COUNT(*) FROM health_findings WHERE problem IS NOT NULL AND topic = 'files') AS files, \
             (SELECT COUNT(*) FROM conversions WHERE record LIKE '%\"failure\":{%') AS conversions, \
             (SELECT COUNT(*) FROM upkeep_schedules WHERE last_run LIKE '%\"status\":\"failed\"%') AS schedules")
        .optional(&self.readers, |row| {
            Ok(ProblemCounts {
                sources: row.get("sources")?,
                files: row.get("files")?,
                conversions: row.get("conversions")?,
                schedules: row.get("schedules")?,
            })
        });
        Ok(counted.await?.unwrap_or_default())
    }
}
