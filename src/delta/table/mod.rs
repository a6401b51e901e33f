//! Commits to a table's own log, which other writers may share.
//!
//! Keep a [`Head`] between commits. [`Head::refresh`] it, make a [`Change`] that is right for what it shows,
//! and [`Head::commit`]; when another writer took the version, go round again.

mod checkpoint;
mod commit;
mod definition;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod records;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::Value;

pub use self::checkpoint::TRANSACTION_RETENTION;
pub use self::commit::{Change, LiveFile, NewFile, first_commit};
pub use self::definition::Definition;
use self::records::{Detail, Record, Replay, Subject};
use super::write::Transaction;
use super::{FileKey, Log, Mark, Protocol, commits_after, damaged_log};
use crate::error::{Error, Result};
use crate::guard::parse_json;
use crate::storage::{FileInfo, Location, Store};

const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";
const CLUSTERING_DOMAIN: &str = "delta.clustering";

/// What a writer must know of a log's newest version. Drop it after a failed or cancelled refresh.
pub struct Head {
    folder: Location,
    mark: Mark,
    definition: Arc<Definition>,
    state: State,
    /// The version of the last checkpoint that was read, written or attempted.
    checkpointed: u64,
}

#[derive(Default)]
struct State {
    protocol: Option<Protocol>,
    metadata: Option<Value>,
    /// Whether either of those changed since the last [`State::definition`].
    is_redefined: bool,
    /// The version and time of each application's last transaction.
    transactions: BTreeMap<String, (i64, Option<i64>)>,
    live: HashSet<FileKey>,
    highest_row_id: Option<i64>,
    clustering: Option<String>,
    in_commit_timestamp: Option<i64>,
}

#[derive(Deserialize)]
struct Domain {
    configuration: Option<String>,
    removed: Option<bool>,
}

impl State {
    fn apply(&mut self, record: Record) -> Result<()> {
        match &record.subject {
            Subject::Protocol => (self.protocol, self.is_redefined) = (Some(record.read()?), true),
            Subject::Metadata => (self.metadata, self.is_redefined) = (Some(record.read()?), true),
            Subject::Transaction(_) => {
                let Transaction { app_id, version, last_updated } = record.read()?;
                self.transactions.insert(app_id, (version, last_updated));
            }
            Subject::Domain(name) if name == ROW_TRACKING_DOMAIN => {
                let Domain { configuration, removed } = record.read()?;
                let json: Value =
                    parse_json(configuration.unwrap_or_default().as_bytes()).unwrap_or_default();
                self.highest_row_id = json["rowIdHighWaterMark"].as_i64();
                if self.highest_row_id.is_none() && removed != Some(true) {
                    return Err(damaged_log("The log's highest row id is damaged"));
                }
            }
            Subject::Domain(name) if name == CLUSTERING_DOMAIN => {
                let Domain { configuration, removed } = record.read()?;
                self.clustering = configuration.filter(|_| removed != Some(true));
            }
            Subject::File(key) if record.is_add() => drop(self.live.insert(*key)),
            Subject::File(key) => drop(self.live.remove(key)),
            Subject::Info => self.in_commit_timestamp = record.read::<Value>()?["inCommitTimestamp"].as_i64(),
            Subject::Domain(_) | Subject::Sidecar(_) => {}
        }
        Ok(())
    }

    fn definition(&mut self, folder: &Location) -> Result<Arc<Definition>> {
        self.is_redefined = false;
        let (Some(protocol), Some(metadata)) = (self.protocol.clone(), self.metadata.clone()) else {
            return Err(damaged_log(format_args!(
                "Nothing in {folder}/_delta_log gives the table's metadata and protocol"
            )));
        };
        Definition::of(protocol, metadata).map(Arc::new)
    }
}

impl Head {
    /// Reads the last checkpoint and the commits since.
    pub async fn open(store: &Store, folder: &Location) -> Result<Self> {
        let log = Log::list_recent(store, folder).await?;
        let mark = log.mark()?;
        let (mut replay, mut state) =
            (Replay::new(store, &log, mark.version, Detail::Keys)?, State::default());
        while let Some(records) = replay.next().await? {
            records.into_iter().try_for_each(|record| state.apply(record))?;
        }
        let (definition, checkpointed) =
            (state.definition(folder)?, mark.version.saturating_sub(replay.commits));
        let mut head = Self { folder: folder.clone(), mark, definition, state, checkpointed };
        if head.has_in_commit_timestamps() {
            head.apply_commits(store, Vec::from_iter(log.commit(head.version()).cloned())).await?;
        }
        Ok(head)
    }

    /// Catches up with other writers. When there were none, this takes two requests, sent together.
    pub async fn refresh(mut self, store: &Store) -> Result<Self> {
        let Some(log) = commits_after(store, &self.folder, &self.mark).await? else {
            return Self::open(store, &self.folder).await;
        };
        let mark = log.mark()?;
        let versions = (self.version()..=mark.version).skip(1);
        let Some(files) = versions.map(|version| log.commit(version).cloned()).collect() else {
            return Self::open(store, &self.folder).await;
        };
        self.apply_commits(store, files).await?;
        Ok(Self { mark, ..self })
    }

    async fn apply_commits(&mut self, store: &Store, files: Vec<FileInfo>) -> Result<()> {
        let mut commits = records::commits(store, &self.folder, files);
        while let Some(records) = commits.try_next().await? {
            self.apply(records)?;
        }
        Ok(())
    }

    fn apply(&mut self, records: Vec<Record>) -> Result<()> {
        records.into_iter().try_for_each(|record| self.state.apply(record))?;
        if self.state.is_redefined {
            self.definition = self.state.definition(&self.folder)?;
        }
        Ok(())
    }

    pub fn version(&self) -> u64 {
        self.mark.version
    }

    /// The same `Arc` for as long as the log is the same one, and no commit has a protocol or metadata.
    pub fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    pub fn live_files(&self) -> usize {
        self.state.live.len()
    }

    /// Whether the file is live, with the very same deletion vector.
    pub fn has_file(&self, file: &LiveFile) -> bool {
        self.state.live.contains(&file.key)
    }

    /// The physical paths of the clustering columns. `None` unless the table has liquid clustering.
    pub fn clustering_columns(&self) -> Result<Option<Vec<Vec<String>>>> {
        if !self.definition.has_feature("clustering") {
            return Ok(None);
        }
        let Some(configuration) = &self.state.clustering else { return Ok(Some(Vec::new())) };
        let json: Value = parse_json(configuration.as_bytes()).unwrap_or_default();
        // The protocol shows names, and Spark writes paths.
        let path = |column: &Value| match column {
            Value::String(name) => Some(vec![name.clone()]),
            path => Vec::deserialize(path).ok(),
        };
        let paths =
            json["clusteringColumns"].as_array().and_then(|columns| columns.iter().map(path).collect());
        paths.map(Some).ok_or_else(|| {
            let message =
                "The log's clustering columns are damaged. Set them again with ALTER TABLE … CLUSTER BY";
            Error::refused("damaged-commit", message)
        })
    }

    /// The id and version of the first application whose id starts with `prefix`.
    pub fn transaction(&self, prefix: &str) -> Option<(&str, i64)> {
        let (id, (version, _)) = self.state.transactions.range(prefix.to_owned()..).next()?;
        id.starts_with(prefix).then_some((id.as_str(), *version))
    }

    fn has_in_commit_timestamps(&self) -> bool {
        self.definition.has_feature("inCommitTimestamp")
            && self.definition.property_is("delta.enableInCommitTimestamps", "true")
    }

    async fn replay(&self, store: &Store, version: u64) -> Result<Replay> {
        Replay::new(store, &Log::list_for(store, &self.folder, version).await?, version, Detail::Everything)
    }
}
