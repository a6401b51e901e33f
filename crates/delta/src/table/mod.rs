//! Commits to a table's own log, which other writers may share.
//!
//! Keep a [`Head`] between commits. [`Head::refresh`] it, make a [`Change`] that is right for what it shows,
//! and [`Head::commit`]; if another writer took the version, repeat these steps.

mod actors;
mod alter;
mod checkpoint;
mod commit;
mod definition;
mod fence;
mod files;
#[cfg(feature = "testing")]
pub mod fuzz;
mod recent;
mod restore;
mod signed_actor;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::TryStreamExt;
use sandur_core::error::{Error, Result};
use sandur_core::json::parse_json;
use sandur_storage::{FileInfo, Location, Store};
use serde::Deserialize;
use serde_json::Value;

pub use self::commit::{Change, NewFile, first_commit, first_commit_with};
pub use self::definition::{
    Definition, FEED_COLUMNS, TOMBSTONE_RETENTION, TRANSACTION_RETENTION, check_column_name,
};
pub use self::fence::READ_ONLY;
pub use self::files::{LiveFile, RestoredFile, UpdatedFile};
pub use self::recent::RecentWriter;
pub use self::restore::Restore;
pub use self::signed_actor::signed_actor;
use self::writers::Writers;
use crate::actions::{RawAction, Subject};
use crate::replay::{Batch, Batches, Everything, Keys, Replay, read_commits};
use crate::write::Transaction;
use crate::{FileKey, Log, Mark, Protocol, commits_after, damaged_log};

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
    /// Other readers fail on the table until it has a newer one.
    has_damaged_checkpoint: bool,
    /// `None` until a commit needs to know.
    writers: Option<Writers>,
}

#[derive(Default)]
struct State {
    protocol: Option<Protocol>,
    metadata: Option<Value>,
    /// Whether either of those changed since the last [`State::definition`].
    is_redefined: bool,
    /// The version and time of each application's last transaction.
    transactions: BTreeMap<String, (i64, Option<i64>)>,
    live: BTreeSet<FileKey>,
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
    /// `actions` are a whole commit, or have been reconciled.
    fn apply(&mut self, actions: Batch<Keys>) -> Result<()> {
        for (subject, action) in &actions.others {
            self.apply_other(subject, action)?;
        }
        // Removes come first, because a file that one commit both removes and adds stays live.
        for key in &actions.removes {
            self.live.remove(key);
        }
        self.live.extend(actions.adds);
        Ok(())
    }

    fn apply_other(&mut self, subject: &Subject, action: &RawAction) -> Result<()> {
        match subject {
            Subject::Protocol => {
                self.protocol = Some(action.read()?);
                self.is_redefined = true;
            }
            Subject::Metadata => {
                self.metadata = Some(action.read()?);
                self.is_redefined = true;
            }
            Subject::Transaction(_) => {
                let Transaction { app_id, version, last_updated } = action.read()?;
                self.transactions.insert(app_id, (version, last_updated));
            }
            Subject::Domain(name) if name == ROW_TRACKING_DOMAIN => {
                let Domain { configuration, removed } = action.read()?;
                let json: Value =
                    parse_json(configuration.unwrap_or_default().as_bytes()).unwrap_or_default();
                self.highest_row_id = json["rowIdHighWaterMark"].as_i64();
                if self.highest_row_id.is_none() && removed != Some(true) {
                    return Err(damaged_log("The log's highest row id is damaged"));
                }
            }
            Subject::Domain(name) if name == CLUSTERING_DOMAIN => {
                let Domain { configuration, removed } = action.read()?;
                self.clustering = if removed == Some(true) { None } else { configuration };
            }
            Subject::CommitInfo => {
                self.in_commit_timestamp = action.read::<Value>()?["inCommitTimestamp"].as_i64()
            }
            Subject::Domain(_) => {}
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
        let replay = Replay::new(store, &log, mark.version)?;
        let checkpointed = mark.version.saturating_sub(replay.commits());
        let has_damaged_checkpoint = replay.has_damaged_checkpoint();
        let mut batches = replay.reconciled::<Keys>();
        let mut state = State::default();
        while let Some(batch) = batches.try_next().await? {
            state.apply(batch)?;
        }
        let definition = state.definition(folder)?;
        let mut head = Self {
            folder: folder.clone(),
            mark,
            definition,
            state,
            checkpointed,
            has_damaged_checkpoint: has_damaged_checkpoint.load(Ordering::Relaxed),
            writers: None,
        };
        if head.has_in_commit_timestamps() {
            let newest = Vec::from_iter(log.commit(head.version()).cloned());
            head.apply_commits(store, head.version(), newest).await?;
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
        self.apply_commits(store, self.version().saturating_add(1), files).await?;
        Ok(Self { mark, ..self })
    }

    /// `files` are the commits from version `first` on.
    async fn apply_commits(&mut self, store: &Store, first: u64, files: Vec<FileInfo>) -> Result<()> {
        let mut batches = read_commits::<Keys>(store, &self.folder, files.clone());
        for (version, file) in (first..=u64::MAX).zip(&files) {
            let mut commit = Batch::default();
            while !commit.ends_commit() {
                let Some(batch) = batches.try_next().await? else {
                    return Err(Error::internal(format_args!("{} was not read to its end", file.location)));
                };
                commit.append(batch);
            }
            let info = match commit.find(&Subject::CommitInfo) {
                Some(info) => info.read()?,
                None => Value::Null,
            };
            if let Some(writers) = Writers::shown_by(version, file, &info) {
                self.writers = Some(writers);
            }
            self.apply(commit)?;
        }
        Ok(())
    }

    fn apply(&mut self, commit: Batch<Keys>) -> Result<()> {
        self.state.apply(commit)?;
        if self.state.is_redefined {
            self.definition = self.state.definition(&self.folder)?;
        }
        Ok(())
    }

    pub fn version(&self) -> u64 {
        self.mark.version
    }

    pub fn mark(&self) -> &Mark {
        &self.mark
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

    /// Whether the data file with this [`path_hash`](crate::path_hash) is live, with any deletion vector or none.
    pub fn has_path(&self, path: u128) -> bool {
        self.state.live.range(FileKey { path, vector: 0 }..).next().is_some_and(|key| key.path == path)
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

    /// Whether any application whose id starts with `prefix` is at this version.
    pub fn has_transaction(&self, prefix: &str, version: i64) -> bool {
        let following = self.state.transactions.range(prefix.to_owned()..);
        following.take_while(|(id, _)| id.starts_with(prefix)).any(|(_, (at, _))| *at == version)
    }

    /// The id and version of every application.
    pub fn transactions(&self) -> impl Iterator<Item = (&str, i64)> {
        self.state.transactions.iter().map(|(id, (version, _))| (id.as_str(), *version))
    }

    fn has_in_commit_timestamps(&self) -> bool {
        self.definition.has_feature("inCommitTimestamp")
            && self.definition.property_is("delta.enableInCommitTimestamps", "true")
    }

    /// Reads the log again, for the whole actions that make up this version.
    async fn replay(&self, store: &Store) -> Result<Batches<Everything>> {
        let log = Log::list_for(store, &self.folder, self.version()).await?;
        Ok(Replay::new(store, &log, self.version())?.reconciled())
    }
}
