//! A Delta table's sizes. Its log states no totals, so they are added up from its `add` actions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::Result;
use sandur_core::memory::pools;
use sandur_delta::{Add, Commit, FileKey, Mark, Metadata, Protocol, Snapshot, StatsReader};
use sandur_storage::FileInfo;

use super::versions::Versions;
use crate::outline::Column;
use crate::size::{CommitSize, Effect, FileSize, Histogram, Size, Sum};
use crate::version::Version;

/// A version whose replay is larger is not added up just to say its size.
const MAX_QUICK_REPLAY_BYTES: usize = 64 << 20;
/// Of the commits that one call measures.
const MAX_COMMIT_BYTES: u64 = 256 << 20;
/// How many versions back a cached tally is looked for, and brought up to date.
const CATCH_UP_COMMITS: usize = 256;
const COMMITS_AHEAD: usize = 32;

type FileSizes = Vec<(FileKey, FileSize)>;
/// A tally's last version, and how many commits it was asked for.
type TallyKey = (Option<Mark>, usize);

/// The table at one version, and the commits that led there.
#[derive(Clone, Default)]
struct Tally {
    files: HashMap<FileKey, FileSize>,
    total: Sum,
    /// `None` while there is no valid schema.
    columns: Option<Vec<Column>>,
    commits: Vec<CommitSize>,
}

/// What a tally needs of a commit.
struct CommitFiles {
    version: u64,
    time_ms: i64,
    metadata: Option<Metadata>,
    adds: FileSizes,
    removes: HashSet<FileKey>,
}

fn measure(adds: impl IntoIterator<Item = (FileKey, Add)>) -> FileSizes {
    let stats = StatsReader::new(Vec::new());
    let size = |(key, add): (FileKey, Add)| {
        let deleted = add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality);
        let rows = stats.read(&add).rows.and_then(|stored| stored.checked_sub(deleted));
        (key, FileSize { bytes: add.size, rows })
    };
    adds.into_iter().map(size).collect()
}

fn live_sizes(snapshot: Snapshot) -> BoxStream<'static, Result<FileSizes>> {
    snapshot.files().and_then(|adds| compute(move || Ok(measure(adds)))).boxed()
}

fn columns_of(metadata: &Metadata, protocol: &Protocol) -> Option<Vec<Column>> {
    metadata.schema(protocol).ok().map(|(fields, _)| Column::list_delta(&fields))
}

fn plus(count: Option<u64>, more: Option<u64>) -> Option<u64> {
    count?.checked_add(more?)
}

impl Tally {
    fn apply(&mut self, commit: CommitFiles, protocol: &Protocol) {
        // By path, since a file that gets another deletion vector is removed and added in one commit.
        let mut removed = HashMap::new();
        for key in commit.removes {
            if let Some(file) = self.files.remove(&key) {
                self.total.exclude(file);
                removed.insert(key.path, file);
            }
        }
        let mut files_added = 0;
        let mut rows_added = Some(0);
        let mut rows_removed = Some(0);
        for (key, file) in commit.adds {
            self.total.include(file);
            if let Some(same) = self.files.insert(key, file) {
                self.total.exclude(same);
            } else if let Some(earlier) = removed.remove(&key.path) {
                let rows = earlier.rows.zip(file.rows);
                rows_added = plus(rows_added, rows.map(|(old, new)| new.saturating_sub(old)));
                rows_removed = plus(rows_removed, rows.map(|(old, new)| old.saturating_sub(new)));
            } else {
                files_added += 1;
                rows_added = plus(rows_added, file.rows);
            }
        }
        let mut changed_schema = false;
        if let Some(metadata) = &commit.metadata {
            let columns = columns_of(metadata, protocol);
            changed_schema = self.columns.is_some() && self.columns != columns;
            self.columns = columns;
        }
        let effect = Effect {
            rows_added,
            rows_removed: removed.values().map(|file| file.rows).fold(rows_removed, plus),
            files_added: Some(files_added),
            files_removed: Some(removed.len() as u64),
            changed_schema: Some(changed_schema),
        };
        self.record(commit.version, commit.time_ms, effect);
    }

    fn record(&mut self, version: u64, time_ms: i64, effect: Effect) {
        self.commits.push(CommitSize {
            version: version as Version,
            time_ms,
            size: self.total.size(),
            effect,
        });
    }

    fn size_in_memory(&self) -> usize {
        let columns = self.columns.iter().flatten().map(|column| {
            size_of::<Column>() + column.name.len() + column.doc.as_ref().map_or(0, String::len)
        });
        self.files.capacity() * size_of::<(FileKey, FileSize)>()
            + self.commits.capacity() * size_of::<CommitSize>()
            + columns.sum::<usize>()
    }
}

impl Versions {
    /// Unknown if it would take long.
    pub async fn size(&self, version: u64) -> Result<Size> {
        if self.log.replay_bytes(version) <= MAX_QUICK_REPLAY_BYTES {
            return Ok(self.histogram(version).await?.total());
        }
        let known = self.cache.get::<Option<Mark>, Histogram>(self.log.mark_of(version)).await;
        Ok(known.map(|histogram| histogram.total()).unwrap_or_default())
    }

    pub async fn histogram(&self, version: u64) -> Result<Arc<Histogram>> {
        let make = async {
            let _memory = pools().file_lists.reserve(self.log.replay_bytes(version)).await;
            let mut histogram = Histogram::empty();
            let mut batches = live_sizes(Snapshot::open(&self.store, &self.log, version).await?);
            while let Some(files) = batches.try_next().await? {
                for (_, file) in files {
                    histogram.include(file);
                }
            }
            Ok((Arc::new(histogram), Histogram::BYTES))
        };
        self.cache.get_or_make(self.log.mark_of(version), Box::pin(make)).await
    }

    /// Of `newest` and the commits before it, oldest first. There are at most `limit`.
    pub async fn commit_sizes(&self, newest: u64, limit: usize) -> Result<Vec<CommitSize>> {
        let first = self.first_to_measure(newest, limit);
        let make = async {
            let tally = self.tally(first, newest, limit).await?;
            let bytes = tally.size_in_memory();
            Ok((Arc::new(tally), bytes))
        };
        let key: TallyKey = (self.log.mark_of(newest), limit);
        Ok(self.cache.get_or_make(key, Box::pin(make)).await?.commits.clone())
    }

    fn first_to_measure(&self, newest: u64, limit: usize) -> u64 {
        let mut first = newest;
        let mut bytes = 0_u64;
        for (version, file) in self.log.commits_up_to(newest).rev().take(limit) {
            bytes = bytes.saturating_add(file.size);
            if bytes > MAX_COMMIT_BYTES {
                break;
            }
            first = version;
        }
        first.max(self.log.oldest_readable(newest))
    }

    async fn tally(&self, first: u64, newest: u64, limit: usize) -> Result<Tally> {
        let header = self.header(newest).await?;
        let commit_bytes = usize::try_from(self.log.commit_bytes(first..=newest)).unwrap_or(usize::MAX);
        let _memory =
            pools().file_lists.reserve(self.log.replay_bytes(first).saturating_add(commit_bytes)).await;
        let (mut tally, next) = match self.cached_tally(first, newest, limit).await {
            Some(cached) => cached,
            None => self.starting_tally(first).await?,
        };
        let mut commits = self.read_commits(next, newest);
        while let Some(commit) = commits.try_next().await? {
            tally.apply(commit, &header.protocol);
        }
        tally.commits.retain(|commit| commit.version >= first as Version);
        Ok(tally)
    }

    /// That of a slightly earlier version, and the first commit that it lacks.
    async fn cached_tally(&self, first: u64, newest: u64, limit: usize) -> Option<(Tally, u64)> {
        for version in (first..newest).rev().take(CATCH_UP_COMMITS) {
            if let Some(tally) = self.cache.get::<TallyKey, Tally>((self.log.mark_of(version), limit)).await {
                return Some((Arc::unwrap_or_clone(tally), version + 1));
            }
        }
        None
    }

    /// The table before the commit `first` or, if that version is gone, after it; and the commit that follows.
    async fn starting_tally(&self, first: u64) -> Result<(Tally, u64)> {
        let has_commit = self.log.commit(first).is_some();
        if first == 0 && has_commit {
            return Ok((Tally::default(), 0));
        }
        let base = if has_commit && self.log.can_read(first - 1) { first - 1 } else { first };
        let snapshot = Snapshot::open(&self.store, &self.log, base).await?;
        let time_ms = snapshot.timestamp_ms;
        let mut tally =
            Tally { columns: columns_of(&snapshot.metadata, &snapshot.protocol), ..Tally::default() };
        let mut batches = live_sizes(snapshot);
        while let Some(files) = batches.try_next().await? {
            for (key, file) in files {
                tally.total.include(file);
                tally.files.insert(key, file);
            }
        }
        tally.record(base, time_ms, Effect::default());
        Ok((tally, base.saturating_add(1)))
    }

    fn read_commits(&self, first: u64, last: u64) -> BoxStream<'static, Result<CommitFiles>> {
        let wanted = self.log.commits_up_to(last).filter(|(version, _)| *version >= first);
        let files: Vec<_> = wanted.map(|(version, file)| (version, file.clone())).collect();
        let store = self.store.clone();
        let folder = self.folder.clone();
        let read = move |(version, file): (u64, FileInfo)| {
            let actions = Commit::read(store.clone(), folder.clone(), file);
            spawned(async move {
                let Commit { header, adds, removes, .. } = actions.await?;
                let adds = compute(move || Ok(measure(adds))).await?;
                let time_ms = header.timestamp_ms.unwrap_or_default();
                Ok(CommitFiles { version, time_ms, metadata: header.metadata, adds, removes })
            })
        };
        stream::iter(files).map(read).buffered(COMMITS_AHEAD).boxed()
    }
}
