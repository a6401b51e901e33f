//! Finds out, in few requests, whether a log has new commits or has been replaced.

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::{ready, try_join, try_join_all, try_join3};
use sandur_core::error::{ErrorKind, Result};
use sandur_storage::{FileInfo, Location, Scheme, Store};

use super::local_folder::FolderTime;
use super::{Log, Mark, commit_location, last_checkpoint_hint, log_folder};

const MAX_COMMITS_PER_ROUND: u64 = 256;
/// Every load that finds a new commit fetches it, even while another converts it.
const MAX_FETCHED_BYTES: u64 = 256 << 10;

impl Log {
    /// Lists the log from `known` on, or from its last checkpoint if `known` is no longer valid. If there is
    /// no new commit, this takes two concurrent storage requests, or four on OneLake. One of them also fetches the
    /// next commit if that is small, which [`Commit::read_listed`](crate::Commit::read_listed) then needn't.
    pub async fn probe(source: &Store, folder: &Location, known: Option<&Mark>) -> Result<Self> {
        if let Some(known) = known
            && let Some(log) = log_after(source, folder, known, true).await?
        {
            return Ok(log);
        }
        Self::list_recent(source, folder).await
    }

    /// The position at which this listing starts, if [`commits_after`] made it.
    pub fn continues(&self) -> Option<&Mark> {
        self.start.as_ref()
    }
}

/// The position of the log's newest version.
pub async fn probe(source: &Store, folder: &Location, known: Option<&Mark>) -> Result<Mark> {
    Log::probe(source, folder, known).await?.mark()
}

/// The log from `known` on, or `None` if the file of `known` has been deleted or replaced.
pub async fn commits_after(store: &Store, folder: &Location, known: &Mark) -> Result<Option<Log>> {
    log_after(store, folder, known, false).await
}

#[sandur_core::boxed]
async fn log_after(
    store: &Store,
    folder: &Location,
    known: &Mark,
    fetches_next: bool,
) -> Result<Option<Log>> {
    if folder.is_onelake()
        && let Some(log) = commits_by_name(store, folder, known).await?
    {
        return Ok(Some(log));
    }
    let inside = log_folder(folder)?;
    let next = known.version.saturating_add(1);
    let next_commit = commit_location(folder, next)?;
    let folder_time = FolderTime::of(&inside);
    let is_unchanged = folder_time.is_unchanged_since(known.version);
    let from_known = async {
        if is_unchanged {
            return Ok(Vec::from_iter(store.head(&inside.join(&known.file)?).await?));
        }
        let listing = store.list_after(&inside, &format!("{:020}", known.version));
        if folder.scheme() == Scheme::File {
            // A local listing is unordered, so it must be read to its end.
            return listing.try_collect().await;
        }
        // Sidecars and staged commits sort last, and may fill many pages.
        let numbered = |file: &FileInfo| file.location.relative_to(&inside).is_some_and(|name| name < ":");
        listing.try_take_while(|file| ready(Ok(numbered(file)))).try_collect().await
    };
    let (mut files, (next_file, content)) =
        try_join(from_known, look_up(store, &next_commit, fetches_next)).await?;
    let fetched = next_file.clone().zip(content);
    if !files.iter().any(|file| known.is_of(file)) {
        return Ok(None);
    }
    if let Some(next_file) = next_file
        && files.iter().all(|file| file.location != next_commit)
    {
        files.push(next_file);
        files.extend(commits_from(store, folder, next.saturating_add(1)).await?);
    }
    let mut log = Log::from_files(folder.clone(), files)?;
    log.start = Some(known.clone());
    log.fetched = fetched;
    if !is_unchanged {
        folder_time.record_listing(log.mark()?.version);
    }
    Ok(Some(log))
}

/// The file, if it exists, and its content, if that is wanted and small.
async fn look_up(
    store: &Store,
    file: &Location,
    wants_content: bool,
) -> Result<(Option<FileInfo>, Option<Bytes>)> {
    if wants_content {
        match store.download(file, 0, None).await {
            Ok(found) if (1..=MAX_FETCHED_BYTES).contains(&found.file.size) => {
                let pieces: Result<Vec<Bytes>> = found.content.try_collect().await;
                let content = pieces.ok().map(|pieces| Bytes::from(pieces.concat()));
                let whole = content.filter(|content| content.len() as u64 == found.file.size);
                return Ok((Some(found.file), whole));
            }
            Ok(found) => return Ok((Some(found.file), None)),
            Err(error) if error.kind() == ErrorKind::NoSuchFile => return Ok((None, None)),
            // A file may be there and yet be unreadable, as in an archive tier.
            Err(_) => {}
        }
    }
    Ok((store.head(file).await?, None))
}

/// The log from `known` on without a listing, which on OneLake can only start at the log's first file. `None`
/// if it takes a listing to tell.
async fn commits_by_name(store: &Store, folder: &Location, known: &Mark) -> Result<Option<Log>> {
    let known_file = log_folder(folder)?.join(&known.file)?;
    let newer = commits_from(store, folder, known.version.saturating_add(1));
    let (found, mut files, checkpoint) =
        try_join3(store.head(&known_file), newer, last_checkpoint_hint(store, folder)).await?;
    let Some(found) = found.filter(|file| known.is_of(file)) else { return Ok(None) };
    files.push(found);
    let mut log = Log::from_files(folder.clone(), files)?;
    log.start = Some(known.clone());
    // Cleaning up a log leaves a gap only before a checkpoint.
    if checkpoint > Some(log.mark()?.version) {
        return Ok(None);
    }
    Ok(Some(log))
}

/// Asks for commits by name, in growing rounds of concurrent requests, until a round's last is absent.
async fn commits_from(store: &Store, folder: &Location, mut first: u64) -> Result<Vec<FileInfo>> {
    let mut found = Vec::new();
    let mut count = 2;
    loop {
        let versions = first..first.saturating_add(count);
        let names = versions.map(|version| commit_location(folder, version)).collect::<Result<Vec<_>>>()?;
        let mut heads = try_join_all(names.iter().map(|name| store.head(name))).await?;
        // A commit may have landed between two requests of the round, which would look like a gap.
        let last_found = heads.iter().rposition(Option::is_some).unwrap_or(0);
        for (file, name) in heads.iter_mut().zip(&names).take(last_found).filter(|(file, _)| file.is_none()) {
            *file = store.head(name).await?;
        }
        let ended = heads.last().is_none_or(Option::is_none);
        found.extend(heads.into_iter().flatten());
        if ended {
            return Ok(found);
        }
        first = first.saturating_add(count);
        count = (count * 4).min(MAX_COMMITS_PER_ROUND);
    }
}
