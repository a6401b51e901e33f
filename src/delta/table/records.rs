//! Actions with every field that their writer gave them, and which of them make up a version.

use std::collections::HashSet;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cpu::{ahead, compute};
use crate::delta::checkpoint::CheckpointFile;
use crate::delta::commit::pieces;
use crate::delta::log::{is_json, sidecar_location};
use crate::delta::{DeletionVector, FileKey, Log, damaged, damaged_log};
use crate::error::Result;
use crate::guard::check_json;
use crate::storage::{FileInfo, Location, Store};

const COMMITS_AHEAD: usize = 8;

/// What an action is about. Of the actions about one subject, the newest counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Info,
    Protocol,
    Metadata,
    Transaction(String),
    Domain(String),
    File(FileKey),
    Sidecar(String),
}

#[derive(Debug)]
pub(super) struct Record {
    /// The action's name in the log.
    pub name: &'static str,
    pub subject: Subject,
    pub json: Box<RawValue>,
}

/// How much of a checkpoint's file actions is read.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    Keys,
    Everything,
}

impl Record {
    pub fn is_add(&self) -> bool {
        self.name == "add"
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.json.get()).map_err(|cause| {
            damaged_log(format_args!("A `{}` action in the log is damaged: {cause}", self.name))
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    commit_info: Option<Box<RawValue>>,
    protocol: Option<Box<RawValue>>,
    meta_data: Option<Box<RawValue>>,
    txn: Option<Box<RawValue>>,
    domain_metadata: Option<Box<RawValue>>,
    add: Option<Box<RawValue>>,
    remove: Option<Box<RawValue>>,
    sidecar: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    #[serde(alias = "appId", alias = "domain")]
    path: String,
    #[serde(default)]
    deletion_vector: Value,
}

pub(super) fn parse(lines: &[u8], folder: &Location) -> serde_json::Result<Vec<Record>> {
    check_json(lines)?;
    let mut records = Vec::new();
    for line in serde_json::Deserializer::from_slice(lines).into_iter::<Line>() {
        let line = line?;
        let actions = [
            ("commitInfo", line.commit_info),
            ("protocol", line.protocol),
            ("metaData", line.meta_data),
            ("txn", line.txn),
            ("domainMetadata", line.domain_metadata),
            ("add", line.add),
            ("remove", line.remove),
            ("sidecar", line.sidecar),
        ];
        for (name, json) in actions {
            let Some(json) = json else { continue };
            let identity = || serde_json::from_str::<Identity>(json.get());
            let subject = match name {
                "commitInfo" => Subject::Info,
                "protocol" => Subject::Protocol,
                "metaData" => Subject::Metadata,
                "txn" => Subject::Transaction(identity()?.path),
                "domainMetadata" => Subject::Domain(identity()?.path),
                "sidecar" => Subject::Sidecar(identity()?.path),
                _ => {
                    let Identity { path, deletion_vector } = identity()?;
                    let vector = DeletionVector::from_json(deletion_vector)?;
                    Subject::File(FileKey::new(folder, &path, vector.as_ref()))
                }
            };
            records.push(Record { name, subject, json });
        }
    }
    Ok(records)
}

/// The actions of a JSON file, in the order in which they take effect.
async fn read_json(store: Store, folder: Location, file: FileInfo) -> Result<Vec<Record>> {
    let (mut pieces, mut records) = (pieces(&store, &file), Vec::new());
    while let Some(piece) = pieces.try_next().await? {
        let folder = folder.clone();
        records.extend(
            compute(move || parse(&piece.lines, &folder).map_err(|cause| piece.damaged(cause))).await?,
        );
    }
    // A file that one commit both removes and adds stays.
    records.sort_by_key(Record::is_add);
    Ok(records)
}

/// The actions of each of these commits.
pub(super) fn commits(
    store: &Store,
    folder: &Location,
    files: Vec<FileInfo>,
) -> BoxStream<'static, Result<Vec<Record>>> {
    let (store, folder) = (store.clone(), folder.clone());
    let read = move |file| ahead(read_json(store.clone(), folder.clone(), file));
    stream::iter(files).map(read).buffered(COMMITS_AHEAD).boxed()
}

/// Yields the newest action about each subject of one version, in batches.
pub(super) struct Replay {
    store: Store,
    folder: Location,
    detail: Detail,
    json: BoxStream<'static, Result<Vec<Record>>>,
    /// Parquet files still to be opened, with their sizes where those are known.
    unopened: Vec<(Location, Option<u64>)>,
    open: Option<(Location, BoxStream<'static, Result<Vec<u8>>>)>,
    seen: HashSet<Subject>,
    /// How many commits follow the checkpoint.
    pub commits: u64,
}

impl Replay {
    pub fn new(store: &Store, log: &Log, version: u64, detail: Detail) -> Result<Self> {
        let segment = log.segment(version)?;
        let (json_parts, parquet_parts): (Vec<_>, Vec<_>) = segment.checkpoint.into_iter().partition(is_json);
        Ok(Self {
            store: store.clone(),
            folder: log.folder.clone(),
            detail,
            commits: segment.commits.len() as u64,
            json: commits(store, &log.folder, [segment.commits, json_parts].concat()).fuse().boxed(),
            unopened: parquet_parts.into_iter().map(|part| (part.location, Some(part.size))).collect(),
            open: None,
            seen: HashSet::new(),
        })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Record>>> {
        let Some(batch) = self.next_batch().await? else { return Ok(None) };
        let mut newest = Vec::with_capacity(batch.len());
        for record in batch.into_iter().rev() {
            match &record.subject {
                subject if !self.seen.insert(subject.clone()) => {}
                Subject::Sidecar(path) => self.unopened.push((sidecar_location(&self.folder, path)?, None)),
                Subject::Info => {}
                _ => newest.push(record),
            }
        }
        Ok(Some(newest))
    }

    async fn next_batch(&mut self) -> Result<Option<Vec<Record>>> {
        if let Some(records) = self.json.try_next().await? {
            return Ok(Some(records));
        }
        loop {
            if let Some((file, batches)) = &mut self.open
                && let Some(lines) = batches.try_next().await?
            {
                let (file, folder) = (file.clone(), self.folder.clone());
                let read = move || {
                    parse(&lines, &folder).map_err(|cause| damaged("damaged-checkpoint", &file, cause))
                };
                return compute(read).await.map(Some);
            }
            self.open = None;
            let Some((location, size)) = self.unopened.pop() else { return Ok(None) };
            let file = CheckpointFile::open(self.store.clone(), location.clone(), size).await?;
            let wanted = match self.detail {
                Detail::Keys => is_needed_for_keys,
                Detail::Everything => is_kept,
            };
            self.open = Some((location, file.lines(wanted)));
        }
    }
}

fn is_kept(column: &[String]) -> bool {
    match column {
        // Only to show that a file has statistics in this form.
        [_, field, inner, ..] if field == "stats_parsed" => inner == "numRecords",
        [action, field, ..] => {
            let actions = ["protocol", "metaData", "txn", "domainMetadata", "add", "remove", "sidecar"];
            actions.contains(&action.as_str()) && !field.ends_with("_parsed")
        }
        _ => false,
    }
}

fn is_needed_for_keys(column: &[String]) -> bool {
    match column {
        [action, field, ..] if action == "add" => field == "path" || field == "deletionVector",
        [action, ..] => action != "remove" && is_kept(column),
        [] => false,
    }
}
