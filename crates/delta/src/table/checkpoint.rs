//! Writes a checkpoint, and refuses to if it would lose something that the protocol requires.

use futures::TryStreamExt;
use sandur_core::clock::{DAY_MS, now_ms};
use sandur_core::cpu::compute;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_storage::Store;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{Domain, Head, TOMBSTONE_RETENTION, TRANSACTION_RETENTION};
use crate::actions::write::write_line;
use crate::actions::{RawAction, Subject};
use crate::replay::{Batch, Everything};
use crate::write::{CheckpointWriter, LAST_CHECKPOINT_PATH, Transaction, checkpoint_path};

const DEFAULT_TOMBSTONE_RETENTION_MS: i64 = 7 * DAY_MS;
/// As in delta-rs. A checkpoint costs as much as the table has files.
const DEFAULT_INTERVAL: u64 = 100;
/// How much JSON is gathered before it is encoded.
const ENCODE_BYTES: usize = 256 << 10;

/// Tombstones and transactions from before these times have expired.
#[derive(Clone, Copy)]
pub(super) struct Cutoffs {
    pub tombstones: i64,
    transactions: i64,
}

impl Head {
    pub fn is_checkpoint_due(&self) -> bool {
        let interval = self.definition.metadata.property("delta.checkpointInterval");
        let interval = interval.and_then(|text| text.trim().parse().ok()).filter(|&commits| commits > 0);
        let interval = interval.unwrap_or(DEFAULT_INTERVAL);
        self.has_damaged_checkpoint || self.version() / interval > self.checkpointed / interval
    }

    /// As [`Self::is_checkpoint_due`], for a caller who then has another head write it.
    pub fn take_due_checkpoint(&mut self) -> bool {
        let is_due = self.is_checkpoint_due();
        if is_due {
            self.checkpointed = self.version();
            self.has_damaged_checkpoint = false;
        }
        is_due
    }

    /// Writes a classic checkpoint of this version. Whatever the outcome, the next is due an interval later.
    pub async fn checkpoint(&mut self, store: &Store) -> Result<()> {
        let version = self.version();
        self.checkpointed = version;
        self.has_damaged_checkpoint = false;
        self.definition.check_writable()?;
        for (key, value) in
            [("delta.checkpoint.writeStatsAsStruct", "true"), ("delta.checkpoint.writeStatsAsJson", "false")]
        {
            if self.definition.property_is(key, value) {
                return Err(needs_parsed_statistics(&format!("The table sets `{key}` to {value}")));
            }
        }
        let cutoffs = self.cutoffs();
        let mut batches = self.replay(store).await?;
        let mut writer = CheckpointWriter::new(self.definition.protocol.clone())?;
        let mut waiting = Batch::default();
        let mut waiting_bytes = 0;
        let mut is_last = false;
        while !is_last {
            match batches.try_next().await? {
                Some(batch) => {
                    waiting_bytes += json_bytes(&batch);
                    waiting.append(batch);
                }
                None => is_last = true,
            }
            if is_last || waiting_bytes >= ENCODE_BYTES {
                let actions = std::mem::take(&mut waiting);
                writer = compute(move || write_kept(&mut writer, &actions, cutoffs).map(|()| writer)).await?;
                waiting_bytes = 0;
            }
        }
        let checkpoint = compute(move || writer.finish()).await?;
        match store
            .put_if_absent(&self.folder.join(&checkpoint_path(version))?, checkpoint.content.clone())
            .await
        {
            // Another writer made this checkpoint, so our count of actions might be wrong for its hint.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            written => written?,
        }
        self.state.transactions.retain(|_, (_, updated)| updated.is_none_or(|at| at >= cutoffs.transactions));
        store.put(&self.folder.join(LAST_CHECKPOINT_PATH)?, checkpoint.hint(version)).await
    }

    /// A retention that can't be understood keeps everything.
    pub(super) fn cutoffs(&self) -> Cutoffs {
        let tombstones = match self.definition.metadata.property(TOMBSTONE_RETENTION) {
            Some(_) => self.definition.duration_ms(TOMBSTONE_RETENTION),
            None => Some(DEFAULT_TOMBSTONE_RETENTION_MS),
        };
        let ago = |retention: Option<i64>| retention.map_or(i64::MIN, |ms| now_ms().saturating_sub(ms));
        Cutoffs {
            tombstones: ago(tombstones),
            transactions: ago(self.definition.duration_ms(TRANSACTION_RETENTION)),
        }
    }
}

fn json_bytes(actions: &Batch<Everything>) -> usize {
    let files = actions.adds.iter().chain(&actions.removes).map(|(_, action)| action);
    let others = actions.others.iter().map(|(_, action)| action);
    files.chain(others).map(|action| action.json.get().len()).sum()
}

/// An `add` or a `remove`.
#[derive(Deserialize)]
struct File {
    #[serde(rename = "deletionTimestamp")]
    deleted_at: Option<i64>,
    stats: Option<IgnoredAny>,
    stats_parsed: Option<IgnoredAny>,
    #[serde(rename = "deletionVector", default)]
    vector: Value,
}

/// Leaves out a deletion vector of empty strings, which delta-rs has written and Delta Kernel fails on.
fn write_file(lines: &mut Vec<u8>, action: &RawAction, file: &File) -> Result<()> {
    if file.vector["storageType"] != "" {
        return write_line(lines, action.name, &action.json);
    }
    let mut fields: Map<String, Value> = action.read()?;
    fields.shift_remove("deletionVector");
    write_line(lines, action.name, &fields)
}

/// Adds the empty members that some writers leave out, and Delta Kernel needs.
fn write_metadata(lines: &mut Vec<u8>, action: &RawAction) -> Result<()> {
    let fill = |member: &mut Value, empty: Value| {
        if member.is_null() {
            *member = empty;
        }
    };
    let mut metadata = Value::Object(action.read()?);
    fill(&mut metadata["configuration"], json!({}));
    fill(&mut metadata["partitionColumns"], json!([]));
    fill(&mut metadata["format"], json!({"provider": "parquet"}));
    if metadata["format"].is_object() {
        fill(&mut metadata["format"]["options"], json!({}));
    }
    write_line(lines, action.name, &metadata)
}

fn write_kept(writer: &mut CheckpointWriter, actions: &Batch<Everything>, cutoffs: Cutoffs) -> Result<()> {
    let mut lines = Vec::new();
    for (subject, action) in &actions.others {
        let is_kept = match subject {
            Subject::Metadata => {
                write_metadata(&mut lines, action)?;
                continue;
            }
            Subject::Transaction(_) => {
                action.read::<Transaction>()?.last_updated.is_none_or(|at| at >= cutoffs.transactions)
            }
            Subject::Domain(_) => action.read::<Domain>()?.removed != Some(true),
            // The writer has written the protocol already.
            Subject::Protocol | Subject::CommitInfo => false,
        };
        if is_kept {
            write_line(&mut lines, action.name, &action.json)?;
        }
    }
    for (_, add) in &actions.adds {
        let file: File = add.read()?;
        if file.stats.is_none() && file.stats_parsed.is_some() {
            return Err(needs_parsed_statistics("The last checkpoint has statistics only as a struct"));
        }
        write_file(&mut lines, add, &file)?;
    }
    for (_, remove) in &actions.removes {
        let file: File = remove.read()?;
        if file.deleted_at.is_none_or(|at| at >= cutoffs.tombstones) {
            write_file(&mut lines, remove, &file)?;
        }
    }
    writer.write_lines(&lines)
}

fn needs_parsed_statistics(cause: &str) -> Error {
    let message =
        format!("{cause}, and Sandur writes statistics only as JSON. Let another engine make checkpoints");
    Error::refused("unsupported-writer-feature", message)
}
