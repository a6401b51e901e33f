//! Which commits and checkpoints a log holds.

mod file_name;
mod local_folder;
mod probe;
mod watch;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::TryStreamExt;
use sandur_core::cpu::compute;
use sandur_core::error::{Error, Result};
use sandur_storage::{FileInfo, Location, Store};
use serde::{Deserialize, Serialize};

use self::file_name::Checkpoint;
pub(crate) use self::file_name::LogFile;
pub use self::probe::{commits_after, probe};
pub use self::watch::{LogWatch, Served};
use crate::resolve;
use crate::write::{LAST_CHECKPOINT_PATH, commit_path};

const MAX_HINT_BYTES: u64 = 16 << 20;
/// About how much larger actions are as JSON than as Parquet.
const CHECKPOINT_GROWTH: u64 = 4;

/// A listing of `_delta_log`, whole or from its last checkpoint on.
#[derive(Debug)]
pub struct Log {
    pub(crate) folder: Location,
    commits: BTreeMap<u64, FileInfo>,
    /// Whole checkpoints only, each with all its parts.
    checkpoints: BTreeMap<u64, Vec<FileInfo>>,
    /// The position at which the listing starts, if its file was found unchanged. It may be a lone part of a checkpoint.
    start: Option<Mark>,
    /// The commit after `start` with its content, if [`Log::probe`] has fetched that.
    fetched: Option<(FileInfo, Bytes)>,
}

/// A position in a log: a version and the identity of that version's file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub version: u64,
    file: String,
    identity: String,
}

impl Mark {
    pub(crate) fn new(version: u64, file: &FileInfo) -> Self {
        Self { version, file: file.location.name().to_owned(), identity: file.identity() }
    }

    fn is_of(&self, file: &FileInfo) -> bool {
        *self == Self::new(self.version, file)
    }
}

/// The files that make up one version.
pub(crate) struct Segment {
    /// Its version and its parts.
    pub checkpoint: Option<(u64, Vec<FileInfo>)>,
    /// Newest first.
    pub commits: Vec<FileInfo>,
}

fn log_folder(folder: &Location) -> Result<Location> {
    folder.join("_delta_log")
}

pub(crate) fn commit_location(folder: &Location, version: u64) -> Result<Location> {
    folder.join(&commit_path(version))
}

/// Sidecars are always in `_delta_log/_sidecars`, so only the last segment of the path is used.
pub(crate) fn sidecar_location(folder: &Location, path: &str) -> Result<Location> {
    resolve(&log_folder(folder)?.join("_sidecars")?, path.rsplit('/').next().unwrap_or(path))
}

/// Commits are JSON, and a checkpoint may be. The rest is Parquet.
pub(crate) fn is_json(file: &FileInfo) -> bool {
    file.location.name().ends_with(".json")
}

impl Log {
    /// Lists enough to read the newest version.
    pub async fn list_recent(store: &Store, folder: &Location) -> Result<Self> {
        if let Some(version) = last_checkpoint_hint(store, folder).await? {
            let log = Self::list_from(store, folder, version).await?;
            if !log.checkpoints.is_empty() {
                return Ok(log);
            }
        }
        Self::list_from(store, folder, 0).await
    }

    /// Lists enough to read `version`.
    pub async fn list_for(store: &Store, folder: &Location, version: u64) -> Result<Self> {
        let recent = Self::list_recent(store, folder).await?;
        if recent.can_read(version) { Ok(recent) } else { Self::list_from(store, folder, 0).await }
    }

    pub async fn list_from(store: &Store, folder: &Location, version: u64) -> Result<Self> {
        let listing = store.list_after(&log_folder(folder)?, &format!("{version:020}"));
        let files = listing.try_collect().await?;
        let folder = folder.clone();
        compute(move || Self::from_files(folder, files)).await
    }

    fn from_files(folder: Location, mut files: Vec<FileInfo>) -> Result<Self> {
        let inside = log_folder(&folder)?;
        let mut log = Self {
            folder,
            commits: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
            start: None,
            fetched: None,
        };
        let mut checkpoints: BTreeMap<(u64, Checkpoint), Vec<FileInfo>> = BTreeMap::new();
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        files.dedup_by(|a, b| a.location == b.location);
        for file in files {
            match file.location.relative_to(&inside).and_then(LogFile::parse) {
                Some((version, LogFile::Commit)) => {
                    log.commits.insert(version, file);
                }
                Some((version, LogFile::Checkpoint(checkpoint))) if file.size > 0 => {
                    checkpoints.entry((version, checkpoint)).or_default().push(file);
                }
                _ => {}
            }
        }
        // If a version has several complete checkpoints, the last in Spark's order is used.
        for ((version, checkpoint), parts) in checkpoints {
            if parts.len() == checkpoint.parts() {
                log.checkpoints.insert(version, parts);
            }
        }
        Ok(log)
    }

    /// The position of the log's newest version.
    pub fn mark(&self) -> Result<Mark> {
        let newest = self.commits.keys().next_back().max(self.checkpoints.keys().next_back());
        let newer =
            newest.filter(|&&version| self.start.as_ref().is_none_or(|start| version > start.version));
        let mark = newer.and_then(|&version| self.mark_of(version));
        mark.or_else(|| self.start.clone()).ok_or_else(|| {
            let message =
                format!("{}/_delta_log holds no commit. Check that the table is still there", self.folder);
            Error::refused("not-a-delta-table", message)
        })
    }

    pub fn mark_of(&self, version: u64) -> Option<Mark> {
        Some(Mark::new(version, self.file_of(version)?))
    }

    /// About the memory that listing the files of `version` takes. 0 if this listing can't read it.
    pub fn replay_bytes(&self, version: u64) -> usize {
        self.segment_bytes(version, CHECKPOINT_GROWTH)
    }

    /// The same for opening `version`, which fetches its commits but few columns of its checkpoint.
    pub fn header_bytes(&self, version: u64) -> usize {
        self.segment_bytes(version, 0)
    }

    fn segment_bytes(&self, version: u64, parquet_growth: u64) -> usize {
        let Ok(Segment { checkpoint, commits }) = self.segment(version) else { return 0 };
        let growth = |file: &FileInfo| if is_json(file) { 1 } else { parquet_growth };
        let parts = checkpoint.iter().flat_map(|(_, parts)| parts);
        let sizes = commits.iter().chain(parts).map(|file| file.size.saturating_mul(growth(file)));
        sizes.fold(0, u64::saturating_add).try_into().unwrap_or(usize::MAX)
    }

    /// The file that identifies a version: its commit, or its checkpoint if the commit was deleted.
    pub(crate) fn file_of(&self, version: u64) -> Option<&FileInfo> {
        self.commits.get(&version).or_else(|| self.checkpoints.get(&version)?.first())
    }

    pub fn commit(&self, version: u64) -> Option<&FileInfo> {
        self.commits.get(&version)
    }

    /// The content of a listed file, if that very file has been fetched already.
    pub(crate) fn content_of(&self, file: &FileInfo) -> Option<Bytes> {
        let (fetched, content) = self.fetched.as_ref()?;
        (fetched.location == file.location && fetched.identity() == file.identity()).then(|| content.clone())
    }

    /// The commits up to and including `newest`, oldest first.
    pub fn commits_up_to(&self, newest: u64) -> impl DoubleEndedIterator<Item = (u64, &FileInfo)> {
        self.commits.range(..=newest).map(|(&version, file)| (version, file))
    }

    pub fn has_commits(&self, mut versions: RangeInclusive<u64>) -> bool {
        versions.all(|version| self.commits.contains_key(&version))
    }

    pub fn commit_bytes(&self, versions: RangeInclusive<u64>) -> u64 {
        let listed =
            self.commits.range(versions.start()..).take_while(|(version, _)| *version <= versions.end());
        listed.map(|(_, file)| file.size).fold(0, u64::saturating_add)
    }

    /// Whether every file that makes up `version` is in this listing.
    pub fn can_read(&self, version: u64) -> bool {
        self.segment(version).is_ok()
    }

    /// The oldest version that can be read, and from which commits lead to `newest` without a gap.
    pub fn oldest_readable(&self, newest: u64) -> u64 {
        let Some(gap) = (0..=newest).rev().find(|version| !self.commits.contains_key(version)) else {
            return 0;
        };
        self.checkpoints.range(gap..).next().map_or(newest, |(&version, _)| version.min(newest))
    }

    /// This listing as if there were no checkpoint of `version`.
    pub(crate) fn without_checkpoint(mut self, version: u64) -> Self {
        self.checkpoints.remove(&version);
        self
    }

    pub(crate) fn segment(&self, version: u64) -> Result<Segment> {
        let checkpoint = self.checkpoints.range(..=version).next_back();
        let mut commits = Vec::new();
        for needed in (0..=version).rev().take_while(|needed| checkpoint.is_none_or(|at| needed > at.0)) {
            let Some(commit) = self.commits.get(&needed) else {
                let message = format!(
                    "{} is missing, and no whole checkpoint stands in for it. Restore it from a backup",
                    commit_location(&self.folder, needed)?
                );
                return Err(Error::refused("log-gap", message));
            };
            commits.push(commit.clone());
        }
        Ok(Segment { checkpoint: checkpoint.map(|(&version, parts)| (version, parts.clone())), commits })
    }
}

/// `_last_checkpoint` only saves listing, so one that is absent or garbled is not an error.
async fn last_checkpoint_hint(store: &Store, folder: &Location) -> Result<Option<u64>> {
    #[derive(Deserialize)]
    struct Hint {
        version: u64,
    }
    match store.get(&folder.join(LAST_CHECKPOINT_PATH)?, MAX_HINT_BYTES).await {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok().map(|hint: Hint| hint.version)),
        Err(error) if error.is_transient() => Err(error),
        Err(_) => Ok(None),
    }
}
