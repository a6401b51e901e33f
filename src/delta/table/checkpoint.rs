//! Writes a checkpoint that keeps all that the protocol says it must, or none.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::commit::write_line;
use super::records::{Record, Subject};
use super::{Domain, Head};
use crate::clock::{DAY_MS, now_ms};
use crate::cpu::compute;
use crate::delta::write::{CheckpointWriter, LAST_CHECKPOINT_PATH, Transaction, checkpoint_path};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Store;

pub const TRANSACTION_RETENTION: &str = "delta.setTransactionRetentionDuration";
const TOMBSTONE_RETENTION: &str = "delta.deletedFileRetentionDuration";
const DEFAULT_TOMBSTONE_RETENTION_MS: i64 = 7 * DAY_MS;
/// As in delta-rs. A checkpoint costs as much as the table has files.
const DEFAULT_INTERVAL: u64 = 100;
/// How much is gathered before it is encoded.
const TURN_BYTES: usize = 256 << 10;

/// The times before which things are left out.
#[derive(Clone, Copy)]
struct Horizon {
    tombstones: i64,
    transactions: i64,
}

impl Head {
    pub fn is_checkpoint_due(&self) -> bool {
        let interval = self.definition.metadata.property("delta.checkpointInterval");
        let interval = interval.and_then(|text| text.trim().parse().ok()).filter(|&commits| commits > 0);
        let interval = interval.unwrap_or(DEFAULT_INTERVAL);
        self.version() / interval > self.checkpointed / interval
    }

    /// Writes a classic checkpoint of this version. Whatever the outcome, the next is due an interval later.
    pub async fn checkpoint(&mut self, store: &Store) -> Result<()> {
        let version = self.version();
        self.checkpointed = version;
        self.definition.check_writable()?;
        for (key, value) in
            [("delta.checkpoint.writeStatsAsStruct", "true"), ("delta.checkpoint.writeStatsAsJson", "false")]
        {
            if self.definition.property_is(key, value) {
                return Err(needs_parsed_statistics(&format!("The table sets `{key}` to {value}")));
            }
        }
        let horizon = self.horizon();
        let mut replay = self.replay(store, version).await?;
        let (mut writer, mut waiting) =
            (CheckpointWriter::new(self.definition.protocol.clone())?, Vec::new());
        let (mut waiting_bytes, mut is_last) = (0, false);
        while !is_last {
            match replay.next().await? {
                Some(records) => {
                    waiting_bytes += records.iter().map(|record| record.json.get().len()).sum::<usize>();
                    waiting.extend(records);
                }
                None => is_last = true,
            }
            if is_last || waiting_bytes >= TURN_BYTES {
                let records = std::mem::take(&mut waiting);
                writer = compute(move || write_kept(&mut writer, &records, horizon).map(|()| writer)).await?;
                waiting_bytes = 0;
            }
        }
        let checkpoint = compute(move || writer.finish()).await?;
        match store
            .put_if_absent(&self.folder.join(&checkpoint_path(version))?, checkpoint.content.clone())
            .await
        {
            // Another writer's, which a hint with our count of actions might misdescribe.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            written => written?,
        }
        self.state.transactions.retain(|_, (_, updated)| updated.is_none_or(|at| at >= horizon.transactions));
        store.put(&self.folder.join(LAST_CHECKPOINT_PATH)?, checkpoint.hint(version)).await
    }

    /// A retention that can't be understood keeps everything.
    fn horizon(&self) -> Horizon {
        let tombstones = match self.definition.metadata.property(TOMBSTONE_RETENTION) {
            Some(_) => self.definition.duration_ms(TOMBSTONE_RETENTION),
            None => Some(DEFAULT_TOMBSTONE_RETENTION_MS),
        };
        let ago = |retention: Option<i64>| retention.map_or(i64::MIN, |ms| now_ms().saturating_sub(ms));
        Horizon {
            tombstones: ago(tombstones),
            transactions: ago(self.definition.duration_ms(TRANSACTION_RETENTION)),
        }
    }
}

fn write_kept(writer: &mut CheckpointWriter, records: &[Record], horizon: Horizon) -> Result<()> {
    #[derive(Deserialize)]
    struct File {
        #[serde(rename = "deletionTimestamp")]
        deleted_at: Option<i64>,
        stats: Option<IgnoredAny>,
        stats_parsed: Option<IgnoredAny>,
    }
    let mut lines = Vec::new();
    for record in records {
        let is_kept = match &record.subject {
            Subject::Metadata => true,
            Subject::Transaction(_) => {
                record.read::<Transaction>()?.last_updated.is_none_or(|at| at >= horizon.transactions)
            }
            Subject::Domain(_) => record.read::<Domain>()?.removed != Some(true),
            Subject::File(_) => match record.read::<File>()? {
                File { stats: None, stats_parsed: Some(_), .. } if record.is_add() => {
                    return Err(needs_parsed_statistics(
                        "The last checkpoint has statistics only as a struct",
                    ));
                }
                file => record.is_add() || file.deleted_at.is_none_or(|at| at >= horizon.tombstones),
            },
            Subject::Protocol | Subject::Info | Subject::Sidecar(_) => false,
        };
        if is_kept {
            write_line(&mut lines, record.name, &record.json)?;
        }
    }
    writer.write_lines(&lines)
}

fn needs_parsed_statistics(cause: &str) -> Error {
    let message =
        format!("{cause}, and Sandur writes statistics only as JSON. Let another engine make checkpoints");
    Error::refused("unsupported-writer-feature", message)
}
