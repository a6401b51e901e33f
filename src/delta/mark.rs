//! Tells cheaply whether a log has moved, or has been replaced.

use futures::TryStreamExt;
use futures::future::{ready, try_join, try_join_all};
use serde::{Deserialize, Serialize};

use super::Log;
use super::log::{commit_location, log_folder};
use super::quiet::Stamp;
use crate::error::Result;
use crate::storage::{FileInfo, Location, Scheme, Store};

const MAX_COMMITS_PER_WAVE: u64 = 256;

/// Where a log stood: its newest version and the identity of that version's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub version: u64,
    file: String,
    identity: String,
}

impl Mark {
    pub(super) fn new(version: u64, file: &FileInfo) -> Self {
        Self { version, file: file.location.name().to_owned(), identity: file.identity() }
    }

    fn is_of(&self, file: &FileInfo) -> bool {
        *self == Self::new(self.version, file)
    }
}

impl Log {
    /// The log from `known` on or, failing that, its recent part. When it still stands at `known`, that
    /// took two storage requests, sent together.
    pub async fn probe(source: &Store, folder: &Location, known: Option<&Mark>) -> Result<Self> {
        if let Some(known) = known
            && let Some(log) = commits_after(source, folder, known).await?
        {
            return Ok(log);
        }
        Self::list_recent(source, folder).await
    }

    /// The mark that this listing goes on from, if it is one of [`commits_after`].
    pub fn continues(&self) -> Option<&Mark> {
        self.start.as_ref()
    }
}

/// The log's present mark.
pub async fn probe(source: &Store, folder: &Location, known: Option<&Mark>) -> Result<Mark> {
    Log::probe(source, folder, known).await?.mark()
}

/// The log from `known` on, or `None` if the file of `known` has been cleaned away or replaced.
pub async fn commits_after(store: &Store, folder: &Location, known: &Mark) -> Result<Option<Log>> {
    let inside = log_folder(folder)?;
    let next = known.version.saturating_add(1);
    let next_commit = commit_location(folder, next)?;
    let stamp = Stamp::of(&inside);
    let is_quiet = stamp.is_quiet_since(known.version);
    let from_known = async {
        if is_quiet {
            return Ok(Vec::from_iter(store.head(&inside.join(&known.file)?).await?));
        }
        let listing = store.list_after(&inside, &format!("{:020}", known.version));
        if folder.scheme() == Scheme::File {
            // In no order, so it can't be cut short.
            return listing.try_collect().await;
        }
        // Sidecars and staged commits sort last, and may fill many pages.
        let numbered = |file: &FileInfo| file.location.relative_to(&inside).is_some_and(|name| name < ":");
        listing.try_take_while(|file| ready(Ok(numbered(file)))).try_collect().await
    };
    let (mut files, next_file) = try_join(from_known, store.head(&next_commit)).await?;
    if !files.iter().any(|file| known.is_of(file)) {
        return Ok(None);
    }
    if let Some(next_file) = next_file.filter(|_| files.iter().all(|file| file.location != next_commit)) {
        files.push(next_file);
        files.extend(commits_from(store, folder, next.saturating_add(1)).await?);
    }
    let mut log = Log::from_files(folder.clone(), files)?;
    log.start = Some(known.clone());
    if !is_quiet {
        stamp.listed(log.mark()?.version);
    }
    Ok(Some(log))
}

/// Asks for commits by name, in growing waves, until a wave's last is absent.
async fn commits_from(store: &Store, folder: &Location, mut first: u64) -> Result<Vec<FileInfo>> {
    let (mut found, mut count) = (Vec::new(), 2);
    loop {
        let versions = first..first.saturating_add(count);
        let names = versions.map(|version| commit_location(folder, version)).collect::<Result<Vec<_>>>()?;
        let mut wave = try_join_all(names.iter().map(|name| store.head(name))).await?;
        // A commit may have landed between two requests of the wave, which would look like a gap.
        let last_found = wave.iter().rposition(Option::is_some).unwrap_or(0);
        for (file, name) in wave.iter_mut().zip(&names).take(last_found).filter(|(file, _)| file.is_none()) {
            *file = store.head(name).await?;
        }
        let ended = wave.last().is_none_or(Option::is_none);
        found.extend(wave.into_iter().flatten());
        if ended {
            return Ok(found);
        }
        (first, count) = (first.saturating_add(count), (count * 4).min(MAX_COMMITS_PER_WAVE));
    }
}
