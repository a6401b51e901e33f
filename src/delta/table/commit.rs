//! Makes the next version of a log, by creating its file if no one else has.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::records::{self, Subject};
use super::{Definition, Head, ROW_TRACKING_DOMAIN};
use crate::clock::now_ms;
use crate::delta::log::commit_location;
use crate::delta::write::{Action, AddFile, CommitInfo, Transaction};
use crate::delta::{Add, DeletionVector, FileKey, Mark, commits_after, damaged_log};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Store;

/// For the look that shows a commit to be in the log that it was meant for, even after the deadline.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
/// What a `remove` repeats of its file's `add`.
const REPEATED_FIELDS: [&str; 7] =
    ["path", "partitionValues", "size", "tags", "deletionVector", "baseRowId", "defaultRowCommitVersion"];

#[derive(Default)]
pub struct Change {
    pub info: CommitInfo,
    /// New metadata. The protocol stays as it is.
    pub definition: Option<Definition>,
    pub transactions: Vec<Transaction>,
    pub added: Vec<NewFile>,
    /// From [`Head::files`] of the version that the change is committed on.
    pub removed: Vec<LiveFile>,
    /// The new files hold exactly the rows of the removed ones.
    pub only_rearranges: bool,
}

pub struct NewFile {
    pub add: AddFile,
    pub rows: i64,
}

/// A file of the table, with all that its removal must say.
#[derive(Clone)]
pub struct LiveFile {
    pub key: FileKey,
    pub clustering_provider: Option<String>,
    repeated: Map<String, Value>,
}

impl LiveFile {
    /// Without statistics.
    pub fn add(&self) -> Result<Add> {
        Add::deserialize(&self.repeated)
            .map_err(|cause| damaged_log(format_args!("An `add` action in the log is damaged: {cause}")))
    }
}

/// Version 0 of an empty table.
pub fn first_commit(definition: &Definition) -> Result<Bytes> {
    let mut lines = Vec::new();
    Action::CommitInfo(CommitInfo::new(now_ms(), "CREATE TABLE")).write_line(&mut lines)?;
    Action::Protocol(definition.protocol.clone()).write_line(&mut lines)?;
    write_line(&mut lines, "metaData", &definition.action)?;
    Ok(lines.into())
}

pub(super) fn write_line(lines: &mut Vec<u8>, name: &str, action: &impl Serialize) -> Result<()> {
    lines.extend(["{\"", name, "\":"].iter().flat_map(|part| part.bytes()));
    serde_json::to_writer(&mut *lines, action).map_err(Error::internal)?;
    lines.extend(b"}\n");
    Ok(())
}

impl Head {
    /// Every live file. Reads the log again.
    pub async fn files(&self, store: &Store) -> Result<Vec<LiveFile>> {
        let (mut replay, mut files) = (self.replay(store, self.version()).await?, Vec::new());
        while let Some(records) = replay.next().await? {
            for record in records.iter().filter(|record| record.is_add()) {
                let Subject::File(key) = record.subject else { continue };
                let mut add: Map<String, Value> = record.read()?;
                let clustering_provider =
                    add.get("clusteringProvider").and_then(Value::as_str).map(str::to_owned);
                add.retain(|name, value| {
                    let is_set = if name == "deletionVector" {
                        DeletionVector::is_given(value)
                    } else {
                        !value.is_null()
                    };
                    is_set && REPEATED_FIELDS.contains(&name.as_str())
                });
                files.push(LiveFile { key, clustering_provider, repeated: add });
            }
        }
        Ok(files)
    }

    /// The new version, or `None` if another writer took it. Every error but
    /// [`ErrorKind::CommitStateUnknown`] means that nothing was committed.
    pub async fn commit(&mut self, store: &Store, change: Change, deadline: Instant) -> Result<Option<u64>> {
        self.definition.check_writable()?;
        let version = self.next_version()?;
        let lines = self.encode(change, version)?;
        let records = records::parse(&lines, &self.folder).map_err(Error::internal)?;
        let location = commit_location(&self.folder, version.unsigned_abs())?;
        if !store.create_exclusively(&location, lines, deadline).await? {
            return Ok(None);
        }
        let version = version.unsigned_abs();
        match timeout(CONFIRM_TIMEOUT, commits_after(store, &self.folder, &self.mark)).await {
            Ok(Ok(None)) => {
                let message =
                    format!("{} was deleted or replaced while version {version} was committed", self.folder);
                return Err(Error::new(ErrorKind::CommitStateUnknown, message));
            }
            Ok(Ok(Some(log))) => {
                if let Some(file) = log.commit(version)
                    && self.apply(records).is_ok()
                {
                    self.mark = Mark::new(version, file);
                }
            }
            // The commit stands, and the next refresh reads it like any other.
            _ => {}
        }
        Ok(Some(version))
    }

    /// As the log's fields hold it.
    pub fn next_version(&self) -> Result<i64> {
        let next = i64::try_from(self.version()).ok().and_then(|version| version.checked_add(1));
        next.ok_or_else(|| Error::refused("damaged-commit", "The log's version number is at its limit"))
    }

    fn encode(&self, change: Change, version: i64) -> Result<Bytes> {
        let Change { mut info, definition, transactions, added, removed, only_rearranges } = change;
        let (now, mut lines) = (info.timestamp, Vec::new());
        let tracks_rows = self.definition.has_feature("rowTracking")
            && !self.definition.property_is("delta.rowTrackingSuspended", "true");
        // Makes the content unique, which is how a commit is recognised after a lost answer.
        info.extra.insert("txnId".to_owned(), Uuid::new_v4().to_string().into());
        info.extra.insert("readVersion".to_owned(), self.version().into());
        if self.has_in_commit_timestamps() {
            let earliest = self.state.in_commit_timestamp.map_or(now, |previous| previous.saturating_add(1));
            info.extra.insert("inCommitTimestamp".to_owned(), now.max(earliest).into());
        }
        if tracks_rows {
            let tags = json!({"delta.rowTracking.preserved": (!only_rearranges).to_string()});
            info.extra.insert("tags".to_owned(), tags);
        }
        Action::CommitInfo(info).write_line(&mut lines)?;
        if let Some(definition) = definition {
            write_line(&mut lines, "metaData", &definition.action)?;
        }
        for transaction in transactions {
            Action::Txn(transaction).write_line(&mut lines)?;
        }
        for LiveFile { repeated: mut remove, .. } in removed {
            let is_extended = remove.contains_key("partitionValues") && remove.contains_key("size");
            remove.insert("deletionTimestamp".to_owned(), now.into());
            remove.insert("dataChange".to_owned(), (!only_rearranges).into());
            remove.insert("extendedFileMetadata".to_owned(), is_extended.into());
            write_line(&mut lines, "remove", &remove)?;
        }
        let mut highest_row_id = self.state.highest_row_id.unwrap_or(-1);
        for NewFile { add, rows } in added {
            let mut add = json!(AddFile { data_change: !only_rearranges, modification_time: now, ..add });
            if tracks_rows {
                add["baseRowId"] = highest_row_id.saturating_add(1).into();
                add["defaultRowCommitVersion"] = version.into();
                highest_row_id = highest_row_id
                    .checked_add(rows)
                    .ok_or_else(|| Error::invalid("The table has no row ids left"))?;
            }
            write_line(&mut lines, "add", &add)?;
        }
        if tracks_rows {
            let configuration = json!({"rowIdHighWaterMark": highest_row_id}).to_string();
            let domain =
                json!({"domain": ROW_TRACKING_DOMAIN, "configuration": configuration, "removed": false});
            write_line(&mut lines, "domainMetadata", &domain)?;
        }
        Ok(lines.into())
    }
}
