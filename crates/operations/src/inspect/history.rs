//! A table's commits, and the newest of them that changed data.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use sandur_catalog::{Page, PageRequest};
use sandur_core::clock::format_ms;
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_state::access::Call;
use sandur_table::rows::value_at;
use sandur_table::{At, CommitInfo, CommitSize, Table, Version, parse_version};
use serde::Serialize;
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::selection::{RowSet, Selection, ordered_type};
use super::sizes::{CommitEffect, TableSize};
use super::{Inspector, in_time};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct HistoryEntry {
    pub version: String,
    pub time: String,
    /// As the writer named it.
    pub operation: Option<String>,
    pub changed_data: bool,
    /// Who made the commit. Null if it didn't pass through this catalog.
    pub actor: Option<String>,
    /// With `sizes`: of the table after the commit. It and `effect` are left out where they can't be worked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<TableSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<CommitEffect>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Watermark {
    /// The newest commit.
    pub pin: Option<String>,
    pub pin_time: Option<String>,
    /// The newest commit that changed data, or that may have and is gone.
    pub data_version: Option<String>,
    pub data_time: Option<String>,
    /// With `column`: its greatest value at the pin, which is null if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maximum: Option<Json>,
}

/// Where data last changed up to a version.
#[derive(Default)]
pub(super) struct LastDataChange {
    pub version: Option<Version>,
    time_ms: Option<i64>,
    pin_time_ms: Option<i64>,
}

impl LastDataChange {
    pub async fn at(table: &dyn Table, pin: Option<Version>) -> Result<Self> {
        let mut mark = Self { version: pin, ..Self::default() };
        let Some(pin) = pin else { return Ok(mark) };
        let mut commits = table.history(pin);
        while let Some(commit) =
            commits.try_next().await?.filter(|commit| Some(commit.version) == mark.version)
        {
            mark.pin_time_ms.get_or_insert(commit.time_ms);
            if commit.changes_data {
                mark.time_ms = Some(commit.time_ms);
                break;
            }
            mark.version = commit.parent;
        }
        Ok(mark)
    }
}

impl Inspector {
    /// Newest first.
    pub async fn history(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        page: &PageRequest,
        with_sizes: bool,
    ) -> Result<Page<HistoryEntry>> {
        let (_, table) = self.open(call, warehouse, identifier).await?;
        let table = &*table;
        // Refuses a log that may lack the newest commits.
        table.id().await?;
        let fetch = |after: String, limit: i64| async move {
            let given = if after.is_empty() { None } else { Some(parse_version(&after)?) };
            let Some(newest) = given.or(table.newest()) else { return Ok(Vec::new()) };
            let older = table
                .history(newest)
                .try_filter(move |commit| std::future::ready(Some(commit.version) != given));
            older.take(limit as usize).boxed().try_collect().await
        };
        let commits = page.collect(fetch, |commit: &CommitInfo| commit.version.to_string(), |_| true).await?;
        let sizes = if with_sizes { sizes_of(table, &commits.items).await? } else { HashMap::new() };
        Ok(commits.map(|commit| HistoryEntry {
            size: sizes.get(&commit.version).map(|measured| measured.size.into()),
            effect: sizes.get(&commit.version).map(|measured| measured.effect.into()),
            version: commit.version.to_string(),
            time: format_ms(commit.time_ms),
            operation: commit.operation,
            changed_data: commit.changes_data,
            actor: commit.actor.and_then(|claim| self.catalog.actors.verify(commit.version, &claim)),
        }))
    }

    pub async fn watermark(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        column: Option<String>,
    ) -> Result<Watermark> {
        let (entry, table) = self.open(call, warehouse, identifier).await?;
        let cursors = self.cursors(&entry, &*table, &table.id().await?).await?;
        let mark = LastDataChange::at(&*table, table.newest()).await?;
        Ok(Watermark {
            pin: table.newest().map(|version| version.to_string()),
            pin_time: mark.pin_time_ms.map(format_ms),
            data_version: mark.version.map(|version| cursors.format(version)),
            data_time: mark.time_ms.map(format_ms),
            maximum: match column {
                Some(column) => Some(maximum(&*table, column).await?),
                None => None,
            },
        })
    }
}

/// `commits` follow one another, newest first. They are worth showing even if their versions can't be read.
async fn sizes_of(table: &dyn Table, commits: &[CommitInfo]) -> Result<HashMap<Version, CommitSize>> {
    let Some(newest) = commits.first() else { return Ok(HashMap::new()) };
    match in_time("Measuring the commits", table.commit_sizes(newest.version, commits.len())).await {
        Ok(sizes) => Ok(sizes.into_iter().map(|size| (size.version, size)).collect()),
        Err(error) if error.is_transient() => Err(error),
        Err(_) => Ok(HashMap::new()),
    }
}

/// Reads the column, since statistics are cut short and count deleted rows.
async fn maximum(table: &dyn Table, column: String) -> Result<Json> {
    let snapshot = table.snapshot(At::Newest).await?;
    let selection = Arc::new(Selection::new(&snapshot, Some(&[column]))?);
    let of_type = ordered_type(&selection.fields[0])?;
    let mut maxima = RowSet::of(snapshot.files().await?, &selection).map(|batch| {
        Ok((0..batch.num_rows())
            .filter_map(|row| value_at(batch.column(0), row))
            .filter(|value| !value.is_nan())
            .max())
    });
    let mut greatest = None;
    while let Some(value) = maxima.try_next().await? {
        greatest = greatest.max(value);
    }
    greatest.map_or(Ok(Json::Null), |value| value.to_json(of_type))
}
