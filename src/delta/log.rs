//! Which commits and checkpoints a log holds.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use delta_kernel::FileMeta;
use delta_kernel::log_segment_files::group_checkpoint_parts;
use delta_kernel::path::{LogPathFileType, ParsedLogPath};
use futures::TryStreamExt;
use serde::Deserialize;
use url::Url;

use super::write::{LAST_CHECKPOINT_PATH, commit_path};
use super::{Mark, resolve};
use crate::cpu::compute;
use crate::error::{Error, Result};
use crate::storage::{FileInfo, Location, Store};

const MAX_HINT_BYTES: u64 = 16 << 20;

/// A listing of `_delta_log`, whole or from its last checkpoint on.
#[derive(Debug)]
pub struct Log {
    pub(super) folder: Location,
    pub(super) commits: BTreeMap<u64, FileInfo>,
    /// Whole checkpoints only, each with all its parts.
    checkpoints: BTreeMap<u64, Vec<FileInfo>>,
    /// Where the listing starts, if that is known to hold still. It may be a lone part of a checkpoint.
    pub(super) start: Option<Mark>,
}

/// The files that make up one version.
pub(super) struct Segment {
    pub checkpoint: Vec<FileInfo>,
    /// Newest first.
    pub commits: Vec<FileInfo>,
}

pub(super) fn log_folder(folder: &Location) -> Result<Location> {
    folder.join("_delta_log")
}

pub(super) fn commit_location(folder: &Location, version: u64) -> Result<Location> {
    folder.join(&commit_path(version))
}

/// Sidecars always lie in one folder, whatever else their paths say.
pub(super) fn sidecar_location(folder: &Location, path: &str) -> Result<Location> {
    resolve(&log_folder(folder)?.join("_sidecars")?, path.rsplit('/').next().unwrap_or(path))
}

/// Commits are JSON, and a checkpoint may be. The rest is Parquet.
pub(super) fn is_json(file: &FileInfo) -> bool {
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
        let (files, folder) = (listing.try_collect().await?, folder.clone());
        compute(move || Self::from_files(folder, files)).await
    }

    pub(super) fn from_files(folder: Location, mut files: Vec<FileInfo>) -> Result<Self> {
        let inside = log_folder(&folder)?;
        let mut log = Self { folder, commits: BTreeMap::new(), checkpoints: BTreeMap::new(), start: None };
        // The kernel wants a URL, and looks at its last two segments only.
        let base = Url::parse("memory:///_delta_log/").map_err(Error::internal)?;
        let mut parts: BTreeMap<u64, (Vec<ParsedLogPath>, Vec<FileInfo>)> = BTreeMap::new();
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        for file in files {
            let name = file.location.relative_to(&inside).filter(|name| is_plain_name(name));
            let Some(location) = name.and_then(|name| base.join(name).ok()) else { continue };
            let meta = FileMeta { location, last_modified: file.modified_ms, size: file.size };
            let Ok(Some(parsed)) = ParsedLogPath::try_from(meta) else { continue };
            if parsed.file_type == LogPathFileType::Commit {
                log.commits.insert(parsed.version, file);
            } else if parsed.is_checkpoint() && file.size > 0 {
                let (names, files) = parts.entry(parsed.version).or_default();
                names.push(parsed);
                files.push(file);
            }
        }
        for (version, (names, mut files)) in parts {
            let whole = group_checkpoint_parts(names).into_iter().filter(|(_, parts)| is_whole(parts));
            if let Some((_, chosen)) = whole.max_by(|a, b| a.0.cmp(&b.0)) {
                files.retain(|file| chosen.iter().any(|part| part.filename == file.location.name()));
                log.checkpoints.insert(version, files);
            }
        }
        Ok(log)
    }

    /// Where the log stands.
    pub fn mark(&self) -> Result<Mark> {
        let newest = self.commits.keys().next_back().max(self.checkpoints.keys().next_back());
        let newer =
            newest.filter(|&&version| self.start.as_ref().is_none_or(|start| version > start.version));
        let mark = newer.and_then(|&version| Some(Mark::new(version, self.file_of(version)?)));
        mark.or_else(|| self.start.clone()).ok_or_else(|| {
            let message =
                format!("{}/_delta_log holds no commit. Check that the table is still there", self.folder);
            Error::refused("not-a-delta-table", message)
        })
    }

    /// The file that stands for a version: its commit, or its checkpoint where the commit is gone.
    pub(super) fn file_of(&self, version: u64) -> Option<&FileInfo> {
        self.commits.get(&version).or_else(|| self.checkpoints.get(&version)?.first())
    }

    pub fn commit(&self, version: u64) -> Option<&FileInfo> {
        self.commits.get(&version)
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

    pub(super) fn segment(&self, version: u64) -> Result<Segment> {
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
        Ok(Segment { checkpoint: checkpoint.map(|(_, parts)| parts.clone()).unwrap_or_default(), commits })
    }
}

/// Leaves out subfolders, and names that would mean something else in a URL.
fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-'))
}

fn is_whole(parts: &[ParsedLogPath]) -> bool {
    match parts.first().map(|part| &part.file_type) {
        Some(LogPathFileType::MultiPartCheckpoint { num_parts, .. }) => *num_parts as usize == parts.len(),
        first => first.is_some(),
    }
}

/// `_last_checkpoint` only saves listing, so one that is absent or garbled is no fault.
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
